"""Data sets, their transforms and the simulator."""

from . import transforms
from .base import ScanDataset
from .semantickitti import SemanticKittiScans

__all__ = ["ScanDataset", "SemanticKittiScans", "transforms"]
