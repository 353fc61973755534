"""Cylinder3D (Zhu et al., CVPR 2021). mmdet3d's own has taken that name."""

from typing import Any

from mmdet3d.registry import MODELS
from torch import Tensor

from ...ops import backend_for
from ..backbones.scales import Scales
from ..batch import PointBatch
from .base import PointSegmentor


@MODELS.register_module()
class CylinderNet(PointSegmentor):
    def __init__(
        self, voxel_encoder: dict, backbone: dict, decode_head: dict, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.voxel_encoder = MODELS.build(voxel_encoder)
        self.backbone = MODELS.build(
            backbone, default_args=dict(in_channels=self.voxel_encoder.out_channels)
        )
        *coarse, finest = self.backbone.out_widths
        self.out_channels = finest + self.voxel_encoder.point_channels
        self.scale_widths = (*coarse, self.out_channels)
        self.decode_head = self.build_head(
            dict(decode_head, cell_channels=finest), self.out_channels
        )

    def extract_feat(self, batch: PointBatch) -> Tensor:
        """(N, C) features of each point's cell, and then its own."""
        return self._run(batch)[0]

    def extract_scales(self, batch: PointBatch) -> list[Tensor]:
        features, scales = self._run(batch)
        return [*map(scales.at_points, range(len(scales.features) - 1, 0, -1)), features]

    def _run(self, batch: PointBatch) -> tuple[Tensor, Scales]:
        points, cells, grid, index = self.voxel_encoder(batch)
        scales = self.backbone(cells, grid, index)
        return backend_for(points).concat([scales.at_points(), points]), scales
