"""A 3D box that a person or a detector has drawn around an object."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Box:
    """In metres, along the scan's own axes."""

    name: str  # its class, as its file spells it
    centre: np.ndarray  # (3,)
    size: np.ndarray  # (3,) length, width and height
    axes: np.ndarray  # (3, 3) unit columns along those

    @property
    def yaw(self) -> float:
        return float(np.arctan2(self.axes[1, 0], self.axes[0, 0]))
