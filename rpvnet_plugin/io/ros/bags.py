"""ROS 1 and ROS 2 bags: their topics, any topic's messages, and their clouds as scans.

ROS itself is not needed.
"""

import re
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from natsort import natsorted

from ...errors import InputError
from ...structures.scan import Recorded, Scan
from ...structures.yaml_file import parse_yaml
from ..scans.readers import reading
from .compression import ZSTD_MAGIC, expand, expand_file
from .split import split_parts
from .storage import STORAGES, Storage, Topic

BAG_SUFFIXES = tuple(STORAGES)
POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
LIVOX_CLOUD = re.compile(r"livox\w*/msg/CustomMsg")  # each of Livox's drivers has its own package
# For bags that carry no definitions.
LIVOX_DEFINITION = f"""std_msgs/Header header
uint64 timebase
uint32 point_num
uint8 lidar_id
uint8[3] rsvd
livox/CustomPoint[] points
{"=" * 80}
MSG: livox/CustomPoint
uint32 offset_time
float32 x
float32 y
float32 z
uint8 reflectivity
uint8 tag
uint8 line
"""


@dataclass(frozen=True)
class Message:
    """One recorded message, which costs nothing more until it is decoded."""

    bag: Path
    topic: Topic
    index: int  # among its topic's messages
    log_time: int  # nanoseconds, by the recorder's clock
    data: bytes = field(repr=False)  # in `topic.encoding`

    @property
    def source(self) -> str:
        """Its name in errors."""
        return f"{self.bag}, {self.topic.name}, message {self.index}"

    def decode(self) -> Any:
        """The message as a rosbags object, with the fields of the ROS version that recorded it."""
        topic = self.topic
        with reading(self.source):
            types = _types(topic)
            decode = types.deserialize_cdr if topic.encoding == "cdr" else types.deserialize_ros1
            is_packed = topic.encoding == "cdr" and self.data.startswith(ZSTD_MAGIC)
            return decode(expand(self.data, self.source) if is_packed else self.data, topic.kind)

    def read_header(self) -> tuple[int, str]:
        """Return the stamp in nanoseconds and the frame, without decoding the points."""
        is_big_endian = self.topic.encoding == "cdr" and self.data[1:2] == b"\0"
        with reading(self.source):  # four bytes come first: CDR's format, or ROS 1's counter
            seconds, nanoseconds, size = struct.unpack_from(
                "<>"[is_big_endian] + "4xiII", self.data
            )
            (frame,) = struct.unpack_from(f"16x{size}s", self.data)
            return seconds * 10**9 + nanoseconds, frame.rstrip(b"\0").decode()

    def scan(self) -> Scan:
        """The scan in a PointCloud2 or Livox message."""
        scan = Scan.from_message(self.decode(), self.source)
        return replace(
            scan, recorded=Recorded(self.bag, self.topic.name, self.index, self.log_time)
        )


class Bag:
    """An open recording, of one file or several. `topics` holds those that have messages."""

    def __init__(self, path: Path, parts: Sequence[Storage]) -> None:
        self.path = path
        self._parts = parts
        self.topics: dict[str, Topic] = {}
        for topic in (topic for part in parts for topic in part.topics if topic.count):
            earlier = self.topics[topic.name].count if topic.name in self.topics else 0
            self.topics[topic.name] = replace(topic, count=earlier + topic.count)

    def messages(self, topics: Iterable[str]) -> Iterator[Message]:
        """Yield these topics' messages in recorded order. Absent topics have none."""
        names = self.topics.keys() & set(topics)
        counts: Counter[str] = Counter()
        with reading(self.path):
            for part in self._parts if names else ():
                for name, log_time, data in part.read(names):
                    topic = self.topics[name]
                    # rosbag2 can compress each message. No CDR message starts with these bytes.
                    if topic.encoding == "cdr" and data.startswith(ZSTD_MAGIC):
                        with suppress(InputError), reading(name):  # `decode` reports it
                            data = expand(data, name)
                    yield Message(self.path, topic, counts[name], log_time, data)
                    counts[name] += 1

    def cloud_topics(self, topic: str | None = None) -> list[str]:
        """The topics that hold clouds: all, or the one asked for. With none, an error."""
        clouds = [
            each
            for each in self.topics.values()
            if (each.kind == POINT_CLOUD or LIVOX_CLOUD.fullmatch(each.kind))
            and each.encoding in ("cdr", "ros1")
        ]
        chosen = [c.name for c in clouds if topic is None or c.name.strip("/") == topic.strip("/")]
        chosen = [topic] if topic in chosen else chosen
        if not chosen:
            found = ", ".join(
                sorted(f"{c.name} ({c.kind})" for c in clouds or self.topics.values())
            )
            remedy = (
                "Choose one of those" if clouds else "Raw packets need the sensor's driver first"
            )
            raise InputError(
                f"{self.path}: no PointCloud2 messages{f' on {topic}' if topic else ''}; "
                f"it has {found or 'no messages'}. {remedy}"
            )
        self.check_names_differ(chosen, "give each its own --topic and --out")
        return chosen

    def check_names_differ(self, topics: Iterable[str], remedy: str) -> None:
        """Refuse two topics, such as `/points` and `points`, whose outputs would share a folder."""
        seen: dict[str, str] = {}
        for topic in topics:
            if (first := seen.setdefault(topic_folder(topic).casefold(), topic)) != topic:
                raise InputError(
                    f"{self.path}: the results of the topics '{first}' and '{topic}' would have "
                    f"the same names; {remedy}"
                )


