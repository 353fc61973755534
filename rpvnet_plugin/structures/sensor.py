"""What a model needs to know about a LiDAR and its mount."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import InputError


@dataclass(frozen=True)
class SensorProfile:
    """Lengths are metres and angles degrees."""

    name: str
    beams: int
    fov_up: float
    fov_down: float
    max_range: float = 120.0
    height: float = 1.73
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)
    intensity_scale: float = 1.0

    @classmethod
    def load(cls, spec: "SensorSpec") -> "SensorProfile":
        """A preset by name, or a mapping of fields."""
        if isinstance(spec, SensorProfile):
            return spec
        if isinstance(spec, Mapping):
            return cls(**{**spec, "rotation": tuple(spec.get("rotation", (0.0, 0.0, 0.0)))})
        if spec not in PRESETS:
            raise InputError(f"unknown sensor '{spec}'; choose from {', '.join(PRESETS)}")
        return PRESETS[spec]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


SensorSpec = SensorProfile | Mapping[str, Any] | str

PRESETS = {
    "semantickitti": SensorProfile("semantickitti", 64, 3.0, -25.0, 120.0, 1.73),
    "nuscenes": SensorProfile("nuscenes", 32, 10.67, -30.67, 120.0, 1.84, intensity_scale=255.0),
}
