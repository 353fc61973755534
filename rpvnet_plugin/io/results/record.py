"""`results.csv`: which files our commands wrote in a folder, and from which inputs.

A file's name does not show whether it holds true labels, corrected ones or a model's. Its row does,
by its checksum. Cells are spelled so that a spreadsheet neither rounds nor evaluates them.
"""

import csv
import json
import os
import re
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from io import StringIO
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from ...errors import InputError
from ...structures import Taxonomy
from ...structures.scan import chunks
from ...structures.tables import find_separator, read_lines
from ..atomic import atomic_path
from ..checksum import crc32
from ..scans.labels import field_labels
from ..scans.readers import read_scan
from .older_records import read_curation_record, read_hidden_records

RECORD = "results.csv"
LABELLERS = ("segment", "curate")  # the commands whose labels are a model's
MEASURES = ("confidence", "time", "pose")  # columns that are for the user, and not read back
COLUMNS = (
    *("file", "command", "scan", *MEASURES, "licence"),
    *("written", "checksum", "scan_checksum", "classes_checksum", "details"),
)
HEADER = ",".join(COLUMNS)
ESCAPED = re.compile("^[=+@-]|[%\0-\x1f\x85\u2028\u2029]")  # a formula's start, or a line's end
CRC = "crc:"


@dataclass(frozen=True)
class Origin:
    """The input that a result came from. Records of version 1 do not say."""

    path: str | None = None  # absolute, with links resolved
    content: str | None = None  # a checksum, which identifies the input after it has moved

    @classmethod
    def of(cls, path: str | Path, points: np.ndarray | bytes) -> "Origin":
        """A file or bag, with the (N, 3+) points that it gave, or the bytes of its first cloud."""
        checksum = 0
        for part in (points[rows] for rows in chunks(len(points))):
            checksum = zlib.crc32(_xyz(part) if isinstance(part, np.ndarray) else part, checksum)
        return cls(str(Path(path).resolve()), f"{len(points)}:{checksum:08x}")

    def matches(self, other: "Origin") -> bool:
        """Whether both are one input: in the same place, or with the same content."""
        return self.path == other.path or bool(self.content and self.content == other.content)


@dataclass(frozen=True)
class Result:
    """One file's entry in the record."""

    command: str  # such as "segment" or "curate"
    origin: Origin = Origin()
    classes: str | None = None  # a checksum of the classes that its labels are in
    details: Mapping[str, Any] = field(default_factory=dict)  # the command's own, as JSON
    licence: str | None = None  # of the model that made its labels
    measures: Mapping[str, str] = field(default_factory=dict)  # the cells of MEASURES
    edited: bool = False  # the file has changed since it was written
    corrected: bool = False  # and so have its labels


class _Entry(NamedTuple):
    written: str  # the time, which sorts as text
    name: str
    checksum: int
    result: Result


class Record:
    """One folder's record. It is read once, so later entries by other processes are not seen.

    Each rank appends to a table of its own, since network file systems lose concurrent appends.
    """

    def __init__(self, root: Path, rank: int = 0) -> None:
        self.root, self._rank = root, rank
        self._table: Path | None = None  # once it has been written to
        self._lock = threading.Lock()
        self._results: dict[str, dict[int, Result]] = {}  # by name, then by checksum
        for entry in self._read(sorted(root.glob("results*.csv")), with_older=True):
            self._remember(entry)

    def latest(self) -> dict[str, Result]:
        """Return each name's last entry, oldest first. The files are not looked at."""
        return {name: [*results.values()][-1] for name, results in self._results.items()}

    def find(self, name: str) -> Result | None:
        """Look up the file `name`. Returns None if it is absent, or was never ours."""
        path = self.root / name
        if not path.is_file():
            return None
        with self._lock:
            results = self._results.get(name)
        if results is None:
            older = read_curation_record(self.root, name)
            return older and Result("curate", details=older[0], edited=older[1], corrected=older[1])
        if unchanged := results.get(crc32(path)):
            return unchanged
        last = [*results.values()][-1]
        return replace(last, edited=True, corrected=not _has_labels(path, last.details))

    def add(self, name: str, checksum: int, result: Result) -> None:
        """Call this before the file takes its name, so that no result is ever unrecorded."""
        with self._lock:
            entry = _Entry(_spell_date(datetime.now(timezone.utc)), name, checksum, result)
            self._table = self._table or self._choose_table()
            with self._table.open("ab") as file:  # the line break ends a row that was cut short
                file.write(HEADER.encode() * (file.tell() == 0) + b"\n" + _spell_row(entry))
            self._remember(entry)

    def tidy(self) -> None:
        """Leave one row for each file in this rank's table, with those of any older record."""
        if self._table:
            entries = {each.name: each for each in self._read([self._table], self._rank == 0)}
            rows = [_spell_row(entries[name]) for name in sorted(entries)]
            with atomic_path(self._table) as partial:
                partial.write_bytes(b"\n".join([HEADER.encode(), *rows, b""]))

    def _choose_table(self) -> Path:
        """`results.csv`, unless that is a user's own table, or has been given other columns."""
        stem = Path(RECORD).stem + (f".rank{self._rank}" if self._rank else "")
        paths = (self.root / f"{stem}{f'.{n}' * (n > 1)}.csv" for n in count(1))
        return next(path for path in paths if not path.exists() or _read_header(path) == HEADER)

    def _read(self, tables: Sequence[Path], with_older: bool) -> list[_Entry]:
        entries = list(map(_convert_older, read_hidden_records(self.root))) if with_older else []
        entries += [entry for table in tables for entry in _read_table(table)]
        return sorted(entries, key=lambda entry: entry.written)

    def _remember(self, entry: _Entry) -> None:
        results = self._results.pop(entry.name, {})  # the latest stands last
        results.pop(entry.checksum, None)
        self._results[entry.name] = results | {entry.checksum: entry.result}


