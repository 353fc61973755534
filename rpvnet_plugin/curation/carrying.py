"""Carrying curated labels along a drive, to what the cameras saw earlier or later."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from ..drives.trajectory import Trajectory
from ..geometry.moves import moved
from ..geometry.neighbours import k_nearest
from ..geometry.sweep import Sweep
from ..geometry.voxel_table import VoxelTable
from ..structures import Taxonomy

Item = TypeVar("Item")

WINDOW = 30  # frames before and after a frame, whose labels it may get
VOXEL = 0.2  # metres
REACH = (0.5, 0.5, 0.25)  # metres along x, y and z, within which voxels vote on a point
VOTERS = 8
AGREEMENT = 0.85  # of the votes; with less, the point gets no label


def carry_labels(
    frames: Iterable[tuple[Item, Sweep]], taxonomy: Taxonomy
) -> Iterator[tuple[Item, np.ndarray, str | None]]:
    """For each of a drive's labelled sweeps, yield the fused classes and the cause of any break."""
    movable = taxonomy.table(taxonomy.movable)
    is_scenery = ~movable & ~taxonomy.table(taxonomy.ground)
    trajectory = Trajectory(is_checked=True)
    window: deque[Sweep] = deque(maxlen=2 * WINDOW + 1)
    waiting: deque[tuple[Item, Sweep]] = deque()
    for frame in chain(frames, [None]):
        if frame:
            trajectory.place(frame[1], is_scenery[frame[1].labels])
            window.append(frame[1])
            waiting.append(frame)
        while len(waiting) > (WINDOW if frame else 0):
            item, own = waiting.popleft()
            others = [seen for seen in window if seen.segment == own.segment]
            labels = _vote(own, others, len(taxonomy)) if others[1:] else own.labels
            # What moves is labelled in places where it no longer is, so its own frame knows best.
            yield item, np.where(movable[own.labels], own.labels, labels), own.break_cause


def _vote(own: Sweep, window: Sequence[Sweep], none: int) -> np.ndarray:
    """Give each point the class of the labelled voxels around it, or `none`."""
    to_own, points, classes = np.linalg.inv(own.to_world), [], []
    for seen in window:
        rows = (seen.labels != none) & ~np.isnan(seen.points[:, 0])
        transform = to_own @ seen.to_world
        points.append(moved(seen.points[rows], transform[:3, :3], transform[:3, 3]))
        classes.append(seen.labels[rows])
    labelled, table = np.concatenate(points), VoxelTable(VOXEL, 0)
    voxels = table.rows(labelled, np.eye(4), np.zeros(len(labelled), bool)).astype(np.int64)
    counts = np.bincount(voxels, minlength=table.count + 1).clip(1)[:, None]  # and an empty voxel
    centres = (
        np.column_stack([np.bincount(voxels, x, len(counts)) for x in labelled.T[:3]]) / counts
    )
    shares = np.bincount(voxels * none + np.concatenate(classes), minlength=len(counts) * none)
    shares = (shares.reshape(-1, none) / counts).astype(np.float32)

    rows = np.flatnonzero(~np.isnan(own.points[:, 0]))
    _, voters = k_nearest(own.points[rows, :3] / REACH, centres[:-1] / REACH, VOTERS, 1.0)
    votes = np.zeros((len(rows), none), np.float32)
    for nearest in voters.T:
        votes += shares[nearest]
    labels = np.full(len(own.labels), none)
    is_agreed = votes.max(axis=1) > AGREEMENT * votes.sum(axis=1)
    labels[rows] = np.where(is_agreed, votes.argmax(axis=1), none)
    return labels
