"""What a model needs to know about a LiDAR and its mount."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from ..errors import InputError
from .columns import has_xyz
from .record_layout import TYPES, column_entry, column_names
from .scan import MAX_COLUMNS
from .schema import FileSchema, Number, Whole, brief
from .sensor_presets import PRESETS, TRAINING_INTENSITY

ESTIMATE = "estimate"  # as a sensor: state nothing, whatever the weights or an index remember
METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
REQUIRED = ("beams", "fov_up", "fov_down")
ESTIMATED = ("height", "rotation", "intensity_scale")  # their defaults are right for few sensors

Angle = Annotated[Number, Field(ge=-360, le=360)]
Length = Annotated[Number, Field(ge=-100, le=100)]
Box = tuple[float, float, float, float, float, float]


def _between(low: float, high: float, kind: str) -> Any:
    return Field(None, ge=low, le=high, description=f"it must be {kind}, from {low:g} to {high:g}")


class SensorFile(FileSchema):
    """The fields that a sensor file or a mapping may state. `SensorProfile` explains them."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    synonyms = {"dimmest": "min_peak_intensity"}

    preset: str | None = Field(None, description="it must be a preset's name")
    name: str | None = Field(None, description="it must be text")
    beams: Whole | None = _between(1, 4096, "a whole number")
    fov_up: Number | None = _between(-90, 90, "degrees")
    fov_down: Number | None = _between(-90, 90, "degrees")
    max_range: Number | None = _between(1, 1000, "metres")
    height: Number | None = _between(-5, 100, "metres")
    rotation: tuple[Angle, Angle, Angle] | None = Field(
        None, description="it must be [roll, pitch, yaw] in degrees"
    )
    intensity_scale: Number | None = _between(0, 1e30, "a number")
    unit: str | None = Field(
        None,
        pattern=f"(?i)^({'|'.join(METRES)})$",
        description=f"it must be one of {', '.join(METRES)}",
    )
    min_range: Number | None = _between(0, 100, "metres")
    body: tuple[Length, Length, Length, Length, Length, Length] | None = Field(
        None, description="it must be [x_min, y_min, z_min, x_max, y_max, z_max] in metres"
    )
    columns: tuple[Annotated[str, BeforeValidator(column_entry)], ...] | None = Field(
        None,
        max_length=MAX_COLUMNS,
        description=f"it must list up to {MAX_COLUMNS} names, such as [x, y, z, intensity, ring]. "
        f"A packed field is written `ring: uint16` or `x: uint16 * 0.005 - 100`, "
        f"with one of {', '.join(TYPES)}",
    )
    min_peak_intensity: Number | None = _between(0.001, 1, "a share of full intensity")
    merged: bool | None = Field(None, description="write true or false")
    knows_merged: bool | None = Field(None, description="write true or false")

    @field_validator("preset")
    @classmethod
    def _known_preset(cls, name: str | None) -> str | None:
        if name is not None and _preset_key(name) is None:
            raise ValueError(_no_preset(name))
        return name and _preset_key(name)

    @field_validator("unit")
    @classmethod
    def _lower_case(cls, unit: str | None) -> str | None:
        return unit and unit.lower()

    @model_validator(mode="after")
    def _consistent(self) -> "SensorFile":
        stated = self.stated()
        if stated.get("fov_down", -np.inf) >= stated.get("fov_up", np.inf):
            raise ValueError(
                f"fov_down ({stated['fov_down']:g}) must lie below fov_up "
                f"({stated['fov_up']:g}); angles below the horizon are negative"
            )
        if stated.get("min_range", 0) >= stated.get("max_range", np.inf):
            raise ValueError(f"min_range ({self.min_range:g}) must lie below max_range")
        if self.body and any(low >= high for low, high in zip(self.body[:3], self.body[3:])):
            raise ValueError(f"body is {list(self.body)}; give the three minima, then the maxima")
        if self.columns is not None and not has_xyz(column_names(self.columns)):
            raise ValueError(f"columns is {brief(list(self.columns))}; it must hold x, y and z")
        return self

    def stated(self) -> dict[str, Any]:
        """The preset's fields, overridden by the file's. A blank field unsets the preset's."""
        own = {key: getattr(self, key) for key in self.model_fields_set - {"preset", "version"}}
        merged = {**PRESETS[self.preset], **own} if self.preset else own
        return {key: merged[key] for key in type(self).model_fields if merged.get(key) is not None}


class _AssumedNumber(float):
    """Marks the default of a field that nobody stated, so that it is estimated for each scan."""


class _AssumedRotation(tuple):
    """As `_AssumedNumber`."""


def is_assumed(value: object) -> bool:
    """Whether a profile's field is only a default. Any value that a caller gives is not."""
    return isinstance(value, _AssumedNumber | _AssumedRotation)


