"""A folder of labels that lies apart from its scans, as `segment` and `curate` write one."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ..errors import InputError
from ..io.inputs import walk
from ..io.results.output_folder import CLASSES, classes_of
from ..io.results.record import LABELLERS, Origin, Record, Result, ResultFinder
from ..io.scans.labels import field_labels
from ..io.scans.readers import is_scan_file, read_scan
from ..structures import Scan, Taxonomy
from ..structures.licence import all_licences
from .label_check import agreed_labels, check_origin, regroups


class LabelFolder:
    """The label files under `root`, by frame: their path without its suffix.

    Args:
        scans: The data set's own files, which may lie under `root` too.
        taxonomy: It may regroup the folder's classes, but not give their ids other meanings.

    Attributes:
        licence: That of the models which made the labels, whether or not they were edited since.
    """

    def __init__(self, root: Path, scans: Collection[Path], taxonomy: Taxonomy) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder; give the folder of labels")
        self.root, self._taxonomy = root, taxonomy
        self._listed = classes_of(root)
        check_meanings(root, self._listed, taxonomy)
        self._record = Record(root)
        results = {n: r for n, r in self._record.latest().items() if r.command in LABELLERS}
        self._age = {name: age for age, name in enumerate(results)}
        self._origins = {_frame(name): r.origin for name, r in results.items() if r.origin.path}

        self._files: dict[str, list[str]] = defaultdict(list)
        frames, own = set(map(_frame, results)), {scan.resolve() for scan in scans}
        for path in filter(Path.is_file, walk(root)):
            name, suffix = path.relative_to(root).as_posix(), path.suffix.lower()
            # No editor saves .npz, and curation keeps one for each image.
            if suffix in (".npz", ".bin") or not is_scan_file(path):
                is_labels = suffix in (".label", ".npy") or name.endswith("_lidarseg.bin")
            elif name in results:
                is_labels = results[name].command == "segment" or bool(results[name].classes)
            else:
                is_labels = path.resolve() not in own and field_labels(read_scan(path)) is not None
                if is_labels and frames and _frame(name) not in frames:
                    raise InputError(  # it would lose to the labels that it corrects
                        f"{path} has labels, but not the name of any result in {root}; "
                        "give it the name of the file that it corrects, or move it away"
                    )
            if is_labels:
                self._files[_frame(name)].append(name)
        self._by_origin: dict[tuple[str, ...], list[str]] = defaultdict(list)  # by each path's end
        for frame in filter(self._files.__contains__, self._origins):
            parts = Path(str(self._origins[frame].path)).parts
            for start in range(len(parts)):
                self._by_origin[parts[start:]].append(frame)
        if not results:
            self._refuse_part()
        made = (result for name, result in results.items() if _frame(name) in self._files)
        self.licence = all_licences(result.licence for result in made)

    def find(self, scan: Path, tail: Path, names: Sequence[str]) -> tuple[list[Path], str | None]:
        """The files that label `scan`, and the checksum that its points must have, if any.

        A result is known by the scan that it came from, or else by one of `names`, or by the end of
        that path, at least `tail`. A path can come to hold another scan, hence the checksum.
        """
        real = scan.resolve()
        exact = sorted(self._by_origin.get(real.parts, ()), key=lambda frame: frame not in names)
        ends = (real.parts[start:] for start in range(len(real.parts) - len(tail.parts) + 1))
        moved = (self._by_origin[end][0] for end in ends if end in self._by_origin)
        frame = next((frame for frame in (*exact, *names, *moved) if frame in self._files), None)
        if frame is None:
            return [], None
        is_own_result = any(
            (self.root / name).resolve() == real for name in self._files[frame]
        )  # of a bag
        checksum = None if is_own_result else self._origins.get(frame, Origin()).content
        return [self.root / name for name in self._preferred(self._files[frame])], checksum

    def read(self, path: Path, name: str, scan: Scan) -> tuple[np.ndarray, Path, Result | None]:
        """Read the (N,) raw ids for a scan of that `path` and output `name`, with their file."""
        files, checksum = self.find(path, path, [name, PurePosixPath(name).name])
        if not files:
            raise InputError(f"{self.root} has no labels for {scan.source}, such as {name}.label")
        check_origin(scan, checksum, files[0])
        result = self._record.find(files[0].relative_to(self.root).as_posix())
        return agreed_labels(files, scan, self._taxonomy)[0], files[0], result

    def _preferred(self, names: list[str]) -> list[str]:
        """The files that someone has edited or added, or else the newest of a model's results."""
        if len(names) == 1 and not names[0].endswith(".npy"):
            return names
        edited = [name for name in names if not (r := self._record.find(name)) or r.corrected]
        for name in edited:
            if name.endswith(".npy") and name in self._age:
                self._check_both_fields(self.root / name)
        return edited or [max(names, key=lambda name: self._age.get(name, -1))]

    def _check_both_fields(self, path: Path) -> None:
        """`segment`'s arrays give each class twice, and only one may have been corrected."""
        rows = np.load(path)
        if self._listed and {"id", "label"} <= set(rows.dtype.names or ()):
            classes = self._listed.to_classes(rows["id"])
            if (classes != np.where(rows["label"] < 0, len(self._listed), rows["label"])).any():
                raise InputError(
                    f"{path}: the fields `id` (raw ids) and `label` (class indices) disagree; "
                    "correct both, or save the raw ids alone as a plain array"
                )

    def _refuse_part(self) -> None:
        """Only the whole of an output folder knows its labels' classes, scans and edits."""
        find = ResultFinder()
        for names in self._files.values():
            for whole, _ in find.records_of(self.root / names[0]):
                if not whole.is_relative_to(self.root.resolve()):
                    raise InputError(
                        f"{self.root} is part of the results in {whole}; give that as --labels"
                    )


def check_meanings(root: Path, listed: Taxonomy | None, taxonomy: Taxonomy) -> None:
    """Refuse a `taxonomy` that gives other meanings to the `listed` classes of an output folder."""
    if listed and not regroups(taxonomy, listed):
        raise InputError(
            f"the labels in {root} are in the classes '{listed.name}', whose ids mean other things "
            f"in '{taxonomy.name}'; use {root / CLASSES} as the classes, or another model's labels"
        )


def _frame(name: str) -> str:
    return name.rpartition(".")[0]
