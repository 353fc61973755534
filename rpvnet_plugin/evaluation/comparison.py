"""Scoring label files against the truth, several runs side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.console import progress
from ..io.results.output_folder import OutputFolder, classes_of
from ..io.results.pictures import draw_comparison
from ..io.results.record import Origin, ResultFinder
from ..io.scans.labels import match_by_position
from ..io.scans.readers import is_scan_file, read_scan
from ..sources.label_check import agreed_labels, check_origin, is_empty, refuse_class_indices
from ..sources.label_folder import LabelFolder, check_meanings
from ..structures import Scan, Taxonomy
from ..structures.benchmarks import BENCHMARKS
from .panoptic import count_segments, score_segments
from .scores import Scorer, Scores, count_scan, pool
from .tables import as_csv, as_latex, as_markdown
from .truth import NO_POINTS, TrueScan, Truth

TABLES = {"scores.csv": as_csv, "scores.md": as_markdown, "scores.tex": as_latex}
FIGURE = "comparison.png"
Prediction = tuple[list[Path], str | None]  # as `LabelFolder.find` gives it


class Comparison:
    """The true labels, and each run's prediction for every one of their scans.

    Args:
        runs: Folders of predictions, or single files, by the name that tables give their mean.
    """

    def __init__(self, truth: Truth, runs: Mapping[str, Sequence[Path]]) -> None:
        self.truth, self.runs = truth, runs
        paths = dict.fromkeys(path for each in runs.values() for path in each)
        self.predictions = {path: _predictions(path, truth) for path in paths}
        self.scorer = Scorer(truth.taxonomy.names)
        if benchmark := BENCHMARKS.get(truth.benchmark or ""):
            self.scorer = Scorer(truth.taxonomy.names, benchmark.absent, benchmark.subsets)
        self.richest = truth.frames[0]  # once scored, the scan with the most true classes

    def score(self, instances: bool = False) -> dict[str, Scores]:
        """Score each name's runs over all the scans. `instances` adds panoptic quality."""
        taxonomy, classes, most = self.truth.taxonomy, len(self.truth.taxonomy), 0
        counts: dict[Path, Any] = dict.fromkeys(self.predictions, 0)
        id_counts, segments = dict(counts), dict(counts)
        for frame in progress(self.truth.frames, "Scoring"):
            scan, true_raw, runs = self._read(frame)
            truth = taxonomy.to_classes(true_raw)
            for path, raw in runs.items():
                counts[path] += count_scan(scan.points, taxonomy.to_classes(raw), truth, classes)[0]
                id_counts[path] += np.bincount(raw.astype(np.uint16), minlength=1 << 16)
                if instances:
                    segments[path] += count_segments(raw, true_raw, taxonomy)
            if (present := np.count_nonzero(np.bincount(truth)[:classes])) > most:
                self.richest, most = frame, present
        if not most:
            raise InputError(
                f"no point of the truth in {self.truth.root} has a class of '{taxonomy.name}'; "
                "give --classes the file that numbers them"
            )
        scores = {path: self.scorer(confusion) for path, confusion in counts.items()}
        for path, ids in id_counts.items():
            refuse_class_indices(ids, taxonomy, path)
            if is_empty(np.flatnonzero(ids), taxonomy):
                raise InputError(f"{path} predicts no class at all, or only 0; make it again")
            if instances:
                figures = score_segments(segments[path], taxonomy, bool(self.truth.benchmark))
                scores[path].overall.update((k, v) for k, v in figures.items() if "/" not in k)
        return {name: pool([scores[path] for path in paths]) for name, paths in self.runs.items()}

    def frame_named(self, name: str) -> TrueScan:
        """The one scan whose path ends in `name`, with or without its suffix."""
        frames = self.truth.frames
        found = [f for f in frames if name in {*_ends(f.path), *_ends(f.path.with_suffix(""))}]
        if len(found) != 1:
            raise InputError(
                f"--scan {name} names {len(found)} of the scored scans; "
                f"give one, as in --scan {(found or frames)[0].path}"
            )
        return found[0]

    def draw(self, folder: OutputFolder, frame: TrueScan) -> bool:
        """Write the figure of one scan. False if the truth is only labels, without points."""
        scan, truth, runs = self._read(frame)
        if scan.source == NO_POINTS:
            folder.remove(FIGURE)  # it would belong to another table
            return False
        taxonomy = self.truth.taxonomy
        labels = {name: taxonomy.to_classes(runs[paths[0]]) for name, paths in self.runs.items()}
        with folder.writing(FIGURE) as path:
            draw_comparison(path, scan.points, taxonomy.to_classes(truth), labels, taxonomy)
        return True

    def _read(self, frame: TrueScan) -> tuple[Scan, np.ndarray, dict[Path, np.ndarray]]:
        """Read the scan, and the (N,) raw ids of its truth and of each run."""
        taxonomy, (scan, raw) = self.truth.taxonomy, frame.read()
        read = partial(_read_prediction, scan, taxonomy)
        runs = {path: read(*found[frame.path]) for path, found in self.predictions.items()}
        return scan, raw, runs


