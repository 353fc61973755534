"""Cars, vans, trucks and buses. Each faces along x. Lengths are metres."""

from collections.abc import Sequence

import numpy as np

from .scene import BOX, CYLINDER, ELLIPSOID
from .site import BUS, CAR, OTHER_VEHICLE, TRUCK, Site, Span


def car(site: Site) -> None:
    site, uniform = site.thing(CAR), site.rng.uniform
    length, width, top = uniform(3.8, 4.7), uniform(1.65, 1.85), uniform(1.4, 1.65)
    paint, cabin = uniform(-0.05, 0.25), uniform(0.45, 0.6) * length
    site.add(BOX, CAR, (0, 0, 0.22), (length - 0.5, width, 0.55), paint, dropout=0.05)
    for end in (-1, 1):
        site.add(CYLINDER, CAR, (end * (length / 2 - 0.4), 0, 0.25), (0.8, width, 0.45), paint)
    site.add(ELLIPSOID, CAR, (0, 0, 0.45), (length * 1.02, width * 1.05, 0.62), paint)
    glass = (cabin * 1.45, width * 0.98, 2 * (top - 0.75))
    site.add(ELLIPSOID, CAR, (-0.3, 0, 1.5 - top), glass, 0.0, dropout=0.45)
    site.add(ELLIPSOID, CAR, (-0.35, 0, top - 0.4), (cabin, width * 0.75, 0.43), paint)
    for x in (-0.3 * length, 0.31 * length):
        for y in (0.1 - width / 2, width / 2 - 0.1):
            site.add(ELLIPSOID, CAR, (x, y, 0), (0.64, 0.3, 0.64), 0.1)


def van(site: Site) -> None:
    """A van or a tall car. With its cab and its load in one body, SemanticKITTI calls it a car."""
    site = site.thing(CAR)
    uniform = site.rng.uniform
    top = uniform(1.6, 2.15)
    half, width, paint = uniform(1.1, 1.3) * top, uniform(1.7, 1.95), uniform(0, 0.4)
    screen = _bonnet(site, half, width, top, paint)
    _shell(site, (-half, screen), width, (0.3, top), paint)
    _wheels(site, (-0.6 * half, 0.65 * half), width, 0.68)


def truck(site: Site, lengths: Span = (4.5, 6.5)) -> None:
    """A cab, and behind it a load of one of these `lengths`: a box, a tank or an open bed."""
    length, height = site.rng.uniform(*lengths), site.rng.uniform()
    site = site.thing(TRUCK)
    uniform = site.rng.uniform
    size = min(length / 7, 1) * uniform(0.75, 1)  # 0.3 for a light truck, and 1 for the heaviest
    width, floor, cab = 1.7 + 0.85 * size, 0.55 + 0.7 * size, uniform(1.6, 1.9) + 1.4 * size
    back, front, paint = -length / 2 - 1, length / 2 - 1, uniform(0.03, 0.55)
    screen = front + 1.9
    if uniform() < 0.2:
        screen = _bonnet(site, front + 2.8, width, cab, paint)
    _shell(site, (front + uniform(0.1, 0.35), screen), 0.95 * width, (0.4, cab), paint)
    site.slab((back + 0.2, front + 0.4), 0.4 * width, (floor - 0.35, floor), 0.1)
    site.slab((back + 0.1, back + 0.2), 0.9 * width, (0.4, 0.55), uniform(0.1, 0.9))
    for side in (-1, 1):  # tanks and lockers, and the mirrors
        lockers = (front - uniform(0.2, 0.55) * length, front)
        site.slab(lockers, 0.5, (0.35, floor), uniform(0, 0.3), 0.7, y=side * (width / 2 - 0.3))
        mirror = (0.65 * cab, 0.65 * cab + 0.35)
        site.slab((screen - 0.3, screen - 0.2), 0.2, mirror, 0.1, y=side * (width / 2 + 0.15))
    wheel, axle = 0.6 + 0.45 * size, back + 0.28 * length
    _wheels(site, [axle, front + 1, *[axle + 1.25] * (length > 6)], width, wheel)
    paint, style = uniform(0.05, 0.6), uniform()
    if style < 0.55:
        top = min(cab + 1.1 * height, 4)
        site.slab((back, front), width + 0.1, (floor, top), paint)
        site.add(
            ELLIPSOID,
            TRUCK,
            (front, 0, 2 * cab - top - 0.1),
            (3, width, 2.01 * (top - cab) + 0.2),
            paint,
        )
        return
    site.slab((back, front), width, (floor, floor + 0.12), paint)
    if style < 0.65:
        site.rod(
            (back, 0, floor + 0.4 * width), (front, 0, floor + 0.4 * width), 0.9 * width, paint
        )
        return
    _open_bed(site, (back, front), width, (floor, floor + 0.2 + 1.4 * size * height), paint)
    site.slab((front - 0.1, front), width, (floor, cab + 0.1), paint, uniform(0.3, 1))


