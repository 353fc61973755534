"""Hooks and set-up around mmengine's runner."""

from .config import load_config
from .hooks import PlainCheckpointHook, TimelyLoggerHook
from .precision import CpuAmpOptimWrapper
from .runner import SegRunner

__all__ = [
    "CpuAmpOptimWrapper",
    "PlainCheckpointHook",
    "SegRunner",
    "TimelyLoggerHook",
    "load_config",
]
