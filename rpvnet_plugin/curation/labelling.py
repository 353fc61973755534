"""The steps from masks to point labels (Lang3DSeg, section III-A)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from mmdet3d.registry import TRANSFORMS

from .masks import points_inside
from .state import FrameState, View

PROJECT, EDIT_MASKS, LABEL, EDIT_LABELS = range(4)  # a pipeline's stages, in order


@TRANSFORMS.register_module()
@dataclass
class ProjectMasks:
    """Give each mask the points that land in it, in every camera."""

    stage: ClassVar[int] = PROJECT

    def __call__(self, sweep: FrameState) -> None:
        sweep.views = [
            View(photo, points_inside(masks.bits, masks.width, photo), masks.scores.copy())
            for photo, masks in zip(sweep.photos, sweep.masks)
        ]


@TRANSFORMS.register_module()
@dataclass
class PaintByPriority:
    """Leave each point in one mask: that of the highest class priority, then of the best score."""

    stage: ClassVar[int] = EDIT_MASKS

    def __call__(self, sweep: FrameState) -> None:
        priorities = np.array([*(c.priority for c in sweep.vocabulary.concepts), -np.inf])
        for view in sweep.views:
            free = np.ones(view.member.shape[1], bool)
            for mask in np.lexsort((-view.scores.max(axis=1), -priorities[view.classes])):
                view.member[mask] &= free
                free &= ~view.member[mask]


@TRANSFORMS.register_module()
@dataclass
class CutAtDepthGap:
    """Take from each thing's mask the points behind its first gap in depth.

    Args:
        stray_share: See `first_run`.
        ground: Points lower than this do not count, as the road would bridge the gap between a
            car and a wall. With both at 0, this is the paper's exact rule.
    """

    stage: ClassVar[int] = EDIT_MASKS
    max_gap: float = 2.5
    stray_share: float = 0.15
    ground: float = 0.15

    def __call__(self, sweep: FrameState) -> None:
        taxonomy = sweep.vocabulary.taxonomy
        things = taxonomy.table(taxonomy.things)
        for view in sweep.views:
            depth = view.photo.depth
            margin = self.max_gap / 4  # it keeps wheels and feet
            low = np.zeros(len(depth), bool)
            if self.ground:
                low = sweep.heights[view.photo.rows] < self.ground
            for mask in np.flatnonzero(things[view.classes] & view.member.any(axis=1)):
                standing = view.member[mask] & ~low
                run = depth[standing if standing.any() else view.member[mask]]
                run = run[first_run(run, self.max_gap, self.stray_share)]
                view.member[mask] &= (depth >= run[0] - margin) & (depth <= run[-1] + margin)


def first_run(depth: np.ndarray, max_gap: float, stray_share: float) -> slice:
    """The nearest stretch of the sorted `depth` with no gap above `max_gap` metres.

    Unless `stray_share` is 0, it passes over a lone point, and a stretch with less than that share
    of the points: those lie in front of the object.
    """
    edges = np.r_[0, np.flatnonzero(np.diff(depth) > max_gap) + 1, len(depth)]
    sizes = np.diff(edges)
    enough = min(max(2, stray_share * len(depth)), sizes.max()) if stray_share else 0
    first = np.argmax(sizes >= enough)
    return slice(edges[first], edges[first + 1])


@TRANSFORMS.register_module()
@dataclass
class CheckShapes:
    """Rule out the classes whose `width`, `top` or `rise` a mask's points do not have.

    From here on, a point also takes only the classes whose `height` it has.
    """

    stage: ClassVar[int] = EDIT_MASKS
    max_gap: float = 1.0  # a mask is measured up to a gap in depth, to leave out what is behind it
    stray_share: float = 0.15
    kerb: float = 0.12  # no point counts for more than this in `rise`

    def __call__(self, sweep: FrameState) -> None:
        sweep.check_heights = True
        for view in sweep.views:
            xy = sweep.points[view.photo.rows, :2]
            heights = sweep.heights[view.photo.rows]
            steps = sweep.steps[view.photo.rows].clip(0, self.kerb)
            if (ground := ~np.isnan(steps)).any():
                steps -= np.median(steps[ground])  # the sensor's noise, on a surface with no kerb
            widths, tops, rises = np.full((3, len(view.member)), np.nan)
            for mask in np.flatnonzero(view.member.any(axis=1)):
                rows = np.flatnonzero(view.member[mask])
                if (low := rows[ground[rows]]).size:
                    rises[mask] = steps[low].mean()
                rows = rows[first_run(view.photo.depth[rows], self.max_gap, self.stray_share)]
                ordered = np.sort(np.vstack([xy[rows].T, heights[rows]]))
                trim = len(rows) // 20  # the outer 5% at each end are mostly a mask's overspill
                widths[mask] = np.hypot(*(ordered[:2, -1 - trim] - ordered[:2, trim]))
                tops[mask] = ordered[2, -1 - trim]
            for measure, values in (("width", widths), ("top", tops), ("rise", rises)):
                view.scores *= sweep.fits(measure, values)


@TRANSFORMS.register_module()
@dataclass
class VoteLabels:
    """Label each point by the vote of its masks, in which a smaller mask weighs more.

    Args:
        min_share: A class with no more of the vote than this leaves the point unlabelled.
        cameras_must_agree: A point that two cameras label differently gets no label. Otherwise the
            camera that sees it nearer to its axis wins, as timing and lens errors are least there.
    """

    stage: ClassVar[int] = LABEL
    min_share: float = 0.0
    cameras_must_agree: bool = False

    def __call__(self, sweep: FrameState) -> None:
        best = np.full(len(sweep.points), np.inf)
        disputed = np.zeros(len(sweep.points), bool)
        for view in sweep.views:
            labels = self._vote(view, sweep)
            found = labels != sweep.none
            rows, labels, off_axis = (
                view.photo.rows[found],
                labels[found],
                view.photo.off_axis[found],
            )
            disputed[rows] |= (sweep.labels[rows] != sweep.none) & (sweep.labels[rows] != labels)
            nearer = off_axis < best[rows]
            sweep.labels[rows[nearer]] = labels[nearer]
            best[rows[nearer]] = off_axis[nearer]
        if self.cameras_must_agree:
            sweep.labels[disputed] = sweep.none

    def _vote(self, view: View, sweep: FrameState) -> np.ndarray:
        member = view.member.astype(np.float32)
        beliefs = view.scores / view.scores.sum(axis=1, keepdims=True).clip(1e-30)
        votes = member.T @ (beliefs / np.sqrt(member.sum(axis=1, keepdims=True).clip(1)))
        needed = self.min_share * votes.sum(axis=1)
        votes *= sweep.allowed(view.photo.rows)
        return np.where(votes.max(axis=1) > needed, votes.argmax(axis=1), sweep.none)
