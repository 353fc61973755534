"""What a folder holds: its scans, the files that may label each, and the reason for all others."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from natsort import natsorted

from ..errors import InputError
from ..io.console import progress
from ..io.inputs import walk
from ..io.results.record import Result, ResultFinder
from ..io.scans.labels import is_annotation_file
from ..io.scans.readers import READERS, is_scan_file
from .layouts import LAYOUTS, Layout, matches, option_for, pair
from .splits import NUMBER

PREDICTION = "unedited results of a model, which only --labels uses"
UNPAIRED = "label files of no scan"
MOST_SHOWN = 6  # kinds of file in an error


class Contents:
    """The files under `root`, by their relative paths.

    Args:
        layout: The user's own. Without a pattern for labels, it only chooses the scans.
        skip: Patterns of files and folders to leave out.
    """

    def __init__(self, root: Path, layout: Layout | None, skip: Sequence[str]) -> None:
        self.root = root
        self.left_out: dict[str, str] = {}  # the reason, by file
        paths = filter(Path.is_file, progress(walk(root), "Listing files"))
        files = natsorted(path.relative_to(root).as_posix() for path in paths)
        for pattern in (*skip, *(f"{folder.rstrip('/')}/**/*" for folder in skip)):
            self.leave_out((f for f in files if matches(pattern, f)), "files that --skip names")
        self.files = files = [file for file in files if file not in self.left_out]

        clouds = {file for file in progress(files, "Finding scans") if is_scan_file(root / file)}
        arrays = [f for f in files if f not in clouds and f.lower().endswith((".label", ".npy"))]
        results = self._results(clouds, arrays)
        predictions = {file for file, result in results.items() if not result.corrected}
        self.leave_out(sorted(predictions), PREDICTION)
        if clouds - results.keys():  # or else the results stand in for their scans
            clouds -= predictions

        is_stated = layout and layout.labels
        labels = [f for f in files if matches(layout.labels, f)] if layout and is_stated else arrays
        if layout:
            scans = {cloud for cloud in clouds if matches(layout.scans, cloud)}
            unmatched = {*clouds, *arrays} - {*scans, *labels}
            self.leave_out(sorted(unmatched), "files that match no pattern")
            clouds = scans if layout.labels == layout.scans else scans - set(labels)
        copies = self._copies(clouds, results)
        settled = predictions.union(*copies.values())
        labels = [file for file in labels if file not in settled]
        scans_in_order = [file for file in files if file in copies]
        if layout and is_stated:
            found = pair([layout], files, scans_in_order, labels)
        else:
            raw = [file for file in scans_in_order if _suffix(file) == "bin"]  # or labels
            labels += [f for f in files if _suffix(f) == "json" and is_annotation_file(root / f)]
            found = pair(LAYOUTS, files, scans_in_order, labels + raw)
        self.leave_out(found.others, "other arrays of the data set")
        self.leave_out((file for file in labels if file not in found.claimed), UNPAIRED)

        self.sources: dict[str, list[str]] = {}  # by scan. The scan itself may have a label field.
        for scan in (scan for scan in scans_in_order if scan not in found.claimed):
            sources = (*found.labels.get(scan, ()), *copies[scan], scan)
            self.sources[scan] = [file for file in sources if file not in predictions]
        if not self.sources:
            wanted = f"match {layout.scans}" if layout else f"end in {', '.join(READERS)}"
            raise InputError(f"{root} holds no scans; looked for those that {wanted}")

    def leave_out(self, files: Iterable[str], reason: str) -> None:
        """A file keeps the first reason that it gets."""
        for file in files:
            self.left_out.setdefault(file, reason)

    def left_out_as(self, reason: str) -> list[str]:
        return [file for file, its_reason in self.left_out.items() if its_reason == reason]

    def suggest_layout(self, unlabelled: Sequence[str], files: Iterable[str]) -> str | None:
        """The option to give, if one of the `files` has the numbers of a scan without labels."""
        scan_of = {_numbers(scan): scan for scan in reversed(unlabelled)}
        for file in files:
            if _numbers(file) and (scan := scan_of.get(_numbers(file), file)) != file:
                return f"If {file} labels {scan}, give `rpvnet index` {option_for(scan, file)}"
        return None

    def describe(self) -> str:
        """The commonest kinds of file, as in "120 sequences/N/velodyne/*.bin"."""
        kinds = Counter(re.sub(r"[^/]*\.", "*.", NUMBER.sub("N", file)) for file in self.files)
        return ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(MOST_SHOWN))

    def _results(self, clouds: set[str], arrays: list[str]) -> dict[str, Result]:
        """A model's results among them. `curate`'s clouds without classes are a log's sweeps."""
        find = ResultFinder()
        found = ((file, find(self.root / file)) for file in (*clouds, *arrays))
        return {
            f: r for f, r in found if r and (r.command == "segment" or r.classes or f not in clouds)
        }

    def _copies(self, clouds: set[str], results: dict[str, Result]) -> dict[str, list[str]]:
        """Each scan with its other formats, and with the corrected results that came from it."""
        edited = {file for file, result in results.items() if result.corrected}
        copies: dict[str, list[str]] = {}
        scan_of: dict[str | None, str] = {}  # by its stem, and by its real path
        # The first file gives the scan's rows, so it should be one that no editor has saved.
        for file in sorted(
            clouds | edited, key=lambda f: (f in results, f in edited, _suffix(f), f)
        ):
            stem = file.rpartition(".")[0]
            origin = results[file].origin.path if file in results else None
            if scan := scan_of.get(origin) or (file in clouds and scan_of.get(stem)):
                copies[scan].append(file)
            elif file in clouds:
                copies[file], scan_of[stem] = [], file
                if edited:
                    scan_of[str((self.root / file).resolve())] = file
        return copies


def _suffix(file: str) -> str:
    """In the alphabet, `.bin` comes before every format that an editor saves."""
    return file.rpartition(".")[2].lower()


def _numbers(path: str) -> tuple[float, ...]:
    return tuple(map(float, NUMBER.findall(path)))
