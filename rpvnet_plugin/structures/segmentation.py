"""A scan's result."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import InputError
from .found_object import FoundObject
from .labelled_cloud import labelled_cloud
from .scan import Scan, chunks
from .sensor import SensorProfile
from .taxonomy import Taxonomy

NO_COLOR = (0, 0, 0)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One entry for each input row, in order."""

    labels: np.ndarray  # (N,) indices into `taxonomy.names`; -1 for no return, or too unsure
    confidence: np.ndarray  # (N,) the likeliest class's probability; 0 for no return
    points: np.ndarray  # (N, 4) as the model saw them: level, in metres, NaN without a return
    taxonomy: Taxonomy
    sensor: SensorProfile  # as given, completed from the scan
    notes: tuple[str, ...]  # what was guessed, and what is suspicious about the scan
    scan: Scan = field(repr=False)  # as it was read
    instances: np.ndarray | None = None  # (N,) uint16 ids of `objects`, or 0; None if not sought
    objects: tuple[FoundObject, ...] = ()

    @property
    def raw_ids(self) -> np.ndarray:
        """(N,) uint32 labels as label files spell them, without the instances."""
        return self.taxonomy.to_raw(self.labels)

    @property
    def colors(self) -> np.ndarray:
        """(N, 3) uint8 red, green and blue of each row's class; black where it has none."""
        return self._palette().astype(np.uint8)[self.labels]

    def parts(self) -> Iterator["Segmentation"]:
        """Cut the rows into chunks. Of the scan, only its points are cut."""
        for rows in chunks(len(self.labels)):
            names = "labels", "confidence", "points", *["instances"] * (self.instances is not None)
            cut = {name: getattr(self, name)[rows] for name in names}
            yield replace(self, scan=replace(self.scan, points=self.scan.points[rows]), **cut)

    def cloud_fields(self) -> dict[str, np.ndarray]:
        """`label`, `confidence`, any `instance`, and `rgb`: 0x00RRGGBB in a float, as in PCL."""
        packed = (self._palette() @ (1 << 16, 1 << 8, 1)).astype(np.uint32)
        rgb = packed[self.labels].view(np.float32)
        return dict(
            label=self.raw_ids, confidence=self.confidence, rgb=rgb, **self.instance_field()
        )

    def instance_field(self) -> dict[str, np.ndarray]:
        """`instance`, if objects were sought."""
        return {} if self.instances is None else dict(instance=self.instances)

    def to_message(self) -> Any:
        """The PointCloud2 that was labelled, as a new one of its class with `cloud_fields`."""
        message = self.scan.message
        if not hasattr(message, "point_step"):
            raise InputError(
                f"{self.scan.source} is no PointCloud2, so none can be given back; "
                "pass the Segmenter one, or use the result's labels"
            )
        classes = type(message), type(message.fields[0])
        fields = self.cloud_fields()
        return labelled_cloud(self.scan, fields, message.header, *classes, message.data)

    def _palette(self) -> np.ndarray:
        return np.array([*self.taxonomy.colors, NO_COLOR])
