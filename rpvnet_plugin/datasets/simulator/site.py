"""The place at which an object is built from shapes, and the labels that they carry."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from .scene import BOX, CYLINDER, Shape

# SemanticKITTI's raw ids.
CAR, BICYCLE, BUS, MOTORCYCLE, TRUCK, OTHER_VEHICLE = 10, 11, 13, 15, 18, 20
PERSON, BICYCLIST, MOTORCYCLIST, MOVING_CAR = 30, 31, 32, 252
ROAD, PARKING, SIDEWALK, OTHER_GROUND, BUILDING, FENCE, MARKING = 40, 44, 48, 49, 50, 51, 60
VEGETATION, TRUNK, TERRAIN, POLE, SIGN = 70, 71, 72, 80, 81

Vector = Sequence[float] | np.ndarray  # x ahead, y to the left and z up, in metres
Span = tuple[float, float]


@dataclass(frozen=True)
class Site:
    """A place and heading at which shapes are added to one shared list."""

    rng: np.random.Generator
    position: Vector = (0.0, 0.0, 0.0)
    yaw: float = 0.0
    label: int = 0  # of rods and slabs
    instance: int = 0
    shapes: list[Shape] = field(default_factory=list)
    ids: Iterator[int] = field(default_factory=lambda: count(1))

    def at(self, x: float, y: float, z: float = 0.0, yaw: float = 0.0) -> "Site":
        return replace(self, position=self._in_world(x, y, z), yaw=self.yaw + yaw)

    def part(self, label: int) -> "Site":
        """The same place and instance, with this label."""
        return replace(self, label=label)

    def thing(self, label: int) -> "Site":
        """The same place, for a new instance. Its own generator leaves the street's plan alone."""
        return replace(self, rng=self.rng.spawn(1)[0], label=label, instance=next(self.ids))

    def add(
        self,
        kind: int,
        label: int,
        base: Vector,
        size: Vector,
        reflectance: float = 0.33,
        fill: float = 1.0,
        dropout: float = 0.0,
    ) -> None:
        """Add an upright shape of this size whose underside is centred on `base`."""
        centre = self._in_world(base[0], base[1], base[2] + size[2] / 2)
        half, label = np.multiply(size, 0.5), label | self.instance << 16
        self.shapes.append(Shape(kind, centre, half, self.yaw, label, fill, reflectance, dropout))

    def slab(self, x: Span, width: float, z: Span, *surface: float, y: float = 0.0) -> None:
        """Add a box that spans `x` and `z`. The `surface` is as in `add`."""
        size = (x[1] - x[0], width, z[1] - z[0])
        self.add(BOX, self.label, (sum(x) / 2, y, z[0]), size, *surface)

    def rod(
        self,
        start: Vector,
        end: Vector,
        girth: float | Span,
        reflectance: float,
        dropout: float = 0.0,
        kind: int = CYLINDER,
    ) -> None:
        """Add a shape between two points. `girth` is its diameter, or its depth and width."""
        (x0, y0, z0), (x1, y1, z1) = start, end
        level = math.hypot(x1 - x0, y1 - y0)
        yaw, pitch = self.yaw + math.atan2(y1 - y0, x1 - x0), math.atan2(level, z1 - z0)
        depth, width = girth if isinstance(girth, tuple) else (girth, girth)
        half = np.array([depth / 2, width / 2, math.hypot(level, z1 - z0) / 2])
        centre = self._in_world((x0 + x1) / 2, (y0 + y1) / 2, (z0 + z1) / 2)
        label = self.label | self.instance << 16
        self.shapes.append(Shape(kind, centre, half, yaw, label, 1.0, reflectance, dropout, pitch))

    def _in_world(self, x: float, y: float, z: float) -> np.ndarray:
        cos, sin, (x0, y0, z0) = math.cos(self.yaw), math.sin(self.yaw), self.position
        return np.array([x0 + (cos * x - sin * y), y0 + (sin * x + cos * y), z0 + z])
