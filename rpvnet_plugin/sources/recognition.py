"""Whether a folder is a benchmark, which decides its default sensor, splits and licence."""

from collections.abc import Iterable
from pathlib import Path
from posixpath import dirname

import numpy as np

from ..structures import Taxonomy
from ..structures.benchmarks import BENCHMARKS, SEQUENCES, benchmark_with
from .layouts import matches
from .table import Source


def benchmarks_laid_out(root: Path, scans: Iterable[str]) -> list[str]:
    """The benchmarks that name their scans as some of these are named."""
    top = root.resolve().as_posix()
    paths = {dirname(scan): f"{top}/{scan}" for scan in scans}.values()  # one of each folder
    return [n for n, b in BENCHMARKS.items() if any(matches(b.scans, path) for path in paths)]


def indexed_benchmark(index: Source) -> str | None:
    """The benchmark whose classes and layout an index has. Its rules of scoring apply."""
    name, scans = benchmark_with(index.taxonomy), (row.scan for row in index.split("all"))
    return name if name in benchmarks_laid_out(index.root, scans) else None


def could_label(benchmark: str, counts: np.ndarray) -> bool:
    """Whether labels in a benchmark's layout, with (65536,) `counts` of raw ids, are its own.

    Labelling tools write SemanticKITTI's layout too. There, the labels must have most of the
    benchmark's classes, and no other id.
    """
    if BENCHMARKS[benchmark].scans != SEQUENCES:
        return True
    official, ids = Taxonomy.load(benchmark), np.flatnonzero(counts)
    classes = set(official.to_classes(ids)) - {official.ignore_index}
    return set(ids) <= set(official.known_ids) and 2 * len(classes) > len(official)
