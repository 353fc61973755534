"""Registered networks."""

from . import backbones, heads, losses, necks, segmentors  # noqa: F401
from .batch import PointBatch

__all__ = ["PointBatch"]
