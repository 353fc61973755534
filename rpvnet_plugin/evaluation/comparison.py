"""Scoring label files against the truth, several runs side by side."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.console import progress
from ..io.results.output_folder import OutputFolder, classes_of
from ..io.results.pictures import draw_comparison
from ..io.results.record import ResultFinder
from ..io.scans.readers import is_scan_file, read_scan
from ..sources.label_check import agreed_labels, check_origin, refuse_class_indices
from ..sources.label_folder import LabelFolder, check_meanings
from ..structures import Scan, Taxonomy
from ..structures.benchmarks import BENCHMARKS
from ..structures.taxonomy import TaxonomySpec
from .scores import Scorer, Scores, count_scan
from .tables import as_csv, as_latex, as_markdown
from .truth import NO_POINTS, TrueScan, Truth, open_truth

TABLES = {"scores.csv": as_csv, "scores.md": as_markdown, "scores.tex": as_latex}
FIGURE = "comparison.png"
Prediction = tuple[list[Path], str | None]  # as `LabelFolder.find` gives it


class Comparison:
    """The true labels, and each run's prediction for every one of their scans.

    Args:
        runs: A folder of predictions, or one file, by the name that tables give it.
        classes: By default the truth's, or else those that the first run's folder lists.
    """

    def __init__(
        self,
        truth: Path,
        runs: Mapping[str, Path],
        classes: TaxonomySpec | None = None,
        split: str | None = None,
    ) -> None:
        for path in runs.values():
            if not path.exists():
                raise InputError(f"{path}: no such file or folder of predictions")
        listed = (classes_of(path if path.is_dir() else path.parent) for path in runs.values())
        self.truth = open_truth(truth, classes, split, next(filter(None, listed), "semantickitti"))
        self.predictions = {name: _predictions(path, self.truth) for name, path in runs.items()}
        self.scorer = Scorer(self.truth.taxonomy.names)
        if benchmark := BENCHMARKS.get(self.truth.benchmark or ""):
            self.scorer = Scorer(self.truth.taxonomy.names, benchmark.absent, benchmark.subsets)
        self.richest = self.truth.frames[0]  # once scored, the scan with the most true classes

    def score(self) -> dict[str, Scores]:
        """Each run's scores over all the scans."""
        taxonomy, classes, most = self.truth.taxonomy, len(self.truth.taxonomy), 0
        counts = {name: np.zeros((classes, classes + 1), np.int64) for name in self.predictions}
        id_counts = {name: np.zeros(1 << 16, np.int64) for name in self.predictions}
        for frame in progress(self.truth.frames, "Scoring"):
            scan, truth, runs = self._read(frame)
            for name, raw in runs.items():
                counts[name] += count_scan(scan.points, taxonomy.to_classes(raw), truth, classes)[0]
                id_counts[name] += np.bincount(raw.astype(np.uint16), minlength=1 << 16)
            if (present := np.count_nonzero(np.bincount(truth)[:classes])) > most:
                self.richest, most = frame, present
        if not most:
            raise InputError(
                f"no point of the truth in {self.truth.root} has a class of '{taxonomy.name}'; "
                "give --classes the file that numbers them"
            )
        for name, found in id_counts.items():
            refuse_class_indices(found, taxonomy, name)
        return {name: self.scorer(confusion) for name, confusion in counts.items()}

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
        labels = {name: self.truth.taxonomy.to_classes(raw) for name, raw in runs.items()}
        with folder.writing(FIGURE) as path:
            draw_comparison(path, scan.points, truth, labels, self.truth.taxonomy)
        return True

    def _read(self, frame: TrueScan) -> tuple[Scan, np.ndarray, dict[str, np.ndarray]]:
        """The scan, its (N,) true class indices, and each run's raw ids."""
        taxonomy, (scan, raw) = self.truth.taxonomy, frame.read()
        read = partial(_read_prediction, scan, taxonomy)
        runs = {name: read(*found[frame.path]) for name, found in self.predictions.items()}
        return scan, taxonomy.to_classes(raw), runs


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
    ends = (end for path in (scan, kitti, labels, nuscenes) for end in _ends(path))
    return sorted(dict.fromkeys([frame.name, *ends]), key=lambda name: -name.count("/"))


def _ends(path: Path) -> list[str]:
    return [Path(*path.parts[start:]).as_posix() for start in range(len(path.parts))]


def _read_prediction(
    scan: Scan, taxonomy: Taxonomy, files: list[Path], checksum: str | None
) -> np.ndarray:
    """(N,) raw ids. Against labels alone, a cloud's rows are taken in their order."""
    if scan.source != NO_POINTS:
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
