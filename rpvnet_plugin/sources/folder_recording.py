"""The times and poses of a folder's sweeps, from their names and the files beside them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy

from ..errors import InputError
from ..geometry.sweep import PERIOD
from ..geometry.transform_tree import SAME_TIME, UNKNOWN_POSE, Link
from ..io.calibration.kitti import KittiTable
from ..io.poses import POSES, TIMES, PoseFile, read_poses, read_times
from ..io.scans.pcd import read_viewpoint
from .clock import as_seconds, read_frame_numbers, read_name_times, sort_by_time
from .options import StatedDrive
from .table import Recording, Source, pose_cell

CALIBRATION = "calib.txt"
STANDSTILL = 0.3  # metres in all


class TimedPoses:
    """The poses of a file, at any time on its clock. Times are seconds."""

    def __init__(self, file: PoseFile) -> None:
        self.file = file
        self.times = None if file.stamps is None else as_seconds(file.stamps)

    def covers(self, first: float, last: float) -> bool:
        """Whether it has times, and on the clock of a drive between these two."""
        times, margin = self.times, SAME_TIME / 1e9
        return times is not None and times.min() - margin <= last and first - margin <= times.max()

    def interpolate(self, time: float) -> np.ndarray:
        """The (4, 4) pose, which is NaN outside the file's span and in its gaps."""
        pose = self._link.at(round(time * 1e9))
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


def has_poses(folder: Path) -> bool:
    return find_beside(folder, POSES) is not None


def time_files(source: Source, stated: StatedDrive) -> Source:
    """Put one folder's rows in time order, and give each its time and its pose.

    Times come from `times.txt`, the names, the poses or the frame numbers, in that order.
    """
    by_path = {source.root / row.scan: row for row in source.rows}
    scans = sort_by_time(list(by_path))
    folder, numbering = scans[0].parent, _Numbering(scans)
    clock, times = "the files' names", read_name_times(scans)
    path = find_beside(folder, TIMES)
    if path and (listed := as_seconds(read_times(path))) is not None:
        clock, times = str(path), listed[numbering.find_lines(path, len(listed))]
    recording = Recording()
    poses: Sequence[np.ndarray | None] = [None] * len(scans)
    if path := None if stated.estimate else stated.poses or find_beside(folder, POSES):
        timed = TimedPoses(_as_lidars(read_poses(path.absolute(), stated.columns), folder))
        recording = Recording(poses=str(path))
        if times is not None and timed.covers(times.min(), times.max()):
            poses = list(map(timed.interpolate, times.tolist()))
        else:
            frames, total = numbering.number(len(timed.file.poses))
            poses = list(timed.take_in_turn(frames, total))
            if times is None and timed.times is not None:
                clock, times = str(path), timed.times[frames]
    elif not stated.estimate and np.ptp([*map(read_viewpoint, (scans[0], scans[-1]))], 0).any():
        recording, poses = Recording(poses="the files' VIEWPOINT"), list(map(read_viewpoint, scans))
    if times is None:
        clock, times = recording.times, numbering.frames * PERIOD
    rows = [
        by_path[scan]._replace(time=time, pose=pose_cell(pose))
        for scan, time, pose in zip(scans, times.tolist(), poses)
    ]
    recording = recording.changed(times=clock, sensor=source.recording_of(rows[0]).sensor)
    return replace(source, rows=rows, recordings={rows[0].recording: recording})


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


def _as_lidars(file: PoseFile, folder: Path) -> PoseFile:
    """KITTI's own poses are a camera's, which drives along its z axis. Convert them by `Tr`."""
    if (calibration := find_beside(folder, CALIBRATION)) is None:
        return file
    poses = file.poses[~np.isnan(file.poses[:, 0, 0])]
    steps = np.einsum("tji,tj->ti", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    travel = abs(steps).sum(axis=0)
    # At a standstill only the heading tells: a camera's is about its y axis, and a LiDAR's about z.
    turns_about_y = poses[:, 1, 1].mean() > poses[:, 2, 2].mean()
    if travel.argmax() == 2 if travel.max() > STANDSTILL else turns_about_y:
        table = KittiTable(calibration, "the calib.txt of KITTI's data_odometry_calib.zip")
        if table.has("Tr"):
            to_camera = table.pose("Tr")
            return replace(file, poses=np.linalg.inv(to_camera) @ file.poses @ to_camera)
    return file
