"""Labelled clouds as files. Each comes in parts, so that a large one is never copied whole."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...structures import Segmentation
from ...structures.labelled_cloud import as_records
from ..scans.las import LasColumns

PLY_TYPES = dict(float32="float", float64="double", uint8="uchar", uint16="ushort", uint32="uint")
COLORS = ("red", "green", "blue")
LAS_STEP = 0.001  # of the scan's unit; LAS stores coordinates as 32-bit multiples of a step
LAS_WITH_COLOR = 7  # the first point format with both colour and 8 bits for the class
LAS_FULL = 65535  # intensity or colour
UNCLASSIFIED = 1


def write_ply(parts: Iterable[Segmentation], count: int, path: Path) -> None:
    def tabulate(part: Segmentation) -> np.ndarray:
        return as_records(_points(part) | dict(zip(COLORS, part.colors.T)) | _labels(part))

    first, tables = _peek(map(tabulate, parts))
    fields = (f"property {PLY_TYPES[first[name].dtype.name]} {name}" for name in first.dtype.names)
    header = "ply", "format binary_little_endian 1.0", f"element vertex {count}", *fields
    _write_records(path, (*header, "end_header"), tables)


def write_pcd(parts: Iterable[Segmentation], count: int, path: Path) -> None:
    from pypcd4 import Encoding, MetaData

    first, tables = _peek(as_records(_points(part) | part.cloud_fields()) for part in parts)
    names = first.dtype.names
    types = [first[name].dtype for name in names]
    fields: dict = dict(size=[t.itemsize for t in types], type=[t.kind.upper() for t in types])
    fields.update(fields=names, count=[1] * len(names), points=count, width=count)
    header = MetaData(**fields, data=Encoding.BINARY).compose_header()
    _write_records(path, header.splitlines(), tables)


def write_laz(parts: Iterable[Segmentation], count: int, path: Path, crs: Any = None) -> None:
    """Write a compressed LAS file. A LAS input keeps its header, its CRS and all its fields."""
    import laspy

    first, parts = _peek(iter(parts))
    added = _labels(first)
    with ExitStack() as stack:
        columns, reader = first.scan.columns, None
        if isinstance(columns, LasColumns):
            reader = stack.enter_context(laspy.open(columns.path))
            header = deepcopy(reader.header)
            moved = _make_room(header, columns, added)
        else:
            header = laspy.LasHeader(point_format=LAS_WITH_COLOR, version="1.4")
            header.global_encoding.wkt = True  # required from point format 6 up, even with no CRS
            header.scales, header.offsets = np.full(3, LAS_STEP), np.array(first.scan.origin)
            if crs:
                header.add_crs(crs)
        header.add_extra_dims([laspy.ExtraBytesParams(name, added[name].dtype) for name in added])
        codes = np.array([*first.taxonomy.asprs_codes(), UNCLASSIFIED], np.uint8)
        if codes.max() > header.point_format.dimension_by_name("classification").max:
            raise InputError(
                f"{first.scan.source}: its point format cannot hold the ASPRS code {codes.max()}; "
                "convert it to LAS 1.4's format 6, or give another --format"
            )
        file = stack.enter_context(path.open("wb"))
        writer = stack.enter_context(laspy.LasWriter(file, header, do_compress=True))
        for part in parts:
            rows = laspy.ScaleAwarePointRecord.zeros(len(part.labels), header=header)
            if reader:
                _copy_fields(reader.read_points(len(rows)), rows, moved)
            else:
                _fill_points(part, rows)
            for name, values in dict(_labels(part), classification=codes[part.labels]).items():
                rows[name] = values
            writer.write_points(rows)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)


def _make_room(header: Any, columns: LasColumns, added: Iterable[str]) -> dict[str, str]:
    """Give the input's fields that we need the names `input_<name>`. Returns the new names."""
    import laspy

    for records in filter(None, (header.vlrs, header.evlrs)):  # COPC indexes the file's own bytes
        records[:] = [record for record in records if record.user_id != "copc"]
    taken = [name for name in added if name in columns]
    is_classified = "classification" in columns and columns["classification"].max() > UNCLASSIFIED
    moved = {name: f"input_{name}" for name in taken + ["classification"] * int(is_classified)}
    moved = {old: new for old, new in moved.items() if new not in columns}  # the earliest stays
    header.remove_extra_dims(taken)
    header.add_extra_dims([laspy.ExtraBytesParams(moved[n], columns[n].dtype) for n in moved])
    return moved


def _copy_fields(source: Any, rows: Any, moved: dict[str, str]) -> None:
    for name in source.array.dtype.names:  # as stored, so that nothing is rounded again
        if name in rows.array.dtype.names and source.array[name].dtype == rows.array[name].dtype:
            rows.array[name] = source.array[name]
    for old, new in moved.items():
        rows[new] = np.asarray(source[old])


def _fill_points(part: Segmentation, rows: Any) -> None:
    points = part.scan.points.astype(np.float64)
    storable = (np.abs(points[:, :3]) < np.iinfo(np.int32).max * LAS_STEP).all(axis=1)
    xyz = np.where(storable[:, None], points[:, :3], 0)  # zeros: no return
    rows.X, rows.Y, rows.Z = np.rint(xyz / LAS_STEP).T
    # Whole numbers stay as they are. Others are stretched so that full intensity fills 16 bits.
    values, full = np.where(np.isfinite(points[:, 3]), points[:, 3], 0), part.sensor.intensity_scale
    if (values != values.round()).any() or values.max(initial=0) > LAS_FULL:
        values = values * (LAS_FULL / full if full else 0)
    rows.intensity = values.round().clip(0, LAS_FULL).astype(np.uint16)
    rows.red, rows.green, rows.blue = part.colors.T.astype(np.uint16) * (LAS_FULL // 255)
    rows.return_number = rows.number_of_returns = np.ones(len(points), np.uint8)


def _points(part: Segmentation) -> dict[str, np.ndarray]:
    return dict(zip("xyz", part.scan.xyz.T), intensity=part.scan.points[:, 3])


def _labels(part: Segmentation) -> dict[str, np.ndarray]:
    return dict(label=part.raw_ids, confidence=part.confidence, **part.instance_field())


def _peek(items: Iterator[Any]) -> tuple[Any, Iterator[Any]]:
    return (first := next(items)), chain([first], items)


def _write_records(path: Path, header: Iterable[str], tables: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file:
        file.write("".join(f"{line}\n" for line in header).encode())
        file.writelines(table.tobytes() for table in tables)


CLOUDS = dict(ply=write_ply, pcd=write_pcd, laz=write_laz)  # the formats that editors open
