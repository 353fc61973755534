"""Building blocks of the networks."""

from .conv import ConvLayer
from .pooling import DynamicGridPool, GridPool

__all__ = ["ConvLayer", "DynamicGridPool", "GridPool"]
