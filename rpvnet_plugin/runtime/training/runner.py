"""mmengine's runner, with safe checkpoints and the same recipe on any hardware."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmengine.config import Config
from mmengine.dist import broadcast, master_only
from mmengine.hooks import CheckpointHook
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import RUNNERS
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop
from torch import nn

from ...checkpoints.catalog import find_weights
from ...checkpoints.checkpoint import Checkpoint, latest_checkpoint
from ...checkpoints.description import describe, differences
from ...checkpoints.loading import init_weights, load_weights
from ...datasets import FolderScans
from ...datasets.base import ScanDataset, leaf_datasets
from ...errors import InputError
from ...evaluation import ScanVisualizer
from ...io.atomic import atomic_path
from ...io.results.output_folder import OutputFolder
from ...sources.table import INDEX, IndexPath
from ...upstream.configs import FaithfulConfig
from ...upstream.needless_warnings import is_needed
from ...upstream.running import (
    LateRemoval,
    LateScalars,
    honour_runner_type,
    one_cycle_of_any_length,
)
from ..config.loading import nodes
from .batching import keep_total_batch
from .failures import explained
from .hooks import segmentor_of
from .placement import PlacedRunner, on_first_rank
from .precision import with_precision
from .resuming import resumable
from .work_folder import WorkFolder, close_log_file, to_file_only

OWN_HOOKS = {
    "plain_checkpoint": {"type": "PlainCheckpointHook"},
    "repeatable": {"type": "RepeatableHook"},
}
OPTIONAL_HOOKS = ("keep", "before_and_after")


@RUNNERS.register_module()  # mmengine's own registry: mmdet3d's tools look nowhere else
class SegRunner(PlacedRunner):
    """Reads the config keys `total_batch_size`, `amp` and `device`. See docs/training.md."""

    optim_wrapper: Any
    _load_from: Any
    _training = False
    started = False  # whether a batch has gone through the model

    def __init__(self, model: Any, work_dir: str, **kwargs: Any) -> None:
        self._folder = WorkFolder(work_dir)
        self._removals = LateRemoval()
        if kwargs.get("experiment_name") is None:
            # Runners of one name and second would share a logger and the checkpoints to delete.
            name = Path(getattr(kwargs.get("cfg"), "filename", None) or "run").stem
            kwargs["experiment_name"] = f"{name}_{uuid4().hex[:6]}"
        with self._tidy_if_refused(), ExitStack() as self._while_building:
            super().__init__(model, work_dir, **kwargs)

    @classmethod
    def from_cfg(cls, cfg: Config | dict[str, Any]) -> "SegRunner":
        settings = {"runner_type": cls.__name__, **copy.deepcopy(dict(cfg))}
        _load_what_the_model_reads(settings)
        filename = getattr(cfg, "filename", None)
        return super().from_cfg(FaithfulConfig(settings, cfg_text=" ", filename=filename))

    def train(self) -> nn.Module:
        self._training = True
        with ExitStack() as cleanup, self._tidy_if_refused():
            cleanup.callback(self._folder.unlock)
            self._load_from, self._resume = on_first_rank(self._claim_work_dir)
            keep_total_batch(self, self.device)
            if isinstance(self.optim_wrapper, dict):
                amp = self.cfg.get("amp")
                self.optim_wrapper = with_precision(self.optim_wrapper, amp, self.device)
            with one_cycle_of_any_length():
                return super().train()

    def test(self) -> dict[str, Any]:
        self._resume = False
        with self._tidy_if_refused():
            if self._load_from is None and not (self._has_loaded or self._training):
                untrained = init_weights(segmentor_of(self), fine_tune=False)
                if untrained:
                    raise InputError(f"give a checkpoint: the config loads none for {untrained[0]}")
            return super().test()

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        if fn_name in ("before_train", "before_test"):
            loaders = [self.train_dataloader if fn_name == "before_train" else self.test_dataloader]
            loaders += [self.val_dataloader] if fn_name == "before_train" and self._val_loop else []
            for loader in loaders:
                _check_data(segmentor_of(self), loader.dataset)
        if fn_name.startswith("after_") and fn_name.endswith("_iter") and not self.started:
            self.started = True
            self.dump_config()
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train":
            for hook in self.hooks:
                if isinstance(hook, CheckpointHook):
                    hook.file_backend = self._removals

    # Its parts

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        # None turns a hook off, which mmengine allows only for its own.
        wanted = {name: h for name, h in (hooks or {}).items() if h or name not in OPTIONAL_HOOKS}
        super().register_default_hooks({**wanted, **OWN_HOOKS})

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        logger.addFilter(is_needed)
        self._while_building.enter_context(to_file_only(logger))  # 300 lines of config and hooks
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        # Here, and not in a base config: mmdet3d's bases have one, and two bases may not.
        if isinstance(visualizer, dict | None):
            backends = self.cfg.get("vis_backends", [dict(type="LocalVisBackend")])
            defaults = dict(type=ScanVisualizer, vis_backends=copy.deepcopy(backends))
            visualizer = defaults | (visualizer or {})
        return super().build_visualizer(visualizer)

    def build_message_hub(self, *args: Any, **kwargs: Any) -> MessageHub:
        return LateScalars.adopt(super().build_message_hub(*args, **kwargs))

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and "by_epoch" in loop:
            _check_loop(loop)
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: Any) -> Any:
        return super().build_val_loop(_with_type(loop, "SegValLoop"))

    def build_test_loop(self, loop: Any) -> Any:
        return super().build_test_loop(_with_type(loop, "SegTestLoop"))

    # The work folder

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        super().setup_env(env_cfg)
        self._timestamp = on_first_rank(lambda: self._folder.make_log_folder(self._timestamp))

    @contextmanager
    def _tidy_if_refused(self) -> Iterator[None]:
        """A failure is explained, and if no work was done it leaves no file."""
        try:
            with explained(self._folder.path):
                yield
        except BaseException:
            if not self.started:
                if hasattr(self, "logger"):
                    close_log_file(self.logger)
                self._folder.discard()
            raise

    def _claim_work_dir(self) -> tuple[Any, bool]:
        """Return the weights to load and whether to resume. Refuse to write over another run."""
        self._folder.lock()
        latest = latest_checkpoint(self._folder.path)
        load_from, resume = self._load_from, self._resume
        if resume and load_from is None:
            load_from, resume = latest and str(latest), latest is not None
        if latest and not (resume and latest.samefile(find_weights(load_from))):
            raise InputError(
                f"{self.work_dir} holds an earlier run, up to {latest.name}. Continue it with "
                "--resume, or choose another --work-dir."
            )
        index = self._unsaved_index()
        if (
            index
            and not resume
            and not index.content.can_write(OutputFolder(self._folder.path, "index"))
        ):
            raise InputError(
                f"{index} or its table was written or edited by hand, and is left as it is; give "
                "it as --data-root, with no other data option, or choose another --work-dir"
            )
        return load_from, resume

    def _unsaved_index(self) -> IndexPath | None:
        files = (node.get("ann_file") for node in nodes(self.cfg._cfg_dict))
        return next((file for file in files if isinstance(file, IndexPath) and file.unsaved), None)

    @master_only
    def dump_config(self) -> None:
        """Save the index, and training's config. Neither replaces a file of the user's."""
        if index := self._unsaved_index():
            folder = OutputFolder(self._folder.path, "index")
            held = folder.record.find(INDEX)
            if (
                not self._training
                and (folder.root / INDEX).exists()
                and not (held and held.details)
            ):
                folder = OutputFolder(Path(self.log_dir), "index")  # the other is a training run's
            index.content.write(folder, details=None if self._training else dict(of="test"))
        source = Path(self.cfg.filename or f"{self.timestamp}.py")
        if self._training:
            folder = OutputFolder(self._folder.path, "train")
            folder.protect([source])
            for data in leaf_datasets(self.val_dataloader.dataset) if self._val_loop else ():
                for row in data.index.rows if isinstance(data, FolderScans) else ():
                    if name := row.kept_name():
                        folder.offer(name, (data.root / row.labels).read_bytes())
            folder.offer(f"{source.stem}.py", self.cfg.pretty_text.encode())

    # Checkpoints

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if "://" in str(out_dir):
            raise InputError(f"checkpoints cannot be written atomically to {out_dir}; use a folder")
        path = Path(out_dir, filename)
        with atomic_path(path) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **kwargs)
        self._removals.flush(path)

    def _init_model_weights(self) -> None:
        model = segmentor_of(self)
        init_weights(model, fine_tune=True)
        for tensor in model.state_dict().values():
            broadcast(tensor)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Load a file or a zoo model: strictly, unless a new run starts from it."""
        checkpoint = Checkpoint.read(find_weights(filename))
        model = segmentor_of(self)
        fine_tune = self._training and not self._resume
        load_weights(model, checkpoint, fine_tune)
        if checkpoint.header:
            # Equal tensors can still be another model: one with another voxel size, say.
            config = self.cfg.model.get("module", self.cfg.model)  # mmdet3d's --tta wraps it
            ours = describe(model, config).model
            under = "model.backbone." if fine_tune else "model."  # other classes are its purpose
            if changed := differences(ours, checkpoint.header.model, (under,)):
                self.logger.warning(f"{filename} was trained with another {', '.join(changed)}")
        content = resumable(checkpoint, self) if self._resume else {}
        content["state_dict"] = copy.deepcopy(model.state_dict())
        self.call_hook("after_load_checkpoint", checkpoint=content)
        model.load_state_dict(content["state_dict"])  # EMAHook swaps in the unaveraged weights
        self._has_loaded = True
        self.logger.info(f"Loaded {checkpoint.path}")
        return content

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        self._resume = True
        super().resume(filename, *args, **kwargs)


