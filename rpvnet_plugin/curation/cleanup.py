"""The steps that mend point labels by the sweep's geometry (Lang3DSeg, section III-A)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy
from mmdet3d.registry import TRANSFORMS

from ..geometry.neighbours import k_nearest, pairs_within
from .labelling import EDIT_LABELS
from .state import FrameState


@TRANSFORMS.register_module()
@dataclass
class RefineGround:
    """Relabel `source` as `target` where it is low and flat. The defaults are the paper's.

    It does nothing in a vocabulary that lacks either class, or a sweep that shows no ground.

    Args:
        max_span: Of the heights within `radius`; this is what protects the foot of a trunk.
        near: Within this distance, the neighbourhood must also be a level plane.
        cell: Neighbourhoods are of the centroids of cells this wide, which bounds their size.
    """

    stage: ClassVar[int] = EDIT_LABELS
    source: str = "vegetation"
    target: str = "terrain"
    max_height: float = 0.35
    radius: float = 1.0
    max_span: float = 0.5
    near: float = 15.0
    min_planarity: float = 0.35
    max_variation: float = 0.2
    min_normal_z: float = 0.8
    cell: float = 0.2

    def __call__(self, sweep: FrameState) -> None:
        names = [name.lower() for name in sweep.vocabulary.taxonomy.names]
        if not {self.source.lower(), self.target.lower()} <= set(names):
            return
        rows = np.flatnonzero(sweep.labels == names.index(self.source.lower()))
        if not len(rows) or sweep.ground is None:
            return
        rows = rows[np.abs(sweep.ground.height(sweep.points[rows, :3])) < self.max_height]
        if not len(rows):
            return
        queries, owner = centroids(sweep.points[rows, :3], self.cell)
        xyz = sweep.points[sweep.returns, :3]
        around = np.abs(xyz - queries.mean(axis=0)) <= np.ptp(queries, axis=0) + self.radius
        support = centroids(xyz[around[:, 0] & around[:, 1] & around[:, 2]], self.cell)[0]
        flat = self._is_flat(queries, support, sweep.ground.normal)
        sweep.labels[rows[flat[owner]]] = names.index(self.target.lower())

    def _is_flat(self, queries: np.ndarray, support: np.ndarray, up: np.ndarray) -> np.ndarray:
        query, point = pairs_within(queries, support, self.radius)
        ends = np.full((2, len(queries)), -np.inf)
        for end, heights in zip(ends, (support @ up, -support @ up)):
            np.maximum.at(end, query, heights[point])
        shape = (len(queries), len(support))
        sums = scipy.sparse.coo_matrix((np.ones(len(query)), (query, point)), shape)
        counts = np.bincount(query, minlength=len(queries)).clip(1)[:, None]
        mean = sums @ support / counts
        squares = sums @ (support[:, :, None] * support[:, None]).reshape(-1, 9) / counts
        values, vectors = np.linalg.eigh(
            squares.reshape(-1, 3, 3) - mean[:, None] * mean[..., None]
        )
        least, middle, most = values.clip(1e-12).T
        planar = (
            ((middle - least) / most > self.min_planarity)
            & (least / (least + middle + most) < self.max_variation)
            & (np.abs(vectors[:, :, 0] @ up) > self.min_normal_z)
        )
        far = np.hypot(queries[:, 0], queries[:, 1]) > self.near
        return (ends.sum(axis=0) < self.max_span) & (far | planar)


def centroids(xyz: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """The centroid of each occupied cell of a grid, and the cell of each point."""
    keys = np.floor(xyz / cell).clip(1 - 2**20, 2**20 - 1).astype(np.int64) @ (1, 2**21, 2**42)
    _, owner, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.column_stack([np.bincount(owner, axis) / counts for axis in xyz.T]), owner


@TRANSFORMS.register_module()
@dataclass
class CompleteLabels:
    """Fill an unlabelled point in view whose labelled neighbours agree.

    Of its `neighbours` nearest within `radius`, at least `min_votes` must exist, and a share of
    `agreement` must have the same class.
    """

    stage: ClassVar[int] = EDIT_LABELS
    radius: float = 0.5
    neighbours: int = 5
    min_votes: int = 3
    agreement: float = 0.8

    def __call__(self, sweep: FrameState) -> None:
        labelled = sweep.labels != sweep.none
        rows, xyz = np.flatnonzero(sweep.in_view & ~labelled), sweep.points[:, :3]
        nearest = k_nearest(xyz[rows], xyz[labelled], max(self.neighbours, 1), self.radius)[1]
        classes = np.append(sweep.labels[labelled], sweep.none)[nearest]
        votes, order = np.zeros((len(rows), sweep.none + 1), np.int32), np.arange(len(rows))
        for column in classes.T:
            votes[order, column] += 1
        votes = votes[:, :-1]
        winner, total = votes.argmax(axis=1), votes.sum(axis=1)
        agreed = (total >= max(self.min_votes, 1)) & (votes.max(axis=1) >= self.agreement * total)
        agreed &= sweep.allowed(rows)[order, winner]
        sweep.labels[rows[agreed]] = winner[agreed]
