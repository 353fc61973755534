"""A drive's labelled clouds as a ROS 2 log in one MCAP file, for RViz and Foxglove."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ...structures import Segmentation, Taxonomy
from ...structures.cloud_message import stamp_of
from ...structures.labelled_cloud import labelled_cloud
from .bags import POINT_CLOUD, Bag, Message
from .markers import MARKERS, object_markers
from .types import (
    CAMERA_INFO,
    IMAGE_TYPES,
    ODOMETRY,
    TRANSFORM_TYPES,
    TRANSFORMS,
    new_message,
    ros2_types,
)

Encoded = list[tuple[str, str, int, memoryview]]  # messages: a topic, a type, a time and the data

TEXT = "std_msgs/msg/String"
POINTS, SENSOR_FRAME, WORLD_FRAME = "/points", "lidar", "map"  # in a folder's log
CLASSES_TOPIC = "/rpvnet/classes"
UNLIMITED = dict(sec=0, nsec=0)
# The quality of service by which a viewer that starts late still gets a message. It is spelled in
# numbers, as Humble records it, since Humble cannot read the words of later releases.
LATCHED = dict(
    history=1,  # keep the last `depth`
    depth=100,
    reliability=1,  # reliable
    durability=1,  # transient local
    deadline=UNLIMITED,
    lifespan=UNLIMITED,
    liveliness=1,  # automatic
    liveliness_lease_duration=UNLIMITED,
    avoid_ros_namespace_conventions=False,
)


class LabelledLog:
    """Takes clouds in recorded order, and puts copies of the bag's other messages between them."""

    def __init__(self, writer: Any, taxonomy: Taxonomy) -> None:
        self._writer = writer
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}
        self._classes = json.dumps(taxonomy.to_dict())
        self._copies: deque[tuple[str, str, int, memoryview]] = deque()
        self._mounts: dict[str, dict[str, Any]] = {}  # by topic, then by child frame

    @property
    def is_empty(self) -> bool:
        """Whether it has no cloud yet."""
        return not self._channels

    def queue_copy(self, message: Message) -> None:
        """Keep a message until its turn. The reading thread calls this, ahead of the clouds."""
        topic, content = message.topic, message.decode()
        if topic.kind in TRANSFORM_TYPES:
            transforms = [_with_ros2_frames(each) for each in content.transforms]
            if topic.name.endswith("tf_static"):  # a late viewer gets only the last few messages
                mounts = self._mounts.setdefault(topic.name, {})
                mounts.update((each.child_frame_id, each) for each in transforms)
                transforms = list(mounts.values())
            kind, content = TRANSFORMS, new_message(TRANSFORMS, transforms)
        else:  # ROS 1 spells some fields in capitals
            fields = {name.lower(): value for name, value in vars(content).items()}
            del fields["__msgtype__"]
            kind, content = topic.kind, _with_ros2_frames(new_message(topic.kind, **fields))
        data = ros2_types().serialize_cdr(content, kind)
        self._copies.append((topic.name, kind, message.log_time, data))

    def add_cloud(self, messages: Encoded) -> None:
        """Write `encode_result`'s messages."""
        for topic, kind, time, data in messages:
            self.add_copies(until=time)
            if CLASSES_TOPIC not in self._channels:
                text = ros2_types().serialize_cdr(new_message(TEXT, self._classes), TEXT)
                self._write(CLASSES_TOPIC, TEXT, time, text)
            self._write(topic, kind, time, data)

    def add_copies(self, until: float) -> None:
        """Write those that were recorded up to a time, in nanoseconds."""
        while self._copies and self._copies[0][2] <= until:
            self._write(*self._copies.popleft())

    def _write(self, topic: str, kind: str, log_time: int, data: memoryview) -> None:
        if kind not in self._schemas:
            definition, _ = ros2_types().generate_msgdef(kind, ros_version=2)
            self._schemas[kind] = self._writer.register_schema(kind, "ros2msg", definition.encode())
        if topic not in self._channels:
            is_latched = topic == CLASSES_TOPIC or topic.endswith("tf_static")
            offered = dict(offered_qos_profiles=json.dumps([LATCHED]) if is_latched else "")
            self._channels[topic] = self._writer.register_channel(
                f"/{topic.lstrip('/')}", "cdr", self._schemas[kind], offered
            )
        self._writer.add_message(self._channels[topic], log_time, data, publish_time=log_time)


