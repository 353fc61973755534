"""A sensor's profile from one of its scans. docs/sensors.md lists the steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import InputError
from ..structures import Scan, SensorProfile
from ..structures.scan import FAR, MAX_POINTS, check_size
from ..structures.sensor import METRES, rotation_matrix
from .beams import count_beams, measure_field
from .ground import Plane
from .intensity import estimate_intensity
from .model_frame import to_model_frame
from .mount import LEVEL, ROAD_SLOPE, Mount, estimate_mount
from .sample import MIN_RETURNS, Sample, find_middle, sample_returns, thin_evenly
from .sweep_checks import check_lengths, check_not_degrees, check_origin, is_merged

UNKNOWN_RANGE = 300.0  # metres
LIFT_MARGIN = 100.0  # metres by which levelling can move a return
SAME_FIELD = 2.5  # degrees
BEYOND_FIELD = 5.0  # degrees
OUTLIERS = 0.005  # the largest share of returns that a guessed range may cut off
BODY_REACH = 2.0  # metres from the sensor; passing cars seldom come nearer
BODY_CLEARANCE = 0.4  # metres above the ground
BODY_SHARE = 0.04
STORAGE = {"name", "unit", "columns"}  # fields that say nothing of the sensor itself
OF_MERGED = {*STORAGE, "intensity_scale"}  # those that a merged cloud has too

TOO_FEW = "too few returns to estimate the sensor from; the model's own is assumed"
BODY = (
    f"many returns lie within {BODY_REACH:g} m of the sensor, and are labelled; if they are the "
    "vehicle itself, give `body` or `min_range` in a sensor file"
)


@dataclass(frozen=True)
class Estimate:
    """A whole profile for one scan."""

    sensor: SensorProfile
    notes: tuple[str, ...]  # what was guessed, and what is suspicious
    intensity_notes: tuple[str, ...] = ()  # the subset of `notes` about intensity
    ground: Plane | None = field(default=None, compare=False)  # in the scan's frame, if it shows
    has_few_returns: bool = False  # too few to estimate anything from
    is_mount_assumed: bool = False  # it was neither stated nor measured


def estimate_sensor(
    scan: Scan, stated: Mapping[str, Any], own: SensorProfile, may_be_merged: bool = False
) -> Estimate:
    """Complete the `stated` fields from the scan. `own` is the sensor that the model knows.

    Row order, and rows that are zero or not finite, change nothing. A scan that is no sweep in
    metres around its sensor is refused, unless it `may_be_merged` and is.
    """
    stated = {"unit": scan.unit, **stated}
    metres, sample = METRES[stated["unit"]], _sample(scan, stated)
    if stated.get("merged") and not may_be_merged:
        raise InputError(
            f"{scan.source} is stated to be a merged cloud, and this needs single sweeps; give "
            "another --sensor, or only `segment` it, without --fuse"
        )
    if may_be_merged and decide_merged(scan, stated, sample):
        return _estimate_merged(scan, stated, own)
    check_size(len(scan), scan.source)
    if sample.within_reach + sample.beyond_reach >= MIN_RETURNS:
        check_lengths(scan, sample, metres)
    if len(sample) < MIN_RETURNS:
        scale, _ = estimate_intensity(sample, stated.get("intensity_scale"), own)
        assumed = dict(_hardware_fields(own), height=own.height, intensity_scale=scale)
        return Estimate(_completed(stated, assumed), (*scan.notes, TOO_FEW), has_few_returns=True)

    on_origin = check_origin(scan, sample, described=bool(stated.keys() - STORAGE))
    down, up = measure_field(sample)
    # Beams that point at the sky return nothing, so the upper edge may fall short.
    familiar = abs(down - own.fov_down) < SAME_FIELD and up <= own.fov_up + BEYOND_FIELD
    mount = estimate_mount(sample, stated, own, familiar)
    scale, on_intensity = estimate_intensity(sample, stated.get("intensity_scale"), own)
    if familiar and _is_mounted_like(own, mount) and _stays_within(own.max_range, sample):
        found = _hardware_fields(own)
    else:
        found = dict(name="estimated", fov_up=up, fov_down=down, max_range=UNKNOWN_RANGE)
    found.update(height=mount.height, rotation=mount.rotation, intensity_scale=scale)
    found.update(beams=stated.get("beams") or count_beams(sample))
    sensor = _completed(stated, found)

    notes = (*scan.notes, *on_origin, *mount.notes, *on_intensity)
    notes += (*_field_notes(sensor, down, up), *_body_notes(sensor, sample))
    return Estimate(sensor, notes, on_intensity, mount.ground, is_mount_assumed=mount.is_assumed)


def decide_merged(scan: Scan, stated: Mapping[str, Any], sample: Sample | None = None) -> bool:
    """Return whether the scan is a merged cloud, as that is stated or else as it looks."""
    if "merged" in stated:
        return stated["merged"]
    metres, sample = METRES[stated.get("unit", scan.unit)], sample or _sample(scan, stated)
    return is_merged(scan, sample, metres, described=bool(stated.keys() - OF_MERGED))


def _sample(scan: Scan, stated: Mapping[str, Any]) -> Sample:
    farthest = max(stated.get("max_range", 0), UNKNOWN_RANGE)
    points = scan.points[:: len(scan) // MAX_POINTS + 1]
    return sample_returns(points, farthest, METRES[stated.get("unit", scan.unit)])


def _estimate_merged(scan: Scan, stated: Mapping[str, Any], own: SensorProfile) -> Estimate:
    """A merged cloud has a unit and an intensity scale, and no mount."""
    points, middle = thin_evenly(scan.points, 100_000), find_middle(scan.points)
    metres = METRES[stated["unit"]]
    check_not_degrees(scan, points)
    if metres * abs(middle).max() > 2 * FAR:
        raise InputError(
            f"{scan.source}: 32-bit floats cannot hold these map coordinates, so its shapes are "
            "lost; export it again as LAS, or in 64 bits"
        )
    if len(points):  # the middle itself may be far from any point
        points[:, :3] -= points[abs(points[:, :3] - middle).sum(axis=1).argmin(), :3]
    sample = sample_returns(points, UNKNOWN_RANGE, metres)
    scale, notes = estimate_intensity(sample, stated.get("intensity_scale"), own)
    found = dict(_hardware_fields(own), name="estimated", max_range=1000.0, height=own.height)
    storage = {key: stated[key] for key in stated.keys() & OF_MERGED}
    sensor = _completed(storage, dict(found, intensity_scale=scale, merged=True))
    return Estimate(sensor, (*scan.notes, *notes), notes)


def levelled_sensor(scan: Scan, stated: Mapping[str, Any]) -> SensorProfile:
    """The `sensor` of a model that trains on such scans, once they are level and in metres."""
    starter = SensorProfile.load("semantickitti")
    sensor = estimate_sensor(scan, stated, starter).sensor
    fields = _hardware_fields(sensor)
    if any(sensor.rotation[:2]):
        level = sample_returns(to_model_frame(scan.points, sensor, sensor), UNKNOWN_RANGE)
        if len(level):
            fields["fov_down"], fields["fov_up"] = measure_field(level)
    min_peak = starter.min_peak_intensity
    return SensorProfile(**fields, height=sensor.height, min_peak_intensity=min_peak)


def reach(own: SensorProfile, stated: Mapping[str, Any]) -> float:
    """The greatest range of a levelled return. The scan's sensor decides, and not the model's."""
    return stated.get("max_range", max(UNKNOWN_RANGE, own.max_range)) + LIFT_MARGIN


def _hardware_fields(sensor: SensorProfile) -> dict[str, Any]:
    """The fields that do not depend on the mount. The vehicle's body is never guessed."""
    keys = ("name", "beams", "fov_up", "fov_down", "max_range")
    return {key: getattr(sensor, key) for key in keys}


