"""When and where each sweep of a recording was taken, from its files and from what is stated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy

from ..errors import InputError
from ..geometry.transform_tree import Link, rigid
from ..io.calibration.kitti import KittiTable
from ..io.poses import POSES, TIMES, PoseFile, read_poses, read_times
from ..structures.moment import PERIOD, UNKNOWN_POSE, Moment
from ..structures.sensor import rotation_matrix
from .clock import as_seconds, read_frame_numbers, read_name_times, sort_by_time

CALIBRATION = "calib.txt"
SAME_TIME = 0.005  # seconds by which a rounded time may lie outside the poses' span
TOP_SPEED = 150.0  # metres a second


@dataclass(frozen=True)
class StatedDrive:
    """What the user says of a drive. Whatever is left out comes from its files."""

    poses: Path | None = None
    estimate: bool = False  # set recorded poses aside
    columns: Sequence[str] | None = None  # of the file of poses
    mount: Sequence[float] | None = None  # the LiDAR's x, y, z, roll, pitch and yaw in their frame
    rate: float | None = None  # sweeps a second
    deskew: bool = True

    def make_moment(self, pose: np.ndarray | None, time: float) -> Moment:
        """A sweep's moment, from the pose of whatever carries the LiDAR."""
        if pose is not None and self.mount:
            x, y, z, roll, pitch, yaw = self.mount
            pose = pose @ rigid(rotation_matrix((roll, pitch, yaw)), np.array([x, y, z]))
        return Moment(pose, time, self.deskew)


UNSTATED = StatedDrive()


class TimedPoses:
    """The poses of a file, at any time on its clock. Times are seconds."""

    def __init__(self, file: PoseFile) -> None:
        self.file = file
        self.times = None if file.stamps is None else as_seconds(file.stamps)

    def covers(self, first: float, last: float) -> bool:
        """Whether it has times, and on the clock of a drive between these two."""
        times = self.times
        return (
            times is not None
            and times.min() - SAME_TIME <= last
            and first - SAME_TIME <= times.max()
        )

    def interpolate(self, time: float) -> np.ndarray:
        """The (4, 4) pose, which is NaN outside the file's span and in its gaps."""
        wanted = round(time * 1e9)
        nearest = int(np.clip(wanted, *self._link.times[[0, -1]]))
        pose = self._link.at(nearest) if abs(nearest - wanted) <= SAME_TIME * 1e9 else None
        return UNKNOWN_POSE if pose is None else pose

    def take_in_turn(self, frames: np.ndarray, total: int) -> np.ndarray:
        """(len(frames), 4, 4) poses, for these frame numbers in a drive of `total` sweeps."""
        file = self.file
        if file.stamps is None or self.times is not None or len(file.poses) == total:
            return file.poses[_check_lines(file.path, len(file.poses), frames, total)]
        by_frame = dict(zip(file.stamps.tolist(), file.poses))
        return np.array([by_frame.get(frame, UNKNOWN_POSE) for frame in frames.tolist()])

    @cached_property
    def _link(self) -> Link:
        assert self.times is not None
        is_known = ~np.isnan(self.file.poses[:, 0, 0])
        times, first = np.unique(np.round(self.times[is_known] * 1e9), return_index=True)
        poses = self.file.poses[is_known][first]
        rotations = scipy.spatial.transform.Rotation.from_matrix(poses[:, :3, :3]).as_quat()
        return Link("lidar", "world", times.astype(np.int64), np.c_[poses[:, :3, 3], rotations])


def find_beside(folder: Path, name: str) -> Path | None:
    """The file that goes with a folder of sweeps: in it, or beside it as in SemanticKITTI."""
    folder = folder.absolute()
    return next((path for path in (folder / name, folder.parent / name) if path.is_file()), None)


def is_sequence(folder: Path) -> bool:
    """Whether a folder's scans are known to be one sensor's sweeps."""
    return any(find_beside(folder, name) for name in (POSES, TIMES))


def find_pose_file(folder: Path, stated: StatedDrive) -> Path | None:
    return None if stated.estimate else stated.poses or find_beside(folder, POSES)


