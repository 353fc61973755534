"""Hooks and set-up around mmengine's runner."""

from .config import load_config
from .data_hooks import ClassWeightsHook, InstanceCutMixHook
from .hooks import PlainCheckpointHook, TimelyLoggerHook
from .precision import CpuAmpOptimWrapper
from .rates import ScaledRates
from .runner import SegRunner

__all__ = [
    "ClassWeightsHook",
    "CpuAmpOptimWrapper",
    "InstanceCutMixHook",
    "PlainCheckpointHook",
    "ScaledRates",
    "SegRunner",
    "TimelyLoggerHook",
    "load_config",
]
