"""The image teacher: a pretrained network with a multi-scale decoder, read at the points."""

from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import torch.nn.functional as F
from mmdet3d.registry import MODELS
from mmengine.model import BaseModule
from safetensors import SafetensorError
from torch import Tensor, nn

from ...errors import InputError
from ...ops import ImageGrid

LEVELS, STRIDE = 4, 32
BLANK = 2 * STRIDE  # the smallest side that leaves batch norm several values at every level


@MODELS.register_module()
class ImageEncoder(BaseModule):
    """The last four levels of timm's network `name`, and a feature pyramid of `width` over them.

    `pretrained` is True for timm's weights, which `init_weights` downloads; a local file that
    holds them; or False.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str = "resnet34.a1_in1k", pretrained: bool | str = True, width: int = 64
    ) -> None:
        super().__init__()
        self.name, self.pretrained = name, pretrained
        self.network = self._create(pretrained=False)
        channels = [level["num_chs"] for level in self.network.feature_info[::-1][:LEVELS]]
        self.laterals = nn.ModuleList(nn.Conv2d(c, width, 1, bias=False) for c in channels)
        self.outputs = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()
            )
            for _ in channels
        )
        self.out_widths = (width,) * len(channels)
        for key in ("mean", "std"):
            values = 255 * torch.tensor(self.network.pretrained_cfg[key])
            self.register_buffer(key, values[:, None, None], persistent=False)

    def init_weights(self) -> None:
        if file := self.pretrained:
            source = None if file is True else dict(file=str(Path(file).expanduser()))
            loaded = self._create(pretrained=True, pretrained_cfg_overlay=source)
            self.network.load_state_dict(loaded.state_dict())

    def _create(self, **options: Any) -> Any:
        try:
            import timm

            # Whole, and pruned after: with `features_only`, timm skips tensors that a file lacks.
            network: Any = timm.create_model(self.name, **options)
        except ImportError:
            raise InputError(
                "the image teacher needs timm: pip install 'rpvnet_plugin[distill]'"
            ) from None
        except (OSError, RuntimeError, SafetensorError, UnpicklingError) as error:
            raise InputError(
                f"cannot load the image network '{self.name}' with pretrained={self.pretrained!r}: "
                f"{str(error)[:300]}\nGive timm's name for it, and offline, a file of its weights."
            ) from None
        network.prune_intermediate_layers(LEVELS, prune_norm=True, prune_head=True)
        return network

    def forward(self, images: Sequence[Tensor], pixels: Tensor) -> list[Tensor]:
        """(N, width) features for each level, coarsest first.

        `images` are (V, 3, H, W) uint8 stacks, and `pixels` (N, 3): a point's image, counted
        through all the stacks, and its column and row there.
        """
        batch = self._stack(images)
        levels = self.network.forward_intermediates(batch, LEVELS, intermediates_only=True)
        scales, x = [], None
        for level, lateral, output in zip(levels[::-1], self.laterals, self.outputs):
            level = lateral(level)
            x = output(level if x is None else level + F.interpolate(x, level.shape[2:]))
            scales.append(read_at(x, pixels, batch.shape[2] // x.shape[2]))
        return scales

    def _stack(self, images: Sequence[Tensor]) -> Tensor:
        """With no image, a blank one: a process that skipped a layer would stall the others."""
        images = [stack for stack in images if len(stack)] or [self.mean[None]]
        height, width = (
            max(BLANK, *(-(-stack.shape[axis] // STRIDE) * STRIDE for stack in images))
            for axis in (2, 3)
        )
        padded = [
            F.pad((x - self.mean) / self.std, (0, width - x.shape[3], 0, height - x.shape[2]))
            for x in images
        ]
        return torch.cat(padded).contiguous(memory_format=torch.channels_last)


def read_at(features: Tensor, pixels: Tensor, stride: int) -> Tensor:
    """(N, C) bilinear samples of (V, C, H, W) features, whose cells are `stride` pixels wide."""
    wider = torch.cat([features[..., :1], features, features[..., -1:]], dim=3)  # as grids wrap
    count, channels, height, width = wider.shape
    image, column, row = pixels.unbind(1)
    row = ((row + 0.5) / stride).clamp(0, height - 0.5)
    position = torch.stack([row, (column + 0.5) / stride + 1], dim=1)
    grid = ImageGrid.shared(count, height, width, features.device)
    index = grid.locate(image.long(), position, crowded=True, smooth=True)
    return index.to_points(wider.permute(0, 2, 3, 1).reshape(-1, channels))
