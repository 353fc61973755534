"""One labelled cloud of a drive, without what moved."""

import math
from dataclasses import dataclass

import numpy as np

from ..geometry.sweep import Sweep
from ..jit import compiled
from ..structures import Taxonomy
from .clusters import footprints_of
from .fusion import MOVING
from .tracks import box_of, to_world
from .voxel_table import VoxelTable

VOXEL = 0.1  # metres; the map has one point in each
MARGIN = 0.3  # metres around an object's box, for the points that were mislabelled
LEAST_WAY = 0.2  # of an object's length; a parked one seems to go less far as the view changes
X, Y, Z, INTENSITY, LABEL, LEAD, CONFIDENCE, OWNER = range(8)  # a voxel's columns


@dataclass(frozen=True, eq=False)
class MapCloud:
    origin: np.ndarray  # (3,) in the poses' frame, from which the rest is measured
    points: np.ndarray  # (N, 4) float32
    labels: np.ndarray  # (N,)
    confidence: np.ndarray  # (N,)
    route: np.ndarray  # (T, 3) the sensor's positions
    sweeps: int


@dataclass
class _History:
    """Whether one object really went somewhere, however briefly or long it was watched."""

    first_centre: np.ndarray
    first_time: float
    lead: int = 0  # of the sweeps in which it moved over those in which it stood
    has_set_out: bool = False
    has_left: bool = False

    def add(self, centre: np.ndarray, time: float, speed: float, length: float) -> None:
        self.lead += int(speed > MOVING) - int(speed <= MOVING)  # neither holds for NaN
        if speed > MOVING:
            self.has_set_out |= speed * (time - self.first_time) > LEAST_WAY * length
            self.has_left |= math.dist(centre, self.first_centre) > length

    @property
    def has_moved(self) -> bool:
        return self.has_left or (self.has_set_out and self.lead >= 0)


class PointMap:
    """Takes fused sweeps with their objects. Its size follows the area that they cover."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        self._ground, self._fixed = taxonomy.table(taxonomy.ground), taxonomy.table(taxonomy.fixed)
        self._table = VoxelTable(VOXEL, OWNER + 1)
        self._sweeps = 0
        self._route: list[np.ndarray] = []
        self._lengths = footprints_of(taxonomy)[:, 0]
        self._histories: dict[int, _History] = {}  # by the object's id

    def add(self, sweep: Sweep) -> None:
        clusters = sweep.clusters
        assert clusters is not None and sweep.ids is not None and sweep.velocities is not None
        self._sweeps += 1
        position = (sweep.to_world @ sweep.to_level)[:3, 3]
        if not self._route or np.linalg.norm(position - self._route[-1]) > VOXEL:
            self._route.append(position)
        movable = ~self._fixed[clusters.labels]
        ids, speeds = sweep.ids[movable], np.linalg.norm(sweep.velocities[movable], axis=1)
        centres = to_world(clusters.boxes[movable], sweep.to_world)[:, 0]
        lengths = self._lengths[clusters.labels[movable]]
        for each, centre, length, speed in zip(ids.tolist(), centres, lengths, speeds):
            history = self._histories.setdefault(each, _History(centre, sweep.elapsed))
            history.add(centre, sweep.elapsed, speed, length)

        boxes = to_world(clusters.boxes[movable], np.eye(4))
        inside, _ = box_of(sweep.deskewed, ~self._ground[sweep.labels], boxes, MARGIN)
        pose = sweep.to_world.copy()
        pose[:3, 3] -= self._route[0]
        points = np.where(sweep.labels[:, None] < 0, np.float32(np.nan), sweep.deskewed)
        voxels = self._table.rows(points, pose, np.zeros(len(points), bool))
        owners = np.append(ids, 0)[inside]
        _enter(self._table.values, voxels, points, pose, sweep.labels, sweep.confidence, owners)

    def cloud(self) -> MapCloud:
        """The map, without the objects that have moved."""
        rows = self._table.values[: self._table.count]
        rows = rows[
            ~np.isin(rows[:, OWNER], [n for n, each in self._histories.items() if each.has_moved])
        ]
        origin, labels = self._route[0], rows[:, LABEL].astype(np.int64)
        route = np.array(self._route) - origin
        points, confidence = rows[:, :LABEL].copy(), rows[:, CONFIDENCE].clip(max=1)
        return MapCloud(origin, points, labels, confidence, route, self._sweeps)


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
