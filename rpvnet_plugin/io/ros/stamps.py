"""When each of a bag's sweeps was taken, in a table beside each topic's numbered results."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...structures.tables import as_cell
from ..results.output_folder import OutputFolder
from ..results.record import Origin
from .bags import Message, topic_folder
from .storage import Topic

STAMPS = "stamps.csv"
HEADER = ("name", "stamp_ns", "log_time_ns", "frame")


def write_stamps(path: Path, rows: Iterable[Sequence[Any]], more: Iterable[str] = ()) -> None:
    """A row for each sweep: the columns of HEADER, and then any `more`. Times are nanoseconds."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*HEADER, *map(as_cell, more)])
        table.writerows([*row[:3], as_cell(row[3]), *row[4:]] for row in rows)


def check_stamps(out: OutputFolder, name: str, origin: Origin, topic: Topic) -> None:
    """Refuse to replace the table of another bag, another topic or a longer recording."""
    if out.check_topics(name, origin, [topic.name]):
        last_row = (out.root / name).read_text("utf-8").splitlines()[-1]
        out.check_length(name, int(last_row.partition(",")[0]) + 1, topic.count)


class StampTables:
    """Collects `<bag>/<topic>/stamps.csv` for each topic of clouds, after `check_stamps`."""

    def __init__(
        self, out: OutputFolder, bag_name: str, origin: Origin, topics: Sequence[Topic]
    ) -> None:
        self._out = out
        self._origin = origin
        self._names = {t.name: f"{bag_name}/{topic_folder(t.name)}/{STAMPS}" for t in topics}
        self._rows: dict[str, list[tuple[str, int, int, str]]] = {t.name: [] for t in topics}
        for topic in topics:
            check_stamps(out, self._names[topic.name], origin, topic)

    def add(self, message: Message) -> None:
        """Add a cloud's row. One that cannot be decoded has none: it has no result either."""
        with suppress(InputError):
            stamp, frame = message.read_header()
            row = f"{message.index:06d}", stamp, message.log_time, frame
            self._rows[message.topic.name].append(row)

    def write(self) -> None:
        for topic, rows in self._rows.items():
            if rows:
                details = dict(topics=[topic])
                with self._out.writing(self._names[topic], self._origin, None, details) as partial:
                    write_stamps(partial, rows)