honour_runner_type(SegRunner)


def _load_what_the_model_reads(settings: dict[str, Any]) -> None:
    """Make each `LoadScan` load the columns and sweeps that the model reads."""
    model = settings.get("model")
    models = [node for node in nodes(model) if node is model or "decode_head" in node]
    reads = {key: each[key] for each in models for key in ("columns", "sweeps") if key in each}
    for node in nodes(settings):
        if node.get("type") == "LoadScan":
            node.update(reads)


def _with_type(loop: Any, kind: str) -> Any:
    return {"type": kind, **loop} if isinstance(loop, dict) and not loop.get("fp16") else loop


def _check_loop(loop: dict[str, Any]) -> None:
    kind = EpochBasedTrainLoop if loop["by_epoch"] else IterBasedTrainLoop
    length = "max_epochs" if loop["by_epoch"] else "max_iters"
    if unknown := loop.keys() - {"by_epoch", *inspect.signature(kind).parameters}:
        raise InputError(f"this config has no train_cfg.{min(unknown)}; its length is {length}")
    if not (isinstance(loop.get(length), int | float) and loop[length] >= 1):
        raise InputError(f"train_cfg.{length} is {loop.get(length)!r}; give a number from 1 up")


def _check_data(model: nn.Module, dataset: Any) -> None:
    ours = getattr(model, "taxonomy", None)
    for leaf in leaf_datasets(dataset):
        theirs = getattr(leaf, "taxonomy", None)
        if ours and theirs and ours.names != theirs.names:
            raise InputError(
                f"the model predicts the classes of '{ours.name}', but the data has those of "
                f"'{theirs.name}'; give model.taxonomy and the data set the same classes"
            )
        if isinstance(leaf, ScanDataset) and leaf.loads_labels:
            leaf.check_labels()
