"""One sweep or merged cloud, with every row of its source in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from .cloud_message import cloud_columns, is_cloud_message, livox_rows, stamp_of
from .columns import Columns, channel, has_xyz, intensity_column, label_column, name_columns, named
from .record_layout import column_names

MAX_POINTS, MAX_MERGED_POINTS = 5_000_000, 250_000_000
CHUNK = 1 << 20  # rows that are handled at once, so that a merged cloud is never copied whole
FAR = 100_000.0  # beyond this, a float32 has steps of a centimetre
MAX_COLUMNS = 32
FEWEST_BEAMS = 8  # a shorter side of a 3-D array is a batch's size, or its channels


def chunks(count: int) -> Iterator[slice]:
    """Cut `count` rows into at least one part."""
    return (slice(start, start + CHUNK) for start in range(0, count or 1, CHUNK))


def check_size(count: int, source: object, limit: int = MAX_POINTS) -> None:
    """Refuse too many points. Readers call this with the header's count, before they load rows."""
    if count > limit:
        raise InputError(
            f"{source}: {count:,} points, and the limit is {limit:,}; "
            + ("split it or thin it" if limit > MAX_POINTS else "save a merged cloud as LAS or PLY")
        )


def check_count(found: int, declared: int, source: object) -> None:
    """Refuse a file that holds another number of points than its header declares."""
    if found != declared:
        raise InputError(
            f"{source}: truncated or edited: the header declares {declared:,} points "
            f"and the file holds {found:,}; copy or export it again"
        )


@dataclass(frozen=True)
class Recorded:
    """Where in a bag a scan was."""

    bag: Path
    topic: str
    index: int  # among that topic's messages
    log_time: int  # nanoseconds, by the recorder's clock


