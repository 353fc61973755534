"""Labels from 3D boxes, laid over a model's result. Lengths are metres."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..structures import Segmentation
from ..structures.box import Box
from ..structures.class_names import find_class
from ..structures.found_object import FoundObject
from ..structures.sensor import METRES

MARGIN = 0.1  # around a box, since boxes are drawn tight
GROUND = 0.2  # above a box's underside, where ground and unsure points keep the model's result
UNKNOWN = "the model has no class for the boxes named {!r}, so their points get no label"


def apply_boxes(result: Segmentation, boxes: Sequence[Box]) -> Segmentation:
    """Give the points in each box its class. If the result has objects, each box becomes one."""
    taxonomy = result.taxonomy
    classes = [find_class(box.name, taxonomy.names) for box in boxes]
    xyz = result.scan.xyz * np.float32(METRES[result.sensor.unit])
    xyz[result.confidence == 0] = np.nan  # no return
    maybe_ground = taxonomy.table(taxonomy.ground)[result.labels] | (result.labels < 0)
    owners = _find_owners(xyz, boxes, maybe_ground)
    boxed = owners >= 0
    labels = np.array([-1 if each is None else each for each in (*classes, None)])[owners]
    unknown = {box.name for box, label in zip(boxes, classes) if label is None}
    result = replace(
        result,
        labels=np.where(boxed, labels, result.labels).astype(result.labels.dtype),
        confidence=np.where(boxed & (labels >= 0), np.float32(1), result.confidence),
        notes=(*result.notes, *map(UNKNOWN.format, sorted(unknown))),
    )
    return result if result.instances is None else _list_objects(result, boxes, classes, owners)


def _find_owners(xyz: np.ndarray, boxes: Sequence[Box], maybe_ground: np.ndarray) -> np.ndarray:
    """(N,) the box of each of (N, 3) points, or -1. Where boxes overlap, the smallest wins."""
    owners = np.full(len(xyz), -1)
    x, y = np.ascontiguousarray(xyz[:, :2].T)
    for index in sorted(range(len(boxes)), key=lambda i: -boxes[i].size.prod()):
        box = boxes[index]
        reach = np.linalg.norm(box.size / 2 + MARGIN)
        rows = np.flatnonzero((abs(x - box.centre[0]) < reach) & (abs(y - box.centre[1]) < reach))
        local = (xyz[rows] - box.centre) @ box.axes
        is_ground = maybe_ground[rows] & (local[:, 2] < GROUND - box.size[2] / 2)
        inside = (abs(local) <= box.size / 2 + MARGIN).all(axis=1) & ~is_ground
        owners[rows[inside]] = index
    return owners


def _list_objects(
    result: Segmentation, boxes: Sequence[Box], classes: Sequence[int | None], owners: np.ndarray
) -> Segmentation:
    """Number the boxes as in their file, and then the model's objects that lie outside them."""
    assert result.instances is not None
    objects, instances = [], np.zeros_like(result.instances)
    for index, (box, label) in enumerate(zip(boxes, classes)):
        if label is not None:
            numbers, name = (
                np.array([*box.centre, *box.size, box.yaw]),
                result.taxonomy.names[label],
            )
            objects.append(
                FoundObject(index + 1, label, name, 1.0, numbers, np.full(3, np.nan), box.axes)
            )
            instances[owners == index] = index + 1
    for found in result.objects:
        rows = np.flatnonzero(result.instances == found.id)
        if (outside := owners[rows] < 0).mean() > 0.5:
            objects.append(replace(found, id=len(boxes) + found.id))
            instances[rows[outside]] = objects[-1].id
    return replace(result, instances=instances, objects=tuple(objects))
