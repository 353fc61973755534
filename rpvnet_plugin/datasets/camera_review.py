"""What a rig's calibration says of each camera, in words, and the refusal of an inverted pose."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..io.images import spell_size
from ..structures import Camera
from ..structures.sensor import rotation_matrix
from .rig import RigScans

LEVEL = 15  # degrees of roll within which a camera's horizon is level
ROLLED = 25  # and beyond which it is not
STEEP = 60  # degrees of pitch beyond which a camera has no horizon to go by
HEADINGS = (
    *("ahead", "ahead and left", "left", "back and left"),
    *("back", "back and right", "right", "ahead and right"),
)


class Attitude(NamedTuple):
    """How a camera is turned against the ground, in degrees."""

    heading: float  # to the left of the level frame's x axis
    pitch: float  # above the horizon
    roll: float

    @classmethod
    def of(cls, to_camera: np.ndarray, to_level: np.ndarray) -> "Attitude":
        """Both are (3, 3) rotations from the LiDAR's frame."""
        right, down, forward = to_camera @ to_level.T
        angles = (
            np.arctan2(forward[1], forward[0]),
            np.arctan2(forward[2], np.hypot(forward[0], forward[1])),
            np.arctan2(-right[2], -down[2]),
        )
        return cls(*np.degrees(angles).tolist())

    def __str__(self) -> str:
        pitch = f"{abs(self.pitch):.0f} deg {'up' if self.pitch > 0 else 'down'}"
        if abs(self.pitch) > STEEP:
            return f"looks {pitch}"
        heading = HEADINGS[round(self.heading / 45) % len(HEADINGS)]
        stance = "upright" if abs(self.roll) <= LEVEL else f"rolled by {abs(self.roll):.0f} deg"
        return f"looks {heading} (yaw {round(self.heading)} deg), {pitch}, {stance}"


def review_cameras(rig: RigScans) -> list[str]:
    """A line on each camera, at the first scan for which it has an image."""
    infos = list(map(rig.scan_info, range(len(rig))))
    lines = []
    for name, calibration in rig.calibrations.items():
        if not (shown := next((info for info in infos if name in rig.images(info)), None)):
            continue
        to_level = rotation_matrix(rig.sensor_of(shown).rotation)
        camera = rig.calibrated_cameras(shown)[name][1]
        turn = camera.lidar_to_camera[:3, :3]
        stated, inverse = Attitude.of(turn, to_level), Attitude.of(turn.T, to_level)
        lines.append(f"Camera {name}: {describe_lens(camera)}; it {stated}.")
        if calibration.pose_confirmed:
            continue
        if is_inverted(stated, inverse):
            raise InputError(
                f"the pose of the camera '{name}' seems inverted: as given, it {stated}, and the "
                f"other way round, it {inverse}. Swap lidar_to_camera and camera_to_lidar in the "
                "calibration file, or add `pose_confirmed: true` if it is mounted so. For a log, "
                "state either in a file for --calibration"
            )
        if max(abs(stated.roll), abs(inverse.roll)) <= LEVEL:
            position = np.linalg.inv(camera.lidar_to_camera)[:3, 3]
            lines.append(
                f"Its pose would be level the other way round too. As given, it lies at "
                f"{position.round(2).tolist()} m from the LiDAR; check that, and the overlays."
            )
    return lines


def is_inverted(stated: Attitude, inverse: Attitude) -> bool:
    """Whether the camera lies on its side or its back, and would be level with the inverse pose."""
    has_horizons = max(abs(stated.pitch), abs(inverse.pitch)) <= STEEP
    return has_horizons and abs(stated.roll) > ROLLED and abs(inverse.roll) <= LEVEL


def describe_lens(camera: Camera) -> str:
    """Its field of view is found by projecting a ray for each degree of its horizon."""
    angles = np.radians(np.arange(-179.5, 180))
    rays = 100 * np.c_[np.sin(angles), np.zeros_like(angles), np.cos(angles)]
    width = replace(camera, lidar_to_camera=np.eye(4)).project(rays)[2].sum()
    pinhole = f"pinhole lens {'with' if any(camera.distortion) else 'without'} distortion"
    lens = "fisheye lens" if camera.fisheye else pinhole
    return f"{spell_size(camera.size)} pixels, {lens}, {width} deg wide"
