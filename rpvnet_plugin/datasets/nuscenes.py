"""nuScenes lidarseg in its official layout, read through the devkit."""

import gc
import logging
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from mmdet3d.registry import DATASETS
from mmengine.logging import print_log

from ..errors import InputError
from ..geometry.transform_tree import rigid
from ..io.cache import Arrays, cached_arrays
from ..io.scans.labels import read_labels
from ..structures import Camera, Scan, SensorProfile
from ..structures.benchmarks import BENCHMARKS
from ..structures.taxonomy import TaxonomySpec
from .base import Cameras, Info, Placed, ScanDataset, read_float_rows

COLUMNS = 5  # x, y, z, intensity and ring
FULL_INTENSITY = 255
CAMERAS = (
    "CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_BACK_RIGHT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_FRONT_LEFT",
)  # fmt: skip
VERSIONS = {
    **dict.fromkeys(["train", "val", "trainval"], "v1.0-trainval"),
    **dict.fromkeys(["mini_train", "mini_val", "mini_trainval"], "v1.0-mini"),
    "test": "v1.0-test",
}


def scenes_of(split: str) -> list[str]:
    """The names of an official split's scenes."""
    from nuscenes.utils.splits import create_splits_scenes

    parts = {split.replace("trainval", part) for part in ("train", "val")}
    return sorted(scene for part in parts for scene in create_splits_scenes()[part])


@DATASETS.register_module()
class NuScenesScans(ScanDataset):
    """The key frames under `<data_root>/{v1.0-*,samples,lidarseg,maps}` that are on the disk.

    Args:
        split: "train", "val" or "trainval", each also with the prefix "mini_"; or "test".
            With only v1.0-mini on the disk, the first three stand for their mini forms.
    """

    sensor = SensorProfile.load("nuscenes")
    official = "nuscenes"
    licence = BENCHMARKS[official].licence

    def __init__(
        self,
        data_root: str | Path,
        split: str = "train",
        taxonomy: TaxonomySpec = "nuscenes",
        **kwargs: Any,
    ) -> None:
        if split not in list(VERSIONS):
            raise InputError(f"unknown split {split!r}; choose from {', '.join(VERSIONS)}")
        self.split = split
        super().__init__(data_root, taxonomy, **kwargs)

    @classmethod
    def holds(cls, root: Path) -> bool:
        return any(path.is_dir() for path in root.glob("v1.0-*"))

    def find_scans(self) -> list[Info]:
        self._settle_split()
        index = self._index("nuscenes-index-v1", _key_frames)
        self._challenge_ids = index["challenge_ids"]
        self._views = [index[key] for key in ("images", "intrinsics", "poses", "sizes")]
        self._absent = sorted(set(scenes_of(self.split)) - set(index["scene"]))
        scans = []
        for i in np.flatnonzero(np.isin(index["scene"], scenes_of(self.split))):
            path, labels = self.root / index["lidar"][i], index["labels"][i]
            if not path.is_file():
                self._absent.append(str(index["lidar"][i]))
                continue
            info = dict(name=f"lidarseg/{index['token'][i]}", lidar_path=str(path), row=int(i))
            info["num_pts_feats"] = COLUMNS
            scans.append({**info, "pts_semantic_mask_path": labels and str(self.root / labels)})
        if not scans:
            raise InputError(
                f"{self.root / 'samples/LIDAR_TOP'} has no sweep of split '{self.split}'; "
                "unpack the key-frame archives there"
            )
        return scans

    def _settle_split(self) -> None:
        found = sorted(path.name for path in self.root.glob("v1.0-*") if path.is_dir())
        mini = f"mini_{self.split}"
        if VERSIONS[self.split] not in found and VERSIONS.get(mini) in found:
            self.split = mini
            message = f"{self.root} has no v1.0-trainval, so this is the {mini} split"
            print_log(message, "current", logging.WARNING)
        version = VERSIONS[self.split]
        if version not in found:
            raise InputError(
                f"split '{self.split}' needs {self.root / version}, but the folder has "
                f"{', '.join(found) or 'no v1.0-* tables'}; unpack that version's metadata there"
            )

    def _index(self, name: str, read: Callable[[Any], Arrays]) -> Arrays:
        """Run `read` on the devkit's tables the first time, and reuse its arrays afterwards."""
        version = VERSIONS[self.split]

        def build() -> Arrays:
            index = read(_open_tables(self.root, version))
            gc.collect()  # the devkit's tables are gigabytes, and hold on to each other
            return index

        return cached_arrays(name, sorted((self.root / version).glob("*.json")), version, build)

    def missing(self) -> list[str]:
        return self._absent

    def read_points(self, info: Info) -> np.ndarray:
        return _as_points(read_float_rows(info["lidar_path"], COLUMNS))

    def read_scan(self, info: Info) -> Scan:
        rows = read_float_rows(info["lidar_path"], COLUMNS)
        columns = zip(("x", "y", "z", "intensity", "ring"), (*_as_points(rows).T, rows[:, 4]))
        return Scan.from_fields(dict(columns), info["lidar_path"])

    def latest_sweeps(self, info: Info) -> Iterator[Placed]:
        """The sweeps between key frames count too, so they are 0.05 s apart."""
        sweeps, name = self._sweeps, Path(info["lidar_path"]).relative_to(self.root).as_posix()
        row = sweeps["files"].searchsorted(name.encode())
        while row >= 0:
            if not (path := self.root / sweeps["files"][row].decode()).is_file():
                raise InputError(f"{path} is missing; unpack the archives that hold the sweeps")
            yield dict(lidar_path=str(path)), sweeps["poses"][row], sweeps["times"][row]
            row = sweeps["before"][row]

    @cached_property
    def _sweeps(self) -> Arrays:
        return self._index("nuscenes-sweeps-v1", _all_sweeps)

    def read_own_labels(self, info: Info, num_points: int) -> np.ndarray:
        return self._challenge_ids[read_labels(info["pts_semantic_mask_path"], num_points, width=1)]

    def cameras(self, info: Info) -> Cameras:
        views = [column[info["row"]].tolist() for column in self._views]
        return {
            name: (str(self.root / image), Camera(np.array(matrix), np.array(pose), tuple(size)))
            for name, image, matrix, pose, size in zip(CAMERAS, *views)
            if (self.root / image).is_file()
        }


