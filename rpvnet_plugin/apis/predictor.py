"""A model's fastest route from an array of points to labels."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..models import PointBatch
from ..models.segmentors import PointSegmentor
from ..ops import backend_for, use_backend
from ..ops.cuda_graph import Replayer
from ..upstream import autocast_dtype

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def default_precision(device: torch.device, backend: str) -> str:
    """16 bits where the device multiplies them faster than 32."""
    if device.type == "cuda":
        return "float16"
    if device.type == "cpu" and backend != "spconv":
        from ..ops.backends.cpu.simd import HAS_BFLOAT16

        return "bfloat16" if HAS_BFLOAT16 else "float32"
    return "float32"


def at_precision(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Autocast to `precision`, whatever autocast the caller is under."""
    if precision != "float32":
        return torch.autocast(device.type, PRECISIONS[precision], cache_enabled=False)
    return (
        torch.autocast(device.type, enabled=False) if autocast_dtype(device.type) else nullcontext()
    )


def choose_device(device: str | torch.device | None) -> torch.device:
    """The named device, or else the current GPU if there is one."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return torch.empty(0, device=chosen).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"cannot use the device '{device}' ({error}); 'cpu' always works"
        ) from None


class Predictor:
    """Labels scans that are already in the model's frame. It moves `model` to the device.

    On the Triton backend it replays a CUDA graph, which keeps the weights it was recorded with.
    """

    def __init__(
        self,
        model: PointSegmentor,
        device: str | torch.device | None = None,
        precision: str | None = None,
        backend: str | None = None,
        max_range: float | None = None,
    ) -> None:
        self.device = choose_device(device)
        with use_backend(backend or model.backend):
            self.backend = backend_for(self.device).name
        self.precision = precision or default_precision(self.device, self.backend)
        allowed = [name for name in PRECISIONS if name != "float16" or self.device.type != "cpu"]
        if self.precision not in allowed:
            raise InputError(
                f"precision on {self.device.type} is one of {', '.join(allowed)}, not '{precision}'"
            )
        self.model = model.to(self.device).eval()
        self.max_range = max_range or model.sensor.max_range
        graphed = self.backend == "triton" and self.device.type == "cuda"
        self._replayer = Replayer(self.device) if graphed else None

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N,) classes and confidences of (N, 4) points; -1 and 0 where there is no return."""
        if self._replayer is not None:
            labels, confidence = self._replayer(self._label, points)
        else:
            labels, confidence = (
                t.cpu().numpy() for t in self._label(torch.tensor(points, device=self.device))
            )
        return labels, confidence

    def _label(self, points: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad(), use_backend(self.backend), at_precision(self.device, self.precision):
            batch = PointBatch.from_scans([points], self.max_range)
            labels, confidence = backend_for(points).decide(self.model.logits(batch))
            real = batch.real
            return torch.where(real, labels, -1), torch.where(real, confidence, 0)
