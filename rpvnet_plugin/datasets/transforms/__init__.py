"""Registered pipeline steps."""

from .geometry import RandomPose, RandomRangeNoise
from .loading import LoadScan, PackScan
from .mixing import SwapBeams, SwapSector
from .sensors import RandomBeamDrop, RandomColumnDrop, RandomIntensity

__all__ = [
    "LoadScan",
    "PackScan",
    "RandomBeamDrop",
    "RandomColumnDrop",
    "RandomIntensity",
    "RandomPose",
    "RandomRangeNoise",
    "SwapBeams",
    "SwapSector",
]
