"""Label files: one little-endian integer per point, and nothing else."""

from pathlib import Path

import numpy as np

from ..errors import InputError


def read_labels(path: str | Path, num_points: int, dtype: str = "<u4") -> np.ndarray:
    """The raw labels of a scan. In a `.label` file, bits 16 and up are the instance id."""
    count = Path(path).stat().st_size / np.dtype(dtype).itemsize
    if count != num_points:
        raise InputError(
            f"{path} holds {count:.12g} labels but its scan has {num_points} points; "
            "the file is cut short or belongs to another scan, so fetch or make it again"
        )
    return np.fromfile(path, dtype)
