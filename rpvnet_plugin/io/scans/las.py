"""LAS and LAZ files of any size, through laspy."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...structures.limits import check_bytes
from ...structures.scan import CHUNK, MAX_MERGED_POINTS, Scan, check_count, check_size
from ...structures.sensor import METRES

LAS_COUNTS = struct.Struct("<25xB70xII131xQI")  # the fields that `_check_las_records` names
LAS_RECORD = 54  # bytes in the shortest variable-length record


class LasColumns(Mapping[str, np.ndarray]):
    """A file's fields. Those of a large one are read only when they are asked for."""

    def __init__(self, path: Path, columns: Mapping[str, np.ndarray | None]) -> None:
        self.path, self._columns = path, dict(columns)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, name: str) -> np.ndarray:
        import laspy

        if (column := self._columns[name]) is None:
            with laspy.open(self.path) as file:
                parts = [np.array(part[name]) for part in file.chunk_iterator(CHUNK)]
            column = self._columns[name] = np.concatenate(parts)
        return column


def read_las(path: Path, columns: Sequence[str] | None) -> Scan:
    import laspy

    _check_las_records(path)
    with laspy.open(path) as file:
        declared, layout = file.header.point_count, file.header.point_format
        check_size(declared, path, MAX_MERGED_POINTS)
        check_bytes(min(declared, CHUNK) * layout.size, path)
        unit, first = _find_unit(file.header, path), file.read_points(CHUNK)
        # Every LAS has a dozen fields of survey data; those that nobody filled are left out.
        standard = list(layout.standard_dimension_names)[4:]  # after X, Y, Z and intensity
        filled = [name for name in standard if declared > CHUNK or np.any(first[name])]
        names = ["x", "y", "z", "intensity", *filled, *layout.extra_dimension_names]
        scan = Scan.from_fields({name: first[name] for name in names}, str(path))
        if declared > CHUNK:
            scan = _read_rest(file, scan)
    check_count(len(scan), declared, path)
    return replace(scan, columns=LasColumns(path, scan.columns), unit=unit)


def _read_rest(file: Any, first: Scan) -> Scan:
    """Read the points and classification of all chunks. The other fields stay in the file."""
    declared, count = file.header.point_count, len(first)
    points, codes = np.empty((declared, 4), np.float32), np.empty(declared, np.uint8)
    points[:count], codes[:count] = first.points, first.columns["classification"]
    for part in file.chunk_iterator(CHUNK):
        rows = slice(count, count := count + len(part))
        codes[rows] = part.classification
        for axis, name in enumerate([*"xyz", first.intensity_field]):
            points[rows, axis] = np.asarray(part[name]) - (*first.origin, 0)[axis]
    columns: dict = dict.fromkeys(first.columns) | dict(classification=codes)
    return replace(first, points=points[:count], columns=columns)


def check_crs(crs: Any, source: object, units: Sequence[str] = tuple(METRES)) -> str:
    """Return which of `units` all axes of a `pyproj.CRS` have. Refuse one that is no flat map."""
    for unit in units if not (crs.is_geographic or crs.is_geocentric) else ():
        factors = [axis.unit_conversion_factor for axis in crs.axis_info]
        if np.allclose(factors, METRES[unit], rtol=1e-5) and "Pseudo-Mercator" not in crs.name:
            return unit
    names = " and ".join(dict.fromkeys(axis.unit_name for axis in crs.axis_info))
    raise InputError(
        f"{source}: the CRS '{crs.name}' ({names}) is no level map at true scale in "
        f"{' or '.join(units)}; reproject it, such as to its UTM zone with PDAL"
    )


def _find_unit(header: Any, path: Path) -> str:
    crs = None
    if any(record.user_id == "LASF_Projection" for record in (*header.vlrs, *(header.evlrs or ()))):
        with suppress(RuntimeError):  # pyproj's error, for a CRS that it does not know
            crs = header.parse_crs()
    return check_crs(crs, path, ("m", "ft")) if crs else "m"


def _check_las_records(path: Path) -> None:
    """laspy reads as many variable-length records as are declared, even past the file's end."""
    with path.open("rb") as file:
        header = file.read(LAS_COUNTS.size).ljust(LAS_COUNTS.size, b"\0")
    minor_version, points_start, count, extended_start, extended = LAS_COUNTS.unpack(header)
    size = path.stat().st_size
    room_after = max(size - extended_start, 0)
    if count * LAS_RECORD > min(points_start, size) or (
        minor_version >= 4 and extended * LAS_RECORD > room_after
    ):
        raise ValueError("its header declares more records than it has room for")
