"""Many scans through one `Segmenter`. Others are read and written while it works."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ..checkpoints.provenance import inherited
from ..drives.boxes import apply_boxes
from ..errors import InputError
from ..io.atomic import NoRoomError
from ..io.boxes import read_boxes
from ..io.results.output_folder import OutputFolder
from ..io.results.record import Origin
from ..io.results.writers import WRITERS, write_objects
from ..io.ros.bags import Bag, Message, is_bag, open_bag, scan_name
from ..io.ros.labelled_log import Encoded, LabelledLog, copied_topics, encode_result, open_log
from ..io.ros.stamps import StampTables
from ..sources.recording import UNSTATED, StatedDrive
from ..structures import Scan, Segmentation, SensorProfile
from .drives import Input, Labelled, Locate, Sweep, along_drives, split_files, topic_places
from .overlap import in_background, in_threads
from .segmenter import Segmenter

LOG = "mcap"
OBJECTS = "objects.csv"
FORMATS = (*WRITERS, LOG)
LABEL_BYTES = 4
THREADS = 3  # that read, and as many again that write
NO_BOXES = "no file of boxes has this scan's name, so the model labels its things too"


@dataclass(frozen=True)
class Written:
    """One scan that was labelled."""

    source: str
    sensor: SensorProfile
    notes: Sequence[str]
    paths: list[Path]


Outcome = Written | InputError


@dataclass
class FileRun:
    """Writes `<name>.<format>` for each scan, and `<name>.mcap` for each bag.

    One scan's error does not stop the others. Ranks take every n-th lone file, and every n-th
    sequence or bag.

    Args:
        fuse: Fuse each drive's sweeps over time.
        images: Copy a bag's images into its log.
        boxes: A folder with `<name>.txt` for each scan whose things are given as 3D boxes.
    """

    segmenter: Segmenter
    out: OutputFolder
    formats: Sequence[str] = ("label",)
    topic: str | None = None
    rank: int = 0
    ranks: int = 1
    fuse: bool = False
    drive: StatedDrive = UNSTATED
    images: bool = False
    boxes: Path | None = None

    def __post_init__(self) -> None:
        if self.boxes and self.fuse and self.segmenter.instances:
            raise InputError("boxes have no ids to track objects by; drop --fuse or --instances")
        self.out.licence = inherited(self.segmenter.model).licence
        self._per_scan = {suffix: WRITERS[suffix] for suffix in self.formats if suffix != LOG}
        if self.segmenter.instances:
            self._per_scan[OBJECTS] = write_objects
        self._classes_due = any(suffix != "png" for suffix in self.formats)

    def __call__(self, named: Mapping[str, Path]) -> Generator[Outcome, None, None]:
        """Label the files and bags that `name_inputs` gave, reporting each scan when it is done."""
        bags = {name: path for name, path in named.items() if path.exists() and is_bag(path)}
        files = {name: path for name, path in named.items() if name not in bags}
        if LOG in self.formats and (scans := [path for path in files.values() if path.is_file()]):
            raise InputError(
                f"{scans[0]} is no bag, so it has no stamps or frames for --format mcap; "
                "give only bags, or use --format pcd"
            )
        self._check_boxes(named)
        if self._classes_due:
            self.out.check_classes(self.segmenter.taxonomy, partial(self._rewrites, named))
        self._check_one_drive(len(bags) + len({path.parent for path in files.values()}))
        lone, sequences = split_files(files, self.fuse, self.drive, self.segmenter.model.sweeps)
        yield from self._run(lone[self.rank :: self.ranks], drives=0)
        runs = [partial(self._run, sequence, 1) for sequence in sequences]
        runs += [partial(self._run_bag, name, path) for name, path in bags.items()]
        for run in runs[self.rank :: self.ranks]:
            try:
                yield from run()
            except NoRoomError:
                raise
            except InputError as error:
                yield error

    def _check_one_drive(self, drives: int) -> None:
        if self.drive.poses and drives > 1:
            raise InputError(
                f"{self.drive.poses} holds only one drive's poses, and the inputs have {drives}; "
                "give one folder, or one bag and its --topic"
            )

    def _check_boxes(self, named: Mapping[str, Path]) -> None:
        """Refuse a folder of boxes that has none for these inputs. A bag's are in a folder."""
        places = [self.boxes / name for name in named] if self.boxes else []
        if places and not any(place.is_dir() or Path(f"{place}.txt").is_file() for place in places):
            raise InputError(
                f"{self.boxes} has no boxes for these scans, such as {places[0]}.txt; "
                "name each file as its scan's output is named"
            )

    def _rewrites(self, named: Mapping[str, Path], name: str) -> bool:
        """Whether this run writes the output `name`, of a file or of a bag's sweep."""
        stem, _, suffix = name.rpartition(".")
        folders = map(str, PurePosixPath(stem).parents)
        of_bag = self.topic is None and any(folder in named for folder in folders)
        return suffix in self.formats and (stem in named or of_bag)

    def _run_bag(self, name: str, path: Path) -> Generator[Outcome, None, None]:
        with open_bag(path) as bag, ExitStack() as outputs:
            topics = bag.cloud_topics(self.topic)
            origin = Origin.of(path, next(bag.messages(topics)).data)
            clouds = [bag.topics[topic] for topic in topics]
            stamps = StampTables(self.out, name, origin, clouds) if self._per_scan else None
            self._check_one_drive(len(topics))
            is_placed = self.fuse or self.segmenter.model.sweeps > 1
            places = {t: topic_places(bag, t, self.drive) if is_placed else None for t in topics}
            log, log_name = None, f"{name}.{LOG}"
            if LOG in self.formats:
                if self.out.check_topics(log_name, origin, topics):
                    with open_bag(self.out.root / log_name) as earlier:
                        held = sum(earlier.topics[each].count for each in earlier.cloud_topics())
                    self.out.check_length(log_name, held, sum(topic.count for topic in clouds))
                writing = self.out.writing(log_name, origin, details=dict(topics=topics))
                partial_log = outputs.enter_context(writing)
                log = outputs.enter_context(open_log(partial_log, self.segmenter.taxonomy))

            sweeps = in_background(self._sweeps(name, bag, places, stamps, log))
            with closing(sweeps), closing(self._run(sweeps, len(topics), log)) as outcomes:
                for outcome in outcomes:
                    if log and isinstance(outcome, Written):
                        outcome.paths.append(self.out.root / log_name)
                    yield outcome
            if log and log.is_empty:
                raise InputError(f"{path}: no sweep could be labelled, so no log is written")
            if stamps:
                stamps.write()

    def _sweeps(
        self,
        name: str,
        bag: Bag,
        places: Mapping[str, Locate | None],
        stamps: StampTables | None,
        log: LabelledLog | None,
    ) -> Generator[Input | InputError, None, None]:
        """The clouds of the topics in `places`. The same pass feeds the stamps and the log."""
        copied = copied_topics(bag, self.images) if log else ()
        try:
            for message in bag.messages([*places, *copied]):
                topic = message.topic.name
                if log and topic not in places:
                    if damage := _attempt(log.queue_copy, message):
                        yield damage
                    continue
                if stamps:
                    stamps.add(message)
                sweep_name = f"{name}/{scan_name(topic, message.index)}"
                yield Input(sweep_name, bag.path, message, places[topic])
        except InputError as error:
            if log or isinstance(error, NoRoomError):
                raise
            yield error  # the sweeps before the damage keep their results and stamps

    def _run(
        self, inputs: Iterable[Input | InputError], drives: int, log: LabelledLog | None = None
    ) -> Generator[Outcome, None, None]:
        """Label the interleaved sweeps of so many `drives`, or lone files if that is 0.

        An `InputError` may take a scan's place at any step. Only the model and fusion run in the
        calling thread. The `log` gets the clouds in their order.
        """
        with ExitStack() as stack:

            def stage(step: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Any:
                results = in_threads(partial(_attempt, step), items, threads)
                return stack.enter_context(closing(results))

            sweeps = stage(self._read, inputs, THREADS)
            if drives:
                labelled = along_drives(self.segmenter, sweeps, self.fuse, drives)
            else:
                labelled = map(partial(_attempt, self._label_alone), sweeps)
            written = stage(self._write, labelled, THREADS)
            if log:
                written = stage(partial(_append, log), written, 1)
            for item in written:
                if isinstance(item, InputError):
                    yield item
                    continue
                if self._classes_due:
                    self.out.write_classes(self.segmenter.taxonomy)
                    self._classes_due = False
                yield item[0]

    def _read(self, input: Input) -> Sweep:
        sweep = input.read(self.segmenter)
        for suffix in self._per_scan:
            earlier = self.out.check(f"{input.name}.{suffix}", sweep.origin)
            if suffix == "label" and earlier and earlier.origin.path is None:
                _check_rows(self.out.root / f"{input.name}.label", sweep.scan)
        return sweep

    def _label_alone(self, sweep: Sweep) -> Labelled:
        points = self.segmenter.level(sweep.scan, sweep.estimate)
        return Labelled(sweep, self.segmenter.label_file(sweep.scan, points, sweep.estimate))

    def _apply_boxes(self, name: str, result: Segmentation) -> Segmentation:
        if self.boxes is None:
            return result
        if not (path := self.boxes / f"{name}.txt").is_file():
            return replace(result, notes=(*result.notes, NO_BOXES))
        calibration = self.boxes.absolute().parent / "calib" / f"{name}.txt"
        return apply_boxes(result, read_boxes(path, calibration))

    def _write(self, item: Labelled) -> tuple[Written, Message | None, Encoded | None]:
        """Write the scan's files. Returns their names, and what a log needs of it."""
        input = item.sweep.input
        result = self._apply_boxes(input.name, item.result)
        paths = []
        for suffix, write in self._per_scan.items():
            taxonomy = None if suffix in ("png", OBJECTS) else result.taxonomy
            name, writer = f"{input.name}.{suffix}", partial(write, result)
            paths.append(self.out.write(name, writer, item.sweep.origin, taxonomy))
        encoded = encode_result(result) if LOG in self.formats else None
        written = Written(result.scan.source, result.sensor, result.notes, paths)
        return written, input.message, encoded


def _append(log: LabelledLog, item: tuple[Written, Message, Encoded]) -> object:
    log.add_cloud(*item[1:])
    return item


def _attempt(step: Callable[[Any], Any], item: Any) -> Any:
    """The step's result, or the error of this step or an earlier one. A full disk ends the run."""
    try:
        return item if isinstance(item, InputError) else step(item)
    except NoRoomError:
        raise
    except InputError as error:
        return error


def _check_rows(path: Path, scan: Scan) -> None:
    """A record of version 1 names no input, so only the number of labels can tell another's."""
    count = path.stat().st_size // LABEL_BYTES
    if count != len(scan):
        raise InputError(
            f"{path} holds the {count:,} labels of another scan than {scan.source}, "
            "and is left as it is; choose another --out, or move the file"
        )
