"""Each row's best class and its probability, without writing the softmax out."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from .runtime import launch, parallel, serial
from .simd import LANES, exp, larger, load, splat, store, where_positive


def decide(logits: Tensor) -> tuple[Tensor, Tensor]:
    labels, confidence = torch.empty(len(logits), dtype=torch.int64), torch.empty(len(logits))
    values = logits.detach().float()
    values = values if values.stride(1) == 1 else values.contiguous()
    rows = values.as_strided(
        (len(values) and (len(values) - 1) * values.stride(0) + values.shape[1],), (1,)
    )
    launch(
        _decide, rows.numpy(), values.stride(0), values.shape[1], labels.numpy(), confidence.numpy()
    )
    return labels, confidence


@parallel
def _decide(
    threads: int,
    logits: np.ndarray,
    stride: int,
    classes: int,
    labels: np.ndarray,
    confidence: np.ndarray,
) -> None:
    for index in prange(threads):
        begin, end = (
            np.int64(index) * len(labels) // threads,
            (np.int64(index) + 1) * len(labels) // threads,
        )
        _decide_share(
            logits[begin * stride :], stride, classes, labels[begin:end], confidence[begin:end]
        )


@serial
def _decide_share(
    logits: np.ndarray, stride: int, classes: int, labels: np.ndarray, confidence: np.ndarray
) -> None:
    """Sixteen rows at a time, one in each lane."""
    turned = np.zeros((classes + 2, LANES), np.float32)
    base = np.int64(turned.ctypes.data)
    for first in range(0, len(labels), LANES):
        count = min(LANES, len(labels) - first)
        for r in range(count):
            for c in range(classes):
                turned[c, r] = logits[np.uint64((first + r) * stride + c)]
        top, best, total = load(base, 0, False), splat(0), splat(0)
        for c in range(1, classes):
            value = load(base, c * LANES, False)
            top, best = larger(value, top), where_positive(value - top, splat(c), best)
        for c in range(classes):
            total = total + exp(load(base, c * LANES, False) - top)
        store(base, classes * LANES, False, best)
        store(base, (classes + 1) * LANES, False, splat(1) / total)
        for r in range(count):
            labels[first + r], confidence[first + r] = turned[classes, r], turned[classes + 1, r]
