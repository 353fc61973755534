"""A user's own rig: a folder of scans, a folder for each camera, and one calibration file."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmdet3d.registry import DATASETS

from ..errors import InputError
from ..geometry.transform_tree import rigid
from ..io.calibration.rig_file import CameraCalibration, read_rig
from ..io.images import check_size, image_size, spell_size
from ..structures.sensor import rotation_matrix
from .base import Cameras, Info
from .folder import FolderScans

CALIBRATION = "calibration.yaml"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


@DATASETS.register_module()
class RigScans(FolderScans):
    """`FolderScans` with cameras. An image has its scan's stem, and lies in its camera's folder."""

    def __init__(self, *args: Any, split: str = "all", **kwargs: Any) -> None:
        super().__init__(*args, split=split, **kwargs)  # type: ignore[misc]

    @cached_property
    def calibrations(self) -> dict[str, CameraCalibration]:
        return read_rig(self.root / CALIBRATION)

    def find_scans(self) -> list[Info]:
        scans = super().find_scans()
        seen: dict[str, Path] = {}
        for path in (Path(scan["lidar_path"]) for scan in scans):
            if (first := seen.setdefault(_stem(path), path)) != path:
                raise InputError(
                    f"{first} and {path} have one stem, so they would share images; "
                    "rename one, or curate each log on its own"
                )
        return scans

    def cameras(self, info: Info) -> Cameras:
        """The cameras for the points of `read_points`, which are levelled and lifted."""
        cameras = self.calibrated_cameras(info)
        if not cameras:
            return {}
        sensor = self.sensor_of(info)
        lift = np.array([0, 0, sensor.height - self.sensor.height])
        move = rigid(rotation_matrix(sensor.rotation), lift)
        return {name: (path, camera.after_points(move)) for name, (path, camera) in cameras.items()}

    def calibrated_cameras(self, info: Info) -> Cameras:
        """The cameras for points in the LiDAR's own frame, in metres."""
        cameras = {}
        for name, path in self.images(info).items():
            camera = self.calibrations[name].camera(path.stem)
            size = image_size(path)
            if any(camera.size):
                check_size(path, size, camera)
            elif not camera.fits(size):
                raise InputError(
                    f"{path} is {spell_size(size)}, and the principal point of '{name}' is far "
                    "from its middle; scale the intrinsics if the images were resized, or else "
                    f"give the camera a `size` in {CALIBRATION}"
                )
            cameras[name] = (str(path), replace(camera, size=size))
        return cameras

    def images(self, info: Info) -> dict[str, Path]:
        """The scan's image from each camera that has one."""
        stem = _stem(Path(info["lidar_path"]))
        return {name: paths[stem] for name, paths in self._images.items() if stem in paths}

    @cached_property
    def _images(self) -> dict[str, dict[str, Path]]:
        """By camera and stem. LiDAR-only work never gets here."""
        return {name: self._images_of(name) for name in self.calibrations}

    def _images_of(self, name: str) -> dict[str, Path]:
        folder = self.root / self.calibrations[name].images
        images: dict[str, Path] = {}
        for path in sorted(folder.glob("[!.]*")):
            is_image = path.suffix.lower() in IMAGE_SUFFIXES
            if is_image and (first := images.setdefault(path.stem, path)) != path:
                raise InputError(f"both {first} and {path} are one frame's; move one away")
        if not images:
            raise InputError(
                f"{folder} has no images; "
                f"set `images` of the camera '{name}' in {CALIBRATION} to its folder"
            )
        return images


def _stem(scan: Path) -> str:
    return scan.stem.removesuffix(".pcd")  # nuScenes' .pcd.bin
