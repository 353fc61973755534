"""Objects from one sweep's labels, with no training. Lengths are metres, in a level frame.

Points of a class that touch from above form a piece. The nearest pieces are then joined, for as
long as the whole fits the class's footprint.
"""

import math

import numpy as np

from ..errors import InputError
from ..geometry.sensor_estimate import BODY_REACH
from ..jit import compiled, helper
from ..structures import Taxonomy
from ..structures.class_names import kind_of
from ..structures.found_object import Clusters

CELL = 0.1
SIDE = 1 << 16  # cells along each axis, with the sensor in the middle
MIN_POINTS = 3
DIRECTIONS = 90  # over half a turn, along which extents are measured
_ANGLES = np.arange(DIRECTIONS) * np.pi / DIRECTIONS
_AXES = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)

# By kind: an object's greatest length and width, and the widest gap between its pieces.
FOOTPRINTS = {
    "car van": (5.6, 2.4, 1.8),
    "truck bus tram trailer other-vehicle construction-vehicle vehicle": (18.0, 3.4, 2.5),
    "bicycle motorcycle bicyclist motorcyclist rider": (2.5, 1.2, 0.8),
    "person": (1.0, 0.9, 0.5),
    "pole trunk traffic-sign traffic-cone bollard": (1.2, 1.2, 0.5),
    "barrier": (3.0, 1.0, 0.5),
}
BY_KIND = {kind: size for kinds, size in FOOTPRINTS.items() for kind in kinds.split()}
UNKNOWN = (4.0, 4.0, 0.5)
VEHICLE_LENGTH = 3.0  # longer classes may be what carries the sensor


def footprints_of(taxonomy: Taxonomy) -> np.ndarray:
    """(K + 1, 3) rows of FOOTPRINTS, with zeros for what is no thing and for no label.

    Where no class is flagged as a thing, as among prompts, those with known names count.
    """
    kinds = {name: kind_of(name) for name in taxonomy.names}
    things = taxonomy.things or [name for name in kinds if kinds[name] in BY_KIND]
    sizes = [BY_KIND.get(kinds[name], UNKNOWN) if name in things else (0, 0, 0) for name in kinds]
    return np.array([*sizes, (0, 0, 0)], float)


def check_things(taxonomy: Taxonomy) -> None:
    """Refuse classes in which no object could be found."""
    if not footprints_of(taxonomy).any():
        raise InputError(
            f"none of the classes {', '.join(taxonomy.names)} is a thing, so there are no "
            "instances; train with `thing: true` in the class file, or use a name such as car"
        )


