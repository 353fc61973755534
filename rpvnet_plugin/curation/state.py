"""The state that curation's steps work on."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..geometry.ground import Plane, fit_ground
from ..geometry.relief import local_heights, step_heights
from ..geometry.returns import has_return
from ..structures import Vocabulary
from .masks import Masks, Photo

LOW = 0.25  # metres; lower points count as ground


@dataclass(eq=False)
class View:
    """A photo's masks as sets of its points, which come nearest first."""

    photo: Photo
    member: np.ndarray  # (M, n) bool
    scores: np.ndarray  # (M, K + 1), as in `Masks`

    @property
    def classes(self) -> np.ndarray:
        """(M,) the likeliest class of each mask; K for none."""
        return np.where(
            self.scores.any(axis=1), self.scores.argmax(axis=1), self.scores.shape[1] - 1
        )


@dataclass(eq=False)
class FrameState:
    """One scan with its images' masks. It holds no true label, so no step can use one."""

    points: np.ndarray  # (N, 4), with z up
    vocabulary: Vocabulary
    photos: list[Photo]
    masks: list[Masks]
    views: list[View] = field(default_factory=list)
    check_heights: bool = False  # whether a point may take only the classes that fit its height
    labels: np.ndarray = field(init=False)  # (N,) classes; `none` where there is no label

    def __post_init__(self) -> None:
        self.labels = np.full(len(self.points), self.none)

    @property
    def none(self) -> int:
        return self.vocabulary.taxonomy.ignore_index

    @cached_property
    def in_view(self) -> np.ndarray:
        seen = np.zeros(len(self.points), bool)
        for photo in self.photos:
            seen[photo.rows] = True
        return seen

    @cached_property
    def returns(self) -> np.ndarray:
        """The rows that are neither NaN, infinite nor (0, 0, 0)."""
        return np.flatnonzero(has_return(self.points))

    @cached_property
    def ground(self) -> Plane | None:
        return fit_ground(self.points)

    @cached_property
    def heights(self) -> np.ndarray:
        """(N,) metres above the ground nearby; NaN where that is unknown."""
        heights = np.full(len(self.points), np.nan, np.float32)
        if self.ground is not None:
            xyz = self.points[self.returns, :3]
            heights[self.returns] = local_heights(xyz[:, :2], self.ground.height(xyz))
        return heights

    @cached_property
    def steps(self) -> np.ndarray:
        """(N,) metres above the foot of a kerb nearby; NaN for points that are not ground."""
        steps = np.full(len(self.points), np.nan, np.float32)
        if self.ground is not None:
            rows = np.flatnonzero((self.heights > -0.05) & (self.heights < LOW))
            xyz = self.points[rows, :3]
            steps[rows] = step_heights(xyz[:, :2], self.ground.height(xyz))
        return steps

    def fits(self, measure: str, values: np.ndarray) -> np.ndarray:
        """(n, K + 1): whether each value is in each class's range. NaN is in every range."""
        ranges = [getattr(concept, measure) for concept in self.vocabulary.concepts]
        low, high = np.array([*ranges, (-np.inf, np.inf)], np.float32).T
        return ~((values[:, None] < low) | (values[:, None] > high))

    def allowed(self, rows: np.ndarray) -> np.ndarray:
        """(n, K + 1): the classes that these points may take."""
        if not self.check_heights:
            return np.ones((len(rows), self.none + 1), bool)
        return self.fits("height", self.heights[rows])
