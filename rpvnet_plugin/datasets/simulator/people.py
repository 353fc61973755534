"""People, on foot and on two wheels. Each faces along x. Lengths are metres."""

import math

import numpy as np

from .scene import BOX, CYLINDER, ELLIPSOID
from .site import BICYCLE, BICYCLIST, MOTORCYCLE, MOTORCYCLIST, PERSON, Site, Vector

SIDES = np.array([[0, -1.0, 0], [0, 1.0, 0]])
ADULT = 1.75  # the height of a figure of scale 1, whose limbs follow
LEG, ARM, TORSO = 0.9, 0.64, 0.55
RIM = np.exp(1j * np.linspace(0, math.tau, 9))  # the corners of a wheel


def person(site: Site, heights: tuple[float, float] = (1.55, 1.9)) -> None:
    """Someone who stands, walks, bends or sits, and may carry something."""
    scale, stride = site.rng.uniform(*heights) / ADULT, site.rng.uniform(-0.2, 0.45)
    site = site.thing(PERSON)
    uniform = site.rng.uniform
    step = max(stride, 0) * site.rng.choice([-1, 1]) * np.array([[1], [-1]]) * (1, 0, 0)
    hip, lean = np.array([0, 0, 0.94 - 0.5 * max(stride, 0) ** 2]), uniform(-0.05, 0.18)
    if (pose := uniform()) < 0.1:  # sitting or crouching
        hip, lean = np.array([-0.4, 0, uniform(0.3, 0.6)]), uniform(0, 0.6)
    elif pose < 0.18:
        lean = uniform(0.3, 1.1)
    feet = step + uniform(0.07, 0.17) * SIDES + (0, 0, 0.04)
    hands = hip + uniform(0.22, 0.32) * SIDES - 0.7 * step + (0.5 * math.sin(lean), 0, -0.08)
    for hand in hands:
        if uniform() < 0.3:  # holding something up
            hand += uniform((0.15, -0.1, 0.15), (0.35, 0.1, 0.65))
    _figure(site, scale, scale * hip, lean, scale * feet, scale * hands)
    shade, hand = uniform(0.02, 0.55), scale * hands[0]
    if uniform() < 0.2:  # a coat or a skirt
        hem = uniform(0.35, 0.7) * hip[2] * scale
        size = (*uniform((0.3, 0.38), (0.42, 0.5)), 1.1 * scale * hip[2] - hem)
        site.add(CYLINDER, PERSON, (scale * hip[0], 0, hem), size, shade)
    if uniform() < 0.25:  # a bag or a suitcase
        bag = uniform((0.25, 0.1, 0.25), (0.45, 0.25, 0.6))
        site.add(BOX, PERSON, hand - (0, 0.05, bag[2]), bag, uniform(0.02, 0.55))
    if uniform() < 0.04:
        umbrella = (*[uniform(0.8, 1.15)] * 2, 0.25)
        site.add(ELLIPSOID, PERSON, (0.1, 0, scale * (hip[2] + 0.85)), umbrella, shade)


def bicycle(site: Site, label: int = BICYCLE) -> None:
    """A bicycle, with its rider if the label is BICYCLIST."""
    site = site.thing(label)
    uniform = site.rng.uniform
    radius, half, paint = uniform(0.28, 0.36), uniform(0.5, 0.58), uniform(0, 0.5)
    for x in (-half, half):
        _wheel(site, x, radius, uniform(0.035, 0.06), spokes=uniform(0.03, 0.3))
    saddle, crank = np.array([-0.24, 0, uniform(0.8, 1.02)]), np.array([-0.08, 0, 0.28])
    bar = np.array([half - 0.17, 0, uniform(0.9, 1.15)])
    head, rear, front = bar - (-0.04, 0, 0.22), (-half, 0, radius), (half, 0, radius)
    top = saddle - (0, 0, uniform(0.15, 0.45))
    grips = bar + uniform(0.22, 0.34) * SIDES
    tubes = (saddle, crank), (crank, head), (top, head), (bar, front), (top, rear), (crank, rear)
    for start, end in (*tubes, grips):
        site.rod(start, end, uniform(0.03, 0.06), paint, dropout=0.15)
    site.add(ELLIPSOID, label, saddle, (0.3, 0.17, 0.09), 0.05)
    for x, chance in ((-half - 0.05, 0.35), (half + 0.08, 0.2)):  # panniers, a seat or a basket
        if uniform() < chance:
            size = uniform((0.25, 0.14, 0.08), (0.42, 0.5, 0.4))
            site.add(
                BOX, label, (x, 0, uniform(0.45, 0.75)), size, uniform(0, 0.4), uniform(0.5, 1)
            )
    if label == BICYCLIST:
        angle = uniform(0, math.tau)
        pedal = np.array([0.17 * math.cos(angle), 0.13, 0.17 * math.sin(angle)])
        feet = crank + np.array([-pedal, pedal])
        if uniform() < 0.15:  # waiting, with a foot down
            feet[0] = (-0.15, -0.35, 0.05)
        _figure(site, uniform(0.9, 1.08), saddle + (0, 0, 0.1), uniform(0.1, 1), feet, grips)


