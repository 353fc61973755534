"""A merged cloud as thinned, overlapping windows, each on its own ground. Lengths are metres."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from ..errors import InputError
from ..jit import compiled
from ..structures import Scan, SensorProfile
from ..structures.scan import chunks
from ..structures.sensor import METRES
from .model_frame import to_model_frame
from .returns import has_return
from .sample import find_middle
from .voxel_table import VoxelTable

VOXEL = 0.12  # a window has one point in each
CELL = 12.0  # neighbouring windows share a strip of cells
STRIDE = 7  # cells from one window to the next
SIDE = STRIDE + 1
STEP = 2.4  # of a window's origin, so that a few more points do not shift a model's voxels
# How far above the last fit a square metre's lowest point may lie, in each round of the next.
TOLERANCES = (1.0, 1.0, 0.5, 0.5, 0.3, 0.2)
TRIALS, VOTERS = 128, 512  # planes from which the fit may start, and the places that score them
FEW_CELLS, FEWEST_IN_CELL = 1000, 10  # a sparser cloud is in another unit, and would take hours
STEEPEST = 0.4
STIFFNESS = (0, 0.1, 0.1, 3.0, 3.0, 3.0)  # against slopes and bends that few points support


class Window(NamedTuple):
    rows: np.ndarray  # (N,) all of the cloud's rows that lie in it
    voxels: np.ndarray  # (N,) the index into `kept` of each
    kept: np.ndarray  # (M,) the rows that stand for the voxels
    points: np.ndarray  # (M, 4) those rows in the model's frame
    weights: np.ndarray  # (M,) falling from 1 to 0 across the shared strips
    is_own: np.ndarray  # (M,) true in exactly one of the windows that share a voxel


class Windows:
    """The windows of a scan of a merged `sensor`, for a model whose `own` sensor is given.

    They are laid out around the cloud's middle, so its place in the world changes nothing.
    """

    def __init__(self, scan: Scan, sensor: SensorProfile, own: SensorProfile) -> None:
        points = scan.points
        self._points, self._sensor, self._own = points, sensor, own
        self._metres = METRES[sensor.unit]
        self._to_grid = np.diag([self._metres] * 3 + [1.0])
        self._to_grid[:3, 3] = SIDE * CELL / 2 - self._metres * find_middle(points)
        # Off the round coordinates that files are full of, so that rounding moves no point's cell.
        self._to_grid[:3, 3] += 0.0003
        from_above = self._to_grid * [[1], [1], [0], [1]]
        rows = np.arange(len(points), dtype=np.int32)
        cells, count = self._find_voxels(rows, CELL, from_above)
        if count > max(FEW_CELLS, len(points) / FEWEST_IN_CELL):
            raise InputError(
                f"{scan.source}: its points lie many metres apart; if they are not in "
                f"{sensor.unit}, give --sensor a file that says so, as in `unit: mm`"
            )
        members = np.ones(len(points), bool), (cells + 1, rows)  # the first has those of no return
        self._cells = scipy.sparse.csr_matrix(members, shape=(count + 1, len(points)))
        firsts = self._cells.indices[self._cells.indptr[1:-1]]
        places = (self._place(firsts) // CELL).astype(np.int64)
        self._numbers = {(i, j): number for number, (i, j) in enumerate(places.tolist(), 1)}
        self._corners = np.unique(places // STRIDE * STRIDE, axis=0).tolist()

    def __len__(self) -> int:
        return len(self._corners)

    def __iter__(self) -> Iterator[Window]:
        return (self._cut(*corner) for corner in self._corners)

    def _cut(self, i: int, j: int) -> Window:
        places = product(range(i, i + SIDE), range(j, j + SIDE))
        rows = self._cells[[self._numbers[p] for p in places if p in self._numbers]].indices
        voxels, count = self._find_voxels(rows, VOXEL, self._to_grid)
        kept, least = np.zeros(count, np.int32), np.full(count, np.inf)
        _choose_central(self._points, rows, voxels, self._to_grid / VOXEL, kept, least)
        points = self._points[kept]
        shift = self._to_grid[:3, 3]
        centre = np.round((np.median(points[:, :3], axis=0) * self._metres + shift) / STEP) * STEP
        points[:, :3] -= (centre - shift) / self._metres
        points = to_model_frame(points, self._sensor, self._own)
        points[:, 2] -= fit_terrain(points) + self._own.height
        inside = self._place(kept) - CELL * np.array([i, j])
        weights = (np.minimum(inside, SIDE * CELL - inside) / CELL).clip(0.001, 1).prod(axis=1)
        return Window(rows, voxels, kept, points, weights, (inside < STRIDE * CELL).all(axis=1))

    def _place(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' (M, 2) places in the grid."""
        return self._points[rows, :2].astype(float) * self._metres + self._to_grid[:2, 3]

    def _find_voxels(self, rows: np.ndarray, size: float, pose: np.ndarray) -> tuple:
        """Return the rows' (N,) voxels, or -1 without a return, and the number of voxels."""
        table, voxels = VoxelTable(size, 0), np.empty(len(rows), np.int32)
        for part in chunks(len(rows)):
            points = self._points.take(rows[part], axis=0)
            points[~has_return(points), 0] = np.nan
            voxels[part] = table.rows(points, pose, np.zeros(len(points), bool))
        return voxels, table.count


