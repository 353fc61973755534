"""Finding room on a scan's ground for another object. Lengths are metres."""

import numpy as np

CELL = 0.25  # of the map of taken ground
SIDE = 512  # that map's side, in cells
CARRIER = 6  # half the side of the vehicle under the sensor, in cells
NEAR = np.mgrid[-3:4, -3:4].reshape(2, -1) * CELL  # the offsets that count as beside a spot
TILE = 16  # cells along the side of a piece of ground that is taken to be level


class FloorPlan:
    """Which ground, seen from above, is taken. Everything off the map counts as taken."""

    def __init__(self, obstacles: np.ndarray) -> None:
        self.taken = np.ones((SIDE, SIDE), bool)
        self.taken[1:-1, 1:-1] = False
        self.taken[_cells(obstacles[:, 0], obstacles[:, 1])] = True
        carrier = slice(SIDE // 2 - CARRIER, SIDE // 2 + CARRIER)
        self.taken[carrier, carrier] = True

    def is_near_taken(self, spots: np.ndarray) -> np.ndarray:
        """(N,) whether something stands beside each of the (N, 2+) spots."""
        return self.taken[_cells(spots[:, :1] + NEAR[0], spots[:, 1:2] + NEAR[1])].any(axis=1)

    def find_room(
        self, least: np.ndarray, most: np.ndarray, spots: np.ndarray
    ) -> tuple[np.ndarray, float] | None:
        """Take the ground under a rectangle, at the first spot where it fits at a random yaw.

        `least` and `most` are its corners' x and y. Returns that (3,) spot and yaw, or None.
        """
        x, y = (np.linspace(a, b, int(1.5 * abs(b - a) / CELL) + 2) for a, b in zip(least, most))
        rectangle = (x[:, None] + 1j * y).ravel()
        for spot, yaw in zip(spots, np.random.uniform(-np.pi, np.pi, len(spots))):
            footprint = rectangle * np.exp(1j * yaw) + complex(*spot[:2])
            cells = _cells(footprint.real, footprint.imag)
            if not self.taken[cells].any():
                self.taken[cells] = True
                return spot, yaw
        return None


def heights_above_ground(points: np.ndarray, on_ground: np.ndarray) -> np.ndarray:
    """(N,) heights over the mean of the nearby points `on_ground`, or else of all those."""
    x, y = _cells(points[:, 0], points[:, 1])
    tile, z = x // TILE * SIDE + y // TILE, points[:, 2]
    counts, sums = np.bincount(tile, on_ground), np.bincount(tile, on_ground * z)
    return z - np.where(counts, sums / counts.clip(1), sums.sum() / counts.sum())[tile]


def _cells(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple((v / CELL + SIDE // 2).clip(0, SIDE - 1).astype(np.intp) for v in (x, y))
