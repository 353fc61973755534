"""A sparse matrix that makes new rows of features from weighted sums of old ones."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(eq=False)
class RowMix:
    """out[i] = Σ weights[e] · x[sources[e]], over e in starts[i]:starts[i + 1].

    A source of -1 is skipped. Without weights, each row is the mean of its sources.
    """

    starts: Tensor  # (rows + 1,) int32
    sources: Tensor  # (entries,) int32
    weights: Tensor | None  # (entries,) float32
    num_sources: int
    long_rows: bool = False  # a hint for kernels: rows may have hundreds of entries
    cache: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def even(cls, sources: Tensor, weights: Tensor, num_sources: int) -> "RowMix":
        """From (rows, J) sources and weights."""
        step = sources.shape[1]
        starts = torch.arange(
            0, sources.numel() + 1, step, dtype=torch.int32, device=sources.device
        )
        return cls(starts, sources.reshape(-1), weights.reshape(-1), num_sources)

    def __len__(self) -> int:
        return len(self.starts) - 1
