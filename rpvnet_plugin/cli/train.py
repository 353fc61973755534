"""`rpvnet train` and `rpvnet test`"""

from pathlib import Path
from typing import Annotated

import typer

from ..apis import training as api
from ..checkpoints.checkpoint import latest_checkpoint
from ..checkpoints.provenance import inherited
from ..errors import InputError
from ..io.console import say
from ..runtime.config.loading import parse_options
from ..sources.options import DataOptions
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
    data = _parse_data(data_root, classes, sensor, labels)
    run = api.RunOptions(data, work_dir, changes, device, launcher.value)
    runner = api.train(config, run, resume_from or resume, amp)
    if not getattr(runner, "started", True):
        say(
            f"Nothing to train: the run has done {runner.iter} iterations of {runner.max_iters}. "
            "To go on, raise train_cfg.max_epochs or train_cfg.max_iters with --cfg-options."
        )
    elif runner.rank == 0 and (last := latest_checkpoint(Path(runner.work_dir))):
        say(f"Trained. The last checkpoint is {last}")
    if licence := inherited(runner.model).licence:
        say(f"Its licence, from its labels and any loaded weights: {spell_licence(licence)}")


def test(
    context: typer.Context,
    config: options.ConfigName,
    checkpoint: Annotated[
        str | None,
        typer.Argument(help="A weights file or a zoo name. Default: those that CONFIG names."),
    ] = None,
    data_root: options.DataRoot = None,
    classes: options.Classes = None,
    sensor: options.Sensor = None,
    labels: options.Labels = None,
    work_dir: options.WorkDir = None,
    tta: Annotated[bool, typer.Option("--tta", help="Average over augmented copies.")] = False,
    submission: Annotated[
        Path | None, typer.Option(metavar="ZIP", help="Label the test split for its benchmark.")
    ] = None,
    error_maps: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw where each scan's labels are wrong.")
    ] = None,
    instances: Annotated[
        bool, typer.Option("--instances", help="Score objects too, by panoptic quality.")
    ] = False,
    device: options.Device = None,
    imports: options.Imports = None,
    cfg_options: options.CfgOptions = None,
    launcher: options.LauncherName = options.Launcher.none,
    local_rank: options.LocalRank = 0,
) -> None:
    """Score a model on the validation split, or write a benchmark submission."""
    pairs = [*(cfg_options or []), *context.args]
    if cfg_options and checkpoint and "=" in checkpoint and not Path(checkpoint).exists():
        pairs.insert(len(cfg_options), checkpoint)  # there was no checkpoint, and it took a pair
        checkpoint = None
    data = _parse_data(data_root, classes, sensor, labels)
    run = api.RunOptions(data, work_dir, parse_options(pairs), device, launcher.value)
    api.evaluate(config, checkpoint, run, tta, submission, error_maps, instances)


def _parse_data(
    roots: list[Path] | None, classes: str | None, sensor: str | None, labels: Path | None
) -> DataOptions:
    if roots and roots[1:]:
        raise InputError(
            f"--data-root is given {len(roots)} times; give the one folder that holds them all, "
            "or links to each"
        )
    root = roots[0].expanduser() if roots else None
    return DataOptions(root, classes, sensor, labels and labels.expanduser())