def find_clusters(
    points: np.ndarray, labels: np.ndarray, confidence: np.ndarray, footprints: np.ndarray
) -> Clusters:
    """Group the things among (N, 4) points. The vehicle that carries the sensor is left out."""
    rows, keys = _cell_keys(points, labels, footprints)
    keys, cell_of = np.unique(keys, return_inverse=True)
    cells = np.column_stack([keys // SIDE % SIDE, keys % SIDE]).astype(np.float32)
    cells = (cells + 0.5 - SIDE // 2) * np.float32(CELL)
    classes = keys // SIDE**2

    first, piece_of = np.unique(_touching(keys), return_inverse=True)
    joined = _join(cells, piece_of, footprints[classes[first]], classes[first], _AXES)
    _, first, cluster_of = np.unique(joined[piece_of], return_index=True, return_inverse=True)
    members, classes = cluster_of[cell_of], classes[first]

    boxes, reaches = _boxes(points[rows], members, _yaws(cells, cluster_of, len(first), _AXES))
    counts = np.bincount(members, minlength=len(first))
    scores = np.bincount(members, confidence[rows], len(first)) / counts
    is_body = (reaches < BODY_REACH) | _covers_origin(boxes)
    kept = (counts >= MIN_POINTS) & ~(is_body & (footprints[classes, 0] > VEHICLE_LENGTH))
    of_point = np.full(len(points), -1, np.int32)
    of_point[rows] = np.where(kept, np.cumsum(kept) - 1, -1)[members]
    return Clusters(of_point, classes[kept], boxes[kept], scores[kept])


def _covers_origin(boxes: np.ndarray) -> np.ndarray:
    origin = (boxes[:, 0] + 1j * boxes[:, 1]) * np.exp(-1j * boxes[:, 6])
    return (abs(origin.real) < boxes[:, 3] / 2) & (abs(origin.imag) < boxes[:, 4] / 2)


@compiled
def _cell_keys(
    points: np.ndarray, labels: np.ndarray, footprints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of things, and their cells' keys, which sort by class, x and y."""
    rows, keys, count = np.empty(len(labels), np.int64), np.empty(len(labels), np.int64), 0
    for i in range(len(labels)):
        x, y = points[i, 0] / CELL, points[i, 1] / CELL
        if footprints[labels[i], 0] > 0 and abs(x) + abs(y) < SIDE // 2 - 2:
            column = math.floor(x) + SIDE // 2 + labels[i] * SIDE
            rows[count], keys[count] = i, column * SIDE + math.floor(y) + SIDE // 2
            count += 1
    return rows[:count], keys[:count]


@helper
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def _touching(keys: np.ndarray) -> np.ndarray:
    """For each of the sorted keys, the first cell of its eight-connected piece."""
    parents = np.arange(len(keys))
    start = 0
    for cell in range(len(keys)):
        while keys[start] < keys[cell] - SIDE - 1:
            start += 1
        for other in range(start, cell):
            if keys[other] <= keys[cell] - SIDE + 1 or keys[other] == keys[cell] - 1:
                a, b = _root(parents, cell), _root(parents, other)
                parents[max(a, b)] = min(a, b)
    for cell in range(len(keys)):
        parents[cell] = _root(parents, cell)
    return parents


@helper
def _extents(
    cells: np.ndarray, groups: np.ndarray, count: int, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(count, DIRECTIONS) each group's least and greatest coordinate along each direction."""
    low = np.full((count, DIRECTIONS), np.inf, np.float32)
    high = np.full((count, DIRECTIONS), -np.inf, np.float32)
    for cell in range(len(cells)):
        x, y, least, most = cells[cell, 0], cells[cell, 1], low[groups[cell]], high[groups[cell]]
        for d in range(DIRECTIONS):
            along = x * axes[0, d] + y * axes[1, d]
            least[d], most[d] = min(least[d], along), max(most[d], along)
    return low, high


@compiled
def _join(
    cells: np.ndarray, pieces: np.ndarray, sizes: np.ndarray, classes: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """The first piece of each piece's object. Pieces are numbered by class and least x."""
    low, high = _extents(cells, pieces, len(sizes), axes)
    across = DIRECTIONS // 2
    pairs = [(0.0, 0, 0)][:0]
    for a in range(len(sizes)):
        for b in range(a + 1, len(sizes)):
            if classes[b] != classes[a] or low[b, 0] - high[a, 0] > sizes[a, 2]:
                break
            gap = 0.0  # between their convex hulls
            for step in range(DIRECTIONS):
                d = (step + across) % DIRECTIONS  # y first, which parts most pairs
                gap = max(gap, low[b, d] - high[a, d], low[a, d] - high[b, d])
                if gap > sizes[a, 2]:
                    break
            else:
                pairs.append((gap, a, b))
    pairs.sort()

    parents = np.arange(len(sizes))
    spans = np.empty(DIRECTIONS, np.float32)
    for _, first, second in pairs:
        a, b = _root(parents, first), _root(parents, second)
        if a == b:
            continue
        a, b = min(a, b), max(a, b)
        for d in range(DIRECTIONS):
            spans[d] = max(high[a, d], high[b, d]) - min(low[a, d], low[b, d])
        for d in range(DIRECTIONS):
            if spans[d] <= sizes[a, 0] and spans[(d + across) % DIRECTIONS] <= sizes[a, 1]:
                parents[b] = a
        if parents[b] == a:
            for d in range(DIRECTIONS):
                low[a, d], high[a, d] = min(low[a, d], low[b, d]), max(high[a, d], high[b, d])
    for piece in range(len(sizes)):
        parents[piece] = _root(parents, piece)
    return parents


@compiled
def _yaws(cells: np.ndarray, clusters: np.ndarray, count: int, axes: np.ndarray) -> np.ndarray:
    """The heading at which each cluster's cells lie nearest to its box's sides.

    The smallest box would not do: around the two sides that a LiDAR sees, a diagonal one is as
    small.
    """
    low, high = _extents(cells, clusters, count, axes)
    across = DIRECTIONS // 2
    costs = np.zeros((count, across), np.float32)
    inside = np.empty(DIRECTIONS, np.float32)
    for cell in range(len(cells)):
        x, y, m = cells[cell, 0], cells[cell, 1], clusters[cell]
        for d in range(DIRECTIONS):
            along = x * axes[0, d] + y * axes[1, d]
            inside[d] = min(along - low[m, d], high[m, d] - along)
        for d in range(across):
            costs[m, d] += min(inside[d], inside[d + across])
    yaws = np.empty(count)
    for m in range(count):
        d = costs[m].argmin()
        is_longer = high[m, d] - low[m, d] >= high[m, d + across] - low[m, d + across]
        yaws[m] = (d if is_longer else d - across) * math.pi / DIRECTIONS
    return yaws


@compiled
def _boxes(
    points: np.ndarray, clusters: np.ndarray, yaws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(M, 7) the boxes around each cluster's points, and (M,) how far those reach from above."""
    cos, sin = np.cos(yaws), np.sin(yaws)
    low, high = np.full((len(yaws), 3), np.inf), np.full((len(yaws), 3), -np.inf)
    reaches = np.zeros(len(yaws))
    for i in range(len(points)):
        m, x, y, z = clusters[i], points[i, 0], points[i, 1], np.float64(points[i, 2])
        reaches[m] = max(reaches[m], math.sqrt(x * x + y * y))
        for axis, along in enumerate((cos[m] * x + sin[m] * y, cos[m] * y - sin[m] * x, z)):
            low[m, axis], high[m, axis] = min(low[m, axis], along), max(high[m, axis], along)
    boxes = np.empty((len(yaws), 7))
    for m in range(len(yaws)):
        for axis in range(3):
            boxes[m, axis] = (low[m, axis] + high[m, axis]) / 2
            boxes[m, axis + 3] = max(high[m, axis] - low[m, axis], CELL)
        u, v = boxes[m, 0], boxes[m, 1]
        boxes[m, 0], boxes[m, 1] = cos[m] * u - sin[m] * v, sin[m] * u + cos[m] * v
        boxes[m, 6] = yaws[m]
    return boxes, reaches
