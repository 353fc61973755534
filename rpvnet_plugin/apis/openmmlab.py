"""Our files and models under mmdet3d's `init_model`, `inference_segmentor` and inferencer."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.dataset import Compose

from ..checkpoints.catalog import find_weights
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.description import describe, differences
from ..checkpoints.loading import load_weights
from ..datasets.transforms.sample import set_points
from ..errors import InputError
from ..geometry.model_frame import to_model_frame, with_channels
from ..geometry.sensor_estimate import estimate_sensor, reach
from ..io import read_scan
from ..models.segmentors import PointSegmentor
from ..structures import Scan
from ..upstream.inference import adapt_inferencer, load_checkpoints_of
from .segmenter import remembered_sensor

SHAPING = ("model.backbone.", "model.sensor.")  # settings that change labels, and no tensor


def load_for_inference(model: PointSegmentor, filename: str) -> dict[str, Any]:
    """Load any of our weights strictly, and return what mmdet3d wants of a checkpoint."""
    checkpoint = Checkpoint.read(find_weights(filename))
    load_weights(model, checkpoint)
    if checkpoint.header:
        model.unchecked = checkpoint.path, checkpoint.header.model
        if model.scan_sensor is None:
            model.scan_sensor = checkpoint.header.model.get("scan_sensor")
    if _level_scans not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_level_scans, with_kwargs=True)
    adapt_inferencer(_inferencer_pipeline)
    taxonomy = model.taxonomy
    dataset_meta = dict(classes=taxonomy.names, taxonomy=taxonomy.to_dict())
    meta = {**checkpoint.training.get("meta", {}), "dataset_meta": dataset_meta}
    return {**checkpoint.training, "meta": meta, "state_dict": checkpoint.tensors}


def _level_scans(model: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Bring scans that came from no data set into the model's frame, as `Segmenter` does."""
    samples = kwargs.get("data_samples") or []
    if not samples or not all("scan" in sample for sample in samples):
        return None
    _check_config(model)
    stated = remembered_sensor(model)
    inputs = kwargs["inputs"]
    levelled = []
    for points, sample in zip(inputs["points"], samples):
        scan, rows = sample.scan, points.cpu().numpy()
        if "columns" in stated and Path(sample.lidar_path).is_file():
            scan = read_scan(Path(sample.lidar_path), stated["columns"])  # `LoadScan` knew none
            rows = scan.points
        estimate = estimate_sensor(scan, stated, model.sensor)
        rows = to_model_frame(rows, estimate.sensor, model.sensor)
        rows = with_channels(rows, scan.channels(model.columns), model.sweeps)
        levelled.append(points.new_tensor(rows))
    inputs = {**inputs, "points": levelled, "max_range": reach(model.sensor, stated)}
    return args, {**kwargs, "inputs": inputs}


def _check_config(model: Any) -> None:
    """Refuse a config that reads scans otherwise than the weights learned to.

    mmdet3d gives the model its config only after loading, so this waits for the first scan.
    """
    if not (hasattr(model, "cfg") and hasattr(model, "unchecked")):
        return
    path, stored = model.unchecked
    changed = differences(describe(model, model.cfg.model).model, stored, SHAPING)
    if settings := [f"{key}={value!r}" for key, value in changed.items()]:
        raise InputError(
            f"{path} was trained with {', '.join(settings)}, unlike the config. Give the config "
            "that `train` saved, or one with those settings; `Segmenter` needs none."
        )
    del model.unchecked


def _inferencer_pipeline(model: Any, cfg: Any) -> Callable[[dict], Any] | None:
    """From `dict(points=file or array)` to a sample, if the config reads scans with `LoadScan`."""
    from mmdet3d.structures import Box3DMode  # slow to import

    first, *rest = cfg.test_dataloader.dataset.pipeline
    if first["type"] != "LoadScan":
        return None
    cfg.setdefault("visualizer", dict(type="ScanVisualizer"))
    columns = remembered_sensor(model).get("columns")
    numbers = itertools.count()

    def load(given: dict[str, Any]) -> dict[str, Any]:
        points = given["points"]
        if isinstance(points, str | os.PathLike):
            scan, name = read_scan(Path(points), columns), str(points)
        else:  # the name is that of its file of predictions
            scan, name = Scan.from_array(points, columns=columns), f"{next(numbers):08d}"
        sample = dict(scan=scan, lidar_path=name, box_mode_3d=Box3DMode.LIDAR)
        set_points(sample, scan.points.copy())
        return sample

    return Compose([load, *rest])


load_checkpoints_of(PointSegmentor, load_for_inference)
