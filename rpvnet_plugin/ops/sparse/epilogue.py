"""What a fused convolution does to its sums before it writes them."""

from dataclasses import dataclass

from torch import Tensor

GELU = -1.0  # in place of a slope


@dataclass(frozen=True)
class Epilogue:
    """out = leaky_relu(sum · a + b + early residual, slope) · c + d + late residual."""

    affine: Tensor  # (4, C) float32: a, b, c, d
    slope: float = 1.0  # 0 is ReLU, and 1 no activation; or GELU
    late_residual: bool = False
