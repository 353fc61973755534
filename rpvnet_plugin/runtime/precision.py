"""Mixed precision for training, by what the device can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet3d.registry import OPTIM_WRAPPERS
from mmengine.device import get_device
from mmengine.optim import OptimWrapper

from ..ops.backends.cpu.simd import HAS_BFLOAT16


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """bfloat16 autocast on the CPU, which mmengine's AmpOptimWrapper refuses."""

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def with_precision(optim_wrapper: dict[str, Any], amp: bool | None) -> dict[str, Any]:
    """The optimizer wrapper for `amp`. None means on for CPUs with bfloat16, and off for GPUs."""
    kind = optim_wrapper.get("type", "OptimWrapper")
    if kind not in ("OptimWrapper", "AmpOptimWrapper"):
        return optim_wrapper
    common = {k: v for k, v in optim_wrapper.items() if k not in ("type", "dtype", "loss_scale")}
    if amp is False:
        return common
    if get_device() == "cpu":
        # Emulated bfloat16 is slower than float32, so `amp` cannot ask for it.
        return {**common, "type": "CpuAmpOptimWrapper"} if HAS_BFLOAT16 else common
    if kind == "AmpOptimWrapper" or amp is None or get_device() != "cuda":
        return optim_wrapper
    if torch.cuda.get_device_capability() < (8, 0):
        return {**common, "type": "AmpOptimWrapper", "dtype": "float16"}
    unscaled = {"enabled": False}  # bfloat16 has float32's range
    return {**common, "type": "AmpOptimWrapper", "dtype": "bfloat16", "loss_scale": unscaled}
