"""Checking a recording's poses against a few of its sweeps. Units are metres and seconds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..geometry.overlap import STANDING, measure_sharpness, register
from ..geometry.sweep import Sweep, measure_transform, measure_twist
from ..geometry.transform_tree import MAX_GAP, inverted

TOP_SPEED = 150.0
PAIRS = 3  # spread along the drive
PAIR_SWEEPS, PAIR_METRES = 9, 12.0  # errors add up, so a pair lies up to this far apart
OUT_OF_SIGHT = 25.0  # sweeps that are farther apart share too little to be compared
# What sound poses may be off by: a length, and a share of the way between the two sweeps.
ACROSS, UPWARDS = (0.15, 0.05), (0.05, 0.02)
ROTATION = np.radians(2.0)
JUMP = 1.0
LEVER = 20.0  # a typical range, at which an error of rotation is counted as a length
NOISE = 0.08  # in such an error, measured on real sweeps with sound poses
UPSIDE_DOWN = -0.5  # the world's z of a level sweep's upward axis
# The factor by which clouds must overlap better as they are, to be left so. We measured 0.85 to
# 1.06 on skewed drives, and 1.09 to 1.31 on others.
SHARPER = 1.075

STATE_MOUNT = "if they are a vehicle's or an IMU's, give the LiDAR's --mount; check --pose-columns"

# Reads and levels the sweeps at these places, with their points' times. It skips unreadable ones.
Load = Callable[[Iterable[int]], Mapping[int, Sweep]]


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two sweeps, and how the later level frame lies in the earlier one."""

    places: tuple[int, int]
    sweeps: tuple[Sweep, Sweep]
    measured: np.ndarray | None  # None if they match nowhere near what the poses say

    def measure_error(self, poses: np.ndarray, lag: int = 0) -> tuple[float, float, float]:
        """Return the errors across, upwards and in radians, of the poses `lag` lines later."""
        if self.measured is None:
            return np.inf, np.inf, np.inf
        given = _relate(*self.sweeps, *poses[np.add(self.places, lag)])
        (x, y, z), rotation = measure_twist(inverted(given) @ self.measured, 1)
        return float(np.hypot(x, y)), abs(z), float(np.linalg.norm(rotation))

    def is_misfit(self, poses: np.ndarray) -> bool:
        travel = float(np.linalg.norm(np.subtract(*poses[list(self.places), :3, 3])))
        limits = np.dot(ACROSS, (1, travel)), np.dot(UPWARDS, (1, travel)), ROTATION
        return bool(np.greater(self.measure_error(poses), limits).any())


def check_poses(
    poses: np.ndarray, times: np.ndarray, names: list[str], load: Load, deskew: bool | None
) -> bool | None:
    """Refuse (T, 4, 4) poses that contradict the sweeps, with the likely cause.

    Returns whether to de-skew: as stated, or else if that sharpens the sweeps' overlap. It is None
    if the points have no times.
    """
    travels = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    if np.mean(travels > TOP_SPEED * abs(np.diff(times))) > 0.5:
        raise InputError(
            f"the sensor would move at over {TOP_SPEED:g} m/s; give the poses in metres, or the "
            "sweeps a second with --rate"
        )
    spread, jump = _choose_pairs(travels), _find_jump(poses, times)
    sweeps = load({place for pair in (*spread, *jump) for place in pair})
    upwards = [(poses[at] @ inverted(sweep.to_level))[2, 2] for at, sweep in sweeps.items()]
    starts_the_world = np.allclose(poses[0], np.eye(4), atol=0.01)  # however it is mounted
    if upwards and max(upwards) < UPSIDE_DOWN and not starts_the_world:
        raise InputError(f"by these poses the ground is above the sensor; {STATE_MOUNT}")

    def compare(places: Iterable[tuple[int, int]]) -> list[_Pair]:
        found = {(i, j): (sweeps[i], sweeps[j]) for i, j in places if i in sweeps and j in sweeps}
        return [
            _Pair(at, pair, measure_transform(*pair, _relate(*pair, *poses[list(at)])))
            for at, pair in found.items()
        ]

    for pair in compare(jump):
        if pair.measure_error(poses)[0] > JUMP:
            first, last = (names[place] for place in pair.places)
            raise InputError(f"they jump between {first} and {last}; correct or split the drive")
    pairs = compare(spread)
    misfits = [pair for pair in pairs if pair.is_misfit(poses)]
    if 2 * len(misfits) > len(pairs):
        raise InputError(_explain_misfit(misfits[-1], poses, names))
    pairs = [pair for pair in pairs if pair not in misfits]
    _check_lag(pairs, poses)
    if all(sweep.delays is None for sweep in sweeps.values()):
        return None
    return not _is_sharper_as_recorded(pairs, poses, times) if deskew is None else deskew