@dataclass(frozen=True, eq=False)
class Scan:
    """`points` is (N, 4) float32 x, y, z and intensity, in the source's own units.

    They are measured from `origin`, which is zero unless the source is in map coordinates.

    A scan owns its arrays: a later change to the file or array that it came from does not reach it.
    """

    points: np.ndarray
    source: str
    columns: Columns  # all that the source holds, under its names: (N,) or (N, count)
    intensity_field: str | None  # with None, the intensities are zeros
    notes: tuple[str, ...] = ()  # what the reader guessed
    message: Any = None  # the ROS message that it came from
    frame: str | None = None  # ROS's name for the frame of `points`
    recorded: Recorded | None = None
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    unit: str = "m"  # of the coordinates, if the source says

    def __len__(self) -> int:
        return len(self.points)

    @property
    def xyz(self) -> np.ndarray:
        """(N, 3) coordinates as the source has them, in float64 if they need it."""
        xyz = self.points[:, :3]
        return np.where(xyz.any(axis=1)[:, None], xyz + self.origin, 0) if any(self.origin) else xyz

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the source's columns."""
        return tuple(self.columns)

    @property
    def labels(self) -> np.ndarray | None:
        """(N,) uint32 raw ids from a `label` field or a LAS's classification, if it has any."""
        return label_column(self.columns, self.source)

    @property
    def stamp(self) -> int | None:
        """The message's own stamp, in nanoseconds."""
        return None if self.message is None else stamp_of(self.message.header)

    def column(self, name: str) -> np.ndarray | None:
        """The source's column of this plain name: "x" also finds `X`, and "ring" `scalar_ring`."""
        return next((self.columns[found] for found in named(self.columns, name)), None)

    def channels(self, columns: Sequence[str]) -> list[np.ndarray]:
        """The (N,) float32 values of each of a model's `columns`. One that it lacks is refused."""
        return [channel(self.columns, wanted, self.source) for wanted in columns]

    @classmethod
    def from_fields(cls, columns: Mapping[str, Any], source: str) -> "Scan":
        """Find x, y, z and intensity among named columns, each (N,) or a range image's (H, W)."""
        columns = {str(name): np.asarray(column) for name, column in columns.items()}
        if not has_xyz(columns):
            found = ", ".join(columns) or "none"
            raise InputError(f"{source}: needs fields x, y and z, and has {found}; rename them")
        axes = [named(columns, axis)[0] for axis in "xyz"]
        shape, count = columns[axes[0]].shape, columns[axes[0]].size
        check_size(count, source, MAX_MERGED_POINTS)
        rows = {
            name: np.array(column).reshape(count, *column.shape[len(shape) :])
            for name, column in columns.items()
            if column.shape[: len(shape)] == shape
        }
        intensity = intensity_column(columns)
        points, origin = np.zeros((count, 4), np.float32), [0.0, 0.0, 0.0]
        for index, name in enumerate([*axes, intensity] if intensity else axes):
            column = columns[name]
            if column.dtype.kind not in "fiu" or column.size != count:
                raise InputError(f"{source}: field '{name}' must be one number for each point")
            rows[name] = rows[name].reshape(count) if name in rows else column.flatten()
            with np.errstate(over="ignore", invalid="ignore"):  # such rows have no return
                points[:, index] = values = rows[name]
                if index < 2 and values.itemsize > 4 and (start := _find_origin(values)):
                    points[:, index], origin[index] = np.where(values, values - start, 0), start
        return cls(points, source, rows, intensity, origin=tuple(origin))

    @classmethod
    def from_message(cls, message: Any, source: str = "the message") -> "Scan":
        """From a PointCloud2 or Livox's CustomMsg, as rclpy, rospy or rosbags gives it."""
        if hasattr(message, "timebase"):
            scan = cls.from_array(livox_rows(message), source)
        else:
            check_size(int(message.height) * int(message.width), source)
            scan = cls.from_fields(cloud_columns(message, source), source)
        return replace(scan, message=message, frame=getattr(message.header, "frame_id", None))

    @classmethod
    def from_array(
        cls, array: Any, source: str = "the array", columns: Sequence[str] | None = None
    ) -> "Scan":
        """From (N, C) rows, an (H, W, C) range image, or anything whose columns have names.

        `columns` names those that have none; by default they start with x, y, z and intensity.
        """
        if is_cloud_message(array):
            return cls.from_message(array, source)
        if isinstance(array, Mapping):
            return cls.from_fields(array, source)
        # A pandas or polars DataFrame or an Arrow table, unless its columns are only numbered.
        names = getattr(array, "column_names", getattr(array, "columns", ()))
        if any(isinstance(name, str) for name in names):
            return cls.from_fields({name: array[name] for name in names}, source)
        if isinstance(array, torch.Tensor):
            array = array.detach().cpu().float()
        array = np.asarray(array)
        if array.dtype.names:
            return cls.from_fields({name: array[name] for name in array.dtype.names}, source)
        rows = _rows(array, source)
        names = name_columns(rows, columns and column_names(columns), source)
        if names == ["x", "y", "z", "intensity"] and rows.dtype == np.float32:  # nothing to convert
            points = rows.copy()
            return cls(points, source, dict(zip(names, points.T)), "intensity")
        scan = cls.from_fields(dict(zip(names, rows.T)), source)
        if columns is None and len(names) > 3 and names[3] != "intensity":
            listed = ", ".join(name for name in names if not name.startswith("column "))
            note = f"by their values, the columns are {listed}; a sensor file can state `columns`"
            return replace(scan, notes=(note,))
        return scan


def _find_origin(values: np.ndarray) -> float:
    """Return a whole kilometre amid (N,) map coordinates, or 0 if a float32 can hold them."""
    some = values[:: len(values) // 1000 + 1]
    some = some[np.isfinite(some) & (some != 0)]
    middle = float(np.median(some)) if len(some) else 0.0
    return round(middle, -3) if abs(middle) > FAR else 0.0


def _rows(array: np.ndarray, source: str) -> np.ndarray:
    """(N, C) rows. A range image gives its pixels row by row."""
    shape = array.shape
    if shape == (0,):
        return array.reshape(0, 3)
    if array.ndim == 3 and shape[0] < FEWEST_BEAMS <= shape[1] and shape[2] > MAX_COLUMNS:
        array = np.moveaxis(array, 0, 2)  # channels first, as networks take them
    is_image = array.ndim == 3 and all(n == 1 or n >= FEWEST_BEAMS for n in array.shape[:2])
    if not (array.ndim == 2 or is_image) or not 3 <= array.shape[-1] <= MAX_COLUMNS:
        raise InputError(
            f"{source}: has shape {shape}; transpose or reshape it to one scan of "
            "(N, 3) x, y, z or (N, 4) x, y, z, intensity"
        )
    check_size(array.size // array.shape[-1], source, MAX_MERGED_POINTS)
    return array.reshape(-1, array.shape[-1])
