"""Gated fusion of two or three views in one pass, and its gradient in another."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import block_for, blocks, launch
from .weight_gradient import weight_gradient

VOTES = 16  # columns of the votes' gradient: three for each view, padded for the matrix units


def gate(views: Sequence[Tensor], weight: Tensor) -> Tensor:
    out = torch.empty_like(views[0])
    _run(views, weight, [out], None, None)
    return out


def gate_gradient(
    views: Sequence[Tensor], weight: Tensor, grad: Tensor
) -> tuple[list[Tensor], Tensor]:
    grad_views, votes = (
        [torch.empty_like(view) for view in views],
        grad.new_empty((len(grad), VOTES)),
    )
    _run(views, weight, grad_views, grad, votes)
    sums = [
        weight_gradient(votes, view, None)[0, 3 * i : 3 * i + len(views)]
        for i, view in enumerate(views)
    ]
    return grad_views, torch.stack(sums)


def _run(
    views: Sequence[Tensor],
    weight: Tensor,
    outs: Sequence[Tensor],
    grad: Tensor | None,
    votes: Tensor | None,
) -> None:
    rows, width = views[0].shape
    channels = block_for(width, 1 << 16)
    block = max(2048 // channels, 1)
    tensors = [group[i % len(group)] for group in (views, outs) for i in range(3)]
    launch(
        _gate,
        (blocks(rows, block),),
        *tensors,
        weight,
        grad,
        votes,
        rows,
        width,
        VIEWS=len(views),
        BM=block,
        BC=channels,
    )


@triton.jit
def _weights(
    WEIGHT: tl.tensor, view: tl.constexpr, channel: tl.tensor, width: tl.tensor, VIEWS: tl.constexpr
) -> tuple:
    first = WEIGHT + view * VIEWS * width + channel
    inside = (channel < width) & (view < VIEWS)
    third = tl.load(first + 2 * width, inside & (VIEWS > 2), 0.0)
    return tl.load(first, inside, 0.0), tl.load(first + width, inside, 0.0), third


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.sum(a * b, 1, keep_dims=True)


@triton.jit
def _votes(
    x: tl.tensor,
    WEIGHT: tl.tensor,
    view: tl.constexpr,
    channel: tl.tensor,
    width: tl.tensor,
    VIEWS: tl.constexpr,
) -> tuple:
    """A view that is absent gives every view the same vote, which the softmax ignores."""
    a, b, c = _weights(WEIGHT, view, channel, width, VIEWS)
    return tl.sigmoid(_dot(x, a)), tl.sigmoid(_dot(x, b)), tl.sigmoid(_dot(x, c))


@triton.jit
def _back(
    direct: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    WEIGHT: tl.tensor,
    view: tl.constexpr,
    channel: tl.tensor,
    width: tl.tensor,
    VIEWS: tl.constexpr,
) -> tuple:
    """A view's gradient, and its columns of the votes' gradient, from those of its three votes."""
    wa, wb, wc = _weights(WEIGHT, view, channel, width, VIEWS)
    column = tl.arange(0, 16)[None, :] - 3 * view
    columns = tl.where(column == 0, a, tl.where(column == 1, b, tl.where(column == 2, c, 0.0)))
    return direct + a * wa + b * wb + c * wc, columns


@triton.jit(do_not_specialize=["rows"])
def _gate(
    X: tl.tensor,
    Y: tl.tensor,
    Z: tl.tensor,
    OUT_X: tl.tensor,
    OUT_Y: tl.tensor,
    OUT_Z: tl.tensor,
    WEIGHT: tl.tensor,
    GRAD: tl.tensor,
    VOTES: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    VIEWS: tl.constexpr,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    row, channel = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None], tl.arange(0, BC)[None, :]
    place, inside = row.to(tl.int64) * width + channel, (row < rows) & (channel < width)
    x, y = (
        tl.load(X + place, inside, 0.0).to(tl.float32),
        tl.load(Y + place, inside, 0.0).to(tl.float32),
    )
    z = tl.load(Z + place, inside & (VIEWS > 2), 0.0).to(tl.float32)
    xa, xb, xc = _votes(x, WEIGHT, 0, channel, width, VIEWS)
    ya, yb, yc = _votes(y, WEIGHT, 1, channel, width, VIEWS)
    za, zb, zc = _votes(z, WEIGHT, 2, channel, width, VIEWS)
    a, b, c = tl.exp(xa + ya + za), tl.exp(xb + yb + zb), tl.exp(xc + yc + zc) * (VIEWS - 2)
    scale = 1 / (a + b + c)
    a, b, c = a * scale, b * scale, c * scale
    if GRAD is None:
        tl.store(OUT_X + place, a * x + b * y + c * z, inside)
    else:
        grad = tl.load(GRAD + place, inside, 0.0).to(tl.float32)
        da, db, dc = _dot(grad, x), _dot(grad, y), _dot(grad, z)
        mean = a * da + b * db + c * dc
        da, db, dc = a * (da - mean), b * (db - mean), c * (dc - mean)
        dx, vx = _back(
            a * grad,
            da * xa * (1 - xa),
            db * xb * (1 - xb),
            dc * xc * (1 - xc),
            WEIGHT,
            0,
            channel,
            width,
            VIEWS,
        )
        dy, vy = _back(
            b * grad,
            da * ya * (1 - ya),
            db * yb * (1 - yb),
            dc * yc * (1 - yc),
            WEIGHT,
            1,
            channel,
            width,
            VIEWS,
        )
        dz, vz = _back(
            c * grad,
            da * za * (1 - za),
            db * zb * (1 - zb),
            dc * zc * (1 - zc),
            WEIGHT,
            2,
            channel,
            width,
            VIEWS,
        )
        tl.store(OUT_X + place, dx, inside)
        tl.store(OUT_Y + place, dy, inside)
        tl.store(OUT_Z + place, dz, inside & (VIEWS > 2))
        tl.store(
            VOTES + row.to(tl.int64) * 16 + tl.arange(0, 16)[None, :], vx + vy + vz, row < rows
        )
