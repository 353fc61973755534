"""`segment`: scans, folders and bags in, files of labels out."""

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
from ..io.results.output_folder import OutputFolder
from ..io.results.record import Origin, spell_pose, spell_time
from ..io.results.writers import WRITERS, check_formats, write_objects
from ..io.ros.bags import Bag, Message, is_bag, open_bag, scan_name
from ..io.ros.labelled_log import Encoded, LabelledLog, copied_topics, encode_result, open_log
from ..io.ros.stamps import StampTables
from ..io.ros.storage import Topic
from ..sources.folder_recording import has_poses
from ..sources.opening import open_source, split_recordings
from ..sources.options import UNSTATED, StatedDrive
from ..sources.recording import open_recording
from ..sources.table import Row, Source, pose_cell
from ..structures import Segmentation
from .labelling import THREADS, Labelled, attempt, label_source, with_sensor
from .report import Report
from .segmenter import Segmenter
from .threads import in_threads

LOG = "mcap"
OBJECTS = "objects.csv"
FORMATS = (*WRITERS, LOG)
LABEL_BYTES = 4
NO_BOXES = "no file of boxes has this scan's name, so the model labels its things too"

Written = tuple[Segmentation, list[Path], Encoded | None]  # with its files, and what a log needs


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
    """Write `<name>.<format>` into `out` for each scan, and `<name>.mcap` for each bag.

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
                report.add_result(outcome[0])
                report.paths.update(outcome[1])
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
        return self.fuse or self.drive.is_about_motion or (self.needs_poses and has_poses(folder))

    def check(self, source: Source, recordings: Sequence[Source]) -> None:
        """Refuse options that do not go together, or that do not fit the inputs."""
        paths = {source.root / row.scan for row in source.rows}
        self.out.protect(paths)
        if self.images and LOG not in self.formats:
            raise InputError(f"--images go into a labelled log; add --format {LOG}")
        if self.drive.is_about_motion and not self.needs_poses:
            raise InputError("a drive's poses and times are only used to fuse; add --fuse")
        if self.drive.poses and len(recordings) > 1:
            raise InputError(
                f"{self.drive.poses} holds only one drive's poses, and the inputs have "
                f"{len(recordings)}; give one folder, or one bag and its --topic"
            )
        if LOG in self.formats and (files := [p for p in paths if p.is_file() and not is_bag(p)]):
            raise InputError(
                f"{min(files)} is no bag, so it has no stamps or frames for --format mcap; "
                "give only bags, or use --format pcd"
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
                with open_recording(part, self.drive, self.needs_poses) as source:
                    if source.bag:
                        yield from self._write_bag(source, source.bag)
                    else:
                        labelled = label_source(self.segmenter, source, self.fuse)
                        yield from self._write_each(source, labelled)
            except NoRoomError:
                raise
            except InputError as error:
                yield error

    def _write_bag(self, source: Source, bag: Bag) -> Iterator[Written | InputError]:
        """One pass through the bag feeds the model, the tables of stamps and the log."""
        topics = list(dict.fromkeys(row.topic for row in source.rows))
        name = source.rows[0].name.removesuffix(
            f"/{scan_name(topics[0], source.rows[0].message or 0)}"
        )
        origin = Origin.of(bag.path, next(bag.messages(topics)).data)
        clouds = [bag.topics[topic] for topic in topics]
        stamps = StampTables(self.out, name, origin, clouds) if self.writers else None
        with ExitStack() as stack:
            log = self._open_log(name, origin, clouds, stack) if LOG in self.formats else None

            def take(message: Message) -> None:
                if log and message.topic.name not in topics:
                    log.queue_copy(message)
                elif stamps:
                    stamps.add(message)

            def append(item: Written) -> Written:
                result, paths, encoded = item
                if log and encoded and result.scan.recorded:
                    log.add_cloud(result.scan.recorded, encoded)
                    paths.append(self.out.root / f"{name}.{LOG}")
                return item

            others = [*topics, *copied_topics(bag, self.images)] if log else ()
            labelled = label_source(self.segmenter, source, self.fuse, None, others, take)
            with closing(self._write_each(source, labelled)) as written:
                yield from in_threads(partial(attempt, append), written, 1) if log else written
            if log and log.is_empty:
                raise InputError(f"{bag.path}: no sweep could be labelled, so no log is written")
        if stamps:
            stamps.write()

    def _open_log(
        self, name: str, origin: Origin, clouds: Sequence[Topic], stack: ExitStack
    ) -> LabelledLog:
        """Start a bag's log, unless it would replace that of other topics or a longer recording."""
        name, topics = f"{name}.{LOG}", [topic.name for topic in clouds]
        if self.out.check_topics(name, origin, topics):
            with open_bag(self.out.root / name) as earlier:
                held = sum(earlier.topics[each].count for each in earlier.cloud_topics())
            self.out.check_length(name, held, sum(topic.count for topic in clouds))
        path = stack.enter_context(self.out.writing(name, origin, details=dict(topics=topics)))
        return stack.enter_context(open_log(path, self.segmenter.taxonomy))

    def _write_each(
        self, source: Source, labelled: Generator[Labelled | InputError, None, None]
    ) -> Generator[Written | InputError, None, None]:
        with closing(labelled):
            yield from in_threads(partial(attempt, partial(self._write, source)), labelled, THREADS)

    def _write(self, source: Source, item: Labelled) -> Written:
        """Write all of one scan's files, or none if any name is taken."""
        row, result, sweep = item
        result, paths = self._apply_boxes(row, result), []
        origin = Origin.of(source.root / row.scan, result.scan.points)
        for suffix in self.writers:
            earlier = self.out.check(f"{row.name}.{suffix}", origin)
            if suffix == "label" and earlier and earlier.origin.path is None:
                _check_length(self.out.root / f"{row.name}.label", result)
        measures = dict(confidence=_spell_confidence(result), time=spell_time(row.time))
        if self.needs_poses and row.time is not None and (row.pose or sweep.pose is None):
            measures["pose"] = spell_pose(pose_cell(sweep.to_world @ sweep.to_level))
        for suffix, write in self.writers.items():
            is_labels = suffix not in ("png", OBJECTS)
            about = dict(taxonomy=result.taxonomy, measures=measures) if is_labels else {}
            paths.append(
                self.out.write(f"{row.name}.{suffix}", partial(write, result), origin, **about)
            )
        if OBJECTS not in self.writers and self.has_labels:  # they would be of other labels
            self.out.remove(f"{row.name}.{OBJECTS}")
        return result, paths, encode_result(result) if LOG in self.formats else None

    def _apply_boxes(self, row: Row, result: Segmentation) -> Segmentation:
        if self.boxes is None:
            return result
        if not (path := self.boxes / f"{row.name}.txt").is_file():
            return replace(result, notes=(*result.notes, NO_BOXES))
        calibration = self.boxes.absolute().parent / "calib" / f"{row.name}.txt"
        return apply_boxes(result, read_boxes(path, calibration))


def _spell_confidence(result: Segmentation) -> str:
    """The mean over the scan's returns."""
    returns = np.count_nonzero(result.confidence)
    return f"{result.confidence.sum() / returns:.4f}" if returns else ""


def _check_length(path: Path, result: Segmentation) -> None:
    """A record of version 1 names no input, so only the number of labels can tell another's."""
    count = path.stat().st_size // LABEL_BYTES
    if count != len(result.labels):
        raise InputError(
            f"{path} holds the {count:,} labels of another scan than {result.scan.source}, "
            "and is left as it is; choose another --out, or move the file"
        )
