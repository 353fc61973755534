"""`view`: scans and their labels in Rerun's viewer, or in its file."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry.sweep import PERIOD
from ..geometry.transform_tree import rigid
from ..io.console import progress
from ..io.inputs import walk
from ..io.results.output_folder import CLASSES, classes_of
from ..io.results.record import ResultFinder
from ..io.results.scene import TRUTH, Scene
from ..io.results.viewer import open_stream
from ..io.results.writers import ListedObject, read_confidence, read_objects
from ..io.ros.bags import Message, is_bag
from ..io.ros.images import to_image_file
from ..io.ros.types import IMAGE_TYPES
from ..io.scans.labels import field_labels
from ..sources.contents import Contents
from ..sources.folder_recording import has_poses
from ..sources.label_check import agreed_labels
from ..sources.label_folder import LabelFolder
from ..sources.opening import open_source, split_recordings
from ..sources.options import UNSTATED, StatedDrive
from ..sources.reading import find_messages, read_row
from ..sources.recording import open_recording
from ..sources.split_lists import IMAGES
from ..sources.table import Row, Source, parse_pose, pose_cell
from ..structures import Scan, Segmentation, Taxonomy
from .labelling import attempt, label_source, with_sensor
from .report import Report
from .segment import OBJECTS
from .segmenter import Segmenter

# In the whole recording. They keep it within the memory of a browser's tab, and of Rerun's relay.
MOST_POINTS, MOST_IMAGES = 30_000_000, 2000
MOST_IN_VIEW = 3_000_000  # points
MODEL, OWN = "Model", "Labels"  # titles of tabs

Frame = tuple[Row, Scan, Segmentation | None]  # with the model's result


def view(
    path: Path,
    labels: Mapping[str, Path],
    out: Path | None = None,
    segmenter: Segmenter | None = None,
    classes: str | None = None,
    drive: StatedDrive = UNSTATED,
    port: int = 9090,
) -> Report:
    """Show a scan, folder, bag, index or map until the user interrupts, or write it to `out`.

    Args:
        labels: Folders of labels by their titles. The input's own labels are the truth.
        segmenter: Adds its labels. Without any others, the bundled model does.
    """
    source = open_source([path])
    own = _find_own_labels(path, source)
    if own and source.root == Path():  # label files and copies may have passed for scans
        rows = [row for row in source.rows if row.scan in own or is_bag(Path(row.scan))]
        source = replace(source, rows=rows)
    if segmenter or not (labels or own):
        segmenter = copy(segmenter) or Segmenter()
        segmenter.instances = bool(segmenter.taxonomy.things)
    folders = [*labels.values(), path if path.is_dir() else path.parent]
    listed = segmenter.taxonomy if segmenter else next(filter(None, map(classes_of, folders)), None)
    if not segmenter and path.is_file() and path.with_suffix(f".{CLASSES}").is_file():  # a map's
        listed = Taxonomy.load(path.with_suffix(f".{CLASSES}"))
    taxonomy = Taxonomy.load(classes or listed or source.taxonomy)
    scans = [source.root / row.scan for row in source.rows]
    given = {title: LabelFolder(root, scans, taxonomy) for title, root in labels.items()}
    source = with_sensor(source, segmenter) if segmenter else source
    lone, recordings = split_recordings(source, lambda f: drive.is_about_motion or has_poses(f))
    images, find = defaultdict(list), ResultFinder()
    for file in walk(path if source.root == Path() else source.root):
        if file.suffix.lower() in IMAGES and not find(file):
            images[file.stem].append(file)
    with closing(Report()) as report, open_stream(path, out, port) as stream:
        share = 1 / (len(recordings) + bool(lone))
        run = _Run(Scene(stream, taxonomy), taxonomy, segmenter, own, given, images, report, share)
        if lone:
            run.show(replace(source, rows=lone), False)
        for part in recordings:
            with open_recording(part, drive, True) as resolved:
                run.show(resolved, drive.estimate or any(row.pose for row in resolved.rows))
        if not report.done:
            raise InputError(f"{path}: no scan could be shown; see the errors above")
    return report


def _find_own_labels(path: Path, source: Source) -> dict[str, list[Path]]:
    """List the files that may label each scan, itself included. Empty if none has labels."""
    rows = [row for row in source.rows if not is_bag(source.root / row.scan)]
    files = {row.scan: [source.root / (row.labels or row.scan)] for row in rows}
    if rows and path.is_dir() and source.root == Path():
        found = Contents(path, None, ()).sources.items()
        files = {(path / s).as_posix(): [path / f for f in each or [s]] for s, each in found}
    elif rows and path.with_suffix(".label").is_file():
        files = {rows[0].scan: [path.with_suffix(".label")]}
    if any(each[0] != source.root / scan for scan, each in files.items()):
        return files
    return (
        files
        if rows and field_labels(read_row(source, rows[0]), source.label_field) is not None
        else {}
    )


@dataclass
class _Run:
    """Reads each scan's labels from wherever they are, and adds them to the scene."""

    scene: Scene
    taxonomy: Taxonomy
    segmenter: Segmenter | None
    own: Mapping[str, list[Path]]
    folders: Mapping[str, LabelFolder]
    images: Mapping[str, list[Path]]  # by their stem
    report: Report
    share: float  # of the limits, for each recording
    clock: float = 0.0  # the time of the next recording's first scan

    def show(self, source: Source, is_placed: bool) -> None:
        layers = bool(self.own) + len(self.folders) + bool(self.segmenter)
        most = min(int(MOST_POINTS * self.share / layers / len(source.rows)), MOST_IN_VIEW)
        topics = source.bag.topics.values() if source.bag else ()
        cameras = [topic for topic in topics if topic.kind in IMAGE_TYPES]
        count = sum(topic.count for topic in cameras)
        count += sum(len(self._find_images(source, row)) for row in source.rows)
        stride, start = math.ceil(count / MOST_IMAGES / self.share) or 1, self.clock
        starts: list[float] = []  # the first time that is seen

        def find_time(seconds: float) -> float:
            starts[:] = starts or [seconds]
            return start + seconds - starts[0]

        def add_message(message: Message) -> None:
            time = find_time(message.log_time / 1e9)
            if message.topic in cameras and message.index % stride == 0:
                with suppress(InputError):  # such as depth images and video
                    content = to_image_file(message.decode(), message.source).content
                    self.scene.add_image(time, message.topic.name, BytesIO(content))

        def add_frame(frame: Frame) -> None:
            row, scan, number = *frame[:2], next(numbers)
            seconds = number * PERIOD if row.time is None else row.time
            time = find_time(scan.recorded.log_time / 1e9 if scan.recorded else seconds)
            self.clock = max(self.clock, time + PERIOD)
            for file in self._find_images(source, row) if number % stride == 0 else ():
                self.scene.add_image(time, file.parent.name, file)
            self._add_scan(source, frame, time, most)
            self.report.done += 1

        numbers = itertools.count()
        frames = self._read(source, is_placed, [topic.name for topic in cameras], add_message)
        for frame in progress(frames, "Loading", len(source.rows)):
            if error := attempt(add_frame, frame):
                self.report.add_error(error)

    def _read(
        self, source: Source, is_placed: bool, topics: list[str], take: Callable[[Message], None]
    ) -> Iterator[Frame | InputError]:
        if self.segmenter:
            for item in label_source(self.segmenter, source, is_placed, None, topics, take):
                if isinstance(item, InputError):
                    yield item
                    continue
                row, result, sweep = item
                pose = pose_cell(sweep.to_world @ sweep.to_level) if is_placed else None
                yield row._replace(pose=pose), result.scan, result
            return

        def read(item: tuple[Row, Message | None]) -> Frame:
            return item[0], read_row(source, *item), None

        for listed, message in find_messages(source, source.rows, topics):
            if message:
                take(message)
            if listed:
                yield attempt(read, (listed, message))

    def _add_scan(self, source: Source, frame: Frame, time: float, most_points: int) -> None:
        """Confidence, objects and a missing pose are those of the first labels that have any."""
        row, scan, result = frame
        raw, confidence, objects = {}, None, []
        if files := self.own.get(row.scan):
            title = TRUTH if self.folders or result else OWN
            raw[title], _ = agreed_labels(files, scan, self.taxonomy, source.label_field)
            confidence = scan.column("confidence") if title == OWN else None
        if result:
            raw[MODEL], confidence = result.raw_ids, result.confidence
            objects = [
                ListedObject(o.id, o.name, o.score, o.box, o.velocity) for o in result.objects
            ]
        for title, folder in self.folders.items():
            raw[title], file, entry = folder.read(source.root / row.scan, row.name, scan)
            confidence = read_confidence(file) if confidence is None else confidence
            if not objects and (table := file.with_suffix(f".{OBJECTS}")).is_file():
                objects = read_objects(table)
            if entry and not row.pose:
                row = row._replace(pose=parse_pose(entry.measures.get("pose", "")))
        classes = {title: self.taxonomy.to_classes(each) for title, each in raw.items()}
        pose = row.pose_matrix() if row.pose else np.eye(4)
        pose = pose @ rigid(np.eye(3), np.array(scan.origin))
        if confidence is not None and len(confidence) != len(scan):
            confidence = None
        self.scene.start_scan(time, row.name, row.topic, pose)
        self.scene.add_points(scan.points, classes, confidence, most_points)
        self.scene.add_objects(objects)

    def _find_images(self, source: Source, row: Row) -> list[Path]:
        """Find the images of the scan's name, in its folder or in those beside it."""
        path = source.root / row.scan
        return [f for f in self.images.get(path.stem, ()) if f.is_relative_to(path.parent.parent)]
