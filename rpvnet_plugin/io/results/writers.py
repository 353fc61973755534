"""One scan's result as a file. The caller makes the write atomic."""

import csv
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...structures import Segmentation
from ...structures.labelled_cloud import as_records
from ...structures.sensor import rotation_matrix
from ...structures.tables import as_cell, read_table
from ..scans.readers import read_scan

PLY_TYPES = {"float32": "float", "uint8": "uchar", "uint16": "ushort", "uint32": "uint"}
CLOUDS = ("ply", "pcd", "laz")  # the formats that editors open
LAS_STEP = 0.001  # of the scan's unit; LAS stores coordinates as 32-bit multiples of a step
LAS_WITH_COLOR = 7  # the first point format with both colour and 8 bits for the class
LAS_FULL = 65535  # intensity or colour
OBJECT_COLUMNS = (
    *("instance", "class", "score", "centre_x", "centre_y", "centre_z"),
    *("length", "width", "height", "yaw", "velocity_x", "velocity_y", "velocity_z"),
)


def _write_label(result: Segmentation, path: Path) -> None:
    raw = result.raw_ids
    if result.instances is not None:  # the benchmarks score poles and trunks as one segment each
        is_movable = result.taxonomy.table(result.taxonomy.movable)[result.labels]
        raw |= (result.instances * is_movable).astype(np.uint32) << 16
    path.write_bytes(raw.astype("<u4", copy=False).data)


def _write_npy(result: Segmentation, path: Path) -> None:
    labels = dict(id=result.raw_ids, label=result.labels.astype("i2"))
    rows = as_records(dict(labels, confidence=result.confidence, **result.instance_field()))
    with path.open("wb") as file:
        np.save(file, rows)


def _write_ply(result: Segmentation, path: Path) -> None:
    colors = dict(zip(("red", "green", "blue"), result.colors.T))
    labels = dict(label=result.raw_ids, confidence=result.confidence, **result.instance_field())
    rows = as_records(_points(result) | colors | labels)
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(rows)}",
        *(f"property {PLY_TYPES[rows[name].dtype.name]} {name}" for name in rows.dtype.names or ()),
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode() + rows.tobytes())


def _write_pcd(result: Segmentation, path: Path) -> None:
    from pypcd4 import PointCloud

    columns = {**_points(result), **result.cloud_fields()}
    types = [column.dtype for column in columns.values()]
    PointCloud.from_points(list(columns.values()), list(columns), types).save(path)


def write_laz(result: Segmentation, path: Path, origin: np.ndarray | float = 0.0) -> None:
    """Write a compressed LAS 1.4 file, with `origin` added to the points."""
    import laspy

    points = result.scan.points.astype(np.float64)
    header = laspy.LasHeader(point_format=LAS_WITH_COLOR, version="1.4")
    header.global_encoding.wkt = True  # required from point format 6 up, even with no CRS
    header.scales, header.offsets = np.full(3, LAS_STEP), np.zeros(3) + origin
    extra = dict(confidence=result.confidence, **result.instance_field())
    header.add_extra_dims([laspy.ExtraBytesParams(name, extra[name].dtype) for name in extra])
    # The ids are stored in one field only, so that an edit cannot leave a stale copy.
    ids = [result.taxonomy.none_id, *(first for first, *_ in result.taxonomy.raw_ids)]
    label_field = "classification" if max(ids) <= np.iinfo(np.uint8).max else "label"
    if label_field == "label":
        header.add_extra_dim(laspy.ExtraBytesParams("label", "u4"))
    cloud = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(points), header=header))
    storable = (np.abs(points[:, :3]) < np.iinfo(np.int32).max * LAS_STEP).all(axis=1)
    xyz = np.where(storable[:, None], points[:, :3], 0)  # zeros: no return
    cloud.x, cloud.y, cloud.z = (xyz + origin).T
    cloud.intensity = _las_intensity(points[:, 3], result.sensor.intensity_scale)
    cloud.red, cloud.green, cloud.blue = result.colors.T.astype(np.uint16) * (LAS_FULL // 255)
    cloud.return_number = cloud.number_of_returns = np.ones(len(points), np.uint8)
    cloud[label_field] = result.raw_ids
    for name, values in extra.items():
        cloud[name] = values
    with path.open("wb") as file:
        cloud.write(file, do_compress=True)


def _las_intensity(values: np.ndarray, full: float) -> np.ndarray:
    """Whole numbers stay as they are. Others are stretched so that `full` fills the 16 bits."""
    values = np.where(np.isfinite(values), values, 0)
    if (values != values.round()).any() or values.max(initial=0) > LAS_FULL:
        values = values * (LAS_FULL / full if full else 0)
    return values.round().clip(0, LAS_FULL).astype(np.uint16)


def _write_png(result: Segmentation, path: Path) -> None:
    from .pictures import draw_scan

    draw_scan(path, result.points, result.labels, result.taxonomy, _outlines(result))


def _outlines(result: Segmentation) -> list[np.ndarray]:
    """The (4, 2) corners of each movable object from above, in the frame of `result.points`."""
    turn = rotation_matrix(result.sensor.rotation)[:2]
    shown = (each for each in result.objects if each.name not in result.taxonomy.fixed)
    return [each.corners[:4] @ turn.T for each in shown]


def write_objects(result: Segmentation, path: Path) -> None:
    """A row for each object. No column is called x, so that nothing takes the table for a scan."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(OBJECT_COLUMNS)
        for each in result.objects:
            figures = (each.score, *each.box.tolist(), *each.velocity.tolist())
            cells = ("" if math.isnan(figure) else f"{figure:.3f}" for figure in figures)
            table.writerow([each.id, as_cell(each.name), *cells])


class ListedObject(NamedTuple):
    """The part of a `FoundObject` that its table holds."""

    id: int
    name: str
    score: float
    box: np.ndarray
    velocity: np.ndarray


def read_objects(path: Path) -> list[ListedObject]:
    objects = []
    for _, row in read_table(path, dict(zip(OBJECT_COLUMNS, OBJECT_COLUMNS)), {*OBJECT_COLUMNS}):
        figures = np.array([row.get(name, "nan") for name in OBJECT_COLUMNS[2:]], float)
        score, box, velocity = figures[0], figures[1:8], figures[8:]
        objects.append(ListedObject(int(row["instance"]), row["class"], score, box, velocity))
    return objects


def read_confidence(labels: Path) -> np.ndarray | None:
    """Read the (N,) confidences in a result of any format beside `labels`, if there is one."""
    for path in filter(Path.is_file, (labels.with_suffix(f".{s}") for s in ("npy", *CLOUDS))):
        if path.suffix != ".npy":
            return read_scan(path).column("confidence")
        if "confidence" in ((rows := np.load(path)).dtype.names or ()):
            return rows["confidence"]
    return None


def check_formats(formats: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the formats as suffixes, each once and in its order."""
    chosen = list(dict.fromkeys(part.strip(" .").lower() for part in formats))
    if not set(chosen) <= set(known):
        raise InputError(f"--format is '{','.join(formats)}'; give any of {','.join(known)}")
    return chosen


def _points(result: Segmentation) -> dict[str, np.ndarray]:
    return dict(zip(("x", "y", "z", "intensity"), result.scan.points.T))


WRITERS: dict[str, Callable[[Segmentation, Path], None]] = {
    "label": _write_label,
    "npy": _write_npy,
    "ply": _write_ply,
    "pcd": _write_pcd,
    "laz": write_laz,
    "png": _write_png,
}
