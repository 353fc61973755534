"""What stands still in a street: plants, posts, fences and buildings. Lengths are metres."""

import numpy as np

from .scene import BOX, CYLINDER, ELLIPSOID
from .site import BUILDING, FENCE, POLE, SIGN, TRUNK, VEGETATION, Site


def bush(site: Site, size: float, fill: float = 0.3) -> None:
    """A few overlapping clouds of leaves, about `size` across."""
    for _ in range(4):
        base = site.rng.uniform(-0.25, 0.25, 3) * size
        site.add(ELLIPSOID, VEGETATION, base, site.rng.uniform(0.6, 0.9, 3) * size, fill=fill)


def tree(site: Site) -> None:
    height, girth = site.rng.uniform(2.3, 3.2), site.rng.uniform(0.25, 0.6)
    site.add(CYLINDER, TRUNK, (0, 0, 0), (girth, girth * 1.1, height + 0.8))
    site.add(CYLINDER, TRUNK, (0.02, 0, 0), (girth * 1.25, girth * 1.25, height), fill=0.4)
    bush(site.at(0, 0, height), site.rng.uniform(3.5, 5.5), fill=0.12)


def street_light(site: Site) -> None:
    site.add(CYLINDER, POLE, (0, 0, 0), (0.17, 0.17, 7.0), 0.25)
    site.add(BOX, POLE, (0, -0.8, 6.9), (0.15, 1.7, 0.12), 0.25)


def traffic_sign(site: Site) -> None:
    height, size = site.rng.uniform(1.8, 2.3), site.rng.uniform(0.55, 0.8)
    site.add(CYLINDER, POLE, (0, 0, 0), (0.09, 0.09, height), 0.25)
    outline = site.rng.choice([BOX, ELLIPSOID])
    site.add(outline, SIGN, (0, 0, height - 0.05), (0.05, size, size), site.rng.uniform(0.6, 1.1))


def fence(site: Site, length: float) -> None:
    """Boards or a wire mesh between posts, along x from the site."""
    height, fill = site.rng.uniform(0.9, 1.7), site.rng.choice([0.5, 1.0])
    site.add(BOX, FENCE, (length / 2, 0, 0), (length, 0.04, height), 0.31, fill)
    for x in np.arange(0, length, 2.5):
        site.add(BOX, FENCE, (x, 0, 0), (0.1, 0.1, height + 0.08), 0.31)


def house(site: Site, width: float) -> None:
    """A building whose front runs along x from the site, with recessed windows."""
    depth, floors = site.rng.uniform(8, 12), site.rng.integers(2, 5)
    plaster, top = site.rng.uniform(0.3, 0.5), 3.0 * floors
    site.add(BOX, BUILDING, (width / 2, depth / 2 + 0.3, 0), (width, depth, top), plaster)
    site.add(BOX, BUILDING, (width / 2, 0.28, 0), (width - 0.2, 0.1, top), 0.1, dropout=0.6)
    for floor in range(floors + 1):
        low, high = max(3.0 * floor - 0.6, 0), min(3.0 * floor + 1.1, top)
        site.add(BOX, BUILDING, (width / 2, 0.15, low), (width, 0.3, high - low), plaster)
    for x in np.linspace(0.8, width - 0.8, max(int(width / 2.6), 2)):
        site.add(BOX, BUILDING, (x, 0.15, 0), (1.6, 0.3, top), plaster)


def post(site: Site) -> None:
    """A bollard, a lamp post or a mast, which may carry signs."""
    site, uniform = site.part(POLE), site.rng.uniform
    height = site.rng.choice([uniform(0.7, 1.3), uniform(2, 4), uniform(4, 9)])
    girth = uniform(0.05, 0.16) + 0.02 * uniform(0, height)
    site.rod((0, 0, 0), (*uniform(-0.02, 0.02, 2) * height, height), girth, uniform(0.1, 0.5))
    for _ in range(site.rng.integers(3) if height > 2 else 0):
        width, outline = uniform(0.3, 0.9), site.rng.choice([BOX, ELLIPSOID])
        base = (girth / 2, uniform(-0.2, 0.2), uniform(1.4, min(height, 3.2)))
        site.add(outline, SIGN, base, (0.05, width, uniform(0.3, 0.9)), uniform(0.5, 1.1))


