"""Headerless scans: rows of float32, or packed records whose fields the user states.

A file's name does not give its number of columns, so that is found from the values. Their sign,
size and being whole numbers repeat with some period. The width is the smallest divisor of that
period at which every row starts with the same kind of x and y.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...structures.columns import name_columns
from ...structures.record_layout import column_names, record_type, unpacked
from ...structures.scan import Scan, check_size

STRIDE = 55_440  # values from one sampled block to the next: whole rows at each width tried
WIDTHS = [width for width in range(3, 25) if STRIDE % width == 0]
MAX_BLOCKS = 16
SAMPLE_VALUES = 24_000
SAMPLE_ROWS = 1000
COST_OF_A_COLUMN = 6  # twice the variance that a column explains by chance, in three traits
LEAST_EVIDENCE = 15
UNLIKE = 0.5  # above this `_difference`, two sets of rows are not both points
SIGNED = 0.15  # a column with this share of negative values differs from one with none
REMEDY = "state its `columns` in a sensor file, or save it as .npy or .pcd"
PACKED = (
    "state a record's fields and types in a sensor file, as in `columns: [x, y, z, intensity, "
    "ring: uint16, time: float64]`, or save it as .npy or .pcd"
)
COORDINATES = (1e-4, 1e4)  # the magnitudes of nearly all non-zero coordinates
ALIKE = 0.35  # half the least contrast between x, y and z that real scans show
CLEAR_PERIOD = 0.1  # evidence for each value; a column of intensities alone gives more


def read_raw(path: Path, columns: Sequence[str] | None) -> Scan:
    """Rows of float32: KITTI's four columns, nuScenes' five, Waymo's six, or any others."""
    size = path.stat().st_size
    if size < 12:
        raise InputError(f"{path}: {size} bytes hold no point; copy or record it again")
    if columns and (record := record_type(columns)):
        return _read_records(path, record, columns)
    values = np.memmap(path, "<f4", "r", shape=size // 4).view(np.ndarray)
    blocks = _sample(values)
    evident = _width(blocks)
    usual = 5 if path.name.lower().endswith(".pcd.bin") else 4
    width = len(columns) if columns else evident or usual
    if _is_absurd(_rows(blocks, width)[:, :3]) or _is_packed(values, evident or width):
        raise InputError(f"{path}: the values are not float32 coordinates in rows; {PACKED}")
    if _is_by_column(values, width):
        raise InputError(
            f"{path}: holds all x, then all y, and so on, and not rows of float32; transpose it"
        )
    if evident and evident % width and width % evident:
        raise InputError(
            f"{path}: its values repeat every {evident} columns, and the sensor's `columns` "
            f"names {width}; name each column there, or remove that line"
        )
    if size % (4 * width):
        raise InputError(
            f"{path}: truncated: {size:,} bytes are not a whole number of "
            f"{width}-column float32 rows; copy it again, or {REMEDY}"
        )
    check_size(len(values) // width, path)
    scan = Scan.from_array(values.reshape(-1, width), str(path), columns)
    if evident and evident != width:
        note = f"read as the {width} stated columns, though its values look like {evident}"
        return replace(scan, notes=(note,))
    if not columns and width > 5 and not scan.notes:
        note = f"by its values, the file has {width} columns, and the fourth is taken for intensity"
        return replace(scan, notes=(f"{note}; a sensor file can state `columns`",))
    return scan


def _read_records(path: Path, record: np.dtype, columns: Sequence[str]) -> Scan:
    size = path.stat().st_size
    if size % record.itemsize:
        raise InputError(
            f"{path}: {size:,} bytes are not a whole number of the {record.itemsize}-byte records "
            "that the sensor's `columns` describe; correct those, or copy the file again"
        )
    check_size(size // record.itemsize, path)
    rows = np.memmap(path, record, "r")
    names = name_columns(np.empty((0, len(columns))), column_names(columns), str(path))
    fields = {name: unpacked(rows[f"f{n}"], columns[n]) for n, name in enumerate(names)}
    scan = Scan.from_fields(fields, str(path))
    if _is_absurd(scan.points[:, :3]):
        raise InputError(
            f"{path}: read as the sensor's `columns` describe it, its x, y and z are no "
            "coordinates; check each field's type, and add `_: uint8` for each byte of padding"
        )
    return scan


def _sample(values: np.ndarray) -> np.ndarray:
    """(B, L) runs of values from all over the file, each starting a row; zero if not finite."""
    count = max(len(values) // STRIDE, 1)
    blocks = values[: count * STRIDE].reshape(count, -1)[:: -(-count // MAX_BLOCKS)]
    if count > 1:
        blocks = blocks[:, : SAMPLE_VALUES // len(blocks)]
    return np.where(np.isfinite(blocks), blocks, 0)


def _rows(blocks: np.ndarray, width: int) -> np.ndarray:
    return blocks[:, : blocks.shape[1] // width * width].reshape(-1, width)


def _is_absurd(xyz: np.ndarray) -> bool:
    """Whether many values are tiny, as other types' bytes are when read as float32."""
    return bool(np.count_nonzero((xyz != 0) & (np.abs(xyz) < 1e-15)) > 0.05 * xyz.size)


def _is_packed(values: np.ndarray, width: int) -> bool:
    """Whether a second x, y and z start in the middle of each row, out of line with its floats.

    Records of 22 bytes look like rows of 11 floats, and four records of 21 bytes like 21 floats.
    """
    if width < 7 or width % 2 == 0:
        return False
    rows = _rows(values[None], width)
    middles = rows[:: len(rows) // SAMPLE_ROWS + 1].view(np.uint8)[:, 2 * width :][:, :12]
    sizes = np.abs(middles.copy().view("<f4"))
    sizes = sizes[sizes > 0]
    return bool(sizes.size and ((sizes > COORDINATES[0]) & (sizes < COORDINATES[1])).mean() > 0.9)


def _is_by_column(values: np.ndarray, width: int) -> bool:
    """Whether x, y and z look alike in rows of `width`, and differ as stretches of the file."""
    if len(values) < SAMPLE_VALUES or _contrast(_rows(values[None], width)) > ALIKE:
        return False
    blocks = _sample(values)
    if _evidence(blocks)[width] > CLEAR_PERIOD * blocks.size:
        return False
    widths = [each for each in (3, 4, 5, 6) if len(values) % each == 0]
    return any(_contrast(values.reshape(each, -1).T) > 2 * ALIKE for each in widths)


def _contrast(rows: np.ndarray) -> float:
    """Measure how x, y and z differ in their share of negatives and their mean log size."""
    xyz = rows[:: len(rows) // SAMPLE_ROWS + 1, :3]
    xyz = xyz[(np.isfinite(xyz) & (xyz != 0)).all(axis=1)]
    if not len(xyz):
        return 0
    return float(np.ptp((xyz < 0).mean(axis=0)) + np.ptp(np.log(np.abs(xyz)).mean(axis=0)))


def _width(blocks: np.ndarray) -> int | None:
    """The number of columns, or None if the values show no period."""
    evidence = _evidence(blocks)
    width = max(WIDTHS, key=evidence.__getitem__)
    if evidence[width] < LEAST_EVIDENCE:
        return None
    # The period can be several rows: beams that fire in turn give alternate rows their own heights.
    while divisors := [each for each in WIDTHS if each < width and width % each == 0]:
        narrower = max(divisors, key=evidence.__getitem__)
        first, *others = np.split(_rows(blocks, width), width // narrower, axis=1)
        # Files of three columns are rarer than those of six, so they need stronger evidence.
        limit = UNLIKE / 2 if narrower == 3 else UNLIKE
        if any(_difference(first[:, :3], other[:, :3]) > limit for other in others):
            break
        width = narrower
    return width


def _evidence(blocks: np.ndarray) -> dict[int, float]:
    """Score how well each width's columns explain the values' signs, sizes and wholeness."""
    traits = (blocks < 0, np.log(np.abs(blocks).clip(1e-2, 1e3)), blocks == np.rint(blocks))
    folded = np.array([(t.mean(axis=0) - t.mean()) / (t.std() + 1e-6) for t in traits])

    def explained(width: int) -> float:
        rows = folded.shape[1] // width
        if rows < 2:
            return 0
        means = np.einsum("trw->tw", folded[:, : rows * width].reshape(3, rows, width)) / rows
        return float(means.var(axis=1).sum()) * blocks.size

    return {width: explained(width) - COST_OF_A_COLUMN * width for width in WIDTHS}


def _difference(xyz: np.ndarray, other: np.ndarray) -> float:
    """From 0 to 1, how unlike the points of one sweep two sets of (N, 3) rows are.

    All beams look into the same quadrants. Colours, normals, rings and
    times do not, or they are whole numbers, fractions or unit vectors where coordinates are not.
    """
    sets = [rows[rows.any(axis=1)].astype(np.float64) for rows in (xyz, other)]
    if not all(map(len, sets)):
        return float(any(map(len, sets)))
    negatives = np.array([(rows[:, :2] < 0).mean(axis=0) for rows in sets])
    if ((negatives.min(axis=0) == 0) & (negatives.max(axis=0) > SIGNED)).any():
        return 1.0
    first, second = map(_kinds, sets)
    return float(np.abs(first - second).sum() / 2)


def _kinds(xyz: np.ndarray) -> np.ndarray:
    """The share of rows in each quadrant around the sensor, and of three kinds unlike a point."""
    xy = xyz[:, :2]
    quadrant = (xy[:, 0] < 0) + 2 * (xy[:, 1] < 0)
    is_unit = np.abs(np.linalg.norm(xyz, axis=1) - 1) < 0.01
    is_whole = (xy == np.rint(xy)).any(axis=1)
    is_fraction = ((xy >= 0) & (xy <= 1)).all(axis=1)
    kind = np.select([is_unit, is_whole, is_fraction], [4, 5, 6], quadrant)
    return np.bincount(kind, minlength=7) / len(xyz)
