"""Headerless float32 scans. The name does not settle their width, so the values must."""

from pathlib import Path

import numpy as np

from ..errors import InputError
from ..structures.scan import Scan, check_size

BLOCK = 840  # values; a whole number of rows at any width from 3 to 8
REMEDY = "save it as .npy or .pcd, which state their layout"


def read_raw(path: Path) -> Scan:
    """KITTI's four columns, nuScenes' five, or x, y and z alone."""
    size = path.stat().st_size
    if size < 12:
        raise InputError(f"{path}: {size} bytes hold no point; copy or record it again")
    values = np.memmap(path, "<f4", "r", shape=size // 4).view(np.ndarray)
    sample = values
    if len(values) > 32 * BLOCK:
        blocks = values[: len(values) // BLOCK * BLOCK].reshape(-1, BLOCK)
        sample = blocks[:: len(blocks) // 32].ravel()
    width = _width(sample) or (5 if path.name.lower().endswith(".pcd.bin") else 4)
    xyz = np.abs(_rows(sample, width)[:, :3])
    if np.count_nonzero((xyz > 0) & (xyz < 1e-15)) > 0.05 * xyz.size:
        raise InputError(f"{path}: the values are not float32 coordinates; {REMEDY}")
    if width > 5:
        raise InputError(f"{path}: has {width} columns, and a .bin may have 3, 4 or 5; {REMEDY}")
    if size % (4 * width):
        raise InputError(
            f"{path}: truncated: {size:,} bytes are not a whole number of "
            f"{width}-column float32 rows; copy it again, or {REMEDY}"
        )
    check_size(len(values) // width, path)
    return Scan.from_array(_rows(values, width), str(path))


def _rows(values: np.ndarray, width: int) -> np.ndarray:
    return values[: len(values) // width * width].reshape(-1, width)


def _width(values: np.ndarray) -> int | None:
    """The width at which columns differ most in sign and size; None if they differ at none.

    At a wrong width each column is the same mixture of x, y, z and intensity.
    """
    if len(values) < 120:
        return None
    values = np.where(np.isfinite(values), values, 0)
    signs, sizes = values < 0, np.log(np.abs(values).clip(1e-2, 1e3))
    traits = [trait / (trait.std() + 1e-6) for trait in (signs, sizes)]

    def contrast(width: int) -> float:
        return sum(float(_rows(trait, width).mean(axis=0).var()) for trait in traits)

    width = max((4, 5, 3, 7), key=contrast)
    if contrast(width) * len(values) < 50:  # chance gives about 10
        return None
    # Six columns also show as three, and eight as four; then every other "x, y" is something else.
    if width < 5 and len(values) >= BLOCK:
        for trait in traits:
            first, second = _rows(trait, 2 * width).mean(axis=0).reshape(2, width)
            if np.abs(first - second)[:2].min() > 0.6:
                return 2 * width
    return width
