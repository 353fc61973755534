"""Reading the scans that a table lists."""

from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import replace

import numpy as np

from ..geometry.moves import moved
from ..geometry.returns import has_return
from ..geometry.transform_tree import inverted
from ..io.inputs import read_input
from ..io.ros.bags import Message
from ..structures import Scan
from .table import Row, Source

Reader = Callable[[Row], Scan]


def find_messages(
    source: Source, rows: Sequence[Row], others: Collection[str] = ()
) -> Generator[tuple[Row | None, Message | None], None, None]:
    """Yield each row with its message, in recorded order. Rows of files have none.

    The messages of the `others` topics come in between, without a row.
    """
    if source.bag is None:
        yield from ((row, None) for row in rows)
        return
    wanted = {(row.topic, row.message): row for row in rows}
    for message in source.bag.messages({*others, *(row.topic for row in rows)}):
        if row := wanted.pop((message.topic.name, message.index), None):
            yield row, message
        elif message.topic.name in others:
            yield None, message
        if not (wanted or others):
            return


def read_row(source: Source, row: Row, message: Message | None = None) -> Scan:
    """Read a row's file or decode its `message`. The points come in the sensor's frame."""
    scan = message.scan() if message else read_input(source.root / row.scan, source.columns_of(row))
    frame = source.recording_of(row).sensor_frame
    if not (frame and row.pose):
        return scan
    to_sensor = inverted(row.pose_matrix())
    points = moved(scan.points + (*scan.origin, 0.0), to_sensor[:3, :3], to_sensor[:3, 3])
    points = np.where(has_return(scan.points)[:, None], points, scan.points).astype(np.float32)
    return replace(scan, points=points, frame=frame, origin=(0.0, 0.0, 0.0))
