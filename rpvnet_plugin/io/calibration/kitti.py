"""KITTI's calibration files: those of its odometry, object and raw data, and KITTI-360's."""

from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry.transform_tree import rigid
from ...structures import Camera
from ...structures.schema import Schema
from ...structures.yaml_file import read_text
from .fields import Pose

RAW_CAMERAS = "calib_cam_to_cam.txt"
RAW_LIDAR = "calib_velo_to_cam.txt"
KITTI_360_CAMERAS = "perspective.txt"
KITTI_360_LIDAR = "calib_cam_to_velo.txt"
ODOMETRY_OR_OBJECT = "the calib.txt of KITTI's data_odometry_calib.zip, or an object frame's"


def read_kitti_camera(path: Path, index: int, size: tuple[int, int] = (0, 0)) -> Camera:
    """The rectified camera of `image_<index>`, from an odometry or an object file.

    These files do not hold the images' `size` (width, height).
    """
    projection = KittiTable(path, ODOMETRY_OR_OBJECT).matrix(f"P{index}", 3, 4)
    return _rectified(projection, read_kitti_rectified_pose(path), size)


def read_kitti_rectified_pose(path: Path) -> np.ndarray:
    """The (4, 4) transform from the LiDAR to rectified camera 0, the frame of KITTI's boxes."""
    table = KittiTable(path, ODOMETRY_OR_OBJECT)
    if table.has("Tr_velo_to_cam"):
        return rigid(table.matrix("R0_rect", 3, 3)) @ table.pose("Tr_velo_to_cam")
    return table.pose("Tr")


def read_kitti_raw_camera(folder: Path, index: int, rectified: bool) -> Camera:
    """The camera of `image_0<index>`, from the folder of one day of the raw recordings."""
    remedy = "the file from that day's calibration archive"
    cameras = KittiTable(folder / RAW_CAMERAS, remedy)
    lidar = KittiTable(folder / RAW_LIDAR, remedy)
    pose = rigid(lidar.matrix("R", 3, 3), lidar.matrix("T", 3))
    name = f"{index:02d}"
    if rectified:
        return _rectified_raw(cameras, name, pose)
    pose = rigid(cameras.matrix(f"R_{name}", 3, 3), cameras.matrix(f"T_{name}", 3)) @ pose
    distortion = tuple(cameras.matrix(f"D_{name}", 5).tolist())
    return Camera(cameras.matrix(f"K_{name}", 3, 3), pose, cameras.size(f"S_{name}"), distortion)


def read_kitti_360_camera(folder: Path, index: int) -> Camera:
    """The rectified camera of `image_0<index>`, from KITTI-360's `calibration` folder."""
    cameras = KittiTable(folder / KITTI_360_CAMERAS, "KITTI-360's own file, and its camera 0 or 1")
    to_lidar = _pose(read_text(folder / KITTI_360_LIDAR), folder / KITTI_360_LIDAR)
    return _rectified_raw(cameras, f"{index:02d}", np.linalg.inv(to_lidar))


def _rectified_raw(cameras: "KittiTable", name: str, pose: np.ndarray) -> Camera:
    """`pose` leads to camera 0 before its rectification."""
    pose = rigid(cameras.matrix("R_rect_00", 3, 3)) @ pose
    return _rectified(cameras.matrix(f"P_rect_{name}", 3, 4), pose, cameras.size(f"S_rect_{name}"))


def _rectified(projection: np.ndarray, pose: np.ndarray, size: tuple[int, int]) -> Camera:
    """`pose` leads to camera 0. The projection's last column is the offset from it, in pixels."""
    intrinsics = projection[:, :3]
    offset = np.linalg.lstsq(intrinsics, projection[:, 3], rcond=None)[0]
    return Camera(intrinsics, rigid(np.eye(3), offset) @ pose, size)


class _Line(Schema):
    pose: Pose


def _pose(numbers: object, source: object) -> np.ndarray:
    return _Line.parse({"pose": numbers}, source).pose


class KittiTable:
    """Lines of `name: numbers`. `remedy` says which file would be the right one."""

    def __init__(self, path: Path, remedy: str) -> None:
        self.path = path
        self.remedy = remedy
        self.lines: dict[str, list[list[str]]] = {}
        for line in read_text(path).splitlines():
            name, _, numbers = line.partition(":")
            self.lines.setdefault(name.strip().lower(), []).append(numbers.split())

    def has(self, name: str) -> bool:
        return name.lower() in self.lines

    def matrix(self, name: str, *shape: int) -> np.ndarray:
        found = self.lines.get(name.lower(), [])
        try:
            (values,) = {tuple(map(float, numbers)) for numbers in found}
            return np.asarray_chkfinite(values).reshape(shape)
        except ValueError:
            raise InputError(
                f"{self.path} needs one line '{name}:' with {np.prod(shape)} numbers, but has "
                f"{found or 'none'}; use {self.remedy}"
            ) from None

    def size(self, name: str) -> tuple[int, int]:
        width, height = self.matrix(name, 2)
        return int(width), int(height)

    def pose(self, name: str) -> np.ndarray:
        is_square = any(len(numbers) == 16 for numbers in self.lines.get(name.lower(), []))
        return _pose(self.matrix(name, 4 if is_square else 3, 4).tolist(), f"{self.path}: {name}")
