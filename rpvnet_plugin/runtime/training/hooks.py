"""Hooks that every shipped config uses."""

import time
from dataclasses import replace
from typing import Any

from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook, LoggerHook
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import Runner
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...checkpoints.checkpoint import plain
from ...checkpoints.description import describe
from ...checkpoints.header import KEY
from ...checkpoints.provenance import bind
from ...datasets import FolderScans
from ...datasets.base import leaf_datasets
from ...errors import InputError
from ...structures.licence import all_licences, spell_licence
from .batching import check_total_batch


def segmentor_of(runner: Runner) -> nn.Module:
    """The runner's model, out of its distributed and test-time wrappers."""
    model = runner.model
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


@HOOKS.register_module()
class PlainCheckpointHook(Hook):
    """Makes checkpoints describe their model, and hold nothing that needs unpickling."""

    priority = "LOWEST"  # after every hook that adds to a checkpoint

    def before_train(self, runner: Runner) -> None:
        check_total_batch(runner)  # here, as this hook is the one that any runner gets
        model, data = segmentor_of(runner), list(leaf_datasets(runner.train_dataloader.dataset))
        for name, buffer in model.named_buffers():
            if name.endswith("decode_head.anchors") and not buffer.any():
                raise InputError("the head has no anchors for its classes; set its `text_anchors`")
        if licence := all_licences(getattr(part, "metainfo", {}).get("licence") for part in data):
            runner.logger.info(f"The model takes its labels' licence: {spell_licence(licence)}")
            bind(model, licence)
        # Now, because the class and sensor files may have moved by the first checkpoint.
        self.header = describe(model, runner.cfg.model)
        if folders := [part for part in data if isinstance(part, FolderScans)]:
            held_out = [checksum for folder in folders for checksum in folder.index.held_out()]
            self.header = replace(self.header, held_out=held_out)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values()):
            raise InputError(  # before such checkpoints push out the good ones
                f"training diverged: the weights are not finite at iteration {runner.iter}. "
                "Lower the learning rate, or train with --no-amp."
            )
        checkpoint["meta"][KEY] = self.header.to_json()
        checkpoint["meta"]["epoch_length"] = len(runner.train_dataloader)
        for key in checkpoint.keys() - {"state_dict"}:
            checkpoint[key] = plain(checkpoint[key])
        hub = checkpoint["message_hub"]
        hub["resumed_keys"] = dict.fromkeys(hub["runtime_info"], True)


@HOOKS.register_module()
class FrozenStatisticsHook(Hook):
    """Keeps the means and variances of batch normalisation as they were loaded.

    Small batches or a few scans would give worse ones. The scales and shifts still learn.
    """

    def before_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        for module in runner.model.modules():
            if isinstance(module, _BatchNorm):
                module.eval()


@HOOKS.register_module()
class TimelyLoggerHook(LoggerHook):
    """Also logs the first step, and whenever `seconds` pass, so that slow runs show progress."""

    def __init__(self, seconds: float = 10.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seconds = seconds
        self._due = 0.0

    def every_n_inner_iters(self, batch_idx: int, n: int) -> bool:
        if not (super().every_n_inner_iters(batch_idx, n) or time.monotonic() >= self._due):
            return False
        self._due = time.monotonic() + self.seconds
        return True
