"""The times of a topic's messages, and whether two topics keep one clock."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import InputError
from ...structures.cloud_message import stamp_of
from .bags import Message

SECOND = 10**9  # nanoseconds, which all times are in
MAX_LAG = SECOND // 2  # drivers' delays differ by less than this; more is another clock
MAX_STEP_BACK = SECOND  # messages may overtake each other by this much


@dataclass
class Timeline:
    """When each message of a topic was stamped, and when it was recorded.

    Args:
        offset: What the user adds to the stamps. None if the user has not said.
    """

    topic: str
    offset: int | None = None
    indices: array = field(default_factory=lambda: array("q"))  # among the topic's messages
    stamps: array = field(default_factory=lambda: array("q"))  # as they are in the log
    recorded: array = field(default_factory=lambda: array("q"))

    def add(self, message: Message, header: Any) -> None:
        self.indices.append(message.index)
        self.stamps.append(stamp_of(header))
        self.recorded.append(message.log_time)

    @property
    def times(self) -> np.ndarray:
        """(M,) the stamps by the LiDAR's clock."""
        return np.array(self.stamps, np.int64) + (self.offset or 0)

    @property
    def lag(self) -> float:
        """The typical time from a message's stamp to its recording."""
        return float(np.median(np.array(self.recorded, np.int64) - self.times))

    @property
    def span(self) -> str:
        times = self.times / SECOND
        return f"{self.topic} is stamped from {times.min():.3f} to {times.max():.3f} s"

    def nearest(self, times: np.ndarray) -> np.ndarray:
        """The position of the message that is nearest to each of the `times`."""
        order = np.argsort(self.times, kind="stable")
        ordered = self.times[order]
        after = np.searchsorted(ordered, times).clip(max=len(order) - 1)
        before = (after - 1).clip(0)
        earlier = np.abs(times - ordered[before]) <= np.abs(ordered[after] - times)
        return order[np.where(earlier, before, after)]


def check_clocks(sweeps: Timeline, others: Iterable[Timeline]) -> None:
    """Refuse stamps that cannot be set beside the LiDAR's.

    In a long log, a camera whose clock is some seconds off still has an image near every sweep, of
    another place. Only the recorder's clock, which saw both arrive, gives that away.
    """
    _check_advances(sweeps)
    behind = {}
    for timeline in others:
        _check_advances(timeline)
        difference = timeline.lag - sweeps.lag
        if timeline.offset is None and abs(difference) > MAX_LAG:
            behind[timeline.topic] = difference / SECOND
    if behind:
        causes = ", and ".join(
            f"{topic} is stamped {abs(seconds):,.3f} s {'behind' if seconds > 0 else 'ahead of'} "
            f"{sweeps.topic}"
            for topic, seconds in behind.items()
        )
        options = " ".join(f"--time-offset {topic}={s:.3f}" for topic, s in behind.items())
        raise InputError(
            f"the clocks disagree: going by when they were recorded, {causes}. Add `{options}`, "
            "with your own figure if you know it, or with 0 if the stamps are right"
        )


def _check_advances(timeline: Timeline) -> None:
    steps = np.diff(timeline.times)
    if len(steps) and np.count_nonzero(steps) < len(steps) / 10:
        raise InputError(
            f"the clock of {timeline.topic} stands still ({timeline.span}); "
            "record it with a driver that sets header.stamp"
        )
    if len(steps) and steps.min() < -MAX_STEP_BACK:
        place = int(steps.argmin())
        raise InputError(
            f"the clock of {timeline.topic} jumps back by {-steps[place] / SECOND:,.3f} s at "
            f"message {timeline.indices[place + 1]}; split the log there, and curate each part"
        )
