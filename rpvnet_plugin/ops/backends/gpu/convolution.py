"""Sparse convolution as an implicit matrix product, with no atomics and a fused epilogue.

Output rows are sorted by which neighbours they have and cut into tiles. Each tile then visits
only the offsets that one of its rows uses.
"""

from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ...sparse.epilogue import GELU, Epilogue
from ...sparse.grid import GridMap
from ...sparse.kernel_map import ImageMap, KernelMap, TransposedMap
from .runtime import block_for, blocks, dot_precision, launch


@dataclass(frozen=True)
class Tiles:
    order: Tensor  # (tiles · rows,) output row at each place, or -1
    sources: Tensor  # (tiles, K, rows) input rows, for the offsets in use first
    offsets: Tensor  # (tiles, K) which offsets those are
    counts: Tensor  # (tiles,) how many


def pack(weight: Tensor, dtype: torch.dtype) -> Tensor:
    packed = weight.detach().to(dtype, memory_format=torch.contiguous_format).contiguous()
    return _aligned(packed, axis=1)


def _aligned(x: Tensor, axis: int) -> Tensor:
    """Zeros fill the channels up to a multiple of 16; other rows cannot be loaded ahead."""
    spare = -x.shape[axis] % 16
    return F.pad(x, (0, 0) * (x.ndim - 1 - axis) + (0, spare)) if spare else x


def tile_rows(kernel_map: KernelMap | None) -> int:
    """Small tiles skip more of a sparse kernel's offsets; large ones read the weights less."""
    return 128 if kernel_map is None or isinstance(kernel_map, ImageMap) else 64


