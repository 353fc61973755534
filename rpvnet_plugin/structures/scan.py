"""One sweep, with every row of its source in order."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..errors import InputError

MAX_POINTS = 5_000_000
MAX_COLUMNS = 32
INTENSITY_NAMES = (
    *("intensity", "intensities", "i", "remission", "remissions"),
    *("reflectance", "reflectivity", "reflection", "signal"),
)


def check_size(count: int, source: object) -> None:
    """Readers call this with the header's count, before they load the rows."""
    if count > MAX_POINTS:
        raise InputError(
            f"{source}: {count:,} points, and the limit is {MAX_POINTS:,}; "
            "split it into single sweeps, or thin it"
        )


@dataclass(frozen=True, eq=False)
class Scan:
    """`points` is (N, 4) float32 x, y, z and intensity, in the source's own units."""

    points: np.ndarray
    source: str
    fields: tuple[str, ...]  # all that the source holds
    intensity_field: str | None  # with None, the intensities are zeros

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def from_fields(cls, columns: Mapping[str, np.ndarray], source: str) -> "Scan":
        """Find x, y, z and intensity among named columns, in any letter case."""
        # CloudCompare saves a field as `scalar_<name>`.
        names = {re.sub("^scalar_+", "", name.lower()): name for name in columns}
        if not {"x", "y", "z"} <= names.keys():
            raise InputError(f"{source}: needs fields x, y and z, and has {', '.join(columns)}")
        intensity = next((names[name] for name in INTENSITY_NAMES if name in names), None)
        count = columns[names["x"]].size
        check_size(count, source)
        points = np.zeros((count, 4), np.float32)
        for index, name in enumerate(filter(None, (*map(names.get, "xyz"), intensity))):
            column = columns[name]
            if column.dtype.kind not in "fiu" or column.size != count:
                raise InputError(f"{source}: field '{name}' must be one number for each point")
            with np.errstate(over="ignore", invalid="ignore"):  # such rows have no return
                points[:, index] = column.ravel()
        return cls(points, source, tuple(columns), intensity)

    @classmethod
    def from_array(cls, array: Any, source: str = "the array") -> "Scan":
        """From a structured array, or rows of x, y, z, optional intensity and anything else."""
        if isinstance(array, torch.Tensor):
            array = array.detach().cpu().float()
        array = np.asarray(array)
        if array.dtype.names:
            return cls.from_fields({name: array[name] for name in array.dtype.names}, source)
        if array.shape == (0,):
            array = array.reshape(0, 3)
        if array.ndim != 2 or not 3 <= array.shape[1] <= MAX_COLUMNS:
            raise InputError(
                f"{source}: has shape {array.shape}; "
                "transpose or reshape it to (N, 3) x, y, z or (N, 4) x, y, z, intensity"
            )
        names = ["x", "y", "z", "intensity", *(f"column {n}" for n in range(5, MAX_COLUMNS + 1))]
        if array.shape[1] == 4 and array.dtype == np.float32:  # nothing to convert
            check_size(len(array), source)
            return cls(np.ascontiguousarray(array), source, tuple(names[:4]), "intensity")
        return cls.from_fields(dict(zip(names, array.T)), source)
