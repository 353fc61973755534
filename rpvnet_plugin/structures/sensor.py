"""What a model needs to know about a LiDAR and its mount."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from numbers import Real
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import numpy as np

from ..errors import InputError
from .yaml_file import check_version, read_yaml

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
LIMITS = {
    "beams": (1, 4096, "a whole number"),
    "fov_up": (-90, 90, "degrees"),
    "fov_down": (-90, 90, "degrees"),
    "max_range": (1, 1000, "metres"),
    "height": (-5, 100, "metres"),
    "intensity_scale": (0, math.inf, "a number"),
}


@dataclass(frozen=True)
class SensorProfile:
    """Lengths are metres and angles degrees."""

    name: str
    beams: int
    fov_up: float
    fov_down: float
    max_range: float = 120.0
    height: float = 1.73  # of the scan's origin above the ground
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)  # roll, pitch and yaw, as in ROS
    intensity_scale: float = 1.0  # the stored value that means full intensity; 0 if there is none
    unit: str = "m"  # of the stored coordinates

    def __post_init__(self) -> None:
        _checked(vars(self), f"sensor '{self.name}'")

    @classmethod
    def load(cls, spec: "SensorSpec") -> "SensorProfile":
        """A preset by name, a sensor file, or a mapping of fields. What is unsaid is a default."""
        if isinstance(spec, SensorProfile):
            return spec
        if isinstance(spec, str) and spec in PRESETS:
            return PRESETS[spec]
        stated = stated_fields(spec)
        if missing := [key for key in ("beams", "fov_up", "fov_down") if key not in stated]:
            raise InputError(f"sensor '{stated['name']}': give {', '.join(missing)}, or a preset")
        return cls(**stated)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        roll, pitch, yaw = self.rotation
        intensity = f"intensity 0 to {self.intensity_scale:g}" if self.intensity_scale else None
        return (
            f"{self.name}: {self.beams} beams, {self.fov_down:g} to {self.fov_up:g} deg, "
            f"range {self.max_range:g} m, height {self.height:g} m, "
            f"roll {roll:g}, pitch {pitch:g}, yaw {yaw:g} deg, {intensity or 'no intensity'}"
        )


SensorSpec = SensorProfile | Mapping[str, Any] | str | Path


def rotation_matrix(rotation: tuple[float, float, float]) -> np.ndarray:
    """(3, 3), from the sensor's frame to a level one: roll about x, pitch about y, yaw about z."""
    (sr, sp, sy), (cr, cp, cy) = np.sin(np.radians(rotation)), np.cos(np.radians(rotation))
    roll = np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
    pitch = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
    return np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]]) @ pitch @ roll


def stated_fields(spec: SensorSpec | None) -> dict[str, Any]:
    """The fields that `spec` settles. The others are left to be estimated from the scans."""
    if spec is None:
        return {}
    if isinstance(spec, SensorProfile):
        return spec.to_dict()
    if isinstance(spec, Mapping):
        return {"name": "custom", **_checked(spec, "sensor")}
    if Path(spec).is_file():
        return {"name": Path(spec).stem, **_checked(read_yaml(spec), str(spec))}
    return _preset(spec, f"{spec}: no such file, and")


def _preset(name: object, context: str) -> dict[str, Any]:
    """A unit's preset knows nothing of its mount, and no preset knows how intensity was stored."""
    for key, profile in PRESETS.items():
        if isinstance(name, str) and re.sub("[-_ ]", "", name.lower()) == key.replace("-", ""):
            mount = () if key in UNITS else ("height", "rotation")
            known = ("name", "beams", "fov_up", "fov_down", "max_range", *mount)
            return {field: getattr(profile, field) for field in known}
    raise InputError(f"{context} {brief(name)} is no sensor preset; use {', '.join(PRESETS)}")


def _checked(content: object, source: str) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        raise InputError(f"{source}: expected lines such as `height: 1.8`, not {brief(content)}")
    typed = {re.sub("[- ]", "_", str(key).strip().lower()): content[key] for key in content}
    if len(typed) < len(content):
        raise InputError(f"{source}: a field is given twice, in different spellings; keep one")
    check_version(typed.pop("version", 1), source)
    stated = _preset(typed.pop("preset"), f"{source}:") if "preset" in typed else {}
    stated.update({key: _value(key, value, source) for key, value in typed.items()})
    if stated.get("fov_down", -math.inf) >= stated.get("fov_up", math.inf):
        raise InputError(
            f"{source}: fov_down ({stated['fov_down']:g}) must lie below fov_up "
            f"({stated['fov_up']:g}); angles below the horizon are negative"
        )
    return stated


def _value(key: str, value: Any, source: str) -> Any:
    def within(number: Any, low: float, high: float) -> bool:
        is_number = isinstance(number, Real) and not isinstance(number, bool)
        return is_number and low <= number <= high and abs(number) < 1e30

    if key == "name":
        if isinstance(value, str | Real):
            return str(value)
        wanted = "text"
    elif key == "unit":
        if isinstance(value, str) and value.lower() in METRES:
            return value.lower()
        wanted = f"one of {', '.join(METRES)}"
    elif key == "rotation":
        angles = value if isinstance(value, list | tuple) else ()
        if len(angles) == 3 and all(within(angle, -360, 360) for angle in angles):
            return tuple(map(float, angles))
        wanted = "[roll, pitch, yaw] in degrees"
    elif key in LIMITS:
        low, high, kind = LIMITS[key]
        with suppress(ValueError):
            value = float(value) if isinstance(value, str) else value
        if within(value, low, high) and (key != "beams" or value == int(value)):
            return int(value) if key == "beams" else float(value)
        wanted = f"{kind}, from {low} to {high}"
    else:
        known = ", ".join(field.name for field in fields(SensorProfile))
        raise InputError(f"{source}: unknown field '{key}'; use preset, {known}")
    raise InputError(f"{source}: {key} is {brief(value)}; it must be {wanted}")


# Beams, upper and lower edge of the field, and the range past which a row is no return. That lies
# above the rated range, since bright targets return from farther away.
UNITS = {
    "vlp-16": (16, 15.0, -15.0, 200.0),
    "vlp-32c": (32, 15.0, -25.0, 300.0),
    "hdl-32e": (32, 10.67, -30.67, 200.0),
    "hdl-64e": (64, 2.0, -24.9, 200.0),
    "vls-128": (128, 15.0, -25.0, 300.0),
    **{f"os0-{beams}": (beams, 45.0, -45.0, 200.0) for beams in (32, 64, 128)},
    **{f"os1-{beams}": (beams, 22.5, -22.5, 300.0) for beams in (32, 64, 128)},
    **{f"os2-{beams}": (beams, 11.25, -11.25, 500.0) for beams in (32, 64, 128)},
    "os1-64-gen1": (64, 16.6, -16.6, 200.0),
    "pandar-40p": (40, 15.0, -25.0, 300.0),
    "pandar-64": (64, 15.0, -25.0, 300.0),
    "pandar-xt16": (16, 15.0, -15.0, 200.0),
    "pandar-xt32": (32, 15.0, -16.0, 200.0),
    "pandar-qt": (64, 52.1, -52.1, 100.0),
}
PRESETS = {
    "semantickitti": SensorProfile("semantickitti", 64, 3.0, -25.0, 120.0, 1.73),
    "nuscenes": SensorProfile("nuscenes", 32, 10.67, -30.67, 120.0, 1.84, intensity_scale=255.0),
    **{name: SensorProfile(name, *figures) for name, figures in UNITS.items()},
}
