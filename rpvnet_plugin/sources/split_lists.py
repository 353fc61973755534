"""Lists of each split's scans: files such as `val.txt`, and a class file's `split`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from reprlib import repr as brief
from typing import Any

from ..errors import InputError
from ..io.console import say
from ..structures.tables import read_lines, split_cells
from ..structures.yaml_file import read_yaml
from .splits import UNUSED, WORDS, split_of_folder, splits_mentioned

TABLES = (".txt", ".lst", ".list", ".csv", ".tsv")
MAPPINGS = (".json", ".yaml", ".yml")
IMAGES = (".png", ".jpg", ".jpeg")
UNREADABLE = (".pkl", ".pickle", ".xlsx", ".ods")
COLUMN_NAME = re.compile(r"(\w+[_ ])?(id|(file_?)?name|file|path|scan|frame|sequence)s?", re.I)
LOG_LINE = re.compile(r"[\d.]+[\s,;]+[-\d\s,;]*\.[-+.e\d\s,;]*")  # a step, and measurements
SKIP = "If it states no split, give `rpvnet index` --skip {}"


@dataclass(frozen=True)
class SplitList:
    """Each of the `lines` names a scan, by the end of its path or its labels', or a folder."""

    source: str
    split: str
    lines: Sequence[str]
    folders_only: bool = False
    optional: bool = False  # its name only hints at a split, so it may name no scan


def lists_of(splits: Mapping[str, Any], source: str, root: Path) -> Iterator[SplitList]:
    """From a mapping such as `{train: [0, 1], val: val.txt}`. Numbers are sequences' folders."""
    for word, listed in splits.items():
        split = (splits_mentioned(str(word)) or [""])[-1]
        entries = listed if isinstance(listed, list | tuple) else [listed] * (listed is not None)
        names = []
        for entry in entries if split else ():
            if str(entry).lower().endswith(TABLES) and (root / entry).is_file():
                yield SplitList(entry, split, _lines(root / entry))
            else:
                names.append(str(entry))
        if names:
            yield SplitList(source, split, names, all(isinstance(e, int) for e in entries))


def lists_in(root: Path, file: str) -> list[SplitList] | None:
    """Read the splits that a file states. None means that it looks like one and is unreadable."""
    path = root / file
    suffix, mentioned = path.suffix.lower(), splits_mentioned(path.stem)
    splits, is_about_splits = set(mentioned) - {""}, "split" in path.stem.lower()
    if suffix in TABLES and len(splits) == 1:
        lines = _lines(path)
        if "" in mentioned and lines and LOG_LINE.fullmatch(lines[-1]):  # such as val_loss.txt
            return None
        if lines and all(word.lower().endswith(IMAGES) for word in lines[-1].split()):
            return None  # RELLIS-3D's lists of images lie beside those of its scans
        return [SplitList(file, splits.pop(), lines, optional=not mentioned[-1])]
    if suffix in TABLES and (is_about_splits or _has_split_column(path)):
        by_split = defaultdict(list)
        for line in _lines(path):
            for word in {*split_cells(line.lower()), *line.lower().split()} & WORDS.keys():
                by_split[WORDS[word]].append(line)
        return [SplitList(file, split, lines) for split, lines in by_split.items()] or None
    if suffix in MAPPINGS and (is_about_splits or len(splits) == 1):
        with suppress(InputError):
            content = read_yaml(path)
            if isinstance(content, list) and splits:
                content = {splits.pop(): content}
            if isinstance(content, dict):
                return list(lists_of(content.get("split", content), file, root)) or None
        return None
    return None if suffix in UNREADABLE and (is_about_splits or splits) else []