def _as_points(rows: np.ndarray) -> np.ndarray:
    """(N, 4) with intensity from 0 to 1, from a sweep's (N, 5) rows."""
    return rows[:, :4] / np.array([1, 1, 1, FULL_INTENSITY], "f4")


def _open_tables(root: Path, version: str) -> Any:
    from nuscenes import NuScenes

    print_log(f"Indexing {root / version}; later runs reuse the result", "current")
    try:
        return NuScenes(version, str(root), verbose=False)
    except (AssertionError, FileNotFoundError, ValueError) as error:
        raise InputError(
            f"the nuScenes devkit cannot load {root / version}: {error}. Unpack the whole "
            "metadata archive there, and then the whole lidarseg archive over it."
        ) from None


def _all_sweeps(tables: Any) -> Arrays:
    """A row for each of the LiDAR's sweeps, in the order of their files' names."""
    sweeps = [row for row in tables.sample_data if row["channel"] == "LIDAR_TOP"]
    sweeps.sort(key=lambda sweep: sweep["filename"])
    rows = {sweep["token"]: row for row, sweep in enumerate(sweeps)}
    return dict(
        files=np.array([sweep["filename"].encode() for sweep in sweeps]),
        poses=np.array([_to_world(tables, sweep) for sweep in sweeps]),
        times=np.array([sweep["timestamp"] / 1e6 for sweep in sweeps]),
        before=np.array([rows.get(sweep["prev"], -1) for sweep in sweeps]),
    )


def _key_frames(tables: Any) -> Arrays:
    """A row for each key frame."""
    from nuscenes.eval.lidarseg.utils import LidarsegClassMapper

    label_files = {row["token"]: row["filename"] for row in getattr(tables, "lidarseg", [])}
    challenge_ids = np.zeros(256, np.uint32)
    if label_files:
        mapping = LidarsegClassMapper(tables).fine_idx_2_coarse_idx_mapping
        challenge_ids[list(mapping)] = list(mapping.values())
    rows = []
    for sample in tables.sample:
        lidar = tables.get("sample_data", sample["data"]["LIDAR_TOP"])
        views = [_view(tables, lidar, sample["data"].get(name)) for name in CAMERAS]
        scene = tables.get("scene", sample["scene_token"])["name"]
        files = (lidar["filename"], label_files.get(lidar["token"], ""))
        rows.append((scene, lidar["timestamp"], lidar["token"], *files, *zip(*views)))
    keys = ("scene", "time", "token", "lidar", "labels", "images", "intrinsics", "poses", "sizes")
    columns = zip(*sorted(rows, key=lambda row: row[:3]))
    return dict(zip(keys, map(np.array, columns)), challenge_ids=challenge_ids)


def _view(tables: Any, lidar: dict, token: str | None) -> tuple:
    """A camera's file, intrinsics, pose and size. The vehicle moves between the two sensors'
    timestamps, so the pose goes through the world by way of both ego poses."""
    if token is None:
        return "", np.eye(3), np.eye(4), (0, 0)
    image = tables.get("sample_data", token)
    mount = tables.get("calibrated_sensor", image["calibrated_sensor_token"])
    pose = np.linalg.solve(_to_world(tables, image), _to_world(tables, lidar))
    return image["filename"], mount["camera_intrinsic"], pose, (image["width"], image["height"])


def _to_world(tables: Any, record: dict) -> np.ndarray:
    """The (4, 4) pose of the sensor that made a `sample_data` record."""
    ego = _matrix(tables.get("ego_pose", record["ego_pose_token"]))
    return ego @ _matrix(tables.get("calibrated_sensor", record["calibrated_sensor_token"]))


def _matrix(record: dict) -> np.ndarray:
    xyzw = np.roll(record["rotation"], -1)  # nuScenes puts w first
    return rigid(
        scipy.spatial.transform.Rotation.from_quat(xyzw).as_matrix(), record["translation"]
    )
