"""Layer normalisation and a residual, several rows at a time: torch gives each row a block."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from .runtime import block_for, blocks, launch


def layer_norm(x: Tensor, norm: nn.LayerNorm, residual: Tensor | None) -> Tensor:
    out, channels = torch.empty_like(x), block_for(x.shape[1], 1 << 16)
    rows = max(2048 // channels, 1)
    launch(
        _layer_norm,
        (blocks(len(x), rows),),
        x,
        residual,
        out,
        norm.weight,
        norm.bias,
        *x.shape,
        norm.eps,
        BM=rows,
        BC=channels,
    )
    return out


@triton.jit(do_not_specialize=["rows"])
def _layer_norm(
    X: tl.tensor,
    RESIDUAL: tl.tensor,
    OUT: tl.tensor,
    WEIGHT: tl.tensor,
    BIAS: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    eps: tl.tensor,
    BM: tl.constexpr,
    BC: tl.constexpr,
) -> None:
    row, channel = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None], tl.arange(0, BC)[None, :]
    place, inside = row.to(tl.int64) * width + channel, (row < rows) & (channel < width)
    x = tl.load(X + place, inside, 0.0).to(tl.float32)
    x = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / width, 0.0)
    x *= tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / width + eps)
    x = x * tl.load(WEIGHT + channel, channel < width) + tl.load(BIAS + channel, channel < width)
    if RESIDUAL is not None:
        x += tl.load(RESIDUAL + place, inside, 0.0).to(tl.float32)
    tl.store(OUT + place, x, inside)
