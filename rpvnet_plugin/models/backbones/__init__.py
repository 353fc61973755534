"""Feature extractors."""

from .branch import Branch, UNetBranch
from .cylinder import AsymmetricUNet, CylinderEncoder
from .image_encoder import ImageEncoder
from .point_branch import PointBranch
from .point_transformer import SerializedTransformer
from .range_branch import RangeBranch
from .voxel_branch import VoxelBranch

__all__ = [
    "AsymmetricUNet",
    "Branch",
    "CylinderEncoder",
    "ImageEncoder",
    "PointBranch",
    "RangeBranch",
    "SerializedTransformer",
    "UNetBranch",
    "VoxelBranch",
]
