"""The data set that reads an index."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmdet3d.registry import DATASETS
from mmengine.logging import print_log

from ..errors import InputError
from ..geometry.model_frame import level_transform, to_model_frame
from ..geometry.sensor_estimate import estimate_sensor
from ..geometry.transform_tree import inverted
from ..geometry.windows import Windows
from ..io.cache import file_versions
from ..io.scans.readers import read_scan
from ..sources.indexer import Indexer
from ..sources.label_check import agreed_labels
from ..sources.options import DataOptions
from ..sources.table import MERGED, IndexPath, Row, Source
from ..structures import Scan
from ..structures.sensor import SensorProfile, SensorSpec
from ..structures.taxonomy import TaxonomySpec
from .base import LABELS, Info, Placed, ScanDataset
from .tiles import hold_folder, write_windows

SPLITS = ("train", "val", "test", "all")


@DATASETS.register_module()
class FolderScans(ScanDataset):
    """The scans that an index lists, brought into the model's frame.

    Args:
        ann_file: The index's `dataset.yaml`, which gives the root, the classes and the sensor.
        split: "train", "val", "test" or "all".
        model_sensor: The model's `sensor`.
        data_root, taxonomy, sensor, label_root, sequences: Without `ann_file`, the folder to index
            now and what is known of it. `sequences` is as a class file's `split`.
    """

    def __init__(
        self,
        data_root: str | Path = "",
        taxonomy: TaxonomySpec | None = None,
        split: str = "train",
        ann_file: str | Path | None = None,
        sensor: SensorSpec | None = None,
        model_sensor: SensorSpec = "semantickitti",
        label_root: str | Path | None = None,
        sequences: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if split not in SPLITS:
            raise InputError(f"unknown split {split!r}; choose from {', '.join(SPLITS)}")
        if ann_file:
            self.index = (
                ann_file.content if isinstance(ann_file, IndexPath) else Source.read(ann_file)
            )
        else:
            root = Path(data_root).expanduser()
            labels = Path(label_root).expanduser() if label_root else None
            options = DataOptions(root, taxonomy, sensor, labels, splits=sequences)
            index = Indexer(root, replace(options, validate_on_truth=False)).run(needs_labels=False)
            self.index = replace(index, root=root)
        self.split = split
        self.source = ann_file or data_root
        self.label_field = self.index.label_field
        self.licence = self.index.licence
        self.sensor = SensorProfile.load(model_sensor)
        self._warned: set[str] = set()  # the kinds of the estimator's notes so far
        self._latest: tuple[object, Scan] | None = None
        self._sensors: dict[str, SensorProfile] = {}  # by the scan's path
        self._sweeps = {self._locate(row.scan): row for row in self.index.rows if row.recording}
        super().__init__(self.index.root, self.index.taxonomy, **kwargs)

    def find_scans(self) -> list[Info]:
        rows = self.index.split(self.split)
        if not rows:
            others = ", ".join(sorted({row.split for row in self.index.split("all")}))
            raise InputError(
                f"{self.source} has no scans for split '{self.split}', only for {others}; add some "
                f"under {self.root / self.split}, or change their `split` in the index"
            )
        scans = []
        for row in rows:
            info = self._files_of(row)
            if lost := [path for path in info.values() if not Path(path).is_file()]:
                raise InputError(
                    f"{self.source} lists {lost[0]}, which is not there; correct the index's "
                    "`root`, or mark that row as unused"
                )
            info.update(name=row.default_name(), labelled_by=row.labelled_by)
            is_cut = row.cloud == MERGED and row.labels and self.loads_labels  # for a network
            scans += self._cut_windows(info) if is_cut else [info]
        return scans

    def _cut_windows(self, tile: Info) -> list[Info]:
        """List a merged cloud's windows. They are cut once, however many data sets read them."""
        stated = {**self.index.sensor, "merged": True}
        key = file_versions([tile["lidar_path"], tile[LABELS]]), stated, self.label_field
        own = self.sensor.height, self.sensor.min_peak_intensity
        folder = Path(hold_folder(repr((key, own, self.taxonomy))).name)
        if not (paths := sorted(folder.iterdir())):
            scan = read_scan(tile["lidar_path"], stated.get("columns"))
            sensor = estimate_sensor(scan, stated, self.sensor, may_be_merged=True).sensor
            raw, _ = agreed_labels([Path(tile[LABELS])], scan, self.taxonomy, self.label_field)
            windows = Windows(scan, sensor, self.sensor)
            paths = list(write_windows(scan, raw, self.taxonomy, windows, folder))
        files = ({"lidar_path": str(path), LABELS: str(path), "is_window": True} for path in paths)
        return [dict(tile, **each, name=f"{tile['name']}/{n}") for n, each in enumerate(files)]

    def list_drive(self, scan: Path) -> Source:
        return replace(self.index, root=Path(), rows=self._folders[scan.parent])

    @cached_property
    def _folders(self) -> dict[Path, list[Row]]:
        """The index's rows by their folder, whatever their split, with `lidar_path` as the scan."""
        folders = defaultdict(list)
        for row in self.index.split("all"):
            path = self._locate(row.scan)
            folders[Path(path).parent].append(row._replace(scan=path))
        return folders

    def latest_sweeps(self, info: Info) -> Iterator[Placed]:
        for sweep, pose, time in super().latest_sweeps(info):
            yield sweep, pose @ inverted(level_transform(self.sensor_of(sweep), self.sensor)), time

    def _files_of(self, row: Row) -> Info:
        paths = {"lidar_path": row.scan, LABELS: row.labels}
        return {key: self._locate(path) for key, path in paths.items() if path}

    def _locate(self, path: str) -> str:
        located = self.index.root / path
        return str(located.resolve() if path.startswith("..") else located)

    def read_scan(self, info: Info) -> Scan:
        """A scan is asked for twice in a row, for its points and its labels, and read once."""
        latest, version = self._latest, file_versions([info["lidar_path"]])
        if latest is None or latest[0] != version:
            scan = read_scan(info["lidar_path"], self._stated_for(info).get("columns"))
            self._latest = latest = version, scan
        return latest[1]

    def sensor_of(self, info: Info) -> SensorProfile:
        """Complete the index's sensor from a scan. Each scan's is estimated only once."""
        if (path := info["lidar_path"]) not in self._sensors:
            estimate = estimate_sensor(self.read_scan(info), self._stated_for(info), self.sensor)
            self._sensors[path] = estimate.sensor
            for note in estimate.notes:
                if (kind := re.sub(r"[-\d.]", "", note)) not in self._warned:
                    self._warned.add(kind)
                    print_log(f"{path}: {note}", "current", logging.WARNING)
        return self._sensors[path]

    def _stated_for(self, info: Info) -> dict[str, Any]:
        return self.index.sensor_of(self._sweeps.get(info["lidar_path"], Row()))

    def read_points(self, info: Info) -> np.ndarray:
        if "is_window" in info:
            return self.read_scan(info).points.copy()
        return to_model_frame(self.read_scan(info).points, self.sensor_of(info), self.sensor)

    def read_own_labels(self, info: Info, num_points: int) -> np.ndarray:
        paths, scan = [Path(info[LABELS])], self.read_scan(info)
        field = None if "is_window" in info else self.label_field
        return agreed_labels(paths, scan, self.taxonomy, field)[0]
