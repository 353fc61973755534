"""Data sets, their transforms and the simulator."""

from . import transforms
from .base import ScanDataset
from .folder import FolderScans
from .nuscenes import NuScenesScans
from .rig import RigScans
from .semantickitti import SemanticKittiScans
from .statistics import class_weights
