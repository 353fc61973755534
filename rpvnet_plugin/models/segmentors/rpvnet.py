"""RPVNet (Xu et al., ICCV 2021)."""

from functools import partial
from typing import Any

from mmdet3d.registry import MODELS
from mmengine.model import ModuleDict
from torch import Tensor

from ...errors import InputError
from ...ops.streams import concurrently
from ..backbones.branch import NUM_STAGES
from ..batch import PointBatch
from .base import PointSegmentor


@MODELS.register_module()
class RPVNet(PointSegmentor):
    """`backbone` maps `voxel`, `range` and `point` to their branches; None drops a view."""

    def __init__(self, backbone: dict, neck: dict | None, decode_head: dict, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.backbone = ModuleDict()
        # In one order whatever the config's, since the gate's weights follow it. Voxels lead.
        for view, branch in sorted(backbone.items(), reverse=True):
            if branch is not None:
                defaults = dict(sensor=self.sensor) if view == "range" else None
                self.backbone[view] = MODELS.build(branch, default_args=defaults)
        widths = {view: branch.out_widths for view, branch in self.backbone.items()}
        if len(set(widths.values())) != 1:
            raise InputError(
                f"RPVNet needs views of equal widths where they fuse, but has {widths}"
            )
        if "voxel" in self.backbone:
            self.check_reach(self.backbone["voxel"].voxel_size)
        channels = next(iter(widths.values()))
        if len(widths) > 1:
            self.neck = MODELS.build(
                neck, default_args=dict(channels=channels, num_views=len(widths))
            )
        self.decode_head = self.build_head(decode_head, channels[-1])
        self.out_channels = channels[-1]
        self.scale_widths = channels if len(widths) > 1 else channels[-1:]

    def extract_feat(self, batch: PointBatch) -> Tensor:
        """(N, C) point features after the last fusion (figure 3)."""
        return self.extract_scales(batch)[-1]

    def extract_scales(self, batch: PointBatch) -> list[Tensor]:
        branches = list(self.backbone.values())
        states = concurrently(partial(branch.prepare, batch) for branch in branches)
        if len(branches) == 1:
            return [branches[0].alone(states[0])]
        fused: list[Any] = [None]
        for stage in range(NUM_STAGES):
            views = concurrently(
                partial(branch, stage, fused[-1], state) for branch, state in zip(branches, states)
            )
            fused.append(self.neck(stage, views))
        return fused[1:]

    def training_batch(self, inputs: dict, samples: Any) -> tuple[PointBatch, Tensor, Tensor]:
        batch, labels, rows = super().training_batch(inputs, samples)
        kept = self.backbone["voxel"].sample(batch) if "voxel" in self.backbone else None
        return (
            (batch, labels, rows)
            if kept is None
            else (batch.select(kept), labels[kept], rows[kept])
        )
