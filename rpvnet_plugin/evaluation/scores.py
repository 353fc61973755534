"""From labels to counts, and from counts to scores. `test` and `score` share all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import InputError
from ..jit import compiled

# Which classes a mean is taken over, by the rule for a class that the truth lacks.
ABSENT = {
    "skip": "the classes that the truth holds",
    "zero": "all classes, and one that the truth lacks counts as 0",
    "skip_unpredicted": "the classes that are in the truth or predicted",
}


def class_iou(confusion: np.ndarray) -> np.ndarray:
    """Percent IoU from (K, K + 1) counts of truth by prediction; NaN for a class in neither.

    The last column counts labelled points that got no prediction. They are misses.
    """
    hits = confusion.diagonal()
    union = confusion.sum(axis=1) + confusion[:, :-1].sum(axis=0) - hits
    return 100 * hits / np.where(union > 0, union, np.nan)


def count_scan(
    points: np.ndarray,
    predicted: np.ndarray,
    truth: np.ndarray,
    classes: int,
    distances: Sequence[float] = (),
) -> np.ndarray:
    """(bands, K, K + 1) counts of truth by prediction, in the bands between the `distances`."""
    counts = np.zeros((len(distances) + 1, classes, classes + 1), np.int64)
    arrays = map(np.ascontiguousarray, (points, predicted, truth), (np.float32, np.int64, np.int64))
    _add_counts(counts, *arrays, np.square(distances, dtype=np.float32))
    return counts


@compiled
def _add_counts(
    counts: np.ndarray,
    points: np.ndarray,
    predicted: np.ndarray,
    truth: np.ndarray,
    squared_edges: np.ndarray,
) -> None:
    """Add a scan's labelled points to (bands, K, K + 1) counts. What is no class is no label."""
    none = counts.shape[1]
    squared = np.empty(len(truth), np.float32)
    for row in range(len(truth)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        squared[row] = x * x + y * y + z * z
    band = np.full(len(truth), len(squared_edges), np.int32)
    for edge in squared_edges:
        for row in range(len(truth)):
            band[row] -= squared[row] < edge
    for row in range(len(truth)):
        if 0 <= truth[row] < none:
            column = predicted[row] if 0 <= predicted[row] < none else none
            counts[band[row], truth[row], column] += 1


@dataclass(frozen=True)
class Scores:
    """In percent: each class's IoU, which is NaN if it enters no mean, and the overall figures."""

    iou: dict[str, float]
    overall: dict[str, float]
    spread: "Scores | None" = None  # the standard deviations, if these are several runs' means


def pool(runs: Sequence[Scores]) -> Scores:
    """Return the runs' mean, with the sample's standard deviation if there are several."""
    if len(runs) == 1:
        return runs[0]
    import pandas as pd  # slow to import

    tables = pd.DataFrame(run.iou for run in runs), pd.DataFrame(run.overall for run in runs)
    spread = Scores(*(table.std().to_dict() for table in tables))
    return replace(Scores(*(table.mean().to_dict() for table in tables)), spread=spread)


@dataclass(frozen=True)
class Scorer:
    """Scores counts of the classes `names`. `StreamingIoU` explains the other fields."""

    names: Sequence[str]
    absent: str = "skip"
    subsets: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.absent not in ABSENT:
            raise InputError(f"absent={self.absent!r} is no rule; choose from {', '.join(ABSENT)}")

    def __str__(self) -> str:
        return f"mIoU is the mean over {ABSENT[self.absent]}."

    def __call__(self, confusion: np.ndarray) -> Scores:
        """From (K, K + 1) counts of truth by prediction."""
        values, true_points = class_iou(confusion), confusion.sum(axis=1)
        if self.absent == "skip":
            values[true_points == 0] = np.nan
        elif self.absent == "zero":
            values = np.nan_to_num(values)
        iou, total = dict(zip(self.names, values.tolist())), max(true_points.sum(), 1)
        overall = {
            title: _mean([iou[name] for name in subset])
            for title, subset in {"mIoU": self.names, **self.subsets}.items()
            if set(subset) <= iou.keys()  # a config with other classes inherits the subsets
        }
        overall["accuracy"] = float(100 * confusion.trace() / total)
        overall["fwIoU"] = float(np.nansum(values * true_points) / total)
        return Scores(iou, overall)


def _mean(iou: Sequence[float]) -> float:
    return float(np.nansum(iou) / max(np.isfinite(iou).sum(), 1))
