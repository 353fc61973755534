"""A hash table with a row of values for each voxel that has held a point."""

import math

import numpy as np

from ..jit import compiled, helper

BITS = 20  # of a key, for each axis; voxels 2**20 apart share a key
LOW_BITS = 1 << 2 * BITS | 1 << BITS | 1
NONE = -1


class VoxelTable:
    """`values[:count]` has `columns` float32 numbers for each voxel, which start at zero."""

    def __init__(self, size: float, columns: int) -> None:
        self.size = size  # metres
        self.count = 0
        self.values = np.zeros((0, columns), np.float32)
        self._keys = np.zeros(0, np.int64)
        self._slots = np.zeros(0, np.int32)

    def rows(self, points: np.ndarray, pose: np.ndarray, wide: np.ndarray) -> np.ndarray:
        """(N,) the row of each of the (N, 4) points, moved by `pose`; -1 for a NaN point.

        The points marked `wide` go into voxels of their own, of twice the size.
        """
        if self.count + len(points) >= len(self._keys):
            self._rebuild(np.arange(self.count), len(points))
        rows = np.empty(len(points), np.int32)
        to_voxels = pose / self.size
        self.count = _insert(points, wide, to_voxels, self._slots, self._keys, self.count, rows)
        return rows

    def keep(self, kept: np.ndarray) -> np.ndarray:
        """Drop the rows that are not `kept`. Returns each row's new number, and a last -1."""
        renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, NONE), NONE).astype(np.int32)
        self._rebuild(np.flatnonzero(kept), 0)
        return renumbered

    def _rebuild(self, rows: np.ndarray, coming: int) -> None:
        capacity = max(1 << (len(rows) + coming).bit_length(), len(self._keys))
        keys, values = self._keys, self.values
        self._keys = np.zeros(capacity, np.int64)
        self.values = np.zeros((capacity, values.shape[1]), np.float32)
        self._slots = np.full(2 * capacity, NONE, np.int32)
        self.count = len(rows)
        keys.take(rows, out=self._keys[: self.count], mode="clip")
        values.take(rows, axis=0, out=self.values[: self.count], mode="clip")
        _index(self._slots, self._keys, self.count)


@helper
def _slot(slots: np.ndarray, keys: np.ndarray, key: int) -> int:
    """The slot that holds `key`'s row, or the free one where it belongs."""
    last = len(slots) - 1
    slot = ((key ^ key >> 29) * 0x2545F4914F6CDD1D >> 32) & last
    while slots[slot] != NONE and keys[slots[slot]] != key:
        slot = (slot + 1) & last
    return slot


@compiled
def _index(slots: np.ndarray, keys: np.ndarray, count: int) -> None:
    for row in range(count):
        slots[_slot(slots, keys, keys[row])] = row


@compiled
def _insert(
    points: np.ndarray,
    wide: np.ndarray,
    to_voxels: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    count: int,
    rows: np.ndarray,
) -> int:
    """Fill in `rows`, with a new row for each new voxel. Returns the new count."""
    previous, row = NONE, NONE
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        if math.isnan(x):
            rows[i] = NONE
            continue
        key = 0
        for axis in range(3):
            place = to_voxels[axis, 0] * x + to_voxels[axis, 1] * y + to_voxels[axis, 2] * z
            key = key << BITS | math.floor(place + to_voxels[axis, 3]) & (1 << BITS) - 1
        key = key * 2 if not wide[i] else (key | LOW_BITS) * 2 + 1
        if key != previous:  # neighbours along a beam often share a voxel
            slot = _slot(slots, keys, key)
            if slots[slot] == NONE:
                slots[slot], keys[count] = count, key
                count += 1
            previous, row = key, slots[slot]
        rows[i] = row
    return count
