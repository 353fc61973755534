"""Simulated scans written as nuScenes lays out its own, for the real devkit to load."""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ...errors import InputError
from ...geometry.moves import about_z, moved
from ...geometry.transform_tree import rigid
from ...io.results.output_folder import OutputFolder
from ...structures import Camera, SensorProfile, Taxonomy
from ..nuscenes import CAMERAS, scenes_of
from . import site as o
from .layouts import CAMERA_AXES, claim, pinhole, write_bytes, write_image, write_masks
from .sensors import SimulatedScan, simulate_street

SPLIT_OF = {"v1.0-mini": "mini_trainval", "v1.0-trainval": "trainval", "v1.0-test": "test"}
TABLES = (
    "attribute", "calibrated_sensor", "category", "ego_pose", "instance", "lidarseg", "log", "map",
    "sample", "sample_annotation", "sample_data", "scene", "sensor", "visibility",
)  # fmt: skip
# Each nuScenes category in the street, its class in the challenge, and what it is made from.
CATEGORIES = (
    ("vehicle.car", "car", [o.CAR]),
    ("vehicle.bicycle", "bicycle", [o.BICYCLE, o.BICYCLIST]),
    ("vehicle.motorcycle", "motorcycle", [o.MOTORCYCLE, o.MOTORCYCLIST]),
    ("vehicle.bus.rigid", "bus", [o.BUS]),
    ("vehicle.truck", "truck", [o.TRUCK]),
    ("human.pedestrian.adult", "pedestrian", [o.PERSON]),
    ("flat.driveable_surface", "driveable_surface", [o.ROAD, o.MARKING, o.PARKING]),
    ("flat.sidewalk", "sidewalk", [o.SIDEWALK]),
    ("flat.other", "other_flat", [o.OTHER_GROUND]),
    ("flat.terrain", "terrain", [o.TERRAIN]),
    ("static.manmade", "manmade", [o.BUILDING, o.FENCE, o.POLE, o.SIGN]),
    ("static.vegetation", "vegetation", [o.VEGETATION, o.TRUNK]),
)
HEADINGS = dict(zip(CAMERAS, np.radians([0, -55, -110, 180, 110, 55])))
SPEED = 8.0  # metres a second


def write_nuscenes(
    root: str | Path,
    version: str = "v1.0-mini",
    frames: int = 1,
    columns: int = 1084,
    image_size: tuple[int, int] | None = None,
    streets: int = 10,
    seed: int = 0,
) -> Path:
    """Write `frames` key frames for every official scene of `version`, and return `root`.

    Args:
        image_size: With a width and height, each frame also gets six images, and exact masks
            of the challenge's ids under `root/masks` and `root/instances`.
        streets: The frames cycle through this many different streets.
    """
    if version not in SPLIT_OF:
        raise InputError(f"unknown version {version!r}; choose from {', '.join(SPLIT_OF)}")
    out = claim(Path(root))
    writer = _Writer(out, version, image_size)
    street = cache(lambda i: _as_lidar_top(simulate_street(seed * 10**6 + i, "nuscenes", columns)))
    for number, scene in enumerate(scenes_of(SPLIT_OF[version])):
        writer.add_scene(scene, [street((number * frames + i) % streets) for i in range(frames)])
    for name in TABLES:
        write_bytes(out, f"{version}/{name}.json", json.dumps(writer.tables[name]).encode())
    return Path(root)


def _pose_fields(pose: np.ndarray) -> dict[str, list[float]]:
    rotation = scipy.spatial.transform.Rotation.from_matrix(pose[:3, :3])
    quaternion = np.roll(rotation.as_quat(), 1)
    return dict(rotation=quaternion.tolist(), translation=pose[:3, 3].tolist())


def _as_lidar_top(scan: SimulatedScan) -> SimulatedScan:
    """nuScenes' LiDAR has x to the right and y forward."""
    turn = about_z(np.pi / 2)
    pose = scan.pose @ rigid(turn.T)
    return replace(scan, points=moved(scan.points, turn), pose=pose)


