"""Configs whose model is the one that a weights file describes.

That holds for `test`, and for weights that are given in place of a config. Under `load_from`, and
in a resumed run, the config decides.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...checkpoints.catalog import ROOT, find_weights
from ...checkpoints.checkpoint import Checkpoint
from ...checkpoints.description import build_from_description, differences, resolved
from ...checkpoints.foreign.classes import benchmark_of
from ...datasets import NuScenesScans, SemanticKittiScans
from ...io.console import say
from ...structures import Taxonomy
from ...structures.schema import brief
from ...upstream.configs import read_config
from .loading import nodes, with_options
from .own_classes import with_classes
from .own_data import LOADERS, TRAIN, data_sets, model_classes, with_sensor

RECIPE = ROOT / "configs/_base_/finetune.py"
NO_DATA = "(no data given)"  # and not a benchmark, so that a checkpoint finds its own run's index
NOT_TAKEN = ("taxonomy", "backend", "scan_sensor")


def fine_tuning_config(weights: str, data_root: Path | None, options: Mapping[str, Any]) -> Config:
    """The short recipe around the model in `weights`, a file or a zoo name."""
    checkpoint = Checkpoint.read(find_weights(weights))
    model = resolved(checkpoint.deployed()[0].model)
    build_from_description(model, checkpoint.path)  # refuses a type that must be imported
    for node in nodes(model):
        node.pop("backend", None)  # of the old machine
        node.pop("scan_sensor", None)  # of the old data
    work_dir = Path("work_dirs", f"{Path(weights).stem}_finetune")
    cfg = read_config(RECIPE)
    cfg.merge_from_dict(dict(model=model, load_from=weights, work_dir=str(work_dir)))
    return _with_reader(with_options(cfg, data_root or NO_DATA, options))


def _with_reader(cfg: Config) -> Config:
    """nuScenes has its own reader, as has SemanticKITTI for a model of its classes.

    Any other data goes through an index.
    """
    root, classes = Path(data_sets(cfg, TRAIN)[0]["data_root"]), Taxonomy.load(model_classes(cfg))
    reader: Any = None
    if NuScenesScans.holds(root):
        reader = NuScenesScans
        with_classes(cfg, Taxonomy.load("nuscenes"), new_data=True, benchmark="nuscenes")
    elif SemanticKittiScans.holds(root) and benchmark_of(classes) == "semantickitti":
        reader = SemanticKittiScans
    if reader:
        with_sensor(cfg, reader.sensor, None)
    for data in (data for key in LOADERS for data in data_sets(cfg, key)):
        data["type"] = reader.__name__ if reader else "FolderScans"
    return cfg


def with_trained_model(cfg: Config, checkpoint: Checkpoint, options: Mapping[str, Any]) -> Config:
    """Test the model that the weights describe, if it is of the config's type.

    Equal tensors can be another network: one with another voxel size, say. The config keeps its
    classes and backend, and dotted `options` have the last word.
    """
    if checkpoint.header is None:
        return cfg
    stored = {k: v for k, v in checkpoint.header.model.items() if k not in NOT_TAKEN}
    kept = {key: cfg.model[key] for key in NOT_TAKEN if key in cfg.model}
    configured, taken = resolved(cfg.model), Config(dict(model=resolved(stored | kept)))
    taken.merge_from_dict({k: v for k, v in options.items() if k.split(".")[0] == "model"})
    if taken.model.get("type") == configured["type"] and resolved(taken.model) != configured:
        build_from_description(taken.model, checkpoint.path)
        if changed := differences(configured, taken.model):
            settings = ", ".join(f"{key}={brief(value)}" for key, value in changed.items())
            say(f"Taking {settings} from {checkpoint.path}")
        cfg.model = taken.model
    return cfg