class ResultFinder:
    """Looks any file up among our commands' results, reading each record once."""

    def __init__(self, commands: Sequence[str] = LABELLERS) -> None:
        self._commands = commands
        self._above: dict[Path, list[Record]] = {}  # by folder: its own record, and those above it

    def __call__(self, path: Path) -> Result | None:
        """Look up `path`. Returns None if none of the commands wrote it."""
        found = (result for _, result in self.records_of(path))
        return min(found, key=lambda result: (result.corrected, result.edited), default=None)

    def records_of(self, path: Path) -> Iterator[tuple[Path, Result]]:
        """Each output folder that knows the file, and what it knows."""
        path = Path(os.path.realpath(path))
        for record in self._records_above(path.parent):
            result = record.find(path.relative_to(record.root).as_posix())
            if result and result.command in self._commands:
                yield record.root, result

    def _records_above(self, folder: Path) -> list[Record]:
        if folder not in self._above:
            above = [] if folder == folder.parent else self._records_above(folder.parent)
            record = Record(folder)
            is_ours = any(result.command in self._commands for result in record.latest().values())
            self._above[folder] = [record] * (is_ours or (folder / "records").is_dir()) + above
        return self._above[folder]

    def is_unedited(self, path: Path) -> bool:
        """Whether `path` is a result of ours, with the labels that it was written with."""
        result = self(path)
        return result is not None and not result.corrected


def summarise_labels(raw: np.ndarray, taxonomy: Taxonomy) -> dict[str, Any]:
    """Make the details by which a cloud's (N,) labels are recognised after an editor has saved it.

    They hold the number of points of each id, which no order of the rows changes.
    """
    return dict(none_id=taxonomy.none_id, counts=_checksum_counts(raw, taxonomy.none_id))


def _checksum_counts(raw: np.ndarray, none_id: int) -> int:
    return zlib.crc32(np.bincount(raw[raw != none_id].astype(np.uint16)).astype("<i8").data)


def _has_labels(path: Path, details: Mapping[str, Any]) -> bool:
    """Whether a cloud still has the labels that `summarise_labels` saw."""
    with suppress(InputError):
        if "none_id" in details and (raw := field_labels(read_scan(path))) is not None:
            return _checksum_counts(raw, details["none_id"]) == details["counts"]
    return False


def spell_time(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.6f} s"


def spell_pose(numbers: Sequence[float] | None) -> str:
    return f"[{' '.join(f'{number:.12g}' for number in numbers)}]" if numbers else ""


def _xyz(points: np.ndarray) -> memoryview:
    """Intensity is left out, since readers may come to choose another field for it."""
    xyz = np.empty((len(points), 3), np.float32)
    for axis in range(3):  # quicker than copying three values of each row
        xyz[:, axis] = points[:, axis]
    return xyz.data


def _spell_date(date: datetime) -> str:
    return date.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _spell_row(entry: _Entry) -> bytes:
    result, text = entry.result, StringIO()
    checksums = f"{entry.checksum:08x}", result.origin.content, result.classes
    cells = [entry.name, result.command, result.origin.path, *map(result.measures.get, MEASURES)]
    cells += [result.licence, entry.written, *(each and CRC + each for each in checksums)]
    cells.append(json.dumps(result.details))
    escaped = (ESCAPED.sub(_escape, cell or "") for cell in cells)
    csv.writer(text, lineterminator="").writerow(escaped)
    return text.getvalue().encode(errors="surrogateescape")


def _escape(match: re.Match[str]) -> str:
    return "%2D" if match[0] == "-" else quote(match[0])


def _read_header(table: Path) -> str:
    with suppress(OSError), table.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(1 << 12).strip()
    return ""


def _read_table(table: Path) -> Iterator[_Entry]:
    """Read a table of ours, which a spreadsheet may have sorted or added to. Skip any other."""
    if "scan_checksum" not in _read_header(table):
        return
    header, *lines = read_lines(table)
    separator = find_separator(header)
    names = next(csv.reader([header], delimiter=separator))
    csv.field_size_limit(max(csv.field_size_limit(), *map(len, lines), 0))
    for line in lines:
        with suppress(ValueError, KeyError, csv.Error):  # a line that an interruption cut short
            row = dict(zip(names, map(unquote, next(csv.reader([line], delimiter=separator)))))
            own, content, classes = (row[name].removeprefix(CRC) or None for name in COLUMNS[-4:-1])
            origin = Origin(row["scan"] or None, content)
            about = (
                json.loads(row["details"]),
                row["licence"] or None,
                {k: row[k] for k in MEASURES},
            )
            result = Result(row["command"], origin, classes, *about)
            yield _Entry(row["written"], row["file"], int(own or "", 16), result)


def _convert_older(entry: Mapping[str, Any]) -> _Entry:
    about = entry.get("classes"), entry.get("details", {}), entry.get("licence")
    result = Result(entry["command"], Origin(**entry.get("origin", {})), *about)
    written = _spell_date(datetime.fromtimestamp(entry["time"] / 1e9, timezone.utc))
    return _Entry(written, entry["name"], entry["crc32"], result)
