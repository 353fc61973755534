"""Turning any config to the user's index, or to other labels for a benchmark's scans."""

import re
from ast import literal_eval
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdet3d.registry import DATASETS
from mmengine.config import Config

from ...checkpoints.checkpoint import Checkpoint
from ...datasets import FolderScans, NuScenesScans, ScanDataset
from ...datasets.transforms import LoadScan
from ...errors import InputError
from ...geometry.sensor_estimate import levelled_sensor
from ...io.console import say, warn
from ...io.results.output_folder import classes_of
from ...sources.options import DataOptions
from ...sources.recognition import indexed_benchmark
from ...sources.summary import describe_left_out, describe_split
from ...sources.table import IndexPath
from ...structures import SensorProfile, Taxonomy
from ...structures.taxonomy import TaxonomySpec
from .loading import nodes
from .own_classes import with_classes

Settings = dict[str, Any]  # of one data set
TRAIN, VAL, TEST = LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
KEPT = ("pipeline", "test_mode", "every", "indices")


def remembered(given: DataOptions, weights: Checkpoint | None, testing: bool) -> DataOptions:
    """The options, completed from the weights. A resumed run also keeps its folder of labels."""
    if weights is None or weights.header is None:
        return given
    labels = given.labels or (None if testing else _trained_labels(weights))
    sensor = trained_sensor(weights) if given.sensor is None else given.sensor
    classes = given.classes or (weights.header.taxonomy if labels or sensor is not None else None)
    return replace(given, classes=classes, sensor=sensor, labels=labels)


def trained_sensor(weights: Checkpoint) -> Settings | None:
    """Return the sensor's stated fields, or None unless the weights learnt from a folder."""
    model = weights.header.model if weights.header else {}
    return next((node["scan_sensor"] for node in nodes(model) if "scan_sensor" in node), None)


def _trained_labels(weights: Checkpoint) -> Path | None:
    """The training set's `label_root`, in the config that a checkpoint holds. It is never run."""
    text = weights.training.get("meta", {}).get("cfg", "")
    loader = re.search(rf"^{TRAIN} = .*?(?=^\S|\Z)", text, re.MULTILINE | re.DOTALL)
    root = loader and re.search(r"""\blabel_root=\s*('[^'\n]*'|"[^"\n]*")""", loader[0])
    return Path(literal_eval(root[1])).expanduser() if root else None


def with_index(cfg: Config, index: IndexPath, trained: Checkpoint | None, testing: bool) -> Config:
    """The index takes the place of each data set, inside any wrappers."""
    content, main = index.content, data_sets(cfg, TEST if testing else TRAIN)[0]
    place = _place_of(main)
    for key in LOADERS:
        for data in data_sets(cfg, key):
            source: Settings = dict(ann_file=index, data_root=str(content.root))
            if _place_of(data) != place:  # a second folder or index, as under `ConcatDataset`
                source = {k: data[k] for k in ("ann_file", "data_root", "label_root") if k in data}
                source.update(taxonomy=content.taxonomy.to_dict(), sensor=dict(content.sensor))
            is_rig = any(step.get("cameras") for step in nodes(data.get("pipeline")))
            _replace(data, key, "RigScans" if is_rig else "FolderScans", source)
    with_classes(cfg, content.taxonomy, new_data=True, benchmark=indexed_benchmark(content))
    labelled = [row for row in content.split("all") if row.labels]
    if testing and [row.split for row in labelled] == ["train"]:
        main["split"] = "train"
        warn("the one labelled scan is a training scan, so its score says little")
    scans = _open(main)
    own: Any = trained and trained.header and trained.header.sensor
    if not own and any(row.cloud for row in content.split(main["split"])):
        own = replace(scans.sensor, knows_merged=True)  # windows take any model's height
    own = own or levelled_sensor(scans.read_scan(scans.scan_info(0)), content.sensor)
    with_sensor(cfg, SensorProfile.load(own), dict(content.sensor))

    say(describe_split(content, main["split"], "Testing on" if testing else "Training on"))
    if not testing and cfg.get(VAL):
        if any(row.labels for row in content.split("val")):
            say(describe_split(content, "val"))
        else:
            _without_validation(cfg, "no validation scan has labels")
    for line in describe_left_out(content):
        say(line)
    return cfg