def bus(site: Site, lengths: Span = (9.5, 12)) -> None:
    half = site.rng.uniform(*lengths) / 2
    site = site.thing(BUS)
    uniform = site.rng.uniform
    width, top, paint = min(1.5 + half / 4.5, 2.55), uniform(2.7, 3.3), uniform(0.05, 0.55)
    top += uniform(0.3, 1.1) * (half > 4.5 and uniform() < 0.2)  # a coach or a double-decker
    _shell(site, (-half, half), width, (uniform(0.25, 0.45), top), paint)
    roof = uniform(-half, half - 2.5)
    site.slab((roof, roof + 2.5), 0.7 * width, (top, top + uniform(0.05, 0.35)), paint)
    _wheels(site, (-0.5 * half, 0.6 * half), width, 0.95)


def trailer(site: Site) -> None:
    """A caravan or an open trailer."""
    site = site.thing(OTHER_VEHICLE)
    uniform = site.rng.uniform
    half, paint = uniform(1.1, 3), uniform(0.1, 0.6)
    width = min(1.1 + half / 2, 2.4)
    if uniform() < half / 3:
        _shell(site, (-half, half), width, (0.45, uniform(2, 2.8)), paint)
    else:
        site.slab((-half, half), width, (0.45, 0.55), paint)
        _open_bed(site, (-half, half), width, (0.5, uniform(0.8, 1.3)), paint)
    site.rod((half, 0, 0.45), (half + 1.2, 0, 0.45), 0.12, paint)
    _wheels(site, [-0.1], width + 0.2, 0.62)


def _wheels(site: Site, axles: Sequence[float], width: float, size: float) -> None:
    for x in axles:
        for y in (-width / 2, width / 2):
            site.rod((x, 0.72 * y, size / 2), (x, 1.01 * y, size / 2), size, 0.05, dropout=0.2)


def _bonnet(site: Site, front: float, width: float, top: float, paint: float) -> float:
    """Add a bonnet and a raked windscreen. Returns the x at which the cab's roof starts."""
    uniform = site.rng.uniform
    sill, foot = 0.55 * top, front - uniform(0.5, 1.1)
    screen = foot - uniform(0.3, 0.7)
    site.slab((screen, front - 0.35), width, (0.3, 0.85 * sill), paint)
    site.add(CYLINDER, site.label, (front - 0.35, 0, 0.3), (0.7, width, 0.8 * sill - 0.3), paint)
    site.rod((front, 0, 0.7 * sill), (screen - 0.8, 0, sill), (0.5, width), paint, 0.1, ELLIPSOID)
    site.rod((foot, 0, sill), (screen, 0, top - 0.05), (0.05, 0.85 * width), 0, 0.6, BOX)
    return screen


def _shell(site: Site, x: Span, width: float, z: Span, paint: float) -> None:
    """A hollow body with rounded ends, and a band of windows between pillars."""
    uniform = site.rng.uniform
    sill, eaves = z[0] + uniform(0.33, 0.5) * (z[1] - z[0]), z[1] - uniform(0.05, 0.2) * z[1]
    bulge, gloss = uniform(0.05, 0.3), uniform(0, 0.15)
    back, front = x[0] + bulge, x[1] - bulge
    # Clear glass lets rays in, dark glass loses them, and a painted panel sends them back.
    glass = (uniform(0, 0.15), uniform(0.1, 1), uniform(0.1, 0.9))
    panel = (paint, 1.0, gloss)
    panes, rear = (panel if uniform() < chance else glass for chance in (0.25, 0.5))
    site.slab((back, front), width, (z[0], sill), *panel)
    site.slab((back, front), 0.95 * width, (eaves, z[1] - 0.08), *panel)
    site.rod((back, 0, z[1] - 0.15), (front, 0, z[1] - 0.15), (0.3, 0.95 * width), paint)
    site.slab((back, front), 0.8 * width, (sill, sill + 0.4), 0.15, 0.1)  # seats and passengers
    for end, window in ((back, rear), (front, glass)):
        for low, high, surface in (
            (z[0], sill, panel),
            (sill, eaves, window),
            (eaves, z[1], panel),
        ):
            site.add(CYLINDER, site.label, (end, 0, low), (2 * bulge, width, high - low), *surface)
    for y in (0.06 - width / 2, width / 2 - 0.06):
        site.slab((back, front), 0.04, (sill, eaves), *panes, y=y)
        for pillar in np.linspace(back, front, int((front - back) / 1.3) + 2):
            site.slab((pillar - 0.06, pillar + 0.06), 0.1, (sill, eaves), *panel, y=y)


def _open_bed(site: Site, x: Span, width: float, z: Span, paint: float) -> None:
    """Side boards, and a load of boxes, heaps and machines between them."""
    uniform = site.rng.uniform
    for y in (-width / 2, width / 2):
        site.slab(x, 0.06, z, paint, y=y)
    site.slab((x[0], x[0] + 0.06), width, z, paint)
    for _ in range(site.rng.integers(5)):
        size = uniform((0.4, 0.4, 0.3), (0.5 * (x[1] - x[0]), width, 0.8 * width))
        base = (uniform(x[0] + size[0] / 2, x[1] - size[0] / 2), 0, z[0])
        site.add(site.rng.integers(3), site.label, base, size, uniform(0, 0.5), uniform(0.4, 1.5))
