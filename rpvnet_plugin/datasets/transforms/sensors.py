"""Augmentations that make one sensor's scans look like another's.

Beams and columns are told apart by angle, so use these before `RandomPose` tilts or shifts.
"""

from collections.abc import Sequence

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS

from ...geometry.moves import azimuth, elevation
from ...structures.sensor import SensorProfile, SensorSpec
from .geometry import noise
from .sample import Sample, keep, points_of


@TRANSFORMS.register_module()
class RandomBeamDrop(BaseTransform):
    """Keep every n-th beam, with n drawn from `strides`: 4 turns 64 beams into 16.

    Args:
        sensor: By default the data set's. Its beams are taken as evenly spaced.
        drop: The largest share of the remaining beams that is lost at random.
        crop: The most degrees cut from the bottom of the field of view.
    """

    def __init__(
        self,
        sensor: SensorSpec | None = None,
        strides: Sequence[int] = (1, 2, 2, 3, 4),
        drop: float = 0.2,
        crop: float = 10.0,
        prob: float = 0.5,
    ) -> None:
        self.sensor = None if sensor is None else SensorProfile.load(sensor)
        self.strides = strides
        self.drop = drop
        self.crop = crop
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        if np.random.rand() < self.prob:
            sensor = self.sensor or sample["dataset"].sensor
            beams, bottom = sensor.beams, sensor.fov_down
            spacing = (sensor.fov_up - bottom) / max(beams - 1, 1)
            stride = np.random.choice(self.strides)
            kept = np.arange(beams) % stride == np.random.randint(stride)
            kept &= np.random.rand(beams) >= np.random.uniform(0, self.drop)
            kept[: int(np.random.uniform(0, self.crop) / spacing)] = False
            beam = ((elevation(points_of(sample)) - bottom) / spacing + 0.5).astype(np.intp)
            keep(sample, kept.take(beam, mode="clip"))
        return sample


@TRANSFORMS.register_module()
class RandomColumnDrop(BaseTransform):
    """Keep every n-th of the sensor's `columns` firings per turn, with n drawn from `strides`."""

    def __init__(
        self, columns: int = 2048, strides: Sequence[int] = (2, 2, 3, 4), prob: float = 0.3
    ) -> None:
        self.columns = columns
        self.strides = strides
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        if np.random.rand() < self.prob:
            stride = np.random.choice(self.strides)
            kept = np.arange(self.columns) % stride == np.random.randint(stride)
            column = (azimuth(points_of(sample)) + 180) * (self.columns / 360) + 0.5
            keep(sample, kept.take(column.astype(np.intp), mode="wrap"))
        return sample


@TRANSFORMS.register_module()
class RandomIntensity(BaseTransform):
    """Zero the intensities with chance `missing`; else, with chance `prob`, distort them.

    The distortion is `scale * intensity ** gamma + noise`, clipped to 0..1. Scale and gamma are
    drawn log-uniformly, and the noise's standard deviation uniformly up to `std`.
    """

    def __init__(
        self,
        missing: float = 0.15,
        scale: tuple[float, float] = (0.4, 2.0),
        gamma: tuple[float, float] = (0.6, 1.7),
        std: float = 0.05,
        prob: float = 0.5,
    ) -> None:
        self.missing = missing
        self.scale = scale
        self.gamma = gamma
        self.std = std
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        intensity = points_of(sample)[:, 3]
        if np.random.rand() < self.missing:
            intensity[:] = 0
        elif np.random.rand() < self.prob:
            scale, gamma = np.exp(np.random.uniform(*np.log([self.scale, self.gamma]).T)).tolist()
            distorted = scale * np.maximum(intensity, 1e-6) ** gamma
            distorted += noise(len(intensity), np.random.uniform(0, self.std))
            intensity[:] = distorted.clip(0, 1)
        return sample


@TRANSFORMS.register_module()
class MisleadingIntensity(BaseTransform):
    """Replace the intensities by what a fourth column may hold instead, so a model learns to tell.

    They are shuffled, inverted, given another response, or made to follow a coordinate or a class.
    """

    def __init__(self, prob: float = 0.2) -> None:
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        points, uniform = points_of(sample), np.random.uniform
        if uniform() >= self.prob or not len(points):
            return sample
        true, classes = points[:, 3], sample["pts_semantic_mask"]
        distance = np.sqrt(np.einsum("ij,ij->i", points[:, :3], points[:, :3]))
        coordinate = (distance / 50, azimuth(points) / 360 + 0.5, elevation(points) / 40 + 0.7)
        place = (*coordinate, points[:, 2] / 5 + 0.5)[np.random.randint(4)]
        by_class = uniform(0.02, uniform(0.4, 0.9), classes.max() + 1)[classes]
        false = (
            lambda: np.random.permutation(true),
            lambda: np.roll(true, np.random.randint(len(true))),
            lambda: uniform(0.4, 1) - uniform(0.6, 1.5) * true,
            lambda: _random_curve(true),
            lambda: _random_curve(place),
            lambda: (
                true * 2 * _random_curve(place, most_knots=64)
            ),  # a gain for each beam, or shade
            lambda: true * 2.5 * by_class * (0.5 + _random_curve(place)),
            lambda: by_class + noise(len(true), uniform(0, 0.1)),
            lambda: by_class + uniform() * (true - true.mean()),
            lambda: (
                by_class * (1 + noise(len(true), uniform(0, 0.4))) * (0.5 + _random_curve(place))
            ),
        )
        true[:] = (
            false[np.random.randint(len(false))]() + noise(len(true), uniform(0, 0.06))
        ).clip(0, 1)
        return sample


def _random_curve(values: np.ndarray, most_knots: int = 10) -> np.ndarray:
    """Map values from 0..1 into 0..1, along a random broken line."""
    knots = np.random.randint(2, most_knots + 1)
    heights = np.random.uniform(0, np.random.uniform(0.4, 1), knots)
    return np.interp(values, np.linspace(0, 1, knots), heights)