def plant(site: Site) -> None:
    """A shrub as tall as a person or a bicycle, or a tree of any age."""
    site, uniform = site.part(TRUNK), site.rng.uniform
    width, height, foot = uniform(0.4, 1.4), uniform(0.6, 2), np.zeros(3)
    if uniform() < 0.5:
        width, height = uniform(1, 4), uniform(1.2, 4)
        foot = np.array([*uniform(-0.25, 0.25, 2), uniform(1.7, 3.2)])
        site.rod((0, 0, 0), 1.15 * foot, uniform(0.06, 0.16) * width + 0.04, uniform(0.2, 0.45))
    shade, fill = uniform(0.15, 0.5), uniform(0.1, 0.5)
    for _ in range(5):
        base = foot + uniform(-0.3, 0.3, 3) * (width, width, height)
        size = uniform(0.5, 0.9, 3) * (width, width, height)
        site.add(ELLIPSOID, VEGETATION, base, size, shade, fill)


def structure(site: Site) -> None:
    """A pillar, a cabinet, a wall or a shelter: flat faces that are no vehicle's."""
    site, uniform = site.part(BUILDING), site.rng.uniform
    shade, style = uniform(0.1, 0.55), uniform()
    if style < 0.4:
        size = (*uniform(0.35, 0.9, 2), site.rng.choice([uniform(0.9, 1.6), uniform(2.3, 5)]))
        site.add(site.rng.choice([BOX, CYLINDER]), BUILDING, (0, 0, 0), size, shade)
        return
    half, depth, top = uniform(1.2, 7), uniform(0.2, 2.6), uniform(2.3, 6)
    sill, eaves = np.sort(uniform(0, top, 2))
    site.slab((-half, half), depth, (-0.3, sill), shade)
    site.slab((-half, half), depth, (sill, eaves), shade * uniform(0, 1.5), 1, uniform(-0.7, 0.9))
    site.slab((-half, half), depth, (eaves, top), shade)
    if style < 0.75:
        site.slab((-half - 0.2, half + 0.2), depth + uniform(0.3, 3), (top - 0.2, top), shade)
    for x in np.linspace(-half, half, site.rng.integers(5)):
        site.slab((x - 0.2, x + 0.2), depth + 0.3, (-0.3, top), shade)


def hedge(site: Site) -> None:
    """A clipped hedge. Rays reach some way into it, which tells it from a fence."""
    uniform = site.rng.uniform
    half, width, top = uniform(1, 5), uniform(0.4, 1.2), uniform(0.7, 2.2)
    shade, fill = uniform(0.2, 0.5), uniform(0.25, 0.8)
    for start in np.arange(-half, half, 1.0):
        size = (1.1, width * uniform(0.93, 1.07), top * uniform(0.96, 1.04))
        site.add(BOX, VEGETATION, (start + 0.5, 0, 0), size, shade, fill)


def railing(site: Site) -> None:
    """A fence of bars or boards, which may stand on a low wall."""
    site, uniform = site.part(FENCE), site.rng.uniform
    half, top, shade = uniform(1, 5), uniform(0.8, 2), uniform(0.1, 0.5)
    foot = max(uniform(-0.6, 0.6), 0.02)
    site.slab((-half, half), 0.25, (-0.1, foot), uniform(0.1, 0.5))
    site.slab((-half, half), 0.03, (foot, top), shade, uniform(0.2, 2))
    site.slab((-half, half), 0.05, (top - 0.06, top), shade)
    for x in np.linspace(-half, half, int(half) + 2):
        site.slab((x - 0.05, x + 0.05), 0.1, (0, top + 0.05), shade)
