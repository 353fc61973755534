"""A recorded drive in, its labelled map out."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..drives.point_map import MapCloud, PointMap
from ..errors import InputError
from ..io.results.output_folder import OutputFolder
from ..io.results.pictures import draw_map
from ..io.results.record import Origin
from ..io.results.writers import WRITERS, write_laz
from ..io.ros.bags import is_bag, open_bag
from ..sources.recording import UNSTATED, StatedDrive, find_pose_file
from ..structures import Scan, Segmentation
from .drives import Input, Labelled, Sweep, along_drives, split_files, topic_places
from .segmenter import Segmenter

SUFFIXES = (".laz", ".ply", ".pcd")
FLOAT32_REACH = 30_000.0  # metres from the origin, within which a float32 keeps 2 mm
UPSIDE_DOWN = -0.5  # the world's z of a level sweep's upward axis
STATE_POSES = "state the poses' --pose-columns or the LiDAR's --mount, or give --poses estimate"


def write_map(
    segmenter: Segmenter,
    drive: Path,
    named: Mapping[str, Path],
    out: Path,
    topic: str | None = None,
    stated: StatedDrive = UNSTATED,
    report: Callable[[Labelled | InputError], object] = lambda outcome: None,
) -> list[str]:
    """Write `out`, and its picture beside it. Returns notes on the sweeps that are left out.

    Args:
        segmenter: One with `instances`, by which the map tells what moved.
        named: What `name_inputs` found in `drive`.
        report: Is told of each sweep, and of each error.
    """
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{out} cannot be a map; give a name that ends in {', '.join(SUFFIXES)}")
    folder, picture = OutputFolder(out.parent, "map"), out.with_suffix(".png").name
    folder.protect(named.values())
    origin = Origin(str(drive.resolve()))
    for name in (out.name, picture):
        folder.check(name, origin)
    with ExitStack() as stack:
        sweeps = _read(segmenter, _inputs(drive, named, topic, stated, stack))
        outcomes = along_drives(segmenter, sweeps, fuse=True)
        poses = (
            stated.poses if is_bag(drive) else find_pose_file([*named.values()][0].parent, stated)
        )
        cloud, last, notes = _gather(drive, poses, outcomes, report)

    is_laz, points = out.suffix.lower() == ".laz", cloud.points
    if not is_laz:
        if abs(cloud.origin).max() > FLOAT32_REACH:
            raise InputError(f"{out} cannot hold coordinates as large as the poses'; use .laz")
        points = points + np.append(cloud.origin, 0).astype(np.float32)
    scan, sensor = (
        Scan(points, str(drive), {}, "intensity"),
        replace(last.sensor, intensity_scale=1),
    )
    result = Segmentation(cloud.labels, cloud.confidence, points, last.taxonomy, sensor, (), scan)
    with folder.writing(out.name, origin) as partial, folder.writing(picture, origin) as drawing:
        if is_laz:
            write_laz(result, partial, cloud.origin)
        else:
            WRITERS[out.suffix.lower()[1:]](result, partial)
        draw_map(drawing, cloud.points, cloud.labels, last.taxonomy, cloud.route)
    return notes


def _inputs(
    drive: Path, named: Mapping[str, Path], topic: str | None, stated: StatedDrive, stack: ExitStack
) -> Iterator[Input]:
    if drive.exists() and is_bag(drive):
        bag = stack.enter_context(open_bag(drive))
        topic, *others = bag.cloud_topics(topic)
        if others:
            raise InputError(f"{drive} has clouds on {topic}, {others[0]}; choose with --topic")
        locate = topic_places(bag, topic, stated)
        return (Input("", drive, message, locate) for message in bag.messages([topic]))
    is_one_folder = len({path.parent for path in named.values()}) == 1
    if not is_one_folder or any(not path.is_file() or is_bag(path) for path in named.values()):
        raise InputError(f"{drive} is not one drive; give a bag, or one folder of sweeps")
    return iter(split_files(named, True, stated)[1][0])


def _read(segmenter: Segmenter, inputs: Iterator[Input]) -> Iterator[Sweep | InputError]:
    for input in inputs:
        try:
            yield input.read(segmenter)
        except InputError as error:
            yield error


def _gather(
    drive: Path,
    poses: Path | None,
    outcomes: Iterator[Labelled | InputError],
    report: Callable[[Labelled | InputError], object],
) -> tuple[MapCloud, Segmentation, list[str]]:
    """The map of the sweeps whose poses are borne out, the last of those, and notes."""
    world, last, notes = None, None, []
    sweeps = used = 0
    for outcome in outcomes:
        report(outcome)
        if isinstance(outcome, InputError):
            continue
        assert outcome.fused
        place, result = outcome.fused.place, outcome.result
        if place.restart and place.sweep.source == "estimated" and last:
            notes.append(
                f"the map ends before {result.scan.source}, where the estimated poses break off; "
                "give --poses, or map the rest on its own"
            )
            break
        if place.sweep.source == "given" and place.pose[2, 2] < UPSIDE_DOWN:
            raise InputError(f"{poses or drive}: by these poses the ground is above; {STATE_POSES}")
        sweeps += 1
        if not (place.restart or place.is_skewed) and (result.labels >= 0).any():
            world = world or PointMap(result.taxonomy)
            world.add(outcome.fused)
            used, last = used + 1, result
    if not (world and last) or used < sweeps / 2:
        raise InputError(
            f"{drive}: only {used:,} of {sweeps:,} sweeps could be placed, so no map is written; "
            f"check the times, and the poses in {poses or drive}; {STATE_POSES}"
        )
    if used < sweeps:
        notes.append(
            f"{sweeps - used:,} of {sweeps:,} sweeps could not be placed, and are left out"
        )
    return world.cloud(), last, notes
