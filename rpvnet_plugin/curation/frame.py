"""One scan with its photos, read as curation needs them."""

from dataclasses import dataclass

import numpy as np

from ..datasets.base import Cameras, Info, ScanDataset
from ..datasets.rig import RigScans
from ..geometry.model_frame import level_transform, to_model_frame
from ..geometry.returns import has_return
from ..geometry.sweep import Sweep
from ..structures.sensor import METRES, SensorProfile
from .masks import Photo


@dataclass(frozen=True, eq=False)
class Frame:
    points: np.ndarray  # (N, 4) in metres, around the sensor, with z up
    photos: list[Photo]
    sensor: SensorProfile

    def as_sweep(self, pose: np.ndarray | None, time: float | None) -> Sweep:
        """The scan as a drive's trajectory takes it."""
        points = np.where(has_return(self.points)[:, None], self.points, np.float32(np.nan))
        return Sweep(
            points, level_transform(self.sensor, self.sensor), -self.sensor.height, pose, time
        )


def read_frame(dataset: ScanDataset, info: Info) -> Frame:
    """A rig's scan is projected as it was calibrated, and only then turned upright.

    So its photos, and the masks that are cached under them, do not depend on the sensor's estimate.
    """
    if not isinstance(dataset, RigScans):
        points = dataset.read_points(info)
        return Frame(points, _photos(points, dataset.cameras(info)), dataset.sensor)
    scan = dataset.read_scan(info)
    sensor = dataset.sensor_of(info)
    upright = to_model_frame(scan.points, sensor, sensor)
    metres = METRES[sensor.unit]
    points = scan.points * np.array([metres, metres, metres, 1], np.float32)
    points[~has_return(upright)] = np.nan  # as those on the vehicle's own body
    return Frame(upright, _photos(points, dataset.calibrated_cameras(info)), sensor)


def has_images(dataset: ScanDataset, info: Info) -> bool:
    """Without reading the scan."""
    return bool(dataset.images(info) if isinstance(dataset, RigScans) else dataset.cameras(info))


def _photos(points: np.ndarray, cameras: Cameras) -> list[Photo]:
    return [Photo.of(points, name, path, camera) for name, (path, camera) in cameras.items()]
