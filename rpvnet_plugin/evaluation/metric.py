"""IoU from running counts, so that memory does not grow with the number of points."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from mmdet3d.registry import METRICS
from mmengine.dist import all_gather_object, get_dist_info, is_main_process
from mmengine.evaluator import BaseMetric
from mmengine.logging import MMLogger

from ..errors import InputError
from ..structures import Taxonomy
from ..structures.benchmarks import BENCHMARKS
from .confusion import draw_confusion
from .scores import Scorer, count_scan
from .tables import as_text

Scored = tuple[np.ndarray, np.ndarray, np.ndarray]  # points, predicted classes, true classes
TABULATED = re.compile(r"(?<= )(\S+/)?m?IoU/.+?: (nan|[-+.e\d]+)( +|$)")  # in mmengine's log line


def scored_scans(data_batch: dict, data_samples: Sequence[dict]) -> Iterator[Scored]:
    """The points, predicted classes and true classes of each scan in a batch."""
    inputs = data_batch["inputs"]
    if isinstance(inputs, list):  # mmdet3d's TTA pipeline gives a batch for each view
        inputs = inputs[0]
    for points, sample in zip(inputs["points"], data_samples):
        predicted = sample["pred_pts_seg"]["pts_semantic_mask"].cpu().numpy()
        truth = (sample.get("eval_ann_info") or {}).get("pts_semantic_mask")
        if truth is None or not len(truth) == len(predicted) == len(points):
            raise InputError(
                f"{sample.get('lidar_path')} has no label for each of its {len(predicted)} points; "
                "to score, the pipeline must load labels and the data set needs test_mode=True"
            )
        yield points.cpu().numpy(), predicted, np.asarray(truth)


class CountingMetric(BaseMetric):
    """Sums each scan's counts over all ranks, and gives the sum to `compute_metrics`."""

    default_prefix = ""

    def __init__(self, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._reset()

    def _reset(self) -> None:
        self.earlier: Any = 0
        self.latest: Any = 0  # it alone may be a repeat that pads this rank's share
        self.scans = 0

    def count(self, sample: dict, scan: Scored) -> np.ndarray:
        """The counts of one scan."""
        raise NotImplementedError

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample, scan in zip(data_samples, scored_scans(data_batch, data_samples)):
            self.earlier += self.latest
            self.latest = self.count(sample, scan)
            self.scans += 1

    def evaluate(self, size: int) -> dict[str, float]:
        rank, ranks = get_dist_info()
        padded = (self.scans - 1) * ranks + rank >= size
        counts = all_gather_object(self.earlier + self.latest * (not padded))
        self._reset()
        figures = self.compute_metrics(sum(counts))
        return {f"{self.prefix}/{k}" if self.prefix else k: v for k, v in figures.items()}


@METRICS.register_module()
class StreamingIoU(CountingMetric):
    """`mIoU`, `accuracy`, `fwIoU`, `IoU/<class>` and `mIoU/<near>-<far>m`, all in percent.

    Args:
        absent: How a class that the truth lacks enters a mean. "skip" leaves it out, so that all
            models' means are over the same classes. "zero" counts it as 0, as SemanticKITTI's
            scorer does. "skip_unpredicted" does so only if it is predicted, as nuScenes' does.
        subsets: More means, each a name and its classes.
        distances: The edges in metres between bands of distance from the sensor.
        picture: Where to draw the confusion matrix; True puts `confusion.png` beside the log.
        benchmark: Its official rule replaces `absent`, as long as the classes are its own.
    """

    def __init__(
        self,
        absent: str = "skip",
        subsets: Mapping[str, Sequence[str]] | None = None,
        distances: Sequence[float] = (10, 20, 30, 50),
        picture: str | bool = False,
        prefix: str | None = None,
        benchmark: str | None = None,
    ) -> None:
        super().__init__(prefix)
        if benchmark and benchmark not in BENCHMARKS:
            raise InputError(f"{benchmark!r} is no benchmark; choose from {', '.join(BENCHMARKS)}")
        self.scorer = Scorer((), absent, subsets or {})
        self.distances, self.picture, self.benchmark = sorted(distances), picture, benchmark

    def count(self, sample: dict, scan: Scored) -> np.ndarray:
        return count_scan(*scan, len(self.dataset_meta["classes"]), self.distances)

    def compute_metrics(self, results: Any) -> dict[str, float]:
        """From (bands, K, K + 1) counts."""
        names, confusion = tuple(self.dataset_meta["classes"]), results.sum(axis=0)
        scorer = replace(self.scorer, names=names)
        if self.benchmark and Taxonomy.load(self.benchmark).names == names:
            scorer = replace(scorer, absent=BENCHMARKS[self.benchmark].absent)
        whole, bands = scorer(confusion), {}
        by_band = replace(scorer, absent="skip")  # a band lacks many classes
        for (near, far), counts in zip(pairwise([0, *self.distances, np.inf]), results):
            if counts.any():
                bands[f"{near:g}-{far:g}m" if far < np.inf else f"{near:g}m+"] = by_band(counts)
        if is_main_process():
            logger = MMLogger.get_current_instance()
            logger.info(f"\n{as_text({'all': whole, **bands})}\n{scorer}")
            logger.addFilter(_shorten)
            if isinstance(self.picture, str):
                draw_confusion(Path(self.picture), confusion, names)
            elif self.picture and logger.log_file:
                draw_confusion(Path(logger.log_file).with_name("confusion.png"), confusion, names)
        return {
            **whole.overall,
            **{f"mIoU/{band}": scores.overall["mIoU"] for band, scores in bands.items()},
            **{f"IoU/{name}": value for name, value in whole.iou.items()},
        }


def _shorten(record: logging.LogRecord) -> bool:
    """Keep the table's cells out of the runner's line. Hooks and backends still get them all."""
    if str(record.msg).startswith(("Epoch(", "Iter(")):
        record.msg = TABULATED.sub("", record.msg)
    return True
