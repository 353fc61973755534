"""docs/extending.md, run as it is written, and the contracts that it states."""

import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, PointData
from typer.testing import CliRunner

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.benchmark import count_multiply_adds
from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.cli import app
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.models import Backbone, PointBatch, Scales
from rpvnet_plugin.models.necks import GatedFusion
from rpvnet_plugin.models.segmentors import PlainSegmentor, RPVNet
from tests.fixtures.backbones import BACKBONES
from tests.fixtures.scans import save_pcd

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
NO_WORKERS = [
    *(f"{loader}_dataloader.num_workers=0" for loader in ("train", "val")),
    "train_dataloader.persistent_workers=False",
    "train_dataloader.batch_size=1",
]


def python_files():
    """The page's code by the file that its first line names; None for the rest."""
    files = defaultdict(str)
    for code in (code for language, code in BLOCKS if language == "python"):
        named = re.match(r"# (\w+\.py)\n", code)
        files[named and named[1]] += code
    return files


def test_the_pages_components_train_publish_and_segment(
    tmp_path, monkeypatch, simulated_kitti, request
):
    request.addfinalizer(lambda: sys.modules.pop("my_parts", None))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, code in python_files().items():
        if name:
            Path(name).write_text(code)
    names = ("x", "y", "z", "intensity", "red")
    for seed, folder in enumerate(["train", "val"]):
        Path(folder).mkdir()
        street = simulate_street(seed, columns=120)
        rows = np.c_[street.points, street.beams]
        np.savez(f"{folder}/0.npz", **dict(zip(names, rows.T)), ids=street.labels)
    save_pcd("scan.pcd", rows, "binary", names)
    Path("data").mkdir()
    Path("data/semantickitti").symlink_to(simulated_kitti)

    (script,) = (code for language, code in BLOCKS if language == "bash")
    *commands, segment = (shlex.split(line)[1:] for line in script.splitlines()[1:])
    for words in commands:
        result = CliRunner().invoke(app, words + NO_WORKERS * (words[0] == "train"))
        assert result.exit_code == 0, result.exception
    log = next(Path("work_dirs/fused").glob("*/*.log")).read_text()
    assert "loss_focal: " in log and "loss_entropy: " in log
    assert type(load_model("work_dirs/fused/iter_20.pth").neck).__name__ == "MaxFusion"

    # In a new process, which has not seen the module.
    path = os.pathsep.join([".", str(ROOT)])
    command = [sys.executable, "-m", "rpvnet_plugin", *segment]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, check=True)
    written = np.fromfile("out/scan.label", "<u4")
    assert np.array_equal(written, Segmenter("shallow.safetensors")("scan.pcd").raw_ids)
    assert (written == street.labels & 0xFFFF).mean() > 0.3


def test_the_pages_gate_weights_and_count():
    names = {}
    exec(python_files()[None], names)
    assert [share.shape for share in names["shares"]] == [(len(names["points"]), 3)] * 4
    assert names["multiply_adds"] > 1e8

    gate, views = GatedFusion([16], 3), list(torch.randn(3, 50, 16))
    weighed = (torch.stack(views, 2) * gate.shares(0, views)[:, None]).sum(2)
    torch.testing.assert_close(gate(0, views), weighed)
    points_only = dict(type="PointBranch", widths=(8, 8, 8, 16))
    model = PlainSegmentor(points_only, dict(type="PointHead")).eval()
    assert count_multiply_adds(model, torch.ones(10, 4)) == 10 * (32 + 64 + 64 + 128 + 16 * 19)


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda config: config["type"])
def test_every_backbone_has_its_stated_widths_and_trains_under_the_plain_segmentor(backbone):
    torch.manual_seed(0)
    config = dict(type="PlainSegmentor", backbone=backbone, decode_head=dict(type="PointHead"))
    model, points = MODELS.build(config), torch.tensor(simulate_street(columns=32).points)
    scales = model.backbone(PointBatch.from_scans([points], 120)).all_at_points()
    assert [scale.shape for scale in scales] == [(len(points), w) for w in model.scale_widths]
    labels = PointData(pts_semantic_mask=(points[:, 2] > -1).long())
    model({"points": [points]}, [Det3DDataSample(gt_pts_seg=labels)], "loss")["loss_ce"].backward()
    assert [name for name, p in model.named_parameters() if not p.grad.any()] == []
    assert model.recordable


class Centred(Backbone):
    """Its features depend on every row that it is given."""

    out_widths = (4,)

    def forward(self, batch):
        return Scales([batch.points - batch.points.mean(0)])


def test_a_users_backbone_gets_the_same_rows_from_segmenter_as_from_a_test_step():
    torch.manual_seed(0)
    model = PlainSegmentor(dict(type=Centred), dict(type="PointHead")).eval()
    points = np.concatenate([simulate_street(columns=120).points, np.zeros((5000, 4), "f4")])
    seen = []
    model.backbone.register_forward_hook(lambda _, inputs, out: seen.append(inputs[0].points))
    labels = Segmenter(model, sensor="semantickitti", precision="float32")(points).labels
    data = dict(inputs=dict(points=[torch.tensor(points)]), data_samples=None)
    (sample,) = model.test_step(data)
    torch.testing.assert_close(*seen, rtol=0, atol=1e-4)
    assert (labels[:-5000] == sample.pred_pts_seg.pts_semantic_mask[:-5000].numpy()).mean() > 0.999


def test_a_users_class_is_recordable_only_on_its_own_word():
    class Promised(Centred):
        recordable = True

    class Inherited(Promised):
        pass

    class Changed(RPVNet):
        pass

    head = dict(type="PointHead", losses=[dict(type="mmdet.FocalLoss")])
    models = [PlainSegmentor(dict(type=kind), head) for kind in (Centred, Promised, Inherited)]
    models += [kind(dict(point=BACKBONES[0]), None, head) for kind in (RPVNet, Changed)]
    assert [model.recordable for model in models] == [False, True, False, True, False]


def test_a_backbone_of_another_contract_is_refused_by_name():
    with pytest.raises(InputError, match="'CylinderEncoder' is no registered Backbone"):
        PlainSegmentor(dict(type="CylinderEncoder"), dict(type="PointHead"))
