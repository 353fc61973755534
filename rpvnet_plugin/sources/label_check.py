"""The checks of labels, for a user's folder, a folder of our results and the benchmarks alike."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry.returns import has_return
from ..io.results.record import Origin
from ..io.scans.labels import NO_LABEL, labels_of
from ..structures import Scan, Taxonomy
from ..structures.benchmarks import benchmark_with
from ..structures.class_file import ClassFile
from ..structures.taxonomy import SHIPPED, TaxonomySpec

STRAY_IDS = 0.01  # the share of a benchmark's points whose id may be unknown


def agreed_labels(
    paths: Sequence[Path], scan: Scan, taxonomy: Taxonomy, field: str | None = None
) -> tuple[np.ndarray, Path | None]:
    """The scan's (N,) raw ids, and the first of `paths` that has any. The others must agree."""
    agreed, first = np.full(len(scan), NO_LABEL, np.uint32), None
    for path in paths:
        if (raw := labels_of(path, scan, field, taxonomy)) is None:
            continue
        _check_ids(np.bincount(raw.astype(np.uint16)), taxonomy, path)
        if first is None:
            agreed, first = raw, path
            continue
        both = (agreed.astype(np.uint16) != NO_LABEL) & (raw.astype(np.uint16) != NO_LABEL)
        if differ := np.count_nonzero(
            both & (taxonomy.to_classes(raw) != taxonomy.to_classes(agreed))
        ):
            raise InputError(
                f"{first} and {path} disagree on {differ:,} points; remove the stale file or "
                "field, or give --labels a folder that holds only the right ones"
            )
    return agreed, first


def is_empty(raw: np.ndarray, taxonomy: Taxonomy) -> bool:
    """Whether no point has a class. Labelling tools start each file with zeros."""
    return not raw.any() or bool((taxonomy.to_classes(raw) == taxonomy.ignore_index).all())


def regroups(taxonomy: Taxonomy, original: Taxonomy) -> bool:
    """Whether `taxonomy` keeps or merges the `original` classes, and does not reuse their ids."""
    written = {name.lower(): ids[0] for name, ids in zip(original.names, original.raw_ids)}
    groups = dict(zip(map(str.lower, taxonomy.names), taxonomy.raw_ids))
    kept = [raw in groups[name] for name, raw in written.items() if name in groups]
    merges = any(len({*ids} & {*written.values()}) > 1 for ids in groups.values())
    tasks = filter(None, map(benchmark_with, (original, taxonomy)))
    benchmarks = {task.partition("-")[0] for task in tasks}  # a benchmark's tasks share its ids
    return all(kept) and (any(kept) or merges) and len(benchmarks) < 2


def refuse_class_indices(counts: np.ndarray, taxonomy: Taxonomy, source: object) -> None:
    """Refuse labels that count a benchmark's classes from 0 or 1, by their `counts` of each id.

    Where small numbers are raw ids too, as in GOOSE, they would pass for other classes.
    """
    ids, classes = np.flatnonzero(counts[:NO_LABEL]), len(taxonomy)
    is_dense = 2 * len(ids) > classes and ids[-1] <= classes < max(map(max, taxonomy.raw_ids))
    if is_dense and benchmark_with(taxonomy):
        raise InputError(
            f"the labels in {source} go up to only {ids[-1]}, so they are class indices, and not "
            f"the raw ids of '{taxonomy.name}'; map them to those, or give --classes their own file"
        )


def check_origin(scan: Scan, checksum: str | None, labels: object) -> None:
    """Refuse results that were made from another scan of the same name."""
    if checksum and checksum != Origin.of("", scan.points).content:
        raise InputError(
            f"{labels} was made from another scan than {scan.source}; "
            "give the labels of these scans, or label them again"
        )


class IdCounts:
    """The number of `points` with each raw id, over many scans."""

    def __init__(self) -> None:
        self.points = np.zeros(1 << 16, np.int64)

    def add(self, raw: np.ndarray, points: np.ndarray) -> None:
        """Rows without a return are no points."""
        counts = np.bincount(raw[has_return(points)].astype(np.uint16))
        self.points[: len(counts)] += counts

    def check_known(self, taxonomy: Taxonomy, official: Taxonomy, source: object) -> None:
        """Refuse a benchmark's layout that holds other ids than its `official` ones."""
        foreign = self.points.copy()
        foreign[[0, *official.known_ids, *taxonomy.known_ids]] = 0
        if foreign.sum() > STRAY_IDS * self.points.sum():
            _check_ids(foreign, taxonomy, source)

    def check_numbering(self, classes: TaxonomySpec, source: object) -> None:
        """Refuse classes that count from 1 over labels that may count from 0, shifting each name.

        Bare names leave that open even if the last id is used, since in mmdet3d it means "ignore".
        Stated ids are doubted only if the labels never reach the last of them.
        """
        taxonomy = Taxonomy.load(classes)
        known = set(taxonomy.known_ids)
        if 0 in known or not self.points[0]:
            return
        is_bare = not isinstance(classes, Taxonomy) and ClassFile.load(classes, SHIPPED)[0].is_bare
        end = next(raw for raw in range(1, len(known) + 2) if raw not in known)
        unseen = [
            raw for raw in range(max(map(max, taxonomy.raw_ids)), end) if not self.points[raw]
        ]
        if is_bare or unseen:
            first = taxonomy.names[taxonomy.to_classes(np.array([1]))[0] % len(taxonomy)]
            never = f" and never {unseen[0]}" if unseen else ""
            raise InputError(
                f"the classes '{taxonomy.name}' count from 1, but the labels under {source} use "
                f"0{never}. If 0 is '{first}', give each class its id, as in `{first}: 0`; if 0 "
                "means no label, list it in the class file as `ignore: [0]`"
            )


def _check_ids(counts: np.ndarray, taxonomy: Taxonomy, source: object) -> None:
    present = set(np.flatnonzero(counts).tolist())
    if unknown := sorted(present - {0, NO_LABEL, *taxonomy.known_ids})[:10]:
        refuse_class_indices(counts, taxonomy, source)
        raise InputError(
            f"{source} has ids that the classes '{taxonomy.name}' lack: {unknown}; give --classes "
            f"a file that names them, or that lists them as `ignore: {unknown}`"
        )
