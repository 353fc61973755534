"""From point features to logits and losses."""

from .point_head import PointHead

__all__ = ["PointHead"]
