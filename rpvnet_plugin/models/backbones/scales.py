"""What a U-Net's decoder gives at each of its levels."""

from dataclasses import dataclass

from torch import Tensor

from ...ops import ViewIndex


@dataclass(frozen=True)
class Scales:
    features: list[Tensor]  # of each level's cells, finest first
    parents: list[ViewIndex]  # of the points in level 0, of its cells in level 1, and so on

    def at_points(self, level: int = 0) -> Tensor:
        features = self.features[level]
        for parent in reversed(self.parents[: level + 1]):
            features = parent.to_points(features)
        return features

    def all_at_points(self) -> list[Tensor]:
        """Coarsest first, as the decoder makes them."""
        return [self.at_points(level) for level in reversed(range(len(self.features)))]
