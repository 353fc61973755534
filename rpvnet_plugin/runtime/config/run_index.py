"""Which index a run reads: the one that it is given, the one that it had, or a new one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...checkpoints.checkpoint import Checkpoint, latest_checkpoint
from ...datasets import NuScenesScans
from ...errors import InputError
from ...io.console import say
from ...sources.indexer import index_folder, refuse_stale
from ...sources.options import DataOptions
from ...sources.splits import last_recordings, last_tenth
from ...sources.table import INDEX, MODEL, IndexPath, Source, find_index, path_checksum
from ...structures import Taxonomy
from ...structures.sensor import stated_fields
from .own_data import (
    TEST,
    TRAIN,
    Settings,
    data_sets,
    is_folder,
    model_classes,
    remembered,
    stays_benchmark,
    trained_sensor,
    with_benchmark_labels,
    with_index,
)

# Where the shipped Lang3DSeg recipes look for labels, which are those of a benchmark's scans.
BENCHMARK_LABELS = re.compile("data/curated/(semantickitti|nuscenes)")


def apply_data(
    cfg: Config, given: DataOptions, weights: Checkpoint | None, testing: bool = False
) -> Config:
    """Edit `cfg` in place for the data that is `given`, and print what it will read.

    Args:
        weights: Those under test, or of the run that is resumed.
    """
    if index := _choose_index(cfg, given, weights, testing):
        return with_index(cfg, index, weights, testing)
    return with_benchmark_labels(cfg, remembered(given, weights, testing), testing)


def _choose_index(
    cfg: Config, given: DataOptions, weights: Checkpoint | None, testing: bool
) -> IndexPath | None:
    """The index, at its place in the work folder. None where the config's own data set stays."""
    data = next(iter(data_sets(cfg, TEST if testing else TRAIN)), None)
    if data is None:
        if given.classes or given.sensor or given.labels:
            raise InputError("the config has no data set with a `data_root` to read the scans")
        return None
    configured = (is_folder(data) and data.get("ann_file")) or data.get("data_root") or ""
    root, place = Path(given.root or configured).expanduser(), Path(cfg.work_dir, INDEX)
    stated, earlier = find_index(root), _find_earlier_index(weights, place, testing)

    if earlier and not testing:
        say(f"Resuming with the data in {earlier}")
        return _place_in_run(place, _relocate(Source.read(earlier), data, given), given, earlier)
    if stated:
        say(f"Reading the index {stated}")
        index = Source.read(stated)
        if root.is_dir():
            refuse_stale(index, root)
        if given.labels and given.labels.resolve() != index.label_root:
            raise InputError(f"{stated} names the labels already; give --labels to `rpvnet index`")
        return _place_in_run(place, index, given, stated)
    if earlier:
        index = Source.read(earlier)
        if root.resolve() == index.root or not (given.root or root.is_dir()):
            return _place_in_run(place, _relabel_for_test(index, given), given, earlier)
    options = _merge_options(root, data, given, weights, testing)
    if options is None or NuScenesScans.holds(root):
        return None
    return IndexPath.of(place, index_folder(root, options, model_classes(cfg)), unsaved=True)


def _find_earlier_index(weights: Checkpoint | None, place: Path, testing: bool) -> Path | None:
    """The index of the run that wrote `weights`, or else of the run in the work folder."""
    had_index = weights and weights.header and weights.header.held_out is not None
    if weights and had_index and weights.training and weights.path.with_name(INDEX).is_file():
        return weights.path.with_name(INDEX)
    return place if testing and place.is_file() and latest_checkpoint(place.parent) else None


def _relocate(index: Source, data: Settings, given: DataOptions) -> Source:
    """Point the run's own rows at wherever its scans and labels lie now."""
    if given.labels and not index.label_root:
        raise InputError("the run did not train on --labels; resume it without, or start a new one")
    root = given.root or (index.root if index.root.is_dir() else Path(data.get("data_root", "")))
    if stated := find_index(root):
        root = Source.read(stated).root
    return index.moved(root, given.labels)


def _relabel_for_test(index: Source, given: DataOptions) -> Source:
    """Index the run's held-out scans again, if other labels are given or true ones exist."""
    if not (given.labels or any(row.labelled_by == MODEL for row in index.split("val"))):
        return index
    options = replace(given, classes=given.classes or index.taxonomy, sensor=index.sensor)
    held_out = {row.scan for row in index.split("val")}
    options = replace(options, hold_out=lambda scans: held_out & {*scans}, validate_on_truth=False)
    if given.labels:
        return index_folder(index.root, options)
    with suppress(InputError):  # the scans may have no labels of their own
        if (with_truth := index_folder(index.root, options)).split("val"):
            return with_truth
    return index


def _merge_options(
    root: Path, data: Settings, given: DataOptions, weights: Checkpoint | None, testing: bool
) -> DataOptions | None:
    """Merge the command's, the weights' and the config's options. None unless it is a folder."""
    options, own = remembered(given, weights, testing), data if is_folder(data) else {}
    has_options = options.classes or options.sensor is not None or options.labels
    if not own and (not has_options or stays_benchmark(data, options)):
        return None
    if weights and weights.header and trained_sensor(weights) is not None:
        options = replace(
            options, hold_out=partial(_hold_out_as_before, root, weights.header.held_out)
        )
    configured = data.get("label_root")
    is_own = configured and not BENCHMARK_LABELS.match(str(configured))
    return replace(
        options,
        classes=options.classes or own.get("taxonomy"),
        sensor=own.get("sensor") if options.sensor is None else options.sensor,
        labels=options.labels or (Path(str(configured)).expanduser() if is_own else None),
        splits=own.get("sequences"),
        validate_on_truth=not testing,
    )


def _place_in_run(place: Path, index: Source, given: DataOptions, source: Path) -> IndexPath:
    """Give an index from `source` its place in the run, and the `given` classes and sensor."""
    changes: dict[str, Any] = {}
    if given.classes:
        changes["taxonomy"] = Taxonomy.load(given.classes)
    if given.sensor is not None:
        changes["sensor"] = stated_fields(given.sensor)
    index = replace(index, **changes)
    is_saved = source.resolve() == place.resolve() and index == Source.read(source)
    return IndexPath.of(place, index, unsaved=not is_saved)


def _hold_out_as_before(
    root: Path, checksums: Sequence[int] | None, scans: Sequence[str]
) -> Sequence[str]:
    """The scans that the weights' own run held out. Before 0.3.0, that was the last tenth."""
    if checksums is None:
        return last_tenth(scans)
    known, top = set(checksums), root.resolve().as_posix()

    def is_known(scan: str) -> bool:  # the run's root may have lain above this one, or below it
        parts = f"{top}/{scan}".split("/")
        return any(path_checksum("/".join(parts[start:])) in known for start in range(len(parts)))

    exact = [scan for scan in scans if path_checksum(scan) in known]
    return exact or list(filter(is_known, scans)) or last_recordings(scans)
