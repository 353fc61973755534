"""Hooks that connect the training data to the schedule and to the model."""

from collections.abc import Mapping

import numpy as np
import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...datasets import class_weights
from ...datasets.base import leaf_datasets, steps_of
from ...datasets.transforms import InstanceCutMix
from ...errors import InputError


@HOOKS.register_module()
class InstanceCutMixHook(Hook):
    """Keeps the pipeline's `InstanceCutMix` off until the last epochs of an epoch-based run."""

    def __init__(self, last_epochs: int = 10) -> None:
        self.last_epochs = last_epochs

    def before_train_epoch(self, runner: Runner) -> None:
        enabled = runner.max_epochs - runner.epoch <= self.last_epochs
        for dataset in leaf_datasets(runner.train_dataloader.dataset):
            for step in steps_of(dataset.pipeline):
                if isinstance(step, InstanceCutMix) and bool(step.enabled) != enabled:
                    step.enabled.fill_(enabled)
                    runner.logger.info(f"Instance CutMix is {'on' if enabled else 'off'}")


@HOOKS.register_module()
class ClassWeightsHook(Hook):
    """Fills every head's `class_weights`, from the training labels unless `weights` are stated.

    Args:
        weights: By class name. The classes that it leaves out weigh 1.
    """

    def __init__(
        self, limits: tuple[float, float] = (0.2, 8.0), weights: Mapping[str, float] | None = None
    ) -> None:
        self.limits = limits
        self.weights = weights

    def before_train(self, runner: Runner) -> None:
        dataset = runner.train_dataloader.dataset
        names = dataset.metainfo["classes"]
        if self.weights is None:
            weights = class_weights(dataset, self.limits)
        elif unknown := self.weights.keys() - set(names):
            raise InputError(f"cannot weight {sorted(unknown)}; use any of {', '.join(names)}")
        else:
            weights = np.array([self.weights.get(name, 1) for name in names], np.float32)
        for name, buffer in runner.model.named_buffers():
            if name.endswith(".class_weights"):
                buffer.copy_(torch.from_numpy(weights))
        listed = zip(names, weights)
        runner.logger.info(f"Class weights: {', '.join(f'{n} {w:.2f}' for n, w in listed)}")
