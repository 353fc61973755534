"""`rpvnet curate`"""

import math
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..apis import curate as api
from ..curation.curator import FORMATS, REPORT
from ..curation.logs import LogOptions
from ..datasets.rig import CALIBRATION
from ..errors import InputError
from ..structures.licence import spell_licence
from . import options

# For each layout, a config that trains with nothing more to install or download.
CONFIGS = {
    "semantickitti": "rpvnet_semantickitti",
    "nuscenes": "rpvnet_nuscenes",
    "rig": "rpvnet-tiny_finetune",
    "log": "rpvnet-tiny_finetune",
}
DEFAULT_OUT = Path("data/curated")
MAX_TIME_OFFSET = 4e9  # seconds; ROS's stamps end before that
log_option = partial(typer.Option, rich_help_panel="For a log")


def curate(
    data_root: Annotated[
        Path,
        typer.Argument(
            help=f"A ROS log, SemanticKITTI, nuScenes, or a folder with a {CALIBRATION}."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"Where results go. Default: {DEFAULT_OUT}/NAME."),
    ] = None,
    masks: Annotated[
        str, typer.Option(metavar="sam3|sam2-siglip|DIR", help="Where the 2D masks come from.")
    ] = "sam3",
    classes: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Classes and prompts. Default: the data set's."),
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The steps. Default: by mask source.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="Default: train, or all of your own data.")
    ] = None,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Take every N-th scan.")] = 1,
    sensor: options.Sensor = None,
    instances: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Instance numbers for a folder of masks.")
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where masks are kept. Default: OUT/cache.")
    ] = None,
    overlays: Annotated[int, typer.Option(min=0, help="How many frames to draw.")] = 20,
    formats: Annotated[
        str, typer.Option("--format", help=f"Any of {','.join(FORMATS)}. Editors open the clouds.")
    ] = "label",
    licence: Annotated[
        str | None,
        typer.Option("--licence", "--license", help="Of your data or masks, if it binds labels."),
    ] = None,
    fuse: Annotated[
        bool, typer.Option("--fuse", help="Carry labels to what the cameras saw earlier or later.")
    ] = False,
    poses: options.Poses = None,
    pose_columns: options.PoseColumns = None,
    mount: options.Mount = None,
    rate: options.Rate = None,
    deskew: options.Deskew = None,
    device: Annotated[str | None, typer.Option(help="Default: this rank's GPU, if any.")] = None,
    topic: Annotated[str | None, log_option(help="The LiDAR's, if there are several.")] = None,
    camera: Annotated[
        list[str] | None, log_option(metavar="TOPIC", help="May be repeated. Default: all cameras.")
    ] = None,
    calibration: Annotated[
        Path | None, log_option(metavar="FILE", help="Replaces the log's own, for its cameras.")
    ] = None,
    max_offset: Annotated[
        float, log_option(min=0, metavar="SECONDS", help="Between a sweep and its image.")
    ] = LogOptions.max_offset,
    time_offset: Annotated[
        list[str] | None, log_option(metavar="TOPIC=SECONDS", help="Added to that topic's stamps.")
    ] = None,
) -> None:
    """Label scans from their camera images and a list of words, with no annotation."""
    given = data_root.expanduser()
    out = (
        out or DEFAULT_OUT / (given.resolve().name if given.is_dir() else given.stem)
    ).expanduser()
    log = LogOptions(
        topic=topic,
        cameras=tuple(camera or ()),
        calibration=calibration and calibration.expanduser(),
        max_offset=max_offset,
        time_offsets=dict(map(_parse_offset, time_offset or ())),
        every=every,
        sensor=sensor,
    )
    drive = options.parse_drive(poses, pose_columns, mount, rate, deskew, topic)
    chosen = masks, classes, config, split, instances, cache, overlays, formats.split(","), licence
    curator, report = api.curate(given, out, api.CurateOptions(*chosen, fuse, device, drive, log))
    if report is None:
        print(f"This rank is done. The last to finish writes {out / REPORT}.")
        return
    if report["frames"]:
        _show(report, out)
        if fuse:
            print(f"With those that were carried, {report['coverage']}% of all points have labels.")
    if curator.licence:
        print(f"The labels' licence: {spell_licence(curator.licence)}")
    for note in curator.notes:
        print(note)
    layout, root = api.find_layout(given), curator.dataset.root
    if layout not in api.BENCHMARKS or "train" in (split or "train"):
        words = ["rpvnet", "train", CONFIGS[layout], "--data-root", root, "--labels", out]
        words += ["--sensor", sensor] if sensor else []
        print(f"To train on them:\n  {shlex.join(map(str, words))}")


def _parse_offset(text: str) -> tuple[str, float]:
    topic, _, number = text.rpartition("=")
    try:
        seconds = float(number)
    except ValueError:
        seconds = math.nan
    if not topic or not abs(seconds) < MAX_TIME_OFFSET:
        raise InputError(
            f"--time-offset {text}: write a topic and seconds, as in /camera/image=-0.1"
        )
    return topic, seconds


def _show(report: dict[str, Any], out: Path) -> None:
    titles = {"counts": "points", "iou_labelled": "IoU, labelled", "iou_in_view": "IoU, in view"}
    keys = [key for key in titles if key in report]
    table = Table("class", box=None)
    for key in keys:
        table.add_column(titles[key], justify="right")
    for name in report["counts"]:
        values = [report[key][name] for key in keys]
        table.add_row(Text(name), *("-" if value is None else f"{value:,}" for value in values))
    Console().print(table)
    print(
        f"{report['frames']:,} frames are model-labelled in {out}. The cameras see "
        f"{report['in_view']}% of the points; {report['coverage_in_view']}% of those are labelled."
    )
    for name, points in report["points_by_camera"].items():
        if not points:
            print(f"{name} sees no point. Are its axes x right, y down and z forward?")
    if report.get("precision") is not None:
        print(f"Precision against the true labels: {report['precision']}%.")
