"""The splits that folders' names state, and which scans are held out when nothing states any."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from posixpath import dirname

from ..errors import InputError
from .clock import SINCE_1970, read_name_times

WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "holdout"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
FILLER = re.compile("(data)?sets?$|data$|split$|scans$|list$")  # `val_set` and `valset` are `val`
NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
POSITION = re.compile(r"(?<![a-z])(front|rear|back|left|right|top|side|lidar_?\d)(?![a-z])", re.I)
UNUSED = "unused"
SAMPLED = 100  # of a recording's first names, which tell when it began
PARTS = 10  # one part in this many validates, if nothing says which
MOST_HELD_OUT = 1 / 3  # of the scans, unless no recording is that short


def split_of_folder(scan: str) -> str | None:
    """Return the split of the innermost folder that is named for one."""
    names = (re.sub(r"[\W_]", "", folder.lower()) for folder in reversed(scan.split("/")[:-1]))
    return next(filter(None, (WORDS.get(FILLER.sub("", name)) for name in names)), None)


def splits_mentioned(path: str) -> list[str]:
    """For each word of a path, as in `day2_val/` or `testDrive`, its split or ""."""
    words = (FILLER.sub("", w.lower()) for w in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path))
    return [WORDS.get(word, "") for word in words if word]


def refuse_doubts(stated: Mapping[str, str | None]) -> None:
    """A scan of no stated split is trained on, unless names suggest that it should not be."""
    if not (unstated := [scan for scan, split in stated.items() if split is None]):
        return
    mentioned = {scan: set(splits_mentioned(scan)) for scan in stated}
    shared = set.intersection(*mentioned.values())  # a word in every path tells none apart
    has_train_folder = "train" in stated.values()
    for scan in unstated:
        if has_train_folder:
            cause = "other scans lie in a training folder, and this one does not"
        elif hints := mentioned[scan] - shared - {"", "train"}:
            cause = f"its name suggests '{min(hints)}', but it lies in no folder of just that name"
        else:
            continue
        raise InputError(
            f"cannot tell whether to train on {scan}: {cause}; move it and its labels under "
            "train/, val/ or test/, or name the validation scans with `rpvnet index --val NAME`"
        )


def last_tenth(scans: Sequence[str]) -> Sequence[str]:
    """One stretch, and not every tenth scan, since neighbours in a recording are near copies."""
    return scans[len(scans) * (PARTS - 1) // PARTS :]


def last_recordings(scans: Sequence[str]) -> Sequence[str]:
    """Whole recordings with about a tenth of the scans. Of a single recording, its last tenth."""
    drives, wanted = _join_simultaneous(_find_recordings(scans))[::-1], len(scans) / PARTS
    if len(drives) < 2:
        return [scan for drive in drives for sensor in drive for scan in last_tenth(sensor)]
    recordings = [[scan for sensor in drive for scan in sensor] for drive in drives]
    held_out: list[str] = []
    for recording in recordings:
        if len(held_out) < wanted:
            held_out += recording
    if len(held_out) > MOST_HELD_OUT * len(scans):  # a long recording comes last
        return min(recordings, key=lambda recording: abs(len(recording) - wanted))
    return held_out


def _find_recordings(scans: Sequence[str]) -> dict[str, list[str]]:
    """Group the scans by folder. In a single folder, by their name up to the frame's number."""
    places = list(map(dirname, scans))
    while len(set(places)) == len(scans) > 1:  # each scan has a folder of its own
        places = list(map(dirname, places))
    if len(set(places)) == 1:
        places = [re.sub(r"[0-9.]+\D*$", "", scan) for scan in scans]
    recordings = defaultdict(list)
    for place, scan in zip(places, scans):
        recordings[place].append(scan)
    return recordings


def _join_simultaneous(recordings: Mapping[str, list[str]]) -> list[list[list[str]]]:
    """Group the LiDARs of each drive. Their stamps overlap, or their names differ by a position."""
    drives: dict[str, list[list[str]]] = defaultdict(list)
    spans: dict[str, tuple[float, float]] = {}
    for place, scans in recordings.items():
        name, times = POSITION.sub("", place), read_name_times(list(map(Path, scans[:SAMPLED])))
        if times is not None and times.min() > SINCE_1970[0]:
            start, end = times.min(), times.max()
            name = next((n for n, (a, b) in spans.items() if a <= end and start <= b), name)
            spans.setdefault(name, (start, end))
        drives[name].append(scans)
    return list(drives.values())