def _choose_pairs(travels: np.ndarray) -> list[tuple[int, int]]:
    """Choose pairs of sweeps, from the (T - 1,) distances between neighbours."""
    margin = int(len(travels) > PAIRS)  # so that each has a line before it and after it
    pairs, last = [], len(travels) - margin
    for first in np.unique(np.linspace(margin, last - 1, PAIRS).astype(int)).tolist():
        way = np.cumsum(travels[first : min(first + PAIR_SWEEPS, last)])
        if way[0] < OUT_OF_SIGHT:
            pairs.append((first, first + max(np.count_nonzero(way < PAIR_METRES), 1)))
    return pairs


def _find_jump(poses: np.ndarray, times: np.ndarray) -> list[tuple[int, int]]:
    """The sweeps around the place where the sensor leaves its course most, if it does."""
    steps, seconds = np.diff(poses[:, :3, 3], axis=0), np.diff(times)
    is_continuous = (seconds > 0) & (seconds <= MAX_GAP / 1e9)
    ratios = seconds[1:] / np.where(is_continuous, seconds, 1)[:-1]
    surprise = np.linalg.norm(steps[1:] - steps[:-1] * ratios[:, None], axis=1)
    surprise *= is_continuous[1:] & is_continuous[:-1]
    if surprise.max(initial=0) < JUMP:
        return []
    return [(int(surprise.argmax()), int(surprise.argmax()) + 2)]


def _relate(earlier: Sweep, later: Sweep, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The later sweep's level frame in the earlier one's, by their two poses."""
    return earlier.to_level @ inverted(first) @ second @ inverted(later.to_level)


def _explain_misfit(pair: _Pair, poses: np.ndarray, names: list[str]) -> str:
    given = _relate(*pair.sweeps, *poses[list(pair.places)])
    if np.allclose(poses, poses[0]):
        return "they are all the same, and the sweeps show motion"
    shown = "no such motion" if pair.measured is None else f"{_spell(pair.measured)}"
    first, last = (names[place] for place in pair.places)
    return (
        f"from {first} to {last} they move the sensor by {_spell(given)}, and the sweeps show "
        f"{shown}. They must lead from the scan's frame to the world's, in metres; {STATE_MOUNT}"
    )


def _spell(transform: np.ndarray) -> str:
    degrees = np.degrees(np.linalg.norm(measure_twist(transform, 1)[1]))
    return "({:.2f}, {:.2f}, {:.2f}) m and {:.1f} deg".format(*transform[:3, 3], degrees)


def _check_lag(pairs: list[_Pair], poses: np.ndarray) -> None:
    """Refuse poses that fit their neighbours' sweeps far better. At a steady speed, none do."""
    pairs = [pair for pair in pairs if min(pair.places) > 0 and max(pair.places) + 1 < len(poses)]
    if len(pairs) < 2:
        return
    errors = {
        lag: np.mean([np.dot(pair.measure_error(poses, lag), (1, 1, LEVER)) for pair in pairs])
        for lag in (0, -1, 1)
    }
    for lag, neighbour in ((-1, "next"), (1, "previous")):
        if errors[0] > max(NOISE, 2 * errors[lag]):
            raise InputError(f"each pose seems to be that of the {neighbour} sweep; shift them")


def _is_sharper_as_recorded(pairs: list[_Pair], poses: np.ndarray, times: np.ndarray) -> bool:
    """Whether de-skewing blurs the sweeps' overlap, as it does if it has been done already."""
    sharpness = np.zeros(2)  # as recorded, and de-skewed
    for pair in pairs:
        assert pair.measured is not None
        twist = measure_twist(pair.measured, float(np.ptp(times[list(pair.places)])) or np.inf)
        weight = np.sum(pair.measured[:3, 3] ** 2)
        standing = [sweep.points[:, 2] > sweep.ground + STANDING for sweep in pair.sweeps]
        for index, motion in enumerate((None, twist)):
            clouds = [sweep.deskew(motion) for sweep in pair.sweeps]
            transform = register(clouds[0], clouds[1], pair.measured)
            earlier, later = (cloud[rows] for cloud, rows in zip(clouds, standing))
            sharpness[index] += weight * measure_sharpness(earlier, later, transform)
    return bool(sharpness[0] > SHARPER * sharpness[1])
