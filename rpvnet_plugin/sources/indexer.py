"""From a folder to its index. This is the only place that works out what a user's files are."""

import os
from collections.abc import Callable, Mapping, Sequence
from os.path import commonprefix, relpath
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.cache import Arrays, cached_arrays
from ..io.console import progress, say, warn
from ..io.inputs import walk
from ..io.results.output_folder import CLASSES
from ..io.results.record import Result, ResultFinder
from ..io.scans.readers import is_scan_file, read_scan
from ..structures.benchmarks import BENCHMARKS, benchmark_with
from ..structures.class_file import ClassFile
from ..structures.licence import all_licences
from ..structures.sensor import stated_fields
from ..structures.taxonomy import SHIPPED, Taxonomy, TaxonomySpec
from .contents import PREDICTION, UNPAIRED, Contents
from .label_check import IdCounts, agreed_labels, check_origin, is_empty, refuse_class_indices
from .label_folder import LabelFolder
from .options import DataOptions
from .recognition import benchmarks_laid_out, could_label
from .split_lists import IMAGES, SKIP, listed_splits, lists_in, lists_of
from .splits import UNUSED, refuse_doubts, splits_mentioned
from .summary import describe_classes
from .table import CORRECTED, INDEX, MODEL, Row, Source

EMPTY = "label files in which no point has a class"
KITTI_VAL = "/sequences/08/"
Sources = Mapping[str, list[str]]  # the files that may label each scan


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
        self._checksums: dict[str, str | None] = {}  # of the scans that results were made from
        self._folder_licence: str | None = None  # of `options.labels`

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
        sources = self._sources_under(options.labels) if options.labels else own
        used = [scan for scan in own if stated[scan] != UNUSED]
        labels = self._read({scan: sources[scan] for scan in used}, self.counts)
        if needs_labels:
            self._refuse_unpaired([scan for scan in used if scan not in labels], bool(labels))
        if options.labels and options.validate_on_truth:
            labels |= self._true_labels({s: own[s] for s in own if stated[s] in ("val", "test")})

        usable = [scan for scan in used if scan in labels] or used
        if options.splits is None:
            refuse_doubts({scan: stated[scan] for scan in usable})
        splits = {scan: split or "train" for scan, split in stated.items()}
        training = [scan for scan in usable if splits[scan] == "train"]
        if "val" not in splits.values() and len(training) > 1:
            splits |= dict.fromkeys(held_out := [*options.hold_out(training)], "val")
            if self.benchmark and held_out:
                message = f"{self.root} lacks the official validation split of {self.benchmark}"
                warn(f"{message}, so other scans are held out")

        rows, results, find = [], [], ResultFinder()
        real = {scan: os.path.realpath(self.root / scan) for scan in used}
        apart = {real[scan] for scan in used if splits[scan] != "train"}
        for scan, split in splits.items():
            file, note = labels.get(scan, ""), ""
            if split == UNUSED:
                file, note = next((f for f in sources[scan] if f != scan), ""), "unlisted scans"
            elif split == "train" and real[scan] in apart:
                split, note = UNUSED, "links to held-out scans"
            elif not file and split != "test" and needs_labels:
                split, note = UNUSED, "scans without labels"
            result = find(self.root / file) if file else None
            results += [result] * bool(file and split != UNUSED)
            by = "" if result is None else CORRECTED if result.edited else MODEL
            rows.append(Row(scan, file, split, by, note=note))
            self.contents.leave_out([*own[scan], *sources[scan]], "further labels of a scan")
        if needs_labels and not any(row.labelled_by for row in rows):  # ours are numbered rightly
            self.counts.check_numbering(self.classes, options.labels or self.root)
            refuse_class_indices(self.counts.points, self.taxonomy, options.labels or self.root)
        taken = {path for row in rows for path in (row.scan, row.labels)}
        others = self.contents.left_out.items()
        rows += [Row(other_file=file, note=reason) for file, reason in others if file not in taken]
        root, label_root = self.root.resolve(), options.labels and options.labels.resolve()
        about = options.label_field, label_root, self._licence(results)
        return Source(root, rows, self.taxonomy, self.sensor, *about)

    def _licence(self, results: Sequence[Result | None]) -> str | None:
        """That of the models behind the label files' `results`, and that of a benchmark.

        A benchmark's classes imply its licence, unless the record says where all labels came from.
        """
        is_recorded = all(r and (r.licence or r.command == "curate") for r in results)
        by_classes = None if is_recorded else benchmark_with(self.taxonomy)
        by_layout = (
            name
            for name in self._laid_out
            if self.options.labels or could_label(name, self.counts.points)
        )
        names = self.benchmark, by_classes, None if self.benchmark else next(by_layout, None)
        of_models = [self._folder_licence, *(result.licence for result in results if result)]
        return all_licences([*of_models, *(BENCHMARKS[name].licence for name in names if name)])

    def _stated_splits(self) -> dict[str, str | None]:
        """What lists and folders say of each scan. A split that cannot be read is refused."""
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

    def _sources_under(self, label_root: Path) -> Sources:
        root, scans = self.root.resolve(), self.contents.sources
        folder = LabelFolder(label_root.resolve(), [root / scan for scan in scans], self.taxonomy)
        self._folder_licence = folder.licence
        # A folder of the user's own making may mirror the scans below their common folder.
        common = len(commonprefix([scan.split("/")[:-1] for scan in scans]))
        sources = {}
        for scan in scans:
            stem = scan.rpartition(".")[0]
            names = [stem, stem.split("/", common)[-1]]
            files, self._checksums[scan] = folder.find(root / scan, Path(scan), names)
            sources[scan] = [Path(relpath(file, root)).as_posix() for file in files]
        return sources

    def _read(self, sources: Sources, counts: IdCounts) -> dict[str, str]:
        """Check every label now, and not hours into a run. Gives each labelled scan's file."""
        columns, field = self.sensor.get("columns"), self.options.label_field
        todo = [(scan, files) for scan, files in sources.items() if files]
        if not columns:  # only they can give a .bin a field of labels
            todo = [(scan, files) for scan, files in todo if files != [scan] or scan[-4:] != ".bin"]

        def read_all() -> Arrays:
            total, chosen = IdCounts(), np.full(len(todo), -1)
            for number, (name, files) in enumerate(progress(todo, "Reading labels")):
                scan, paths = read_scan(self.root / name, columns), [self.root / f for f in files]
                check_origin(scan, self._checksums.get(name), paths[0])
                raw, path = agreed_labels(paths, scan, self.taxonomy, field)
                if path and not is_empty(raw, self.taxonomy):
                    chosen[number] = paths.index(path)
                    total.add(raw, scan.points)
            return dict(counts=total.points, chosen=chosen)

        paths = [self.root / file for scan, files in todo for file in (scan, *files)]
        key = (todo, self.taxonomy, columns, field, self._checksums)
        found = cached_arrays("labels-read-v1", paths, key, read_all)
        counts.points += found["counts"]
        labels = {scan: files[n] for (scan, files), n in zip(todo, found["chosen"]) if n >= 0}
        for scan, files in todo:
            self.contents.leave_out((f for f in files if scan not in labels and f != scan), EMPTY)
        return labels

    def _true_labels(self, sources: Sources) -> dict[str, str]:
        """The scans' own labels, if they are in the classes of `--labels`."""
        try:
            labels = self._read(sources, counts := IdCounts())
            counts.check_numbering(self.taxonomy, self.root)
        except InputError:
            return {}
        return labels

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
        elif not remedy:
            fields = read_scan(self.root / unlabelled[0], self.sensor.get("columns")).fields
            remedy = (
                "Give `rpvnet index` --scan-files and --label-files. If a scan's own column is the "
                "class, name it in a sensor file, as in `columns: [x, y, z, label]`"
            )
            if named := [
                name for name in fields[3:] if not name.startswith(("intensity", "column "))
            ]:
                remedy = f"Give `rpvnet index` --label-field, if the class is in {', '.join(named)}"
        cause = "some label files fit no scan" if has_labels else "none of the scans has labels"
        raise InputError(f"{self.root}: {cause}. It holds {contents.describe()}. {remedy}")
