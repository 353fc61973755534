"""A sweep in a level frame, with its pose and its time. Units are metres and seconds."""

from dataclasses import dataclass, field

import numpy as np
import scipy

from ..jit import compiled
from ..structures import Scan, SensorProfile
from ..structures.found_object import Clusters
from .model_frame import level_transform, to_model_frame
from .overlap import STANDING, Outline, register
from .sample import quantiles
from .transform_tree import inverted

PERIOD = 0.1  # between sweeps that have no times
TIME_NAMES = ("t", "time", "timestamp", "time_stamp", "offset_time", "time_offset")
SWEEP_SECONDS = (0.005, 0.5)  # how long a sweep may take, which tells the unit of its times
STRAY = 0.005  # the share of points, at either end, whose times may be nonsense
SEARCH = 5.0  # how far from a guess the motion between two sweeps is sought
CLEAR_FIT = 0.8  # a guess with less of the best outline's overlap is given up


@dataclass(eq=False)
class Sweep:
    """One scan on its way along a drive. Each step fills in its own fields."""

    points: np.ndarray  # (N, 4) level; NaN without a return
    to_level: np.ndarray  # (4, 4) from the scan's frame to the level one
    ground: float  # its z in the level frame
    pose: np.ndarray | None = None  # (4, 4) from the scan's frame to the world's; NaN if unknown
    time: float | None = None
    delays: np.ndarray | None = None  # (N,) from `time` to each point

    # By `Trajectory`
    deskewed: np.ndarray = field(init=False)  # (N, 4) the points as they were at one instant
    to_world: np.ndarray = field(init=False)  # (4, 4) from the level frame
    elapsed: float = 0.0  # along the drive, without its gaps
    segment: int = 0  # the number of breaks before it
    break_cause: str | None = None  # why it is not connected with the sweep before it

    # By the model, and then by `LabelFusion`
    labels: np.ndarray = field(init=False)  # (N,)
    confidence: np.ndarray = field(init=False)  # (N,)
    clusters: Clusters | None = None  # its objects, in the level frame
    ids: np.ndarray | None = None  # (M,) from 1 up, which each object keeps
    velocities: np.ndarray | None = None  # (M, 3) over the ground; NaN at a first sighting

    @classmethod
    def level(
        cls,
        scan: Scan,
        sensor: SensorProfile,
        own: SensorProfile,
        pose: np.ndarray | None = None,
        time: float | None = None,
        deskew: bool = False,
    ) -> "Sweep":
        """Bring a scan of `sensor` into the frame of a model whose `own` sensor is given."""
        points, to_level = to_model_frame(scan.points, sensor, own), level_transform(sensor, own)
        stamp = time if scan.stamp is None else scan.stamp / 1e9
        delays = find_delays(scan, stamp) if deskew else None
        return cls(points, to_level, -own.height, pose, time, delays)

    def deskew(self, twist: np.ndarray | None, to_middle: bool = False) -> np.ndarray:
        """Undo a `measure_twist` motion: to the sweep's time, or to the mean of its points'."""
        if self.delays is None or twist is None:
            return self.points
        return _deskew(self.points, self.delays - np.float32(to_middle * self.delays.mean()), twist)

    def outline(self, points: np.ndarray, is_scenery: np.ndarray | bool = True) -> Outline:
        """Draw from above those of its `points` that stand on the ground."""
        return Outline(points, is_scenery & (points[:, 2] > self.ground + STANDING))


def measure_transform(earlier: Sweep, later: Sweep, guess: np.ndarray) -> np.ndarray | None:
    """Find the (4, 4) pose of one level frame in another. None if the sweeps match nowhere near."""
    outlines = [sweep.outline(sweep.points) for sweep in (earlier, later)]
    if (coarse := outlines[0].align(outlines[1], guess, SEARCH, CLEAR_FIT)) is None:
        return None
    return register(earlier.points, later.points, coarse)


def measure_twist(transform: np.ndarray, seconds: float) -> np.ndarray:
    """(2, 3) the linear and the angular velocity that lead to a pose, in that pose's frame."""
    back = inverted(transform)
    rotation = scipy.spatial.transform.Rotation.from_matrix(back[:3, :3]).as_rotvec()
    return -np.array([back[:3, 3], rotation]) / seconds


def find_delays(scan: Scan, stamp: float | None) -> np.ndarray | None:
    """(N,) seconds from the sweep's `stamp` to each point, if its points have times.

    Drivers count from the stamp or from 1970, in anything from seconds to nanoseconds.
    """
    column = next((found for found in map(scan.column, TIME_NAMES) if found is not None), None)
    if column is None or column.ndim != 1 or column.dtype.kind not in "fiu":
        return None
    is_timed = np.isfinite(column) & (column != 0)  # rows without a return are often zeroed
    if not is_timed.any():
        return None
    times, (shortest, longest) = column[is_timed].astype(float), SWEEP_SECONDS
    first, last = quantiles(times[:: len(times) // 4000 | 1], STRAY, 1 - STRAY)
    unit = next((u for u in (1, 1e-3, 1e-6, 1e-9) if shortest < (last - first) * u < longest), 0)
    if not unit:
        return None
    margin = 2 * STRAY * (last - first)
    times = times.clip(first - margin, last + margin) * unit
    # A stamp marks a sweep's start or its end. Where zero fits as well, the times count from it.
    gap, start = min(
        (abs(end * unit - at) + bool(at) * shortest, at)
        for at in (0, stamp or 0)
        for end in (first, last)
    )
    delays = np.zeros(len(column), np.float32)
    delays[is_timed] = times - (start if gap < longest else times.min())
    return delays


@compiled
def _deskew(points: np.ndarray, delays: np.ndarray, twist: np.ndarray) -> np.ndarray:
    vx, vy, vz, wx, wy, wz = twist.ravel()
    out = points.copy()
    for i in range(len(points)):
        x, y, z, delay = points[i, 0], points[i, 1], points[i, 2], delays[i]
        out[i, 0] = x + delay * (vx + wy * z - wz * y)
        out[i, 1] = y + delay * (vy + wz * x - wx * z)
        out[i, 2] = z + delay * (vz + wx * y - wy * x)
    return out
