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

from ..curation import Curator, FolderMasks, Pipeline, Sam2SiglipMasks, Sam3Masks
from ..curation.cache import MaskCache
from ..curation.carrying import log_moments
from ..curation.curator import ELSEWHERE, FORMATS, REPORT
from ..curation.logs import RIG, LogOptions, unpack_log
from ..curation.options import build
from ..curation.sources import MaskSource
from ..datasets import NuScenesScans, RigScans, ScanDataset, SemanticKittiScans
from ..datasets.own.camera_review import review_cameras
from ..datasets.own.rig import CALIBRATION
from ..errors import InputError
from ..io.results.output_folder import OutputFolder
from ..io.ros.bags import is_bag
from ..io.ros.stamps import STAMPS
from ..ops.device import choose_device
from ..ops.precision import has_bfloat16
from ..runtime.training.ranks import device_of_rank, shard_from_environment
from ..sources.recording import resolve_moments
from ..structures import Vocabulary
from ..structures.licence import all_licences, spell_licence
from ..structures.sensor import stated_fields
from . import options

SOURCES = {"sam3": Sam3Masks, "sam2-siglip": Sam2SiglipMasks}
BENCHMARKS = {"semantickitti": SemanticKittiScans, "nuscenes": NuScenesScans}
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
    rank, ranks, _ = shard_from_environment()
    given = data_root.expanduser()
    layout = _layout(given)
    name = given.resolve().name if given.is_dir() else given.stem
    out = (out or DEFAULT_OUT / name).expanduser()
    root = out / RIG if layout == "log" else given
    log = LogOptions(
        topic=topic,
        cameras=tuple(camera or ()),
        calibration=calibration and calibration.expanduser(),
        max_offset=max_offset,
        time_offsets=dict(map(_time_offset, time_offset or ())),
        every=every,
        sensor=sensor,
    )
    if layout != "log" and log != LogOptions(every=every, sensor=sensor):
        raise InputError(f"{given} is no ROS log; leave out the options that are for a log")
    if sensor and layout in BENCHMARKS:
        raise InputError(f"{given} is {layout}, whose sensor is known; leave out --sensor")
    if fuse and layout == "nuscenes":
        raise InputError(f"{given} is nuscenes, whose cameras see all around; leave out --fuse")

    # Whatever can be refused is, before a long log is read.
    suffixes = options.suffixes(formats, FORMATS)
    stated_fields(sensor)
    vocabulary = Vocabulary.load(classes or (layout if layout in BENCHMARKS else "semantickitti"))
    pipeline = Pipeline.load(config or ("sam2-siglip" if masks == "sam2-siglip" else "lang3dseg"))
    source = _source(masks, instances, root, {**_hardware(device), **pipeline.source_options})
    source.settings()
    folder = OutputFolder(out, "curate", elsewhere=ELSEWHERE)
    folder.check_classes(vocabulary.taxonomy, lambda name: True)
    folder.check_class_file(vocabulary.taxonomy)

    notes = _inheritance(vocabulary)
    dataset: ScanDataset
    if layout in BENCHMARKS:
        dataset = BENCHMARKS[layout](root, split or "train", every=every)
        licence = all_licences([dataset.metainfo.get("licence"), licence])
    else:
        if layout == "log":
            notes += unpack_log(given, out, log)
            every = 1
        dataset = RigScans(
            root, vocabulary.taxonomy, split=split or "all", sensor=sensor, every=every
        )
        first = dataset.sensor_of(dataset.read_scan(dataset.scan_info(0)))
        notes += [f"The first scan's sensor, {first}", *review_cameras(dataset)]
    if notes and rank == 0:
        print(*notes, sep="\n")

    of_log = partial(log_moments, given, topic, root / STAMPS)
    moments = (of_log if layout == "log" else resolve_moments) if fuse else None
    masks_kept = MaskCache((cache or out / "cache").expanduser())
    curator = Curator(
        dataset, source, vocabulary, pipeline, out, masks_kept, overlays, moments, suffixes, licence
    )
    report = curator.run(rank, ranks)
    if report is None:
        print(f"Rank {rank} of {ranks} is done. The last to finish writes {out / REPORT}.")
        return
    if report["frames"]:
        _show(report, out)
        if fuse:
            print(f"With those that were carried, {report['coverage']}% of all points have labels.")
    if licence:
        print(f"The labels' licence: {spell_licence(licence)}")
    for note in curator.notes:
        print(note)
    if layout not in BENCHMARKS or "train" in (split or "train"):
        words = ["rpvnet", "train", CONFIGS[layout], "--data-root", root, "--labels", out]
        words += ["--sensor", sensor] if sensor else []
        print(f"To train on them:\n  {shlex.join(map(str, words))}")


def _layout(root: Path) -> str:
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    if is_bag(root):
        return "log"
    if (root / CALIBRATION).is_file():
        return "rig"
    if layout := next((name for name, kind in BENCHMARKS.items() if kind.holds(root)), None):
        return layout
    raise InputError(
        f"{root} is no ROS log, and has no sequences/ (SemanticKITTI), v1.0-*/ (nuScenes) or "
        f"{CALIBRATION} (your own rig); give one log, or the folder that holds one of those"
    )


def _inheritance(vocabulary: Vocabulary) -> list[str]:
    """Lines on which of the user's words are known, and which are new."""
    words = vocabulary.inherits.items()
    known = [word if word == like else f"{word} (like {like})" for word, like in words if like]
    new = [word for word, like in words if not like]
    lines = {
        "Known words, with our phrases, shape rules and colours where you state none": known,
        "New words, which have only the phrases and shape rules that you state": new,
    }
    return [f"{text}: {', '.join(names)}." for text, names in lines.items() if names]


def _time_offset(text: str) -> tuple[str, float]:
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


def _source(masks: str, instances: Path | None, root: Path, settings: dict[str, Any]) -> MaskSource:
    if masks in SOURCES:
        if instances:
            raise InputError(f"--instances goes with a folder of masks, and {masks} finds its own")
        return build(SOURCES[masks], settings)
    if not (folder := Path(masks).expanduser()).is_dir():
        raise InputError(f"--masks {masks} is no folder, nor one of {', '.join(SOURCES)}")
    return FolderMasks(folder, root, instances and instances.expanduser())


def _hardware(device: str | None) -> dict[str, Any]:
    chosen = choose_device(device_of_rank(device))
    return dict(device=str(chosen), bfloat16=has_bfloat16(chosen))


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
