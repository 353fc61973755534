"""Losses on (N, K) logits and (N,) labels. With no labelled point, each is zero."""

from .cross_entropy import PointCrossEntropy
from .lovasz import PointLovasz

__all__ = ["PointCrossEntropy", "PointLovasz"]
