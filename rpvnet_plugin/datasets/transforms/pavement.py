"""An augmentation that builds sidewalks. Lengths are metres."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS

from ...errors import InputError
from ...structures.class_names import find_class
from .sample import Sample, points_of

SURFACES = ("road", "sidewalk", "terrain")
CLEARANCE = (1.3, 5.0)  # between the sensor and a new kerb


@TRANSFORMS.register_module()
class RandomPavement(BaseTransform):
    """Raise the road on one side of the vehicle behind a kerb, as a sidewalk and perhaps a lawn.

    Labelled scans have few wide sidewalks and low kerbs. The vehicle must head along x.

    Args:
        kerb: The range of the kerb's height.
    """

    def __init__(self, kerb: tuple[float, float] = (0.02, 0.15), prob: float = 0.3) -> None:
        self.kerb = kerb
        self.prob = prob

    def transform(self, sample: Sample) -> Sample:
        uniform, names = np.random.uniform, sample["dataset"].taxonomy.names
        road, sidewalk, terrain = classes = [find_class(name, names) for name in SURFACES]
        if None in classes:
            raise InputError(f"RandomPavement needs {SURFACES} among the classes {names}")
        points, labels = points_of(sample), sample["pts_semantic_mask"]
        rows = np.flatnonzero((labels == road) & (points[:, 2] < -2 * self.kerb[1]))
        if uniform() >= self.prob or not len(rows):
            return sample
        # The block's edge runs beside the vehicle, and may turn away around a corner.
        x, y = np.random.choice([-1, 1], (2, 1)) * points[rows, :2].T
        place = (x + 1j * y) * np.exp(1j * np.random.normal(0, 0.08))
        radius = uniform(1, 8)
        centre = complex(uniform(-40, 10), uniform(*CLEARANCE) + radius)

        def depth_in_block(at: np.ndarray) -> np.ndarray:
            return radius - np.hypot((centre - at).real.clip(0), (centre - at).imag.clip(0))

        # A raised point comes nearer along its ray, unless the ray meets the kerb's face first.
        nearer = uniform(*self.kerb) / -points[rows, 2]
        depth, raised_depth = depth_in_block(place), depth_in_block(place * (1 - nearer))
        share = (depth / (abs(depth - raised_depth) + uniform(0.02, 0.2))).clip(0, 1)
        # Half of the blocks have a lawn, whose blades stop each ray at another height.
        lawn_from = uniform(-1, 3) if uniform() < 0.5 else np.inf
        on_lawn = depth > max(lawn_from, 0.15)
        blades = on_lawn * uniform(0, uniform(0.025, 0.08), len(rows)) / -points[rows, 2]
        points[rows, :3] *= (1 - share * nearer - blades)[:, None]
        for inside, label, gain in (
            (depth > 0, sidewalk, (0.9, 1.4)),
            (on_lawn, terrain, (1, 1.4)),
        ):
            labels[rows[inside]] = label
            points[rows[inside], 3] = (points[rows[inside], 3] * uniform(*gain)).clip(0, 1)
        return sample
