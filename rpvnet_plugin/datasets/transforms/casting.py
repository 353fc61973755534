"""Simulated road users and street furniture, cast into a real scan. Lengths are metres."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS

from ...errors import InputError
from ...geometry.model_frame import with_channels
from ...geometry.moves import about_z, azimuth, elevation, moved
from ...structures.class_names import find_class, kind_of
from ..base import ScanDataset
from ..simulator import site as ids
from ..simulator.furniture import hedge, plant, post, railing, structure
from ..simulator.people import bicycle, motorcycle, person
from ..simulator.scene import Scene, Shape
from ..simulator.site import Site
from ..simulator.vehicles import bus, car, trailer, truck, van
from .floor_plan import FloorPlan, heights_above_ground
from .mixing import class_table
from .sample import Sample, add, keep, points_of

Builder = Callable[[Site], None]

NAMES = {
    ids.PERSON: "person", ids.BICYCLE: "bicycle", ids.BICYCLIST: "bicyclist",
    ids.MOTORCYCLE: "motorcycle", ids.MOTORCYCLIST: "motorcyclist", ids.CAR: "car",
    ids.TRUCK: "truck", ids.BUS: "bus", ids.OTHER_VEHICLE: "trailer", ids.POLE: "pole",
    ids.SIGN: "traffic-sign", ids.TRUNK: "trunk", ids.VEGETATION: "vegetation",
    ids.BUILDING: "building", ids.FENCE: "fence",
}  # fmt: skip
NEAREST, FARTHEST = 2.5, 50.0  # of the ground that objects stand on
IN_THE_WAY = (0.35, 2.0)  # the heights at which a scan's points leave no room
SPOTS = 2048  # ground points on offer in a scan
TRIES = 16  # those tried for one object
SNUG = 0.15  # taken off an object's outline, so that it can touch a wall
BRIGHT = 0.42  # the 90th percentile of KITTI's intensities, whose scale reflectances have
LASERS = 128  # told apart by elevation, at a third of a degree
SKY = 100.0  # the length of a ray that returned nothing


def _build_crowd(site: Site) -> None:
    """One person or several close together, perhaps by a post. Some are children."""
    rng = site.rng
    if rng.random() < 0.15:
        post(site.at(-rng.uniform(0.2, 0.5), 0))
    for _ in range(rng.choice([1, 1, 1, 1, 2, 2, 3, 5])):
        person(
            site.at(0, 0, yaw=rng.normal(0, 0.8)), (1.5, 1.95) if rng.random() < 0.92 else (1, 1.5)
        )
        site = site.at(rng.uniform(-0.7, 0.7), rng.uniform(0.5, 1.0))


def _build_row(build: Builder, site: Site) -> None:
    """One parked two-wheeler or several side by side, perhaps locked to a post."""
    rng = site.rng
    gap, angle = rng.uniform(0.55, 1.1), rng.normal(0, 0.3)
    if rng.random() < 0.35:
        post(site.at(rng.uniform(-0.3, 0.3), -rng.uniform(0.1, 0.3)))
    for place in range(rng.choice([1, 1, 1, 2, 3, 6])):
        build(site.at(rng.normal(0, 0.12), place * gap, yaw=rng.normal(angle, 0.12)))


def _build_car_or_van(site: Site) -> None:
    (car if site.rng.random() < 0.4 else van)(site)


def _build_plant_or_hedge(site: Site) -> None:
    (hedge if site.rng.random() < 0.45 else plant)(site)


def _build_truck(site: Site) -> None:
    truck(site, (2.6, 7) if site.rng.random() < 0.85 else (7, 13))


class Kind(NamedTuple):
    build: Builder
    mean_count: float  # of objects, or of groups, in a scan
    on_road: float  # the odds of a spot on the road, against 1 on other ground


KINDS = {
    "bus": Kind(partial(bus, lengths=(6.5, 13)), 0.35, 20),
    "truck": Kind(_build_truck, 0.5, 10),
    "trailer": Kind(trailer, 0.1, 2),
    "car": Kind(_build_car_or_van, 0.8, 10),
    "building": Kind(structure, 1.5, 0.02),
    "bicyclist": Kind(partial(bicycle, label=ids.BICYCLIST), 0.8, 2),
    "motorcyclist": Kind(partial(motorcycle, label=ids.MOTORCYCLIST), 0.7, 10),
    "pole": Kind(post, 2, 0.02),
    "fence": Kind(railing, 0.6, 0.02),
    "vegetation": Kind(_build_plant_or_hedge, 3.5, 0.01),
    "motorcycle": Kind(partial(_build_row, motorcycle), 0.7, 0.5),
    "bicycle": Kind(partial(_build_row, bicycle), 0.9, 0.1),
    "person": Kind(_build_crowd, 3.5, 0.3),
}


@TRANSFORMS.register_module()
class CastObjects(BaseTransform):
    """Stand simulated objects on the scan's free ground, and meet them with the scan's own rays.

    So they have the density of any sensor, and hide what lies behind them. Use it before any step
    that moves the sensor from the origin, or that merges sweeps.

    Args:
        counts: The mean number in a scan of any of `KINDS`, in place of its default. A kind is
            cast only if the data set has a class for it.
        ground: The classes to stand on; by default the class file's `ground`.
        beside: The share of objects that stand close to something, where they are hard to see.
    """

    def __init__(
        self,
        counts: Mapping[str, float] | None = None,
        ground: tuple[str, ...] | None = None,
        beside: float = 0.5,
        prob: float = 0.9,
    ) -> None:
        self.counts = {name: kind.mean_count for name, kind in KINDS.items()} | dict(counts or {})
        if unknown := self.counts.keys() - KINDS.keys():
            raise InputError(f"CastObjects cannot cast {sorted(unknown)}; use {', '.join(KINDS)}")
        self.ground = ground
        self.beside = beside
        self.prob = prob
        self.classes: np.ndarray | None = None  # by the simulator's raw id

    def prepare(self, dataset: ScanDataset) -> None:
        """Match the kinds with the classes. A `ScanDataset` calls this when it starts."""
        taxonomy = dataset.taxonomy
        self.classes = np.full(max(NAMES) + 1, taxonomy.ignore_index)
        for raw, name in NAMES.items():
            if (index := find_class(name, taxonomy.names)) is not None:
                self.classes[raw] = index
        self.kinds = [name for name in KINDS if find_class(name, taxonomy.names) is not None]
        if not self.kinds:
            raise InputError(
                f"CastObjects has no shape for any class of '{taxonomy.name}'; it knows "
                f"{', '.join(KINDS)}, so use those names in the class file"
            )
        self.is_ground = class_table(taxonomy, self.ground or taxonomy.ground, "ground")
        self.is_road = taxonomy.table([n for n in taxonomy.names if kind_of(n) == "road"])

    def transform(self, sample: Sample) -> Sample:
        if self.classes is None:
            raise InputError(
                "CastObjects needs one of rpvnet_plugin's data sets, such as SemanticKittiScans"
            )
        if np.random.rand() < self.prob:
            rng = np.random.default_rng(np.random.randint(2**31))
            if shapes := self._place(points_of(sample), sample["pts_semantic_mask"], rng):
                sample["cast"] = Cast(Scene(shapes), self.classes, rng)
                sample["cast"].show(sample)
        return sample

    def _place(
        self, points: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> list[Shape]:
        """Build objects, and move each to free ground. One that finds no room is left out."""
        distance, on_ground = np.hypot(points[:, 0], points[:, 1]), self.is_ground[labels]
        rows = np.flatnonzero(on_ground & (distance > NEAREST) & (distance < FARTHEST))
        if not len(rows):
            return []
        heights = heights_above_ground(points, on_ground)
        plan = FloorPlan(points[(heights > IN_THE_WAY[0]) & (heights < IN_THE_WAY[1])])
        # Points thin out with distance, so far ones get more weight.
        weights = distance[rows].astype(float) ** 2.3
        rows = rng.choice(rows, SPOTS, p=weights / weights.sum())
        spots, on_road = points[rows, :3].astype(float), self.is_road[labels[rows]]
        is_beside = plan.is_near_taken(spots)
        busy, beam_spread = rng.uniform(0.3, 1.7), rng.uniform(0, 0.0012)
        shapes = []
        for name in self.kinds:
            for _ in range(rng.poisson(busy * self.counts[name])):
                odds = np.where(on_road, KINDS[name].on_road, 1.0)
                if rng.random() < self.beside and KINDS[name].on_road <= 1:
                    odds *= is_beside + 1e-3
                site = Site(rng)
                KINDS[name].build(site)
                tried = spots[rng.choice(SPOTS, TRIES, p=odds / odds.sum())]
                if place := plan.find_room(*_measure_outline(site.shapes), tried):
                    shapes += _move_to(site.shapes, *place, beam_spread)
        return shapes


@dataclass(frozen=True, eq=False)
class Cast:
    """A sample's cast objects. They are kept as its `cast`, so that merged sweeps see them too."""

    scene: Scene
    classes: np.ndarray  # by the simulator's raw id
    rng: np.random.Generator

    def show(self, sample: Sample, pose: np.ndarray | None = None) -> None:
        """Stop a sweep's rays at the objects. The (4, 4) `pose` leads from its frame to theirs."""
        scene, rng, points = self.scene, self.rng, points_of(sample)
        if not len(points):
            return
        pose = np.eye(4) if pose is None else pose
        loaded = sample.get("loaded", dict(columns=(), sweeps=1))
        ends = np.concatenate([points[:, :3], _find_lost_rays(points, rng)])
        lengths = np.sqrt(np.einsum("ij,ij->i", ends, ends))
        rays = ends / lengths[:, None]
        if loaded["sweeps"] > 1:  # points with an age are of earlier sweeps, which saw no objects
            lengths[: len(points)] *= points[:, -1] == 0
        distance, shape = scene.cast(pose[:3, 3], moved(rays, pose[:3, :3]), lengths)
        rows = np.flatnonzero(shape >= 0)
        rows = rows[rng.random(len(rows)) >= scene.dropout[shape[rows]] + rng.uniform(0, 0.15)]
        brightness = np.quantile(points[::16, 3], 0.9) / BRIGHT
        hits = _measure(rays[rows], distance[rows], scene.reflectance[shape[rows]], brightness, rng)
        # Nothing is known of further columns, so they take the values of random points.
        columns = points[rng.integers(len(points), size=len(rows)), 4:].T[: len(loaded["columns"])]
        keep(sample, shape[: len(points)] < 0)
        labels = self.classes[scene.label[shape[rows]] & 0xFFFF]
        add(sample, with_channels(hits, list(columns), loaded["sweeps"]), labels)


