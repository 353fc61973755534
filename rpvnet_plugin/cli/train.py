"""`rpvnet train`"""

from pathlib import Path
from typing import Annotated

import typer
from mmdet3d.registry import RUNNERS
from mmengine.runner import Runner

from ..checkpoints.catalog import find_weights, has_weights
from ..checkpoints.checkpoint import Checkpoint, latest_checkpoint
from ..checkpoints.provenance import inherited
from ..runtime.config.loading import parse_options, refuse_unread_weights
from ..runtime.config.own_data import say, with_data
from ..runtime.config.run_index import index_for
from ..structures.licence import spell_licence
from . import options


def train(
    context: typer.Context,
    config: options.ConfigName,
    data_root: options.DataRoot = None,
    classes: options.Classes = None,
    sensor: options.Sensor = None,
    labels: options.Labels = None,
    work_dir: options.WorkDir = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in the work folder, if there is one.")
    ] = False,
    resume_from: Annotated[str | None, typer.Option(help="Continue from this checkpoint.")] = None,
    amp: Annotated[
        bool | None, typer.Option(help="Mixed precision. Default: on where there is bfloat16.")
    ] = None,
    device: options.Device = None,
    imports: options.Imports = None,
    cfg_options: options.CfgOptions = None,
    launcher: options.LauncherName = options.Launcher.none,
    local_rank: options.LocalRank = 0,
) -> None:
    """Train a config's model, or fine-tune weights with a short recipe."""
    changes = parse_options([*(cfg_options or []), *context.args])
    cfg = options.configure(config, data_root, work_dir, changes, launcher, device)
    resume_from = resume_from or (
        cfg.get("load_from") if cfg.get("resume") and not resume else None
    )
    resume = resume or cfg.get("resume")
    resumed = resume_from or (latest_checkpoint(Path(cfg.work_dir)) if resume else None)
    checkpoint = Checkpoint.read(find_weights(resumed)) if resumed else None
    if not resumed:
        refuse_unread_weights(cfg)
    data = options.data_options(data_root, classes, sensor, labels)
    cfg = with_data(cfg, index_for(cfg, data, checkpoint), data, checkpoint)
    if resumed:
        cfg.resume, cfg.load_from = True, str(resumed)
    elif has_weights(config) and not cfg.get("load_from"):
        say(f"Training {config} from random weights. To fine-tune it, give {config}.safetensors")
    if amp is not None:
        cfg.amp = amp

    runner = RUNNERS.build(cfg)
    runner.train()
    if runner.rank == 0:
        _report(runner, Path(cfg.work_dir))


def _report(runner: Runner, work_dir: Path) -> None:
    if not getattr(runner, "started", True):
        print(
            f"Nothing to train: the run has done {runner.iter} iterations of {runner.max_iters}. "
            "To go on, raise train_cfg.max_epochs or train_cfg.max_iters with --cfg-options."
        )
    elif last := latest_checkpoint(work_dir):
        print(f"Trained. The last checkpoint is {last}")
    if licence := inherited(runner.model).licence:
        print(f"Its licence, from its labels and any loaded weights: {spell_licence(licence)}")
