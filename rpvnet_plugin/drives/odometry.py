"""Poses from the sweeps themselves, by KISS-ICP."""

from importlib.util import find_spec

import numpy as np

from ..errors import InputError

ODOMETRY_POINTS = 40_000  # more do not improve a pose


class Odometry:
    """Starts with a drive's first (N, 4) points and their (4, 4) pose."""

    def __init__(self, points: np.ndarray, pose: np.ndarray) -> None:
        from kiss_icp.config import KISSConfig
        from kiss_icp.kiss_icp import KissICP

        ranges = np.linalg.norm(_thin(points), axis=1)
        extent = np.quantile(ranges, 0.99) if len(ranges) else np.inf
        config = KISSConfig()
        config.data.deskew = False  # the caller has
        config.mapping.voxel_size = float(np.clip(extent / 70, 0.2, 0.7))  # less indoors
        config.registration.max_num_threads = 1  # more would make the sums' order vary
        self._icp, self._start = KissICP(config), pose
        self.locate(points)

    def locate(self, points: np.ndarray, motion: np.ndarray | None = None) -> np.ndarray:
        """Return the next sweep's pose. By default its `motion` is expected to repeat the last."""
        if motion is not None:
            self._icp.last_delta = motion
        self._icp.register_frame(_thin(points), np.empty(0))
        return self._start @ self._icp.last_pose


def check_odometry(drive: object) -> None:
    """Refuse a drive without poses, unless they can be estimated."""
    if find_spec("kiss_icp") is None:
        raise InputError(
            f"{drive} has no poses, and kiss-icp is not installed to estimate them; "
            "give poses, or run: pip install 'rpvnet_plugin[drives]'"
        )


def _thin(points: np.ndarray) -> np.ndarray:
    step = len(points) // ODOMETRY_POINTS | 1  # odd, so that it skips no beam of a range image
    xyz = points[::step, :3].astype(float)
    return xyz[~np.isnan(xyz[:, 0])]
