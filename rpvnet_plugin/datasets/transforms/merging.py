"""Augmentations that make sweeps look like maps, survey tiles and solid-state sensors' scans.

Merge or fill first, and then thin or rescan. Lengths are metres and angles degrees.
"""

import logging
from pathlib import Path

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS
from mmengine.logging import print_log

from ...errors import InputError
from ...geometry.moves import azimuth, elevation, moved
from ...geometry.transform_tree import inverted
from ..base import ScanDataset
from .mixing import load_other
from .sample import Sample, add, keep, points_of

FIRING = 0.2  # degrees of azimuth within which points lie above one another
PIXEL = 0.2  # degrees; in each, a rescan sees the nearest point
WIDEST_GAP = 1.5  # between beams on the ground
WIDEST_UPRIGHT_GAP = 0.4  # between beams on anything else
FILL_STEP = 0.1  # of gap for each new point


@TRANSFORMS.register_module()
class MergeSweeps(BaseTransform):
    """Add other labelled sweeps of the scan's drive, aligned by their poses.

    They come from the same split. A scan without poses or neighbours stays as it is.

    Args:
        count: The range of the number of sweeps to add.
        reach, seconds: How far from the scan they may have been taken, in space and in time.
    """

    def __init__(
        self, count: tuple[int, int] = (2, 8), reach: float = 20.0, seconds: float = 10.0
    ) -> None:
        self.count = count
        self.reach = reach
        self.seconds = seconds

    def prepare(self, dataset: ScanDataset) -> None:
        """Read each scan's pose and time. A `ScanDataset` calls this when it starts."""
        infos = [dataset.scan_info(index) for index in range(len(dataset))]
        self.indices = {info["lidar_path"]: index for index, info in enumerate(infos)}
        folders = [str(Path(info["lidar_path"]).parent) for info in infos]
        self.drives = np.unique(folders, return_inverse=True)[1]
        self.poses, self.times = np.full((len(infos), 4, 4), np.nan), np.zeros(len(infos))
        for drive in range(self.drives.max() + 1):
            try:
                for index in np.flatnonzero(self.drives == drive):
                    _, self.poses[index], self.times[index] = next(
                        dataset.latest_sweeps(infos[index])
                    )
            except InputError as error:
                print_log(
                    f"MergeSweeps leaves some scans alone: {error}", "current", logging.WARNING
                )

    def transform(self, sample: Sample) -> Sample:
        own, poses = self.indices[sample["lidar_path"]], self.poses
        is_near = np.linalg.norm(poses[:, :3, 3] - poses[own, :3, 3], axis=1) <= self.reach
        is_near &= (self.drives == self.drives[own]) & (
            abs(self.times - self.times[own]) <= self.seconds
        )
        is_near[own] = False
        near = np.flatnonzero(is_near)
        count = np.random.randint(self.count[0], self.count[1] + 1)
        for index in np.random.permutation(near)[:count].tolist():
            other, pose = load_other(sample, index), inverted(poses[own]) @ poses[index]
            if "cast" in sample:
                sample["cast"].show(other, pose)
            points = moved(points_of(other), pose[:3, :3], pose[:3, 3])
            add(sample, points, other["pts_semantic_mask"])
        return sample


@TRANSFORMS.register_module()
class FillBetweenBeams(BaseTransform):
    """Add points between neighbouring beams that meet one surface, so that no rings remain.

    It makes a dense cloud of any single sweep, and needs no poses.
    """

    def transform(self, sample: Sample) -> Sample:
        points, labels = points_of(sample), sample["pts_semantic_mask"]
        taxonomy = sample["dataset"].taxonomy
        order = np.argsort(np.floor(azimuth(points) / FIRING) * 180 + elevation(points))
        points, labels = points.take(order, axis=0), labels[order]
        steps = np.diff(points, axis=0)
        gaps = np.sqrt(np.einsum("ij,ij->i", steps[:, :3], steps[:, :3]))
        on_ground = taxonomy.table(taxonomy.ground)[labels[1:]]
        is_surface = gaps < np.where(on_ground, WIDEST_GAP, WIDEST_UPRIGHT_GAP)
        is_surface &= labels[1:] == labels[:-1]
        rows = np.repeat(np.arange(len(gaps)), (is_surface * gaps / FILL_STEP).astype(np.intp))
        filled = points[rows] + steps[rows] * np.random.rand(len(rows), 1).astype(np.float32)
        # Interpolation smooths, so each new point gets a measured intensity and some noise.
        filled[:, 3:] = points[rows + np.random.randint(2, size=len(rows)), 3:]
        filled[:, :3] += np.random.normal(0, np.random.uniform(0.005, 0.03), (len(rows), 3))
        add(sample, filled, labels[rows])
        return sample


@TRANSFORMS.register_module()
class RandomThinning(BaseTransform):
    """Keep one point in each voxel, as maps do. The voxels' size is drawn from `size`.

    Args:
        max_points: Of more, only so many are kept around a random one, as in a tile of a map.
    """

    def __init__(
        self, size: tuple[float, float] = (0.05, 0.2), max_points: int = 150_000, prob: float = 1.0
    ) -> None:
        self.size = size
        self.max_points = max_points
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        points = points_of(sample)
        if np.random.rand() >= self.prob or not len(points):
            return sample
        size = np.random.uniform(*self.size)
        x, y, z = np.floor(points[:, :3].T / size + np.random.rand(3, 1)).astype(np.int64)
        rows = _first_of_each((x << 42) + (y << 21) + z, np.random.permutation(len(points)))
        if len(rows) > self.max_points:
            x, y = (points[rows, :2] - points[np.random.choice(rows), :2]).T
            rows = rows[np.argpartition(x * x + y * y, self.max_points)[: self.max_points]]
        keep(sample, np.bincount(rows, minlength=len(points)) > 0)
        return sample


@TRANSFORMS.register_module()
class RandomRosette(BaseTransform):
    """Rescan a dense cloud as a solid-state sensor would: along a rosette, in a narrow field.

    Args:
        field: The range of the field's width. Its height is between a quarter and all of that.
        rays: The range of the number of rays.
    """

    def __init__(
        self, field: tuple[float, float] = (60, 130), rays: tuple[int, int] = (20_000, 120_000)
    ) -> None:
        self.field = field
        self.rays = rays

    def transform(self, sample: Sample) -> Sample:
        points, uniform = points_of(sample), np.random.uniform
        # Two prisms that turn opposite ways at unrelated speeds trace the rosette.
        time = np.arange(np.random.randint(*self.rays)) * uniform(0.004, 0.012)
        trace = (np.exp(1j * time) + np.exp(-1j * uniform(0.55, 0.7) * time)) / 4
        trace *= uniform(*self.field)
        aimed = _pixels(trace.real + uniform(0, 360), trace.imag * uniform(0.25, 1))
        pixels = _pixels(azimuth(points), elevation(points))
        rows = np.flatnonzero(np.isin(pixels, aimed))
        rows = _first_of_each(pixels, rows[np.linalg.norm(points[rows, :3], axis=1).argsort()])
        if len(rows):
            keep(sample, np.bincount(rows, minlength=len(points)) > 0)
        return sample


def _pixels(around: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Number the cells of the panorama, for azimuths and elevations in degrees."""
    columns = round(360 / PIXEL)
    column, row = (np.floor(angle / PIXEL).astype(np.intp) for angle in (around, up))
    return row * columns + column % columns


def _first_of_each(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the `rows` that share a key, keep the one that is listed first."""
    import pandas as pd  # slow to import

    return rows[~pd.Series(keys[rows]).duplicated().to_numpy()]