def _completed(stated: Mapping[str, Any], found: Mapping[str, Any]) -> SensorProfile:
    fields = {**found, **stated}.items()
    return _profile(**{key: tuple(v) if isinstance(v, list) else v for key, v in fields})


_profile = lru_cache(SensorProfile)  # a log repeats its profile, and checking one takes 0.1 ms


def _is_mounted_like(own: SensorProfile, mount: Mount) -> bool:
    return (mount.height, mount.rotation) == (own.height, LEVEL)


def _stays_within(max_range: float, sample: Sample) -> bool:
    return np.count_nonzero(sample.ranges > max_range) <= OUTLIERS * len(sample)


def _field_notes(sensor: SensorProfile, down: float, up: float) -> tuple[str, ...]:
    if up > sensor.fov_up + BEYOND_FIELD or down < sensor.fov_down - BEYOND_FIELD:
        return (f"the returns span {down:g} to {up:g} deg, beyond the sensor's field",)
    return ()


def _body_notes(sensor: SensorProfile, sample: Sample) -> tuple[str, ...]:
    """Near returns may as well be a person, so they are only pointed out."""
    near = sample.xyz.compress(sample.ranges < BODY_REACH, axis=1)
    if sensor.body or sensor.min_range is not None or near.shape[1] < BODY_SHARE * len(sample):
        return ()
    standing = rotation_matrix(sensor.rotation)[2] @ near + sensor.height > BODY_CLEARANCE
    return (BODY,) if np.count_nonzero(standing) >= BODY_SHARE * len(sample) else ()


def is_same_sensor(a: SensorProfile, b: SensorProfile) -> bool:
    """Whether two estimates differ by no more than a change of scene would make them."""
    up_a, up_b = rotation_matrix(a.rotation)[2], rotation_matrix(b.rotation)[2]
    return bool(
        bool(a.merged) == bool(b.merged)
        and max(a.beams, b.beams) <= 1.7 * min(a.beams, b.beams)
        and abs(a.fov_down - b.fov_down) <= SAME_FIELD
        and abs(min(a.fov_up, 12) - min(b.fov_up, 12)) <= 8  # above that, the scene decides
        and abs(a.height - b.height) <= 0.2
        and up_a @ up_b >= math.cos(math.radians(ROAD_SLOPE + 0.5))
        and a.intensity_scale <= 3 * b.intensity_scale
        and b.intensity_scale <= 3 * a.intensity_scale
    )
