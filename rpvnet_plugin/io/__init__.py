"""Point-cloud readers and writers, checkpoints and pictures."""

from .readers import read_scan

__all__ = ["read_scan"]
