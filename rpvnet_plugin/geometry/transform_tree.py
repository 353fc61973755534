"""ROS's tree of frames: rigid transforms that may change over time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ..errors import InputError

MAX_GAP = 1_000_000_000  # nanoseconds between two samples; across more, the motion is unknown
SAME_TIME = 5_000_000  # nanoseconds by which a rounded time may lie outside the samples
RIGID_TOLERANCE = 0.01
UNKNOWN_POSE = np.full((4, 4), np.nan)  # of a sweep that the given poses leave out


def rigid(rotation: np.ndarray, translation: np.ndarray | float = 0.0) -> np.ndarray:
    """The (4, 4) transform that turns by the (3, 3) `rotation`, and then shifts."""
    transform = np.eye(4)
    transform[:3, :3] = rotation
    transform[:3, 3] = translation
    return transform


def is_rigid(poses: np.ndarray) -> np.ndarray:
    """Whether each of the (..., 4, 4) matrices only rotates and translates."""
    is_finite = np.isfinite(poses).all(axis=(-2, -1))
    poses = np.nan_to_num(poses, posinf=0, neginf=0)
    rotations = poses[..., :3, :3]
    skew = abs(rotations @ rotations.swapaxes(-2, -1) - np.eye(3)).max(axis=(-2, -1))
    skew += abs(poses[..., 3, :] - (0, 0, 0, 1)).max(axis=-1)
    return is_finite & (skew < RIGID_TOLERANCE) & (np.linalg.det(rotations) > 0)


def inverted(transform: np.ndarray) -> np.ndarray:
    """The inverse of a (4, 4) affine transform, by cofactors.

    `np.linalg.inv` wakes OpenBLAS's threads, which then spin on the cores that the model needs.
    """
    linear = transform[:3, :3]
    cofactors = np.cross(linear[[1, 2, 0]], linear[[2, 0, 1]])
    inverse = cofactors.T / (cofactors[0] @ linear[0])
    return rigid(inverse, -inverse @ transform[:3, 3])


@dataclass(frozen=True, eq=False)
class Link:
    """A frame's pose in its parent's frame, sampled over time."""

    child: str
    parent: str
    times: np.ndarray  # (T,) int64 nanoseconds, rising
    poses: np.ndarray  # (T, 7): the translation, and a quaternion x, y, z, w

    @cached_property
    def moves(self) -> bool:
        """A link that never changes holds at all times, on whichever topic it was sent."""
        return bool((self.poses != self.poses[0]).any())

    def at(self, time: int) -> np.ndarray | None:
        """The (4, 4) interpolated move from child to parent; None if no samples enclose `time`."""
        rotations = scipy.spatial.transform
        if abs((nearest := int(np.clip(time, self.times[0], self.times[-1]))) - time) <= SAME_TIME:
            time = nearest
        after = int(np.searchsorted(self.times, time)) if self.moves else 0
        if not self.moves or (after < len(self.times) and self.times[after] == time):
            pose = self.poses[after]
            return rigid(rotations.Rotation.from_quat(pose[3:]).as_matrix(), pose[:3])
        if after in (0, len(self.times)):
            return None
        start, end = self.times[after - 1 : after + 1].tolist()
        if end - start > MAX_GAP:
            return None
        share = (time - start) / (end - start)
        ends = self.poses[after - 1 : after + 1]
        rotation = rotations.Slerp([0, 1], rotations.Rotation.from_quat(ends[:, 3:]))(share)
        return rigid(rotation.as_matrix(), np.array([1 - share, share]) @ ends[:, :3])


@dataclass(frozen=True)
class Route:
    """The links from two frames up to one that stands still. `shared` are those that both take."""

    source: list[Link]
    target: list[Link]
    shared: list[Link]

    @property
    def moving(self) -> list[Link]:
        return [link for link in (*self.source, *self.target, *self.shared) if link.moves]

    def at(self, source_time: int, target_time: int) -> np.ndarray | None:
        """The (4, 4) move of a still point: from the source frame then, to the target frame then.

        None if a link is unknown at its time.
        """
        travels = source_time != target_time and any(link.moves for link in self.shared)
        shared = self.shared if travels else []
        source = _upwards([*self.source, *shared], source_time)
        target = _upwards([*self.target, *shared], target_time)
        return None if source is None or target is None else inverted(target) @ source


class TransformTree:
    """Frames by name, each linked to its parent.

    Two nodes may each give a frame a parent, or close a loop. That is an error only between the
    two frames of a route. Above them, any parent tells the motion, and the odometry tells it best.
    """

    def __init__(self, links: Iterable[Link]) -> None:
        self._links: dict[str, list[Link]] = {}
        for link in links:
            self._links.setdefault(link.child, []).append(link)

    def route(self, source: str, target: str) -> Route | None:
        """None if the two frames are in different trees.

        Motion is taken in the odometry's frame, if there is one: above that, poses jump (REP 105).
        """
        up, down = self._ancestry(source), self._ancestry(target)
        shared = [link for link in up if link in down]
        for link in (*up, *down):
            if link not in shared and self._links[link.child][1:]:
                parents = " and ".join(f"'{each.parent}'" for each in self._links[link.child])
                raise InputError(f"the frame '{link.child}' has more than one parent: {parents}")
        roots = self.root(source), self.root(target)
        if roots[0] != roots[1]:
            if looped := [root for root in roots if root in self._links]:
                raise InputError(f"the frame '{looped[0]}' is its own ancestor")
            return None
        smooth = next((n for n, link in enumerate(shared) if "odom" in link.child), len(shared))
        return Route(up[: len(up) - len(shared)], down[: len(down) - len(shared)], shared[:smooth])

    def root(self, frame: str) -> str:
        links = self._ancestry(frame)
        return links[-1].parent if links else frame

    def _ancestry(self, frame: str) -> list[Link]:
        """The links up to a frame with no parent, or to the last one before a loop closes."""
        links: list[Link] = []
        seen = {frame}
        while found := [link for link in self._links.get(frame, ()) if link.parent not in seen]:
            links.append(max(found, key=lambda link: ("odom" in link.parent, len(link.times))))
            frame = links[-1].parent
            seen.add(frame)
        return links


def _upwards(links: list[Link], time: int) -> np.ndarray | None:
    transform = np.eye(4)
    for link in links:
        if (step := link.at(time)) is None:
            return None
        transform = step @ transform
    return transform