def fit_terrain(points: np.ndarray) -> np.ndarray:
    """Return the ground's (M,) heights, as a smooth surface under the (M, 3+) points."""
    real = np.nan_to_num(points[:, :3])
    i, j = (real[:, :2] - real[:, :2].min(axis=0)).astype(np.intp).T
    lowest = np.full((i.max() + 1, j.max() + 1), np.inf, np.float32)
    np.minimum.at(lowest.ravel(), i * lowest.shape[1] + j, real[:, 2])
    places = np.argwhere(np.isfinite(lowest))
    heights = lowest[tuple(places.T)]
    terms = _expand(places + real[:, :2].min(axis=0) + 0.5)
    fit = np.r_[_find_plane(terms[:, :3], heights), 0, 0, 0]
    for tolerance in TOLERANCES:
        above = heights - terms @ fit
        near = (above < tolerance) & (above > -2 * tolerance)
        if near.any():
            normal = terms[near].T @ terms[near] + np.diag(STIFFNESS)
            fit = np.linalg.solve(normal, terms[near].T @ heights[near])
    return np.einsum("ij,j->i", _expand(real[:, :2]), fit.astype(np.float32))


def _find_plane(terms: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the (3,) plane with the most `heights` on it and the fewest beneath, by RANSAC."""
    rng = np.random.default_rng(0)
    corners, voters = (
        rng.integers(len(terms), size=(TRIALS, 3)),
        rng.permutation(len(terms))[:VOTERS],
    )
    planes = (np.linalg.pinv(terms[corners]) @ heights[corners, None])[..., 0]
    planes = planes[np.hypot(*planes.T[1:]) < STEEPEST * SIDE * CELL / 2]
    planes = np.r_[planes, [[np.median(heights), 0, 0]]]
    above = heights[voters] - np.einsum("ij,kj->ik", planes, terms[voters])
    return planes[((abs(above) < 0.4).sum(axis=1) - 2 * (above < -0.8).sum(axis=1)).argmax()]


def _expand(xy: np.ndarray) -> np.ndarray:
    """Return the (M, 6) terms of a quadratic surface, which are about 1 at a window's edge."""
    x, y = xy.T / (SIDE * CELL / 2)
    return np.array([np.ones_like(x), x, y, x * x, x * y, y * y]).T


@compiled
def _choose_central(
    points: np.ndarray,
    rows: np.ndarray,
    voxels: np.ndarray,
    to_voxels: np.ndarray,
    kept: np.ndarray,
    least: np.ndarray,
) -> None:
    """Keep the point nearest each voxel's centre, which does not depend on the rows' order."""
    for i in range(len(rows)):
        squared = 0.0
        for axis in range(3):
            place = points[rows[i], axis] * to_voxels[axis, axis] + to_voxels[axis, 3]
            squared += (place - np.floor(place) - 0.5) ** 2
        if squared < least[voxels[i]]:
            least[voxels[i]], kept[voxels[i]] = squared, rows[i]
