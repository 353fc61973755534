"""What a weights file says about itself."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import InputError

FORMAT_VERSION = 3  # 2 had no `held_out`, and 1 no licence, source or checksum either
KEY = "rpvnet_plugin"  # of the header, in a checkpoint's `meta` and in safetensors metadata


@dataclass(frozen=True)
class Header:
    """What it takes to use the weights without their config."""

    model: dict[str, Any]
    taxonomy: dict[str, Any] | None
    sensor: dict[str, Any] | None
    # Where `model` is one part of what was trained: its tensor names, and theirs in the file.
    part: dict[str, str] | None = None
    licence: str | None = None  # an SPDX expression where there is one, as in CC-BY-NC-SA-4.0
    source: str | None = None  # where the weights came from, in words or as an address
    held_out: list[int] | None = None  # checksums of the paths of an index's validation scans

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Header":
        """Read any version. Up to release 0.4.0, a sensor's field had another name."""
        fields = json.loads(json.dumps(fields).replace('"dimmest":', '"min_peak_intensity":'))
        version = fields.pop("format_version")
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"it has format version {version!r} and this release reads up to "
                f"{FORMAT_VERSION}; upgrade rpvnet_plugin"
            )
        return cls(**fields)
