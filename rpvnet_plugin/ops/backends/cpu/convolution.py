"""Sparse convolution and its weight gradient, as fused gather-multiply-accumulate kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from ...sparse.epilogue import GELU, Epilogue
from ...sparse.kernel_map import KernelMap
from .runtime import empty, is_half, launch, parallel, serial, whole_vectors
from .simd import LANES, exp, fma, larger, load, pair_up, splat, store, where_positive
from .tile import ROWS, panel_width, tile

BLOCK = 64 * ROWS  # output rows whose sums stay in cache while every offset adds to them
STEPS = 128  # of the weight gradient's sum over rows, between visits to its result


@dataclass(frozen=True)
class Panels:
    """A weight cut into (panel, offset, step, column) words, in the order `tile` reads them."""

    words: Tensor
    out_channels: int


def pack(weight: Tensor, dtype: torch.dtype) -> Panels:
    per_word = 4 // dtype.itemsize
    offsets, in_channels, out_channels = weight.shape
    padded = whole_vectors(weight.detach())
    if in_channels % per_word:
        padded = F.pad(padded, (0, 0, 0, 1))
    width = panel_width(padded.shape[2])
    cut = padded.unflatten(2, (-1, width)).unflatten(1, (-1, per_word)).permute(3, 0, 1, 4, 2)
    words = empty(*cut.shape, dtype=dtype)
    for part in range(per_word):  # each copy is then along a long axis
        words[..., part] = cut[..., part]
    return Panels(words, out_channels)


def convolve(
    x: Tensor,
    packed: Panels,
    kernel_map: KernelMap | None,
    dtype: torch.dtype,
    epilogue: Epilogue | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    count, offsets, steps, width, per_word = packed.words.shape
    if x.shape[1] % per_word:
        x = F.pad(x, (0, 1))
    out = empty(kernel_map.num_targets if kernel_map else len(x), count * width, dtype=dtype)
    affine = whole_vectors(epilogue.affine) if epilogue else None
    added = None if residual is None else whole_vectors(residual.to(dtype))
    launch(
        _convolve,
        (x.data_ptr(), packed.words.data_ptr(), out.data_ptr()),
        (len(out), count, offsets, steps, width),
        (is_half(x), is_half(out), kernel_map is None, bool(epilogue and epilogue.late_residual)),
        *(_pairs(kernel_map) if kernel_map else _NO_PAIRS),
        0 if affine is None else affine.data_ptr(),
        0 if added is None else added.data_ptr(),
        float(epilogue.slope) if epilogue else 1.0,
    )
    return out if out.shape[1] == packed.out_channels else out[:, : packed.out_channels]


def weight_gradient(x: Tensor, grad: Tensor, kernel_map: KernelMap | None) -> Tensor:
    table = kernel_map.table if kernel_map else torch.arange(len(x), dtype=torch.int32)[None]
    inputs, outputs = whole_vectors(x), whole_vectors(grad)
    parts = min(torch.get_num_threads(), 1 + len(grad) // BLOCK)
    sums = empty(parts, len(table), inputs.shape[1] + ROWS, outputs.shape[1], dtype=torch.float32)
    launch(
        _weight_gradient,
        (inputs.data_ptr(), inputs.shape[1]),
        (outputs.data_ptr(), outputs.shape[1]),
        table.numpy(),
        sums.numpy(),
        panel_width(outputs.shape[1]),
        is_half(x),
    )
    return sums[:, :, : x.shape[1], : grad.shape[1]].sum(0)


_NO_PAIRS = np.empty((0, 2, 0), np.int32), np.empty((0, 0), np.int32)


def _pairs(kernel_map: KernelMap) -> tuple[np.ndarray, np.ndarray]:
    if "blocks" not in kernel_map.cache:
        table = kernel_map.table
        blocks = -(-kernel_map.num_targets // BLOCK)
        pairs = empty(blocks, 2, len(table) * BLOCK + 1, dtype=torch.int32).numpy()
        starts = np.empty((blocks, len(table) + 1), np.int32)
        launch(_list_pairs, table.numpy(), pairs, starts)
        kernel_map.cache["blocks"] = pairs, starts
    return kernel_map.cache["blocks"]


@parallel
def _list_pairs(threads: int, table: np.ndarray, pairs: np.ndarray, starts: np.ndarray) -> None:
    """For each block and offset, the (source, target) rows, filled up to whole tiles."""
    for block in prange(len(starts)):
        sources, targets, count = pairs[block, 0], pairs[block, 1], 0
        for k in range(len(table)):
            starts[block, k] = count
            column = table[k, block * BLOCK : (block + 1) * BLOCK]
            for row in range(len(column)):
                sources[np.uint64(count)], targets[np.uint64(count)] = column[row], row
                count += column[row] >= 0
            while count % ROWS:
                sources[count], targets[count] = 0, BLOCK  # a spare row of sums takes these
                count += 1
        starts[block, len(table)] = count


@parallel
def _convolve(
    threads: int,
    addresses: tuple[int, int, int],
    sizes: tuple[int, int, int, int, int],
    flags: tuple[bool, bool, bool, bool],
    pairs: np.ndarray,
    starts: np.ndarray,
    affine: int,
    residual: int,
    slope: float,
) -> None:
    for thread in prange(threads):
        _convolve_share(
            thread, threads, addresses, sizes, flags, pairs, starts, affine, residual, slope
        )


@serial
def _convolve_share(
    thread: int,
    threads: int,
    addresses: tuple[int, int, int],
    sizes: tuple[int, int, int, int, int],
    flags: tuple[bool, bool, bool, bool],
    pairs: np.ndarray,
    starts: np.ndarray,
    affine: int,
    residual: int,
    slope: float,
) -> None:
    x, weights, out = addresses
    rows, panels, offsets, steps, width = sizes
    half, half_out, pointwise, late = flags
    columns, zero, slopes = panels * width, splat(0), splat(slope)
    scratch = np.zeros((BLOCK + 2) * width, np.float32)
    sums = (np.int64(scratch.ctypes.data) + 63) & -64
    lists = np.empty((2, ROWS), np.int32)
    blocks = (rows + BLOCK - 1) // BLOCK
    whole = blocks >= 8 * threads  # then one thread takes all of a block's panels, and its input
    for item in range(blocks * panels):
        block, panel = divmod(item, panels)
        if (block if whole else item) % threads != thread:
            continue
        first = block * BLOCK
        count = min(BLOCK, rows - first)
        for k in range(offsets):
            matrix = (weights + (panel * offsets + k) * steps * width * 4, width * 4, steps)
            begin, end = (0, count) if pointwise else (starts[block, k], starts[block, k + 1])
            for at in range(begin, end, ROWS):
                if pointwise:
                    for i in range(ROWS):
                        lists[0, i] = first + min(at + i, count - 1)
                        lists[1, i] = at + i if at + i < count else BLOCK
                    sources = np.int64(lists.ctypes.data)
                    targets = sources + 4 * ROWS
                else:
                    sources = np.int64(pairs.ctypes.data) + block * pairs.strides[0] + 4 * at
                    targets = sources + pairs.strides[1]
                tile((x, steps * 4, sources), 4, matrix, (sums, width * 4, targets), width, half)
        for row in range(count):
            for lane in range(0, width, LANES):
                value = load(sums, row * width + lane, False)
                store(sums, row * width + lane, False, zero)
                column = panel * width + lane
                place = (first + row) * columns + column
                if affine:
                    added = load(residual, place, half_out) if residual else zero
                    value = fma(
                        value, load(affine, column, False), load(affine, columns + column, False)
                    )
                    value = value if late else value + added
                    value = (
                        _gelu(value)
                        if slope == GELU
                        else where_positive(value, value, value * slopes)
                    )
                    scale = load(affine, 2 * columns + column, False)
                    value = fma(value, scale, load(affine, 3 * columns + column, False))
                    value = value + added if late else value
                store(out, place, half_out, value)
    scratch[0] = lists[0, 0]  # a last use, or numba frees arrays that are known only by address


@serial
def _gelu(x: Any) -> Any:
    """x Φ(x), with the normal tail of Abramowitz and Stegun's 26.2.17, good to 1e-7."""
    t = splat(1) / fma(larger(x, splat(0) - x), splat(0.2316419), splat(1))
    series = fma(fma(splat(1.330274429), t, splat(-1.821255978)), t, splat(1.781477937))
    series = fma(fma(series, t, splat(-0.356563782)), t, splat(0.319381530)) * t
    tail = series * exp(fma(x * x, splat(-0.5), splat(-0.918938533)))
    return x * where_positive(x, splat(1) - tail, tail)


