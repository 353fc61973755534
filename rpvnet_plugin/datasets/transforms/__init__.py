"""Registered pipeline steps."""

from .casting import CastObjects
from .cutmix import InstanceCutMix
from .geometry import RandomPose, RandomRangeNoise
from .images import (
    LoadImages,
    PackScanWithImages,
    RandomImageColour,
    RandomImageCrop,
    RandomImageFlip,
)
from .loading import LoadScan, PackScan
from .merging import FillBetweenBeams, MergeSweeps, RandomRosette, RandomThinning
from .mixing import SwapBeams, SwapSector
from .pavement import RandomPavement
from .sensors import MisleadingIntensity, RandomBeamDrop, RandomColumnDrop, RandomIntensity
