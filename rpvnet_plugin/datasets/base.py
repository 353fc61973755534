"""What every data set of scans shares. A subclass lists its files and says how to read them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from os.path import normpath, relpath
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from ..errors import InputError
from ..geometry.model_frame import with_channels
from ..io.poses import POSES
from ..io.results.output_folder import CLASSES
from ..io.results.record import Record, ResultFinder
from ..io.scans.labels import read_labels
from ..sources.label_check import IdCounts, agreed_labels, is_empty
from ..sources.label_join import LabelFiles, join_labels
from ..sources.options import UNSTATED, StatedDrive
from ..sources.recording import resolve
from ..sources.table import Row, Source
from ..structures import Camera, Scan, SensorProfile, Taxonomy
from ..structures.licence import all_licences
from ..structures.scan import check_size
from ..structures.taxonomy import TaxonomySpec

Info = dict[str, Any]
Cameras = dict[str, tuple[str, Camera]]
LABELS = "pts_semantic_mask_path"  # the key of a scan's label file, as in mmdet3d
Placed = tuple[Info, Any, Any]  # a sweep, its (4, 4) pose, and its time in seconds
SAMPLED = 100  # scans whose labels are checked before a run


class ScanDataset(BaseDataset):
    """Scans as they lie on the disk: no conversion step, and nothing is written beside them.

    A data set of one's own is a registered subclass, and a class file for `taxonomy`. It defines
    `find_scans` and `read_points`. It overrides `read_own_labels` if its labels are no `.label` or
    `.npy` files, `read_scan` if it has further columns, `cameras` if it has images, and `sensor`
    if that is not SemanticKITTI's.

    Args:
        label_root: Take labels from this folder, which `segment` or `curate` wrote or which holds
            `<name>.label`, and not from the data set.
        every: Keep one scan in this many; 4 is the quarter-data split.
        kwargs: Those of mmengine's `BaseDataset`, such as `test_mode` and `indices`.
    """

    sensor = SensorProfile.load("semantickitti")  # whose beams the augmentations assume
    official: str | None = None  # the shipped classes of a benchmark's own labels
    licence: str | None = None  # of its scans and its own labels

    def __init__(
        self,
        data_root: str | Path,
        taxonomy: TaxonomySpec,
        pipeline: Sequence[dict | Callable] = (),
        label_root: str | Path | None = None,
        every: int = 1,
        **kwargs: Any,
    ) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f"every={every!r} keeps no scans; give a whole number from 1 up")
        self.root = Path(data_root).expanduser()
        self.label_root = None if label_root is None else Path(label_root).expanduser()
        self.taxonomy = Taxonomy.load(taxonomy)
        self.every = every
        self._drives: dict[Path, tuple[list[Placed], dict[str, int]]] = {}  # by folder
        metainfo = dict(
            classes=self.taxonomy.names,
            palette=[*self.taxonomy.colors, (0, 0, 0)],  # the last is for rows without a return
            label2cat=dict(enumerate(self.taxonomy.names)),
            ignore_index=self.taxonomy.ignore_index,
            taxonomy=self.taxonomy.to_dict(),
        )
        kwargs.setdefault("serialize_data", False)  # an entry is a few short strings
        super().__init__(data_root=str(self.root), metainfo=metainfo, pipeline=pipeline, **kwargs)

    @classmethod
    def holds(cls, root: Path) -> bool:
        """Whether `root` has this data set's layout, as far as a glance can tell."""
        return True

    def find_scans(self) -> list[Info]:
        """Each scan's `name`, its `lidar_path` and the would-be `pts_semantic_mask_path`."""
        raise NotImplementedError

    def read_points(self, info: Info) -> np.ndarray:
        """(N, 4) float32: x, y, z in metres with z up, and intensity in 0..1."""
        raise NotImplementedError

    def read_own_labels(self, info: Info, num_points: int) -> np.ndarray:
        """(N,) uint32 raw ids of the taxonomy, with instance ids from bit 16 up."""
        return read_labels(info[LABELS], num_points, width=4)

    def cameras(self, info: Info) -> Cameras:
        """The path and calibration of each image of the scan that is on the disk."""
        return {}

    def missing(self) -> list[str]:
        """List the parts of the official split that are not on the disk."""
        return []

    def read_scan(self, info: Info) -> Scan:
        """The scan with all its columns, and its coordinates as they are stored."""
        return Scan.from_array(self.read_points(info), info["lidar_path"])

    def read_channels(self, info: Info, columns: Sequence[str], sweeps: int = 1) -> np.ndarray:
        """(N, 4+): the points, then `columns`, and then for several `sweeps` an age of zero."""
        points = self.read_points(info)
        channels = self.read_scan(info).channels(columns) if columns else []
        return with_channels(points, channels, sweeps)

    def latest_sweeps(self, info: Info) -> Iterator[Placed]:
        """The scan, and then those before it. A pose leads from `read_points`' frame to the world.

        By default a drive is a folder of scans, with its poses in it or beside it.
        """
        path = Path(info["lidar_path"])
        if path.parent not in self._drives:
            drive = self.resolve_drive(path)
            if not any(row.pose for row in drive.rows):
                raise InputError(
                    f"{path.parent} has no poses to align its sweeps by; put a {POSES} in that "
                    "folder or beside it, or give `rpvnet index` --poses"
                )
            placed = [
                (dict(lidar_path=row.scan), row.pose_matrix(), row.time) for row in drive.rows
            ]
            self._drives[path.parent] = placed, {row.scan: n for n, row in enumerate(drive.rows)}
        placed, places = self._drives[path.parent]
        return reversed(placed[: places[str(path)] + 1])

    def resolve_drive(self, scan: Path, stated: StatedDrive = UNSTATED) -> Source:
        """Give times and poses to all the sweeps of a scan's folder, with labels or without."""
        return resolve(
            self.list_drive(scan), stated, lambda row: self.read_scan(dict(lidar_path=row.scan))
        )

    def list_drive(self, scan: Path) -> Source:
        """List those sweeps, each by its `lidar_path`."""
        return Source(Path(), [Row(str(path)) for path in scan.parent.glob(f"[!.]*{scan.suffix}")])

    def read_labels(self, info: Info, num_points: int) -> np.ndarray:
        """The scan's (N,) raw ids: those in `label_root` if there is one, or else its own."""
        if not self.label_root:
            return self.read_own_labels(info, num_points)
        return agreed_labels([Path(info[LABELS])], self.read_scan(info), self.taxonomy)[0]

    def check_labels(self) -> None:
        """Refuse a model's results as truth, and own labels that do not fit the classes."""
        if self.label_root:  # those were checked when they were joined
            return
        infos = [info for info in map(self.scan_info, range(len(self))) if LABELS in info]
        find = ResultFinder()
        for info in infos:
            if not info.get("labelled_by") and find.is_unedited(Path(info[LABELS])):
                raise InputError(
                    f"{info[LABELS]} is a model's unedited result, and no true label; move it "
                    "away, or give its folder as --labels"
                )
        counts, found = IdCounts(), 0
        for index in np.random.default_rng(0).permutation(len(infos)):
            points = self.read_scan(infos[index]).points
            raw = self.read_labels(infos[index], len(points))
            counts.add(raw, points)
            if (found := found + (not is_empty(raw, self.taxonomy))) == SAMPLED:
                break
        if self.official:
            counts.check_known(self.taxonomy, Taxonomy.load(self.official), self.root)
        if infos and not found:
            raise InputError(
                f"no point of the labels under {self.root} has a class of '{self.taxonomy.name}'; "
                "give --classes the file that numbers them"
            )

    def load_data_list(self) -> list[Info]:
        if not self.root.is_dir():
            raise InputError(f"{self.root} is not a folder; point --data-root at the data set")
        scans = self.find_scans()
        licences = [None if self._is_simulated(scans) else self.licence]
        if self.label_root:
            licences.append(self._join_labels(self.label_root, scans))
        self._metainfo["licence"] = all_licences(licences)
        expected = {scan["name"]: scan.pop(LABELS, None) for scan in scans}
        for scan in scans:
            if (path := expected[scan["name"]]) and Path(path).is_file():
                scan[LABELS] = path
        labelled = [scan for scan in scans if LABELS in scan]
        if not self.loads_labels:
            return scans[:: self.every]
        if not labelled:
            example = next(filter(None, (expected[scan["name"]] for scan in scans)), None)
            remedy = "add the label files, or use --submission for a test split"
            if self.label_root:
                remedy = "give --labels the folder that `rpvnet segment` or `curate` wrote for them"
            raise InputError(
                f"none of the {len(scans)} scans under {self.root} has labels"
                + (f", such as {example}" if example else "")
                + f"; {remedy}"
            )
        if len(labelled) < len(scans):
            left_out = f"{len(scans) - len(labelled)} of {len(scans)} scans under {self.root}"
            print_log(f"{left_out} have no label file and are left out", "current", logging.WARNING)
        return labelled[:: self.every]

    @property
    def loads_labels(self) -> bool:
        return any(getattr(step, "labels", False) for step in steps_of(self.pipeline))

    def _is_simulated(self, scans: list[Info]) -> bool:
        """Whether a benchmark's layout holds only what our simulator wrote."""
        results = Record(self.root).latest().items() if self.official else ()
        simulated = {self.root / name for name, result in results if result.command == "simulate"}
        return all(Path(scan["lidar_path"]) in simulated for scan in scans)

    def _join_labels(self, root: Path, scans: list[Info]) -> str | None:
        """Point the scans at their label files in `root`. Returns the licence of those."""
        infos = {Path(relpath(scan["lidar_path"], self.root)).as_posix(): scan for scan in scans}
        source = Source(
            self.root.resolve(), [Row(s, name=i["name"]) for s, i in infos.items()], self.taxonomy
        )
        files = LabelFiles.find(source, root)
        source, counts = join_labels(source, files, lambda row: self.read_scan(infos[row.scan]))
        if not any(row.labelled_by for row in source.rows):  # ours are numbered rightly
            listed = root / CLASSES
            counts.check_numbering(listed if listed.is_file() else self.taxonomy, root)
        if any(files.files.values()) and not counts.points.any():
            raise InputError(f"no point of the labels under {root} has a class; check --classes")
        for row in source.rows:  # a frame in which the cameras saw nothing is still trained on
            file = row.labels or next(iter(files.files[row.scan]), None)
            path = normpath(source.root / file) if file else root / f"{row.name}.label"
            infos[row.scan][LABELS] = str(path)
        return files.licence

    def full_init(self) -> None:
        if not self._fully_initialized:
            super().full_init()
            # Here, and not on first use, so that loader workers share the result.
            for step in steps_of(self.pipeline):
                if hasattr(step, "prepare"):
                    step.prepare(self)

    def scan_info(self, index: int) -> Info:
        """`get_data_info` without the cameras, so LiDAR-only work opens no calibration."""
        return super().get_data_info(index)

    def get_data_info(self, idx: int) -> Info:
        info = self.scan_info(idx)
        return {**info, "cameras": self.cameras(info)}

    def prepare_data(self, idx: int) -> Any:
        return self.pipeline({**self.scan_info(idx), "dataset": self})


def steps_of(pipeline: Any) -> Iterator[Any]:
    """Every transform of a pipeline, those inside wrappers such as `RandomChoice` included."""
    inner = pipeline if isinstance(pipeline, list) else getattr(pipeline, "transforms", None)
    if inner is None:
        yield pipeline
    else:
        for step in inner if isinstance(inner, list) else [inner]:
            yield from steps_of(step)


def leaf_datasets(dataset: Any) -> Iterator[Any]:
    """The data sets inside any nest of mmengine's repeat and concatenation wrappers."""
    dataset = vars(dataset).get("_dataset", dataset)  # as `num_batch_per_epoch` wraps it
    inner = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])
    if not inner:
        yield dataset
    for part in inner:
        yield from leaf_datasets(part)


def read_float_rows(path: str, columns: int) -> np.ndarray:
    """A headerless file of float32 rows, as both benchmarks store their scans."""
    size = Path(path).stat().st_size
    if size % (4 * columns):
        raise InputError(
            f"{path} has {size} bytes, which is no whole number of {4 * columns}-byte points; "
            "the file is probably cut short, so fetch it again"
        )
    check_size(size // (4 * columns), path)
    return np.fromfile(path, "<f4").reshape(-1, columns)
