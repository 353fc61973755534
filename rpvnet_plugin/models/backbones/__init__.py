"""Feature extractors."""

from .branch import Branch, UNetBranch
from .point_branch import PointBranch
from .range_branch import RangeBranch
from .voxel_branch import VoxelBranch

__all__ = ["Branch", "PointBranch", "RangeBranch", "UNetBranch", "VoxelBranch"]
