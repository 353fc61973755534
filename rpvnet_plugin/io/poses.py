"""Files of poses and of times, with one on each line."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy

from ..errors import InputError
from ..geometry.transform_tree import RIGID_TOLERANCE, is_rigid
from ..structures.limits import check_bytes
from ..structures.tables import read_lines

POSES, TIMES = "poses.txt", "times.txt"
POSITION, QUATERNION, EULER = ("x", "y", "z"), ("qx", "qy", "qz", "qw"), ("roll", "pitch", "yaw")
MATRIX, SKIP = "matrix", "_"
KNOWN = {"time", "nsec", MATRIX, *POSITION, *QUATERNION, *EULER}
SYNONYMS = {
    **dict.fromkeys(["t", "timestamp", "stamp", "sec", "secs", "gpstime", "frame"], "time"),
    **dict.fromkeys(["nsecs", "nanosec"], "nsec"),
    **dict(tx="x", ty="y", tz="z", px="x", py="y", pz="z"),
}
# The columns of a file without a header, by their number.
USUAL = {8: ("time", *POSITION, *QUATERNION), 12: (MATRIX,), 16: (MATRIX,)}
USUAL |= {13: ("time", MATRIX), 17: ("time", MATRIX)}
REMEDY = "name its columns, as in --pose-columns time,x,y,z,qw,qx,qy,qz"
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class PoseFile:
    path: Path
    poses: np.ndarray  # (T, 4, 4); NaN where a line has no finite pose
    stamps: np.ndarray | None = None  # (T,) times or frame numbers, in the file's own unit


def read_poses(path: Path, columns: Sequence[str] | None = None) -> PoseFile:
    """Read a table of poses by the stated `columns`, or else by its header or its width.

    A `.npy` file holds the matrices alone.
    """
    if path.suffix == ".npy":
        return PoseFile(path, _check_rigid(_read_array(path), path))
    header, cells = _read_cells(path)
    width = cells.shape[1]
    names = list(map(_name_column, columns)) if columns else _find_columns(header, cells[0])
    if MATRIX in names:
        at = names.index(MATRIX)
        names[at : at + 1] = [MATRIX] * (width - len(names) + 1)
    has_parts = {*POSITION, *QUATERNION} <= {*names} or {*POSITION, *EULER} <= {*names}
    if not (names.count(MATRIX) in (12, 16) or has_parts) or len(names) > width:
        raise InputError(
            f"{path} has {width} columns, in which no position with a quaternion, with roll, "
            f"pitch and yaw, or as a {MATRIX} of 12 numbers is found; {REMEDY}"
        )

    def take(*wanted: str) -> np.ndarray:
        return _parse(cells[:, [names.index(name) for name in wanted]], path)

    if has_parts:
        poses = _compose(take(*POSITION), take(*(QUATERNION if "qw" in names else EULER)))
    else:
        poses = _parse(cells[:, np.flatnonzero(np.array(names) == MATRIX)], path)
    stamps = take("time")[:, 0] if "time" in names else None
    if stamps is not None and "nsec" in names:
        stamps = stamps + take("nsec")[:, 0] / 1e9
    if stamps is not None and not np.isfinite(stamps).all():
        raise InputError(f"{path}: pose {np.isfinite(stamps).argmin() + 1} has no time; add it")
    return PoseFile(path, _check_rigid(poses, path), stamps)


def read_times(path: Path) -> np.ndarray:
    """Read a file with one time on each line, in its own unit."""
    times = _parse(_read_cells(path)[1], path)
    if times.shape[1] != 1 or not np.isfinite(times).all():
        raise InputError(f"{path} cannot be read as times; give one finite number on each line")
    return times[:, 0]


def _read_cells(path: Path) -> tuple[list[str], np.ndarray]:
    """Returns the names in the last line above the numbers that has any, and (T, C) cells."""
    header: list[str] = []
    rows: list[list[str]] = []
    for number, line in enumerate(read_lines(path), 1):
        cells = re.findall(r'[^\s,;"]+', line.partition("#")[0])
        if not rows and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) <= len(cells):
            words = re.findall(r'[^\s,;"#%]+', re.sub(r"\[.*?\]|\(.*?\)", "", line))  # no units
            if KNOWN.intersection(names := list(map(_name_column, words))):
                header = names
        elif rows and cells and len(cells) != len(rows[0]):
            raise InputError(
                f"{path}, line {number} has {len(cells)} columns, and those before it "
                f"{len(rows[0])}; complete or remove it"
            )
        elif cells:
            rows.append(cells)
    if not rows:
        raise InputError(f"{path} has no line of numbers; give one for each sweep")
    return header, np.array(rows, object)


def _find_columns(header: list[str], first: np.ndarray) -> list[str]:
    """Name the cells of the `first` row: by the header if it names any, or else as is usual."""
    known = [name for name in header if name != SKIP]
    if len(header) == len(first):
        return header
    if len(known) > len(POSITION):  # a remark or an empty column stands among the names
        return known if len(known) == len(first) else []
    names = [*USUAL.get(len(first), ())]
    is_text = names[:1] == ["time"] and not NUMBER.fullmatch(first[0])  # a date or a file's name
    return [SKIP, *names[1:]] if is_text else names


def _read_array(path: Path) -> np.ndarray:
    try:
        check_bytes(path.stat().st_size, path)
        poses = np.load(path).astype(float)
        if poses.shape[1:] in ((12,), (16,), (3, 4), (4, 4)) and len(poses):
            return poses
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read ({error}); save (T, 4, 4) poses") from None
    raise InputError(f"{path} has the shape {poses.shape}; save (T, 4, 4) poses")


def _name_column(cell: str) -> str:
    """A column's name as we spell it. ROS's `pose.orientation.w` is `qw`."""
    name = cell.strip().lower().replace("orientation.", "q").rpartition(".")[2]
    name = SYNONYMS.get(name, name)
    return name if name in KNOWN else SKIP


def _parse(cells: np.ndarray, path: Path) -> np.ndarray:
    try:
        return cells.astype(float)
    except ValueError as error:
        raise InputError(f"{path} cannot be read ({str(error)[:80]}); {REMEDY}") from None


def _compose(positions: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """(T, 3, 4) poses, from (T, 4) quaternions or from (T, 3) angles as in ROS.

    The angles are radians, unless one is over a full turn. A bad quaternion gives a zero matrix.
    """
    rotation = scipy.spatial.transform.Rotation
    is_finite = np.isfinite(rotations).all(axis=1)[:, None]
    rotations = np.where(is_finite, rotations, 0)
    if rotations.shape[1] == len(EULER):
        degrees = abs(rotations).max() > math.tau + RIGID_TOLERANCE
        matrices = rotation.from_euler("xyz", rotations, degrees=degrees).as_matrix()
    else:
        is_unit = abs(np.linalg.norm(rotations, axis=1, keepdims=True) - 1) < RIGID_TOLERANCE
        matrices = rotation.from_quat(np.where(is_unit, rotations, 1)).as_matrix()
        matrices *= is_unit[..., None]
    return np.dstack([matrices, np.where(is_finite, positions, np.nan)])


def _check_rigid(rows: np.ndarray, path: Path) -> np.ndarray:
    """Complete 12 or 16 numbers for each pose to (T, 4, 4), and refuse what is no rotation."""
    poses, rows = np.tile(np.eye(4), (len(rows), 1, 1)), rows.reshape(len(rows), -1, 4)
    poses[:, : rows.shape[1]] = rows
    is_known = np.isfinite(poses).all(axis=(1, 2))
    if (is_bad := is_known & ~is_rigid(poses)).any() or not is_known.any():
        raise InputError(f"{path}: pose {is_bad.argmax() + 1} holds no rotation; {REMEDY}")
    poses[~is_known] = np.nan
    return poses
