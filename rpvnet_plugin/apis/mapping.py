"""`map`: a recorded drive in, its labelled map out."""

import itertools
from collections.abc import Iterable
from contextlib import closing
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..checkpoints.provenance import inherited
from ..drives.point_map import MapCloud, PointMap
from ..errors import InputError
from ..io.console import progress, warn
from ..io.results.output_folder import OutputFolder, classes_of
from ..io.results.pictures import draw_map
from ..io.results.record import Origin
from ..io.results.writers import WRITERS, write_laz
from ..sources.label_folder import LabelFolder
from ..sources.opening import open_source, split_recordings
from ..sources.options import UNSTATED, StatedDrive
from ..sources.recording import open_recording
from ..sources.table import Source
from ..structures import Scan, Segmentation
from ..structures.sensor import ESTIMATE
from .labelling import Labelled, label_source, with_sensor
from .report import Report
from .segmenter import Segmenter

SUFFIXES = (".laz", ".ply", ".pcd")
FLOAT32_REACH = 30_000.0  # metres from the origin, within which a float32 keeps 2 mm


def make_map(
    segmenter: Segmenter,
    drive: str | Path,
    out: str | Path,
    stated: StatedDrive = UNSTATED,
    labels: Path | None = None,
) -> Report:
    """Merge a bag, a folder of sweeps or an index of one into the file `out`, and draw it.

    Args:
        labels: A folder with each sweep's labels, corrected or not, in place of the model's.
    """
    drive, out = Path(drive).expanduser(), Path(out).expanduser()
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{out} cannot be a map; give a name that ends in {', '.join(SUFFIXES)}")
    source = with_sensor(open_source([drive], out), segmenter)
    lone, recordings = split_recordings(source, lambda folder: True)
    if lone or len(recordings) != 1:
        raise InputError(f"{drive} is not one drive; give a bag, or one folder of sweeps")
    folder, origin = OutputFolder(out.parent, "map"), Origin(str(drive.resolve()))
    folder.licence = inherited(segmenter.model).licence
    folder.protect(source.root / row.scan for row in source.rows)
    for path in (out, out.with_suffix(".png")):
        folder.check(path.name, origin)
    segmenter = copy(segmenter)
    segmenter.instances = True  # by which the map tells what moved, if its classes have things
    given = None
    if labels:
        segmenter.taxonomy = classes_of(labels) or segmenter.taxonomy
        given = LabelFolder(labels, [source.root / r.scan for r in source.rows], segmenter.taxonomy)
        folder.licence = given.licence
    with open_recording(recordings[0], stated, True) as source, closing(Report()) as report:
        _check_recording(source, out)
        labelled = label_source(segmenter, source, True, itertools.count(1), labels=given)
        with closing(labelled):
            cloud, last = _merge(drive, progress(labelled, "Mapping", len(source.rows)), report)
    if (left_out := len(source.rows) - len(report.errors) - cloud.sweeps) > cloud.sweeps:
        raise InputError(
            f"{drive}: only {cloud.sweeps:,} of {len(source.rows):,} sweeps could be placed, so "
            "no map is written; give --poses that cover them, or map a part on its own"
        )
    if left_out:
        warn(f"{drive}: {left_out:,} of {len(source.rows):,} sweeps could not be placed")
    _write(cloud, last, folder, out.name, origin)
    report.paths = {out, out.with_suffix(".png")}
    return report


def _check_recording(source: Source, out: Path) -> None:
    """Refuse, before any labelling, LiDARs that share no world, and coordinates that do not fit."""
    topics, worlds = (
        {r.topic for r in source.rows},
        {source.recording_of(r).poses for r in source.rows},
    )
    if len(topics) > 1:
        raise InputError(f"the bag has clouds on {', '.join(sorted(topics))}; choose with --topic")
    if len({row.recording for row in source.rows}) > 1 and (len(worlds) > 1 or ESTIMATE in worlds):
        raise InputError(f"{topics.pop()} has several LiDARs' clouds; record /tf for each of them")
    reach = max((abs(row.pose_matrix()[:3, 3]).max() for row in source.rows if row.pose), default=0)
    if reach > FLOAT32_REACH and out.suffix.lower() != ".laz":
        raise InputError(f"{out} cannot hold coordinates as large as the poses'; use .laz")


def _merge(
    drive: Path, outcomes: Iterable[Labelled | InputError], report: Report
) -> tuple[MapCloud, Segmentation]:
    """Return the map of the sweeps that have a place, and the last of their results."""
    world = last = None
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            report.add_error(outcome)
            continue
        row, result, sweep = outcome
        report.add_result(result)
        if sweep.pose is None and sweep.break_cause and world:  # what follows has another origin
            warn(f"the map ends before {result.scan.source}, where the estimated poses break off")
            break
        if (sweep.pose is None or row.pose) and (result.labels >= 0).any():
            world, last = world or PointMap(result.taxonomy), result
            world.add(sweep)
    if not (world and last):
        raise InputError(f"{drive}: no sweep could be labelled and placed, so no map is written")
    return world.cloud(), last


def _write(
    cloud: MapCloud, last: Segmentation, folder: OutputFolder, name: str, origin: Origin
) -> None:
    suffix, picture = Path(name).suffix.lower()[1:], Path(name).with_suffix(".png").name
    points = cloud.points
    if suffix != "laz":  # which has an origin of its own
        points = points + np.append(cloud.origin, 0).astype(np.float32)
    scan, sensor = Scan(points, name, {}, "intensity"), replace(last.sensor, intensity_scale=1)
    result = Segmentation(cloud.labels, cloud.confidence, points, last.taxonomy, sensor, (), scan)
    with folder.writing(name, origin) as partial, folder.writing(picture, origin) as drawing:
        if suffix == "laz":
            write_laz(result, partial, cloud.origin)
        else:
            WRITERS[suffix](result, partial)
        draw_map(drawing, cloud.points, cloud.labels, last.taxonomy, cloud.route)
