"""Gated fusion of two or three views in one pass, and its gradient in another."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from .runtime import empty, is_half, launch, parallel, serial, whole_vectors
from .simd import LANES, exp, fma, load, splat, store, total

Addresses = tuple[int, int, int]


def gate(views: Sequence[Tensor], weight: Tensor) -> Tensor:
    return _run(views, weight, None)[0][0]


def gate_gradient(
    views: Sequence[Tensor], weight: Tensor, grad: Tensor
) -> tuple[list[Tensor], Tensor]:
    grad_views, sums = _run(views, weight, whole_vectors(grad))
    return grad_views, sums.sum(0)[: len(views), : len(views), : weight.shape[2]]


def _run(
    views: Sequence[Tensor], weight: Tensor, grad: Tensor | None
) -> tuple[list[Tensor], Tensor]:
    """With two views, the kernel's third repeats the first, and neither votes nor gets a share."""
    count, width = len(views), weight.shape[2]
    padded = [whole_vectors(view) for view in views]
    weight = F.pad(weight.detach(), (0, -width % LANES, 0, 3 - count, 0, 3 - count))
    outs = [
        empty(*padded[0].shape, dtype=views[0].dtype) for _ in range(1 if grad is None else count)
    ]
    sums = torch.zeros(0 if grad is None else torch.get_num_threads(), *weight.shape)
    launch(
        _gate,
        tuple(padded[i % count].data_ptr() for i in range(3)),
        tuple(outs[i % len(outs)].data_ptr() for i in range(3)),
        (weight.data_ptr(), 0 if grad is None else grad.data_ptr(), sums.data_ptr()),
        (*padded[0].shape, count),
        is_half(views[0]),
    )
    return [out if out.shape[1] == width else out[:, :width].contiguous() for out in outs], sums


@parallel
def _gate(
    threads: int, views: Addresses, outs: Addresses, others: Addresses, sizes: Addresses, half: bool
) -> None:
    for thread in prange(threads):
        _gate_share(np.int64(thread), threads, views, outs, others, sizes, half)


@serial
def _gate_share(
    thread: int,
    threads: int,
    views: Addresses,
    outs: Addresses,
    others: Addresses,
    sizes: Addresses,
    half: bool,
) -> None:
    """Sixteen rows at a time, so that their sigmoids and softmax are vector operations."""
    (rows, width, count), (weight, grad, sums) = sizes, others
    sums += thread * 9 * width * 4
    scratch = np.zeros((15, LANES), np.float32)  # 9 votes, 3 shares, 3 gradients of shares
    votes, one = np.int64(scratch.ctypes.data), splat(1)
    begin, end = thread * rows // threads, (thread + 1) * rows // threads
    for first in range(begin, end, LANES):
        here = min(LANES, end - first)
        for r in range(here):
            for i in range(count):
                a = b = c = d = splat(0)
                for lane in range(0, width, LANES):
                    value = load(views[i], (first + r) * width + lane, half)
                    a = fma(value, load(weight, 3 * i * width + lane, False), a)
                    b = fma(value, load(weight, (3 * i + 1) * width + lane, False), b)
                    c = fma(value, load(weight, (3 * i + 2) * width + lane, False), c)
                    if grad:
                        d = fma(value, load(grad, (first + r) * width + lane, half), d)
                scratch[3 * i, r], scratch[3 * i + 1, r] = total(a), total(b)
                scratch[3 * i + 2, r] = total(c)
                if grad:
                    scratch[12 + i, r] = total(d)
        norm = splat(0)
        for j in range(count):
            tally = splat(0)
            for i in range(count):
                vote = one / (one + exp(splat(0) - load(votes, (3 * i + j) * LANES, False)))
                store(votes, (3 * i + j) * LANES, False, vote)
                tally = tally + vote
            store(votes, (9 + j) * LANES, False, exp(tally))
            norm = norm + exp(tally)
        for j in range(count):
            store(votes, (9 + j) * LANES, False, load(votes, (9 + j) * LANES, False) / norm)
        if grad:
            _gradient_rows(scratch, first, here, views, outs, (weight, grad, sums), sizes, half)
            continue
        for r in range(here):
            a, b, c = splat(scratch[9, r]), splat(scratch[10, r]), splat(scratch[11, r])
            for at in range((first + r) * width, (first + r + 1) * width, LANES):
                value = fma(b, load(views[1], at, half), a * load(views[0], at, half))
                store(outs[0], at, half, fma(c, load(views[2], at, half), value))


@serial
def _gradient_rows(
    scratch: np.ndarray,
    first: int,
    here: int,
    views: Addresses,
    outs: Addresses,
    others: Addresses,
    sizes: Addresses,
    half: bool,
) -> None:
    (_, width, count), (weight, grad, sums) = sizes, others
    for r in range(here):
        mean = np.float32(0)
        for j in range(count):
            mean += scratch[9 + j, r] * scratch[12 + j, r]
        for i in range(count):
            for j in range(3):  # back through the softmax and the sigmoid
                vote = scratch[3 * i + j, r]
                scratch[3 * i + j, r] = (
                    scratch[9 + j, r] * (scratch[12 + j, r] - mean) * vote * (1 - vote)
                )
            for lane in range(0, width, LANES):
                at = (first + r) * width + lane
                value, result = (
                    load(views[i], at, half),
                    splat(scratch[9 + i, r]) * load(grad, at, half),
                )
                for j in range(3):
                    place, factor = (3 * i + j) * width + lane, splat(scratch[3 * i + j, r])
                    result = fma(factor, load(weight, place, False), result)
                    store(sums, place, False, fma(factor, value, load(sums, place, False)))
                store(outs[i], at, half, result)
