"""Sparse grids and the maps that convolutions on them follow."""

from .epilogue import Epilogue
from .grid import SparseGrid
from .kernel_map import KernelMap

__all__ = ["Epilogue", "KernelMap", "SparseGrid"]
