"""The PointCloud2 topics of ROS 1 and ROS 2 bags. ROS itself is not needed."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..structures import Scan
from .readers import reading

BAG_SUFFIXES = (".bag", ".mcap", ".db3")
POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8", "u1"), 1))


def is_bag(path: Path) -> bool:
    """A bag file, or a ROS 2 recording's folder."""
    if path.is_dir():
        parts = (part for suffix in BAG_SUFFIXES[1:] for part in path.glob(f"*{suffix}*"))
        return any(parts) and (path / "metadata.yaml").is_file()
    return path.suffix.lower() in BAG_SUFFIXES


def read_bag(path: Path, topic: str | None = None) -> Iterator[tuple[str, Scan | InputError]]:
    """Each cloud in recorded order, named `<topic>/<index>`; or why that one cannot be read."""
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    # Bags from before ROS 2 Iron do not carry their message definitions.
    types = get_typestore(Stores.ROS2_HUMBLE)
    with reading(path), AnyReader([path], default_typestore=types) as bag:
        clouds = [c for c in bag.connections if c.msgtype == POINT_CLOUD and c.msgcount]
        chosen = [c for c in clouds if topic is None or c.topic.strip("/") == topic.strip("/")]
        if not chosen:
            found = ", ".join(
                sorted({f"{c.topic} ({c.msgtype})" for c in clouds or bag.connections})
            )
            raise InputError(
                f"{path}: no PointCloud2 messages{f' on {topic}' if topic else ''}; it has "
                f"{found or 'no topics'}. Raw packets need the sensor's driver first"
            )
        counts: Counter[str] = Counter()
        for connection, _, data in bag.messages(chosen):
            # A topic is the bag's own text, so it must not name a folder outside the output.
            folder = re.sub(r"[^\w/-]", "_", connection.topic).strip("/") or "_"
            index = counts[folder]
            counts[folder] += 1
            source = f"{path}, {connection.topic}, message {index}"
            scan: Scan | InputError
            try:
                with reading(source):
                    scan = Scan.from_array(_rows(bag.deserialize(data, POINT_CLOUD)), source)
            except InputError as error:
                scan = error
            yield f"{folder}/{index:06d}", scan


def _rows(cloud: Any) -> np.ndarray:
    """A structured view of the message's bytes; points and rows may both be padded."""
    order = ">" if cloud.is_bigendian else "<"
    fields = {field.name: field for field in cloud.fields}
    layout: Any = {name: (order + FIELD_TYPES[f.datatype], f.offset) for name, f in fields.items()}
    # Some drivers leave `row_step` at zero.
    strides = (max(cloud.row_step, cloud.width * cloud.point_step), cloud.point_step)
    return np.ndarray((cloud.height, cloud.width), np.dtype(layout), cloud.data, strides=strides)
