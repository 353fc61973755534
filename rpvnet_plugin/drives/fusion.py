"""Labels and objects that are steady along a drive."""

import itertools
from collections import deque
from dataclasses import dataclass

import numpy as np

from ..geometry.transform_tree import inverted
from ..structures import Taxonomy
from .clusters import VEHICLE_LENGTH, Clusters, find_clusters, footprints_of
from .tracks import MISSED, PATIENCE, Tracker, box_of, moved_boxes
from .trajectory import Levelled, Place, Trajectory
from .votes import Votes, likeliest

LIFETIME = 20  # sweeps for which an unseen voxel is kept
LEAD = 0.5  # of a vote; without later sweeps, this keeps close classes from taking turns
MOVING = 0.5  # metres a second
MARGIN = 0.1  # metres around a track's box
CLEARANCE = 0.5  # metres around the box of an object that stands free
CROWDED = 1 / 3  # of its own points; with more within that clearance, it does not
RECOGNISED = 0.3  # of a still track's sightings, which must name a small class for it to hold


@dataclass(frozen=True, eq=False)
class Fused:
    """A sweep's result, in its level frame."""

    place: Place
    labels: np.ndarray  # (N,)
    confidence: np.ndarray  # (N,)
    clusters: Clusters | None = None
    ids: np.ndarray | None = None  # (M,) from 1 up, which each object keeps
    velocities: np.ndarray | None = None  # (M, 3) over the ground; NaN at a first sighting


@dataclass(frozen=True, eq=False)
class _Stretch:
    """What is shared by the sweeps between two restarts."""

    votes: Votes
    sightings: Tracker  # of each sweep's own labels
    objects: Tracker  # of the fused ones


@dataclass(frozen=True, eq=False)
class _Waiting:
    place: Place
    stretch: _Stretch
    voxels: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    on_ground: np.ndarray


class Fusion:
    """Sweeps go in by `add`, and come out in the same order by `take`.

    A sweep is fused with all that were added before it is taken. What stands still is labelled by
    the votes in its voxel, and what moves by the classes that its track was seen as.

    Args:
        ahead: The most sweeps that will be added after one before it is taken.
        instances: Find the objects too.
        min_confidence: Give no label, and so no object, to points that are less sure.
    """

    def __init__(
        self, taxonomy: Taxonomy, ahead: int = 0, instances: bool = False, min_confidence: float = 0
    ) -> None:
        self._instances, self._ahead, self._min_confidence = instances, ahead, min_confidence
        self._footprints = footprints_of(taxonomy)
        self._movable = (self._footprints[:, 0] > 0) & ~taxonomy.table(taxonomy.fixed)
        self._small = self._movable & (self._footprints[:, 0] <= VEHICLE_LENGTH)
        self._ground = taxonomy.table(taxonomy.ground)
        self._trajectory = Trajectory()
        self._ids = itertools.count(1)
        self._stretch = self._new_stretch()
        self._waiting: deque[_Waiting] = deque()
        self._was_skewed = False

    def add(self, sweep: Levelled, probabilities: np.ndarray) -> None:
        """Take the next sweep, and the (N, K) probabilities of its points."""
        labels, confidence = likeliest(probabilities)
        on_ground = self._ground[labels]
        place = self._trajectory.place(sweep, ~on_ground & ~self._movable[labels])
        if place.restart or self._was_skewed:
            self._stretch = self._new_stretch()
        stretch, self._was_skewed = self._stretch, place.is_skewed
        stretch.votes.forget(each.voxels for each in self._waiting if each.stretch is stretch)
        voxels = stretch.votes.add(place.points, place.pose, probabilities, on_ground)
        clusters = find_clusters(place.points, labels, confidence, self._footprints)
        stretch.sightings.update(clusters, place.pose, place.time)
        self._waiting.append(_Waiting(place, stretch, voxels, labels, confidence, on_ground))

    def take(self) -> Fused:
        """The result of the oldest sweep that has not been taken."""
        sweep = self._waiting.popleft()
        place, tracker = sweep.place, sweep.stretch.objects
        labels, confidence = sweep.stretch.votes.read(sweep.voxels, sweep.labels, sweep.confidence)
        self._keep_what_moves(sweep, labels, confidence)
        if self._min_confidence:
            labels[confidence < self._min_confidence] = -1
        if not self._instances:
            return Fused(place, labels, confidence)
        clusters = find_clusters(place.points, labels, confidence, self._footprints)
        tracks = tracker.update(clusters, place.pose, place.time)
        velocities = tracker.velocities[tracks] @ place.pose[:3, :3]
        velocities[~self._movable[clusters.labels]] = 0
        return Fused(place, labels, confidence, clusters, tracker.ids[tracks], velocities)

    def _new_stretch(self) -> _Stretch:
        return _Stretch(
            Votes(len(self._footprints) - 1, LIFETIME + self._ahead, 0.0 if self._ahead else LEAD),
            Tracker(self._footprints, self._ahead, itertools.count()),
            Tracker(self._footprints, 0, self._ids),
        )

    def _keep_what_moves(self, sweep: _Waiting, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Correct the voxels' labels in place. They tell of what was there at other times too."""
        # Models miss people and bicycles more often than they invent them.
        rows = np.flatnonzero(labels != sweep.labels)
        rows = rows[self._small[sweep.labels[rows]] & ~self._movable[labels[rows]]]
        labels[rows], confidence[rows] = sweep.labels[rows], sweep.confidence[rows]

        boxes, classes, shares = self._trusted_tracks(sweep.stretch.sightings, sweep.place)
        inside, around = box_of(sweep.place.points, ~sweep.on_ground, boxes, MARGIN, CLEARANCE)
        rows = np.flatnonzero(inside >= 0)
        tracks = inside[rows]
        # A scrap of a wall or a hedge can be tracked too, but it does not stand free.
        stands_free = around <= CROWDED * np.bincount(tracks, minlength=len(boxes))
        agrees = sweep.labels[rows] == classes[tracks]
        taken = stands_free[tracks] & (agrees | self._small[classes[tracks]])
        taken &= labels[rows] != classes[tracks]
        labels[rows[taken]] = classes[tracks[taken]]
        confidence[rows[taken]] = np.where(agrees, sweep.confidence[rows], shares[tracks])[taken]

    def _trusted_tracks(self, tracker: Tracker, place: Place) -> tuple[np.ndarray, ...]:
        """Of the tracks that outrank votes: their boxes at `place`, classes, and classes' shares.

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
        boxes, _, ages = tracker.at(place.time)
        trusted &= abs(ages) <= PATIENCE
        boxes = moved_boxes(boxes[trusted], inverted(place.pose))
        return boxes, classes[trusted], shares[trusted]
