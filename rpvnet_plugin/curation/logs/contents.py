"""One pass through a log, which keeps all but the points and the pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import InputError
from ...geometry.transform_tree import Link, TransformTree
from ...io.ros.bags import Bag, Message
from ...io.ros.timeline import SECOND, Timeline
from ...io.ros.transforms import RecordedLinks, frame_of, transform_topics
from ...io.ros.types import CAMERA_INFO, IMAGE_TYPES, TRANSFORM_TYPES
from ...structures.cloud_message import stamp_of
from .kitti2bag import corrected_info, is_kitti2bag


@dataclass
class TopicStream:
    """A topic of sweeps or images."""

    timeline: Timeline
    first: Message
    last: Message
    frame: str


@dataclass
class InfoStream:
    """A CameraInfo topic: the stamp and the fields of each message that differs from the last."""

    frame: str
    changes: list[tuple[int, dict[str, Any]]] = field(default_factory=list)

    def positions_at(self, stamps: np.ndarray) -> np.ndarray:
        """Which of the `changes` holds for an image with each of these stamps."""
        starts = np.maximum.accumulate([start for start, _ in self.changes])
        return (np.searchsorted(starts, stamps, side="right") - 1).clip(0)


class LogContents:
    """The stamps of one LiDAR and of every camera, their calibrations, and the transforms.

    Args:
        offsets: Seconds to add to the stamps of each of these topics.
    """

    def __init__(self, bag: Bag, lidar: str, offsets: Mapping[str, float]) -> None:
        self.images: dict[str, TopicStream] = {}
        self.infos: dict[str, InfoStream] = {}
        self.damaged: list[InputError] = []
        self._links = RecordedLinks()
        self.transform_topics = transform_topics(bag, lidar)
        kinds = (*IMAGE_TYPES, CAMERA_INFO)
        cameras = [name for name, topic in bag.topics.items() if topic.kind in kinds]
        for message in bag.messages([lidar, *cameras, *self.transform_topics]):
            seconds = offsets.get(message.topic.name)
            try:
                self._add(message, None if seconds is None else round(seconds * SECOND))
            except InputError as error:
                self.damaged.append(error)
        if lidar not in self.images:
            raise self.damaged[0]
        self.sweeps = self.images.pop(lidar)
        for info in self.infos.values():
            if is_kitti2bag(self.sweeps.frame, info.frame):
                info.changes = [(stamp, corrected_info(fields)) for stamp, fields in info.changes]
        self.tree = TransformTree(self._links.links())

    def timeline_of(self, link: Link) -> Timeline:
        """Return the times of a link that moves."""
        return self._links.timelines[link.child, link.parent]

    def _add(self, message: Message, offset: int | None) -> None:
        if message.topic.kind in TRANSFORM_TYPES:
            self._links.add(message, offset)
            return
        name, content = message.topic.name, message.decode()
        frame = frame_of(content.header)
        if message.topic.kind == CAMERA_INFO:
            changes = self.infos.setdefault(name, InfoStream(frame)).changes
            fields = _plain_fields(content)
            if not changes or repr(changes[-1][1]) != repr(fields):  # NaN equals itself as text
                changes.append((stamp_of(content.header), fields))
        else:
            if name not in self.images:
                self.images[name] = TopicStream(Timeline(name, offset), message, message, frame)
            self.images[name].last = message
            self.images[name].timeline.add(message, content.header)


def _plain_fields(message: Any) -> dict[str, Any]:
    """A message without its header, in lists and dicts. ROS 1 spells some names in capitals."""
    fields = {}
    for name, value in vars(message).items():
        if name not in ("header", "__msgtype__"):
            value = value.tolist() if isinstance(value, np.ndarray) else value
            fields[name.lower()] = _plain_fields(value) if name == "roi" else value
    return fields
