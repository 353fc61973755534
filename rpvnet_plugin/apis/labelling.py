"""A table's scans through a `Segmenter`. Others are read while it works."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from ..drives.drive import CORRECTION, Arrival, Drive, Given
from ..drives.odometry import check_odometry
from ..drives.trajectory import Trajectory
from ..errors import InputError
from ..geometry.sweep import Sweep
from ..io.atomic import NoRoomError
from ..io.ros.bags import Message
from ..sources.label_folder import LabelFolder
from ..sources.reading import find_messages, read_row
from ..sources.table import Row, Source
from ..structures import Segmentation
from ..structures.sensor import ESTIMATE
from .segmenter import Segmenter
from .threads import in_background, in_threads

AHEAD = 10  # later sweeps that a recorded one is fused with
SETTLING = 3  # sweeps from which a recording's sensor is settled
THREADS = 3  # that read, and as many again that write
LARGE = 32 << 20  # bytes of a file; compressed, that is about 8 million points

Labelled = tuple[Row, Segmentation, Sweep]


def with_sensor(source: Source, segmenter: Segmenter) -> Source:
    """Choose the sensor: the one given to the segmenter, an index's, or the one in the weights."""
    if not segmenter.is_sensor_given:
        return replace(source, sensor=source.sensor or segmenter.stated)
    recordings = {name: each.changed(sensor=None) for name, each in source.recordings.items()}
    return replace(source, sensor=segmenter.stated, recordings=recordings)


def label_source(
    segmenter: Segmenter,
    source: Source,
    fuse: bool = False,
    ids: Iterator[int] | None = None,
    others: Collection[str] = (),
    on_message: Callable[[Message], object] = lambda message: None,
    labels: LabelFolder | None = None,
) -> Generator[Labelled | InputError, None, None]:
    """Label lone scans, or the sweeps of an open recording. An error takes its scan's place.

    Args:
        ids: Numbers the objects of all its drives.
        others: Topics of its bag that `on_message` is to see, as it sees the clouds.
        labels: These are fused in place of the model's. A person's outweigh all the others.
    """
    is_placed = bool(source.rows) and source.rows[0].time is not None
    is_placed &= fuse or segmenter.model.sweeps > 1
    names = {row.recording for row in source.rows}
    for name in names if is_placed else ():
        if source.recordings[name].poses == ESTIMATE:
            check_odometry(name)
    ahead = AHEAD * len(names) if fuse and is_placed else 0

    def read(item: tuple[Row, Message | None]) -> tuple[Row, Arrival]:
        row, scan = item[0], read_row(source, *item)
        pose = None if source.recording_of(row).poses == ESTIMATE else row.pose_matrix()
        given = None
        if labels:
            raw, _, result = labels.read(source.root / row.scan, row.name, scan)
            weight = 1.0 if result and not result.corrected else CORRECTION
            given = Given(segmenter.taxonomy.to_classes(raw), weight)
        estimate = segmenter.estimate(scan, source.sensor_of(row), not row.recording)
        return row, (scan, estimate, pose, row.time, given)

    def start_drive(row: Row) -> Drive:
        trajectory = Trajectory(is_checked=True) if is_placed else None
        deskew = source.recording_of(row).deskew is not False
        return Drive(segmenter, fuse and is_placed, trajectory, ahead, deskew, ids)

    listed = _list_rows(source, others, on_message)
    with (
        closing(in_background(listed) if source.bag else listed) as rows,
        closing(in_threads(partial(attempt, read), rows, count_threads(source))) as arrivals,
    ):
        yield from _run_drives(arrivals, start_drive, SETTLING * len(names - {""}), ahead)


def count_threads(source: Source) -> int:
    """Return how many threads may each hold one of its scans. Large clouds come one at a time."""
    files = (source.root / row.scan for row in source.rows if not row.recording)
    return 0 if any(file.is_file() and file.stat().st_size > LARGE for file in files) else THREADS


def attempt(step: Callable[[Any], Any], item: Any) -> Any:
    """Return the step's result, or the error of it or an earlier one. A full disk ends the run."""
    try:
        return item if isinstance(item, InputError) else step(item)
    except NoRoomError:
        raise
    except InputError as error:
        return error


def _list_rows(
    source: Source, others: Collection[str], on_message: Callable[[Message], object]
) -> Generator[tuple[Row, Message | None] | InputError, None, None]:
    try:
        for row, message in find_messages(source, source.rows, others):
            if message and isinstance(damage := attempt(on_message, message), InputError):
                yield damage
            if row:
                yield row, message
    except InputError as error:
        if others or isinstance(error, NoRoomError):  # a copy of a part would pass for the whole
            raise
        yield error  # the sweeps before the damage keep their results


def _run_drives(
    arrivals: Iterable[tuple[Row, Arrival] | InputError],
    start_drive: Callable[[Row], Drive],
    settling: int,
    ahead: int,
) -> Iterator[Labelled | InputError]:
    """Give each sweep to its drive, and take its result `ahead` sweeps later.

    Each frame of a recording is a drive, and so is each lone scan.
    """
    first, starts = list(islice(arrivals, settling)), defaultdict(list)
    for row, arrival in (item for item in first if not isinstance(item, InputError)):
        starts[row.recording, arrival[0].frame].append(arrival)
    drives: dict[tuple[str, str | None], Drive] = {}
    waiting: deque[tuple[Row, Drive]] = deque()

    def add(item: tuple[Row, Arrival]) -> None:
        row, arrival = item
        if not row.recording or (key := (row.recording, arrival[0].frame)) not in drives:
            key = row.recording, arrival[0].frame
            drives[key] = start_drive(row)
            drives[key].look_ahead(starts.pop(key, ()))
        drives[key].add(*arrival)
        waiting.append((row, drives[key]))

    for item in chain(first, arrivals, [None]):
        if item and (error := attempt(add, item)):
            yield error
        while len(waiting) > (ahead if item else 0):
            row, drive = waiting.popleft()
            yield row, *drive.take()
