"""Resolving a recording once: when and where each sweep was taken, checked against the sweeps."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby

import numpy as np

from ..errors import InputError
from ..geometry.sensor_estimate import estimate_sensor
from ..geometry.sweep import PERIOD, Sweep
from ..geometry.transform_tree import rigid
from ..io.console import say
from ..io.ros.bags import is_bag, open_bag
from ..structures import SensorProfile
from ..structures.sensor import ESTIMATE, rotation_matrix
from .bag_recording import list_messages, time_messages
from .folder_recording import time_files
from .options import StatedDrive
from .pose_check import check_poses
from .reading import Reader, find_messages, read_row
from .table import Recording, Row, Source, pose_cell


@contextmanager
def open_recording(source: Source, stated: StatedDrive, needs_poses: bool) -> Iterator[Source]:
    """Open one folder's rows or one bag's, and with `needs_poses` resolve them.

    A bag gets a row for each cloud, and stays open meanwhile.
    """
    path = source.root / source.rows[0].scan
    if not is_bag(path):
        yield resolve(source, stated) if needs_poses else source
        return
    with open_bag(path) as bag:
        source = list_messages(replace(source, bag=bag), stated.topic)
        yield resolve(source, stated) if needs_poses else source


def resolve(source: Source, stated: StatedDrive, read: Reader | None = None) -> Source:
    """Give times and poses to the rows of one folder or one open bag, and say where they are from.

    An index's own are kept, unless a file of poses is stated. Poses that contradict the sweeps are
    refused.

    Args:
        read: Reads the scans, if they are in a format of the user's own.
    """
    if stated.poses or any(row.time is None for row in source.rows):
        source = time_messages(source, stated) if source.bag else time_files(source, stated)
    rows, recordings = [], {}
    for name, group in groupby(sorted(source.rows, key=_by_recording), _by_recording):
        own = list(group)
        own, recording = _apply_stated(own, source.recording_of(own[0]), stated)
        part = replace(source, rows=own, recordings={name: recording})
        recordings[name] = recording = _check(part, recording, read)
        say(_describe(part, recording))
        rows += own
    return replace(source, rows=rows, recordings={**source.recordings, **recordings})


def _by_recording(row: Row) -> str:
    return row.recording


def _apply_stated(
    rows: list[Row], recording: Recording, stated: StatedDrive
) -> tuple[list[Row], Recording]:
    if stated.rate:
        # Frame numbers were counted at the usual rate, and may have gaps.
        is_counted = recording.times == Recording().times
        frames = [(row.time or 0) / PERIOD if is_counted else n for n, row in enumerate(rows)]
        rows = [row._replace(time=frame / stated.rate) for row, frame in zip(rows, frames)]
        recording = recording.changed(times="--rate")
    if recording.poses == ESTIMATE and any(row.pose for row in rows):
        recording = recording.changed(poses="the index")
    if stated.estimate or recording.poses == ESTIMATE:
        if recording.sensor_frame:
            raise InputError(f"{rows[0].scan}: the clouds are in the world's frame; keep its poses")
        rows = [row._replace(pose=None) for row in rows]
        recording = recording.changed(poses=ESTIMATE)
    elif stated.mount:
        x, y, z, roll, pitch, yaw = stated.mount
        mount = rigid(rotation_matrix((roll, pitch, yaw)), np.array([x, y, z]))
        rows = [row._replace(pose=pose_cell(row.pose_matrix() @ mount)) for row in rows]
    return rows, recording if stated.deskew is None else recording.changed(deskew=stated.deskew)


def _check(source: Source, recording: Recording, read: Reader | None) -> Recording:
    """Check one recording's poses, and decide whether to de-skew it."""
    rows = [row for row in source.rows if row.pose]
    if recording.poses == ESTIMATE or len(rows) == 1 == len(source.rows):
        return recording
    try:
        if len(rows) < 2:
            raise InputError(f"they cover {len(rows)} of {len(source.rows):,} sweeps' times")
        poses, times = np.array([r.pose_matrix() for r in rows]), np.array([r.time for r in rows])
        names = [f"message {row.message}" if row.topic else row.scan for row in rows]

        def load(places: Iterable[int]) -> dict[int, Sweep]:
            return _load_sweeps(source, {rows[place]: place for place in sorted(places)}, read)

        return recording.changed(deskew=check_poses(poses, times, names, load, recording.deskew))
    except InputError as error:
        raise InputError(
            f"the poses of {recording.poses}, with times from {recording.times}, do not fit: "
            f"{error}. To do without them, give --poses estimate"
        ) from None


def _load_sweeps(source: Source, places: dict[Row, int], read: Reader | None) -> dict[int, Sweep]:
    """Read and level some rows. Those that fail are left to be reported when they are labelled."""
    sweeps, own = {}, SensorProfile.load("semantickitti")
    with suppress(InputError):
        for row, message in find_messages(source, list(places)):
            with suppress(InputError):
                assert row
                scan = read(row) if read else read_row(source, row, message)
                estimate = estimate_sensor(scan, source.sensor_of(row), own)
                if not estimate.has_few_returns:
                    sweep = Sweep.level(scan, estimate.sensor, own, time=row.time, deskew=True)
                    sweeps[places[row]] = sweep
    return sweeps


def _describe(source: Source, recording: Recording) -> str:
    rows: Sequence[Row] = source.rows
    steps = np.diff([row.time or 0 for row in rows])
    rate = f" at {1 / np.median(steps):.3g} Hz" if len(steps) and np.median(steps) > 0 else ""
    poses = "estimated poses"
    if recording.poses != ESTIMATE:
        known = sum(bool(row.pose) for row in rows)
        poses = f"{f'{known:,} ' * (known < len(rows))}poses from {recording.poses}"
    deskew = {True: "; de-skewed by the points' times", False: "; not de-skewed", None: ""}
    place = source.root / rows[0].scan
    return (
        f"{f'{place}, {rows[0].topic}' if rows[0].topic else place.parent}: {len(rows):,} sweeps"
        f"{rate}, with times from {recording.times} and {poses}{deskew[recording.deskew]}"
    )
