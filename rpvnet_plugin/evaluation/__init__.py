"""Streaming IoU and benchmark submissions."""

from .metric import StreamingIoU

__all__ = ["StreamingIoU"]
