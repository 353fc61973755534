"""The `calib.txt` of a KITTI odometry sequence."""

from pathlib import Path

import numpy as np

from ..errors import InputError
from ..structures import Camera


def read_kitti_camera(path: Path, index: int, size: tuple[int, int]) -> Camera:
    """The rectified camera that took the `size` (width, height) pictures in `image_<index>`."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    entries = [line.partition(":")[::2] for line in lines]

    def matrix(key: str) -> np.ndarray:
        found = [text.split() for name, text in entries if name.strip().lower() == key.lower()]
        try:
            (values,) = {tuple(map(float, numbers)) for numbers in found}
            return np.asarray_chkfinite(values).reshape(3, 4)
        except ValueError:
            raise InputError(
                f"{path} needs one line '{key}:' with 12 numbers, but has {found or 'none'}; "
                "use the calib.txt of KITTI's data_odometry_calib.zip"
            ) from None

    projection, pose = matrix(f"P{index}"), np.vstack([matrix("Tr"), [0, 0, 0, 1]])
    intrinsics = projection[:, :3]
    # Tr leads to camera 0. The last column of P is this camera's offset from it, in pixels.
    pose[:3, 3] += np.linalg.solve(intrinsics, projection[:, 3])
    return Camera(intrinsics, pose, size)