def write_tables(folder: OutputFolder, scores: Mapping[str, Scores]) -> None:
    for name, table in TABLES.items():
        with folder.writing(name) as path:
            path.write_text(table(scores), "utf-8", "backslashreplace")


def _predictions(path: Path, truth: Truth) -> dict[Path, Prediction]:
    """Each frame's prediction, by the frame's path. None may be missing."""
    frames = truth.frames
    if path.is_file():
        if len(frames) > 1:
            raise InputError(
                f"{path} is one file, and the truth has {len(frames):,} scans; give the folder"
            )
        checksum = None
        for root, result in ResultFinder().records_of(path):
            check_meanings(root, classes_of(root), truth.taxonomy)
            checksum = result.origin.content
        return {frames[0].path: ([path], checksum)}

    folder = LabelFolder(path, [frame.path for frame in frames], truth.taxonomy)
    names = {frame.path: _prediction_names(frame, truth.split) for frame in frames}
    uses = Counter(name for each in names.values() for name in each)
    found = {}
    for frame in frames:
        own = [name for name in names[frame.path] if uses[name] == 1]
        tail = (
            frame.path.relative_to(truth.root) if truth.root in frame.path.parents else frame.path
        )
        found[frame.path] = folder.find(frame.path, tail, own)
        if frame.labels.resolve() in map(Path.resolve, found[frame.path][0]):
            raise InputError(f"{frame.labels} is the truth itself; keep {path}'s predictions apart")
    if missing := [frame for frame in frames if not found[frame.path][0]]:
        raise InputError(
            f"{path} has no prediction for {len(missing):,} of the {len(frames):,} scans, such as "
            f"{path / missing[0].name}.label; label them too, or give a truth with fewer scans: "
            "a sub-folder, another --split, or an index"
        )
    return found


def _prediction_names(frame: TrueScan, split: str) -> list[str]:
    """List the stems that other tools may give a scan's prediction, the longest first.

    That is the end of the scan's path or of its labels', or its name in a benchmark's submission.
    """
    scan, labels = (Path(path.absolute()).with_suffix("") for path in (frame.path, frame.labels))
    kitti = labels.parent.with_name("predictions") / labels.name if labels.parent.name else labels
    nuscenes = Path("lidarseg", split, f"{Path(frame.name).name}_lidarseg")
    pointcept = Path(f"{scan.parent.parent.name}_{scan.name}_pred")
    ends = (end for path in (scan, kitti, labels, nuscenes, pointcept) for end in _ends(path))
    return sorted(dict.fromkeys([frame.name, *ends]), key=lambda name: -name.count("/"))


def _ends(path: Path) -> list[str]:
    return [Path(*path.parts[start:]).as_posix() for start in range(len(path.parts))]


def _read_prediction(
    scan: Scan, taxonomy: Taxonomy, files: list[Path], checksum: str | None
) -> np.ndarray:
    """(N,) raw ids. Against labels alone, a cloud's rows are taken in their order."""
    if scan.source != NO_POINTS:
        if checksum and checksum != Origin.of("", scan.points).content:
            # The truth may be a copy of the labelled scan, whose rows an editor has reordered.
            with suppress(InputError):
                result = ResultFinder()(files[0])
                own = read_scan(str(result and result.origin.path))
                check_origin(own, checksum, files[0])
                return match_by_position(agreed_labels(files, own, taxonomy)[0], own, scan)
        check_origin(scan, checksum, files[0])
    elif files[0].suffix.lower() != ".bin" and is_scan_file(files[0]):
        if len(cloud := read_scan(files[0])) != len(scan):
            raise InputError(
                f"{files[0]} has {len(cloud):,} points, and the truth {len(scan):,} labels; "
                "give the truth with its scans, so that points are matched by position"
            )
        scan = cloud
    raw, source = agreed_labels(files, scan, taxonomy)
    if source is None and len(scan):
        raise InputError(f"{files[0]} holds no labels; make that prediction again")
    return raw
