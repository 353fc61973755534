"""The scans behind a list of files, folders and bags, each under a name of its own."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import InputError
from ..structures import Scan
from .ros.bags import BAG_SUFFIXES, is_bag
from .ros.split import split_parts
from .scans.readers import ACTIVE_BAG, READERS, is_scan_file, read_scan

SUFFIXES = (*READERS, *BAG_SUFFIXES)
MAX_KINDS_NAMED = 8


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Files, bags and locked folders under `folder`, in name order. Hidden ones are left out."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.glob("[!.]*")):
        if path.is_dir() and os.access(path, os.R_OK | os.X_OK) and not is_bag(path):
            yield from walk(path, above | {real})
        else:
            yield path


def name_inputs(
    inputs: Sequence[Path],
    is_result: Callable[[Path], bool] = lambda path: False,
    on_skip: Callable[[Path], object] = lambda path: None,
) -> dict[str, Path]:
    """Files and bags by output name: the stem, under the sub-folders of a folder input.

    Where that would collide, names start from the inputs' common folder, and keep their suffixes.
    An input that holds no scan stays in, for `read_input` to report. In a folder, earlier results
    are passed over, and `on_skip` is told of each other file that is no scan. The first part of a
    split recording stands for the others.
    """
    tops: dict[Path, Path] = {}
    for given in inputs:
        found = []
        if given.is_dir() and not is_bag(given):
            for path in walk(given):
                if is_result(path):
                    continue
                if path.is_dir() or is_bag(path) or is_scan_file(path):
                    found.append(path)
                elif not path.match("results*.csv"):
                    on_skip(path)
        for path in found or [given]:
            tops.setdefault(path, given if found else given.parent)
    full = {path: Path(os.path.abspath(path)) for path in tops}  # noqa: PTH100 (keeps links' names)
    paths = list({absolute: path for path, absolute in full.items()}.values())
    listed = set(full.values())
    firsts = {path: split_parts(full[path])[0] for path in paths}
    paths = [path for path in paths if firsts[path] == full[path] or firsts[path] not in listed]
    places = {path: path.relative_to(tops[path]).parent for path in paths}

    def clashes(names: Mapping[Path, Path]) -> list[Path]:
        counts = Counter(str(name).casefold() for name in names.values())
        return [path for path, name in names.items() if counts[str(name).casefold()] > 1]

    def stem(path: Path) -> str:
        return full[path].name if path.is_dir() else Path(path.name.removesuffix(".zstd")).stem

    if clashes({path: places[path] / stem(path) for path in paths}) and len(inputs) > 1:
        common = os.path.commonpath([full[path].parent for path in paths])
        places = {path: full[path].parent.relative_to(common) for path in paths}
    names = {path: places[path] / stem(path) for path in paths}
    while shared := clashes(names):
        longer = {path: places[path] / full[path].name for path in shared}
        if all(names[path] == name for path, name in longer.items()):
            raise InputError(f"{shared[0]} differs from another input only in case; rename one")
        names.update(longer)
    return {name.as_posix(): path for path, name in names.items()}


def read_input(path: Path, columns: Sequence[str] | None = None) -> Scan:
    """The scan of an input that is no bag."""
    if path.is_dir():
        raise InputError(f"{path}: holds no readable {', '.join(SUFFIXES)} files")
    return read_scan(path, columns)


def describe_skipped(paths: Sequence[Path]) -> str:
    """One line that counts skipped files by suffix and names one of each, rarest first."""
    kinds: dict[str, list[Path]] = {}
    for path in paths:
        kinds.setdefault(path.suffix.lower(), []).append(path)
    groups = sorted(kinds.values(), key=len)
    named = [
        group[0].name + (f" and {len(group) - 1:,} more {group[0].suffix}" if group[1:] else "")
        for group in groups[:MAX_KINDS_NAMED]
    ]
    if groups[MAX_KINDS_NAMED:]:
        named.append("others")
    what = "file that is no scan" if len(paths) == 1 else "files that are no scans"
    line = f"Skipped {len(paths):,} {what}: {', '.join(named)}"
    return f"{line} ({ACTIVE_BAG})" if ".active" in kinds else line
