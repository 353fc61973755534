"""A sensor's height and tilt, from the ground. Lengths are metres and angles degrees."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..structures import SensorProfile
from ..structures.sensor import rotation_matrix
from .ground import ON_THE_GROUND, Plane, PlaneSearch
from .sample import Sample

Rotation = tuple[float, float, float]

LEVEL: Rotation = (0.0, 0.0, 0.0)
ROAD_SLOPE = 3.5  # a smaller tilt is taken for the road's slope, and is not levelled
STATED_SLOPE = 4.0  # ground that is tilted by more contradicts a stated rotation
OWN_SLOPE = 5.0  # the same limit, for a scan that otherwise fits the model's own sensor
NEARLY_LEVEL = 10.0
STEEP = 60.0  # a plane tilted by more may well be a wall or a ceiling
SAME_HEIGHT = 0.3
HIGH = 4.0  # few vehicles are taller

# The more a plane would turn a scan, the larger the share of the votes that must lie on it.
LEVEL_SUPPORT, TILTED_SUPPORT, STEEP_SUPPORT = 0.02, 0.1, 0.3
MOST_BESIDE, MOST_BENEATH = 0.5, 0.1  # of the votes on a plane; with more, it only cuts walls
UNEVENNESS = 2.0  # how fast those two limits grow with a plane's support
MOST_OPPOSITE = 0.3  # of the votes on a steep plane; with more on a facing one, both are walls
LEAST_WIDTH = 1.0  # a narrower strip does not settle a tilt
ORIGIN_WIDTH = 3.0  # a beam's own returns lie near a plane through the origin, even in a room
OUTDOORS = 0.02  # the least share of far points

NO_GROUND = (
    "too little ground in view to tell the mount, so the scan is not {}; "
    "give `height` and `rotation` in a sensor file"
)


@dataclass(frozen=True)
class Mount:
    """Where a sensor is, and what is doubtful about that."""

    height: float
    rotation: Rotation
    notes: tuple[str, ...] = ()
    ground: Plane | None = None  # in the scan's frame, if it shows any
    is_assumed: bool = False  # neither stated nor measured


def estimate_mount(
    sample: Sample, stated: Mapping[str, Any], own: SensorProfile, familiar: bool
) -> Mount:
    """Estimate the height and rotation that are not stated, and check those that are.

    `own` is the model's sensor, and `familiar` says that the scan has its field of view.
    """
    default = Mount(stated.get("height", own.height), stated.get("rotation", LEVEL))
    turn = rotation_matrix(default.rotation)
    search = PlaneSearch(turn @ sample.xyz if any(default.rotation) else sample.xyz)
    is_own = default == Mount(own.height, LEVEL) and (familiar or "height" in stated)
    if is_own and (road := _road_at(search, own.height)):
        return Mount(default.height, default.rotation, ground=road)
    ground = _find_ground(search)
    if ground is None:
        if {"height", "rotation"} <= stated.keys():
            return default
        undone = "raised or lowered" if "rotation" in stated else "levelled"
        return Mount(default.height, default.rotation, (NO_GROUND.format(undone),), is_assumed=True)

    unturned = Plane(ground.normal @ turn, ground.offset)
    seen = _mount_over(unturned, own)
    notes = []
    if "rotation" in stated and ground.tilt > STATED_SLOPE:
        notes.append(_wrong_rotation(default.rotation, seen.rotation))
    if "height" in stated and abs(ground.offset - default.height) > SAME_HEIGHT:
        notes.append(_wrong_height(default.height, ground.offset))
    if "rotation" not in stated and ground.tilt > STEEP:
        notes.append("the sensor seems to be on its side or upside down; if not, give its rotation")
    if "height" not in stated and seen.height > HIGH:
        notes.append(f"the ground is {seen.height:.0f} m below the sensor; is the unit metres?")
    height, rotation = stated.get("height", seen.height), stated.get("rotation", seen.rotation)
    return Mount(height, rotation, tuple(notes), unturned)


def _road_at(search: PlaneSearch, height: float) -> Plane | None:
    """The best plane, if it is a road, however uneven, about level and `height` below."""
    plane = search.best(STEEP, height - SAME_HEIGHT, height + SAME_HEIGHT)
    if plane is None or plane.tilt > OWN_SLOPE:
        return None
    evidence = search.evidence(plane)
    return plane if evidence.on > max(TILTED_SUPPORT, evidence.beneath, evidence.beside) else None


def _find_ground(search: PlaneSearch) -> Plane | None:
    """A nearly level floor if there is one, even where a wall or a ceiling has more points."""
    for max_tilt, highest in ((NEARLY_LEVEL, HIGH), (180, math.inf), (STEEP, math.inf)):
        plane = search.best(max_tilt, highest=highest)
        if plane is not None and _is_ground(search, plane):
            return plane
    return None


def _is_ground(search: PlaneSearch, plane: Plane) -> bool:
    evidence = search.evidence(plane)
    # A large plane may be a road that slopes away here and there. A small one must be clean.
    slack = UNEVENNESS * evidence.on**2
    if evidence.beside >= (MOST_BESIDE + slack) * evidence.on:
        return False
    if evidence.beneath >= (MOST_BENEATH + slack) * evidence.on:
        return False
    if plane.tilt <= ROAD_SLOPE:
        return evidence.on > LEVEL_SUPPORT
    if plane.tilt <= STEEP:
        least_width = ORIGIN_WIDTH if abs(plane.offset) < ON_THE_GROUND else LEAST_WIDTH
        return evidence.on > TILTED_SUPPORT and search.width(plane) > least_width
    in_the_open = search.far_share() > OUTDOORS and evidence.opposite < MOST_OPPOSITE * evidence.on
    return evidence.on > STEEP_SUPPORT and plane.offset < HIGH and in_the_open


def _mount_over(ground: Plane, own: SensorProfile) -> Mount:
    """Rounded to 1 degree and 5 cm, so that neither noise nor a format's rounding shows."""
    height = round(ground.offset * 20) / 20
    if abs(ground.offset - own.height) < 0.08:
        height = own.height
    if ground.tilt <= ROAD_SLOPE:
        return Mount(height, LEVEL)
    x, y, z = ground.normal
    roll, pitch = math.degrees(math.atan2(y, z)), math.degrees(math.atan2(-x, math.hypot(y, z)))
    return Mount(height, (180 if round(roll) == -180 else round(roll), round(pitch), 0))


def _wrong_rotation(stated: Rotation, seen: Rotation) -> str:
    roll, pitch, _ = seen
    note = (
        f"the stated rotation is [{', '.join(f'{angle:g}' for angle in stated)}], but the ground "
        f"shows roll {roll:g} and pitch {pitch:g}"
    )
    if np.allclose(np.degrees(stated[:2]), (roll, pitch), atol=STATED_SLOPE):
        return f"{note}; give degrees, not radians"
    return f"{note}; correct it (nose down is a positive pitch), or leave it out"


def _wrong_height(stated: float, seen: float) -> str:
    note = f"the stated height is {stated:g} m, but the ground lies {seen:.1f} m below the origin"
    if abs(stated + seen) < SAME_HEIGHT:
        return f"{note}; height counts up from the ground, so write `height: {-stated:g}`"
    return f"{note}; correct it, or leave it out"
