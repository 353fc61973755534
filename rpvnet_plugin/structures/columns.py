"""What a cloud's columns mean: the intensity, the labels, and those without a name."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..errors import InputError

Columns = Mapping[str, np.ndarray]

# Best first. Ouster's `reflectivity` is calibrated, and its `intensity` is a photon count.
INTENSITY_NAMES = (
    *("reflectivity", "intensity", "intensities", "i", "remission", "remissions"),
    *("reflectance", "reflection", "signal"),
)
SAMPLE_ROWS = 2048  # enough to tell what an unnamed column is
FEWEST_ROWS = 32  # fewer are no evidence
PACKED_COLOURS = {"red": 16, "green": 8, "blue": 0}  # the lowest bit of each in PCL's `rgb`
AGE = "age"  # the last channel of a model of several sweeps: seconds before the newest one
BUILT_IN = ("x", "y", "z", "intensity", "depth", "log_depth", AGE)

# CloudCompare writes `scalar_label` and `//X`, ParaView `Points:0`, and people `x (m)`.
_DECORATION = re.compile(r"^(scalar_+|[/#\s]+)|(_m|\s*[(\[]m[)\]])?\s*$")
_PARAVIEW = {
    f"points{mark}{n}": axis for mark in (":", "_", "_m_xyz:") for n, axis in enumerate("xyz")
}


def plain_name(name: str) -> str:
    """A column's name in lower case, without what exporters add to it."""
    plain = _DECORATION.sub("", name.lower())
    return _PARAVIEW.get(plain, plain)


def named(names: Iterable[str], *wanted: str) -> list[str]:
    """Those of `names` whose plain name is wanted, in the order of `wanted`."""
    plain = {name: plain_name(name) for name in names}
    return [name for want in wanted for name in plain if plain[name] == want]


def has_xyz(names: Iterable[str]) -> bool:
    """Whether x, y and z are all among the names."""
    return {"x", "y", "z"} <= set(map(plain_name, names))


def intensity_column(columns: Columns) -> str | None:
    """The best-named intensity. Drivers fill unused fields with a constant, so those come last."""
    found = named(columns, *INTENSITY_NAMES)
    if len(found) > 1:
        found = [name for name in found if _varies(columns[name])] or found
    return found[0] if found else None


def _varies(column: np.ndarray) -> bool:
    if column.dtype.kind not in "fiu" or not column.size:
        return False
    return bool(np.fmin.reduce(column, None) < np.fmax.reduce(column, None))


def label_column(columns: Columns, source: str, name: str | None = None) -> np.ndarray | None:
    """(N,) uint32 raw ids, or None. Two label fields must agree: one may have been edited."""
    found = named(columns, plain_name(name or "label"))
    if not (found or name):
        found = named(columns, "classification")
    # Every LAS has a classification; it is all zero until somebody fills it.
    found = [each for each in found if plain_name(each) == "label" or columns[each].any()]
    if not found:
        return None
    ids = whole_numbers(columns[found[0]], f"{source}: field '{found[0]}'")
    for other in found[1:]:
        differs = ids != whole_numbers(columns[other], f"{source}: field '{other}'")
        if differs.any():
            raise InputError(
                f"{source}: fields '{found[0]}' and '{other}' disagree on {differs.sum():,} "
                "points; delete the one that you did not edit"
            )
    return ids


def whole_numbers(column: np.ndarray, source: str) -> np.ndarray:
    """(N,) uint32 ids. NaN, which an editor gives to points that lack the field, becomes -1."""
    remedy = "give every point a class id, or rename the field"
    if column.ndim != 1 or column.dtype.kind not in "fiub":
        raise InputError(f"{source} is not one number for each point; {remedy}")
    if column.dtype.kind == "f":
        column = np.where(np.isnan(column), -1, column)
        exact = np.abs(column) <= 2.0 ** (np.finfo(column.dtype).nmant + 1)
        if (wrong := ~exact | (column != np.rint(column))).any():
            raise InputError(
                f"{source} holds {column[wrong][0]:g} at point {wrong.argmax():,}, "
                f"which is no exact whole number; {remedy}"
            )
        column = column.astype(np.int64)
    return np.array(column).astype(np.uint32, copy=False)