def listed_splits(
    lists: Sequence[SplitList], scans: Mapping[str, Sequence[str]]
) -> dict[str, str | None]:
    """The split that a list or a folder states for each of the `scans`, given with its labels.

    With a training list, the scans on no list are unused. Without one, they would be trained on, so
    every line of the other lists must name a scan.
    """
    by_folder = {scan: split_of_folder(scan) for scan in scans}
    names = _Names(scans) if lists else None
    listed: dict[str, str] = {}
    unknown: list[tuple[SplitList, str]] = []
    for each in lists if names else ():
        found = [(line, names.find(line, each)) for line in each.lines]  # type: ignore[union-attr]
        is_required = found and not (each.optional or each.folders_only)  # downloads lack sequences
        if any(hits for _, hits in found):
            unknown += [(each, line) for line, hits in found if not hits and not each.folders_only]
        elif is_required and each.split != "test":
            _refuse_line(each, found[0][0], scans)
        elif is_required:
            unknown.append((each, found[0][0]))
        for line, hits in found:
            # As in KITTI, `testing/` may repeat the names of `training/`, which the lists divide.
            own = {scan for scan in hits if by_folder[scan] == each.split != "train"}
            for scan in own or {s for s in hits if by_folder[s] in (None, "train")} or hits:
                other = by_folder[scan] if by_folder[scan] in ("val", "test") else None
                if (other := other or listed.setdefault(scan, each.split)) != each.split:
                    raise InputError(
                        f"{each.source} lists {brief(line)}, and so {scan} is for both "
                        f"'{each.split}' and '{other}'; list each scan once, with its folder. "
                        + SKIP.format(each.source)
                    )
    has_train_list = "train" in listed.values()
    if not listed and (source := next((each.source for each in lists if each.folders_only), None)):
        say(f"The split of {source} names none of these scans' folders, so it is not used")
    if unknown and not has_train_list:
        _refuse_line(*unknown[0], scans)
    return {
        scan: listed.get(scan) or (UNUSED if has_train_list and split in (None, "train") else split)
        for scan, split in by_folder.items()
    }


def _refuse_line(source: SplitList, line: str, scans: Mapping[str, object]) -> None:
    raise InputError(
        f"{source.source} lists {brief(line)} for '{source.split}', which names no scan; scans "
        f"have names such as '{next(iter(scans))}'. {SKIP.format(source.source)}"
    )


def _lines(path: Path) -> list[str]:
    """Without comments, empty rows and a line of column names."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip(" \t\xa0,;") for line in read_lines(path))
    kept = list(filter(None, lines))
    has_header = kept and any(map(COLUMN_NAME.fullmatch, split_cells(kept[0])))
    return kept[1:] if has_header else kept


def _has_split_column(path: Path) -> bool:
    if path.suffix.lower() != ".csv" or path.name == "dataset.csv":  # an earlier run's index
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return "split" in split_cells(file.readline(1 << 12).lower().strip() or ",")


class _Names:
    """Every name by which a line can mean some scans."""

    def __init__(self, scans: Mapping[str, Sequence[str]]) -> None:
        self.files: dict[str, set[str]] = defaultdict(set)
        self.folders: dict[str, set[str]] = defaultdict(set)
        for scan, labels in scans.items():
            for path in map(PurePosixPath, (scan, *labels)):
                self._add(self.files, path.parts, scan)
                self._add(self.files, path.with_suffix("").parts, scan)
            for folder in PurePosixPath(scan).parents:
                self._add(self.folders, folder.parts, scan)

    def _add(self, table: dict[str, set[str]], parts: Sequence[str], scan: str) -> None:
        table["/" + "/".join(parts)].add(scan)  # from the root on
        for start in range(len(parts)):
            table["/".join(parts[start:])].add(scan)
        if parts and parts[-1].isdecimal():  # a spreadsheet drops the zeros of 007
            table[f"#{int(parts[-1])}"].add(scan)

    def find(self, line: str, source: SplitList) -> set[str]:
        """The scans that the line names, whole or in its cells. Cells that name any must agree."""
        cells = split_cells(line)
        for words in ([line], cells, [word for cell in cells for word in cell.split()]):
            paths = [word for word in words if not word.isdecimal()]
            for names in (paths, words, [f"#{int(w)}" for w in words if w.isdecimal()]):
                if hits := list(filter(None, (self._find(name, source) for name in names))):
                    return set.intersection(*hits)
        return set()

    def _find(self, name: str, source: SplitList) -> set[str]:
        name = name.replace("\\", "/").removeprefix("./").rstrip("/")
        beside = "/" + PurePosixPath(source.source).with_name("_").as_posix()[:-1] + name
        # An absolute path may be from before a move, so only its end counts.
        ends = ("/" + name.split("/", cut)[-1] for cut in range(1, name.count("/") + 1))
        tables = [self.folders] if source.folders_only else [self.files, self.folders]
        for key in (beside, name, *ends) if name else ():
            if hits := [table[key] for table in tables if key in table]:
                return hits[0] if len(hits) == 1 else hits[0] | hits[1]
        return set()
