"""The true labels that `rpvnet score` reads: a benchmark's, an index's, a folder's or one file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets import FolderScans, NuScenesScans, ScanDataset
from ..datasets.base import LABELS, Info
from ..errors import InputError
from ..io.inputs import walk
from ..io.scans.readers import is_scan_file, read_scan, reading
from ..sources.indexer import DataOptions, Indexer
from ..sources.label_check import agreed_labels, regroups
from ..sources.recognition import indexed_benchmark
from ..sources.table import INDEX, TABLE, IndexPath, Source
from ..structures import Scan, Taxonomy
from ..structures.benchmarks import benchmark_with
from ..structures.taxonomy import TaxonomySpec

NO_POINTS = "the truth's scan"  # the source of a stand-in, where only label files are given


class TrueScan(NamedTuple):
    """One labelled scan. Without the scan's own file, `path` is the labels' too."""

    name: str
    path: Path
    labels: Path
    read: Callable[[], tuple[Scan, np.ndarray]]  # the scan, and its (N,) raw ids


@dataclass(frozen=True)
class Truth:
    """The labelled scans of one split, of which `unlabelled` more have no labels."""

    root: Path
    taxonomy: Taxonomy
    frames: Sequence[TrueScan]
    split: str = "all"
    benchmark: str | None = None  # whose classes and layout it has
    unlabelled: int = 0


def open_truth(
    path: Path, classes: TaxonomySpec | None, split: str | None, default: TaxonomySpec
) -> Truth:
    """The `split`; by default the validation scans if any are stated, and else all.

    Args:
        default: The classes, if neither `classes` nor the truth gives any.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; give the true labels first")
    if (path / INDEX).is_file() and (path / TABLE).is_file():
        path = path / INDEX
    elif path.name == TABLE:
        path = path.with_name(INDEX)
    if path.suffix.lower() in (".yaml", ".yml"):
        index = Source.read(path)
        index = replace(index, taxonomy=_regrouped(index.taxonomy, classes, path))
        return _indexed(path, index, split)
    if NuScenesScans.holds(path):
        taxonomy = _regrouped(Taxonomy.load("nuscenes"), classes, path)
        scans = NuScenesScans(path, split or "val", taxonomy)
        is_official = benchmark_with(scans.taxonomy) == "nuscenes"
        return _truth_of(scans, scans.split, "nuscenes" if is_official else None)
    if path.is_dir() and any(map(is_scan_file, walk(path))):
        options = DataOptions(classes=classes, hold_out=lambda scans: ())
        return _indexed(path, Indexer(path, options, default).run(only=split or "val"), split)

    taxonomy, root = Taxonomy.load(classes or default), path if path.is_dir() else path.parent
    files = [f for f in walk(path) if f.suffix.lower() in (".label", ".npy")] or [path]
    if files[0].is_dir():
        raise InputError(f"{path} holds neither scans nor .label or .npy files; give the truth")
    if split not in (None, "all"):
        raise InputError(f"{path} is only labels, which have no splits; leave out --split")
    names = (file.relative_to(root).with_suffix("").as_posix() for file in files)
    frames = [TrueScan(n, f, f, partial(_read_alone, f, taxonomy)) for n, f in zip(names, files)]
    return Truth(root, taxonomy, frames)


def _regrouped(own: Taxonomy, classes: TaxonomySpec | None, source: Path) -> Taxonomy:
    """The `classes` that are given for a truth which states its `own`."""
    if not regroups(taxonomy := Taxonomy.load(classes or own), own):
        raise InputError(
            f"{source} is in the classes '{own.name}', whose ids mean other things in "
            f"'{taxonomy.name}'; leave out --classes, or give a file that merges those ids"
        )
    return taxonomy


def _indexed(source: Path, index: Source, split: str | None) -> Truth:
    split = split or ("val" if index.split("val") else "all")
    scans = FolderScans(ann_file=IndexPath.of(source, index, unsaved=False), split=split)
    return _truth_of(scans, split, indexed_benchmark(index))


def _truth_of(scans: ScanDataset, split: str, benchmark: str | None) -> Truth:
    def read(info: Info) -> tuple[Scan, np.ndarray]:
        scan = scans.read_scan(info)
        return scan, scans.read_labels(info, len(scan))

    frames = [
        TrueScan(info["name"], Path(info["lidar_path"]), Path(info[LABELS]), partial(read, info))
        for info in map(scans.scan_info, range(len(scans)))
        if LABELS in info
    ]
    if not frames:
        raise InputError(f"no '{split}' scan of {scans.root} has labels; choose another --split")
    return Truth(scans.root, scans.taxonomy, frames, split, benchmark, len(scans) - len(frames))


def _read_alone(path: Path, taxonomy: Taxonomy) -> tuple[Scan, np.ndarray]:
    """A cloud with a field of labels, or labels alone: an array, or 32 bits for each point."""
    if is_scan_file(path):
        scan = read_scan(path)
    else:
        with reading(path):
            is_array = path.suffix.lower() == ".npy"
            count = len(np.load(path, "r")) if is_array else path.stat().st_size // 4
        scan = Scan.from_array(np.zeros((count, 3), np.float32), NO_POINTS)
    raw, source = agreed_labels([path], scan, taxonomy)
    if source is None:
        raise InputError(f"{path} has no labels; give a label file, or the scans' folder")
    return scan, raw