def _measure(
    rays: np.ndarray,
    distance: np.ndarray,
    reflectance: np.ndarray,
    brightness: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """(N, 4) returns along (N, 3) unit rays, with a random sensor's noise.

    Each laser has its own error of range and its own gain, and far returns are fainter.
    """
    laser = (3 * elevation(rays)).astype(np.intp) % LASERS
    error, gain = rng.normal(0, [[rng.uniform(0, 0.03)], [0.12]], (2, LASERS))[:, laser]
    distance = distance + error + rng.normal(0, rng.uniform(0.005, 0.03), len(rays))
    intensity = reflectance * (1 + gain) * np.interp(distance, (20, 50), (1, 0.6))
    intensity += rng.normal(0, rng.uniform(0.02, 0.12), len(rays))
    returns = [rays * distance[:, None], (brightness * intensity).clip(0, 1)]
    return np.column_stack(returns).astype(np.float32)


def _measure_outline(shapes: list[Shape]) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest x and y of the shapes that come near the ground."""
    low = [shape for shape in shapes if shape.centre[2] - shape.half[2] < 1] or shapes
    centres = np.array([shape.centre[:2] for shape in low])
    halves = np.array([shape.half[:2] for shape in low])
    return (centres - halves).min(axis=0) + SNUG, (centres + halves).max(axis=0) - SNUG


def _move_to(shapes: list[Shape], spot: np.ndarray, yaw: float, beam_spread: float) -> list[Shape]:
    """Move shapes to a spot. A beam widens with distance, so there they seem thicker."""
    centres = moved(np.array([shape.centre for shape in shapes]), about_z(yaw), spot)
    blur = beam_spread * float(np.hypot(*spot[:2]))
    return [
        shape._replace(centre=centre, half=shape.half + blur, yaw=shape.yaw + yaw)
        for shape, centre in zip(shapes, centres)
    ]


def _find_lost_rays(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The (M, 3) ends of rays that returned nothing, as from the sky, which a scan does not list.

    Where the panorama has a hole, it is filled with the rays of a turned copy of the scan.
    """
    column, up = (azimuth(points) + 180).astype(np.intp) % 360, elevation(points) + 90
    in_view = np.bincount(column, minlength=360) > 0
    # The rows must be as high as the beams are apart, or the gaps between beams would be filled.
    for height in (0.7, 1.5, 3.0, 6.0):
        row = (up / height).astype(np.intp)
        seen = np.zeros((row.max() + 1, 360), bool)
        seen[row, column] = True
        lower, upper = np.quantile(row[::16], (0.2, 0.6)).astype(int)
        if seen[lower : upper + 1, in_view].mean() > 0.8:
            break
    seen[:, ~in_view] = True
    ends = []
    for turn in rng.choice(np.flatnonzero(in_view), 3) - rng.choice(np.flatnonzero(in_view), 3):
        rows = np.flatnonzero(~np.roll(seen, -turn, axis=1)[row, column])
        seen[row[rows], (column[rows] + turn) % 360] = True
        ends.append(moved(points[rows, :3], about_z(np.radians(turn))))
    lost = np.concatenate(ends)
    return lost * (SKY / np.linalg.norm(lost, axis=1, keepdims=True))
