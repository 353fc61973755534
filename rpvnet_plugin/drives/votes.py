"""Class probabilities, summed over sweeps in voxels that stand still in the world."""

from collections.abc import Iterable

import numpy as np

from ..geometry.voxel_table import VoxelTable
from ..jit import compiled

VOXEL = 0.2  # metres
FULL_VOTE = 15.0  # metres; a farther sweep's vote shrinks as its points thin out
MEMORY = 20  # votes; after so many, a voxel's older ones fade
TOTAL, VOTES, LEADER, LAST_SWEEP = range(-4, 0)  # a voxel's columns, after the classes' sums


class Votes:
    """Each sweep has one vote in each voxel: the mean of its points' probabilities there.

    Args:
        lifetime: Sweeps after which a voxel that none of them saw may be forgotten.
        lead: The share of a vote by which a class must pass a voxel's leading one to replace it.
    """

    def __init__(self, classes: int, lifetime: int, lead: float) -> None:
        self._table = VoxelTable(VOXEL, classes - TOTAL)
        self._lifetime, self._lead = lifetime, lead
        self._sweeps = 0

    def add(
        self, points: np.ndarray, pose: np.ndarray, probabilities: np.ndarray, on_ground: np.ndarray
    ) -> np.ndarray:
        """Count the (N, K) probabilities of (N, 4) points. Returns their voxels, for `read`.

        The ground's voxels are twice as wide, since each sweep draws its rings elsewhere.
        """
        voxels = self._table.rows(points, pose, on_ground)
        self._sweeps += 1
        table = self._table.values[: self._table.count]
        _vote(table, voxels, points, probabilities, self._sweeps, self._lead)
        return voxels

    def read(
        self, voxels: np.ndarray, labels: np.ndarray, confidence: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sweep's fused labels and confidences. It keeps its own where no other has voted."""
        fused = labels.copy(), confidence.copy()
        _read(self._table.values, voxels, *fused)
        return fused

    def forget(self, unread: Iterable[np.ndarray]) -> None:
        """Now and then, drop old voxels. The `unread` results of `add` are renumbered in place."""
        if self._sweeps % self._lifetime == 0:
            last = self._table.values[: self._table.count, LAST_SWEEP]
            renumbered = self._table.keep(last > self._sweeps - self._lifetime)
            for voxels in unread:
                voxels[:] = renumbered[voxels]


@compiled
def likeliest(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each of the (N, K) rows' class and its probability; -1 and 0 for a row of zeros."""
    labels = np.empty(len(probabilities), np.int64)
    confidence = np.empty(len(probabilities), np.float32)
    for i in range(len(probabilities)):
        best, most = -1, np.float32(0)
        for k in range(probabilities.shape[1]):
            if probabilities[i, k] > most:
                best, most = k, probabilities[i, k]
        labels[i], confidence[i] = best, most
    return labels, confidence


@compiled
def _vote(
    table: np.ndarray,
    voxels: np.ndarray,
    points: np.ndarray,
    probabilities: np.ndarray,
    sweep: int,
    lead: float,
) -> None:
    classes = probabilities.shape[1]
    sharing = np.zeros(
        (len(table), 2), np.int32
    )  # this sweep's points in a voxel: all, and counted
    for voxel in voxels:
        if voxel >= 0:
            sharing[voxel, 0] += 1
    for i in range(len(voxels)):
        voxel = voxels[i]
        if voxel < 0:
            continue
        row, own = table[voxel], probabilities[i]
        squared = points[i, 0] ** 2 + points[i, 1] ** 2
        weight = min(FULL_VOTE**2 / squared, 1.0)
        share = np.float32(weight / sharing[voxel, 0])
        for k in range(classes):
            row[k] += share * own[k]
        row[TOTAL] += share
        sharing[voxel, 1] += 1
        if sharing[voxel, 1] < sharing[voxel, 0]:
            continue
        leader = int(row[LEADER])
        most = row[leader] + np.float32(lead * weight if row[VOTES] else 0)
        for k in range(classes):
            if row[k] > most:
                leader, most = k, row[k]
        row[LEADER], row[LAST_SWEEP] = leader, sweep
        row[VOTES] += 1
        if row[VOTES] > MEMORY:
            for k in range(classes + 1):  # with the total
                row[k] *= np.float32(1 - 1 / MEMORY)


@compiled
def _read(table: np.ndarray, voxels: np.ndarray, labels: np.ndarray, sure: np.ndarray) -> None:
    for i in range(len(voxels)):
        voxel = voxels[i]
        if voxel >= 0 and table[voxel, VOTES] > 1:
            labels[i] = int(table[voxel, LEADER])
            sure[i] = min(table[voxel, labels[i]] / table[voxel, TOTAL], 1)
