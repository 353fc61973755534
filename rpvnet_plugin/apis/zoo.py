"""Models by name or file."""

from pathlib import Path

from torch import nn

from ..checkpoints.description import build_from_config
from ..checkpoints.loading import load_model
from ..runtime.config.loading import load_config

__all__ = ["build_model", "load_model"]


def build_model(config: str | Path) -> nn.Module:
    """The segmentor of a config's name or path, in eval mode, with random weights."""
    return build_from_config(load_config(config).model).eval()
