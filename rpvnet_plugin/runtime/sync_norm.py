"""Batch norm over the rows of all processes, on the CPU. torch's SyncBatchNorm needs GPUs."""

from typing import Any

import torch
import torch.distributed
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverProcesses.forward(ctx, gradient)


class CpuSyncBatchNorm(_BatchNorm):
    """Every process must call it, even one that has no rows."""

    def _check_input_dim(self, x: Tensor) -> None:
        """Channels are the second of any number of dimensions."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        rows = x.movedim(1, -1).float()
        others, add_up = tuple(range(x.ndim - 1)), _SumOverProcesses.apply
        count = int(add_up(torch.tensor(rows.shape[:-1].numel())))
        mean = add_up(rows.sum(others)) / max(count, 1)
        rows = rows - mean
        variance = add_up(rows.square().sum(others)) / max(count, 1)
        if count > 1:
            self._track(mean, variance * count / (count - 1))
        rows = rows * (variance + self.eps).rsqrt()
        if self.affine:
            rows = rows * self.weight + self.bias
        return rows.movedim(-1, 1).to(x.dtype)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        steps = int(self.get_buffer("num_batches_tracked").add_(1))
        momentum = 1 / steps if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(variance, momentum)


def share_statistics(module: nn.Module) -> nn.Module:
    """`module` with each batch norm replaced by a `CpuSyncBatchNorm` of the same state."""
    if isinstance(module, _BatchNorm):
        settings = (module.eps, module.momentum, module.affine, module.track_running_stats)
        shared = CpuSyncBatchNorm(module.num_features, *settings)
        shared._parameters, shared._buffers = module._parameters, module._buffers
        return shared.train(module.training)
    for name, child in module.named_children():
        module.add_module(name, share_statistics(child))
    return module
