"""A scan's labels: from a file of ids, from a field of its own, or from an edited copy of it."""

import json
import re
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry.neighbours import k_nearest
from ...geometry.returns import has_return
from ...geometry.sample import find_middle
from ...structures import Scan, Taxonomy
from ...structures.columns import label_column, whole_numbers
from .readers import is_scan_file, read_scan, reading

NO_LABEL = 0xFFFF  # the raw id -1
UNCLASSIFIED = 1  # LAS's class for points that nobody has classified
SAME_PLACE = 1e-3  # as a share of the cloud's typical radius; more than any format's rounding
MIN_MATCHED = 0.9  # the share of the smaller cloud's points that must be found in the other
MOST_JSON_BYTES = 1 << 28
INTEGERS = {1: "u1", 2: "<u2", 4: "<u4", 8: "<i8"}  # by the bytes for each point


def labels_of(path: Path, scan: Scan, field: str | None, taxonomy: Taxonomy) -> np.ndarray | None:
    """The (N,) raw ids of `scan`, from a label file or a cloud. None if that holds no labels.

    Args:
        field: The name of a cloud's field, or the number of an array's column, from 1.
    """
    if path == Path(scan.source):
        return field_labels(scan, field)
    if not path.stat().st_size:  # a labelling tool created it, and nobody has labelled yet
        return None
    if path.suffix.lower() == ".json":
        return _read_annotations(path, len(scan), taxonomy)
    if path.suffix.lower() == ".bin" or not is_scan_file(path):
        return read_labels(path, len(scan), field)
    cloud = read_scan(path)
    labels = field_labels(cloud, field)
    if labels is None and not np.array_equal(cloud.xyz, scan.xyz, True):
        raise InputError(
            f"{path} has no labels, and other rows than {scan.source} of the same name; "
            "export it again with its field `label`, or move it away"
        )
    return None if labels is None else match_by_position(labels, cloud, scan)


def read_labels(
    path: str | Path, num_points: int, column: str | None = None, width: int | None = None
) -> np.ndarray:
    """The (N,) raw ids of an array, a text file or a raw file. Bits 16 and up are the instance.

    A raw file has `width` bytes for each point; by default, as many as its size gives.
    """
    path = Path(path)
    with reading(path):
        if path.suffix.lower() == ".npy":
            values = np.lib.format.open_memmap(path, "r")
            values = values["id"] if values.dtype.names else values
        elif path.suffix.lower() in (".txt", ".csv", ".labels"):
            values = np.loadtxt(path, encoding="utf-8-sig", ndmin=1, max_rows=num_points + 1)
        else:
            values = _read_raw(path, num_points, width, column)
    if values.ndim == 2 and len(values) == num_points and values.shape[1] > 1:
        if str(column) not in map(str, range(1, values.shape[1] + 1)):
            raise InputError(
                f"{path} has {values.shape[1]} columns, such as {values[0].tolist()}; give `rpvnet "
                f"index` the class's number, as in --label-field {values.shape[1]} for the last"
            )
        values = values[:, int(str(column)) - 1]
    if values.size != num_points:
        raise InputError(f"{path} holds {values.size:,} values; its scan needs {num_points:,}")
    return whole_numbers(values.ravel(), str(path))


def is_annotation_file(path: Path) -> bool:
    """Whether it is JSON with the classes of points, as Supervisely or Segments.ai exports it."""
    is_json = path.suffix.lower() == ".json" and path.stat().st_size < MOST_JSON_BYTES
    return is_json and bool(re.search(b'"point_(annotations|cloud)"', path.read_bytes()))


def _read_annotations(path: Path, num_points: int, taxonomy: Taxonomy) -> np.ndarray:
    raw = np.full(num_points, NO_LABEL, np.uint32)
    ids = {name.lower(): each[0] for name, each in zip(taxonomy.names, taxonomy.raw_ids)}
    try:
        content = json.loads(path.read_bytes())
        if "point_annotations" in content:
            classes = {each["id"]: each["category_id"] for each in content["annotations"]}
            raw[:] = [classes.get(each, NO_LABEL) for each in content["point_annotations"]]
        else:
            names = {each["key"]: each["classTitle"].lower() for each in content.get("objects", ())}
            for each in (
                f for f in content.get("figures", ()) if f["geometryType"] == "point_cloud"
            ):
                raw[each["geometry"]["indices"]] = ids[names[each["objectKey"]]]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} does not fit the scan's {num_points:,} points and the classes "
            f"'{taxonomy.name}' ({error!r}); check --classes, or export it again"
        ) from None
    return raw


