"""The whole graph: from a sensor's raw rows to a label and a confidence for each."""

import numpy as np
import onnx
import torch
from torch import Tensor

from ...errors import InputError
from ...geometry.model_frame import STEPS
from ...geometry.returns import has_return
from ...models import PointBatch
from ...models.segmentors import PointSegmentor
from ...ops import backend_for
from ...structures.sensor import METRES, SensorProfile, rotation_matrix
from .tracing import trace

SPARE_POINT = [[1.0, 0.0, 0.0, 0.0]]  # what the network is given if a scan has no return


def to_onnx(model: PointSegmentor, sensor: SensorProfile, max_range: float) -> onnx.ModelProto:
    """`model`, which is in float32 on the CPU, for the scans of `sensor`.

    `max_range` is the greatest range of a levelled return, as `Predictor` takes it.
    """

    def segment(points: Tensor) -> dict[str, Tensor]:
        labels, confidence, kept = _label(
            model, to_model_frame(points, sensor, model.sensor), max_range
        )
        return dict(
            labels=torch.where(kept, labels, -1), confidence=torch.where(kept, confidence, 0)
        )

    try:
        return trace(segment)
    except InputError as error:
        raise InputError(f"{type(model).__name__} cannot be exported: {error}") from error
    finally:
        model.eval()  # which drops the weights that its layers prepared for this backend


def to_model_frame(points: Tensor, sensor: SensorProfile, own: SensorProfile) -> Tensor:
    """`geometry.model_frame.to_model_frame` in torch. It rounds alike, so voxels are the same."""
    metres = METRES[sensor.unit]
    x, y, z, intensity = points.T
    kept = has_return(points, sensor.max_range / metres)
    if sensor.min_range:
        kept = kept & (x * x + y * y + z * z >= (sensor.min_range / metres) ** 2)
    if sensor.body:
        kept = kept & ~_inside(points, np.divide(sensor.body, metres))
    x = torch.where(kept, x, torch.nan)
    turn = (metres * rotation_matrix(sensor.rotation)).tolist()
    x, y, z = (a * x + b * y + c * z for a, b, c in turn)
    bright = intensity * (STEPS / sensor.intensity_scale if sensor.intensity_scale else 0)
    bright = torch.where((bright > 0) & (bright < torch.inf), bright.clamp(max=STEPS), 0)
    return torch.stack([x, y, z + (sensor.height - own.height), bright.round() / STEPS], dim=1)


def _inside(points: Tensor, box: np.ndarray) -> Tensor:
    sides = zip(points.T, *np.float32(box).reshape(2, 3).tolist())
    x, y, z = ((low < along) & (along < high) for along, low, high in sides)
    return x & y & z


def _label(model: PointSegmentor, points: Tensor, max_range: float) -> tuple[Tensor, ...]:
    """Each row's label and confidence, and whether it is a return. The network sees only those."""
    batch = PointBatch.from_scans([torch.cat([points, torch.tensor(SPARE_POINT)])], max_range)
    real = batch.real[:-1]
    given = torch.cat([real, ~real.any(0, keepdim=True)])
    decided = backend_for(points).decide(model.logits(batch.select(given.nonzero()[:, 0])))
    return *(each[real.cumsum(0) - 1] for each in decided), real
