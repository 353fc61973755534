"""Times from numbers of unknown unit, and from file names. A clock must have a sensor's steps."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from natsort import natsorted

UNITS = (1.0, 1e-3, 1e-6, 1e-9)  # in seconds
FASTEST, SLOWEST = 0.005, 10.0  # seconds between a sensor's sweeps
FRAME_STRIDE = 20  # whole numbers that lie closer together count frames
LAST_FRAME = 999_999  # in a file's name, so do all up to this
SINCE_1970 = (1e9, 2.5e9)  # the seconds from 2001 to 2049
LONGEST_PAUSE = 1000.0  # seconds between such stamps; else they count from the sensor's start
DATE = re.compile(r"((?:19|20)\d{12})(\d*)")  # down to the second, and any fraction of it


def as_seconds(numbers: np.ndarray) -> np.ndarray | None:
    """Convert (T,) times from seconds, or milli- to nanoseconds. None if they count frames."""
    steps = np.diff(np.unique(numbers))
    typical, latest = np.median(steps) if len(steps) else 0, abs(numbers).max()
    for unit in UNITS:  # stamps since 1970 tell their unit by their size
        if SINCE_1970[0] < latest * unit < SINCE_1970[1] and typical * unit < LONGEST_PAUSE:
            return numbers * unit
    if typical < FRAME_STRIDE and not (numbers % 1).any():
        return None
    return numbers * next((unit for unit in UNITS if typical * unit < SLOWEST), UNITS[-1])


def read_name_times(paths: Sequence[Path]) -> np.ndarray | None:
    """(T,) seconds, if the names hold dates or stamps. Of several stamps, the steadiest counts."""
    if (dates := _read_clock(_read_date, paths)) is not None:
        return dates
    readings = _read_seconds_and_nanoseconds, _read_decimal(-1), _read_decimal(0)
    clocks = [times for read in readings if (times := _read_clock(read, paths)) is not None]
    return min(clocks, key=_measure_unsteadiness, default=None)


def read_frame_numbers(paths: Sequence[Path]) -> np.ndarray | None:
    """(T,) the number that ends or else starts each name, if those count frames."""
    for place in (-1, 0):
        with suppress(IndexError):
            numbers = np.array([float(_find_integers(path.stem)[place]) for path in paths])
            if len(np.unique(numbers)) == len(paths) and _counts_frames(numbers):
                return numbers.astype(np.int64)
    return None


def sort_by_time(paths: Sequence[Path]) -> list[Path]:
    """Put one folder's sweeps in order: by the stamps in their names, or else as people count."""
    if (times := read_name_times(paths)) is not None:
        return [paths[index] for index in times.argsort()]
    return natsorted(paths, key=lambda path: path.name)


def _counts_frames(numbers: np.ndarray) -> bool:
    is_small = numbers.max() <= LAST_FRAME and not (numbers % 1).any()
    return is_small or as_seconds(numbers) is None


def _read_clock(read: Callable[[str], float], paths: Sequence[Path]) -> np.ndarray | None:
    """(T,) seconds, if `read` finds a number in each name, and their steps are a sensor's."""
    with suppress(ValueError, IndexError):
        numbers = np.array([read(path.stem) for path in paths])
        times = None if _counts_frames(numbers) else as_seconds(numbers)
        if times is not None and len(np.unique(times)) == len(paths) > 1:
            return times if np.median(np.diff(np.sort(times))) > FASTEST else None
    return None


def _measure_unsteadiness(times: np.ndarray) -> float:
    """The steps' mean distance from their median, as a share of it. Rounding settles no tie."""
    steps = np.diff(np.sort(times))
    return round(float(abs(steps / np.median(steps) - 1).mean()), 3)


def _find_integers(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def _read_date(name: str) -> float:
    """Read a date as in 20240315143012500 or 2024-03-15_14-30-12.5."""
    digits = "".join(re.findall(r"\d", re.split(r"(?<!\d)(?=(?:19|20)\d\d)", name, maxsplit=1)[1]))
    whole, fraction = DATE.findall(digits[:23])[0]
    elapsed = datetime.strptime(whole, "%Y%m%d%H%M%S") - datetime(1970, 1, 1)
    return elapsed.total_seconds() + float(f"0.{fraction}")


def _read_seconds_and_nanoseconds(name: str) -> float:
    """Read a stamp as in cloud_1700000000_066000000, or 899.66000000 without the leading zero."""
    *_, seconds, nanoseconds = _find_integers(name)
    if not (int(seconds) > SINCE_1970[0] or f"{seconds}.{nanoseconds}" in name):
        raise ValueError(name)
    return int(seconds) + int(nanoseconds) / 1e9


def _read_decimal(place: int) -> Callable[[str], float]:
    return lambda name: float(re.findall(r"\d+(?:\.\d+)?", name)[place])