def is_bag(path: Path) -> bool:
    """Whether `path` is a bag file, a ROS 2 folder, or one of only a split recording's parts."""
    if not path.is_dir():
        return _container(path) in STORAGES
    files = list(path.glob("[!.]*"))
    if files[1:] and all(file.suffix == ".bag" for file in files):
        return len(split_parts(files[0])) == len(files)
    if not any(_container(file) in (".mcap", ".db3") for file in files):
        return False
    # An interrupted recorder leaves no metadata.yaml: only parts, numbered after their folder.
    part = re.compile(re.escape(path.resolve().name) + r"_\d+\.(mcap|db3).*")
    return (path / "metadata.yaml").is_file() or all(part.fullmatch(file.name) for file in files)


@contextmanager
def open_bag(path: str | Path) -> Iterator[Bag]:
    """Open a `.bag`, `.mcap` or `.db3` file, zstd-compressed or not, or a recording's folder.

    The first part of a split recording stands for all. A later one gets the earlier `/tf_static`.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if not is_bag(path):
        raise InputError(f"{path}: not a bag; give a ROS 2 folder or a {', '.join(STORAGES)} file")
    with ExitStack() as stack:
        own = [_open_part(file, stack) for file in bag_files(path)]
        parts = split_parts(path)
        earlier = [_open_part(file, stack) for file in parts[: parts.index(path)]]
        yield Bag(path, [*(_only_mounts(part, own[0]) for part in earlier), *own])


def topic_folder(topic: str) -> str:
    """The relative folder of what is written for a topic."""
    # A topic is the bag's own text, so it must not name a folder outside the output.
    return "/".join(re.findall(r"[^/]+", re.sub(r"[^\w/-]", "_", topic))) or "_"


def scan_name(topic: str, index: int) -> str:
    """The relative path, without a suffix, of what is written for one message."""
    return f"{topic_folder(topic)}/{index:06d}"


def _container(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".zstd")).suffix


def bag_files(path: Path) -> list[Path]:
    """A recording's files, in order."""
    if not path.is_dir():
        parts = split_parts(path)
        return parts if parts[0] == path else [path]
    present = natsorted(file for file in path.glob("[!.]*") if _container(file) in STORAGES)
    metadata = path / "metadata.yaml"
    with reading(metadata):
        text = metadata.read_text("utf-8") if metadata.is_file() else ""
        notes = parse_yaml(text, metadata) if text.strip() else None
        listed = notes["rosbag2_bagfile_information"]["relative_file_paths"] if notes else []
    files = [path / PurePosixPath(name).name for name in listed]
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(
            f"{metadata} lists {', '.join(missing)}, which the folder lacks; "
            "copy the recording again, or delete metadata.yaml to read the files that are there"
        )
    return files or present


def _only_mounts(part: Storage, later: Storage) -> Storage:
    """The static transforms of `part`, as if they were recorded when `later` starts."""
    topics = [topic for topic in part.topics if topic.name.endswith("tf_static")]

    def read(names: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        _, start, _ = next(later.read([topic.name for topic in later.topics]))
        for name, _, data in part.read([topic.name for topic in topics if topic.name in names]):
            yield name, start, data

    return Storage(topics, read)


def _open_part(file: Path, stack: ExitStack) -> Storage:
    with reading(file):
        plain = file
        if file.suffix.lower() == ".zstd":
            plain = Path(stack.enter_context(TemporaryDirectory())) / file.stem
            expand_file(file, plain)
        return STORAGES[_container(file)](plain, file, stack)


@lru_cache(maxsize=64)
def _types(topic: Topic) -> Any:
    """ROS's standard types, and those of this topic that are not among them."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    types = get_typestore(Stores.ROS2_HUMBLE if topic.encoding == "cdr" else Stores.ROS1_NOETIC)
    if topic.kind not in types.fielddefs:
        fallback = LIVOX_DEFINITION if LIVOX_CLOUD.fullmatch(topic.kind) else ""
        if not (definition := topic.definition or fallback):
            raise ValueError(f"no definition of {topic.kind}")
        own = get_types_from_msg(definition, topic.kind)
        types.register({name: own[name] for name in own.keys() - types.fielddefs.keys()})
    return types
