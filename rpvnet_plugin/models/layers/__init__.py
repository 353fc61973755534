"""Building blocks of the networks."""

from .conv import ConvLayer

__all__ = ["ConvLayer"]
