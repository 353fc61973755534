"""The transform from a sensor's frame into a model's."""

from collections.abc import Sequence

import numpy as np

from ..jit import compiled
from ..structures import SensorProfile
from ..structures.sensor import METRES, rotation_matrix
from .returns import is_return
from .transform_tree import rigid

# Rounding intensity to this many steps makes it the same at whichever scale it was stored.
# Hundredths and 255ths, as the benchmarks store it, both stay exact.
STEPS = 100 * 255


def to_model_frame(points: np.ndarray, sensor: SensorProfile, own: SensorProfile) -> np.ndarray:
    """(N, 4) level points, with the ground where `own` has it and intensity from 0 to 1.

    Rows without a return become NaN, since (0, 0, 0) would be moved like a point. So do those
    nearer than the sensor's `min_range` or inside its `body`.
    """
    metres = METRES[sensor.unit]
    turn = metres * rotation_matrix(sensor.rotation)
    lift = sensor.height - own.height
    gain = STEPS / sensor.intensity_scale if sensor.intensity_scale else 0
    squared_ranges = np.square([(sensor.min_range or 0) / metres, sensor.max_range / metres])
    body = np.divide(sensor.body or [0] * 6, metres)
    figures = np.concatenate([turn.ravel(), [lift, gain], squared_ranges, body], dtype=np.float32)
    rows = np.require(points, np.float32, ["C", "W"])
    moved = np.empty_like(rows)
    _move(rows.ravel(), figures, moved.ravel())
    return moved


def with_channels(points: np.ndarray, channels: Sequence[np.ndarray], sweeps: int) -> np.ndarray:
    """The points, then their (N,) `channels`, and then for several `sweeps` an age of zero."""
    if sweeps > 1:
        channels = [*channels, np.zeros(len(points), np.float32)]
    return np.column_stack([points, *channels]) if channels else points


def level_transform(sensor: SensorProfile, own: SensorProfile) -> np.ndarray:
    """The (4, 4) transform that `to_model_frame` applies to points in metres."""
    return rigid(rotation_matrix(sensor.rotation), np.array([0, 0, sensor.height - own.height]))


@compiled
def _move(rows: np.ndarray, figures: np.ndarray, out: np.ndarray) -> None:
    xx, xy, xz, yx, yy, yz, zx, zy, zz, lift, gain, nearest, farthest, x0, y0, z0, x1, y1, z1 = (
        figures
    )
    zero, full = np.float32(0), np.float32(STEPS)
    for row in range(len(rows) // 4):
        x, y, z = rows[4 * row], rows[4 * row + 1], rows[4 * row + 2]
        squared = x * x + y * y + z * z
        on_body = (x0 < x) & (x < x1) & (y0 < y) & (y < y1) & (z0 < z) & (z < z1)
        kept = is_return(squared, farthest) & (squared >= nearest) & ~on_body
        x = x if kept else np.float32(np.nan)
        out[4 * row] = xx * x + xy * y + xz * z
        out[4 * row + 1] = yx * x + yy * y + yz * z
        out[4 * row + 2] = zx * x + zy * y + zz * z + lift
        bright = rows[4 * row + 3] * gain
        bright = min(bright, full) if (bright > 0) & (bright < np.inf) else zero
        out[4 * row + 3] = np.rint(bright) / full
