"""`segment`: scans, folders and bags in, files of labels out."""

import posixpath
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from ..checkpoints.provenance import inherited
from ..drives.boxes import apply_boxes
from ..errors import InputError
from ..io.atomic import NoRoomError
from ..io.boxes import read_boxes
from ..io.console import progress
from ..io.ranks import shard_from_environment
from ..io.results.clouds import CLOUDS
from ..io.results.output_folder import OutputFolder
from ..io.results.record import Origin, spell_pose, spell_time, summarise_labels
from ..io.results.writers import WRITERS, check_formats, write_objects
from ..io.ros.bags import Message, is_bag, open_bag, scan_name
from ..io.ros.labelled_log import (
    POINTS,
    Encoded,
    LabelledLog,
    copied_topics,
    encode_result,
    open_log,
)
from ..io.ros.stamps import StampTables
from ..sources.folder_recording import has_poses
from ..sources.opening import open_source, split_recordings
from ..sources.options import UNSTATED, StatedDrive
from ..sources.recording import open_recording
from ..sources.table import Row, Source, pose_cell
from ..structures import Segmentation
from .labelling import Labelled, attempt, count_threads, label_source, with_sensor
from .report import Report
from .segmenter import Segmenter
from .threads import in_threads

LOG = "mcap"
OBJECTS = "objects.csv"
FORMATS = (*WRITERS, LOG)
LABEL_BYTES = 4
NO_BOXES = "no file of boxes has this scan's name, so the model labels its things too"

Written = tuple[Row, Segmentation, list[Path], Encoded | None]  # with its files and its messages


def segment(
    segmenter: Segmenter,
    inputs: Sequence[str | Path],
    out: str | Path,
    formats: Sequence[str] = ("label",),
    *,
    fuse: bool = False,
    drive: StatedDrive = UNSTATED,
    boxes: Path | None = None,
    images: bool = False,
) -> Report:
    """Write `<name>.<format>` into `out` for each scan, and `<name>.mcap` for each drive.

    One scan's error does not stop the others. Ranks share the lone scans and the drives.

    Args:
        inputs: Scans, folders and bags, or one index.
        fuse: Fuse each folder's or topic's sweeps over time.
        boxes: A folder with `<name>.txt` for each scan whose things are given as 3D boxes.
        images: Copy a bag's images into its log.
    """
    rank, ranks, _ = shard_from_environment()
    folder = OutputFolder(Path(out).expanduser(), rank=rank)
    source = open_source([Path(path).expanduser() for path in inputs], folder.root)
    source = with_sensor(source, segmenter)
    run = _Run(segmenter, folder, check_formats(formats, FORMATS), fuse, drive, boxes, images)
    lone, recordings = split_recordings(source, run.is_drive)
    run.check(source, recordings)
    lone, recordings = lone[rank::ranks], recordings[rank::ranks]
    has_bags = any(is_bag(part.root / part.rows[0].scan) for part in recordings)
    total = None if has_bags else len(lone) + sum(len(part.rows) for part in recordings)
    with folder, closing(Report(segmenter.notes)) as report:
        run.check_classes(source)
        with closing(run.write_all(replace(source, rows=lone), recordings)) as outcomes:
            for outcome in progress(outcomes, "Segmenting", total):
                if isinstance(outcome, InputError):
                    report.add_error(outcome)
                    continue
                if not report.done and run.has_labels:
                    folder.write_classes(segmenter.taxonomy)
                row, result, paths, _ = outcome
                report.add_result(result)
                report.paths.update(paths)
                if confidence := _mean_confidence(result):
                    report.confidences[row.name] = confidence
    report.paths = set(filter(Path.exists, report.paths))  # a log that failed does not
    return report


