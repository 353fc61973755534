"""`curate`: scans and their images in, model-made labels out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..curation import Curator, FolderMasks, Pipeline, Sam2SiglipMasks, Sam3Masks
from ..curation.cache import MaskCache
from ..curation.curator import ELSEWHERE, FORMATS
from ..curation.logs import RIG, LogOptions, unpack_log
from ..curation.options import build
from ..curation.sources import MaskSource
from ..datasets import NuScenesScans, RigScans, ScanDataset, SemanticKittiScans
from ..datasets.camera_review import review_cameras
from ..datasets.rig import CALIBRATION
from ..errors import InputError
from ..io.console import say
from ..io.ranks import shard_from_environment
from ..io.results.output_folder import OutputFolder
from ..io.results.writers import check_formats
from ..io.ros.bags import is_bag
from ..ops.device import choose_device
from ..ops.precision import has_bfloat16
from ..runtime.training.ranks import device_of_rank
from ..sources.opening import open_source
from ..sources.options import UNSTATED, StatedDrive
from ..sources.recording import open_recording
from ..sources.table import Source
from ..structures import Vocabulary
from ..structures.licence import all_licences
from ..structures.sensor import stated_fields

SOURCES = {"sam3": Sam3Masks, "sam2-siglip": Sam2SiglipMasks}
BENCHMARKS = {"semantickitti": SemanticKittiScans, "nuscenes": NuScenesScans}


@dataclass(frozen=True)
class CurateOptions:
    """The options of `rpvnet curate`, whose `--help` explains each."""

    masks: str = "sam3"
    classes: str | None = None
    config: str | None = None
    split: str | None = None
    instances: Path | None = None
    cache: Path | None = None
    overlays: int = 20
    formats: Sequence[str] = ("label",)
    licence: str | None = None
    fuse: bool = False
    device: str | None = None
    drive: StatedDrive = UNSTATED
    log: LogOptions = field(default_factory=LogOptions)  # its `every` and `sensor` are for any data


def curate(data: Path, out: Path, options: CurateOptions) -> tuple[Curator, dict[str, Any] | None]:
    """Label a log, a benchmark or a rig's folder. The last rank to finish also gets the report.

    Whatever can be refused is, before a long log is read.
    """
    layout, log = find_layout(data), options.log
    root = out / RIG if layout == "log" else data
    _check_options(data, layout, options)
    formats = check_formats(options.formats, FORMATS)
    vocabulary = Vocabulary.load(
        options.classes or (layout if layout in BENCHMARKS else "semantickitti")
    )
    pipeline = Pipeline.load(
        options.config or ("sam2-siglip" if options.masks == "sam2-siglip" else "lang3dseg")
    )
    masks = _open_masks(options, root, pipeline)
    masks.settings()
    folder = OutputFolder(out, "curate", elsewhere=ELSEWHERE)
    folder.check_classes(vocabulary.taxonomy, lambda name: True)
    folder.check_class_file(vocabulary.taxonomy)

    notes, licence = _describe_words(vocabulary), options.licence
    dataset: ScanDataset
    if layout in BENCHMARKS:
        dataset = BENCHMARKS[layout](root, options.split or "train", every=log.every)
        licence = all_licences([dataset.metainfo.get("licence"), licence])
    else:
        notes += unpack_log(data, out, log) if layout == "log" else []
        every, split = 1 if layout == "log" else log.every, options.split or "all"
        dataset = RigScans(root, vocabulary.taxonomy, split=split, sensor=log.sensor, every=every)
        notes.append(f"The first scan's sensor, {dataset.sensor_of(dataset.scan_info(0))}")
        notes += review_cameras(dataset)
    for note in notes:
        say(note)

    resolve = partial(dataset.resolve_drive, stated=options.drive)
    if layout == "log":
        resolve = partial(_resolve_log, data, options)
    cache = MaskCache((options.cache or out / "cache").expanduser())
    settings = options.overlays, resolve if options.fuse else None, formats, licence
    curator = Curator(dataset, masks, vocabulary, pipeline, out, cache, *settings)
    return curator, curator.run(*shard_from_environment()[:2])


def _check_options(data: Path, layout: str, options: CurateOptions) -> None:
    log = options.log
    stated_fields(log.sensor)
    if layout != "log" and log != LogOptions(every=log.every, sensor=log.sensor):
        raise InputError(f"{data} is no ROS log; leave out the options that are for a log")
    if log.sensor and layout in BENCHMARKS:
        raise InputError(f"{data} is {layout}, whose sensor is known; leave out --sensor")
    if options.fuse and layout == "nuscenes":
        raise InputError(f"{data} is nuscenes, whose cameras see all around; leave out --fuse")
    if options.drive.is_about_motion and not options.fuse:
        raise InputError("a drive's poses and times are only used to fuse; add --fuse")


def _resolve_log(log: Path, options: CurateOptions, scan: Path) -> Source:
    """Resolve a log's sweeps, under the names that they were unpacked to, beside `scan`."""
    source = replace(open_source([log]), sensor=stated_fields(options.log.sensor))
    with open_recording(source, options.drive, needs_poses=True) as source:
        rows = [r._replace(scan=str(scan.with_stem(f"{r.message:06d}"))) for r in source.rows]
        return replace(source, rows=rows, bag=None)


def find_layout(root: Path) -> str:
    """Return "log", "rig", or the name of a benchmark."""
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


def _describe_words(vocabulary: Vocabulary) -> list[str]:
    """Say which of the user's words are known, and which are new."""
    words = vocabulary.inherits.items()
    known = [word if word == like else f"{word} (like {like})" for word, like in words if like]
    new = [word for word, like in words if not like]
    lines = {
        "Known words, with our phrases, shape rules and colours where you state none": known,
        "New words, which have only the phrases and shape rules that you state": new,
    }
    return [f"{text}: {', '.join(names)}." for text, names in lines.items() if names]


def _open_masks(options: CurateOptions, root: Path, pipeline: Pipeline) -> MaskSource:
    masks, instances = options.masks, options.instances
    if masks in SOURCES:
        if instances:
            raise InputError(f"--instances goes with a folder of masks, and {masks} finds its own")
        device = choose_device(device_of_rank(options.device))
        hardware = dict(device=str(device), bfloat16=has_bfloat16(device))
        return build(SOURCES[masks], {**hardware, **pipeline.source_options})
    if not (folder := Path(masks).expanduser()).is_dir():
        raise InputError(f"--masks {masks} is no folder, nor one of {', '.join(SOURCES)}")
    return FolderMasks(folder, root, instances and instances.expanduser())
