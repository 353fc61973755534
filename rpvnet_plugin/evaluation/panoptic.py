"""Panoptic quality, of label files and of the objects in a model's labels."""

from typing import Any

import numpy as np
from mmdet3d.registry import METRICS, TRANSFORMS

from ..drives.clusters import check_things, find_clusters, footprints_of
from ..errors import InputError
from ..structures import Taxonomy
from ..structures.benchmarks import BENCHMARKS, benchmark_with
from .metric import CountingMetric, Scored

RAW_LABELS = "raw_labels"
ID_OFFSET = 1 << 32  # above every instance id
COUNTS = ("pan_tp", "pan_fp", "pan_fn", "pan_iou")


@TRANSFORMS.register_module()
class LoadRawLabels:
    """Adds the scan's raw ids, with their instances, for `PackScan` to pass on as RAW_LABELS."""

    def __call__(self, sample: dict) -> dict:
        sample[RAW_LABELS] = sample["dataset"].read_labels(sample, len(sample["points"]))
        return sample


def count_segments(
    predicted: np.ndarray, true: np.ndarray, taxonomy: Taxonomy, min_points: int | None = None
) -> np.ndarray:
    """(5, K + 1): each class's COUNTS in one scan, and its points that have a true instance id.

    As in SemanticKITTI's scorer, each (N,) raw label with its instance id is one segment.
    """
    from mmdet3d.evaluation.functional.panoptic_seg_eval import EvalPanoptic  # slow to import

    names, classes = [*taxonomy.names, "none"], [*map(taxonomy.to_classes, (predicted, true))]
    least = min_points or BENCHMARKS[benchmark_with(taxonomy) or "semantickitti"].min_points
    scorer = EvalPanoptic(names, [], [], least, ID_OFFSET, {}, [taxonomy.ignore_index])
    segments = (np.unique(raw, return_inverse=True)[1] for raw in (predicted, true))
    scorer.add_panoptic_sample(*classes, *segments)
    with_ids = np.bincount(classes[1][true >> 16 > 0], minlength=len(names))
    return np.array([*(getattr(scorer, name) for name in COUNTS), with_ids], float)


def score_segments(counts: np.ndarray, taxonomy: Taxonomy, all_classes: bool) -> dict[str, float]:
    """Average over the classes in the truth, or over `all_classes` as the benchmarks do."""
    hits, false, missed, overlap, with_ids = counts[:, :-1]
    if not with_ids.any():
        raise InputError(
            "the true labels have no instance ids, so panoptic quality cannot be scored; "
            "put them in the label files' upper 16 bits, or leave out --instances"
        )
    segments, scored = hits + (false + missed) / 2, (hits + missed > 0) | all_classes
    quality = 100 * overlap / segments.clip(0.5)
    figures = dict(
        PQ=quality[scored].mean(),
        SQ=(100 * overlap / hits.clip(1))[scored].mean(),
        RQ=(100 * hits / segments.clip(0.5))[scored].mean(),
        PQ_things=quality[scored & taxonomy.table(taxonomy.movable)[:-1]].mean(),
        **{f"PQ/{taxonomy.names[k]}": quality[k] for k in np.flatnonzero(scored)},
    )
    return {name: float(value) for name, value in figures.items()}


@METRICS.register_module()
class PanopticQuality(CountingMetric):
    """`PQ`, `SQ`, `RQ`, `PQ_things` and `PQ/<class>` in percent. Only movable things are objects.

    Args:
        min_points: A smaller segment is neither a miss nor a false find. By default 50, or 15 for
            nuScenes' classes.
        all_classes: Count a class that the truth lacks as 0.
    """

    def __init__(self, min_points: int | None = None, all_classes: bool = False) -> None:
        super().__init__()
        self.min_points, self.all_classes = min_points, all_classes

    def count(self, sample: dict, scan: Scored) -> np.ndarray:
        taxonomy = self._taxonomy()
        footprints = footprints_of(taxonomy) * ~taxonomy.table(taxonomy.fixed)[:, None]
        points, labels = scan[0][:, :4].copy(), scan[1].clip(-1, taxonomy.ignore_index)
        found = find_clusters(points, labels, np.ones(len(labels)), footprints).members + 1
        predicted = taxonomy.to_raw(labels) | found.astype(np.uint32) << 16
        return count_segments(predicted, sample[RAW_LABELS], taxonomy, self.min_points)

    def compute_metrics(self, results: Any) -> dict[str, float]:
        return score_segments(results, self._taxonomy(), self.all_classes)

    def _taxonomy(self) -> Taxonomy:
        if "taxonomy" not in self.dataset_meta:
            raise InputError("--instances needs a data set of ours, such as SemanticKittiScans")
        check_things(taxonomy := Taxonomy.load(self.dataset_meta["taxonomy"]))
        return taxonomy
