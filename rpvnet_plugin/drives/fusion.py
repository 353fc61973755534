"""Labels and objects that are steady along a drive."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..geometry.sweep import Sweep
from ..geometry.transform_tree import inverted
from ..structures import Taxonomy
from .clusters import VEHICLE_LENGTH, find_clusters, footprints_of
from .tracks import MISSED, PATIENCE, Tracker, box_of, moved_boxes
from .votes import Votes

LIFETIME = 20  # sweeps for which an unseen voxel is kept
LEAD = 0.5  # of a vote; without later sweeps, this keeps close classes from taking turns
MOVING = 0.5  # metres a second
MARGIN = 0.1  # metres around a track's box
CLEARANCE = 0.5  # metres around the box of an object that stands free
CROWDED = 1 / 3  # of its own points; with more within that clearance, it does not
RECOGNISED = 0.3  # of a still track's sightings, which must name a small class for it to hold


@dataclass(frozen=True, eq=False)
class _Segment:
    """The votes and tracks that the sweeps between two breaks share."""

    votes: Votes
    sightings: Tracker  # of each sweep's own labels
    objects: Tracker  # of the fused ones


class LabelFusion:
    """Takes placed sweeps by `add`. Then each goes through `fuse` and `track`, in the same order.

    A sweep is fused with all that were added by then. What stands still is labelled by the votes in
    its voxel, and what moves by the classes that its track was seen as.

    Args:
        ahead: The most sweeps that will be added after one before it is fused.
        ids: Numbers the objects; by default from 1.

    Attributes:
        is_scenery: For each class, whether it is neither ground nor movable.
    """

    def __init__(self, taxonomy: Taxonomy, ahead: int = 0, ids: Iterator[int] | None = None):
        self._ahead, self._ids = ahead, ids or itertools.count(1)
        self._footprints = footprints_of(taxonomy)
        self._movable = (self._footprints[:, 0] > 0) & ~taxonomy.table(taxonomy.fixed)
        self._small = self._movable & (self._footprints[:, 0] <= VEHICLE_LENGTH)
        self._ground = taxonomy.table(taxonomy.ground)
        self.is_scenery = ~self._ground & ~self._movable
        self._newest = self._fused = self._start_segment()
        self._waiting: deque[tuple[_Segment, np.ndarray]] = deque()  # with each sweep's voxels

    def add(self, sweep: Sweep, probabilities: np.ndarray) -> None:
        """Count the (N, K) probabilities of the next sweep, which has their likeliest labels."""
        segment = self._newest = self._start_segment() if sweep.break_cause else self._newest
        segment.votes.forget(voxels for each, voxels in self._waiting if each is segment)
        points, on_ground = sweep.deskewed, self._ground[sweep.labels]
        voxels = segment.votes.add(points, sweep.to_world, probabilities, on_ground)
        clusters = find_clusters(points, sweep.labels, sweep.confidence, self._footprints)
        segment.sightings.update(clusters, sweep.to_world, sweep.elapsed)
        self._waiting.append((segment, voxels))

    def fuse(self, sweep: Sweep) -> None:
        """Replace the labels and confidences of the oldest sweep that is waiting."""
        self._fused, voxels = self._waiting.popleft()
        labels, confidence = self._fused.votes.read(voxels, sweep.labels, sweep.confidence)
        self._keep_what_moves(sweep, labels, confidence)
        sweep.labels, sweep.confidence = labels, confidence

    def track(self, sweep: Sweep) -> None:
        """Give ids and velocities to the clusters of the sweep that was fused last."""
        assert sweep.clusters
        tracker = self._fused.objects
        tracks = tracker.update(sweep.clusters, sweep.to_world, sweep.elapsed)
        velocities = tracker.velocities[tracks] @ sweep.to_world[:3, :3]
        velocities[~self._movable[sweep.clusters.labels]] = 0
        sweep.ids, sweep.velocities = tracker.ids[tracks], velocities

    def _start_segment(self) -> _Segment:
        return _Segment(
            Votes(len(self._footprints) - 1, LIFETIME + self._ahead, 0.0 if self._ahead else LEAD),
            Tracker(self._footprints, self._ahead, itertools.count()),
            Tracker(self._footprints, 0, self._ids),
        )

    def _keep_what_moves(self, sweep: Sweep, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Override the voxels' votes, in place, on small objects and on tracked ones."""
        # Models miss people and bicycles more often than they invent them.
        rows = np.flatnonzero(labels != sweep.labels)
        rows = rows[self._small[sweep.labels[rows]] & ~self._movable[labels[rows]]]
        labels[rows], confidence[rows] = sweep.labels[rows], sweep.confidence[rows]

        boxes, classes, shares = self._find_trusted_tracks(self._fused.sightings, sweep)
        inside, around = box_of(
            sweep.deskewed, ~self._ground[sweep.labels], boxes, MARGIN, CLEARANCE
        )
        rows = np.flatnonzero(inside >= 0)
        tracks = inside[rows]
        # A scrap of a wall or a hedge can be tracked too, but it does not stand free.
        stands_free = around <= CROWDED * np.bincount(tracks, minlength=len(boxes))
        agrees = sweep.labels[rows] == classes[tracks]
        taken = stands_free[tracks] & (agrees | self._small[classes[tracks]])
        taken &= labels[rows] != classes[tracks]
        labels[rows[taken]] = classes[tracks[taken]]
        confidence[rows[taken]] = np.where(agrees, sweep.confidence[rows], shares[tracks])[taken]

    def _find_trusted_tracks(self, tracker: Tracker, sweep: Sweep) -> tuple[np.ndarray, ...]:
        """Return the boxes, classes and classes' shares of the tracks that outrank the votes.

        Those are the ones that move, and the small ones that were recognised often enough.
        """
        sightings = (tracker.labels != MISSED).sum(axis=1)
        counts = (tracker.labels[..., None] == np.arange(len(self._movable))).sum(axis=1)
        counts *= self._movable
        classes, named = counts.argmax(axis=1), counts.max(axis=1)
        small, shares = self._small[classes], named / sightings
        moves = (np.linalg.norm(tracker.velocities, axis=1) > MOVING) & (sightings > 2)
        trusted = moves & (named > 0) & (small | (shares >= 0.5))
        trusted |= small & (named > 1) & (shares >= RECOGNISED)
        boxes, _, ages = tracker.at(sweep.elapsed)
        trusted &= abs(ages) <= PATIENCE
        boxes = moved_boxes(boxes[trusted], inverted(sweep.to_world))
        return boxes, classes[trusted], shares[trusted]
