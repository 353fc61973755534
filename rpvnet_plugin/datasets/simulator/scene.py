"""A world of boxes, cylinders and ellipsoids, and the rays that hit it."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...jit import compiled, helper

BOX, CYLINDER, ELLIPSOID = range(3)
SECTORS = 720  # of azimuth; a ray is tested only against the shapes in its own
LEAF = 0.07  # metres: the cell size of porous shapes


class Shape(NamedTuple):
    kind: int
    centre: np.ndarray
    half: np.ndarray  # half its size along its own axes
    yaw: float
    label: int  # a SemanticKITTI raw id, with the instance from bit 16 up
    fill: float  # below 1 the shape is porous, and this share of its cells is solid
    reflectance: float
    dropout: float  # the share of rays that do not come back, as from glass
    pitch: float = 0.0  # radians by which its z axis leans towards its x axis, after the yaw


class Scene:
    """Shapes in a frame whose z axis points up from the road.

    Args:
        speeds: Of the last shapes, in metres a second along x.
    """

    def __init__(self, shapes: Sequence[Shape], speeds: Sequence[float] = ()) -> None:
        self.speeds = np.append(np.zeros(len(shapes) - len(speeds)), speeds)
        self.headings = np.tile([1.0, 0, 0], (len(shapes), 1))  # along which they move
        columns = [np.array(column) for column in zip(*shapes)]
        self.kind, self.centre, self.half, self.yaw, label, self.fill = columns[:6]
        self.reflectance, self.dropout, pitch = columns[6:]
        self.label = label.astype(np.uint32)
        cos, sin, upright, lean = np.cos(self.yaw), np.sin(self.yaw), np.cos(pitch), np.sin(pitch)
        rows = [cos * upright, -sin, cos * lean, sin * upright, cos, sin * lean]
        self.axes = np.stack([*rows, -lean, 0 * cos, upright], axis=1).reshape(-1, 3, 3)
        along, across, up = self.half.T
        # (shapes, 2): half the length and width of the ground that each covers
        self.footprint = np.stack([abs(upright) * along + abs(lean) * up, across], axis=1)

    def after(self, seconds: float) -> "Scene":
        """The scene once its traffic has driven on for so long."""
        later = copy.copy(self)
        later.centre = self.centre + seconds * self.speeds[:, None] * self.headings
        return later

    def cast(
        self, origin: np.ndarray, rays: np.ndarray, reach: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Follow (N, 3) unit rays for `reach` metres, which may differ for each.

        Returns the (N,) distances to the first hit, and the (N,) shapes hit, or -1.
        """
        to_unit = self.axes.transpose(0, 2, 1) / self.half[:, :, None]
        starts = np.einsum("sij,sj->si", to_unit, origin - self.centre)
        gaps = np.linalg.norm(origin - self.centre, axis=1) - np.linalg.norm(self.half, axis=1)
        sectors, shapes = np.nonzero(self._sectors(origin))
        bounds = np.searchsorted(sectors, np.arange(SECTORS + 1))
        sector = np.floor(np.arctan2(rays[:, 1], rays[:, 0]) * (SECTORS / math.tau))
        return _first_hits(
            np.array(origin, float), np.array(rays, float, order="C"),
            np.full(len(rays), reach, float), sector.astype(np.int64) % SECTORS, bounds,
            shapes.copy(), gaps, self.kind, starts, to_unit.copy(), self.fill,
        )  # fmt: skip

    def _sectors(self, origin: np.ndarray) -> np.ndarray:
        """(SECTORS, shapes): whether each shape's footprint reaches into each sector."""
        centre = ((self.centre - origin) * [1, 1j, 0]).sum(axis=1) + 1e-9
        along, across = self.footprint.T
        local = centre * np.exp(-1j * self.yaw)
        around = (abs(local.real) <= along) & (abs(local.imag) <= across)
        corners = along[:, None] * [1, 1, -1, -1] + across[:, None] * [1j, -1j, 1j, -1j]
        spread = np.angle(1 + corners / local[:, None])
        step = math.tau / SECTORS
        first = ((np.angle(centre) + spread.min(axis=1)) // step).astype(np.int16)
        count = np.ptp(spread, axis=1) / step + 1
        return ((np.arange(SECTORS, dtype=np.int16)[:, None] - first) % SECTORS <= count) | around


@helper
def _span(
    kind: int, start: np.ndarray, to_unit: np.ndarray, ray: np.ndarray
) -> tuple[float, float]:
    """Where a ray enters and leaves a shape, worked out in the frame where it has unit size."""
    enter, leave = -np.inf, np.inf
    a, b, c = 0.0, 0.0, -1.0
    for axis in range(3):
        p = start[axis]
        d = to_unit[axis, 0] * ray[0] + to_unit[axis, 1] * ray[1] + to_unit[axis, 2] * ray[2]
        if kind == BOX or (kind == CYLINDER and axis == 2):
            near, far = (-1 - p) / d, (1 - p) / d
            enter, leave = max(enter, min(near, far)), min(leave, max(near, far))
        else:
            a, b, c = a + d * d, b + p * d, c + p * p
    if kind == BOX:
        return enter, leave
    if b * b <= a * c:
        return np.inf, -np.inf
    root = math.sqrt(b * b - a * c)
    return max(enter, (-b - root) / a), min(leave, (-b + root) / a)


@helper
def _cell_noise(origin: np.ndarray, ray: np.ndarray, distance: float, size: float) -> float:
    """A number in 0..1 that is fixed for each cell of space, so all sensors see one world."""
    state = 0
    for axis in range(3):
        cell = math.floor((origin[axis] + distance * ray[axis]) / size)
        state = ((state + cell) * 1540483477 + 12345) & 0x7FFFFFFF
        state ^= state >> 13
    return (state * 1540483477 & 0x7FFFFFFF) / 2**31


@compiled
def _first_hits(
    origin: np.ndarray,
    rays: np.ndarray,
    reach: np.ndarray,
    sector: np.ndarray,
    bounds: np.ndarray,
    shapes: np.ndarray,
    gaps: np.ndarray,
    kind: np.ndarray,
    starts: np.ndarray,
    to_unit: np.ndarray,
    fill: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    distance, hit = np.empty(len(rays)), np.empty(len(rays), np.int64)
    for i in range(len(rays)):
        ray, nearest, found = rays[i], reach[i], -1
        for slot in range(bounds[sector[i]], bounds[sector[i] + 1]):
            s = shapes[slot]
            if gaps[s] >= nearest:
                continue
            t, leave = _span(kind[s], starts[s], to_unit[s], ray)
            t, leave = max(t, 0.0), min(leave, nearest)
            while fill[s] < 1 and t < leave:  # leaves come in clumps
                clump = 2 * _cell_noise(origin, ray, t, 6 * LEAF)
                if _cell_noise(origin, ray, t, LEAF) < fill[s] * clump:
                    break
                t += LEAF / 2
            if 0 < t < leave:
                nearest, found = t, s
        distance[i], hit[i] = nearest, found
    return distance, hit
