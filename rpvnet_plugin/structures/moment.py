"""Where and when a sweep was taken."""

from dataclasses import dataclass

import numpy as np

from .scan import Scan

UNKNOWN_POSE = np.full((4, 4), np.nan)  # of a sweep that the given poses leave out
PERIOD = 0.1  # seconds between sweeps that have no times
TIME_NAMES = ("t", "time", "timestamp", "time_stamp", "offset_time", "time_offset")
SWEEP_SECONDS = (0.005, 0.5)  # how long a sweep may take, which tells the unit of its times
RIGID_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Moment:
    """What a recording says of a sweep. With no pose, one is estimated."""

    pose: np.ndarray | None = None  # (4, 4) from the scan's frame to the world's, in metres
    time: float | None = None  # seconds
    deskew: bool = True  # if its points have times


def is_rigid(poses: np.ndarray) -> np.ndarray:
    """Whether each of the (..., 4, 4) matrices only turns and shifts."""
    is_finite = np.isfinite(poses).all(axis=(-2, -1))
    poses = np.nan_to_num(poses, posinf=0, neginf=0)
    turns = poses[..., :3, :3]
    skew = abs(turns @ turns.swapaxes(-2, -1) - np.eye(3)).max(axis=(-2, -1))
    skew += abs(poses[..., 3, :] - (0, 0, 0, 1)).max(axis=-1)
    return is_finite & (skew < RIGID_TOLERANCE) & (np.linalg.det(turns) > 0)


def point_delays(scan: Scan, stamp: float | None) -> np.ndarray | None:
    """(N,) seconds from the sweep's `stamp` to each point, if its points have times.

    Drivers count from the stamp or from 1970, in anything from seconds to nanoseconds.
    """
    column = next((found for found in map(scan.column, TIME_NAMES) if found is not None), None)
    if column is None or column.ndim != 1 or column.dtype.kind not in "fiu":
        return None
    is_timed = np.isfinite(column) & (column != 0)  # rows without a return are often zeroed
    if not is_timed.any():
        return None
    times = column[is_timed].astype(float)
    shortest, longest = SWEEP_SECONDS
    for unit in (1, 1e-3, 1e-6, 1e-9):
        if shortest < np.ptp(times) * unit < longest:
            times *= unit
            starts = (start for start in (0, stamp or 0) if abs(times[0] - start) < 2 * longest)
            delays = np.zeros(len(column), np.float32)
            delays[is_timed] = times - next(starts, times.min())
            return delays
    return None
