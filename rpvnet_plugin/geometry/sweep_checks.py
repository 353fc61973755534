"""Telling one sweep in metres around its sensor from a merged cloud, and refusing the rest."""

import numpy as np

from ..errors import InputError
from ..structures import Scan
from .returns import has_return
from .sample import Sample, quantiles, thin_evenly
from .voxel_table import VoxelTable

TINY = 0.3  # metres; no scene fits within this
USUAL_MEDIAN, FARTHEST_MEDIAN = 40.0, 100.0  # metres; a sweep thins out with distance
LARGE_SWEEP, LARGEST_SWEEP = 270_000, 600_000  # returns; 128 x 2,048 with one echo, and with two
FINE, COARSE = 0.2, 0.8  # metres; a line has 4 fine voxels in each coarse one, and a surface 16
SOLID = 7.0  # real outdoor sweeps have 2.4 to 6.4, and ten merged ones 7.5 or more
MOST_FINE = 80_000  # voxels of a large sweep; those of 64 beams have up to 50,000
OFF_CENTRE = 10.0  # metres; a sweep's middle lies nearer its origin
WIDEST_CONE = 130.0  # degrees
EVEN_FILL = 0.25  # of a cone's angle, taken by the middle half of its points; evenly filled is 0.5
ENOUGH = 512  # points, for medians
TO_SENSOR_FRAME = (
    "move each sweep into the frame of the sensor that recorded it, or, to label a sparse "
    "merged cloud, give --sensor merged"
)


def is_merged(scan: Scan, sample: Sample, metres: float, described: bool) -> bool:
    """Whether it has more or fuller surfaces than a sweep, and is large or lies off its origin."""
    count = sample.within_reach + sample.beyond_reach
    is_near = len(sample) > 0 and sample.within_reach > sample.beyond_reach and not any(scan.origin)
    is_around = is_near and not _unlike_a_sweep(sample, USUAL_MEDIAN)
    if is_around and (described or count <= LARGE_SWEEP):
        return False
    points, tables = thin_evenly(scan.points, 2 * LARGEST_SWEEP), []
    check_not_degrees(scan, points)
    for size in (FINE, COARSE):
        tables.append(table := VoxelTable(size / metres, 0))
        table.rows(points, np.eye(4), np.zeros(len(points), bool))
    fine, coarse = (table.count for table in tables)
    is_full = count > LARGEST_SWEEP or fine >= SOLID * coarse > 0
    return is_full and (fine > MOST_FINE or not is_around)


def check_not_degrees(scan: Scan, points: np.ndarray) -> None:
    """Refuse the scan if its (M, 4) returns form a needle, as longitudes and latitudes do."""
    if len(points) >= ENOUGH and np.ptp(points[:, :2], axis=0).max() < 0.1 < np.ptp(points[:, 2]):
        raise InputError(f"{scan.source}: x and y look like degrees; reproject it, such as to UTM")


def check_lengths(scan: Scan, sample: Sample, metres: float) -> None:
    """Refuse coordinates that are far too small or too large to be a sweep's."""
    if any(scan.origin) or sample.beyond_reach > 2 * sample.within_reach:
        xyz = scan.xyz[has_return(scan.points)].T * np.float32(metres)
    elif np.count_nonzero(sample.ranges < TINY) > 0.9 * len(sample):
        raise InputError(
            f"{scan.source}: nearly all points lie within {TINY} m of the origin; "
            "x, y and z must come first, in metres"
        )
    else:
        return
    middle, spread = _middle(xyz)
    if (distance := float(np.linalg.norm(middle))) > 3 * spread:
        raise InputError(f"{scan.source}: {_off_centre(distance)}; {TO_SENSOR_FRAME}")
    unit, name = ("mm", "millimetres") if spread > 2400 else ("cm", "centimetres")
    raise InputError(
        f"{scan.source}: a typical point lies {spread:,.0f} units from the middle, which suggests "
        f"{name} or a sparse merged map. Pass --sensor a file that says `unit: {unit}`, or "
        "`--sensor merged`"
    )


def check_origin(scan: Scan, sample: Sample, described: bool) -> tuple[str, ...]:
    """Refuse a map, or a sweep in a map's frame. With a `described` sensor it is only a note."""
    fault = _unlike_a_sweep(sample)
    if fault and not described:
        raise InputError(
            f"{scan.source}: {fault}; {TO_SENSOR_FRAME}. "
            "If it is a sweep in that frame, describe the sensor and its `unit` with --sensor"
        )
    if fault := fault or _unlike_a_sweep(sample, USUAL_MEDIAN):  # as a roadside sensor's is too
        return (f"{fault}; it is labelled as a sweep, unless you give --sensor merged",)
    return ()


def _unlike_a_sweep(sample: Sample, farthest: float = FARTHEST_MEDIAN) -> str | None:
    xyz = sample.xyz[:, :ENOUGH]
    (typical,) = quantiles(sample.ranges[:ENOUGH], 0.5)
    if typical < OFF_CENTRE:
        return None
    middle, spread = _middle(xyz)
    distance = float(np.linalg.norm(middle))
    if distance > OFF_CENTRE:
        x, y = xyz[:2]
        ahead, aside = middle[0] * x + middle[1] * y, middle[0] * y - middle[1] * x
        if _fills_a_cone(np.degrees(np.arctan2(aside, ahead))):
            return None
        surrounded = np.count_nonzero(ahead < 0) > 0.03 * len(ahead)
        if distance > (spread if surrounded else max(1.5 * OFF_CENTRE, 2.5 * spread)):
            return _off_centre(distance)
    if typical > farthest:
        return f"half the points lie over {typical:.0f} m away, as in a merged map"
    return None


def _fills_a_cone(azimuths: np.ndarray) -> bool:
    """A narrow sensor fills its field out to the edges; a cloud seen from outside tails off."""
    first, lower, upper, last = quantiles(azimuths, 0.01, 0.25, 0.75, 0.99)
    return last - first < WIDEST_CONE and upper - lower > EVEN_FILL * (last - first)


def _middle(xyz: np.ndarray) -> tuple[np.ndarray, float]:
    """The median of (3, M) points, and a typical point's distance from it."""
    half = xyz.shape[1] // 2
    middle = np.partition(xyz, half)[:, half].astype(float)
    (spread,) = quantiles(np.linalg.norm(xyz - middle[:, None], axis=0), 0.5)
    return middle, spread


def _off_centre(distance: float) -> str:
    return f"the points gather {distance:,.0f} m from the origin, as in map coordinates"
