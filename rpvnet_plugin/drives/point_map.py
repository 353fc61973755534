"""One labelled cloud of a drive, without what moved."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from io import SEEK_END, BytesIO
from typing import IO

import numpy as np

from ..geometry.sweep import Sweep
from ..geometry.voxel_table import VoxelTable
from ..jit import compiled
from ..structures import Taxonomy
from .clusters import footprints_of
from .fusion import MOVING
from .tracks import box_of, to_world

VOXEL = 0.1  # metres; the map has one point in each
MOST_HELD = 3_500_000  # voxels; then they are set aside, tile by tile
TILE = 1000  # voxels along a side
MARGIN = 0.3  # metres around an object's box, for the points that were mislabelled
LEAST_WAY = 0.2  # of an object's length; a parked one seems to go less far as the view changes
X, Y, Z, INTENSITY, LABEL, LEAD, CONFIDENCE, OWNER = range(8)  # a voxel's columns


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
    """Takes fused sweeps with their objects. What does not fit in memory waits in `store`.

    Attributes:
        poses: The (4, 4) pose of each sweep's scan. Points are measured from the first's position.
    """

    def __init__(
        self, taxonomy: Taxonomy, voxel: float = VOXEL, store: IO[bytes] | None = None
    ) -> None:
        self._ground, self._fixed = taxonomy.table(taxonomy.ground), taxonomy.table(taxonomy.fixed)
        self._table, self._store = VoxelTable(voxel, OWNER + 1), store or BytesIO()
        self._tiles: dict[int, list[int]] = defaultdict(list)  # where its pieces are in the store
        self.poses: list[np.ndarray] = []
        self._lengths = footprints_of(taxonomy)[:, 0]
        self._histories: dict[int, _History] = {}  # by the object's id

    def add(self, sweep: Sweep) -> None:
        clusters = sweep.clusters
        assert clusters is not None and sweep.ids is not None and sweep.velocities is not None
        self.poses.append(sweep.to_world @ sweep.to_level)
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
        pose[:3, 3] -= self.poses[0][:3, 3]
        points = np.where(sweep.labels[:, None] < 0, np.float32(np.nan), sweep.deskewed)
        voxels = self._table.rows(points, pose, np.zeros(len(points), bool))
        owners = np.append(ids, 0)[inside]
        votes = sweep.labels, sweep.confidence, sweep.confidence, owners
        _enter(self._table.values, voxels, points, pose, *votes)
        if self._table.count > MOST_HELD:
            self._set_aside()

    def tiles(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each tile's (N, 4) points, labels and confidences, without what has moved."""
        self._set_aside()
        moved = [number for number, history in self._histories.items() if history.has_moved]
        for places in self._tiles.values():
            table, still = VoxelTable(self._table.size, OWNER + 1), np.eye(4)
            for place in places:
                self._store.seek(place)
                rows = np.load(self._store)
                points = rows[:, :LABEL].copy()
                voxels = table.rows(points, still, np.zeros(len(rows), bool))
                _enter(table.values, voxels, points, still, *rows[:, LABEL:].T)
            rows = table.values[: table.count]
            rows = rows[~np.isin(rows[:, OWNER], moved)]
            yield rows[:, :LABEL], rows[:, LABEL].astype(np.int64), rows[:, CONFIDENCE].clip(max=1)

    def _set_aside(self) -> None:
        rows, size = self._table.values[: self._table.count], self._table.size
        self._table = VoxelTable(size, OWNER + 1)
        tiles = (rows[:, :2] // (TILE * size)).astype(np.int64) @ (1 << 32, 1)
        for tile in np.unique(tiles).tolist():
            self._tiles[tile].append(self._store.seek(0, SEEK_END))
            np.save(self._store, rows[tiles == tile])


@compiled
def _enter(
    table: np.ndarray,
    voxels: np.ndarray,
    points: np.ndarray,
    pose: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    confidence: np.ndarray,
    owners: np.ndarray,
) -> None:
    """A voxel keeps the latest point of its leading class, by Boyer and Moore's majority vote."""
    for i in range(len(voxels)):
        if voxels[i] < 0:
            continue
        row = table[voxels[i]]
        row[LEAD] += weights[i] if row[LABEL] == labels[i] else -weights[i]
        if row[LABEL] != labels[i] and row[LEAD] >= 0:
            continue
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for axis in (X, Y, Z):
            row[axis] = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z + pose[axis, 3]
        row[INTENSITY], row[LABEL], row[LEAD] = points[i, 3], labels[i], abs(row[LEAD])
        row[CONFIDENCE], row[OWNER] = confidence[i], owners[i]
