"""A run over a data set, which resumes, shards, and leaves other people's labels alone."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ..datasets.base import LABELS, Info, ScanDataset
from ..datasets.folder import FolderScans
from ..drives.odometry import check_odometry
from ..errors import InputError
from ..geometry.sweep import Sweep
from ..io.cache import digest
from ..io.console import progress
from ..io.results.output_folder import OutputFolder
from ..io.results.record import Origin, Result, summarise_labels
from ..io.results.writers import WRITERS
from ..sources.table import Source
from ..structures import Segmentation, Vocabulary
from .cache import MaskCache
from .carrying import carry_labels
from .frame import Frame, has_images, read_frame
from .overlay import draw_overlay
from .pipeline import Pipeline
from .report import Counts, count_pairs, summarise
from .sources import MaskSource
from .state import FrameState

REPORT = "report.json"
REPORT_VERSION = 1
ELSEWHERE = "give --out another folder"
FORMATS = ("label", "ply", "pcd", "laz")  # the first is always written; editors open the others


@dataclass(frozen=True, eq=False)
class _Labelled:
    index: int  # in the data set
    info: Info
    frame: Frame
    inputs: str  # a digest of what the labels came from
    labels: np.ndarray


@dataclass(eq=False)
class Curator:
    """Writes `<out>/<frame>.label` for each scan that has an image.

    The folder's record holds each file's settings and inputs, by which a later run resumes. A label
    file is never deleted, and a frame that someone has corrected is left as it is.
    """

    dataset: ScanDataset
    source: MaskSource
    vocabulary: Vocabulary
    pipeline: Pipeline
    out: Path
    cache: MaskCache
    overlays: int = 0  # how many frames, spread over the data set, get pictures in `<out>/overlays`
    # Gives the table of a scan's drive. With it, labels are carried along each folder's scans.
    resolve_drive: Callable[[Path], Source] | None = None
    formats: Collection[str] = ()  # of `FORMATS`
    licence: str | None = None  # that binds the labels
    notes: list[str] = field(default_factory=list, init=False)  # on what the run left as it is

    def __post_init__(self) -> None:
        root, out = self.dataset.root.resolve(), self.out.resolve()
        # In a plain folder, any .label file may be taken for a true one.
        if out == root or (isinstance(self.dataset, FolderScans) and out.is_relative_to(root)):
            raise InputError(
                f"{self.out} is where true labels go; give --out a folder outside {root}"
            )
        settings = self.source.settings(), asdict(self.vocabulary), self.pipeline.settings()
        self._settings = digest(*settings, bool(self.resolve_drive), self.licence)
        self._foreign: list[str] = []  # reports and overlays that are not ours to replace
        count = len(self.dataset)
        self._drawn = set(np.linspace(0, count - 1, min(self.overlays, count)).round())

    def run(self, rank: int = 0, ranks: int = 1) -> dict[str, Any] | None:
        """Curate one rank's share. The ranks never talk: the last to finish returns the report."""
        with OutputFolder(self.out, "curate", rank, ELSEWHERE) as folder:
            folder.licence = self.licence
            return self._run(folder, rank, ranks)

    def _run(self, folder: OutputFolder, rank: int, ranks: int) -> dict[str, Any] | None:
        every = map(self.dataset.scan_info, range(len(self.dataset)))
        infos = {i: info for i, info in enumerate(every) if has_images(self.dataset, info)}
        if not infos:
            raise InputError(
                f"none of the {len(self.dataset)} scans under {self.dataset.root} has an image; "
                "add the cameras' files, named as the scans are"
            )
        names = {_file(info, suffix) for info in infos.values() for suffix in FORMATS}
        folder.check_classes(self.vocabulary.taxonomy, names.__contains__)
        folder.check_class_file(self.vocabulary.taxonomy)

        drives = self._list_drives(infos)[rank::ranks] if self.resolve_drive else []
        share = (
            [i for d in drives for i in d.values()] if self.resolve_drive else [*infos][rank::ranks]
        )
        due = {index: infos[index] for index in share if self._may_write(infos[index], folder)}
        if self.resolve_drive:  # a frame whose labels were corrected still has its images to give
            frames = (frame for frame in self._fuse(infos, drives) if frame.index in due)
        else:
            frames = (self._label(index, due[index], folder) for index in progress(due, "Curating"))
        for count, frame in enumerate(frames):
            self._write(frame, folder)
            if not count:  # only now: a refused run must not rename earlier labels
                folder.write_classes(self.vocabulary.taxonomy)
        return self._report(infos.values(), OutputFolder(self.out, "curate", rank))

    def _list_drives(self, infos: dict[int, Info]) -> list[dict[str, int]]:
        """For each folder, the index of each frame by its scan's path."""
        folders: dict[Path, dict[str, int]] = defaultdict(dict)
        for index, info in infos.items():
            folders[Path(info["lidar_path"]).parent][info["lidar_path"]] = index
        return [folders[folder] for folder in sorted(folders)]

    def _label_drive(
        self, infos: dict[int, Info], drive: dict[str, int]
    ) -> Iterator[tuple[_Labelled, Sweep]]:
        assert self.resolve_drive
        source = self.resolve_drive(Path(next(iter(drive))))
        if is_estimated := not any(row.pose for row in source.rows):
            check_odometry(Path(source.rows[0].scan).parent)
        for row in progress([row for row in source.rows if row.scan in drive], "Curating"):
            labelled = self._label(drive[row.scan], infos[drive[row.scan]])
            sweep = labelled.frame.as_sweep(None if is_estimated else row.pose_matrix(), row.time)
            sweep.labels = labelled.labels
            yield labelled, sweep

    def _fuse(self, infos: dict[int, Info], drives: list[dict[str, int]]) -> Iterator[_Labelled]:
        """Yield the frames of the `drives`, with carried labels."""
        restarts = []
        for drive in drives:
            sweeps = self._label_drive(infos, drive)
            for frame, labels, restart in carry_labels(sweeps, self.vocabulary.taxonomy):
                restarts += [f"{frame.info['lidar_path']}: {restart}"] if restart else []
                yield replace(frame, labels=labels, inputs=digest(frame.inputs, labels))
        if restarts:
            self.notes.append(
                f"Labels are not carried over {len(restarts):,} break(s). {restarts[0]}"
            )

    def _may_write(self, info: Info, folder: OutputFolder) -> bool:
        """False for a frame that someone has corrected. Any other obstacle refuses the run."""
        path, home = self.out / _file(info), Path(info["lidar_path"]).resolve().parents[1]
        # Through a link, `out` can lead into the data set although it lies outside.
        if path.resolve() == (home / "labels" / path.name).resolve():
            raise InputError(f"{path} is where true labels go; {ELSEWHERE}")
        if _corrected_file(info, folder):
            return False
        if path.exists():
            points = self.dataset.read_scan(info).points
            folder.check(_file(info), Origin.of(info["lidar_path"], points))
        return True

    def _label(self, index: int, info: Info, folder: OutputFolder | None = None) -> _Labelled:
        """A frame's own labels: those in `folder` if they are up to date, or else new ones."""
        frame = read_frame(self.dataset, info)
        cameras = [(asdict(photo.camera), self.source.inputs(photo)) for photo in frame.photos]
        inputs = digest(frame.points, cameras)
        if folder and self._is_current(folder.record.find(_file(info)), inputs):
            raw = np.fromfile(self.out / _file(info), "<u4")
            return _Labelled(index, info, frame, inputs, self.vocabulary.taxonomy.to_classes(raw))
        seen = [photo for photo in frame.photos if len(photo.rows)]
        masks = [self.source(photo, self.vocabulary, self.cache) for photo in seen]
        sweep = self.pipeline(FrameState(frame.points, self.vocabulary, seen, masks))
        return _Labelled(index, info, frame, inputs, sweep.labels)

    def _is_current(self, earlier: Result | None, inputs: str) -> bool:
        stored = earlier.details if earlier else {}
        return (stored.get("settings"), stored.get("inputs")) == (self._settings, inputs)

    def _write(self, labelled: _Labelled, folder: OutputFolder) -> None:
        """Pictures and clouds of an earlier run are kept up to date. The label file comes last."""
        taxonomy, info, frame = self.vocabulary.taxonomy, labelled.info, labelled.frame
        scan = self.dataset.read_scan(info)
        origin = Origin.of(info["lidar_path"], scan.points)
        earlier = folder.check(_file(info), origin)
        is_stale = not self._is_current(earlier, labelled.inputs)
        sweep = FrameState(frame.points, self.vocabulary, frame.photos, [])
        sweep.labels = labelled.labels
        for photo in frame.photos:
            camera = quote(photo.camera_name.strip("/"), safe="")  # a ROS topic has slashes
            overlay = f"overlays/{info['name']}.{camera}.jpg"
            is_due = is_stale if (self.out / overlay).is_file() else labelled.index in self._drawn
            if is_due and not folder.offer(overlay, draw_overlay(photo, sweep.labels, taxonomy)):
                self._foreign.append(overlay)

        has_label = sweep.labels != sweep.none
        labels, confidence = np.where(has_label, sweep.labels, -1), has_label.astype(np.float32)
        result = Segmentation(labels, confidence, frame.points, taxonomy, frame.sensor, (), scan)
        for suffix in FORMATS[1:]:
            if is_stale if folder.record.find(_file(info, suffix)) else suffix in self.formats:
                about = origin, taxonomy, summarise_labels(result.raw_ids, taxonomy)
                folder.write(_file(info, suffix), partial(WRITERS[suffix], result), *about)

        details = dict(
            settings=self._settings,
            inputs=labelled.inputs,
            points=len(sweep.returns),
            **self._count(info, sweep),
            in_view={photo.camera_name: len(photo.rows) for photo in frame.photos},
        )
        if not earlier or details != earlier.details:
            folder.remove(REPORT)
            folder.write(_file(info), partial(WRITERS["label"], result), origin, taxonomy, details)

    def _count(self, info: Info, sweep: FrameState) -> dict[str, Counts]:
        """The only reader of true labels. They count if they number the classes as we do."""
        taxonomy = self.vocabulary.taxonomy
        truth = np.full_like(sweep.labels, sweep.none)
        if LABELS in info and self.dataset.taxonomy.raw_ids == taxonomy.raw_ids:
            truth = taxonomy.to_classes(self.dataset.read_labels(info, len(truth)))
        parts = dict(counts=sweep.in_view, carried=~sweep.in_view & (sweep.labels != sweep.none))
        return {k: count_pairs(truth[at], sweep.labels[at], sweep.none) for k, at in parts.items()}

    def _report(self, infos: Iterable[Info], folder: OutputFolder) -> dict[str, Any] | None:
        """The summary of these frames, by a fresh record; None until every rank is done."""
        frames, corrected = [], []
        others = {n for n, result in folder.record.latest().items() if result.command == "curate"}
        for info in infos:
            others.discard(_file(info))
            result = folder.record.find(_file(info))
            if name := _corrected_file(info, folder):
                corrected.append(name)
            elif result and result.details.get("settings") == self._settings:
                frames.append(result.details)
            else:
                return None
        summary = summarise(frames, self.vocabulary.taxonomy)
        if frames and not summary["in_view"]:
            raise InputError(
                f"no camera sees any point of the scans under {self.dataset.root}; check the "
                "calibration: a camera's axes are x right, y down and z forward"
            )
        report = dict(version=REPORT_VERSION, labelled_by="model", licence=self.licence, **summary)
        if not folder.offer(REPORT, f"{json.dumps(report, indent=2)}\n".encode()):
            self._foreign.insert(0, REPORT)
        untaken = sorted(name for name in others if name.endswith(".label"))
        for kept, what in (
            (corrected, "corrected frame(s), which the report leaves out"),
            (untaken, "label file(s) of scans that this run did not take"),
            (self._foreign, "file(s) that no record shows as ours; delete them to get new ones"),
        ):
            if kept := [name for name in kept if (self.out / name).exists()]:
                self.notes.append(f"Kept {len(kept):,} {what}. The first is {self.out / kept[0]}")
        return report


def _file(info: Info, suffix: str = "label") -> str:
    return f"{info['name']}.{suffix}"


def _corrected_file(info: Info, folder: OutputFolder) -> str | None:
    """The first of a frame's files that has changed since we wrote it."""
    for name in (_file(info, suffix) for suffix in FORMATS):
        if (result := folder.record.find(name)) and result.command == "curate" and result.edited:
            return name
    return None
