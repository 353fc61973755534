"""Where a folder keeps its scans and their labels: a table of patterns, and the pairing by it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ..errors import InputError

PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")


class Layout(NamedTuple):
    """Patterns of paths, which may start in any folder if all start in the same one.

    A `{word}` is any text, folders included, and is the same in each pattern that has it. A `*` is
    any text within one name, and `(a|b)` either word. Letter case does not matter.
    """

    scans: str
    labels: str
    others: str = ""  # files that look like scans or labels, and are neither


# The first layout that pairs a label file has it.
LAYOUTS = (
    # SemanticKITTI
    Layout("velodyne/{name}.bin", "labels/{name}.label", "(voxels|predictions)/*"),
    # mmdet3d
    Layout("points/{name}.bin", "semantic_mask/{name}.bin", "instance_mask/*"),
    # Pointcept
    Layout("coord.npy", "segment.npy", "(strength|color|normal|instance|pose|mask).npy"),
    # GOOSE
    Layout("lidar/{name}_*.bin", "labels/{name}_goose.label"),
    # RELLIS-3D, which has two LiDARs
    Layout("{lidar}_kitti_bin/{name}.bin", "{lidar}_semantickitti_label_id/{name}.label"),
    # Supervisely and Segments.ai
    Layout("pointcloud/{name}", "ann/{name}.json"),
    Layout("{name}.*", "{name}.json"),
    # Labels beside their scans, in a folder among them, or in a folder beside theirs
    Layout("{name}.*", "{name}.(label|npy)"),
    Layout("{name}.*", "*label*/{name}.(label|npy)"),
    Layout("*/{name}.*", "*label*/{name}.(label|npy)"),
    Layout("*/{name}.*", "(label|labels)/{name}.bin"),
)


@dataclass
class Pairing:
    """A folder's label files, paired with its scans."""

    labels: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by scan
    claimed: set[str] = field(default_factory=set)  # files that are no scans, whatever they hold
    others: list[str] = field(default_factory=list)  # those of them that are not used


def pair(
    layouts: Sequence[Layout], files: Sequence[str], scans: Sequence[str], labels: Sequence[str]
) -> Pairing:
    """Pair those of the `files` that may be `scans` with those that may be `labels`."""
    found = Pairing()
    for layout in layouts:
        free = [file for file in labels if file not in found.claimed]
        unclaimed = [scan for scan in scans if scan not in found.claimed]
        labelled = _scan_of_each(layout, free, unclaimed)
        for file, scan in labelled.items():
            found.labels[scan].append(file)
        found.claimed.update(labelled)
        if layout.others and any(matches(layout.scans, scan) for scan in unclaimed):
            others = [f for f in files if f not in found.claimed and matches(layout.others, f)]
            found.others += others
            found.claimed.update(others)
    return found


def _scan_of_each(layout: Layout, files: Sequence[str], scans: Sequence[str]) -> dict[str, str]:
    """The scan that each of the `files` labels in this layout, where there is one."""
    shared = sorted({*PLACEHOLDER.findall(layout.scans)} & {*PLACEHOLDER.findall(layout.labels)})
    keys = {f: key for f in files if (key := next(_keys(layout.labels, shared, f), None))}
    is_top = {key[0] for key in keys.values()}.__contains__
    scans_of = defaultdict(list)
    for scan in scans if keys else ():
        for key in () if scan in keys else _keys(layout.scans, shared, scan, is_top):
            scans_of[key].append(scan)
    for file, key in keys.items():
        if len(rivals := scans_of[key]) > 1:
            raise InputError(
                f"{file} could label {rivals[0]} or {rivals[1]}; move one away, or give "
                f"`rpvnet index` {option_for(rivals[0], file)}"
            )
    return {file: scans_of[key][0] for file, key in keys.items() if scans_of[key]}


def matches(pattern: str, path: str) -> bool:
    """Whether the end of `path`, from any of its folders on, has the pattern."""
    return any(_keys(pattern, (), path))


def option_for(scan: str, labels: str) -> str:
    """The options that state the layout of this pair: what the two names share is `{name}`."""
    stems = [path.rpartition("/")[2].rpartition(".")[0] for path in (scan, labels)]
    name = max(re.findall(r"\d+(?:\.\d+)?", stems[0]) or [stems[0]], key=len)
    name = stems[0] if stems[0] in stems[1] else name
    parts = [path.split("/") for path in (scan, labels)]
    while len(parts[0]) > 1 < len(parts[1]) and parts[0][0] == parts[1][0]:
        parts = [each[1:] for each in parts]
    while len(parts[0]) > 1 < len(parts[1]) and parts[0][-2] == parts[1][-2]:
        parts = [each[:-2] + each[-1:] for each in parts]  # such folders are part of the name
    patterns = ("/".join([*p[:-1], p[-1].replace(name, "{name}", 1)]) for p in parts)
    return "--scan-files {} --label-files {}".format(*map(shlex.quote, patterns))


def _keys(
    pattern: str, names: Collection[str], path: str, is_top: Callable[[str], bool] = lambda _: True
) -> Iterator[tuple[str, ...]]:
    """Each folder where the pattern can start, deepest first, with the values of the `names`."""
    regex, cut = _compiled(pattern), len(path)
    while cut > 0:
        cut = path.rfind("/", 0, cut - 1) + 1
        if is_top(path[:cut]) and (match := regex.fullmatch(path, cut)):
            yield path[:cut], *(match[name] for name in names)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    pieces, seen = [], set()
    pattern = pattern.replace("\\", "/").removeprefix("./")
    for piece in re.split(r"(\{[^\W\d]\w*\}|\*\*/|\*|\(\w+(?:\|\w+)+\))", pattern):
        if name := PLACEHOLDER.fullmatch(piece):
            pieces.append(f"(?P={name[1]})" if name[1] in seen else f"(?P<{name[1]}>.+)")
            seen.add(name[1])
        else:
            is_choice = re.fullmatch(r"\(\w+(\|\w+)+\)", piece)
            wildcards = {"**/": "(?:.*/)?", "*": "[^/]*"}
            pieces.append(piece if is_choice else wildcards.get(piece) or re.escape(piece))
    return re.compile("".join(pieces), re.IGNORECASE | re.DOTALL)