def with_benchmark_labels(cfg: Config, options: DataOptions, testing: bool) -> Config:
    """A benchmark, or a data set of the user's own class, reads its scans itself."""
    if not (options.classes or options.labels or options.sensor is not None):
        return cfg
    key = TEST if testing else TRAIN
    main = data_sets(cfg, key)[0]
    if new_data := not stays_benchmark(main, options):  # nuScenes, under another's config
        if options.sensor:
            say("The data is nuScenes, whose sensor is known, so the stated one is not used")
        for name in LOADERS:
            for data in data_sets(cfg, name):
                source: Settings = {k: v for k, v in data.items() if k.endswith("_root")}
                _replace(data, name, "NuScenesScans", source)
        with_sensor(cfg, NuScenesScans.sensor, None)
    labels = options.labels or main.get("label_root")
    labels = labels and Path(labels).expanduser().absolute()
    if labels and not labels.is_dir():
        raise InputError(f"{labels} is not a folder; give --labels what --out was given")
    listed = classes_of(labels) if labels else None
    taxonomy = Taxonomy.load(options.classes or listed or model_classes(cfg))
    validation = [] if testing else data_sets(cfg, VAL)
    configured = dict(validation[0]) if validation else None
    for name in LOADERS:
        for data in data_sets(cfg, name):
            data["taxonomy"] = taxonomy.to_dict()
    for data in data_sets(cfg, key):
        data["label_root"] = labels and str(labels)
    with_classes(cfg, taxonomy, new_data, "nuscenes" if new_data else None)
    count = len(_open(main))
    whose = f"the labels in {labels}" if labels else "their own labels"
    say(f"{'Testing' if testing else 'Training'} on {count:,} scans, with {whose}")
    if configured and labels:
        _validate_beside_labels(cfg, configured, labels, listed or taxonomy)
    return cfg


def data_sets(cfg: Config, key: str) -> list[Settings]:
    """The data sets of a loader, inside any wrappers."""
    return [node for node in nodes(cfg.get(key)) if node.keys() & {"data_root", "ann_file"}]


def model_classes(cfg: Config) -> TaxonomySpec:
    return next((n["taxonomy"] for n in nodes(cfg.model) if "taxonomy" in n), "semantickitti")


def is_folder(data: Settings) -> bool:
    return issubclass(_class_of(data), FolderScans)


def stays_benchmark(data: Settings, options: DataOptions) -> bool:
    """With `--labels`, a benchmark or the user's own class stays if it finds its layout."""
    kind = _class_of(data)
    if not (options.labels and options.sensor is None and issubclass(kind, ScanDataset)):
        return False
    return kind.holds(Path(data["data_root"]).expanduser())


def _class_of(data: Settings) -> type:
    kind = data.get("type", object)
    return (DATASETS.get(kind) if isinstance(kind, str) else kind) or object


def _place_of(data: Settings) -> str:
    return str(is_folder(data) and data.get("ann_file") or data.get("data_root"))


def _replace(data: Settings, key: str, kind: str, source: Settings) -> None:
    """Make `data` another data set, in place, with the same pipeline."""
    is_stated = is_folder(data) or (key == TEST and data.get("split") in ("test", "all"))
    split = data.get("split") if is_stated else None
    kept = {name: value for name, value in data.items() if name in KEPT}
    for step in nodes(kept.get("pipeline")):
        step.pop("sensor", None)  # the data set's is the default
    kind = data["type"] if is_folder(data) and kind == "FolderScans" else kind
    data.clear()
    data.update(kept, type=kind, split=split or ("train" if key == TRAIN else "val"), **source)


def _open(data: Settings) -> ScanDataset:
    """The labelled scans, without the recipe's augmentations."""
    return DATASETS.build({**data, "pipeline": [LoadScan()]})


def with_sensor(cfg: Config, own: SensorProfile, stated: Settings | None) -> None:
    """Give the model its sensor. Its weights remember what is `stated` of an index's scans."""
    for model in (cfg.model, *nodes(cfg.model)):
        if "sensor" in model:
            model["sensor"] = own.to_dict()
    if stated is not None:
        for model in (cfg.model, *(node for node in nodes(cfg.model) if "taxonomy" in node)):
            model["scan_sensor"] = stated
        for data in (data for key in LOADERS for data in data_sets(cfg, key)):
            data["model_sensor"] = own.to_dict()


def _without_validation(cfg: Config, reason: object) -> None:
    cfg.update(val_dataloader=None, val_cfg=None, val_evaluator=None)
    say(f"Not validating: {reason}")


def _validate_beside_labels(
    cfg: Config, configured: Settings, labels: Path, classes: Taxonomy
) -> None:
    """Validate against the true labels if they are in `classes`, else against `labels`, else not.

    `configured` is the validation set as the config had it.
    """
    for label_root in (None, str(labels)):
        try:
            scans = _open(
                {**(data_sets(cfg, VAL)[0] if label_root else configured), "label_root": label_root}
            )
        except InputError as error:
            reason = error
            continue
        if label_root or scans.taxonomy.raw_ids == classes.raw_ids:
            for data in (*data_sets(cfg, VAL), *data_sets(cfg, TEST)):
                data["label_root"] = label_root
            caveat = (
                ": the score is agreement with those" if label_root else ", with their own labels"
            )
            say(f"Validating on {len(scans):,} scans{caveat}")
            return
    _without_validation(cfg, reason)
