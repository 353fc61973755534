"""Hooks for a run that starts from weights: they keep what it knew, and show what it gained."""

from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.nn.modules.batchnorm import _BatchNorm

from ...checkpoints.loading import CLASSIFIER, WITH_OTHER_CLASSES, carry_classes, load_model
from ...evaluation.curves import draw_curves
from ...evaluation.scores import Scores
from ...evaluation.tables import as_text
from ...inference.predictor import Predictor
from ...io.results.output_folder import OutputFolder
from ...structures.class_names import match_classes
from .hooks import segmentor_of

KEEPS, SCORES = "keeps_knowledge", "scores_so_far"  # in the message hub, and so in checkpoints
CURVES = "curves.png"


@HOOKS.register_module()
class KeepKnowledgeHook(Hook):
    """Keeps a model close to its starting weights, if those know at least half of its classes.

    The starting model then labels the points that have no label.

    Args:
        start: Those weights. By default `load_from`, which a resumed run no longer has.
        pull: Divided by the number of scans, it is a weight decay towards them (L2-SP).
        few: With fewer scans, their batch statistics stay as they are.
    """

    def __init__(self, start: str | None = None, pull: float = 800.0, few: int = 200) -> None:
        self.start, self.pull, self.few = start, pull, few
        self.teacher: Any = None

    def before_train(self, runner: Runner) -> None:
        start = self.start or (not runner._resume and runner._load_from)
        if not start or (runner._resume and not runner.message_hub.get_info(KEEPS)):
            return
        model: Any = segmentor_of(runner)
        self.model = model.deployed()[1] if hasattr(model, "deployed") else model
        teacher: Any = load_model(start)
        self.sources = match_classes(model.taxonomy.names, teacher.taxonomy.names)
        if 2 * len(self.sources) < len(model.taxonomy):
            return
        runner.message_hub.update_info(KEEPS, True)
        self.teacher = Predictor(teacher, model.data_preprocessor.device)
        self.scans = len(runner.train_dataloader.dataset)
        self.classes = np.full(len(teacher.taxonomy) + 1, model.taxonomy.ignore_index)
        self.classes[[*self.sources.values()][::-1]] = [*self.sources][::-1]
        runner.logger.info(f"Keeping what {start} knows, and filling in the points without a label")

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if not self.teacher:
            return
        teacher = self.teacher.model
        if self.scans < self.few:
            known = dict(teacher.named_modules())
            for name, module in self.model.named_modules():
                if isinstance(module, _BatchNorm) and repr(module) == repr(known.get(name)):
                    module.eval()
        if (
            self.model.sweeps > 1
            or teacher.channels != self.model.channels[: len(teacher.channels)]
        ):
            return
        for points, sample in zip(data_batch["inputs"]["points"], data_batch["data_samples"]):
            labels = sample.gt_pts_seg.pts_semantic_mask
            if (is_free := labels == self.model.taxonomy.ignore_index).any():
                inputs = points[:, : 4 + len(teacher.channels)].contiguous().numpy()
                taught, _ = self.teacher(inputs)
                labels[is_free] = torch.from_numpy(self.classes[taught]).to(labels)[is_free]

    @torch.no_grad()
    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if not self.teacher:
            return
        ours = dict(self.model.named_parameters())
        start = carry_classes(ours, dict(self.teacher.model.named_parameters()), self.sources)
        share = min(runner.optim_wrapper.param_groups[0]["lr"] * self.pull / self.scans, 1)
        for name, parameter in ours.items():
            is_comparable = CLASSIFIER.search(name) or not WITH_OTHER_CLASSES.search(name)
            if is_comparable and name in start and start[name].shape == parameter.shape:
                parameter.lerp_(start[name], share)


@HOOKS.register_module()
class BeforeAndAfterHook(Hook):
    """Scores the starting weights, and ends with a table of the gain and a plot of the run."""

    def before_train(self, runner: Runner) -> None:
        if runner._load_from and not runner._resume and runner.val_loop:
            runner.logger.info("Scoring the starting weights")
            with patch.object(runner, "call_hook"):  # no hook expects scores before the first step
                runner.message_hub.update_info(SCORES, [[0, runner.val_loop.run()]])

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if history := runner.message_hub.get_info(SCORES):
            history.append([runner.iter, dict(metrics or {})])

    def after_train(self, runner: Runner) -> None:
        history, scalars = runner.message_hub.get_info(SCORES) or [], runner.message_hub.log_scalars
        if len(history) < 2 or runner.rank or "train/loss" not in scalars:
            return
        before, after = (_as_scores(metrics) for _, metrics in (history[0], history[-1]))
        table = as_text(dict(before=before, after=after))
        if unseen := int(np.isnan([*after.iou.values()]).sum()):
            table += f"\nThe validation labels lack {unseen} classes, so no loss shows on those."
        folder = OutputFolder(runner._folder.path, "train")  # type: ignore[attr-defined]
        if folder.is_free(CURVES):
            with folder.writing(CURVES) as path:
                means = {step: _as_scores(metrics).overall for step, metrics in history}
                draw_curves(path, runner.iter, scalars["train/loss"].data[0], means)
            table += f"\nThe curves are in {folder.root / CURVES}"
        runner.logger.info(f"Before and after fine-tuning:\n{table}")


def _as_scores(metrics: dict[str, Any]) -> Scores:
    figures = {key: value for key, value in metrics.items() if isinstance(value, float)}
    iou = {key.removeprefix("IoU/"): figures[key] for key in figures if key.startswith("IoU/")}
    return Scores(iou, {key: figures[key] for key in figures if "IoU/" not in key})