@dataclass
class _Run:
    """The settings of one call. Only the model and fusion run in the calling thread."""

    segmenter: Segmenter
    out: OutputFolder
    formats: Sequence[str]
    fuse: bool
    drive: StatedDrive
    boxes: Path | None
    images: bool

    def __post_init__(self) -> None:
        self.out.licence = inherited(self.segmenter.model).licence
        self.has_labels = any(suffix != "png" for suffix in self.formats)
        self.needs_poses = self.fuse or self.segmenter.model.sweeps > 1
        self.writers = {suffix: WRITERS[suffix] for suffix in self.formats if suffix != LOG}
        if self.segmenter.instances:
            self.writers[OBJECTS] = write_objects

    def is_drive(self, folder: Path) -> bool:
        """A model of several sweeps also takes a folder with poses for one."""
        is_stated = self.fuse or self.drive.is_about_motion or LOG in self.formats
        return is_stated or (self.needs_poses and has_poses(folder))

    def check(self, source: Source, recordings: Sequence[Source]) -> None:
        """Refuse options that do not go together, or that do not fit the inputs."""
        paths = {source.root / row.scan for row in source.rows}
        self.out.protect(paths)
        if self.images and LOG not in self.formats:
            raise InputError(f"--images go into a labelled log; add --format {LOG}")
        if self.drive.is_about_motion and not (self.needs_poses or LOG in self.formats):
            raise InputError("a drive's poses and times are only used to fuse; add --fuse")
        if self.drive.poses and len(recordings) > 1:
            raise InputError(
                f"{self.drive.poses} holds only one drive's poses, and the inputs have "
                f"{len(recordings)}; give one folder, or one bag and its --topic"
            )
        if self.boxes and self.fuse and self.segmenter.instances:
            raise InputError("boxes have no ids to track objects by; drop --fuse or --instances")
        places = [self.boxes / row.name for row in source.rows] if self.boxes else []
        if places and not any(place.is_dir() or Path(f"{place}.txt").is_file() for place in places):
            raise InputError(
                f"{self.boxes} has no boxes for these scans, such as {places[0]}.txt; "
                "name each file as its scan's output is named"
            )

    def check_classes(self, source: Source) -> None:
        """Refuse to leave labels in other classes beside this run's."""
        names = {row.name for row in source.rows}

        def is_rewritten(output: str) -> bool:
            stem, _, suffix = output.rpartition(".")
            of_bag = not self.drive.topic and names.intersection(
                map(str, PurePosixPath(stem).parents)
            )
            return suffix in self.formats and bool(stem in names or of_bag)

        if self.has_labels:
            self.out.check_classes(self.segmenter.taxonomy, is_rewritten)

    def write_all(
        self, lone: Source, recordings: Sequence[Source]
    ) -> Generator[Written | InputError, None, None]:
        yield from self._write_each(lone, label_source(self.segmenter, lone))
        for part in recordings:
            try:
                needs_times = LOG in self.formats and not is_bag(part.root / part.rows[0].scan)
                with open_recording(part, self.drive, self.needs_poses or needs_times) as source:
                    write = self._write_bag if source.bag else self._write_folder
                    yield from write(source)
            except NoRoomError:
                raise
            except InputError as error:
                yield error

    def _write_folder(self, source: Source) -> Iterator[Written | InputError]:
        written = self._write_each(source, label_source(self.segmenter, source, self.fuse))
        if LOG not in self.formats:
            yield from written
            return
        folder = (source.root / source.rows[0].scan).resolve().parent
        name = posixpath.dirname(source.rows[0].name) or folder.name
        with closing(written), ExitStack() as stack:
            log = self._open_log(name, Origin(str(folder)), {POINTS: len(source.rows)}, stack)
            yield from self._append_each(log, name, written)

    def _append_each(
        self, log: LabelledLog, name: str, written: Iterator[Written | InputError]
    ) -> Iterator[Written | InputError]:
        def append(item: Written) -> Written:
            _, _, paths, encoded = item
            log.add_cloud(encoded or [])
            paths.append(self.out.root / f"{name}.{LOG}")
            return item

        yield from in_threads(partial(attempt, append), written, 1)
        if log.is_empty:
            raise InputError(f"{name}: no sweep could be labelled, so no log is written")

    def _write_bag(self, source: Source) -> Iterator[Written | InputError]:
        """One pass through the bag feeds the model, the tables of stamps and the log."""
        bag, topics = source.bag, list(dict.fromkeys(row.topic for row in source.rows))
        assert bag
        name = source.rows[0].name.removesuffix(
            f"/{scan_name(topics[0], source.rows[0].message or 0)}"
        )
        origin = Origin.of(bag.path, next(bag.messages(topics)).data)
        clouds = [bag.topics[topic] for topic in topics]
        stamps = StampTables(self.out, name, origin, clouds) if self.writers else None
        with ExitStack() as stack:
            counts = {topic.name: topic.count for topic in clouds}
            log = self._open_log(name, origin, counts, stack) if LOG in self.formats else None

            def take(message: Message) -> None:
                if log and message.topic.name not in topics:
                    log.queue_copy(message)
                elif stamps:
                    stamps.add(message)

            others = [*topics, *copied_topics(bag, self.images)] if log else ()
            labelled = label_source(self.segmenter, source, self.fuse, None, others, take)
            with closing(self._write_each(source, labelled)) as written:
                yield from self._append_each(log, name, written) if log else written
        if stamps:
            stamps.write()

    def _open_log(
        self, name: str, origin: Origin, counts: dict[str, int], stack: ExitStack
    ) -> LabelledLog:
        """Start a log, unless it would replace that of other topics or a longer recording."""
        name, topics = f"{name}.{LOG}", list(counts)
        if self.out.check_topics(name, origin, topics):
            with open_bag(self.out.root / name) as earlier:
                held = sum(earlier.topics[each].count for each in earlier.cloud_topics())
            self.out.check_length(name, held, sum(counts.values()))
        path = stack.enter_context(self.out.writing(name, origin, details=dict(topics=topics)))
        return stack.enter_context(open_log(path, self.segmenter.taxonomy))

    def _write_each(
        self, source: Source, labelled: Generator[Labelled | InputError, None, None]
    ) -> Generator[Written | InputError, None, None]:
        with closing(labelled):
            write = partial(attempt, partial(self._write, source))
            yield from in_threads(write, labelled, count_threads(source))

    def _write(self, source: Source, item: Labelled) -> Written:
        """Write all of one scan's files, or none if any name is taken."""
        row, result, sweep = item
        result, paths = self._apply_boxes(row, result), []
        origin = Origin.of(source.root / row.scan, result.scan.points)
        for suffix in self.writers:
            earlier = self.out.check(f"{row.name}.{suffix}", origin)
            if suffix == "label" and earlier and earlier.origin.path is None:
                _check_length(self.out.root / f"{row.name}.label", result)
        confidence, pose = _mean_confidence(result), row.pose
        if self.needs_poses and row.time is not None and (row.pose or sweep.pose is None):
            pose = pose_cell(sweep.to_world @ sweep.to_level)
        measures = dict(
            time=spell_time(row.time), pose=spell_pose(pose if self.needs_poses else None)
        )
        measures["confidence"] = f"{confidence:.4f}" if confidence else ""
        for suffix, write in self.writers.items():
            is_labels = suffix not in ("png", OBJECTS)
            about = dict(taxonomy=result.taxonomy, measures=measures) if is_labels else {}
            if suffix in CLOUDS:
                about["details"] = summarise_labels(result.raw_ids, result.taxonomy)
            paths.append(
                self.out.write(f"{row.name}.{suffix}", partial(write, result), origin, **about)
            )
        if OBJECTS not in self.writers and self.has_labels:  # they would be of other labels
            self.out.remove(f"{row.name}.{OBJECTS}")
        encoded = encode_result(result, row.time, pose) if LOG in self.formats else None
        return row, result, paths, encoded

    def _apply_boxes(self, row: Row, result: Segmentation) -> Segmentation:
        if self.boxes is None:
            return result
        if not (path := self.boxes / f"{row.name}.txt").is_file():
            return replace(result, notes=(*result.notes, NO_BOXES))
        calibration = self.boxes.absolute().parent / "calib" / f"{row.name}.txt"
        return apply_boxes(result, read_boxes(path, calibration))


def _mean_confidence(result: Segmentation) -> float:
    """Average over the scan's returns. Without any, it is 0."""
    return float(result.confidence.sum()) / max(np.count_nonzero(result.confidence), 1)


def _check_length(path: Path, result: Segmentation) -> None:
    """A record of version 1 names no input, so only the number of labels can tell another's."""
    count = path.stat().st_size // LABEL_BYTES
    if count != len(result.labels):
        raise InputError(
            f"{path} holds the {count:,} labels of another scan than {result.scan.source}, "
            "and is left as it is; choose another --out, or move the file"
        )
