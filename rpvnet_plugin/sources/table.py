"""The one table of scans that every command reads. Saved, it is an index of two files.

`dataset.yaml` has the classes, the sensor and the recordings, and `dataset.csv` has the rows.
"""

import csv
import json
import posixpath
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import StringIO
from os.path import relpath
from pathlib import Path, PurePosixPath
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from ..errors import InputError
from ..geometry.transform_tree import UNKNOWN_POSE, is_rigid
from ..io.results.output_folder import OutputFolder
from ..io.results.record import spell_pose, spell_time
from ..io.ros.bags import Bag, scan_name
from ..structures.benchmarks import BENCHMARKS, benchmark_with
from ..structures.schema import FileSchema, Schema
from ..structures.sensor import ESTIMATE, stated_fields
from ..structures.tables import read_table
from ..structures.taxonomy import Taxonomy
from .splits import UNUSED, WORDS

INDEX, TABLE = "dataset.yaml", "dataset.csv"
MODEL, CORRECTED = "model", "model, corrected"  # what `labelled_by` says of our own results
MERGED = "merged"
PATHS = ("scan", "labels", "other_file", "recording")


class Row(NamedTuple):
    """A line of `dataset.csv`. Paths are relative to the root, with forward slashes."""

    scan: str = ""  # a file, or a bag
    labels: str = ""  # the scan itself, if it has a field of labels
    split: str = UNUSED
    labelled_by: str = ""
    other_file: str = ""  # one that is neither a scan nor its labels
    note: str = ""  # why the file is not used
    cloud: str = ""  # `MERGED`, or else it is a sweep
    recording: str = ""  # the drive that it is a sweep of
    topic: str = ""  # in the bag
    message: int | None = None  # its number in that topic
    time: float | None = None  # seconds
    pose: tuple[float, ...] | None = None  # the top three rows of its matrix
    name: str = ""  # of its results, without a suffix; this is not saved

    def pose_matrix(self) -> np.ndarray:
        """(4, 4) from the scan's frame to the world's; NaN if it has no pose."""
        return np.reshape((*self.pose, 0, 0, 0, 1), (4, 4)) if self.pose else UNKNOWN_POSE

    def kept_name(self) -> str | None:
        """Name a run's copy of the model's labels that it validates on."""
        if (self.split, self.labelled_by) != ("val", MODEL) or self.labels in ("", self.scan):
            return None
        return f"validation/{self.default_name()}{PurePosixPath(self.labels).suffix}"

    def default_name(self) -> str:
        """The scan's path without its suffix, and with no way up out of a folder."""
        stem = self.scan.removesuffix(PurePosixPath(self.scan).suffix)
        name = f"{stem}/{scan_name(self.topic, self.message or 0)}" if self.topic else stem
        return re.sub(r"^(\.\.)?/|(?<=/)\.\./", "_/", name)


COLUMNS = Row._fields[:-1]


def pose_cell(pose: np.ndarray | None) -> tuple[float, ...] | None:
    """A (4, 4) pose as a row holds it."""
    return None if pose is None or np.isnan(pose).any() else tuple(pose[:3].ravel().tolist())


def parse_pose(text: str) -> tuple[float, ...] | None:
    return tuple(map(float, re.findall(r"[^][\s,]+", text))) or None


