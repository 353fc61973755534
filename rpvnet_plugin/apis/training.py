"""`train` and `test`: a config or weights, turned to the user's data, through mmengine's runner."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmdet3d.registry import RUNNERS
from mmengine.config import Config
from mmengine.runner import Runner

from ..checkpoints.catalog import find_config, find_weights, has_weights, weights_named
from ..checkpoints.checkpoint import Checkpoint, latest_checkpoint
from ..io.console import say
from ..runtime.config import testing
from ..runtime.config.loading import load_config, refuse_unread_weights
from ..runtime.config.run_index import apply_data
from ..runtime.config.stored_model import fine_tuning_config, with_trained_model
from ..sources.options import DataOptions


@dataclass(frozen=True)
class RunOptions:
    """The options that `train` and `test` share."""

    data: DataOptions = field(default_factory=DataOptions)
    work_dir: Path | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the config, by dotted key
    device: str | None = None
    launcher: str = "none"  # torchrun is recognised by itself


def train(
    config: str, options: RunOptions, resume: bool | str = False, amp: bool | None = None
) -> Runner:
    """Train a config's model, or fine-tune weights with a short recipe. Returns the runner.

    Args:
        resume: Continue the run in the work folder if there is one, or that of this checkpoint.
        amp: Use mixed precision. By default it is on where there is bfloat16.
    """
    cfg = _configure(config, options)
    if not resume and cfg.get("resume"):
        resume = cfg.get("load_from") or True
    resumed = latest_checkpoint(Path(cfg.work_dir)) if resume is True else resume or None
    checkpoint = Checkpoint.read(find_weights(resumed)) if resumed else None
    if not resumed:
        refuse_unread_weights(cfg)
    apply_data(cfg, options.data, checkpoint)
    if (keep := cfg.get("default_hooks", {}).get("keep")) and not cfg.get("resume"):
        keep.setdefault("start", cfg.get("load_from"))  # which resuming replaces
    if resumed:
        cfg.resume, cfg.load_from = True, str(resumed)
    elif has_weights(config) and not cfg.get("load_from"):
        say(f"Training {config} from random weights. To fine-tune it, give {config}.safetensors")
    if amp is not None:
        cfg.amp = amp
    runner = RUNNERS.build(cfg)
    runner.train()
    return runner


def evaluate(
    config: str,
    checkpoint: str | None,
    options: RunOptions,
    tta: bool = False,
    submission: Path | None = None,
    error_maps: Path | None = None,
    instances: bool = False,
) -> dict[str, Any]:
    """Score a model on the validation split, or write a submission. Returns the scores.

    Args:
        checkpoint: A weights file or a zoo name. By default, those that `config` names.
    """
    is_trained = has_weights(config)  # such a name also has a config, with its benchmark's rules
    cfg = _configure(str(find_config(config)) if is_trained else config, options)
    checkpoint = checkpoint or (config if is_trained else weights_named(config))
    cfg.load_from = checkpoint  # a config's own `load_from` is where training starts
    if weights := Checkpoint.read(find_weights(checkpoint)) if checkpoint else None:
        with_trained_model(cfg, weights, options.changes)
    apply_data(cfg, options.data, weights, testing=True)
    if tta:
        testing.with_tta(cfg)
    if submission:
        testing.with_submission(cfg, submission)
    if error_maps:
        testing.with_error_maps(cfg, error_maps)
    if instances:
        testing.with_instances(cfg)
    return RUNNERS.build(cfg).test()


def _configure(config: str, options: RunOptions) -> Config:
    if weights := weights_named(config):
        cfg = fine_tuning_config(weights, options.data.root, options.changes)
    else:
        cfg = load_config(config, options.data.root, options.changes)
    if options.work_dir is not None:
        cfg.work_dir = str(options.work_dir.expanduser())
    if options.device is not None:
        cfg.device = options.device
    is_torchrun = options.launcher == "none" and "TORCHELASTIC_RUN_ID" in os.environ
    cfg.launcher = "pytorch" if is_torchrun else options.launcher
    cfg.setdefault("runner_type", "SegRunner")
    cfg.setdefault("default_scope", "mmdet3d")
    return cfg
