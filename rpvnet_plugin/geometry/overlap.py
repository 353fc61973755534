"""How two level sweeps lie over each other: coarsely from above, and then in three dimensions.

A transform is the (4, 4) pose of the later sweep in the earlier one's frame. Lengths are metres.
"""

import numpy as np
import scipy

from ..jit import compiled
from .moves import azimuth, moved
from .neighbours import k_nearest
from .transform_tree import rigid

STANDING = 0.5  # above the ground
CELL = 0.2
SIDE = 512  # cells of an outline, with the sensor in the middle
SAMPLE = 1000  # cells or points of the later sweep that are compared
FEWEST = 100  # of those; a bare scene cannot contradict a pose
LEAST_OVERLAP = 0.15  # of a sweep's cells; right poses give 0.4 with 16 beams
VOXEL = 0.25  # each sweep is thinned to one point in each, so that neighbours span several beams
NEIGHBOURS, REACH = 10, 1.2  # the points that define a surface, and their greatest distance
TOLERANCES = (0.5, 0.2, 0.08, 0.05)  # for each round, the distance at which a match counts half
STEPS = 4  # of Gauss and Newton's method, in each round
DAMPING = 2.0  # matches; a direction that fewer constrain, as along a tunnel, hardly moves
NEAR = 30.0  # within this range, a sweep is dense enough to show a few centimetres


class Outline:
    """A sweep's standing points seen from above, where it does not matter which beam hit them."""

    def __init__(self, points: np.ndarray, is_standing: np.ndarray) -> None:
        self._taken = np.zeros((SIDE, SIDE), np.uint8)
        self._points = _occupy(points, is_standing, self._taken)

    def align(
        self, later: "Outline", transform: np.ndarray, reach: float, least_fit: float
    ) -> np.ndarray | None:
        """Shift the transform by up to `reach`, to where the outlines overlap best.

        It is returned itself if it has `least_fit` of the best overlap, and None if nothing fits.
        """
        if min(len(self._points), len(later._points)) < FEWEST:
            return transform
        xyz, shifts = later._points[:: len(later._points) // SAMPLE + 1], round(reach / CELL)
        cells = moved(xyz, transform[:3, :3], transform[:3, 3])[:, :2] / CELL + SIDE // 2
        overlaps = _count_overlaps(self._taken, cells, shifts) / len(cells)
        own = overlaps[shifts - 1 : shifts + 2, shifts - 1 : shifts + 2].max()
        if own >= max(LEAST_OVERLAP, least_fit * overlaps.max()):
            return transform
        x, y = np.subtract(np.unravel_index(overlaps.argmax(), overlaps.shape), shifts) * CELL
        is_found = overlaps.max() >= LEAST_OVERLAP
        return rigid(np.eye(3), np.array([x, y, 0])) @ transform if is_found else None


def register(earlier: np.ndarray, later: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Refine a transform between two (N, 3+) sweeps by point-to-plane ICP, where they allow it."""
    target, source = _thin(earlier), _thin(later)
    source, transform = source[:: len(source) // (2 * SAMPLE) + 1], guess
    for tolerance in TOLERANCES:
        points = moved(source, transform[:3, :3], transform[:3, 3])
        points, centres, normals = _match_surfaces(points, target)
        if len(points) < FEWEST:
            break
        for _ in range(STEPS):
            gaps = np.einsum("ni,ni->n", centres - points, normals)
            weights = 1 / (1 + (gaps / tolerance) ** 2) ** 2
            slopes = np.hstack([normals, np.cross(points, normals)])
            curvature = np.einsum("n,ni,nj->ij", weights, slopes, slopes) + DAMPING * np.eye(6)
            step = np.linalg.solve(curvature, np.einsum("n,ni->i", weights * gaps, slopes))
            rotation = scipy.spatial.transform.Rotation.from_rotvec(step[3:]).as_matrix()
            points = moved(points, rotation, step[:3])
            transform = rigid(rotation, step[:3]) @ transform
    return transform


def measure_sharpness(earlier: np.ndarray, later: np.ndarray, transform: np.ndarray) -> float:
    """The share of the `later` standing points that lie on the `earlier` ones.

    Skew shows where the two sweeps saw a point in different directions, so such points count most.
    Heights count less, since each sweep's beams meet a wall at other heights.
    """
    earlier, later = (each[np.hypot(*each.T[:2]) < NEAR, :3] for each in (earlier, later))
    later = later[:: len(later) // (4 * SAMPLE) + 1]
    aligned = moved(later, transform[:3, :3], transform[:3, 3])
    weights = ((azimuth(aligned) - azimuth(later) + 180) % 360 - 180) ** 2
    gaps = k_nearest(aligned * (1, 1, 0.3), earlier * (1, 1, 0.3), 1, TOLERANCES[0])[0][:, 0]
    return float(np.sum(weights / (1 + (gaps / TOLERANCES[-1]) ** 2)) / (weights.sum() or 1))


def _thin(points: np.ndarray) -> np.ndarray:
    """(M, 3) one point in each voxel, of the rows that are not NaN."""
    xyz = points[:: len(points) // 30_000 | 1, :3].astype(float)
    xyz = xyz[~np.isnan(xyz[:, 0])]
    x, y, z = np.floor(xyz / VOXEL).astype(np.int64).T
    return xyz[np.unique((x << 42) + (y << 21) + z, return_index=True)[1]]


def _match_surfaces(points: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
    """The points that lie near a flat patch of the `target`, with its centre and its normal."""
    distances, rows = k_nearest(points, target, NEIGHBOURS, REACH)
    is_near = np.isfinite(distances[:, -1])
    patches = target[rows[is_near]]
    centres = patches.mean(axis=1)
    patches -= centres[:, None]
    spreads, axes = np.linalg.eigh(np.einsum("nki,nkj->nij", patches, patches))
    is_flat = (spreads[:, 0] < spreads[:, 1] / 10) & (spreads[:, 1] > spreads[:, 2] / 20)
    return points[is_near][is_flat], centres[is_flat], axes[is_flat, :, 0]


@compiled
def _occupy(points: np.ndarray, chosen: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Mark the chosen points' cells. Returns the x, y and z of one point in each."""
    firsts, count = np.empty((len(points), 3), np.float32), 0
    for i in range(len(points)):
        u, v = points[i, 0] / CELL + SIDE // 2, points[i, 1] / CELL + SIDE // 2
        if chosen[i] and 0 <= u < SIDE and 0 <= v < SIDE and not taken[int(u), int(v)]:
            taken[int(u), int(v)] = 1
            for axis in range(3):
                firsts[count, axis] = points[i, axis]
            count += 1
    return firsts[:count].copy()


@compiled
def _count_overlaps(taken: np.ndarray, cells: np.ndarray, shifts: int) -> np.ndarray:
    """Count how many of the (M, 2) cells are taken, for each shift."""
    counts = np.zeros((2 * shifts + 1, 2 * shifts + 1), np.int32)
    for cell in range(len(cells)):
        u, v = cells[cell, 0] - shifts, cells[cell, 1] - shifts
        if min(u, v) >= 0 and max(u, v) < SIDE - len(counts):
            for i in range(len(counts)):
                for j in range(len(counts)):
                    counts[i, j] += taken[int(u) + i, int(v) + j]
    return counts