def _read_raw(path: Path, num_points: int, width: int | None, column: str | None) -> np.ndarray:
    size = path.stat().st_size
    has_pairs = not width and size == 8 * num_points  # Pointcept 1.5.1's instance and class
    if has_pairs and str(column).isdecimal():
        return np.fromfile(path, "<i4").reshape(-1, 2)
    found = width or size // max(num_points, 1)
    if found in INTEGERS and size == found * num_points:
        values = np.fromfile(path, INTEGERS[found])
        if width or found == 4 or _is_plausible_width(values):
            return _as_floats(values) if found >= 4 else values
    raise InputError(
        f"{path} holds {size / (width or 4):.12g} labels but its scan has {num_points} points; "
        "the file is cut short or belongs to another scan, so fetch or make it again"
        + ". If it has two for each point, give `rpvnet index` --label-field 2"
        * has_pairs
    )


def _is_plausible_width(values: np.ndarray) -> bool:
    """False for 32-bit ids of another scan, whose file has this size only by chance."""
    if values.itemsize == 8:
        return not (_as_floats(values) >= 1 << 32).any()
    return len(values) < 2 or bool(values[1::2].any()) or not values.any()


def _as_floats(values: np.ndarray) -> np.ndarray:
    """Read the bits as floats if each is then 0 or at least 1. Real instance ids are far lower."""
    bits, one = values.view(f"<u{values.itemsize}"), np.ones(1, f"<f{values.itemsize}")
    is_float = not ((bits > 0) & (bits < one.view(bits.dtype))).any()
    return values.view(one.dtype) if is_float else values


def field_labels(cloud: Scan, field: str | None = None) -> np.ndarray | None:
    """A cloud's own (N,) raw ids; None if it has no such field, or one that nobody filled in."""
    if field and cloud.column(field) is cloud.columns.get(cloud.intensity_field or "", ...):
        raise InputError(
            f"{cloud.source}: '{field}' cannot be both the class and the intensity; name it "
            "`label`, in the file or in a sensor file's `columns`"
        )
    labels = label_column(cloud.columns, cloud.source, field)
    if labels is None or not labels.any():
        return None
    is_las = cloud.column("classification") is not None
    return None if is_las and (labels == UNCLASSIFIED).all() else labels


def match_by_position(labels: np.ndarray, cloud: Scan, scan: Scan) -> np.ndarray:
    """The `labels` of `cloud`, for the rows of the `scan` of which it is a copy.

    An editor may have reordered, rounded or deleted its rows. Deleted rows get `NO_LABEL`.
    """
    theirs, ours = (np.flatnonzero(has_return(each.points)) for each in (cloud, scan))
    found = np.full(len(scan), NO_LABEL, np.uint32)
    if not len(theirs):
        return found
    xyz = cloud.points[theirs, :3] + np.subtract(cloud.origin, scan.origin).astype(np.float32)
    reach = SAME_PLACE * np.median(np.linalg.norm(xyz - find_middle(xyz).astype("f4"), axis=1))
    if len(cloud) == len(scan) and np.allclose(xyz, scan.points[theirs, :3], 0, reach / 10):
        return labels
    distances, nearest = map(np.ravel, k_nearest(scan.points[ours, :3], xyz, 1, reach))
    matched = np.isfinite(distances)
    if matched.sum() < MIN_MATCHED * min(len(theirs), len(ours)):
        raise InputError(
            f"only {matched.sum():,} of the {len(theirs):,} points of {cloud.source} are in "
            f"{scan.source}; export it without moving or scaling it, or move it away"
        )
    found[ours[matched]] = labels[theirs[nearest[matched]]]
    return found
