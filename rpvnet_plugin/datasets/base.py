"""What every data set of scans shares. A subclass lists its files and says how to read them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from ..errors import InputError
from ..io.labels import read_labels
from ..structures import Camera, SensorProfile, Taxonomy
from ..structures.scan import check_size
from ..structures.taxonomy import TaxonomySpec

Info = dict[str, Any]
Cameras = dict[str, tuple[str, Camera]]


class ScanDataset(BaseDataset):
    """Scans as they lie on the disk: no conversion step, and nothing is written beside them.

    Args:
        label_root: Take labels from `<label_root>/<name>.label`, not from the data set.
        every: Keep one scan in this many; 4 is the quarter-data split.
        kwargs: Those of mmengine's `BaseDataset`, such as `test_mode` and `indices`.
    """

    sensor = SensorProfile.load("semantickitti")  # whose beams the augmentations assume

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
        if not self.root.is_dir():
            raise InputError(f"{self.root} is not a folder; point --data-root at the data set")
        self.label_root = None if label_root is None else Path(label_root).expanduser()
        self.taxonomy = Taxonomy.load(taxonomy)
        self.every = every
        metainfo = dict(
            classes=self.taxonomy.names,
            palette=self.taxonomy.colors,
            label2cat=dict(enumerate(self.taxonomy.names)),
            ignore_index=self.taxonomy.ignore_index,
            taxonomy=self.taxonomy.to_dict(),
        )
        kwargs.setdefault("serialize_data", False)  # an entry is three short strings
        super().__init__(data_root=str(self.root), metainfo=metainfo, pipeline=pipeline, **kwargs)

    def find_scans(self) -> list[Info]:
        """`name`, `lidar_path` and the would-be `pts_semantic_mask_path` of each scan."""
        raise NotImplementedError

    def read_points(self, info: Info) -> np.ndarray:
        """(N, 4) float32: x, y, z in metres and intensity in 0..1."""
        raise NotImplementedError

    def read_labels(self, info: Info, num_points: int) -> np.ndarray:
        """(N,) uint32 raw ids of the taxonomy, with instance ids from bit 16 up."""
        return read_labels(info["pts_semantic_mask_path"], num_points)

    def cameras(self, info: Info) -> Cameras:
        """The path and calibration of each image of the scan that is on the disk."""
        return {}

    def missing(self) -> list[str]:
        """What the disk lacks of the official split, where there is one."""
        return []

    def load_data_list(self) -> list[Info]:
        scans = self.find_scans()
        wanted = [
            str(self.label_root / f"{scan['name']}.label")
            if self.label_root
            else scan.get("pts_semantic_mask_path")
            for scan in scans
        ]
        for scan, path in zip(scans, wanted):
            scan.pop("pts_semantic_mask_path", None)
            if path and Path(path).is_file():
                scan["pts_semantic_mask_path"] = path
        if not any(getattr(step, "labels", False) for step in steps_of(self.pipeline)):
            return scans[:: self.every]

        labelled = [scan for scan in scans if "pts_semantic_mask_path" in scan]
        if not labelled:
            example = next(filter(None, wanted), None)
            raise InputError(
                f"none of the {len(scans)} scans under {self.root} has labels"
                + (f", such as {example}" if example else "")
                + "; add the label files, or use --submission for a test split"
            )
        if len(labelled) < len(scans):
            left_out = f"{len(scans) - len(labelled)} of {len(scans)} scans under {self.root}"
            print_log(f"{left_out} have no label file and are left out", "current", logging.WARNING)
        return labelled[:: self.every]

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