class Recording(Schema):
    """The settings that all the sweeps of one drive share."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    times: str = "the frames' numbers"  # where the rows' times came from
    poses: str = ESTIMATE  # and their poses
    deskew: bool | None = Field(default=None, description="write true or false")
    sensor_frame: str | None = None  # where the clouds are in the world's frame, the sensor's own
    sensor: Any = None  # its fields, which the index's `sensor` overrules

    def changed(self, **fields: Any) -> "Recording":
        return self.model_copy(update=fields)


LONE = Recording()


class _IndexFile(FileSchema):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    synonyms = {"license": "licence"}

    root: str = Field(description="write the folder that the table's paths start from")
    classes: Any
    sensor: Any = None
    label_field: str | None = Field(None, description="write a field's name or a column's number")
    label_root: str | None = Field(None, description="write the folder that --labels gave")
    licence: str | None = Field(None, description="write one such as CC-BY-4.0, or null for none")
    recordings: dict[str, Recording] | None = None


@dataclass(frozen=True)
class Source:
    """All that a command knows of a user's data."""

    root: Path
    rows: Sequence[Row]
    taxonomy: Taxonomy = field(default_factory=lambda: Taxonomy.load("semantickitti"))
    sensor: Mapping[str, Any] = field(default_factory=dict)  # the stated fields
    label_field: str | None = None
    label_root: Path | None = None  # absolute
    licence: str | None = None  # of the data, which weights that learn from it take on
    recordings: Mapping[str, Recording] = field(default_factory=dict)
    bag: Bag | None = field(default=None, compare=False)  # while the rows' one bag is open

    @classmethod
    def read(cls, path: str | Path) -> "Source":
        """From a YAML file, and the CSV file of the same stem."""
        path = Path(path).expanduser()
        file, folder = _IndexFile.read(path), path.resolve().parent

        def located(spec: Any) -> Any:
            return folder / spec if isinstance(spec, str) and (folder / spec).is_file() else spec

        try:
            taxonomy = Taxonomy.load(located(file.classes))
            sensor = stated_fields(located(file.sensor))
            recordings = {
                name: each.changed(sensor=stated_fields(located(each.sensor)) or None)
                for name, each in (file.recordings or {}).items()
            }
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        root, label_root = (
            None if place is None else (folder / Path(place).expanduser()).resolve()
            for place in (file.root, file.label_root)
        )
        rows = list(_read_rows(path.with_suffix(".csv"), recordings))
        for number, row in enumerate(rows):
            if (name := row.kept_name()) and (folder / name).is_file():
                rows[number] = row._replace(labels=(folder / name).as_posix())
        licence = None if (file.licence or "none").lower() == "none" else file.licence
        if "licence" not in file.model_fields_set and (benchmark := benchmark_with(taxonomy)):
            licence = BENCHMARKS[benchmark].licence
        about = file.label_field, label_root, licence, recordings
        return cls(root or folder, rows, taxonomy, sensor, *about)

    def write(self, folder: OutputFolder, **about: Any) -> bool:
        """Write the two files. False if either has other content and is not ours to replace."""
        files = self._files(folder.root)
        if not self.can_write(folder):
            return False
        return all(folder.offer(name, content, **about) for name, content in files.items())

    def can_write(self, folder: OutputFolder) -> bool:
        return all(
            folder.is_free(name) or (folder.root / name).read_bytes() == content
            for name, content in self._files(folder.root).items()
        )

    def split(self, name: str) -> list[Row]:
        """The scans of one split, or of "all"."""
        return [row for row in self.rows if row.scan and name in (row.split, "all")]

    def recording_of(self, row: Row) -> Recording:
        return self.recordings.get(row.recording, LONE)

    def sensor_of(self, row: Row) -> dict[str, Any]:
        """The fields of the row's sensor that need no estimate."""
        kind = {"merged": True} if row.cloud == MERGED else {}
        return {**kind, **(self.recording_of(row).sensor or {}), **self.sensor}

    def columns_of(self, row: Row) -> Sequence[str] | None:
        return self.sensor_of(row).get("columns")

    def held_out(self) -> list[int]:
        """Checksums of the validation scans' paths, which weights carry in place of the names."""
        return [path_checksum(row.scan) for row in self.split("val")]

    def moved(self, root: Path, label_root: Path | None) -> "Source":
        """The same rows, once the scans or the folder of labels lie elsewhere."""
        root, label_root = root.resolve(), label_root.resolve() if label_root else self.label_root
        if not (self.label_root and label_root):
            return replace(self, root=root)
        old = Path(relpath(self.label_root, self.root))
        if not label_root.is_dir():  # it has moved with the scans
            label_root = (root / old).resolve()
        if (new := Path(relpath(label_root, root))) == old:
            return replace(self, root=root, label_root=label_root)
        rows = [
            row._replace(labels=(new / Path(row.labels).relative_to(old)).as_posix())
            if row.labels and Path(row.labels).is_relative_to(old)
            else row
            for row in self.rows
        ]
        return replace(self, root=root, rows=rows, label_root=label_root)

    def _files(self, folder: Path) -> dict[str, bytes]:
        def relative(place: Path | None) -> str | None:
            return Path(relpath(place, folder.resolve())).as_posix() if place else None

        fields = dict(
            version=1,
            root=relative(self.root),
            label_root=relative(self.label_root),
            label_field=self.label_field,
            sensor=self.sensor or ESTIMATE,
        )
        lines = [f"{k}: {json.dumps(v, ensure_ascii=False)}\n" for k, v in fields.items() if v]
        licence = json.dumps(self.licence, ensure_ascii=False)
        lines.append(f"licence: {licence}  # weights that learn from this data take it on\n")
        lines += ["recordings:\n"] * bool(self.recordings)
        for name, recording in self.recordings.items():
            entry = (name, recording.model_dump(exclude_none=True))
            lines.append("  {}: {}\n".format(*(json.dumps(x, ensure_ascii=False) for x in entry)))
        text = "".join([*lines, "classes:\n", indent(self.taxonomy.to_yaml(), "  ")])
        return {TABLE: _table(self.rows), INDEX: text.encode()}


