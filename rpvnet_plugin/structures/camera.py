"""A calibrated camera that follows the augmentation of both the points and the image."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from ..errors import InputError

NEAR = 0.1  # metres; anything closer to the image plane is out of view


@dataclass(frozen=True, eq=False)
class Camera:
    """Pixel (u, v) has its centre at integer coordinates, as in OpenCV."""

    intrinsics: np.ndarray  # (3, 3)
    lidar_to_camera: np.ndarray  # (4, 4)
    size: tuple[int, int]  # width, height
    distortion: tuple[float, ...] = ()  # OpenCV's k1, k2, p1, p2[, k3[, k4, k5, k6]]

    def __post_init__(self) -> None:
        if len(self.distortion) not in (0, 4, 5, 8):
            raise InputError(
                f"a lens has {len(self.distortion)} distortion coefficients; give OpenCV's "
                "k1, k2, p1, p2[, k3[, k4, k5, k6]], or none for a rectified image"
            )

    def project(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(N, 2) pixel coordinates, (N,) depths, and which of the (N, 3) points are in view."""
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            local = xyz @ self.lidar_to_camera[:3, :3].T + self.lidar_to_camera[:3, 3]
            depth = local[:, 2]
            plane = local[:, :2] / np.maximum(depth, NEAR)[:, None]
            seen = depth > NEAR
            if any(self.distortion):
                plane, unfolded = self._through_lens(plane)
                seen &= unfolded
            uv = plane @ self.intrinsics[:2, :2].T + self.intrinsics[:2, 2]
        (u, v), (width, height) = uv.T, self.size
        return uv, depth, seen & (u >= -0.5) & (u < width - 0.5) & (v >= -0.5) & (v < height - 0.5)

    def _through_lens(self, plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Distorted image-plane coordinates, and where the lens model holds.

        Past the radius at which it stops growing, the polynomial folds points that are far
        outside the view back into the image.
        """
        k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(self.distortion, (0, 8 - len(self.distortion)))
        above, below = Polynomial([1, k1, k2, k3]), Polynomial([1, k4, k5, k6])
        x, y = plane.T
        r2 = x * x + y * y
        radial = above(r2) / below(r2)
        bent_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        bent_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)

        # The numerator of d(r * radial) / dr, as a polynomial in r².
        slope = above * below + Polynomial([0, 2]) * (above.deriv() * below - above * below.deriv())
        turns = np.concatenate([slope.trim().roots(), below.trim().roots()])
        fold = turns.real[(turns.imag == 0) & (turns.real > 0)].min(initial=np.inf)
        # The tangential terms fold too, once they outweigh the radial one.
        holds = (r2 < fold) & (36 * (p1 * p1 + p2 * p2) * r2 < radial * radial)
        return np.stack([bent_x, bent_y], axis=1), holds

    def after_points(self, transform: np.ndarray) -> "Camera":
        """The camera for points that were moved by the (4, 4) `transform`."""
        return replace(self, lidar_to_camera=self.lidar_to_camera @ np.linalg.inv(transform))

    def after_image(self, affine: np.ndarray, size: tuple[int, int]) -> "Camera":
        """The camera for an image whose pixels were moved by the (3, 3) `affine`."""
        return replace(self, intrinsics=affine @ self.intrinsics, size=size)
