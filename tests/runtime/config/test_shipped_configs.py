"""Every shipped config, at reduced size, through the real runner."""

import math
import shutil

import numpy as np
import pytest
import torch
from mmdet3d.registry import RUNNERS

from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.checkpoints.catalog import shipped_configs
from rpvnet_plugin.datasets import ScanDataset
from rpvnet_plugin.datasets.simulator import write_nuscenes, write_semantickitti
from rpvnet_plugin.errors import InputError
from rpvnet_plugin.runtime import load_config
from rpvnet_plugin.runtime.config.loading import nodes
from rpvnet_plugin.runtime.training.batching import plan_batches
from tests.fixtures.benchmarks import BENCHMARKS
from tests.fixtures.configs import reduced


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    """Simulated data, by the type of data set that reads it."""
    folder, small = tmp_path_factory.mktemp("data"), dict(columns=16, image_size=(64, 32))
    return {
        "SemanticKittiScans": write_semantickitti(
            folder / "kitti", {0: 2, 8: 1}, drives=True, **small
        ),
        "NuScenesScans": write_nuscenes(folder / "nuscenes", streets=2, **small),
    }


def train(cfg):
    runner = RUNNERS.build(cfg)
    runner.train()
    assert runner.iter == 1
    assert math.isfinite(runner.message_hub.get_scalar("train/loss").current())
    assert all(tensor.isfinite().all() for tensor in runner.model.state_dict().values())
    return runner


@pytest.mark.parametrize("name", shipped_configs())
def test_a_training_step_and_a_validation_step(name, roots, tmp_path):
    if name in BENCHMARKS:
        BENCHMARKS[name][0](root := tmp_path / "data")
    elif name == "rpvnet-tiny_starter":
        root = write_semantickitti(tmp_path / "data", {0: 2, 8: 1, 42: 1}, columns=16, drives=True)
    else:
        types = {node.get("type") for node in nodes(load_config(name).train_dataloader)}
        [root] = {roots[kind] for kind in types & roots.keys()}
    cfg = reduced(name, root, tmp_path)
    assert cfg.optim_wrapper.get("type") == "OptimWrapper", "mmdet3d's --amp reads it"
    runner = train(cfg)
    if runner.val_loop is None:  # train+val
        assert 0 <= runner.test()["mIoU"] <= 100
    else:
        assert 0 <= runner.message_hub.get_scalar("val/mIoU").current() <= 100
    [checkpoint] = tmp_path.glob("*_1.pth")
    assert load_model(checkpoint).taxonomy == runner.model.taxonomy


@pytest.mark.parametrize(
    ("name", "gpus", "total", "rate"),
    [
        ("rpvnet_semantickitti", 2, 12, 0.24),
        ("rpvnet_adam_semantickitti", 8, 40, 0.003),
        ("rpvnet_nuscenes", 8, 40, 0.003),
    ],
)
def test_the_batches_of_the_paper(name, gpus, total, rate):
    cfg = load_config(name)
    assert cfg.optim_wrapper.optimizer.lr == rate
    for processes, passes in ((gpus, 1), (1, gpus)):
        plan = plan_batches(cfg.total_batch_size, cfg.train_dataloader.batch_size, processes)
        assert (plan.batch_size * gpus, plan.accumulate, plan.lr_factor) == (total, passes, 1)


def with_scans(source, folder, points, labels):
    """A copy of a data set in which both training scans are these points and raw labels."""
    scans = shutil.copytree(source, folder) / "sequences/00"
    for path in scans.glob("velodyne/*.bin"):
        np.array(points, np.float32).tofile(path)
        np.array(labels, np.uint32).tofile(scans / f"labels/{path.stem}.label")
    return folder


@pytest.mark.parametrize("name", ["rpvnet_semantickitti", "rpvnet_modern_semantickitti"])
@pytest.mark.parametrize(
    ("points", "labels"),
    [
        pytest.param([], [], id="empty"),
        pytest.param([[5, 1, -1, 0.5]], [40], id="one point"),
        pytest.param([[5, 1, -1, 0.5], [5, 1, -1, 0.2]], [40, 10], id="one voxel"),
        pytest.param([[5, 1, -1, 0.5], [9, 3, 0, 0.2]], [0, 9999], id="all ignored"),
    ],
)
def test_a_degenerate_batch_gives_a_finite_step(name, points, labels, roots, tmp_path, monkeypatch):
    monkeypatch.setattr(ScanDataset, "check_labels", lambda _: None)  # refuses a whole set of such
    root = with_scans(roots["SemanticKittiScans"], tmp_path / "data", points, labels)
    train(reduced(name, root, tmp_path))


def test_a_label_file_of_the_wrong_length_stops_training(roots, tmp_path):
    root = with_scans(roots["SemanticKittiScans"], tmp_path / "data", [[5, 1, -1, 0]] * 3, [40] * 7)
    with pytest.raises(InputError, match=r"00000\d\.label.* 7 .* 3 "):
        train(reduced("rpvnet_adam_semantickitti", root, tmp_path))


def test_an_ensemble_finds_the_members_that_were_trained(roots, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root, trained = roots["SemanticKittiScans"], []
    for name in ("rpvnet-p_semantickitti", "rpvnet-v_semantickitti"):
        full = load_config(name)
        trained.append(train(reduced(name, root, full.work_dir)).model.state_dict())
        last = f"{full.work_dir}/epoch_{full.train_cfg.max_epochs}.pth"
        shutil.move(f"{full.work_dir}/epoch_1.pth", last)

    name = "rpvnet-ensemble-pv_semantickitti"
    cfg = reduced(name, root, tmp_path / "test")
    for member, full in zip(cfg.model.members, load_config(name).model.members):
        member.init_cfg = full.init_cfg
    runner = RUNNERS.build(cfg)
    runner.test()
    torch.testing.assert_close([member.state_dict() for member in runner.model.members], trained)
