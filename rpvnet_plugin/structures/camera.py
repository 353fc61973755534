"""A calibrated camera that follows the augmentation of both the points and the image."""

from dataclasses import dataclass, replace

import numpy as np

NEAR = 0.1  # metres; anything closer to the image plane is out of view


@dataclass(frozen=True, eq=False)
class Camera:
    """Pixel (u, v) has its centre at integer coordinates, as in OpenCV."""

    intrinsics: np.ndarray  # (3, 3)
    lidar_to_camera: np.ndarray  # (4, 4)
    size: tuple[int, int]  # width, height

    def project(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(N, 2) pixel coordinates, (N,) depths, and which of the (N, 3) points are in view."""
        local = xyz @ self.lidar_to_camera[:3, :3].T + self.lidar_to_camera[:3, 3]
        depth = local[:, 2]
        plane = local[:, :2] / np.maximum(depth, NEAR)[:, None]
        uv = plane @ self.intrinsics[:2, :2].T + self.intrinsics[:2, 2]
        inside = ((uv >= -0.5) & (uv < np.array(self.size) - 0.5)).all(axis=1)
        return uv, depth, inside & (depth > NEAR)

    def after_points(self, transform: np.ndarray) -> "Camera":
        """The camera for points that were moved by the (4, 4) `transform`."""
        return replace(self, lidar_to_camera=self.lidar_to_camera @ np.linalg.inv(transform))

    def after_image(self, affine: np.ndarray, size: tuple[int, int]) -> "Camera":
        """The camera for an image whose pixels were moved by the (3, 3) `affine`."""
        return replace(self, intrinsics=affine @ self.intrinsics, size=size)
