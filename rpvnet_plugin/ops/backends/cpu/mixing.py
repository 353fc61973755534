"""Weighted sums, means and maxima of rows."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ...row_mix import RowMix
from .runtime import empty, is_half, launch, parallel, serial, whole_vectors
from .simd import LANES, fma, larger, load, prefetch, splat, store

_NO_WEIGHTS = np.empty(0, np.float32)
CHUNK = 64  # rows that a thread takes at a time


def mix(x: Tensor, mix: RowMix, maximum: bool = False) -> Tensor:
    weights = _NO_WEIGHTS if mix.weights is None else mix.weights.numpy()
    matrix = mix.starts.numpy(), mix.sources.numpy(), weights
    if mix.weights is None and not maximum and not is_half(x):
        out = empty(len(mix), x.shape[1], dtype=torch.float32)
        launch(_exact_mean, x.detach().numpy(), matrix[0], matrix[1], out.numpy())
        return out
    padded = whole_vectors(x)
    out = empty(len(mix), padded.shape[1], dtype=x.dtype)
    launch(_mix, padded.data_ptr(), out.data_ptr(), out.shape[1], is_half(x), maximum, *matrix)
    return out if padded is x else out[:, : x.shape[1]].contiguous()


def rows_of_entries(mix: RowMix) -> Tensor:
    lengths = np.diff(mix.starts.numpy(), prepend=0, append=len(mix.sources))
    return torch.from_numpy(np.arange(-1, len(mix) + 1, dtype=np.int32).repeat(lengths))


@parallel
def _exact_mean(
    threads: int, x: np.ndarray, starts: np.ndarray, sources: np.ndarray, out: np.ndarray
) -> None:
    """Sums in float64, so that the order of a cell's points leaves no trace in float32."""
    for thread in prange(threads):
        sums = np.empty(x.shape[1])
        for first in range(np.int64(thread) * CHUNK, len(out), threads * CHUNK):
            for row in range(first, min(first + CHUNK, len(out))):
                for c in range(len(sums)):
                    sums[c] = 0
                for entry in range(starts[row], starts[row + 1]):
                    for c in range(len(sums)):
                        sums[c] += x[np.uint64(sources[entry]), c]
                share = 1 / max(starts[row + 1] - starts[row], 1)
                for c in range(len(sums)):
                    out[row, c] = sums[c] * share


@parallel
def _mix(
    threads: int,
    x: int,
    out: int,
    width: int,
    half: bool,
    maximum: bool,
    starts: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    for thread in prange(threads):
        _mix_share(
            np.int64(thread), threads, x, out, width, half, maximum, starts, sources, weights
        )


@serial
def _mix_share(
    thread: int,
    threads: int,
    x: int,
    out: int,
    width: int,
    half: bool,
    maximum: bool,
    starts: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    rows, longest, weighted = len(starts) - 1, 0, len(weights) > 0
    for row in range(rows):
        longest = max(longest, starts[row + 1] - starts[row])
    # Rows that are read once come from memory, and are fetched ahead. The others are in cache.
    row_bytes, ahead = width * (2 if half else 4), np.uint64(0 if weighted else 16)
    places, factors = np.empty(longest + 1, np.int64), np.empty(longest + 1, np.float32)
    work = starts - starts[0] + 2 * np.arange(rows + 1)  # each thread takes one equal run of it
    bounds = np.searchsorted(work, work[-1] * np.arange(thread, thread + 2) // threads)
    for row in range(bounds[0], bounds[1]):
        count = np.uint64(0)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            if ahead and entry + ahead < len(sources):
                start = x + max(sources[entry + ahead], 0) * row_bytes
                for line in range(start, start + row_bytes, 64):
                    prefetch(line)
            places[count] = sources[entry] * width
            factors[count] = weights[entry] if weighted else np.float32(1)
            count += np.uint64(sources[entry] >= 0)
        scale = splat(1 if weighted or maximum or count == 0 else 1 / count)
        for lane in range(0, width, 2 * LANES):
            other = min(lane + LANES, width - LANES)  # two vectors at a time
            a = b = splat(-np.inf if maximum and count else 0)
            for j in range(count):
                u, v = load(x, places[j] + lane, half), load(x, places[j] + other, half)
                if maximum:
                    a, b = larger(a, u), larger(b, v)
                else:
                    a, b = fma(splat(factors[j]), u, a), fma(splat(factors[j]), v, b)
            store(out, row * width + lane, half, a * scale)
            store(out, row * width + other, half, b * scale)
