"""`map`: a recorded drive in, its labelled map out."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import scipy

from ..checkpoints.provenance import inherited
from ..drives.point_map import VOXEL, PointMap
from ..errors import InputError
from ..io.console import progress, warn
from ..io.results.clouds import CLOUDS
from ..io.results.output_folder import CLASSES, UNKNOWN, OutputFolder, classes_of
from ..io.results.pictures import MOST_DRAWN, draw_map
from ..io.results.record import Origin
from ..io.scans.las import check_crs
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
LOCAL_REACH = 10_000.0  # metres; a map projection's origin lies farther from its land
BESIDE = (".png", f".{CLASSES}", ".trajectory.txt")  # the suffixes of the files beside a map
TRAJECTORY_COLUMNS = "time x y z qx qy qz qw"
IN_MEMORY = 256 << 20  # bytes of a map's tiles; more go to a temporary file beside it


def make_map(
    segmenter: Segmenter,
    drive: str | Path,
    out: str | Path,
    stated: StatedDrive = UNSTATED,
    labels: Path | None = None,
    voxel: float = VOXEL,
    crs: str | None = None,
) -> Report:
    """Merge a bag, a folder of sweeps or an index of one into the file `out`.

    Its picture, its classes and its trajectory are written beside it.

    Args:
        labels: A folder with each sweep's labels, corrected or not, in place of the model's.
        voxel: The map has one point in each cube of this many metres.
        crs: The coordinate reference system that the poses are in, such as "EPSG:25832".
    """
    if not 0.01 <= voxel <= 10:
        raise InputError(f"--voxel is {voxel:g}; give metres, from 0.01 to 10")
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
    files = {out: origin} | {out.with_suffix(suffix): UNKNOWN for suffix in BESIDE}
    for path in files:  # those beside a map are replaced with it
        folder.check(path.name, files[path])
    segmenter = copy(segmenter)
    segmenter.instances = True  # by which the map tells what moved, if its classes have things
    given = None
    if labels:
        segmenter.taxonomy = classes_of(labels) or segmenter.taxonomy
        given = LabelFolder(labels, [source.root / r.scan for r in source.rows], segmenter.taxonomy)
        folder.licence = given.licence
    with ExitStack() as stack:
        source = stack.enter_context(open_recording(recordings[0], stated, True))
        _check_recording(source, out)
        system = _parse_crs(crs, out, source) if crs else None
        place = next(filter(Path.is_dir, out.absolute().parents))
        store = stack.enter_context(SpooledTemporaryFile(IN_MEMORY, dir=str(place)))
        world, total = PointMap(segmenter.taxonomy, voxel, store), len(source.rows)
        labelled = label_source(segmenter, source, True, itertools.count(1), labels=given)
        with closing(labelled), closing(Report()) as report:
            times, last = _merge(world, drive, progress(labelled, "Mapping", total), report)
        if (left_out := total - len(report.errors) - len(times)) > len(times):
            raise InputError(
                f"{drive}: only {len(times):,} of {total:,} sweeps could be placed, so no map is "
                "written; give --poses that cover them, or map a part on its own"
            )
        if left_out:
            warn(f"{drive}: {left_out:,} of {total:,} sweeps could not be placed")
        partials = [stack.enter_context(folder.writing(path.name, files[path])) for path in files]
        _write(world, times, last, system, partials, out.suffix.lower()[1:])
    report.paths = set(files)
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
    if _measure_reach(source) > FLOAT32_REACH and out.suffix.lower() != ".laz":
        raise InputError(f"{out} cannot hold coordinates as large as the poses'; use .laz")


def _parse_crs(crs: str, out: Path, source: Source) -> Any:
    """Return a `pyproj.CRS` that the file can hold, and that the poses can be in."""
    import pyproj

    try:
        check_crs(parsed := pyproj.CRS(crs), "--crs", ["m"])
    except pyproj.exceptions.CRSError:
        raise InputError(f"--crs is '{crs}'; give one such as EPSG:25832") from None
    if out.suffix.lower() != ".laz":
        raise InputError(f"{out} cannot hold a CRS; use .laz")
    if parsed.is_projected and _measure_reach(source) < LOCAL_REACH:
        raise InputError(f"the poses are local, and not in {parsed.name}; give --poses that are")
    return parsed


def _measure_reach(source: Source) -> float:
    return max((abs(row.pose_matrix()[:3, 3]).max() for row in source.rows if row.pose), default=0)


def _merge(
    world: PointMap, drive: Path, outcomes: Iterable[Labelled | InputError], report: Report
) -> tuple[list[float], Segmentation]:
    """Add the sweeps that have a place. Returns their times, and the last of their results."""
    times, last = [], None
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            report.add_error(outcome)
            continue
        row, result, sweep = outcome
        report.add_result(result)
        if sweep.pose is None and sweep.break_cause and last:  # what follows has another origin
            warn(f"the map ends before {result.scan.source}, where the estimated poses break off")
            break
        if (sweep.pose is None or row.pose) and (result.labels >= 0).any():
            world.add(sweep)
            times.append(row.time or 0.0)
            last = result
    if not last:
        raise InputError(f"{drive}: no sweep could be labelled and placed, so no map is written")
    return times, last


def _write(
    world: PointMap,
    times: list[float],
    last: Segmentation,
    crs: Any,
    paths: list[Path],
    suffix: str,
) -> None:
    """Fill the map's file, and then those of `BESIDE`."""
    poses, sensor = np.array(world.poses), replace(last.sensor, intensity_scale=1)
    each = (np.bincount(labels, minlength=len(last.taxonomy)) for _, labels, _ in world.tiles())
    counts = np.sum([*each], axis=0)
    origin, count = poses[0, :3, 3], int(counts.sum())
    step, drawn = count // MOST_DRAWN + 1, []

    def read_parts() -> Iterator[Segmentation]:
        for points, labels, confidence in world.tiles():
            drawn.append((points[::step].copy(), labels[::step].copy()))
            scan = Scan(points, paths[0].name, {}, "intensity", origin=tuple(origin))
            if suffix != "laz":  # which has an origin of its own
                scan = Scan(points + np.append(origin, 0).astype(np.float32), "", {}, "intensity")
            yield from Segmentation(
                labels, confidence, points, last.taxonomy, sensor, (), scan
            ).parts()

    CLOUDS[suffix](read_parts(), count, paths[0], **(dict(crs=crs) if crs else {}))
    points, labels = map(np.concatenate, zip(*drawn))
    draw_map(paths[1], points, labels, last.taxonomy, poses[:, :3, 3] - origin, counts)
    paths[2].write_text(last.taxonomy.to_yaml(), "utf-8")
    turns = scipy.spatial.transform.Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    np.savetxt(paths[3], np.c_[times, poses[:, :3, 3], turns], "%.6f", header=TRAJECTORY_COLUMNS)
