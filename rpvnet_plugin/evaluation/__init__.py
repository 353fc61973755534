"""Streaming IoU and benchmark submissions."""

from .error_maps import ErrorMaps
from .metric import StreamingIoU
from .modes import with_error_maps, with_submission, with_tta
from .submission import NuScenesSubmission, SemanticKittiSubmission
from .tta import AveragedViews

__all__ = [
    "AveragedViews",
    "ErrorMaps",
    "NuScenesSubmission",
    "SemanticKittiSubmission",
    "StreamingIoU",
    "with_error_maps",
    "with_submission",
    "with_tta",
]
