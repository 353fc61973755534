"""The links between a bag's frames, from its /tf and odometry messages."""

from array import array
from typing import Any

import numpy as np

from ...geometry.transform_tree import RIGID_TOLERANCE, Link
from .bags import Bag, Message
from .timeline import Timeline
from .types import ODOMETRY, TRANSFORM_TYPES


class RecordedLinks:
    """Collects each link's samples. `timelines` has their times, by child and parent frame."""

    def __init__(self) -> None:
        self.timelines: dict[tuple[str, str], Timeline] = {}
        self._poses: dict[tuple[str, str], array] = {}
        self._mounts: dict[tuple[str, str], list[float]] = {}

    def add(self, message: Message, offset: int | None = None) -> None:
        """Add a TFMessage or an Odometry, with `offset` nanoseconds added to its stamps."""
        content, topic = message.decode(), message.topic
        if topic.kind == ODOMETRY:
            moves = [(content, content.pose.pose.position, content.pose.pose.orientation)]
        else:
            moves = [(t, t.transform.translation, t.transform.rotation) for t in content.transforms]
        for stamped, shift, turn in moves:
            pose = [shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w]
            if not np.isfinite(pose).all() or abs(np.linalg.norm(pose[3:]) - 1) > RIGID_TOLERANCE:
                continue  # tf2 drops these too
            frames = stamped.child_frame_id.lstrip("/"), frame_of(stamped.header)
            if topic.name.endswith("tf_static"):
                self._mounts[frames] = pose
                continue
            if frames not in self.timelines:
                self.timelines[frames] = Timeline(topic.name, offset)
                self._poses[frames] = array("d")
            self.timelines[frames].add(message, stamped.header)
            self._poses[frames].extend(pose)

    def links(self) -> list[Link]:
        """A link that was sent on both /tf and /tf_static is taken from /tf."""
        links = {
            frames: Link(*frames, np.zeros(1, np.int64), np.array([pose]))
            for frames, pose in self._mounts.items()
        }
        for frames, timeline in self.timelines.items():
            times, rows = np.unique(timeline.times, return_index=True)
            links[frames] = Link(*frames, times, np.reshape(self._poses[frames], (-1, 7))[rows])
        return list(links.values())


def transform_topics(bag: Bag, lidar: str) -> list[str]:
    """`tf` and `tf_static`. Robots that share a log use the same frames, each in its namespace."""
    names = [name for name, topic in bag.topics.items() if topic.kind in TRANSFORM_TYPES]
    names = [name for name in names if name.rpartition("/")[2] in ("tf", "tf_static")] or names
    path = f"/{lidar.lstrip('/')}"
    return [name for name in names if path.startswith(name[: name.rfind("/") + 1])] or names


def frame_of(header: Any) -> str:
    return header.frame_id.lstrip("/")  # ROS 1 allowed a leading slash
