"""Clusters as a result's objects, in the scan's own frame."""

from dataclasses import replace

import numpy as np

from ..geometry.sweep import Sweep
from ..geometry.transform_tree import inverted
from ..structures import Segmentation
from ..structures.found_object import FoundObject
from .tracks import LAST_ID, to_world

HEADED = 2.0  # metres a second, from which a velocity is clear enough to tell an object's front


def with_objects(result: Segmentation, sweep: Sweep) -> Segmentation:
    """Add the sweep's clusters, with any ids and velocities."""
    clusters, to_level, ids, velocities = (
        sweep.clusters,
        sweep.to_level,
        sweep.ids,
        sweep.velocities,
    )
    assert clusters
    count = len(clusters.labels)
    ids = (np.arange(count) if ids is None else ids - 1) % LAST_ID + 1
    if velocities is None:
        velocities = np.full((count, 3), np.nan)
    boxes = _face_forwards(clusters.boxes, velocities)
    frames = to_world(boxes, inverted(to_level))
    axes = frames[:, 1:].swapaxes(1, 2) / (boxes[:, None, 3:6] / 2)
    boxes[:, :3], boxes[:, 6] = frames[:, 0], np.arctan2(axes[:, 1, 0], axes[:, 0, 0])
    labels = clusters.labels.tolist()
    names = [result.taxonomy.names[label] for label in labels]
    columns = ids.tolist(), labels, names, clusters.scores.tolist(), boxes
    objects = tuple(map(FoundObject, *columns, velocities @ to_level[:3, :3], axes))
    instances = np.append(ids, 0).astype(np.uint16)[clusters.members]
    return replace(result, instances=instances, objects=objects)


def _face_forwards(boxes: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """Turn each fast object's box, so that its length and yaw follow its motion."""
    x, y, _ = np.nan_to_num(velocities).T
    quarters = np.round((np.arctan2(y, x) - boxes[:, 6]) / (np.pi / 2)) * (np.hypot(x, y) > HEADED)
    boxes = boxes.copy()
    boxes[:, 6] += quarters * np.pi / 2
    boxes[:, 3:5] = np.where(quarters[:, None] % 2, boxes[:, 4:2:-1], boxes[:, 3:5])
    return boxes
