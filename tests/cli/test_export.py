import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet3d.registry import MODELS
from typer.testing import CliRunner

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis import export
from rpvnet_plugin.apis.export import export_onnx
from rpvnet_plugin.checkpoints.checkpoint import write_weights
from rpvnet_plugin.checkpoints.header import Header
from rpvnet_plugin.cli import app
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.models import Backbone, Scales
from rpvnet_plugin.models.layers import SparseConvNormAct
from rpvnet_plugin.models.segmentors import lang3dseg
from rpvnet_plugin.structures import SensorProfile

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

DOCS = Path(__file__).parents[2] / "docs/deploy.md"
POINTS = dict(
    type="PlainSegmentor", backbone=dict(type="PointBranch"), decode_head=dict(type="PointHead")
)
ROBOT = dict(preset="vlp-16", height=0.8, rotation=(0, 15, 0), intensity_scale=255, unit="cm")


def build(**changes):
    torch.manual_seed(0)
    return MODELS.build(POINTS | changes).eval()


def publish(path, **changes):
    header = Header(POINTS | changes, None, None, licence="CC-BY-NC-SA-4.0")
    write_weights(path, header, build(**changes).state_dict())
    return path


def run(*words):
    return CliRunner().invoke(app, ["export", *map(str, words)], catch_exceptions=False).output


def metadata(path):
    return onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("export") / "points.safetensors")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.onnx"


def test_the_docs_python_labels_a_scan_without_torch(model_file, out, tmp_path):
    printed = run(model_file, out, "--sensor", "nuscenes")
    assert "height 1.84" in printed and "not for commercial use" in printed
    points = simulate_street(sensor="nuscenes", columns=100).points * np.float32([1, 1, 1, 255])
    points[0] = 0.5, 0.5, -0.5, 9  # on the car
    points.tofile(tmp_path / "scan.bin")
    code = re.search(r"```python\n(import numpy.*?)```", DOCS.read_text(), re.DOTALL)[1]
    code = f"import sys; sys.modules['torch'] = None\n{code}np.save('labels.npy', labels)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)

    sensor = dict(preset="nuscenes", intensity_scale=255)
    expected = Segmenter(model_file, sensor=sensor, device="cpu", precision="float32")(points)
    labels, stored = np.load(tmp_path / "labels.npy"), metadata(out)
    assert labels[0] == -1 and len(set(labels)) > 2 and (labels == expected.labels).all()
    assert (np.array(stored["raw_ids"].split(), int)[labels + 1] == expected.raw_ids).all()
    assert json.loads(stored["classes"]) == list(expected.taxonomy.names)
    assert stored["licence"] == "CC-BY-NC-SA-4.0"
    assert SensorProfile.load(json.loads(stored["sensor"])) == expected.sensor


def test_the_sensor_is_the_given_one_else_the_remembered_one(tmp_path, out):
    weights = publish(tmp_path / "robot.safetensors", scan_sensor=ROBOT)
    sensor = export_onnx(weights, out).sensor
    assert (sensor.height, sensor.rotation, sensor.unit) == (0.8, (0, 15, 0), "cm")
    assert export_onnx(weights, out, sensor="semantickitti", overwrite=True).sensor.height == 1.73


def test_a_scan_gives_the_mount_and_completes_a_preset(model_file, tmp_path):
    scan = tmp_path / "scan.bin"
    truth = dict(preset="os1-64", height=1.1, rotation=(0, 20, 0))
    simulate_street(sensor=truth, columns=256).points.tofile(scan)
    for name, words in dict(estimated=[scan], **{"os1-64": ["os1-64", "--scan", scan]}).items():
        run(model_file, tmp_path / f"{name}.onnx", "--sensor", *words)
        sensor = json.loads(metadata(tmp_path / f"{name}.onnx")["sensor"])
        assert sensor["name"] == name and sensor["height"] == pytest.approx(1.1, abs=0.15)
        assert sensor["rotation"][1] == pytest.approx(20, abs=1.5)


