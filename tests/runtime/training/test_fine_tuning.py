"""Changing a pretrained model, training from weights alone, and the licence of the result."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet3d.registry import DATASETS, MODELS
from mmengine.config import Config

from rpvnet_plugin.apis.zoo import build_model, load_model
from rpvnet_plugin.checkpoints.catalog import find_weights, weights_named
from rpvnet_plugin.checkpoints.checkpoint import Checkpoint
from rpvnet_plugin.checkpoints.description import build_from_config
from rpvnet_plugin.checkpoints.loading import load_weights
from rpvnet_plugin.datasets import SemanticKittiScans
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.models.text import Anchors
from rpvnet_plugin.runtime import SegRunner, load_config
from rpvnet_plugin.runtime.config.loading import nodes
from rpvnet_plugin.structures import Taxonomy

PAGE = (Path(__file__).parents[3] / "docs/training.md").read_text()
QUICK = [
    "train_cfg.max_iters=1",
    *(f"{n}_dataloader.num_workers=0" for n in ("train", "val", "test")),
]
POINTS = {"points": [torch.from_numpy(simulate_street(columns=32).points)]}


def tensors(path):
    return Checkpoint.read(Path(path)).tensors


def section(heading):
    return PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]


def commands(heading):
    """The page's commands under `heading`, for a run of one step."""
    for line in re.findall("^rpvnet (.*)", section(heading), re.MULTILINE):
        words = shlex.split(line.replace("iter_1000", "iter_1"), comments=True)
        yield [*words, "--cfg-options", *QUICK] if words[0] in ("train", "test") else words


@pytest.fixture
def my_data(tmp_path, monkeypatch):
    """Three scans in `my_data`, of the two classes in `classes.yaml`."""
    monkeypatch.chdir(tmp_path)
    Path("my_data").mkdir()
    for index in range(3):
        points = simulate_street(index, columns=48).points
        points.tofile(f"my_data/{index}.bin")
        np.uint32(np.where(points[:, 2] < -1.4, 3, 4)).tofile(f"my_data/{index}.label")
    Path("classes.yaml").write_text("grass: 3\ntree: 4\n")


def test_the_pages_fine_tuning_is_tested_published_resumed_and_tuned_again(rpvnet, my_data):
    train, test, publish = commands("Fine-tuning")
    assert "1 of 2 keep their rows of the head" in rpvnet(*train)  # grass is terrain
    assert "Testing on 1 scan, 2.bin" in rpvnet(*test)
    assert "CC-BY-NC-SA-4.0" in rpvnet(*publish)
    assert load_model("mine.safetensors").taxonomy.names == ("grass", "tree")
    old, new = tensors(find_weights("rpvnet-tiny")), tensors("mine.safetensors")
    stem = "backbone.voxel.stem.first.weight"
    torch.testing.assert_close(new[stem], old[stem].float(), rtol=0, atol=0.002)

    assert "iter: 1" in rpvnet(*train, "train_cfg.max_iters=3", "--resume")
    assert Path("run/iter_3.pth").is_file()
    again = rpvnet("train", "mine.safetensors", "--data-root", "my_data", "--cfg-options", *QUICK)
    assert "other classes" not in again and "work_dirs/mine_finetune/iter_1.pth" in again


def test_the_pages_added_module_starts_fresh_beside_the_pretrained_rest(
    rpvnet, kitti, my_data, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))  # which --import adds to
    heading = "Changing a pretrained model"
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", section(heading), re.DOTALL):
        Path(name).write_text(code)
    [train] = commands(heading)
    train = [str(kitti) if word == "data/semantickitti" else word for word in train]
    try:
        said = rpvnet(*train)
        assert f"{re.search('`(Starting fresh.*?)`', section(heading))[1]}\n" in said
        assert "Unused" not in said and "Widened" not in said
        old, new = load_model("rpvnet-tiny"), load_model("work_dirs/refined/iter_1.pth")
    finally:
        sys.modules.pop("refined_rpvnet", None)
        MODELS.module_dict.pop("RefinedRPVNet", None)
    for name, weight in old.named_parameters():
        torch.testing.assert_close(new.get_parameter(name), weight, rtol=0, atol=0.004)


@torch.no_grad()
def test_one_more_input_leaves_the_bundled_models_logits_as_they_were():
    config = load_config("rpvnet-tiny").model
    for branch in config.backbone.values():
        branch.inputs = (*branch.inputs, "x")
    wider = build_from_config(config).eval()
    load_weights(wider, Checkpoint.read(find_weights("rpvnet-tiny")), fine_tune=True)
    torch.testing.assert_close(wider(POINTS), load_model("rpvnet-tiny")(POINTS), atol=1e-3, rtol=0)


def test_another_networks_weights_are_refused_and_change_nothing():
    model = build_model("rpvnet-tiny")
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(InputError, match=r"does not fit this RPVNet: 0% .* `rpvnet train \S+`"):
        load_weights(model, Checkpoint.read(find_weights("distill-tiny")), fine_tune=True)
    torch.testing.assert_close(model.state_dict(), before)


