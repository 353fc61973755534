"""A bag's clouds as rows of the table, with their times and poses."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..io.poses import read_poses
from ..io.ros.bags import scan_name, topic_folder
from ..io.ros.poses import find_chain, read_links
from .clock import FASTEST
from .folder_recording import TimedPoses
from .options import StatedDrive
from .reading import find_messages
from .table import Recording, Row, Source, pose_cell

STAMPS, ARRIVALS = "the stamps", "the recorder's clock"


def list_messages(source: Source, topic: str | None) -> Source:
    """Replace an open bag's one row by one for each cloud. An index's rows are only chosen from."""
    assert source.bag
    first, topics = source.rows[0], source.bag.cloud_topics(topic)
    if first.topic:
        if not (rows := [row for row in source.rows if row.topic in topics]):
            raise InputError(f"the index lists no cloud of {topic}; leave out --topic")
        return replace(source, rows=rows)
    rows = [
        first._replace(
            name=f"{first.name}/{scan_name(name, index)}",
            recording=f"{first.name}/{topic_folder(name)}",
            topic=name,
            message=index,
        )
        for name in topics
        for index in range(source.bag.topics[name].count)
    ]
    return replace(source, rows=rows)


def time_messages(source: Source, stated: StatedDrive) -> Source:
    """Give each cloud its time and its pose. Each frame on a topic is a recording of its own."""
    assert source.bag
    groups: dict[tuple[str, str], list[tuple[Row, int, int]]] = defaultdict(list)
    with suppress(InputError):  # a bag that breaks off is reported when its sweeps are read
        for row, message in find_messages(source, source.rows):
            assert row and message
            with suppress(InputError):  # and so is a damaged message
                stamp, frame = message.read_header()
                groups[row.topic, frame.lstrip("/")].append((row, stamp, message.log_time))
    if stated.poses and len(groups) > 1:
        raise InputError(
            f"{stated.poses} holds only one drive's poses, and {source.bag.path} has "
            f"{len(groups)} LiDARs; choose one with --topic"
        )
    timed, recordings = {}, {}
    for (topic, frame), group in groups.items():
        rows, stamps, arrivals = zip(*group)
        shares_topic = sum(other == topic for other, _ in groups) > 1
        name = rows[0].recording + f" ({frame})" * shares_topic
        times, poses, recordings[name] = _locate(source, rows, frame, stamps, arrivals, stated)
        for row, time, pose in zip(rows, times.tolist(), poses):
            timed[row] = row._replace(recording=name, time=time / 1e9, pose=pose_cell(pose))
    if not timed:
        raise InputError(f"{source.bag.path}: no cloud can be read; copy the bag again")
    last = next(reversed(timed.values()))  # a damaged message joins it, to be reported in its turn
    every = [
        timed.get(r) or r._replace(recording=last.recording, time=last.time) for r in source.rows
    ]
    return replace(source, rows=every, recordings=recordings)


def _locate(
    source: Source,
    rows: tuple[Row, ...],
    frame: str,
    stamps: tuple[int, ...],
    arrivals: tuple[int, ...],
    stated: StatedDrive,
) -> tuple[np.ndarray, list[np.ndarray | None], Recording]:
    """Return one LiDAR's times in nanoseconds, its poses, and where those come from.

    A sensor may stamp its clouds by a clock of its own, or not at all. Then the recorder's counts.
    """
    assert source.bag
    clocks = {STAMPS: np.array(stamps), ARRIVALS: np.array(arrivals)}
    if len(rows) > 1 and np.median(np.diff(stamps)) <= FASTEST * 1e9:
        del clocks[STAMPS]
    else:  # the stamps' steps are steadier
        clocks[ARRIVALS] = clocks[STAMPS] + int(np.median(np.subtract(arrivals, stamps)))
    clock, times = next(iter(clocks.items()))
    if stated.poses:
        file, count = TimedPoses(read_poses(stated.poses, stated.columns)), len(rows)
        for name, found in clocks.items():
            if file.covers(found.min() / 1e9, found.max() / 1e9):
                poses = [file.interpolate(time / 1e9) for time in found.tolist()]
                return found, list(poses), Recording(times=name, poses=str(stated.poses))
        listed = file.take_in_turn(np.arange(count), count)
        return times, list(listed), Recording(times=clock, poses=str(stated.poses))
    if not (chain := find_chain(read_links(source.bag, rows[0].topic), frame)):
        return times, [None] * len(rows), Recording(times=clock)
    located = {name: list(map(chain.locate, found.tolist())) for name, found in clocks.items()}
    clock = next((name for name in clocks if np.isfinite(located[name]).any()), clock)
    about: dict = dict(times=clock, poses=f"the bag's frame '{chain.world}'")
    moved_to = chain.sensor if chain.sensor != frame else None
    return clocks[clock], list(located[clock]), Recording(**about, sensor_frame=moved_to)
