"""Passes over all of a data set's labels, and the class weights that one of them gives."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.cache import Arrays, cached_arrays
from ..io.console import progress
from ..sources.label_check import IdCounts
from .base import LABELS, ScanDataset, leaf_datasets

Scans = Iterator[tuple[np.ndarray, np.ndarray]]


def summarise(
    dataset: ScanDataset,
    name: str,
    settings: object,
    build: Callable[[Scans], Arrays],
    columns: Sequence[str] = (),
) -> Arrays:
    """Call `build` on the points and raw labels of every labelled scan, or reuse its result."""
    infos = [dataset.scan_info(index) for index in range(len(dataset))]
    infos = [info for info in infos if LABELS in info]
    if not infos:
        raise InputError(f"no scan under {dataset.root} has labels; add them or set label_root")

    def scans() -> Scans:
        for info in progress(infos, "Reading labels"):
            points = dataset.read_channels(info, columns)
            yield points, dataset.read_labels(info, len(points))

    files = [info[key] for info in infos for key in ("lidar_path", LABELS)]
    # One scan as read stands for whatever settings the data set reads its files with.
    reading = hashlib.sha256(dataset.read_channels(infos[0], columns).tobytes()).hexdigest()
    key: tuple = (settings, dataset.taxonomy.raw_ids, reading)
    if field := getattr(dataset, "label_field", None):
        key += (field,)
    return cached_arrays(name, files, key, lambda: build(scans()))


def class_counts(dataset: ScanDataset) -> np.ndarray:
    """(K,) the number of points in each class. Rows without a return are no points."""

    def count(scans: Scans) -> Arrays:
        counts = IdCounts()
        for points, raw in scans:
            counts.add(raw, points)
        return {"counts": counts.points}

    counts = summarise(dataset, "id-counts-v1", dataset.taxonomy.ignored_ids, count)["counts"]
    return np.array([counts[list(ids)].sum() for ids in dataset.taxonomy.raw_ids])


def class_weights(dataset: Any, limits: tuple[float, float] = (0.2, 8.0)) -> np.ndarray:
    """Lang3DSeg's (K,) weights: 1 / sqrt(frequency), scaled to unit mean, clipped to `limits`.

    A class with no points stays out of the mean and gets weight 1.
    """
    parts = list(leaf_datasets(dataset))
    if not all(isinstance(part, ScanDataset) for part in parts):
        raise InputError(
            "class weights need one of rpvnet_plugin's data sets, such as SemanticKittiScans"
        )
    counts = np.sum([class_counts(part) for part in parts], axis=0)
    weights, present = np.ones(len(counts), np.float32), counts > 0
    if present.any():
        inverse = counts[present] ** -0.5
        weights[present] = (inverse / inverse.mean()).clip(*limits)
    return weights
