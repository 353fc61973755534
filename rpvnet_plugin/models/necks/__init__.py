"""Ways to fuse the views' point features."""

from .fusion import AdditiveFusion, ConcatFusion, GatedFusion

__all__ = ["AdditiveFusion", "ConcatFusion", "GatedFusion"]
