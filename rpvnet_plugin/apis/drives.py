"""The sweeps of a folder or a bag, and their way through a `Stream` that looks ahead."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ..drives.fusion import Fused
from ..drives.motion import check_odometry
from ..errors import InputError
from ..geometry.sensor_estimate import Estimate
from ..io.inputs import read_input
from ..io.poses import read_poses
from ..io.results.record import Origin
from ..io.ros.bags import Bag, Message
from ..io.ros.poses import recorded_poses
from ..sources.clock import sort_by_time
from ..sources.recording import StatedDrive, TimedPoses, is_sequence, resolve_moments
from ..structures import Scan, Segmentation
from ..structures.moment import Moment
from .segmenter import Segmenter
from .stream import Stream

AHEAD = 10  # later sweeps that a recorded one is fused with
SETTLING = 3  # sweeps from which a recording's sensor is settled

Locate = Callable[[Scan], Moment]


@dataclass(frozen=True)
class Input:
    """A scan that has not been read."""

    name: str  # of its outputs, without a suffix
    path: Path  # the file, or the bag
    message: Message | None = None  # in that bag
    locate: Locate | None = None  # if it is fused, or joined with earlier sweeps

    def read(self, segmenter: Segmenter) -> "Sweep":
        scan = self.message.scan() if self.message else read_input(self.path, segmenter.columns)
        return Sweep(self, Origin.of(self.path, scan.points), scan, segmenter.estimate(scan))

    @property
    def topic(self) -> str | None:
        return self.message.topic.name if self.message else None


@dataclass(frozen=True)
class Sweep:
    """A scan with its own estimate."""

    input: Input
    origin: Origin
    scan: Scan
    estimate: Estimate


@dataclass(frozen=True)
class Labelled:
    sweep: Sweep
    result: Segmentation
    fused: Fused | None = None


def split_files(
    files: Mapping[str, Path], fuse: bool, stated: StatedDrive, sweeps: int = 1
) -> tuple[list[Input], list[list[Input]]]:
    """The lone files, and the drives. With `fuse` or stated poses, each folder's scans are a drive.

    A drive's poses are read if it is fused, or if the model takes several `sweeps`.
    """
    lone: list[Input] = []
    folders: dict[Path, list[str]] = defaultdict(list)
    for name, path in files.items():
        folders[path.parent].append(name)
    drives = []
    for folder, names in folders.items():
        scans = [name for name in names if files[name].is_file()]
        if not (
            scans if fuse or stated.poses or stated.estimate else scans[1:] and is_sequence(folder)
        ):
            scans = []
        taken = set(scans)
        lone += [Input(name, files[name]) for name in names if name not in taken]
        if scans:
            name_of = {files[name]: name for name in scans}
            paths = sort_by_time(list(name_of))
            locate = _sequence_places(paths, stated) if fuse or sweeps > 1 else None
            drives.append([Input(name_of[path], path, None, locate) for path in paths])
    return lone, drives


def _sequence_places(paths: list[Path], stated: StatedDrive) -> Locate:
    moments = resolve_moments(paths, stated)
    if moments[0].pose is None:
        check_odometry(paths[0].parent)
    by_source = dict(zip(map(str, paths), moments))
    return lambda scan: by_source[scan.source]


def topic_places(bag: Bag, topic: str, stated: StatedDrive) -> Locate:
    """Where and when a topic's sweeps were: as stated, or else by the bag."""
    first = None
    for message in bag.messages([topic]):
        with suppress(InputError):
            first = message.scan()
            break
    timed, listed, recorded = None, None, None
    if stated.poses and first:
        timed, count = TimedPoses(read_poses(stated.poses, stated.columns)), bag.topics[topic].count
        start = (first.stamp or 0) / 1e9
        if not timed.covers(start, start + count):
            listed = timed.take_in_turn(np.arange(count), count)
    elif first:
        recorded = None if stated.estimate else recorded_poses(bag, topic, first.frame or "")
        if not recorded:
            check_odometry(f"{bag.path}, {topic}")

    def locate(scan: Scan) -> Moment:
        assert scan.recorded and scan.stamp is not None
        time, index = scan.stamp / 1e9, scan.recorded.index
        pose = recorded(scan.stamp) if recorded else None
        if timed:
            pose = timed.interpolate(time) if listed is None else listed[index]
        return stated.make_moment(pose, index / stated.rate if stated.rate else time)

    return locate


def along_drives(
    segmenter: Segmenter, sweeps: Iterable[Sweep | InputError], fuse: bool, topics: int = 1
) -> Iterator[Labelled | InputError]:
    """Label one drive's sweeps in order, or those of a bag's `topics`, which are a drive each."""
    ahead = AHEAD * topics if fuse else 0
    streams: dict[str | None, Stream] = defaultdict(lambda: Stream(segmenter, fuse, ahead))
    sweeps = iter(sweeps)
    first = list(islice(sweeps, SETTLING * topics))
    sound = [each for each in first if isinstance(each, Sweep)]
    for topic in {each.input.topic for each in sound}:
        streams[topic].settle([(e.scan, e.estimate) for e in sound if e.input.topic == topic])

    waiting: deque[Sweep] = deque()
    for sweep in chain(first, sweeps, [None]):
        if isinstance(sweep, InputError):
            yield sweep
        elif sweep:
            locate = sweep.input.locate
            try:
                moment = locate(sweep.scan) if locate else Moment()
                streams[sweep.input.topic].add(sweep.scan, sweep.estimate, moment)
                waiting.append(sweep)
            except InputError as error:
                yield error
        while len(waiting) > (ahead if sweep else 0):
            oldest = waiting.popleft()
            try:
                yield Labelled(oldest, *streams[oldest.input.topic].take())
            except InputError as error:
                yield error
