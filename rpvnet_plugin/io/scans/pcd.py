"""PCD files, through pypcd4."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ...errors import InputError
from ...geometry.moves import moved
from ...geometry.returns import has_return
from ...geometry.transform_tree import rigid
from ...structures.columns import named
from ...structures.limits import check_bytes, check_fields
from ...structures.scan import MAX_MERGED_POINTS, Scan, check_count, check_size
from .header import read_header
from .viewpoint import seen_from

PAD = "#pad"


def read_pcd(path: Path, columns: Sequence[str] | None) -> Scan:
    """An ASCII, binary or compressed PCD of any version."""
    from pypcd4 import Encoding, PointCloud

    with path.open("rb") as file:
        header = _metadata(read_header(file, "DATA"), path)
        check_size(header.points, path, MAX_MERGED_POINTS)
        check_fields(sum(header.count), path)
        check_bytes(header.points * header.build_dtype().itemsize, path)
        body = file.read()
    if header.data == Encoding.ASCII and header.points:
        # pypcd4 splits at single spaces; PCL takes any white space.
        rows = np.loadtxt(body.decode("latin-1").splitlines(), header.build_dtype(), ndmin=1)
    else:
        _check_body(body, header, path)
        # pypcd4 refuses many headers that PCL writes, so it is given a rewritten one.
        tidy = header.derive(fields=[f"f{n}" for n in range(len(header.fields))]).compose_header()
        cloud: Any = BytesIO(tidy.encode() + body)
        rows = PointCloud.from_fileobj(cloud).pc_data.view(header.build_dtype())
    check_count(len(rows), header.points, path)
    fields = {name: rows[name] for name in rows.dtype.names or () if not name.startswith(PAD)}
    return _in_sensor_frame(Scan.from_fields(fields, str(path)), header.viewpoint)


def read_viewpoint(path: Path) -> np.ndarray:
    """The (4, 4) pose in a PCD's header. Any other file gives the identity."""
    with suppress(OSError, ValueError, KeyError), path.open("rb") as file:
        if path.suffix.lower() == ".pcd":
            return _as_pose(_metadata(read_header(file, "DATA"), path).viewpoint)
    return np.eye(4)


def _as_pose(viewpoint: Sequence[float]) -> np.ndarray:
    x, y, z, qw, *vector = viewpoint
    rotation = scipy.spatial.transform.Rotation.from_quat([*vector, qw]).as_matrix()
    return rigid(rotation, np.array([x, y, z]))


def _check_body(body: bytes, header: Any, path: Path) -> None:
    """Compare the body's size with the declared point count, which pypcd4 does not do."""
    record = header.build_dtype().itemsize
    if header.data.value == "binary":  # PCL pads its files with zeros
        is_padding = not body[header.points * record :].strip(b"\0\r\n")
        size = min(len(body), header.points * record) if is_padding else len(body)
    else:
        size = int.from_bytes(body[4:8], "little") if header.points else 0
    check_count(size // record, header.points, path)


def _metadata(lines: list[list[str]], path: Path) -> Any:
    """pypcd4's `MetaData`, by PCL's rules: COUNT is 1 by default, and 0 drops a field."""
    from pypcd4 import MetaData

    entries = {keyword: words for keyword, *words in lines}
    names = entries.get("FIELDS") or entries.get("COLUMNS") or []
    layout = {"SIZE": ["4"], "TYPE": ["F"], "COUNT": ["1"]}
    layout = {key: entries.get(key, default * len(names)) for key, default in layout.items()}
    for key, words in layout.items():
        if len(words) != len(names):
            raise InputError(
                f"{path}: its header has {len(names)} FIELDS and {len(words)} entries in {key}; "
                "correct that line, or export it again"
            )
    kept = [n for n, count in enumerate(layout["COUNT"]) if int(count)]
    sides = entries.get("POINTS") or entries["WIDTH"] + entries.get("HEIGHT", [])
    points = math.prod(map(int, sides))
    return MetaData.model_validate(
        dict(
            fields=[f"{PAD}{n}" if names[n] in ("_", *names[:n]) else names[n] for n in kept],
            **{key.lower(): [words[n] for n in kept] for key, words in layout.items()},
            points=points,
            width=points,
            viewpoint=entries.get("VIEWPOINT", (0, 0, 0, 1, 0, 0, 0)),
            data=entries["DATA"][0].lower(),
        )
    )


def _in_sensor_frame(scan: Scan, viewpoint: Sequence[float]) -> Scan:
    """Apply VIEWPOINT (x, y, z, qw, qx, qy, qz) if the points are not yet around their sensor."""
    if not any(viewpoint[:3]):
        return scan
    axes = [named(scan.columns, axis)[0] for axis in "xyz"]
    xyz = np.stack([scan.columns[axis] for axis in axes], axis=1).astype(np.float64)
    position = np.array(viewpoint[:3])
    if not seen_from(xyz, position):
        note = "its VIEWPOINT is not applied, because the points do not look as if seen from there"
        return replace(scan, notes=(note,))
    local = moved(xyz - position, _as_pose(viewpoint)[:3, :3].T)
    local = np.where(has_return(xyz)[:, None], local, xyz).astype(np.float32)
    scan = Scan.from_fields({**scan.columns, **dict(zip(axes, local.T))}, scan.source)
    return replace(scan, notes=("the points are moved into the frame of the file's VIEWPOINT",))