def resolve_moments(scans: Sequence[Path], stated: StatedDrive = UNSTATED) -> list[Moment]:
    """Find the pose and time of each of one folder's scans, which are in time order.

    Times come from the stated rate, `times.txt`, the names or the poses, in that order.
    """
    folder, numbering = scans[0].parent, _Numbering(scans)
    clock, times = "their names", read_name_times(scans)
    if (path := find_beside(folder, TIMES)) and (
        listed := as_seconds(read_times(path))
    ) is not None:
        clock, times = str(path), listed[numbering.find_lines(path, len(listed))]
    poses: Sequence[np.ndarray | None] = [None] * len(scans)
    if path := find_pose_file(folder, stated):
        timed = TimedPoses(_as_lidars(read_poses(path.absolute(), stated.columns), folder))
        if times is not None and timed.covers(times.min(), times.max()):
            poses = list(map(timed.interpolate, times.tolist()))
        else:
            frames, total = numbering.number(len(timed.file.poses))
            poses = list(timed.take_in_turn(frames, total))
            if times is None and timed.times is not None:
                clock, times = str(path), timed.times[frames]
    if stated.rate or times is None:
        rate = stated.rate or 1 / PERIOD
        clock, times = f"a rate of {rate:g} Hz", numbering.frames / rate
    if path and len(scans) > 1:
        _check_speed(np.array(poses)[:, :3, 3], times, f"{path}, with times from {clock}")
    return list(map(stated.make_moment, poses, times.tolist()))


class _Numbering:
    """The scans' frame numbers: those in their names, or else their places in the list."""

    def __init__(self, scans: Sequence[Path]) -> None:
        self.scans, named = scans, read_frame_numbers(scans)
        self.frames = np.arange(len(scans)) if named is None else named
        self.are_named = named is not None

    def number(self, lines: int) -> tuple[np.ndarray, int]:
        """Number the scans for a file of so many `lines`. Also gives the drive's length, or 0.

        A file has a line for each scan, or for each in their folder, or for each frame number.
        """
        if lines == len(self.scans):
            return np.arange(lines), lines
        first = self.scans[0]
        folder = sort_by_time(list(first.parent.glob(f"[!.]*{first.suffix}")))
        if len(folder) == lines and set(self.scans) <= set(folder):
            places = {path: place for place, path in enumerate(folder)}
            return np.array([places[scan] for scan in self.scans]), lines
        return self.frames, 0 if self.are_named else len(self.scans)

    def find_lines(self, path: Path, lines: int) -> np.ndarray:
        return _check_lines(path, lines, *self.number(lines))


def _check_lines(path: Path, lines: int, frames: np.ndarray, total: int) -> np.ndarray:
    """Refuse a file that lacks the `frames`' lines, or has not `total` of them unless that is 0."""
    if frames.max() >= lines or total not in (0, lines):
        raise InputError(
            f"{path} has {lines:,} lines, and the drive {total or len(frames):,} sweeps; give one "
            "line for each sweep, or poses with times on the sweeps' own clock"
        )
    return frames


def _check_speed(places: np.ndarray, times: np.ndarray, source: str) -> None:
    travels = np.linalg.norm(np.diff(places, axis=0), axis=1)
    if np.mean(travels > TOP_SPEED * abs(np.diff(times))) > 0.5:
        raise InputError(
            f"{source}: the sensor would move at over {TOP_SPEED:g} m/s; give the poses in "
            "metres, or the sweeps a second with --rate"
        )


def _as_lidars(file: PoseFile, folder: Path) -> PoseFile:
    """KITTI's own poses are a camera's, which drives along its z axis. Convert them by `Tr`."""
    if (calibration := find_beside(folder, CALIBRATION)) is None:
        return file
    poses = file.poses[~np.isnan(file.poses[:, 0, 0])]
    steps = np.einsum("tji,tj->ti", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    travel = abs(steps).sum(axis=0)
    is_kittis = calibration.parent == file.path.parent and file.stamps is None
    if travel.argmax() == 2 if travel.max() > 1 else is_kittis:
        table = KittiTable(calibration, "the calib.txt of KITTI's data_odometry_calib.zip")
        if table.has("Tr"):
            return replace(
                file, poses=np.linalg.inv(table.pose("Tr")) @ file.poses @ table.pose("Tr")
            )
    return file
