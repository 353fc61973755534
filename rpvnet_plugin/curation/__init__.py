"""Point labels from camera images and words, with no annotation (Lang3DSeg, section III-A)."""

from .cleanup import CompleteLabels, RefineGround
from .curator import Curator
from .labelling import CheckShapes, CutAtDepthGap, PaintByPriority, ProjectMasks, VoteLabels
from .masks import Masks, Photo
from .pipeline import Pipeline
from .sources import FolderMasks, Sam2SiglipMasks, Sam3Masks
from .state import FrameState
