"""A merged cloud's labels, window by window."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..geometry.model_frame import with_channels
from ..geometry.windows import Windows
from ..io.console import progress
from ..jit import compiled
from ..structures import Scan, SensorProfile


def label_windows(
    classify: Callable, model: Any, scan: Scan, sensor: SensorProfile
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) classes and confidences. Where windows overlap, the surer and nearer wins."""
    windows, channels = Windows(scan, sensor, model.sensor), scan.channels(model.columns)
    labels, confidence = np.full(len(scan), -1, np.int16), np.zeros(len(scan), np.float32)
    best = np.zeros(len(scan), np.float32)
    for window in progress(windows, "Labelling windows"):
        further = [channel[window.kept] for channel in channels]
        classes, odds = classify(with_channels(window.points, further, model.sweeps))
        found = classes, odds, odds * window.weights
        _keep_best(window.rows, window.voxels, found, (labels, confidence, best))
    return labels, confidence


@compiled
def _keep_best(rows: np.ndarray, voxels: np.ndarray, found: tuple, kept: tuple) -> None:
    """Both tuples hold classes, confidences and scores: of the voxels, and of all the rows."""
    for row, voxel in zip(rows, voxels):
        if found[2][voxel] > kept[2][row]:
            kept[0][row], kept[1][row] = found[0][voxel], found[1][voxel]
            kept[2][row] = found[2][voxel]
