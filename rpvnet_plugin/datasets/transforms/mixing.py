"""LaserMix and PolarMix: augmentations that mix a scan with another from the same data set.

They split space by angle about the sensor, so use them before `RandomPose`.
"""

from collections.abc import Sequence

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS

from ...errors import InputError
from ...geometry.moves import about_z, azimuth, elevation, moved
from ...structures import Taxonomy
from ...structures.sensor import SensorProfile, SensorSpec
from .loading import LoadScan
from .sample import Sample, add, keep, points_of


def class_table(taxonomy: Taxonomy, names: Sequence[str], flag: str) -> np.ndarray:
    """`Taxonomy.table`, for a transform that needs some classes. By default they have `flag`."""
    if not names or not set(names) <= set(taxonomy.names):
        raise InputError(
            f"cannot augment the classes {list(names)} of '{taxonomy.name}'; give the transform "
            f"names from {', '.join(taxonomy.names)}, or mark some `{flag}: true` in the class file"
        )
    return taxonomy.table(names)


def load_other(sample: Sample, index: int) -> Sample:
    """Load another scan of the sample's data set, with the same columns."""
    dataset = sample["dataset"]
    info = dataset.scan_info(index)
    return LoadScan(**sample.get("loaded", {})).transform({**info, "dataset": dataset})


def other_scan(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The points and classes of a random scan of the sample's data set."""
    other = load_other(sample, np.random.randint(len(sample["dataset"])))
    return points_of(other), other["pts_semantic_mask"]


def swap(sample: Sample, own: np.ndarray, other: Sequence[np.ndarray], theirs: np.ndarray) -> None:
    """Replace the sample's points in mask `own` by the other scan's in mask `theirs`."""
    keep(sample, ~own)
    add(sample, *(values.compress(theirs, axis=0) for values in other))


@TRANSFORMS.register_module()
class SwapBeams(BaseTransform):
    """LaserMix (Kong et al., 2023): take alternate bands of elevation from another scan."""

    def __init__(
        self,
        sensor: SensorSpec | None = None,
        bands: Sequence[int] = (3, 4, 5, 6),
        prob: float = 1.0,
    ) -> None:
        self.sensor = None if sensor is None else SensorProfile.load(sensor)
        self.bands = bands
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        if np.random.rand() < self.prob:
            sensor = self.sensor or sample["dataset"].sensor
            bands, top = int(np.random.choice(self.bands)), sensor.fov_up
            swapped = np.arange(bands) % 2 == np.random.randint(2)

            def inside(points: np.ndarray) -> np.ndarray:
                band = (top - elevation(points)) * (bands / (top - sensor.fov_down))
                return swapped.take(band.astype(np.intp), mode="clip")

            other = other_scan(sample)
            swap(sample, inside(points_of(sample)), other, inside(other[0]))
        return sample


@TRANSFORMS.register_module()
class SwapSector(BaseTransform):
    """PolarMix (Xiao et al., 2022): take a sector from another scan, and paste its objects.

    Args:
        classes: The classes to paste; by default the class file's things that are not `fixed`.
        swap: The chance of swapping a sector `width` degrees wide.
        paste: The chance of pasting the objects `copies` times: once where they stood, and
            then turned about the sensor, each time within its own share of the circle.
    """

    def __init__(
        self,
        classes: Sequence[str] | None = None,
        width: float = 180.0,
        swap: float = 0.5,
        paste: float = 1.0,
        copies: int = 3,
        prob: float = 1.0,
    ) -> None:
        self.classes = classes
        self.width = width
        self.copies = copies
        self.swap = swap
        self.paste = paste
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        if np.random.rand() >= self.prob:
            return sample
        points, classes = other_scan(sample)
        taken = np.zeros(len(points), bool)
        if np.random.rand() < self.swap:
            centre = np.random.uniform(-180, 180)

            def inside(points: np.ndarray) -> np.ndarray:
                apart = np.abs(azimuth(points) - centre)
                return np.minimum(apart, 360 - apart) < self.width / 2

            taken = inside(points)
            swap(sample, inside(points_of(sample)), (points, classes), taken)
        if np.random.rand() < self.paste:
            taxonomy = sample["dataset"].taxonomy
            wanted = class_table(taxonomy, self.classes or taxonomy.movable, "thing")
            rows = np.flatnonzero(wanted[classes])
            fresh = rows[~taken[rows]]  # the sector has brought the rest already
            turns = (np.arange(self.copies - 1) + np.random.rand(self.copies - 1)) / self.copies
            turned = [moved(points[rows], about_z(2 * np.pi * turn)) for turn in turns]
            add(
                sample,
                np.concatenate([points[fresh], *turned]),
                np.concatenate([classes[fresh], *[classes[rows]] * len(turned)]),
            )
        return sample