@cache
def tuning(
    rows: int, pointwise: bool, in_channels: int, out_channels: int, itemsize: int
) -> dict[str, int]:
    """From a sweep on an H100, within the 99 KB of shared memory that every Ampere card has."""
    columns = block_for(out_channels, 256 // itemsize)
    depth = block_for(
        in_channels if in_channels % 64 == 0 else min(in_channels, 32), 128 // itemsize
    )
    # Rows that are found through a table take two pipeline stages for each buffer.
    stages = (3 if in_channels > 2 * depth else 2) if pointwise else 5
    warps = 8 if pointwise and columns > 64 else 4
    return dict(BM=rows, BN=columns, BK=depth, num_warps=warps, num_stages=stages)


def convolve(
    x: Tensor,
    packed: Tensor,
    kernel_map: KernelMap | None,
    dtype: torch.dtype,
    epilogue: Epilogue | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    offsets, in_channels, out_channels = packed.shape
    out = x.new_empty((kernel_map.num_targets if kernel_map else len(x), out_channels), dtype=dtype)
    if not len(out):
        return out
    plan = tuple(vars(tiles(kernel_map)).values()) if kernel_map else (None,) * 4
    options = tuning(
        tile_rows(kernel_map), kernel_map is None, in_channels, out_channels, x.dtype.itemsize
    )
    launch(
        _convolve,
        (blocks(len(out), options["BM"]) * blocks(out_channels, options["BN"]),),
        _aligned(x, axis=1),
        packed,
        out,
        *plan,
        epilogue and epilogue.affine,
        residual,
        len(out),
        offsets,
        in_channels,
        out_channels,
        float(epilogue.slope) if epilogue else 1.0,
        int(bool(epilogue and epilogue.late_residual)),
        GELU=bool(epilogue and epilogue.slope == GELU),
        PRECISION=dot_precision(x),
        **options,
    )
    return out


def tiles(kernel_map: KernelMap) -> Tiles:
    if "tiles" not in kernel_map.cache:
        table, size = kernel_map.table, tile_rows(kernel_map)
        (offsets, rows), count, order = table.shape, blocks(table.shape[1], size), None
        origin = kernel_map.forward if isinstance(kernel_map, TransposedMap) else kernel_map
        if 8 < offsets < 32 and isinstance(origin, GridMap):
            patterns, bits = table.new_empty(rows), _bit_places(origin.kernel, table.device)
            launch(_patterns, (count,), table, bits, patterns, rows, offsets, BM=size)
            order = patterns.argsort()
        shapes = (count * size,), (count, offsets, size), (count, offsets), (count,)
        parts = [table.new_empty(shape) for shape in shapes]
        launch(_plan, (count,), table, order, *parts, rows, offsets, BM=size)
        kernel_map.cache["tiles"] = Tiles(*parts)
    return kernel_map.cache["tiles"]


@cache
def _bit_places(kernel: tuple[int, ...], device: torch.device) -> Tensor:
    """The offsets that sweeps fill least, the vertical and diagonal ones, get the highest bits."""
    steps = torch.cartesian_prod(*(torch.arange(size) - (size - 1) // 2 for size in kernel)).abs()
    rarity = steps[:, 0] + steps[:, 1] + 3 * steps[:, 2]
    return rarity.argsort(stable=True).argsort().int().to(device)


@triton.jit(do_not_specialize=["rows", "offsets"])
def _patterns(
    TABLE: tl.tensor,
    BITS: tl.tensor,
    PATTERNS: tl.tensor,
    rows: tl.tensor,
    offsets: tl.tensor,
    BM: tl.constexpr,
) -> None:
    """Each row's neighbours as bits, in an order where neighbouring patterns differ little."""
    row, k = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, 32)
    inside = (k[:, None] < offsets) & (row[None, :] < rows)
    present = tl.load(TABLE + k[:, None].to(tl.int64) * rows + row[None, :], inside, -1) >= 0
    bits = tl.sum(present.to(tl.int32) << tl.load(BITS + k, k < offsets, 0)[:, None], 0)
    for step in tl.static_range(5):  # the pattern's rank as a Gray code
        bits ^= bits >> (1 << step)
    tl.store(PATTERNS + row, -bits, row < rows)


@triton.jit(do_not_specialize=["rows", "offsets"])
def _plan(
    TABLE: tl.tensor,
    SORTED: tl.tensor,
    ORDER: tl.tensor,
    SOURCES: tl.tensor,
    OFFSETS: tl.tensor,
    COUNTS: tl.tensor,
    rows: tl.tensor,
    offsets: tl.tensor,
    BM: tl.constexpr,
) -> None:
    tile, lane = tl.program_id(0).to(tl.int64), tl.arange(0, BM)
    place = tile * BM + lane
    row = place if SORTED is None else tl.load(SORTED + place, place < rows, 0)
    tl.store(ORDER + place, tl.where(place < rows, row, -1))
    count = 0
    for first in range(0, offsets, 32):
        k = first + tl.arange(0, 32)
        inside = (k[:, None] < offsets) & (place[None, :] < rows)
        sources = tl.load(TABLE + k[:, None].to(tl.int64) * rows + row[None, :], inside, -1)
        used = (tl.max(sources, 1) >= 0).to(tl.int32)
        slot = tile * offsets + count + tl.cumsum(used, 0) - 1
        tl.store(SOURCES + slot[:, None] * BM + lane[None, :], sources, used[:, None] > 0)
        tl.store(OFFSETS + slot, k, used > 0)
        count += tl.sum(used, 0)
    tl.store(COUNTS + tile, count)


@triton.jit(do_not_specialize=["rows", "offsets", "late"])
def _convolve(
    X: tl.tensor,
    WEIGHT: tl.tensor,
    OUT: tl.tensor,
    ORDER: tl.tensor,
    SOURCES: tl.tensor,
    OFFSETS: tl.tensor,
    COUNTS: tl.tensor,
    AFFINE: tl.tensor,
    RESIDUAL: tl.tensor,
    rows: tl.tensor,
    offsets: tl.tensor,
    in_channels: tl.tensor,
    out_channels: tl.tensor,
    slope: tl.tensor,
    late: tl.tensor,
    GELU: tl.constexpr,
    PRECISION: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    panels, chunks = tl.cdiv(out_channels, BN), tl.cdiv(in_channels, BK)
    tile, lane = tl.program_id(0) // panels, tl.arange(0, BM)
    column = tl.program_id(0) % panels * BN + tl.arange(0, BN)
    if ORDER is None:
        row = tl.where(tile * BM + lane < rows, tile * BM + lane, -1)
        steps = chunks
    else:
        row = tl.load(ORDER + tile * BM + lane)
        steps = chunks * tl.load(COUNTS + tile)
    sums = tl.zeros((BM, BN), tl.float32)
    for step in range(steps):
        channel = step % chunks * BK + tl.arange(0, BK)
        if ORDER is None:
            source, k = row, 0
        else:
            slot = tile * offsets + step // chunks
            source, k = tl.load(SOURCES + slot.to(tl.int64) * BM + lane), tl.load(OFFSETS + slot)
        a = tl.load(
            X + source[:, None].to(tl.int64) * in_channels + channel[None, :],
            (source[:, None] >= 0) & (channel[None, :] < in_channels),
            0.0,
        )
        b = tl.load(
            WEIGHT + (k * in_channels + channel[:, None]) * out_channels + column[None, :],
            (channel[:, None] < in_channels) & (column[None, :] < out_channels),
            0.0,
        )
        sums = tl.dot(a, b, sums, input_precision=PRECISION)
    place = row[:, None].to(tl.int64) * out_channels + column[None, :]
    wanted = column[None, :] < out_channels
    inside = (row[:, None] >= 0) & wanted
    if AFFINE is not None:
        affine = AFFINE + column[None, :]
        sums = sums * tl.load(affine, wanted) + tl.load(affine + out_channels, wanted)
        if RESIDUAL is not None:
            added = tl.load(RESIDUAL + place, inside, 0.0).to(tl.float32)
            sums = tl.where(late != 0, sums, sums + added)
        if GELU:
            sums *= 0.5 + 0.5 * tl.erf(sums * 0.7071067812)
        else:
            sums = tl.where(sums > 0, sums, sums * slope)
        sums = sums * tl.load(affine + 2 * out_channels, wanted) + tl.load(
            affine + 3 * out_channels, wanted
        )
        if RESIDUAL is not None:
            sums = tl.where(late != 0, sums + added, sums)
    tl.store(OUT + place, sums, inside)
