"""One labelled cloud of a drive, without what moved."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..jit import compiled
from ..structures import Taxonomy
from .clusters import footprints_of
from .fusion import MOVING, Fused
from .tracks import box_of, to_world
from .voxel_table import VoxelTable

VOXEL = 0.1  # metres; the map has one point in each
MARGIN = 0.3  # metres around an object's box, for the points that were mislabelled
X, Y, Z, INTENSITY, LABEL, LEAD, CONFIDENCE, OWNER = range(8)  # a voxel's columns


@dataclass(frozen=True, eq=False)
class MapCloud:
    origin: np.ndarray  # (3,) in the poses' frame, from which the rest is measured
    points: np.ndarray  # (N, 4) float32
    labels: np.ndarray  # (N,)
    confidence: np.ndarray  # (N,)
    route: np.ndarray  # (T, 3) the sensor's positions


class PointMap:
    """Takes fused sweeps with their objects. Its size follows the area that they cover."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._ground, self._fixed = taxonomy.table(taxonomy.ground), taxonomy.table(taxonomy.fixed)
        self._table = VoxelTable(VOXEL, OWNER + 1)
        self._route: list[np.ndarray] = []
        self._measured: Counter[int] = Counter()  # sweeps with a velocity, by object
        self._moving: Counter[int] = Counter()
        self._lengths = footprints_of(taxonomy)[:, 0]
        self._first_seen: dict[int, np.ndarray] = {}  # each object's centre, in the world
        self._departed: set[int] = set()  # the objects that have left that place

    def add(self, fused: Fused) -> None:
        place, clusters = fused.place, fused.clusters
        assert clusters is not None and fused.ids is not None and fused.velocities is not None
        position = (place.pose @ place.sweep.to_level)[:3, 3]
        if not self._route or np.linalg.norm(position - self._route[-1]) > VOXEL:
            self._route.append(position)
        movable = ~self._fixed[clusters.labels]
        ids, speeds = fused.ids[movable], np.linalg.norm(fused.velocities[movable], axis=1)
        self._measured.update(ids[speeds >= 0].tolist())
        self._moving.update(ids[speeds > MOVING].tolist())
        centres = to_world(clusters.boxes[movable], place.pose)[:, 0]
        lengths = self._lengths[clusters.labels[movable]]
        for each, centre, length, speed in zip(ids.tolist(), centres, lengths, speeds):
            travel = math.dist(centre, self._first_seen.setdefault(each, centre))
            if speed > MOVING and travel > length:
                self._departed.add(each)

        boxes = to_world(clusters.boxes[movable], np.eye(4))
        inside, _ = box_of(place.points, ~self._ground[fused.labels], boxes, MARGIN)
        pose = place.pose.copy()
        pose[:3, 3] -= self._route[0]
        points = np.where(fused.labels[:, None] < 0, np.float32(np.nan), place.points)
        voxels = self._table.rows(points, pose, np.zeros(len(points), bool))
        owners = np.append(ids, 0)[inside]
        _enter(self._table.values, voxels, points, pose, fused.labels, fused.confidence, owners)

    def cloud(self) -> MapCloud:
        """The map, without objects that left their place or that moved in half of their sweeps."""
        rows = self._table.values[: self._table.count]
        moved = [each for each, count in self._moving.items() if 2 * count >= self._measured[each]]
        rows = rows[~np.isin(rows[:, OWNER], [*moved, *self._departed])]
        origin, labels = self._route[0], rows[:, LABEL].astype(np.int64)
        route = np.array(self._route) - origin
        return MapCloud(origin, rows[:, :LABEL].copy(), labels, rows[:, CONFIDENCE].copy(), route)


@compiled
def _enter(
    table: np.ndarray,
    voxels: np.ndarray,
    points: np.ndarray,
    pose: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
    owners: np.ndarray,
) -> None:
    """A voxel keeps the latest point of its leading class, by Boyer and Moore's majority vote."""
    for i in range(len(voxels)):
        if voxels[i] < 0:
            continue
        row = table[voxels[i]]
        row[LEAD] += confidence[i] if row[LABEL] == labels[i] else -confidence[i]
        if row[LABEL] != labels[i] and row[LEAD] >= 0:
            continue
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for axis in (X, Y, Z):
            row[axis] = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z + pose[axis, 3]
        row[INTENSITY], row[LABEL], row[LEAD] = points[i, 3], labels[i], abs(row[LEAD])
        row[CONFIDENCE], row[OWNER] = confidence[i], owners[i]
