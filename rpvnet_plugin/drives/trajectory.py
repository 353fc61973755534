"""Placing a drive's sweeps in the world, and noticing where that fails."""

import numpy as np

from ..geometry.sweep import PERIOD, Sweep, measure_transform, measure_twist
from ..geometry.transform_tree import MAX_GAP, inverted
from ..sources.clock import FASTEST
from .odometry import Odometry, check_odometry

KEY_SWEEPS, KEY_METRES = 5, 1.0  # poses are checked against a sweep up to so long and so far ago
SEARCH = 2.0  # metres around a pose, in which a better one is sought
LEAST_FIT = 0.95  # of the overlap that the best one there gives

GAP = "the sweeps' times jump"
NO_POSE = "the poses do not cover this sweep or the one before"
MISFIT = "the {} poses do not fit the sweeps"


class Trajectory:
    """Takes one sensor's sweeps in order. Each is de-skewed by the motion since the last.

    Args:
        is_checked: The given poses have been checked against the sweeps already.
    """

    def __init__(self, is_checked: bool = False) -> None:
        self._is_checked = is_checked
        self._last: Sweep | None = None
        self._step = PERIOD
        self._odometry: Odometry | None = None
        self._motion: np.ndarray | None = None  # from the first sweep to the second
        self._twist: np.ndarray | None = None

    def look_ahead(self, first: Sweep, second: Sweep) -> None:
        """Measure the motion at the start, so that the first sweep can be de-skewed too."""
        step = self._measure_step(first, second)
        if first.pose is not None and second.pose is not None:
            motion = first.to_level @ inverted(first.pose) @ second.pose @ inverted(second.to_level)
        else:
            motion = self._motion = _guess_motion(first, second)
        if step and np.isfinite(motion).all():
            self._twist = measure_twist(motion, step)

    def place(self, sweep: Sweep, is_scenery: np.ndarray | bool = True) -> None:
        """Fill in the sweep's place. `is_scenery` marks the points that seem unable to move."""
        if sweep.pose is None and self._odometry is None:
            check_odometry("the sweep")
        last, self._last = self._last, sweep
        step = self._measure_step(last, sweep) if last else PERIOD
        if not _is_known(sweep) or (last and _kind_of_pose(last) != _kind_of_pose(sweep)):
            sweep.break_cause = NO_POSE
        elif not step:
            sweep.break_cause = GAP
        elif last and not self._continue(last, sweep, step, is_scenery):
            sweep.break_cause = MISFIT.format(_kind_of_pose(sweep))
        if last:
            sweep.segment = last.segment + bool(sweep.break_cause)
            sweep.elapsed = last.elapsed + (step or PERIOD)
        if sweep.break_cause or not last:
            self._start(sweep, is_scenery)

    def _measure_step(self, last: Sweep, sweep: Sweep) -> float | None:
        """Seconds between two sweeps, or None across a gap. A burst keeps the earlier pace."""
        if last.time is not None and sweep.time is not None:
            step = sweep.time - last.time
            if not -FASTEST < step <= MAX_GAP / 1e9:
                return None
            self._step = step if step > FASTEST else self._step
        return self._step

    def _start(self, sweep: Sweep, is_scenery: np.ndarray | bool) -> None:
        if sweep.break_cause:
            self._motion = None
        sweep.deskewed = sweep.deskew(self._twist, to_middle=sweep.pose is None)
        sweep.to_world = inverted(sweep.to_level)
        if sweep.pose is None:
            self._odometry = Odometry(sweep.deskewed, sweep.to_world)
        elif _is_known(sweep):
            sweep.to_world = sweep.pose @ sweep.to_world
        self._is_skewed = sweep.delays is not None and self._twist is None
        self._has_moved = False
        self._key = sweep.outline(sweep.deskewed, is_scenery), sweep.to_world, 0

    def _continue(
        self, last: Sweep, sweep: Sweep, step: float, is_scenery: np.ndarray | bool
    ) -> bool:
        """Place a sweep `step` seconds after the last. Returns whether its pose fits."""
        if sweep.pose is not None:
            sweep.to_world = sweep.pose @ inverted(sweep.to_level)
        else:
            assert self._odometry
            # KISS-ICP starts from a standstill, and would lose a vehicle that is fast already.
            motion = None if self._has_moved else self._motion
            if not self._has_moved and motion is None:
                motion = _guess_motion(last, sweep)
            # Odometry on a skewed sweep finds the pose of its middle, so that is where it stays.
            sweep.to_world = self._odometry.locate(sweep.deskew(self._twist, True), motion)
        self._has_moved = True
        if sweep.delays is not None:
            before = last.to_world @ last.to_level @ inverted(sweep.to_level)
            self._twist = measure_twist(inverted(before) @ sweep.to_world, step)
        sweep.deskewed = sweep.deskew(self._twist, to_middle=sweep.pose is None)
        return (self._is_checked and sweep.pose is not None) or self._fits(sweep, is_scenery)

    def _fits(self, sweep: Sweep, is_scenery: np.ndarray | bool) -> bool:
        """Compare the sweep's outline with that of a recent one, which it may then replace."""
        key, key_to_world, age = self._key
        outline = sweep.outline(sweep.deskewed, is_scenery)
        # Two skewed sweeps fit each other, but a de-skewed one fits neither.
        compared = sweep.outline(sweep.points, is_scenery) if self._is_skewed else outline
        transform = inverted(key_to_world) @ sweep.to_world
        is_far = age + 1 >= KEY_SWEEPS or np.linalg.norm(transform[:3, 3]) > KEY_METRES
        if key.align(compared, transform, SEARCH, LEAST_FIT) is not transform:
            return False
        is_replaced, self._is_skewed = is_far or self._is_skewed, False
        self._key = (outline, sweep.to_world, 0) if is_replaced else (key, key_to_world, age + 1)
        return True


def _guess_motion(first: Sweep, second: Sweep) -> np.ndarray:
    motion = measure_transform(first, second, np.eye(4))
    return np.eye(4) if motion is None else motion


def _is_known(sweep: Sweep) -> bool:
    return sweep.pose is None or not np.isnan(sweep.pose).any()


def _kind_of_pose(sweep: Sweep) -> str:
    return "estimated" if sweep.pose is None else "given" if _is_known(sweep) else "unknown"
