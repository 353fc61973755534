"""A spinning LiDAR and a camera in the simulated street."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ...geometry.sweep import PERIOD
from ...geometry.transform_tree import rigid
from ...structures import Camera, SensorProfile, Taxonomy
from ...structures.sensor import SensorSpec, rotation_matrix
from .scene import Scene
from .street import SPEED, build_street, start_some_cars

REACH = 80.0  # metres; as in KITTI, nothing farther returns
SKY = (170, 205, 240)
# The HDL-64E's upper 32 lasers are a third of a degree apart, and its lower 32 half a degree.
HDL_64E = np.concatenate([2.5 - np.arange(32) / 3, -8.4 - np.arange(32) / 2])


@dataclass(frozen=True, eq=False)
class SimulatedScan:
    points: np.ndarray  # (N, 4) float32: x, y, z in metres in the sensor's frame; intensity 0..1
    labels: np.ndarray  # (N,) uint32: SemanticKITTI raw ids, with instances from bit 16 up
    beams: np.ndarray  # (N,): the index of each point's beam, from the top
    scene: Scene
    pose: np.ndarray  # (4, 4): from the sensor's frame to the scene's

    def photograph(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """What a camera sees: an (H, W, 3) RGB image and its exact (H, W) labels.

        The labels are spelt like the points', with 0 for the sky.
        """
        width, height = camera.size
        pose = self.pose @ np.linalg.inv(camera.lidar_to_camera)
        rays = _pixel_rays(camera) @ pose[:3, :3].T
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        distance, shape = self.scene.cast(pose[:3, 3], rays, 2 * REACH)
        labels = np.where(shape >= 0, self.scene.label[shape], np.uint32(0))
        taxonomy = Taxonomy.load("semantickitti")
        colors = np.array([*taxonomy.colors, SKY])[taxonomy.to_classes(labels)]
        colors = colors * (0.6 + self.scene.reflectance[shape, None])
        haze = distance[:, None] / (2 * REACH)
        image = ((1 - haze) * colors + haze * SKY).clip(0, 255).astype(np.uint8)
        return image.reshape(height, width, 3), labels.reshape(height, width)


def _pixel_rays(camera: Camera) -> np.ndarray:
    """(H * W, 3) directions in the camera's axes. OpenCV undoes the lens, up to 90° off axis."""
    width, height = camera.size
    v, u = np.mgrid[:height, :width].reshape(2, -1)
    if not camera.distortion:
        return np.stack([u, v, np.ones_like(u)], axis=1) @ np.linalg.inv(camera.intrinsics).T
    undistort: Any = cv2.fisheye.undistortPoints if camera.fisheye else cv2.undistortPoints
    pixels = np.stack([u, v], axis=1)[:, None].astype(float)
    plane = undistort(pixels, camera.intrinsics, np.array(camera.distortion))[:, 0]
    return np.column_stack([plane, np.ones(len(plane))])


def simulate_street(
    seed: int = 0,
    sensor: SensorSpec = "semantickitti",
    columns: int = 2048,
    elevations: Sequence[float] | np.ndarray | None = None,
) -> SimulatedScan:
    """One turn of a LiDAR in the street that `seed` picks, whatever the sensor.

    The beams spread evenly over the sensor's field of view, unless `elevations` lists their
    angles in degrees. The default sensor has the HDL-64E's two blocks of lasers.
    """
    profile = SensorProfile.load(sensor)
    rng = np.random.default_rng(seed)
    scene = build_street(rng)
    pose = np.eye(4)
    pose[:3, :3] = rotation_matrix(tuple(profile.rotation + rng.normal(0, (0.4, 0.3, 2))))
    pose[2, 3] = profile.height
    return scan_scene(scene, pose, profile, columns, rng, elevations)


def simulate_drive(
    seed: int, sweeps: int, sensor: SensorSpec, columns: int
) -> Iterator[SimulatedScan]:
    """A short drive among moving and parked cars. At its last sweep, all stand as in any street."""
    profile = SensorProfile.load(sensor)
    rng = np.random.default_rng(seed)
    scene = build_street(rng)
    start_some_cars(scene, rng)
    speed, turning = rng.uniform(0, SPEED), rng.normal(0, 10)  # metres and degrees a second
    for seconds in PERIOD * np.arange(1 - sweeps, 1):
        place = np.array([speed * seconds, 0, profile.height])
        turn = rotation_matrix((0, 0, turning * seconds)) @ rotation_matrix(profile.rotation)
        yield scan_scene(scene.after(seconds), rigid(turn, place), profile, columns, rng)


def scan_scene(
    scene: Scene,
    pose: np.ndarray,
    profile: SensorProfile,
    columns: int,
    rng: np.random.Generator,
    elevations: Sequence[float] | np.ndarray | None = None,
) -> SimulatedScan:
    """One instant's turn of a LiDAR whose (4, 4) `pose` leads from its frame to the scene's."""
    if elevations is None:
        even = np.linspace(profile.fov_up, profile.fov_down, profile.beams)
        elevations = HDL_64E if profile == SensorProfile.load("semantickitti") else even
    beam, column = np.mgrid[: len(elevations), :columns].reshape(2, -1)
    up, around = np.radians(elevations)[beam], 2 * np.pi * column / columns
    rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], axis=1)
    distance, shape = scene.cast(pose[:3, 3], rays @ pose[:3, :3].T, min(profile.max_range, REACH))

    # Far returns are faint, and the faintest are lost. Each laser has its own gain.
    fading = np.interp(distance, (18, 45), (1, 0.45))
    gain = rng.normal(1, 0.1, len(elevations))[beam]
    intensity = scene.reflectance[shape] * fading * gain + rng.normal(0, 0.06, len(rays))
    lost = scene.dropout[shape] + np.interp(distance, (35, REACH), (0.02, 0.5))
    returned = (shape >= 0) & (rng.random(len(rays)) >= lost)
    xyz = rays * (distance + rng.normal(0, 0.012, len(rays)))[:, None]
    points = np.column_stack([xyz, intensity.clip(0, 0.99).round(2)]).astype(np.float32)
    return SimulatedScan(
        points[returned], scene.label[shape[returned]], beam[returned], scene, pose
    )