class _Writer:
    def __init__(self, out: OutputFolder, version: str, image_size: tuple[int, int] | None) -> None:
        from nuscenes.utils.color_map import get_colormap

        self.out, self.version, self.image_size = out, version, image_size
        self.size = image_size or (1600, 900)
        self.tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.clock = 1_600_000_000_000_000  # microseconds

        names, taxonomy = list(get_colormap()), Taxonomy.load("nuscenes")
        for index, name in enumerate(names):
            self.add("category", name, name=name, description="", index=index)
        self.category_of, self.challenge_id_of = np.zeros((2, 1 << 16), np.uint8)
        for category, name, raw_ids in CATEGORIES:
            self.category_of[raw_ids] = names.index(category)
            self.challenge_id_of[raw_ids] = taxonomy.raw_ids[taxonomy.names.index(name)][0]

        height = SensorProfile.load("nuscenes").height
        self.mounts = {"LIDAR_TOP": rigid(about_z(-np.pi / 2), np.array([0.94, 0, height]))}
        for name, heading in HEADINGS.items():
            place = about_z(heading) @ (0.5, 0, 0) + (0.94, 0, 1.55)
            self.mounts[name] = rigid(about_z(heading) @ CAMERA_AXES.T, place)
        for name, mount in self.mounts.items():
            modality = "camera" if name in CAMERAS else "lidar"
            lens = pinhole(self.size, 0.79).tolist() if name in CAMERAS else []
            sensor = self.add("sensor", name, channel=name, modality=modality)
            fields = dict(_pose_fields(mount), sensor_token=sensor, camera_intrinsic=lens)
            self.add("calibrated_sensor", name, **fields)

        self.log = self.add("log", "", logfile="simulated", vehicle="", location="simulated")
        filename = "maps/simulated.png"
        self.add("map", "", log_tokens=[self.log], category="semantic_prior", filename=filename)
        write_image(out, filename, np.zeros((8, 8), np.uint8))
        (out.root / "lidarseg" / version).mkdir(parents=True, exist_ok=True)

    def token(self, table: str, key: str) -> str:
        return hashlib.sha256(f"{self.version}/{table}/{key}".encode()).hexdigest()[:32]

    def add(self, table: str, key: str, /, **fields: Any) -> str:
        self.tables[table].append({"token": self.token(table, key), **fields})
        return self.token(table, key)

    def add_scene(self, name: str, scans: list[SimulatedScan]) -> None:
        chain = ["", *(self.token("sample", f"{name}_{i}") for i in range(len(scans))), ""]
        ends = dict(first_sample_token=chain[1], last_sample_token=chain[-2])
        fields = dict(name=name, description="simulated", log_token=self.log, **ends)
        scene = self.add("scene", name, nbr_samples=len(scans), **fields)
        for i, scan in enumerate(scans):
            self.clock += 500_000
            links = dict(prev=chain[i], next=chain[i + 2], scene_token=scene)
            self.add("sample", f"{name}_{i}", timestamp=self.clock, **links)
            self.add_frame(f"{name}_{i}", scan)

    def add_frame(self, key: str, scan: SimulatedScan) -> None:
        token, path, lidar_pose = self.add_record(key, "LIDAR_TOP", "pcd.bin", 0)
        rows = np.column_stack([scan.points * [1, 1, 1, 255], 31 - scan.beams]).astype("<f4")
        rows[:, 3] = rows[:, 3].round()
        write_bytes(self.out, path, rows.tobytes())
        if self.version != "v1.0-test":
            filename = f"lidarseg/{self.version}/{token}_lidarseg.bin"
            self.add("lidarseg", key, token=token, sample_data_token=token, filename=filename)
            write_bytes(self.out, filename, self.category_of[scan.labels & 0xFFFF].tobytes())
        for order, name in enumerate(CAMERAS):
            _, path, pose = self.add_record(key, name, "jpg", 8_000 * order - 44_000)
            if self.image_size:
                lidar_to_camera = np.linalg.solve(pose, lidar_pose)
                camera = Camera(pinhole(self.size, 0.79), lidar_to_camera, self.size)
                image, labels = scan.photograph(camera)
                write_image(self.out, path, image)
                ids = self.challenge_id_of[labels & 0xFFFF]
                write_masks(self.out, path, labels >> 16 << 16 | ids)

    def add_record(
        self, frame: str, channel: str, suffix: str, delay: int
    ) -> tuple[str, str, np.ndarray]:
        """List a sensor's file, taken `delay` microseconds after the sweep by a moving vehicle.

        Returns its token, its path and the sensor's pose in the world.
        """
        key, time, heading = f"{frame}__{channel}", self.clock + delay, about_z(0.6)
        ego = rigid(heading, heading @ (SPEED * (time % 10**8) / 1e6, 300, 0))
        filename = f"samples/{channel}/{self.version}_{key}.{suffix}"
        width, height = self.size if channel in CAMERAS else (0, 0)
        token = self.add(
            "sample_data",
            key,
            sample_token=self.token("sample", frame),
            ego_pose_token=self.add("ego_pose", key, timestamp=time, **_pose_fields(ego)),
            calibrated_sensor_token=self.token("calibrated_sensor", channel),
            **dict(filename=filename, fileformat=suffix[:3], width=width, height=height),
            **dict(timestamp=time, is_key_frame=True, prev="", next=""),
        )
        return token, filename, ego @ self.mounts[channel]