def channel_names(columns: Sequence[str], sweeps: int) -> tuple[str, ...]:
    """What follows x, y, z and intensity in the points of a model with these settings."""
    if not isinstance(sweeps, int) or sweeps < 1:
        raise InputError(f"sweeps={sweeps!r} reads no scan; give a whole number from 1 up")
    if not isinstance(columns, list | tuple):
        raise InputError(f"columns={columns!r} is no list of names; write one, as in ['ring']")
    names = [_name_and_divisor(column)[0] for column in columns]
    if len({*names, *BUILT_IN}) < len(names) + len(BUILT_IN):
        raise InputError(f"columns={columns!r}; name each once, and none of {', '.join(BUILT_IN)}")
    return (*names, AGE) if sweeps > 1 else tuple(names)


def channel(columns: Columns, wanted: str, source: str) -> np.ndarray:
    """(N,) float32 values of one of a model's `columns`. Those that are not finite become 0."""
    name, divisor = _name_and_divisor(wanted)
    packed = [columns[each] for each in named(columns, "rgb", "rgba")]
    if found := named(columns, plain_name(name)):
        column = columns[found[0]]
    elif name in PACKED_COLOURS and packed and packed[0].itemsize == 4:
        column = packed[0].view(packed[0].dtype.byteorder + "u4") >> PACKED_COLOURS[name] & 255
    else:
        raise InputError(
            f"{source}: the model needs the column '{name}', and the scan has "
            f"{', '.join(columns)}; add or rename it, or name unnamed ones in a sensor's `columns`"
        )
    if column.ndim != 1 or column.dtype.kind not in "fiub":
        raise InputError(f"{source}: field '{name}' must be one number for each point")
    with np.errstate(over="ignore"):
        return np.nan_to_num((column / divisor).astype(np.float32), posinf=0, neginf=0)


def _name_and_divisor(column: str) -> tuple[str, float]:
    match = re.fullmatch(r"\s*(\w[^/]*?)\s*(?:/\s*(\d*\.?\d+(?:e-?\d+)?)\s*)?", str(column))
    if not match or not 0 < float(match[2] or 1) < np.inf:
        raise InputError(f"{column!r} is no column; write a name, or one with a divisor: 'red/255'")
    return match[1], float(match[2] or 1)


def name_columns(rows: np.ndarray, stated: Sequence[str] | None, source: str) -> list[str]:
    """Names for (N, C) rows: as stated, or x, y, z, intensity unless the values differ."""
    width = rows.shape[1]
    if stated is None:
        stated = _evident_names(rows)[:width]
    elif len(stated) != width:
        raise InputError(
            f"{source}: has {width} columns, and the sensor's `columns` names {len(stated)} "
            f"({', '.join(stated)}); name each column there, or remove that line"
        )
    names: list[str] = []
    for index in range(width):
        is_new = index < len(stated) and stated[index] not in ("_", *names)
        names.append(stated[index] if is_new else f"column {index + 1}")
    return names


def _evident_names(rows: np.ndarray) -> list[str]:
    usual = ["x", "y", "z", "intensity"]
    if rows.shape[1] < 5 or rows.dtype.kind not in "fiu":
        return usual
    sample = rows[:: len(rows) // SAMPLE_ROWS + 1]
    sample = sample[np.isfinite(sample).all(axis=1)].astype(np.float64)
    # Range images fill empty pixels with one value, 0 or -1.
    sample = sample[np.ptp(sample[:, :3], axis=1) > 0]
    if len(sample) < FEWEST_ROWS:
        return usual
    if _is_length(sample[:, 0], sample[:, 1:4]):
        return ["range", *usual]
    if _is_length(sample[:, 3], sample[:, :3]):
        return ["x", "y", "z", "range", "intensity"]
    return usual


def _is_length(lengths: np.ndarray, vectors: np.ndarray) -> bool:
    close = np.isclose(lengths, np.linalg.norm(vectors, axis=1), rtol=0.02)
    return bool(close.mean() > 0.95 and vectors.std(axis=0).all())
