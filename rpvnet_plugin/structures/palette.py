"""Class colours that show on a dark page and can be told apart."""

import math
from functools import cache
from itertools import product

import numpy as np

Color = tuple[int, int, int]

LEAST_LUMA = 60  # of 255
LEAST_CONTRAST = 0.09  # between two classes, as a distance in Oklab
MOST_SEPARATED = 64  # classes; no palette tells more apart
LUMA = (0.3, 0.59, 0.11)
SPARE = [rgb for rgb in product((0, 85, 170, 255), repeat=3) if np.ptp(rgb) > 85]
SPARE = [rgb for rgb in SPARE if 100 < np.dot(rgb, LUMA) < 220]  # on white paper too
# Oklab (Ottosson, 2020): from linear RGB to the cones' responses, and from their cube roots.
TO_CONES = np.array([[0.412, 0.536, 0.051], [0.212, 0.681, 0.107], [0.088, 0.282, 0.630]])
TO_OKLAB = np.array([[0.210, 0.794, -0.004], [1.978, -2.429, 0.451], [0.026, 0.783, -0.809]])


@cache
def separate_colors(colors: tuple[Color, ...], order: tuple[int, ...]) -> tuple[Color, ...]:
    """Lighten the darkest colours, and replace any that is too like one before it in `order`."""
    palette, spare = list(map(_lighten, colors)), _to_oklab(SPARE)
    for place, index in enumerate(order[1:MOST_SEPARATED], 1):
        used = _to_oklab(palette)
        if np.linalg.norm(used[list(order[:place])] - used[index], axis=1).min() < LEAST_CONTRAST:
            room = np.linalg.norm(spare[:, None] - used, axis=2).min(axis=1)
            if room.max() >= LEAST_CONTRAST:
                palette[index] = SPARE[room.argmax()]  # type: ignore[call-overload]
    return tuple(palette)


def _lighten(color: Color) -> Color:
    luma = np.dot(color, LUMA)
    white = max(LEAST_LUMA - luma, 0) / (255 - min(luma, LEAST_LUMA))
    red, green, blue = (math.ceil(value + white * (255 - value)) for value in color)
    return red, green, blue


def _to_oklab(colors: list) -> np.ndarray:
    return np.cbrt((np.array(colors) / 255) ** 2.2 @ TO_CONES.T) @ TO_OKLAB.T
