"""From a folder to its index. This is the only place that works out what a user's files are."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..errors import InputError
from ..io.console import say, warn
from ..io.inputs import walk
from ..io.results.output_folder import CLASSES
from ..io.results.record import ResultFinder
from ..io.scans.readers import is_scan_file, read_scan
from ..structures.benchmarks import BENCHMARKS, benchmark_with
from ..structures.class_file import ClassFile
from ..structures.licence import all_licences
from ..structures.sensor import stated_fields
from ..structures.taxonomy import SHIPPED, Taxonomy, TaxonomySpec
from .contents import PREDICTION, UNPAIRED, Contents
from .label_check import IdCounts, refuse_class_indices
from .label_join import LabelFiles, join_labels
from .options import DataOptions
from .recognition import benchmarks_laid_out, could_label
from .split_lists import IMAGES, SKIP, listed_splits, lists_in, lists_of
from .splits import UNUSED, refuse_doubts, splits_mentioned
from .summary import describe_classes
from .table import INDEX, MODEL, Row, Source

EMPTY = "label files in which no point has a class"
SEGMENT = "`rpvnet segment`, and then its --out as --labels"
KITTI_VAL = "/sequences/08/"


def index_folder(
    root: Path,
    options: DataOptions,
    classes: TaxonomySpec = "semantickitti",
    is_drive: Callable[[Path], bool] = lambda folder: False,
) -> Source:
    """Index a folder, and print what only the indexer knows. A drive needs no labels."""
    indexer = Indexer(root, options, classes)
    scans = indexer.contents.sources
    has_label_files = options.labels or any(files[1:] for files in scans.values())
    source = indexer.run(bool(has_label_files) or not is_drive((root / next(iter(scans))).parent))
    if indexer.lists:
        say(f"The splits are those of {', '.join(indexer.lists)}")
    if indexer.counts.points.any():
        say(describe_classes(source.taxonomy, indexer.counts.points))
    return source


def refuse_stale(source: Source, folder: Path) -> None:
    """Refuse an index that was found in its own data's `folder`, if that has gained files since."""
    if not source.root.is_relative_to(folder.resolve()):
        return
    listed = {path for row in source.rows for path in (row.scan, row.labels, row.other_file)}
    kinds = {Path(path).suffix for row in source.rows for path in (row.scan, row.labels) if path}
    for path in walk(source.root):
        is_new = path.relative_to(source.root).as_posix() not in listed
        if is_new and (path.suffix == ".label" or (path.suffix in kinds and is_scan_file(path))):
            raise InputError(
                f"the index in {folder} does not list {path}; run `rpvnet index` again, or give "
                f"{folder / INDEX} itself to use it as it is"
            )


