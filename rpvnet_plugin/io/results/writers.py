"""One scan's result as a file. The caller makes the write atomic."""

import csv
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...structures import Segmentation
from ...structures.labelled_cloud import as_records
from ...structures.sensor import rotation_matrix
from ...structures.tables import as_cell, read_table
from ..scans.readers import read_scan
from .clouds import CLOUDS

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


def _write_cloud(write: Callable, result: Segmentation, path: Path) -> None:
    write(result.parts(), len(result.labels), path)


def _write_png(result: Segmentation, path: Path) -> None:
    from .pictures import draw_map, draw_scan

    if result.sensor.merged and (result.labels >= 0).any():
        draw_map(path, result.points, result.labels, result.taxonomy, np.zeros((0, 3)))
    else:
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


WRITERS: dict[str, Callable[[Segmentation, Path], None]] = {
    "label": _write_label,
    "npy": _write_npy,
    **{suffix: partial(_write_cloud, write) for suffix, write in CLOUDS.items()},
    "png": _write_png,
}
