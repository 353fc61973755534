"""A scan's result."""

from dataclasses import dataclass

import numpy as np

from .sensor import SensorProfile
from .taxonomy import Taxonomy


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One entry for each input row, in order."""

    labels: np.ndarray  # (N,) indices into `taxonomy.names`; -1 where the row has no return
    confidence: np.ndarray  # (N,) the label's probability
    points: np.ndarray  # (N, 4) as the model saw them: level, in metres, NaN without a return
    taxonomy: Taxonomy
    sensor: SensorProfile  # as given, completed from the scan
    notes: tuple[str, ...] = ()  # what is suspicious about the scan

    @property
    def raw_ids(self) -> np.ndarray:
        """(N,) uint32 labels as label files spell them."""
        return self.taxonomy.to_raw(self.labels)