def motorcycle(site: Site, label: int = MOTORCYCLE) -> None:
    """A scooter or a motorcycle, with its riders if the label is MOTORCYCLIST."""
    site = site.thing(label)
    uniform = site.rng.uniform
    is_scooter, paint, gloss = uniform() < 0.5, uniform(0, 0.45), uniform(0, 0.35)
    radius = uniform(0.2, 0.27) if is_scooter else uniform(0.28, 0.34)
    half, seat, width = uniform(0.58, 0.78), uniform(0.72, 0.86), uniform(0.32, 0.55)
    bar = np.array([half - 0.3, 0, uniform(0.95, 1.15)])
    grips = bar + uniform(0.3, 0.4) * SIDES
    for x in (-half, half):
        _wheel(site, x, radius, uniform(0.1, 0.16), spokes=uniform(0.4, 1))
    site.rod(grips[0], grips[1], 0.06, paint)
    site.rod((half, 0, radius), bar, (0.1, 0.22), paint, gloss)
    tail = (-half - uniform(0.2, 0.4), 0, seat - uniform(0, 0.2))
    site.rod(tail, (0.15, 0, seat - 0.2), (uniform(0.25, 0.5), width), paint, gloss, ELLIPSOID)
    site.slab((-half, -0.05), 0.28, (seat - 0.12, seat), 0.05)
    site.slab((-half - 0.32, -half - 0.3), 0.2, (0.45, 0.62), uniform(0.4, 1))  # the number plate
    site.slab((-0.45, 0.35), 0.8 * width, (0.18, 0.35 if is_scooter else 0.6), uniform(0, 0.3), 0.9)
    if not is_scooter:
        site.add(ELLIPSOID, label, (0.15, 0, seat - 0.2), (0.65, width, 0.38), paint, 1, gloss)
    if is_scooter or uniform() < 0.5:  # a leg shield or a fairing, up to any windscreen
        top = bar + (0.05, 0, uniform(0, 0.4))
        site.rod(
            (half - 0.2, 0, 0.2), top, (uniform(0.2, 0.5), width + 0.1), paint, gloss, ELLIPSOID
        )
    for grip in grips:
        site.add(ELLIPSOID, label, grip + (0, 0, 0.12), (0.06, 0.14, 0.1), paint)
    if uniform() < 0.35:  # a top case or a delivery box
        site.add(BOX, label, (-half - 0.1, 0, seat), uniform(0.3, 0.52, 3), uniform(0, 0.45))
    if label == MOTORCYCLIST:
        feet = (uniform(-0.2, 0.3), 0, 0.33) + 0.22 * SIDES
        if uniform() < 0.25:
            feet = (0, 0, 0.05) + 0.4 * SIDES
        _figure(site, uniform(0.92, 1.08), (-0.25, 0, seat + 0.08), uniform(0, 0.6), feet, grips)
        if uniform() < 0.15:
            feet, hands = (-0.35, 0, 0.4) + 0.27 * SIDES, (-0.25, 0, seat + 0.3) + 0.2 * SIDES
            _figure(site, 0.95, (-0.62, 0, seat + 0.12), uniform(0, 0.3), feet, hands)


def _wheel(site: Site, x: float, radius: float, tyre: float, spokes: float) -> None:
    """A ring around a porous disc, of which the share `spokes` is solid."""
    rim = [(x + at.real, 0, radius + at.imag) for at in (radius - tyre / 2) * RIM]
    shade = site.rng.uniform(0, 0.2)
    for start, end in zip(rim, rim[1:]):
        site.rod(start, end, tyre, shade, dropout=0.2)
    disc = (1.8 * radius, tyre, 1.8 * radius)
    site.add(ELLIPSOID, site.label, (x, 0, 0.1 * radius), disc, shade + 0.1, spokes)


def _figure(
    site: Site, scale: float, hip: Vector, lean: float, feet: np.ndarray, hands: np.ndarray
) -> None:
    """A body that leans ahead by `lean` radians, and reaches its (2, 3) `feet` and `hands`."""
    uniform = site.rng.uniform
    bulk = scale * uniform(0.85, 1.35)
    trousers, top, hair = (uniform(0.02, 0.5) + uniform(-0.18, 0.18, 3)).clip(0)
    spine = scale * np.array([math.sin(lean) + 1e-3, 0, math.cos(lean)])
    neck = hip + TORSO * spine
    site.rod(hip - 0.22 * spine, neck + 0.1 * spine, (0.27 * bulk, 0.4 * bulk), top, 0, ELLIPSOID)
    site.add(ELLIPSOID, site.label, neck - 0.24 * spine, (0.24 * bulk, 0.48 * bulk, 0.25), top)
    head = 0.29 if site.label == MOTORCYCLIST else uniform(0.17, 0.24)
    size = (head, 0.85 * head, 0.27)
    site.add(ELLIPSOID, site.label, neck + (0.03, 0, 0), size, hair, 1, uniform(0, 0.5))
    for side, foot, hand in zip(SIDES, feet, hands):
        _limb(site, hip + 0.09 * bulk * side, foot, LEG * scale, 0.18 * bulk, trousers)
        shoulder = neck - 0.08 * spine + 0.2 * bulk * side
        _limb(site, shoulder, hand, ARM * scale, 0.11 * bulk, top, bend=-1)
    if uniform() < 0.25:  # a rucksack
        base = neck - 0.3 * spine - (0.2, 0, 0.22)
        site.add(ELLIPSOID, site.label, base, (0.28, 0.34, 0.5), uniform(0.02, 0.5))


def _limb(
    site: Site, start: Vector, end: Vector, length: float, girth: float, shade: float, bend: int = 1
) -> None:
    """Two bones. Their joint bends ahead like a knee, or with `bend=-1` back like an elbow."""
    x, _, z = along = np.subtract(end, start)
    slack = math.sqrt(max(length**2 - along @ along, 0)) / 2
    joint = start + along / 2 + bend * slack / (math.hypot(x, z) + 1e-6) * np.array([-z, 0, x])
    site.rod(start, joint, 0.9 * girth, shade)
    site.rod(joint - 0.05 * along, end, 0.7 * girth, shade)
