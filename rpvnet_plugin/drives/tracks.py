"""Objects followed from sweep to sweep, in the world's frame. Units are metres and seconds.

A box is a (4, 3) frame: its centre, and the vectors from there to its front, left and top.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy

from ..jit import compiled
from ..structures.found_object import Clusters

PATIENCE = 0.6  # for which an object may go unseen
BASELINE = 1.0  # over which a velocity is measured
JITTER = 0.045  # by which a sweep may be late
TOP_SPEED = 7.0  # in an object's own greatest lengths a second: 7 m/s for a person, 39 for a car
LONGEST = 6.0  # larger objects are no faster, and their centres no less certain
LIKE_SIZE = 2.5  # a track changes only between classes whose lengths are within this ratio
OTHER_CLASS = 0.5  # what a change of class adds to a match's distance
MISSED = -1
LAST_ID = 65535  # a label file has 16 bits for it, so written ids then start again at 1


class Tracker:
    """Remembers each track's class and box in recent sweeps, with the newest last.

    It keeps the last `ahead` + 1 sweeps, and those of the `BASELINE` before them.
    """

    def __init__(self, footprints: np.ndarray, ahead: int, new_ids: Iterator[int]) -> None:
        self._lengths = footprints[:, 0].clip(max=LONGEST)
        self._new_ids = new_ids
        self._ahead = ahead
        self.times = np.full(ahead + 1, -np.inf)
        self.ids = np.zeros(0, np.int64)
        self.labels = np.zeros((0, ahead + 1), np.int64)  # MISSED where it was not seen
        self.boxes = np.zeros((0, ahead + 1, 4, 3))
        self.velocities = np.zeros((0, 3))  # NaN until it has been seen twice

    def update(self, clusters: Clusters, pose: np.ndarray, time: float) -> np.ndarray:
        """Take a sweep's clusters, and the `pose` of their frame. Returns each one's track."""
        boxes = to_world(clusters.boxes, pose)
        times = np.append(self.times, time)
        expired = np.count_nonzero(self.times < times[-1 - self._ahead] - BASELINE - JITTER)
        expired = min(expired, len(self.times) - 1)  # however slow the sensor, one sweep stays
        alive = (self.labels[:, expired:] != MISSED).any(axis=1)
        self.ids, self.labels = self.ids[alive], self.labels[alive]
        self.boxes, self.velocities = self.boxes[alive], self.velocities[alive]
        tracks = self._match(boxes[:, 0], clusters.labels, time)
        new = np.count_nonzero(tracks < 0)
        tracks[tracks < 0] = len(self.ids) + np.arange(new)

        in_use = set((self.ids % LAST_ID).tolist())
        free_ids = (each for each in self._new_ids if each % LAST_ID not in in_use)
        self.ids = np.append(self.ids, np.fromiter(free_ids, np.int64, new))
        self.velocities = np.append(self.velocities, np.full((new, 3), np.nan), axis=0)
        self.times = times[expired:]
        self.labels = _extend(self.labels[:, expired:], new, MISSED)
        self.boxes = _extend(self.boxes[:, expired:], new, 0)
        self.labels[tracks, -1], self.boxes[tracks, -1] = clusters.labels, boxes
        _measure_velocities(self.boxes, self.labels, self.times, tracks, self.velocities)
        return tracks

    def at(self, time: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From each track's nearest sighting: its box moved to `time`, its class, and its age."""
        ages = np.where(self.labels == MISSED, np.inf, time - self.times)
        nearest = np.arange(len(ages)), abs(ages).argmin(axis=1)
        boxes = self.boxes[nearest]
        boxes[:, 0] += np.nan_to_num(self.velocities) * ages[nearest][:, None]
        return boxes, self.labels[nearest], ages[nearest]

    def _match(self, centres: np.ndarray, labels: np.ndarray, time: float) -> np.ndarray:
        """The track of each centre, or -1."""
        expected, classes, ages = self.at(time)
        distances = scipy.spatial.distance.cdist(centres, expected[:, 0])
        # A centre shifts by up to half a length as other parts of an object come into view.
        reach = 0.5 + np.where(np.isnan(self.velocities[:, 0]), TOP_SPEED * ages, ages)
        lengths = self._lengths[labels, None], self._lengths[classes]
        shorter = np.minimum(*lengths)
        allowed = (distances < shorter * reach) & (ages <= PATIENCE)
        allowed &= np.maximum(*lengths) <= LIKE_SIZE * shorter
        costs = distances + OTHER_CLASS * (labels[:, None] != classes)
        # Closeness is summed, and not cost: two poor matches must not displace a good one.
        closeness = np.where(allowed, 1 / (OTHER_CLASS + costs), 0)
        rows, columns = scipy.optimize.linear_sum_assignment(closeness, maximize=True)
        tracks = np.full(len(centres), -1)
        tracks[rows] = np.where(allowed[rows, columns], columns, -1)
        return tracks


