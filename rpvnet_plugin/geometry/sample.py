"""Small samples of a scan's returns, which do not depend on the order of its rows."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..jit import compiled
from .returns import has_return, is_return

SIZE = 2048
MIN_RETURNS = 100  # fewer show nothing of a sensor
CELLS_PER_METRE = 50  # a row's cell decides whether it is drawn, so a format's rounding hardly does
WEDGES_PER_QUADRANT = 60  # each is one or two degrees wide
ELEVATION_BIN = 0.05  # degrees; beams lie at least an empty bin apart
VEHICLE = 1.0  # metres; nearer returns come from the vehicle, at angles that parallax distorts
NOT_DRAWN = 2**31 - 1  # the key of a row with no return within reach; every hash is lower


@dataclass(frozen=True, eq=False)
class Wedges:
    """Every return of a few narrow wedges of azimuth, as a range image with a row for each."""

    shape: tuple[int, int]  # wedges, and bins of elevation
    pixels: np.ndarray  # (W,) the flat place of each return


@dataclass(frozen=True, eq=False)
class Sample:
    """About SIZE returns from all over a scan, in an arbitrary but fixed order."""

    xyz: np.ndarray  # (3, M) float32, in metres
    intensity: np.ndarray  # (M,) float32, as stored
    within_reach: int  # how many of the scan's returns it stands for
    beyond_reach: int
    wedges: Wedges  # for what only neighbours show

    def __len__(self) -> int:
        return self.xyz.shape[1]

    @cached_property
    def ranges(self) -> np.ndarray:
        """(M,) metres from the origin."""
        x, y, z = self.xyz
        return np.sqrt(x * x + y * y + z * z)


def sample_returns(points: np.ndarray, reach: float, metres: float = 1.0) -> Sample:
    """Draw from the (N, 4) rows within `reach` metres. One stored unit is `metres` long."""
    points = np.require(points, np.float32, ["C", "W"])
    keys = np.empty(len(points), np.int32)
    wedges = np.empty(len(points), np.uint8)
    figures = np.array([metres, reach * reach], np.float32)
    returns, within = _hash_rows(points.ravel(), figures, keys, wedges)

    rows = np.flatnonzero(keys < int(min(SIZE / max(within, 1), 1) * NOT_DRAWN))
    x, y, z, _ = points.take(rows, axis=0).view(np.uint32).T
    # Rows of one cell share a key, so their own bits break ties. 16-bit keys sort in linear time.
    rows = rows[np.lexsort([(x + 3 * y + 5 * z).astype(np.uint16), keys[rows].astype(np.uint16)])]
    rows = rows[: 2 * SIZE]  # a scan may repeat one point without end
    xyz, intensity = _columns(points, rows, metres)

    # Every n-th wedge, counted from one that is known to hold a return.
    low_bits = (1 << min(within // (2 * SIZE), 31).bit_length()) - 1
    whole = np.flatnonzero(wedges & low_bits == int(wedges[rows[:1]].sum()) & low_bits)
    whole = whole[keys[whole] != NOT_DRAWN]
    image = _as_image(_columns(points, whole, metres)[0], wedges[whole])
    return Sample(xyz, intensity, within, returns - within, image)


def thin_evenly(points: np.ndarray, most: int) -> np.ndarray:
    """Return the returns among at most `most` evenly spaced rows of (N, 4) points."""
    some = points[:: len(points) // most + 1]
    return some[has_return(some)]


def find_middle(points: np.ndarray) -> np.ndarray:
    """Return the (3,) median of the returns. Of a huge cloud, it takes a million of them."""
    some = thin_evenly(points, 1_000_000)[:, :3]
    return np.median(some, axis=0).astype(float) if len(some) else np.zeros(3)


def quantiles(values: np.ndarray, *shares: float) -> list[float]:
    """The values that these shares of the (M,) `values` lie below."""
    ordered = values.copy()
    places = [int(share * len(values)) for share in shares]
    ordered.partition(places)
    return [ordered.item(place) for place in places]


def _columns(points: np.ndarray, rows: np.ndarray, metres: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows' (3, M) metres, and their intensities with 0 for those that are not finite."""
    columns = np.ascontiguousarray(points.take(rows, axis=0).T)
    intensity = columns[3]
    intensity[~np.isfinite(intensity)] = 0
    if metres != 1:
        columns[:3] *= np.float32(metres)
    return columns[:3], intensity


def _as_image(xyz: np.ndarray, wedges: np.ndarray) -> Wedges:
    x, y, z = xyz
    level = np.sqrt(x * x + y * y)
    clear = level > VEHICLE
    if not clear.any():
        return Wedges((1, 1), np.zeros(0, np.intp))
    if not clear.all():
        z, level, wedges = z[clear], level[clear], wedges[clear]
    slopes = z / level
    bins = (np.arctan(slopes) * math.degrees(1 / ELEVATION_BIN) + 90 / ELEVATION_BIN).astype(int)
    bins -= bins.min() - 1  # the first bin stays empty
    wedges = wedges.astype(np.intp)
    ranks = np.cumsum(np.bincount(wedges) > 0) - 1
    shape = (int(ranks[-1]) + 1, int(bins.max()) + 1)
    return Wedges(shape, ranks[wedges] * shape[1] + bins)


@compiled
def _hash_rows(
    rows: np.ndarray, figures: np.ndarray, keys: np.ndarray, wedges: np.ndarray
) -> tuple[int, int]:
    """Fill in each row's key and wedge. Count all the returns, and those within reach."""
    metres, squared_reach = figures[0], figures[1]
    cells = np.float32(CELLS_PER_METRE)
    off_grid = np.float32(0.37)  # keeps round coordinates and angles away from the borders
    zero = np.float32(0)
    returns = within = np.int32(0)
    for row in range(len(keys)):
        x, y, z = rows[4 * row] * metres, rows[4 * row + 1] * metres, rows[4 * row + 2] * metres
        squared = x * x + y * y + z * z
        near = is_return(squared, squared_reach)
        returns = np.int32(returns + is_return(squared, np.float32(math.inf)))
        within = np.int32(within + near)
        x, y, z = (x if near else zero), (y if near else zero), (z if near else zero)
        key = np.int32(x * cells + off_grid) * 73856093 + np.int32(y * cells + off_grid) * 19349663
        key = np.int32(key + np.int32(z * cells + off_grid) * 83492791)
        key = np.int32(np.int32(key ^ key >> 15) * 0x2C1B3C6D)
        keys[row] = np.int32(key & NOT_DRAWN | (near - 1) & NOT_DRAWN)
        side = y / (abs(x) + abs(y) + np.float32(1e-9)) + np.float32(1)  # 0 to 2, with the azimuth
        wedges[row] = np.int32(side * np.float32(WEDGES_PER_QUADRANT) + off_grid) + 128 * (x < zero)
    return int(returns), int(within)
