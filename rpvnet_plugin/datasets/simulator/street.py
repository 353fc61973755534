"""The plan of a street: a crossroads, four blocks, and what stands along their fronts."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from . import site as ids
from .furniture import bush, fence, house, street_light, traffic_sign, tree
from .people import bicycle, motorcycle, person
from .scene import BOX, ELLIPSOID, Scene
from .site import Site
from .vehicles import bus, car, truck

EXTENT = 110.0  # metres from the crossroads to the end of each block
KERB = 0.13
LANE = 3.2
BAY = 2.1  # the width of a parking lane
SPEED = 10.0  # of the traffic, in metres a second


def build_street(rng: np.random.Generator) -> Scene:
    """A random street. The origin is on the right-hand lane, and traffic runs along x."""
    world = Site(rng)
    crossing = world.at(rng.choice([-1, 1]) * rng.uniform(14, 40), LANE / 2)
    crossing.add(BOX, ids.ROAD, (0, 0, -1), (3 * EXTENT, 3 * EXTENT, 1), 0.25)
    for quarter in range(4):
        arm = crossing.at(0, 0, yaw=quarter * np.pi / 2)
        for x in np.arange(8, 60, 9.0):
            arm.add(BOX, ids.MARKING, (x, 0, 0), (3, 0.12, 0.003), 0.5)
        _block(arm.at(LANE + BAY, LANE + BAY))
    still = len(world.shapes)
    _traffic(world)
    lanes = [np.sign(LANE / 2 - shape.centre[1]) for shape in world.shapes[still:]]
    return Scene(world.shapes, [SPEED * lane for lane in lanes])


def start_some_cars(scene: Scene, rng: np.random.Generator) -> None:
    """Toss a coin for each car, in a lane or in a bay: it drives ahead, or it stands.

    So only its motion tells a moving car from a parked one. All other traffic stands.
    """
    scene.speeds, scene.headings = np.zeros(len(scene.label)), scene.axes[:, :, 0]
    for label in np.unique(scene.label[scene.label & 0xFFFF == ids.CAR]):
        if rng.random() < 0.5:
            car = scene.label == label
            scene.speeds[car] = rng.uniform(SPEED / 2, SPEED)
            scene.label[car] += ids.MOVING_CAR - ids.CAR


def _along(site: Site, start: float, end: float, gap: tuple[float, float]) -> Iterator[float]:
    """Positions from `start` to `end` at random gaps."""
    x = start + site.rng.uniform(0, gap[0])
    while x < end:
        yield x
        x += site.rng.uniform(*gap)


def _pick(site: Site, odds: dict[Any, float]) -> None:
    """Call one of the builders on the site, or none where the odds leave room."""
    draw = site.rng.random()
    for build, chance in odds.items():
        if (draw := draw - chance) < 0:
            return build(site)
    return None


def _block(corner: Site) -> None:
    """The block that fills +x and +y from its corner of the crossroads."""
    walk = corner.rng.uniform(1.8, 3.2)
    middle = (EXTENT + walk) / 2
    corner.add(BOX, ids.SIDEWALK, (EXTENT / 2, EXTENT / 2, 0), (EXTENT, EXTENT, KERB), 0.3)
    lawn = (EXTENT - walk, EXTENT - walk)
    corner.add(BOX, ids.TERRAIN, (middle, middle, 0), (*lawn, KERB + 0.02), 0.35)
    corner.add(BOX, ids.TERRAIN, (middle, middle, 0), (*lawn, KERB + 0.13), 0.35, fill=0.07)
    traffic_sign(corner.at(1.0, 0.5, KERB, corner.rng.uniform(-0.5, 0.5)))
    # Each front runs along its own x, with the block on its left.
    _front(corner, walk, 4, 85)
    _front(corner.at(0, 89, yaw=-np.pi / 2), walk, 0, 85)


def _front(kerb: Site, walk: float, start: float, end: float) -> None:
    rng = kerb.rng
    if rng.random() < 0.6:
        kerb.add(BOX, ids.PARKING, ((start + end) / 2, -BAY / 2, 0), (end - start, BAY, 0.02), 0.3)
    for x in _along(kerb, start + 3, end - 3, (5.4, 8)):
        bay = kerb.at(x, rng.normal(-1.05, 0.08), 0.01, rng.normal(np.pi, 0.03))
        _pick(bay, {car: 0.5, motorcycle: 0.05})
    for x in _along(kerb, start, end, (7, 13)):
        odds = {tree: 0.35, street_light: 0.35, traffic_sign: 0.15}
        _pick(kerb.at(x, 0.45, KERB), odds)
    for x in _along(kerb, start, end, (4, 9)):
        _pick(kerb.at(x, rng.uniform(1.0, walk - 0.5), KERB, rng.uniform(0, 6.3)), {person: 0.16})
        _pick(kerb.at(x + 2, walk - 0.35, KERB, rng.normal(0, 0.1)), {bicycle: 0.09})
    edges = [start, *_along(kerb, start + 10, end - 10, (12, 20)), end]
    for left, right in zip(edges, edges[1:]):
        _plot(kerb.at(left, walk, KERB), right - left)


def _plot(site: Site, width: float) -> None:
    """A house behind a garden, or a patch of park."""
    rng, garden = site.rng, site.rng.uniform(3, 8)
    if built := rng.random() < 0.7:
        house(site.at(1, garden), width - rng.uniform(2, 5))
    else:
        garden = 20
        mound = (width, 14, rng.uniform(0.6, 1.6))
        site.add(ELLIPSOID, ids.TERRAIN, (width / 2, 9, -mound[2] / 2), mound, 0.35)
        site.add(ELLIPSOID, ids.TERRAIN, (width / 2, 9, 0.1 - mound[2] / 2), mound, 0.35, fill=0.1)
    border = rng.random()
    if border < 0.35:
        fence(site.at(0, 0.1), width - 3)
    elif border < 0.65:
        hedge = (width - 3, rng.uniform(0.8, 1.3), rng.uniform(1.0, 1.9))
        site.add(BOX, ids.VEGETATION, (width / 2, 0.7, 0), hedge, fill=0.25)
    elif built and border < 0.75:
        site.add(BOX, ids.OTHER_GROUND, (width / 2, garden / 2, 0), (5, garden, 0.14), 0.3)
    for x in _along(site, 0, width, (3, 6)):
        shrub = partial(bush, size=rng.uniform(1.2, 2.8))
        _pick(site.at(x, rng.uniform(1.8, garden - 1)), {shrub: 0.5, tree: 0.2 if built else 0.5})


def _traffic(ego: Site) -> None:
    """Vehicles in both lanes, clear of the one that carries the sensor."""
    odds = {
        car: 0.25,
        truck: 0.08,
        bus: 0.05,
        partial(bicycle, label=ids.BICYCLIST): 0.14,
        partial(motorcycle, label=ids.MOTORCYCLIST): 0.08,
    }
    for y, yaw in ((0, 0), (LANE, np.pi)):
        for x in _along(ego, -60, 60, (13, 18)):
            if abs(x) > 11:
                _pick(ego.at(x, y, yaw=yaw), odds)
