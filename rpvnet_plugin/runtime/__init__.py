"""Hooks and set-up around mmengine's runner."""

from .config.loading import load_config
from .training.data_hooks import ClassWeightsHook, InstanceCutMixHook
from .training.fine_tuning import BeforeAndAfterHook, KeepKnowledgeHook
from .training.hooks import FrozenStatisticsHook, PlainCheckpointHook, TimelyLoggerHook
from .training.loops import SegTestLoop, SegValLoop
from .training.precision import Bfloat16OptimWrapper
from .training.rates import ScaledRates
from .training.repeatable import RepeatableHook
from .training.runner import SegRunner