def test_a_mount_is_never_assumed(model_file, out, tmp_path):
    cloud = np.random.default_rng(0).normal(0, 10, (5000, 4)).astype(np.float32)
    np.save(tmp_path / "no_ground.npy", cloud)
    np.save(tmp_path / "few.npy", simulate_street(columns=64).points[::200])
    for sensor, message in [
        (None, "remember none; give --sensor"),
        ("vlp-16", "does not state height, rotation, intensity_scale"),
        (dict(height=1, intensity_scale=1), "does not state rotation"),
        (tmp_path / "no_ground.npy", "too little ground"),
        (tmp_path / "few.npy", "too little ground"),
    ]:
        with pytest.raises(InputError, match=message):
            export_onnx(model_file, out, sensor=sensor)
    assert not out.exists()


def test_only_the_same_export_is_replaced_unasked(model_file, out):
    run(model_file, out, "--sensor", "semantickitti")
    first = out.read_bytes()
    run(model_file, out, "--sensor", "semantickitti")
    with pytest.raises(InputError, match="--overwrite"):
        run(model_file, out, "--sensor", "nuscenes")
    with pytest.raises(InputError, match=r"must end in \.onnx"):
        run(model_file, model_file, "--sensor", "nuscenes", "--overwrite")
    assert out.read_bytes() == first
    run(model_file, out, "--sensor", "nuscenes", "--overwrite")
    assert out.read_bytes() != first


def test_prompts_are_baked_in(out, monkeypatch):
    head = dict(type="LanguageHead", text_model="none", width=8)
    model = build(type="Lang3DSeg", decode_head=head)
    monkeypatch.setattr(lang3dseg, "encode", lambda words, _: torch.eye(len(words), 8))
    export_onnx(model, out, sensor="semantickitti", prompts="a wall,a tree,a van")
    assert json.loads(metadata(out)["classes"]) == ["a wall", "a tree", "a van"]
    points = simulate_street(2, columns=32).points
    labels, confidence = onnxruntime.InferenceSession(out).run(None, {"points": points})
    sensor = replace(SensorProfile.load("semantickitti"), intensity_scale=1.0)
    expected = Segmenter(model, sensor=sensor, prompts="a,b,c", precision="float32")(points)
    assert len(set(labels)) > 1 and (labels == expected.labels).all()
    np.testing.assert_allclose(confidence, expected.confidence, atol=1e-3)


class OwnVoxels(Backbone):
    def __init__(self, crowded_from=0):
        super().__init__()
        self.out_widths, self.crowded_from = (8,), crowded_from
        self.conv = SparseConvNormAct(4, 8, kernel_size=3)

    def forward(self, batch):
        grid, index, _ = batch.voxelize(0.5)
        x = self.conv(index.to_cells(batch.points), grid.neighbours(3))
        return Scales([index.to_points(x if len(batch) >= self.crowded_from else -x)])


def test_a_users_backbone_is_exported_unless_its_graph_differs(out):
    branching = build(backbone=dict(type=OwnVoxels, crowded_from=1000))
    with pytest.raises(InputError, match="nothing was written: its graph differs"):
        export_onnx(branching, out, sensor="semantickitti")
    assert not list(out.parent.iterdir())
    result = export_onnx(build(backbone=dict(type=OwnVoxels)), out, sensor=ROBOT)
    assert out.exists() and result.checked > 10_000 and result.different == 0


def test_a_missing_extra_is_named(model_file, out, monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"rpvnet_plugin\[export\]"):
        export_onnx(model_file, out, sensor="semantickitti")


def test_the_rigs_own_car_gets_no_label(model_file, tmp_path):
    sensor = dict(
        preset="semantickitti", intensity_scale=1, body=[-1.8, -1.65, -1, 2.7, 1.55, -0.3]
    )
    export_onnx(model_file, tmp_path / "kitti.onnx", sensor=sensor)
    bonnet_and_road = np.array([[2, 0, -0.8, 0.5], [6, 0, -1.7, 0.5]], np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "kitti.onnx")
    labels, confidence = session.run(None, {"points": bonnet_and_road})
    assert labels[0] == -1 and confidence[0] == 0 and labels[1] >= 0