@parallel
def _weight_gradient(
    threads: int,
    x: tuple[int, int],
    grad: tuple[int, int],
    table: np.ndarray,
    sums: np.ndarray,
    width: int,
    half: bool,
) -> None:
    parts, rows = len(sums), table.shape[1]
    for index in prange(parts):
        part = np.int64(index)
        begin, end = part * rows // parts, (part + 1) * rows // parts
        _weight_gradient_share(x, grad, table, begin, end, sums[part], width, half)


@serial
def _weight_gradient_share(
    x: tuple[int, int],
    grad: tuple[int, int],
    table: np.ndarray,
    begin: int,
    end: int,
    sums: np.ndarray,
    width: int,
    half: bool,
) -> None:
    """The product of gathered x, transposed, and gathered grad: a step is one or two row pairs."""
    batch = 2 * STEPS if half else STEPS
    sources, targets = np.empty(batch, np.int64), np.empty(batch, np.int64)
    # Rows one vector longer than needed do not all fall into the same cache sets.
    x_stride, grad_stride = x[1] + LANES, grad[1] + LANES
    scratch = np.zeros(STEPS * (x_stride + grad_stride) + LANES, np.float32)
    left = (np.int64(scratch.ctypes.data) + 63) & -64
    right = left + 4 * STEPS * x_stride
    channels = np.arange(x[1] + ROWS).astype(np.int32)
    sums[:] = 0
    for k in range(len(table)):
        row, result = begin, np.int64(sums.ctypes.data) + k * sums.strides[0]
        while row < end:
            count = 0
            while row < end and count < batch:
                sources[count], targets[count] = table[k, row], row
                count += table[k, row] >= 0
                row += 1
            _gather_steps(x, sources, count, left, x_stride, half)
            _gather_steps(grad, targets, count, right, grad_stride, half)
            steps = (count + 1) // 2 if half else count
            for column in range(0, grad[1], width):
                matrix = (right + 4 * column, 4 * grad_stride, steps)
                for channel in range(0, x[1], ROWS):
                    picked = np.int64(channels.ctypes.data) + 4 * channel
                    into = (result + 4 * column, 4 * grad[1], picked)
                    tile((left, 4, picked), 4 * x_stride, matrix, into, width, half)
    scratch[0] = channels[0]  # a last use, as above


@serial
def _gather_steps(
    matrix: tuple[int, int], rows: np.ndarray, count: int, into: int, stride: int, half: bool
) -> None:
    base, width = matrix
    per_step = 2 if half else 1
    for step, i in enumerate(range(0, count, per_step)):
        for lane in range(0, width, LANES):
            value = load(base, rows[i] * width + lane, half)
            if half:
                partner = (
                    load(base, rows[i + 1] * width + lane, True) if i + 1 < count else splat(0)
                )
                value = pair_up(value, partner)
            store(into, step * stride + lane, False, value)
