"""What fine-tuning keeps of the starting model."""

import numpy as np
import pytest
import torch

from rpvnet_plugin import Segmenter
from rpvnet_plugin.apis.training import RunOptions, train
from rpvnet_plugin.apis.zoo import load_model
from rpvnet_plugin.checkpoints.catalog import find_weights
from rpvnet_plugin.checkpoints.checkpoint import Checkpoint
from rpvnet_plugin.checkpoints.description import build_from_config
from rpvnet_plugin.checkpoints.loading import load_weights
from rpvnet_plugin.datasets.simulator import simulate_street
from rpvnet_plugin.runtime import load_config
from rpvnet_plugin.runtime.config.loading import parse_options
from rpvnet_plugin.sources.options import DataOptions
from rpvnet_plugin.structures import Taxonomy
from tests.fixtures.recipes import QUICK

NAMES = Taxonomy.load("semantickitti").names
STREET, CAR = simulate_street(1, columns=96), 10


def test_classes_keep_their_logits_by_name():
    cfg = load_config("rpvnet-tiny")
    cfg.model.taxonomy = ["kerb", "Pedestrian", "road", "car"]
    model, inputs = (
        build_from_config(cfg.model).eval(),
        {"points": [torch.from_numpy(STREET.points)]},
    )
    load_weights(model, Checkpoint.read(find_weights("rpvnet-tiny")), fine_tune=True)
    with torch.no_grad():
        ours, theirs = (each(inputs) for each in (model, load_model("rpvnet-tiny")))
    kept = [NAMES.index(name) for name in ("person", "road", "car")]
    torch.testing.assert_close(ours[:, 1:], theirs[:, kept])


def tune(folder, classes, *options):
    """On one street in which only the cars have labels."""
    (folder / "data").mkdir(exist_ok=True)
    STREET.points.tofile(folder / "data/0.bin")
    np.uint32(np.where(STREET.labels & 0xFFFF == CAR, CAR, 0)).tofile(folder / "data/0.label")
    changes = parse_options([*QUICK, "train_cfg.max_iters=12", *options])
    run = RunOptions(DataOptions(folder / "data", classes), folder / "run", changes, "cpu")
    train("rpvnet-tiny_finetune", run, False, False)
    return load_model(folder / "run/iter_12.pth")


def statistics(model):
    return torch.cat([value for name, value in model.named_buffers() if "running_mean" in name])


@pytest.mark.parametrize("is_kept", [True, False])
def test_labels_for_cars_alone_leave_the_other_classes(tmp_path, is_kept):
    model = tune(tmp_path, "semantickitti", *["default_hooks.keep=None"] * (not is_kept))
    start, points = load_model("rpvnet-tiny"), simulate_street(2, columns=96).points
    assert torch.equal(statistics(model), statistics(start)) == is_kept
    before, after = (Segmenter(each)(points).labels for each in (start, model))
    assert (np.mean(before == after) > 0.9) == is_kept


def test_other_classes_are_not_held_back(tmp_path):
    (tmp_path / "mine.yaml").write_text(f"crate: {CAR}\nvine: 2\ntrellis: 3\n")
    model = tune(tmp_path, str(tmp_path / "mine.yaml"))
    assert not torch.equal(statistics(model), statistics(load_model("rpvnet-tiny")))