class Indexer:
    """`run` gives the index. It leaves here each id's `counts`, and the `lists` of splits.

    Attributes:
        benchmark: The one whose classes and layout the folder has, if any.
    """

    def __init__(self, root: Path, options: DataOptions, classes: TaxonomySpec = "semantickitti"):
        """The `classes` count if neither the options nor their folder of labels give any."""
        for folder, option in ((root, "--data-root"), (options.labels, "--labels")):
            if folder and not folder.is_dir():
                raise InputError(f"{folder} is not a folder; correct {option}")
        if options.labels and (options.labels / CLASSES).is_file():
            classes = options.labels / CLASSES
        self.root, self.options, self.classes = root, options, options.classes or classes
        self.taxonomy = Taxonomy.load(self.classes)
        self.sensor = stated_fields(options.sensor)
        self.contents = Contents(root, options.layout, options.skip)
        self._laid_out = benchmarks_laid_out(root, self.contents.sources)
        self.benchmark = name if (name := benchmark_with(self.taxonomy)) in self._laid_out else None
        if self.benchmark and options.sensor is None and BENCHMARKS[self.benchmark].sensor:
            self.sensor = stated_fields(BENCHMARKS[self.benchmark].sensor)
        self.counts = IdCounts()
        self.lists: list[str] = []

    def run(self, needs_labels: bool = True, only: str | None = None) -> Source:
        """Read every label, and list the files.

        Args:
            needs_labels: Without it, as for curation, scans that lack them keep their split.
            only: If some scans are stated to be in this split, the others are unused and unread.
        """
        options, own = self.options, self.contents.sources
        stated = self._stated_splits()
        if only and only in stated.values():
            stated = {scan: only if split == only else UNUSED for scan, split in stated.items()}
        files = LabelFiles(own)
        if options.labels:
            files = LabelFiles.find(self._list(own), options.labels)
        used = [scan for scan in own if stated[scan] != UNUSED]
        labels, self.counts = self._join(used, files)
        if needs_labels:
            self._refuse_unpaired([scan for scan in used if scan not in labels], bool(labels))
        if options.labels and options.validate_on_truth:
            labels |= self._join_truth(scan for scan in own if stated[scan] in ("val", "test"))

        usable = [scan for scan in used if scan in labels] or used
        if options.splits is None:
            refuse_doubts({scan: stated[scan] for scan in usable})
        splits = {scan: split or "train" for scan, split in stated.items()}
        training = [scan for scan in usable if splits[scan] == "train"]
        guessed = {scan for scan, row in labels.items() if row.labelled_by == MODEL}
        set_aside = set()
        if options.validate_on_truth and labels.keys() - guessed:  # agreement would hide a gain
            set_aside = {scan for scan in guessed if splits[scan] == "val"}
            splits |= dict.fromkeys(set_aside, UNUSED)
            training = [scan for scan in training if scan not in guessed]
        if "val" not in splits.values() and len(training) > 1:
            splits |= dict.fromkeys(held_out := [*options.hold_out(training)], "val")
            if self.benchmark and held_out:
                message = f"{self.root} lacks the official validation split of {self.benchmark}"
                warn(f"{message}, so other scans are held out")

        rows, real = [], {scan: os.path.realpath(self.root / scan) for scan in used}
        apart = {real[scan] for scan in used if splits[scan] != "train"}
        for scan, split in splits.items():
            row = labels.get(scan, Row(scan))
            if scan in set_aside:
                row = row._replace(note="validation scans that only a model has labelled")
            elif split == UNUSED:
                file = next((file for file in files.files[scan] if file != scan), "")
                row = row._replace(labels=file, note="unlisted scans")
            elif split == "train" and real[scan] in apart:
                row = row._replace(note="links to held-out scans")
            elif not row.labels and split != "test" and needs_labels:
                row = row._replace(note="scans without labels")
            rows.append(row if row.note else row._replace(split=split))
            self.contents.leave_out([*own[scan], *files.files[scan]], "further labels of a scan")
        if needs_labels and not any(row.labelled_by for row in rows):  # ours are numbered rightly
            self.counts.check_numbering(self.classes, options.labels or self.root)
            refuse_class_indices(self.counts.points, self.taxonomy, options.labels or self.root)
        taken = {path for row in rows for path in (row.scan, row.labels)}
        others = self.contents.left_out.items()
        rows += [Row(other_file=file, note=reason) for file, reason in others if file not in taken]
        root, label_root = self.root.resolve(), options.labels and options.labels.resolve()
        about = options.label_field, label_root, self._find_licence(rows, files.licence)
        return Source(root, rows, self.taxonomy, self.sensor, *about)

    def _find_licence(self, rows: Sequence[Row], of_folder: str | None) -> str | None:
        """Join the licences of the models behind the rows' labels, and that of a benchmark.

        A benchmark's classes imply its licence, unless the record says where all labels came from.
        """
        find, used = ResultFinder(), (row for row in rows if row.labels and row.split != UNUSED)
        results = [find(self.root / row.labels) if row.labelled_by else None for row in used]
        is_recorded = all(r and (r.licence or r.command == "curate") for r in results)
        by_classes = None if is_recorded else benchmark_with(self.taxonomy)
        by_layout = (
            name
            for name in self._laid_out
            if self.options.labels or could_label(name, self.counts.points)
        )
        names = self.benchmark, by_classes, None if self.benchmark else next(by_layout, None)
        of_models = [of_folder, *(result.licence for result in results if result)]
        return all_licences([*of_models, *(BENCHMARKS[name].licence for name in names if name)])

    def _stated_splits(self) -> dict[str, str | None]:
        """Read each scan's split from lists and folders. One that cannot be read is refused."""
        scans, stated, source = self.contents.sources, self.options.splits, "--val"
        if stated is None and isinstance(self.classes, str | Path):
            stated, source = ClassFile.load(self.classes, SHIPPED)[0].split, str(self.classes)
        if not stated and self.benchmark:
            stated, source = BENCHMARKS[self.benchmark].split, self.benchmark
        lists, unread = list(lists_of(stated or {}, source, self.root)), []
        known = {each.source for each in lists}.union(
            self.contents.left_out, scans, *scans.values()
        )
        for file in (file for file in self.contents.files if file not in known):
            if (found := lists_in(self.root, file)) is None:
                unread.append(file)
            lists += found or []
        splits = listed_splits(lists, scans)
        if "val" not in splits.values() and not any(each.folders_only for each in lists):
            unlisted = (scan for scan in scans if splits[scan] in (None, UNUSED))
            splits |= {scan: "val" for scan in unlisted if KITTI_VAL in f"/{scan}"}
        for file in unread:  # harmless only if something else states what it may
            wanted = {"val"} if "train" in splits.values() else {"val", *splits_mentioned(file)}
            if wanted - {"", "train", *splits.values()}:
                raise InputError(
                    f"{self.root / file} looks like a split, but cannot be read as one; list the "
                    f"scans in files such as val.txt. {SKIP.format(file)}"
                )
        self.lists = list(dict.fromkeys(each.source for each in lists))
        self.contents.leave_out(unread, "files that look like a split, and cannot be read")
        return splits

    def _list(self, scans: Iterable[str]) -> Source:
        rows = [Row(scan) for scan in scans]
        return Source(self.root, rows, self.taxonomy, self.sensor, self.options.label_field)

    def _join(self, scans: Iterable[str], files: LabelFiles) -> tuple[dict[str, Row], IdCounts]:
        """Return the rows of those `scans` that have labels, and the counts of their ids."""
        source, counts = join_labels(self._list(scans), files)
        for row in (row for row in source.rows if not row.labels):
            self.contents.leave_out((f for f in files.files[row.scan] if f != row.scan), EMPTY)
        return {row.scan: row for row in source.rows if row.labels}, counts

    def _join_truth(self, scans: Iterable[str]) -> dict[str, Row]:
        """Return the rows with their own labels, if those are in the classes of `--labels`."""
        try:
            labelled, counts = self._join(scans, LabelFiles(self.contents.sources))
            counts.check_numbering(self.taxonomy, self.root)
        except InputError:
            return {}
        return labelled

    def _refuse_unpaired(self, unlabelled: list[str], has_labels: bool) -> None:
        """Refuse if no scan has labels, or if an unused label file seems meant for a scan."""
        contents = self.contents
        suspects = contents.left_out_as(UNPAIRED)
        if not has_labels:
            suspects += [file for file in contents.files if not file.lower().endswith(IMAGES)]
        remedy = None if self.options.labels else contents.suggest_layout(unlabelled, suspects)
        if has_labels and not remedy:
            return
        if not has_labels and (empty := contents.left_out_as(EMPTY)):
            remedy = (
                f"No point of {empty[0]} has a class of '{self.taxonomy.name}'; check --classes, "
                "or make the labels again with a lower --min-confidence or other words"
            )
        elif self.options.labels:
            remedy = "Give --labels the folder that `rpvnet segment` or `curate` wrote for them"
        elif not has_labels and (results := contents.left_out_as(PREDICTION)):
            remedy = f"{results[0]} is a model's unedited result; give its folder as --labels"
        elif any(file.lower().endswith(".txt") and "label" in file for file in suspects):
            remedy = f"If the .txt files hold boxes, give their folder as --boxes to {SEGMENT}"
        elif not remedy:
            fields = read_scan(self.root / unlabelled[0], self.sensor.get("columns")).fields
            remedy = (
                "Give `rpvnet index` --scan-files and --label-files. If a scan's own column is the "
                "class, name it in a sensor file, as in `columns: [x, y, z, label]`. For a model's "
                f"labels, run {SEGMENT}"
            )
            if named := [
                name for name in fields[3:] if not name.startswith(("intensity", "column "))
            ]:
                remedy = f"Give `rpvnet index` --label-field, if the class is in {', '.join(named)}"
        cause = "some label files fit no scan" if has_labels else "none of the scans has labels"
        raise InputError(f"{self.root}: {cause}. It holds {contents.describe()}. {remedy}")
