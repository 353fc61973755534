"""RPVNet's point view: one MLP for each stage."""

from collections.abc import Sequence

from mmdet3d.registry import MODELS
from mmengine.model import ModuleList
from torch import Tensor

from ..batch import XYZI, PointBatch
from ..layers import ConvLayer
from .branch import Branch


@MODELS.register_module()
class PointBranch(Branch):
    def __init__(
        self,
        widths: Sequence[int] = (32, 256, 128, 32),
        inputs: Sequence[str] = XYZI,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.inputs, self.out_widths = inputs, tuple(widths)
        self.layers = ModuleList(ConvLayer(a, b) for a, b in zip((len(inputs), *widths), widths))

    def prepare(self, batch: PointBatch) -> Tensor:
        return batch.features(self.inputs)

    def forward(self, stage: int, fused: Tensor | None, state: Tensor) -> Tensor:
        return self.layers[stage](state if fused is None else fused)

    def alone(self, state: Tensor) -> Tensor:
        for layer in self.layers:
            state = layer(state)
        return state
