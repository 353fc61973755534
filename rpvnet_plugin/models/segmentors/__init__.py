"""Whole models, from scans to labels."""

from .base import PointSegmentor
from .ensemble import SoftmaxEnsemble
from .rpvnet import RPVNet

__all__ = ["PointSegmentor", "RPVNet", "SoftmaxEnsemble"]
