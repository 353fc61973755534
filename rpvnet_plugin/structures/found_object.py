"""An object in a scan."""

from dataclasses import dataclass, field

import numpy as np

CORNERS = np.array([(x, y, z) for z in (-1, 1) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))])


@dataclass(frozen=True, eq=False)
class FoundObject:
    """In metres and seconds, along the scan's own axes. Its box stands upright on the ground."""

    id: int  # from 1 to 65535, as in the result's `instances`
    label: int  # its class's index
    name: str  # its class's
    score: float  # its points' mean confidence
    box: np.ndarray  # (7,) the centre; the length, width and height; the yaw in radians
    velocity: np.ndarray  # (3,) over the ground; NaN until it has been seen in two sweeps
    axes: np.ndarray = field(repr=False)  # (3, 3) unit columns along the length, width and height

    @property
    def corners(self) -> np.ndarray:
        """(8, 3): around the bottom, and then around the top."""
        return self.box[:3] + (CORNERS * self.box[3:6] / 2) @ self.axes.T


@dataclass(frozen=True, eq=False)
class Clusters:
    """M objects among N points."""

    members: np.ndarray  # (N,) each point's object, or -1
    labels: np.ndarray  # (M,) classes
    boxes: np.ndarray  # (M, 7) the centre; the length, width and height; the yaw in radians
    scores: np.ndarray  # (M,) the points' mean confidence