def test_a_changed_student_keeps_its_teacher(run, tmp_path):
    def train(folder, student, *more):
        model = {"_delete_": True, "type": "ToyWithTeacher", "student": student}
        return run("train", tmp_path / folder, options=[f"model={model}", *more])

    student = {"type": "Toy", "taxonomy": "semantickitti", "sensor": "semantickitti"}
    train("a", student)
    said = train(
        "b",
        student | {"weighted": True},
        f"load_from={tmp_path}/a/epoch_1.pth",
        "randomness.seed=1",
    )
    old, new = (tensors(tmp_path / folder / "epoch_1.pth") for folder in "ab")
    assert new["teacher.weight"].equal(old["teacher.weight"]) and "Starting fresh" not in said


def test_a_language_model_gets_the_anchors_of_its_new_classes(rpvnet, my_data, monkeypatch):
    stored = Checkpoint.read(find_weights("lang3dseg-tiny")).header.model["decode_head"]
    anchors = Anchors(stored["text_model"], ("grass", "tree"), torch.eye(2, stored["width"]))
    # In place of the text model, which would have to be downloaded.
    head = "rpvnet_plugin.models.heads.language_head"
    monkeypatch.setattr(f"{head}.text_space", lambda name: (name, stored["width"]))
    monkeypatch.setattr(Anchors, "of", lambda names, model: {stored["text_model"]: anchors}[model])
    data = ("--data-root", "my_data", "--classes", "classes.yaml", "--work-dir", "run")
    rpvnet("train", "lang3dseg-tiny.safetensors", *data, "--cfg-options", *QUICK)
    assert load_model("run/iter_1.pth").decode_head.anchors.equal(anchors.vectors)
    by_hand = ("--data-root", "my_data", "--cfg-options", "model.taxonomy=classes.yaml", *QUICK)
    with pytest.raises(InputError, match="no anchors.*text_anchors"):
        rpvnet("train", "lang3dseg-tiny.safetensors", *by_hand)


def test_weights_are_tuned_on_nuscenes_in_its_classes(rpvnet, simulated_nuscenes, tmp_path):
    places = ("--data-root", simulated_nuscenes, "--work-dir", tmp_path)
    rpvnet("train", "distill-tiny.safetensors", *places, "--cfg-options", *QUICK)
    model = load_model(tmp_path / "iter_1.pth")
    assert (model.taxonomy, model.sensor.name) == (Taxonomy.load("nuscenes"), "nuscenes")


def test_a_configs_name_stays_a_config(toy_config, trained):
    checkpoint = str(trained / "epoch_1.pth")
    for config in ("rpvnet-tiny", "rpvnet-tiny.py", "rpvnet_nuscenes", str(toy_config), "typo"):
        assert weights_named(config) is None
    for weights in ("minkunet34v2", "ptv3-nuscenes", checkpoint, "absent.pth"):
        assert weights_named(weights) == weights


def test_scans_are_loaded_with_the_models_columns(kitti, tmp_path):
    cfg = load_config("rpvnet-tiny", kitti, {"model.columns": ["time"], "work_dir": str(tmp_path)})
    cfg.val_dataloader.dataset.pipeline = [dict(type="LoadScan", columns=["t"])]
    cfg = SegRunner.from_cfg(cfg).cfg
    steps = nodes([cfg.train_dataloader, cfg.val_dataloader])
    assert [s["columns"] for s in steps if s.get("type") == "LoadScan"] == [["time"], ["time"]]


@DATASETS.register_module()
class LicensedScans(SemanticKittiScans):
    def __init__(self, terms, **kwargs):
        super().__init__(**kwargs)
        self._metainfo["licence"] = terms


def test_the_training_labels_bind_the_model_and_the_validation_labels_do_not(
    rpvnet, toy_config, kitti, tmp_path
):
    cfg = Config.fromfile(toy_config)

    def licensed(loader, terms):
        return dict(loader.dataset, type="LicensedScans", terms=terms)

    parts = [licensed(cfg.train_dataloader, terms) for terms in (None, "CC-BY-NC-4.0", "MIT")]
    parts[2] = dict(type="RepeatDataset", dataset=parts[2], times=1)
    cfg.train_dataloader.dataset = dict(type="ConcatDataset", datasets=parts)
    cfg.val_dataloader.dataset = licensed(cfg.val_dataloader, "GPL-3.0-only")
    cfg.train_cfg.max_epochs = 1
    cfg.dump(tmp_path / "mixed.py")
    said = rpvnet(
        "train", tmp_path / "mixed.py", "--data-root", kitti, "--work-dir", tmp_path / "a"
    )
    both = "CC-BY-NC-4.0 AND MIT"
    assert said.endswith(f"{both} (not for commercial use)\n")
    assert both in rpvnet("publish", tmp_path / "a/epoch_1.pth", tmp_path / "a.safetensors")

    start = ("--cfg-options", f"load_from={tmp_path / 'a.safetensors'}", "train_cfg.max_epochs=1")
    cfg.train_dataloader.dataset = dict(parts[0], terms="ODbL-1.0")
    cfg.dump(tmp_path / "next.py")
    rpvnet(
        "train", tmp_path / "next.py", "--data-root", kitti, "--work-dir", tmp_path / "b", *start
    )
    assert load_model(tmp_path / "b/epoch_1.pth").provenance.licence == f"{both} AND ODbL-1.0"