def to_world(boxes: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """(M, 4, 3) frames of (M, 7) level boxes, moved by `pose`."""
    cos, sin, half = np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), boxes[:, 3:6].T / 2
    frames = np.zeros((len(boxes), 4, 3))
    frames[:, 0] = boxes[:, :3]
    frames[:, 1, 0], frames[:, 1, 1] = cos * half[0], sin * half[0]
    frames[:, 2, 0], frames[:, 2, 1] = -sin * half[1], cos * half[1]
    frames[:, 3, 2] = half[2]
    return moved_boxes(frames, pose)


def moved_boxes(frames: np.ndarray, move: np.ndarray) -> np.ndarray:
    """(M, 4, 3) frames after a (4, 4) rigid `move`."""
    frames = frames @ move[:3, :3].T
    frames[:, 0] += move[:3, 3]
    return frames


def box_of(
    points: np.ndarray, among: np.ndarray, frames: np.ndarray, margin: float, clearance: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """(N,) the box within `margin` of each point that is `among` those asked about, or -1.

    Also (M,), how many of the points in no box lie within `clearance` of each.
    """
    halves = np.linalg.norm(frames[:, 1:], axis=2)
    axes = frames[:, 1:] / halves[..., None]
    reaches = np.linalg.norm(halves + max(margin, clearance), axis=1)
    found, around = np.full(len(points), -1, np.int32), np.zeros(len(frames), np.int64)
    if len(frames):
        boxes = frames[:, 0].copy(), axes, halves, reaches
        _find_boxes(points, np.flatnonzero(among), *boxes, margin, float(clearance), found, around)
    return found, around


def _extend(history: np.ndarray, new: int, empty: int) -> np.ndarray:
    """Make room in a (tracks, sweeps, ...) array for one more sweep and for `new` tracks."""
    tracks, sweeps, *rest = history.shape
    longer = np.full((tracks + new, sweeps + 1, *rest), empty, history.dtype)
    longer[:tracks, :sweeps] = history
    return longer


@compiled
def _find_boxes(
    points: np.ndarray,
    rows: np.ndarray,
    centres: np.ndarray,
    axes: np.ndarray,
    halves: np.ndarray,
    reaches: np.ndarray,
    margin: float,
    clearance: float,
    found: np.ndarray,
    around: np.ndarray,
) -> None:
    for i in rows:
        nearest, least = -1, max(margin, clearance)
        for m in range(len(centres)):
            x, y = points[i, 0] - centres[m, 0], points[i, 1] - centres[m, 1]
            if not x * x + y * y < reaches[m] ** 2:
                continue
            z, outside = points[i, 2] - centres[m, 2], -np.inf
            for axis in range(3):
                along = axes[m, axis, 0] * x + axes[m, axis, 1] * y + axes[m, axis, 2] * z
                outside = max(outside, abs(along) - halves[m, axis])
            if outside <= least:
                nearest, least = m, outside
        if nearest >= 0 and least <= margin:
            found[i] = nearest
        elif nearest >= 0:
            around[nearest] += 1


@compiled
def _measure_velocities(
    boxes: np.ndarray, labels: np.ndarray, times: np.ndarray, tracks: np.ndarray, out: np.ndarray
) -> None:
    """Least squares over the earlier sightings, along the newest box's two level axes.

    An object has moved only as far as both of its ends have. So a parked car stays still while more
    of it comes into view.
    """
    for track in tracks:
        now = boxes[track, -1]
        out[track] = 0
        for axis in (1, 2):
            half = math.sqrt(now[axis, 0] ** 2 + now[axis, 1] ** 2 + now[axis, 2] ** 2)
            x, y, z = now[axis, 0] / half, now[axis, 1] / half, now[axis, 2] / half
            travel = squares = 0.0
            for sweep in range(len(times) - 1):
                age, then = times[-1] - times[sweep], boxes[track, sweep]
                if labels[track, sweep] == MISSED or age > BASELINE:
                    continue
                shift = x * (now[0, 0] - then[0, 0]) + y * (now[0, 1] - then[0, 1])
                shift += z * (now[0, 2] - then[0, 2])
                growth = half
                for side in (1, 2, 3):
                    growth -= abs(x * then[side, 0] + y * then[side, 1] + z * then[side, 2])
                travel += age * math.copysign(max(abs(shift) - abs(growth), 0.0), shift)
                squares += age * age
            for component, unit in enumerate((x, y, z)):
                out[track, component] += unit * travel / squares  # NaN at a first sighting
