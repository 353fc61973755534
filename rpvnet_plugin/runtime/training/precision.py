"""Mixed precision for training, by what the device can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet3d.registry import OPTIM_WRAPPERS
from mmengine.optim import OptimWrapper

from ...ops.precision import has_bfloat16


@OPTIM_WRAPPERS.register_module()
class Bfloat16OptimWrapper(OptimWrapper):
    """bfloat16 autocast, which needs no loss scaling. mmengine's AmpOptimWrapper refuses a CPU."""

    def __init__(self, device_type: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.device_type = device_type

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast(self.device_type, torch.bfloat16):
            yield

    def _clip_grad(self) -> None:
        """Clip as mmengine does, without making the host wait for the norm that is logged."""
        groups = self.optimizer.param_groups
        parameters = [p for group in groups for p in group["params"] if p.grad is not None]
        norm = self.clip_func(parameters, **self.clip_grad_kwargs) if parameters else None
        if norm is not None:
            self.message_hub.update_scalar(f"train/{self.grad_name}", norm)


def with_precision(
    optim_wrapper: dict[str, Any], amp: bool | None, device: torch.device
) -> dict[str, Any]:
    """The optimizer wrapper for `amp`. None means bfloat16 where the device has it."""
    kind = optim_wrapper.get("type", "OptimWrapper")
    if kind not in ("OptimWrapper", "AmpOptimWrapper"):
        return optim_wrapper
    common = {k: v for k, v in optim_wrapper.items() if k not in ("type", "dtype", "loss_scale")}
    if amp is False:
        return common
    if device.type == "cuda" and kind == "AmpOptimWrapper":
        return optim_wrapper
    if has_bfloat16(device):
        return {**common, "type": "Bfloat16OptimWrapper", "device_type": device.type}
    if device.type == "cuda" and amp:
        return {**common, "type": "AmpOptimWrapper", "dtype": "float16"}
    return common  # emulated bfloat16 is slower than float32
