"""A scan's result as a file. The caller makes the write atomic."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..structures import Scan, Segmentation
from .pictures import draw_scan


def _write_label(scan: Scan, result: Segmentation, path: Path) -> None:
    path.write_bytes(result.raw_ids.astype("<u4").tobytes())


def _write_npy(scan: Scan, result: Segmentation, path: Path) -> None:
    rows = _table(id=result.raw_ids, label=result.labels.astype("i2"), confidence=result.confidence)
    with path.open("wb") as file:
        np.save(file, rows)


def _write_ply(scan: Scan, result: Segmentation, path: Path) -> None:
    from plyfile import PlyData, PlyElement

    colors = np.array([*result.taxonomy.colors, (0, 0, 0)], np.uint8)[result.labels]
    rows = _table(
        **dict(zip(("x", "y", "z", "intensity"), scan.points.T)),
        **dict(zip(("red", "green", "blue"), colors.T)),
        label=result.raw_ids,
        confidence=result.confidence,
    )
    PlyData([PlyElement.describe(rows, "vertex")]).write(str(path))


def _write_png(scan: Scan, result: Segmentation, path: Path) -> None:
    draw_scan(path, result.points, result.labels, result.taxonomy)


def _table(**columns: np.ndarray) -> np.ndarray:
    layout = [(name, column.dtype) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=layout)


WRITERS: dict[str, Callable[[Scan, Segmentation, Path], None]] = {
    "label": _write_label,
    "npy": _write_npy,
    "ply": _write_ply,
    "png": _write_png,
}