@contextmanager
def open_log(path: Path, taxonomy: Taxonomy) -> Iterator[LabelledLog]:
    """Write a log to `path`. It is left uncompressed, for speed."""
    from mcap.writer import CompressionType, Writer

    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start(profile="ros2")
        log = LabelledLog(writer, taxonomy)
        yield log
        log.add_copies(until=np.inf)
        writer.finish()


def copied_topics(bag: Bag, images: bool) -> list[str]:
    """The transforms and the odometry under any name, and on request the cameras' topics."""
    kinds = (*TRANSFORM_TYPES, ODOMETRY, *((*IMAGE_TYPES, CAMERA_INFO) if images else ()))
    return [name for name, topic in bag.topics.items() if topic.kind in kinds]


def encode_result(
    result: Segmentation, time: float | None, pose: Sequence[float] | None
) -> Encoded:
    """Serialise a PointCloud2 and any objects' markers. Only a file needs its time and its pose."""
    scan, messages = result.scan, []
    if scan.recorded:
        topic, log_time = scan.recorded.topic, scan.recorded.log_time
        header = _ros2_header(scan.message.header)
    else:
        topic, log_time = POINTS, max(round((time or 0) * 1e9), 0)
        header = _make_header(log_time, SENSOR_FRAME)
        if pose:
            messages.append(
                ("/tf", TRANSFORMS, _make_transforms(log_time, np.reshape(pose, (3, 4))))
            )
    classes = ros2_types().types[POINT_CLOUD], ros2_types().types["sensor_msgs/msg/PointField"]
    cloud = labelled_cloud(scan, result.cloud_fields(), header, *classes, np.empty(0))
    messages.append((topic, POINT_CLOUD, cloud))
    if result.instances is not None:
        header = replace(header, frame_id=(scan.frame or header.frame_id).lstrip("/"))  # the boxes'
        messages.append((f"{topic}/objects", MARKERS, object_markers(result, header)))
    encode = ros2_types().serialize_cdr
    return [(topic, kind, log_time, encode(content, kind)) for topic, kind, content in messages]


def _make_transforms(stamp: int, pose: np.ndarray) -> Any:
    rotation = scipy.spatial.transform.Rotation.from_matrix(pose[:, :3]).as_quat()
    parts = zip(("Vector3", "Quaternion"), (pose[:, 3], rotation))
    fields = (new_message(f"geometry_msgs/msg/{kind}", *values) for kind, values in parts)
    link = (
        _make_header(stamp, WORLD_FRAME),
        SENSOR_FRAME,
        new_message("geometry_msgs/msg/Transform", *fields),
    )
    return new_message(TRANSFORMS, [new_message("geometry_msgs/msg/TransformStamped", *link)])


def _make_header(stamp: int, frame: str) -> Any:
    time = new_message("builtin_interfaces/msg/Time", *divmod(stamp, 10**9))
    return new_message("std_msgs/msg/Header", time, frame)


def _ros2_header(header: Any) -> Any:
    """Without ROS 1's sequence number, or a frame's leading slash, which tf2 refuses."""
    return _make_header(stamp_of(header), header.frame_id.lstrip("/"))


def _with_ros2_frames(stamped: Any) -> Any:
    if hasattr(stamped, "child_frame_id"):
        stamped = replace(stamped, child_frame_id=stamped.child_frame_id.lstrip("/"))
    return replace(stamped, header=_ros2_header(stamped.header))