class IndexPath(str):
    """The path of an index with its `content`, for a config. The runner saves it if `unsaved`.

    So a run that is refused before its first batch writes nothing.
    """

    content: Source
    unsaved: bool

    @classmethod
    def of(cls, path: Path, content: Source, unsaved: bool) -> "IndexPath":
        made = cls(path)
        made.content, made.unsaved = content, unsaved
        return made

    def __deepcopy__(self, memo: object) -> "IndexPath":
        return self


def find_index(path: Path) -> Path | None:
    """The `dataset.yaml` that `path` is, or whose table it is, or that lies in it."""
    if path.is_dir():
        return path / INDEX if (path / INDEX).is_file() and (path / TABLE).is_file() else None
    if path.suffix == ".csv" and (path.name == TABLE or path.with_suffix(".yaml").is_file()):
        return path.with_suffix(".yaml")
    return path if path.suffix.lower() in (".yaml", ".yml") else None


def path_checksum(path: str) -> int:
    return zlib.crc32(path.encode(errors="surrogateescape"))


def _table(rows: Sequence[Row]) -> bytes:
    """The CSV file, without the optional columns that no row fills."""
    lines = [_spell_row(row) for row in rows]
    columns = [n for n in range(len(COLUMNS)) if n < 3 or any(line[n] for line in lines)]
    text = StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerows([line[n] for n in columns] for line in (COLUMNS, *lines))
    content = text.getvalue()
    # Excel reads UTF-8 only behind a byte-order mark.
    return content.encode("ascii" if content.isascii() else "utf-8-sig", "surrogateescape")


def _spell_row(row: Row) -> list[str]:
    """With "./" before it, no spreadsheet takes a path for a formula."""
    *texts, message, time, pose, _ = row
    cells = [f"./{cell}" if str(cell)[:1] in tuple("=+-@ \t\r#") else str(cell) for cell in texts]
    return [
        *cells,
        "" if message is None else str(message),
        spell_time(row.time),
        spell_pose(row.pose),
    ]


def _read_rows(path: Path, recordings: Collection[str]) -> Iterator[Row]:
    seen: dict[tuple, int] = {}
    for number, fields in read_table(path, dict(zip(COLUMNS, COLUMNS)), {*COLUMNS[:3]}):
        try:
            row = _parse_row(fields, recordings)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        key = row.scan, row.topic, row.message
        if row.split != UNUSED and (first := seen.setdefault(key, number)) != number:
            raise InputError(f"{path}: lines {first} and {number} both have {row.scan}; keep one")
        yield row


def _parse_row(fields: dict[str, Any], recordings: Collection[str]) -> Row:
    for name in fields.keys() & PATHS:
        fields[name] = posixpath.normpath(fields[name].replace("\\", "/"))
    fields["cloud"] = MERGED * (fields.get("cloud", "").lower() == MERGED)
    word = fields.get("split", "").lower() or UNUSED
    if word != UNUSED and word not in WORDS:
        raise ValueError(f"the split is '{word}'; write train, val, test or {UNUSED}")
    if word != UNUSED and "scan" not in fields:
        raise ValueError(f"a row of '{word}' needs a scan")
    motion = {name: fields.pop(name, None) for name in ("message", "time", "pose")}
    row = Row(**{**fields, "split": WORDS.get(word, UNUSED)})
    if row.recording not in recordings:  # then columns of these names are the user's own
        return row._replace(recording="", topic="")
    try:
        message, time, pose = motion.values()
        row = row._replace(
            message=message and int(message),
            time=time and float(time.removesuffix("s").replace(",", ".")),
            pose=parse_pose(pose or ""),
        )
        if np.isfinite(row.time or 0) and (not pose or is_rigid(row.pose_matrix())):
            return row
    except ValueError:
        pass
    raise ValueError(
        "write `time` in seconds, and `pose` as the 12 numbers of a rigid 3 x 4 matrix"
    )
