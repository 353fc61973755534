"""Registered pipeline steps."""

from .cutmix import InstanceCutMix
from .geometry import RandomPose, RandomRangeNoise
from .loading import LoadScan, PackScan
from .mixing import SwapBeams, SwapSector
from .sensors import RandomBeamDrop, RandomColumnDrop, RandomIntensity

__all__ = [
    "InstanceCutMix",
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