@dataclass(frozen=True)
class SensorProfile:
    """A sensor, its mount, and how its scans are stored. Lengths are metres and angles degrees."""

    name: str
    beams: int
    fov_up: float
    fov_down: float
    max_range: float = 120.0
    height: float = 1.73  # of the scan's origin above the ground
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)  # roll, pitch and yaw, as in ROS
    intensity_scale: float = 1.0  # the stored value that means full intensity; 0 if there is none
    unit: str = "m"  # of the stored coordinates
    min_range: float | None = None  # nearer rows have no return
    body: Box | None = None  # the vehicle, along the scan's own axes; rows in it have no return
    columns: tuple[str, ...] | None = None  # of files that do not name theirs; see record_layout
    # Of a model's sensor: a scan whose intensities' 99th percentile is lower is brightened.
    min_peak_intensity: float | None = field(default=None, compare=False)
    merged: bool | None = None  # whether the cloud is merged from many places, and so is no sweep
    knows_merged: bool | None = field(default=None, compare=False)  # whether a model learnt those

    def __post_init__(self) -> None:
        checked = SensorFile.parse(vars(self), f"sensor '{self.name}'")
        for key, value in checked.stated().items():
            if not is_assumed(getattr(self, key)):
                object.__setattr__(self, key, value)

    @classmethod
    def load(cls, spec: "SensorSpec") -> "SensorProfile":
        """A preset's name, a sensor file or a mapping of fields. What it leaves out is assumed."""
        if isinstance(spec, SensorProfile):
            return spec
        stated = stated_fields(spec)
        if missing := [key for key in REQUIRED if key not in stated]:
            raise InputError(f"sensor '{stated['name']}': give {', '.join(missing)}, or a preset")
        defaults = {key: getattr(cls, key) for key in ESTIMATED}
        defaults.update(TRAINING_INTENSITY.get(stated["name"], {}))
        assumed = {
            key: _AssumedRotation(value) if key == "rotation" else _AssumedNumber(value)
            for key, value in defaults.items()
        }
        return cls(**{**assumed, **stated})

    @property
    def is_whole(self) -> bool:
        """Whether nothing is left to estimate."""
        return not any(is_assumed(getattr(self, key)) for key in ESTIMATED)

    def to_dict(self) -> dict[str, Any]:
        """The fields that have a value, as plain data."""
        fields = {key: value for key, value in vars(self).items() if value is not None}
        numbers = {key: float(value) for key, value in fields.items() if isinstance(value, float)}
        return fields | numbers | dict(rotation=tuple(self.rotation))

    def __str__(self) -> str:
        if self.merged:
            return f"{self.name}: a merged cloud in {self.unit}, labelled in windows"
        roll, pitch, yaw = self.rotation
        parts = [
            f"{self.name}: {self.beams} beams, {self.fov_down:g} to {self.fov_up:g} deg",
            f"range {f'{self.min_range:g} to ' if self.min_range else ''}{self.max_range:g} m",
            f"height {self.height:g} m, roll {roll:g}, pitch {pitch:g}, yaw {yaw:g} deg",
            f"intensity 0 to {self.intensity_scale:g}" if self.intensity_scale else "no intensity",
        ]
        return ", ".join([*parts, "without the vehicle's body"] if self.body else parts)


SensorSpec = SensorProfile | Mapping[str, Any] | str | Path


def stated_fields(spec: SensorSpec | None) -> dict[str, Any]:
    """The fields that `spec` settles. The others are left to be estimated from the scans."""
    if spec is None or spec == ESTIMATE:
        return {}
    if isinstance(spec, SensorProfile):
        return {k: v for k, v in vars(spec).items() if v is not None and not is_assumed(v)}
    if isinstance(spec, Mapping):
        return {"name": "custom", **SensorFile.parse(spec, "sensor").stated()}
    if spec not in PRESETS and Path(spec).is_file():
        return {"name": Path(spec).stem, **SensorFile.read(spec).stated()}
    if key := _preset_key(str(spec)):
        return dict(PRESETS[key])
    raise InputError(f"{spec}: no such file, and {_no_preset(str(spec))}")


def rotation_matrix(rotation: tuple[float, float, float]) -> np.ndarray:
    """(3, 3), from the sensor's frame to a level one: roll about x, pitch about y, yaw about z."""
    sr, sp, sy = (math.sin(math.radians(angle)) for angle in rotation)
    cr, cp, cy = (math.cos(math.radians(angle)) for angle in rotation)
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


def _preset_key(name: str) -> str | None:
    """The preset that `name` spells, whatever its case and separators."""
    plain = re.sub("[-_ ]", "", name.lower())
    return next((key for key in PRESETS if key.replace("-", "") == plain), None)


def _no_preset(name: str) -> str:
    return f"{brief(name)} is no sensor preset; use {', '.join(PRESETS)}"
