"""Giving a table's rows their labels. Each file is checked now, and not hours into a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os.path import commonprefix, relpath
from pathlib import Path

import numpy as np

from ..geometry.sensor_estimate import decide_merged
from ..io.cache import Arrays, cached_arrays
from ..io.console import progress
from ..io.results.record import ResultFinder
from .label_check import IdCounts, agreed_labels, check_origin, is_empty
from .label_folder import LabelFolder
from .reading import Reader, read_row
from .table import CORRECTED, MERGED, MODEL, Row, Source


@dataclass
class LabelFiles:
    """The files that may label each scan, by the paths that a table gives them."""

    files: Mapping[str, Sequence[str]]
    checksums: Mapping[str, str | None] = field(default_factory=dict)  # of the results' own scans
    licence: str | None = None  # of the models that made them

    @classmethod
    def find(cls, source: Source, label_root: Path) -> "LabelFiles":
        """Look the rows up in a folder that `segment` or `curate` wrote, or that mirrors them."""
        root, scans = source.root.resolve(), [row.scan for row in source.rows]
        folder = LabelFolder(label_root.resolve(), [root / scan for scan in scans], source.taxonomy)
        common = len(commonprefix([scan.split("/")[:-1] for scan in scans]))
        files, checksums = {}, {}
        for row in source.rows:
            stem = row.scan.rpartition(".")[0]
            names = [row.name or stem, stem, stem.split("/", common)[-1]]
            found, checksums[row.scan] = folder.find(root / row.scan, Path(row.scan), names)
            files[row.scan] = [Path(relpath(file, root)).as_posix() for file in found]
        return cls(files, checksums, folder.licence)


def join_labels(
    source: Source, labels: LabelFiles, read: Reader | None = None
) -> tuple[Source, IdCounts]:
    """Give each row the first of its files in which a point has a class, and count the ids.

    Args:
        read: Reads the scans, if they are in a format of the user's own.
    """
    root, taxonomy, label_field = source.root, source.taxonomy, source.label_field
    columns, counts = source.sensor.get("columns"), IdCounts()
    todo = [(row, files) for row in source.rows if (files := list(labels.files[row.scan]))]
    if not columns:  # only they can give a .bin a field of labels
        todo = [(r, files) for r, files in todo if files != [r.scan] or r.scan[-4:] != ".bin"]

    def read_all() -> Arrays:
        chosen, merged = np.full(len(todo), -1), np.zeros(len(todo), bool)
        for number, (row, files) in enumerate(progress(todo, "Reading labels")):
            scan, paths = read(row) if read else read_row(source, row), [root / f for f in files]
            check_origin(scan, labels.checksums.get(row.scan), paths[0])
            raw, path = agreed_labels(paths, scan, taxonomy, label_field)
            if path and not is_empty(raw, taxonomy):
                chosen[number] = paths.index(path)
                merged[number] = not row.recording and decide_merged(scan, source.sensor)
                counts.add(raw, scan.points)
        return dict(counts=counts.points, chosen=chosen, merged=merged)

    paths = [root / file for row, files in todo for file in (row.scan, *files)]
    key = [files for _, files in todo], taxonomy, source.sensor, label_field, labels.checksums
    found, find = cached_arrays("labels-read-v3", paths, key, read_all), ResultFinder()
    counts.points = found["counts"]
    joined: dict[str, Row] = {}
    for (row, files), number, merged in zip(todo, found["chosen"], found["merged"].tolist()):
        if number >= 0:
            result = find(root / files[number])
            by = "" if result is None else CORRECTED if result.corrected else MODEL
            joined[row.scan] = row._replace(
                labels=files[number], labelled_by=by, cloud=MERGED * merged
            )
    rows = [joined.get(row.scan) or row._replace(labels="") for row in source.rows]
    return replace(source, rows=rows), counts
