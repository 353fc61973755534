"""What users state of their data. Whatever they leave out comes from its files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..structures.sensor import SensorSpec
from ..structures.taxonomy import TaxonomySpec
from .layouts import Layout
from .splits import last_recordings


@dataclass(frozen=True)
class StatedDrive:
    """The options that describe a drive."""

    poses: Path | None = None
    estimate: bool = False  # set recorded poses aside
    columns: Sequence[str] | None = None  # of the file of poses
    mount: Sequence[float] | None = None  # the LiDAR's x, y, z, roll, pitch and yaw in their frame
    rate: float | None = None  # sweeps a second
    deskew: bool | None = None  # by default, unless the clouds show that it has been done
    topic: str | None = None  # of a bag

    @property
    def is_about_motion(self) -> bool:
        """Whether it states more than a topic."""
        return self != StatedDrive(topic=self.topic)


UNSTATED = StatedDrive()


@dataclass(frozen=True)
class DataOptions:
    """The options that describe a data set. `rpvnet index --help` explains each."""

    root: Path | None = None
    classes: TaxonomySpec | None = None
    sensor: SensorSpec | None = None
    labels: Path | None = None
    layout: Layout | None = None
    label_field: str | None = None
    splits: Mapping[str, Any] | None = None  # in place of the class file's `split`
    skip: Sequence[str] = ()
    # Chooses the validation scans where nothing states them.
    hold_out: Callable[[Sequence[str]], Iterable[str]] = last_recordings
    validate_on_truth: bool = True  # with `labels`, a stated validation split keeps its own
