"""Where a bag's LiDAR was, by its transforms or by an odometry topic."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...geometry.transform_tree import UNKNOWN_POSE, Link, inverted
from .bags import Bag
from .transforms import RecordedLinks, transform_topics
from .types import ODOMETRY

TRAVEL = 1.0  # metres; a frame that moves less in its parent is a joint, and no vehicle


class Chain(NamedTuple):
    """The links from a sensor's frame to a world's, each with whether it is taken to its parent."""

    sensor: str
    world: str
    steps: tuple[tuple[Link, bool], ...]

    def locate(self, time: int) -> np.ndarray:
        """The sensor's (4, 4) pose at a stamp in nanoseconds; NaN where a link is unknown."""
        pose = np.eye(4)
        for link, is_upwards in self.steps:
            if (step := link.at(time)) is None:
                return UNKNOWN_POSE
            pose = (step if is_upwards else inverted(step)) @ pose
        return pose


def read_links(bag: Bag, lidar: str) -> list[Link]:
    """Read the links of /tf, and then those of odometry topics. Damaged messages are skipped."""
    transforms = RecordedLinks()
    odometries = {n: RecordedLinks() for n in sorted(bag.topics) if bag.topics[n].kind == ODOMETRY}
    with suppress(InputError):  # a bag that breaks off is reported when its sweeps are read
        for message in bag.messages([*transform_topics(bag, lidar), *odometries]):
            with suppress(InputError):
                odometries.get(message.topic.name, transforms).add(message)
    return [link for each in (transforms, *odometries.values()) for link in each.links()]


def find_chain(links: Sequence[Link], frame: str) -> Chain | None:
    """Find how the sensor of clouds in this `frame` moves, if the links tell.

    The world is the odometry's frame if there is one, since poses above it jump (REP 105). Some
    nodes publish that as a child of the vehicle, and others give a frame two parents. If the clouds
    are in the world's frame already, the sensor is what travels in it.
    """
    children = {link.child for link in links}
    for link in links if "odom" in frame or frame not in children else ():
        travels = np.ptp(link.poses[:, :3], axis=0).max() > TRAVEL
        if link.parent == frame and travels and "odom" not in link.child:
            return Chain(link.child, frame, ((link, True),))
    worlds = [
        chain
        for chain in _find_chains(links, frame)
        if any(link.moves for link, _ in chain.steps)
        and ("odom" in chain.world or chain.world not in children)
    ]
    return min(worlds, key=lambda chain: "odom" not in chain.world, default=None)


def _find_chains(links: Sequence[Link], frame: str) -> list[Chain]:
    """Find the shortest chain to each frame, nearest first. Links that move are tried first."""
    chains, queue = {frame: Chain(frame, frame, ())}, deque([frame])
    links = sorted(links, key=lambda link: not link.moves)
    while queue:
        chain = chains[queue.popleft()]
        for link in (link for link in links if chain.world in (link.child, link.parent)):
            is_upwards = link.child == chain.world
            if (other := link.parent if is_upwards else link.child) not in chains:
                chains[other] = Chain(frame, other, (*chain.steps, (link, is_upwards)))
                queue.append(other)
    return list(chains.values())
