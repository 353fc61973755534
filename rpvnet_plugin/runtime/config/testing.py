"""The options of `rpvnet test`. Each function edits a config in place and returns it."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from mmdet3d.registry import DATASETS, METRICS
from mmengine.config import Config

from ...datasets import NuScenesScans, SemanticKittiScans
from ...datasets.transforms.loading import META_KEYS
from ...errors import InputError
from ...evaluation.panoptic import RAW_LABELS
from ...structures import Taxonomy
from .loading import nodes


def with_tta(cfg: Config) -> Config:
    """Test with `cfg.tta_model`, or else with four rotations."""
    model = {"type": "AveragedViews", **cfg.get("tta_model", {})}
    if model["type"] == "Seg3DTTAModel":  # mmdet3d's takes its views from a pipeline
        cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
    hook = dict(type="PrepareTTAHook", tta_cfg=model)
    cfg.custom_hooks = [*(cfg.get("custom_hooks") or []), hook]
    return cfg


def with_error_maps(cfg: Config, folder: str | Path) -> Config:
    """Also draw each scan's mistakes into `folder`."""
    return _with_metric(cfg, dict(type="ErrorMaps", folder=str(folder)), "error maps")


def with_instances(cfg: Config) -> Config:
    """Also find objects in the predictions, and score their panoptic quality."""
    dataset = cfg.test_dataloader.dataset
    steps = dataset.get("pipeline", ())
    kinds = [str(step["type"]) for step in steps]
    if kinds[:1] != ["LoadScan"] or kinds[-1] != "PackScan":
        raise InputError("--instances needs a test pipeline from LoadScan to PackScan")
    pack = {**steps[-1], "meta_keys": (*steps[-1].get("meta_keys", META_KEYS), RAW_LABELS)}
    dataset.pipeline = [steps[0], dict(type="LoadRawLabels"), *steps[1:-1], pack]
    rules = nodes(cfg.test_evaluator)
    is_official = any(
        each.get("benchmark") or each.get("absent", "skip") != "skip" for each in rules
    )
    return _with_metric(cfg, dict(type="PanopticQuality", all_classes=is_official), "instances")


def _with_metric(cfg: Config, metric: dict[str, Any], name: str) -> Config:
    metrics = cfg.test_evaluator if isinstance(cfg.test_evaluator, list) else [cfg.test_evaluator]
    if any(str(each.get("type")).endswith("Submission") for each in metrics):
        raise InputError(f"{name} need labels and a submission reads none; choose one")
    cfg.test_evaluator = [*metrics, metric]
    return cfg


def with_submission(cfg: Config, zip_path: str | Path, split: str = "test") -> Config:
    """Label the whole of `split` into `zip_path`, with no label file opened.

    Whatever would spoil the submission is refused here, before hours of inference.
    """
    path = Path(zip_path).expanduser()
    if path.suffix != ".zip" or path.is_dir():
        raise InputError(f"{path} cannot be a submission; give a file name that ends in .zip")
    loader = cfg.test_dataloader
    settings = {k: v for k, v in loader.dataset.items() if k not in ("every", "indices")}
    kind = settings["type"]
    kind = DATASETS.get(kind) if isinstance(kind, str) else kind
    if not (kind and issubclass(kind, SemanticKittiScans | NuScenesScans)):
        raise InputError(
            f"{settings['type']} has no benchmark to submit to; use a config whose "
            "test_dataloader reads SemanticKittiScans or NuScenesScans"
        )
    dataset = DATASETS.build({**settings, "split": split, "pipeline": [], "label_root": None})
    if missing := dataset.missing():
        more = f", and {len(missing) - 12} more" if len(missing) > 12 else ""
        raise InputError(
            f"a submission needs every scan of split '{split}', but {dataset.root} lacks "
            f"{', '.join(missing[:12])}{more}; complete the download"
        )
    metric: dict[str, Any] = dict(type="SemanticKittiSubmission", path=str(path))
    if isinstance(dataset, NuScenesScans):
        meta = cfg.get("submission_meta")
        metric.update(type="NuScenesSubmission", split=dataset.split, meta=meta)
    elif dataset.taxonomy.names == Taxonomy.load("semantickitti-multiscan").names:
        metric["multiscan"] = True
    official: Taxonomy = METRICS.build(metric).taxonomy
    if dataset.taxonomy.names != official.names:
        raise InputError(
            f"a submission needs the classes of '{official.name}', but the config has those of "
            f"'{dataset.taxonomy.name}'; use a model trained on the benchmark's classes"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=path.parent).close()  # fails now if the folder is read-only

    pipeline = [
        {**step, "labels": False} if step["type"] == "LoadScan" else step
        for step in settings["pipeline"]
    ]
    dataset = {**settings, "split": split, "pipeline": pipeline}
    cfg.test_dataloader = {**loader, "dataset": dataset}
    cfg.test_evaluator = metric
    return cfg
