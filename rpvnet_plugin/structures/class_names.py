"""The names that data sets give to the same kind of object."""

import re
from collections.abc import Sequence

# Each kind, and its other names.
SYNONYMS = {
    "person": "pedestrian people human person-sitting",
    "bicycle": "bike",
    "motorcycle": "motorbike scooter moped",
    "bicyclist": "cyclist",
    "car": "regular-vehicle",
    "truck": "lorry box-truck truck-cab",
    "bus": "school-bus articulated-bus",
    "trailer": "vehicular-trailer towed-object caravan",
    "construction-vehicle": "construction",
    "other-vehicle": "large-vehicle",
    "tram": "on-rails",
    "traffic-sign": "sign stop-sign",
    "traffic-cone": "cone trafficcone construction-cone",
    "trunk": "tree-trunk",
    "road": "driveable-surface asphalt",
    "sidewalk": "pavement walkable",
    "terrain": "grass",
}
KIND_OF = {name: kind for kind, names in SYNONYMS.items() for name in names.split()}
# The classes that take in a kind which has no class of its own, the closest first.
BROADER = {
    "bicyclist": "rider bicycle",
    "motorcyclist": "rider motorcycle",
    "van": "car vehicle",
    **dict.fromkeys(["car", "other-vehicle"], "vehicle"),
    **dict.fromkeys(
        ["truck", "bus", "trailer", "construction-vehicle", "tram"], "other-vehicle vehicle"
    ),
    **dict.fromkeys(["pole", "traffic-sign", "building", "fence"], "manmade"),
    "barrier": "fence",
    "bollard": "pole",
    "trunk": "vegetation",
}


# The classification codes of LAS 1.4's standard, for the kinds that have one besides ground.
ASPRS_GROUND, ASPRS_OTHER = 2, 1
ASPRS = {
    2: "ground",
    3: "low-vegetation",
    4: "medium-vegetation bush",
    5: "high-vegetation vegetation tree trunk",
    6: "building",
    7: "noise low-point",
    9: "water",
    10: "rail",
    14: "wire power-line",
    15: "transmission-tower",
    17: "bridge bridge-deck",
}


def find_asprs_code(name: str, is_ground: bool) -> int:
    """Return the standard code of a class. All ground has one, so that filters on ground work."""
    codes = (code for code, kinds in ASPRS.items() if kind_of(name) in kinds.split())
    return ASPRS_GROUND if is_ground else next(codes, ASPRS_OTHER)


def kind_of(name: str) -> str:
    """A class name in one spelling: `Pedestrian` and `moving_person` are both `person`."""
    plain = re.sub("[_ ]", "-", name.lower()).removeprefix("moving-")
    return KIND_OF.get(plain, plain)


def match_classes(names: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """Map the index of each name to that of the `known` class which means the same, if any."""
    exact = {name.lower(): index for index, name in enumerate(known)}
    kinds = {kind_of(name): index for index, name in reversed([*enumerate(known)])}
    found = (exact.get(name.lower(), kinds.get(kind_of(name))) for name in names)
    return {index: source for index, source in enumerate(found) if source is not None}


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """The index of the class that has this name, or else means the same, or else takes it in.

    A dotted name, such as nuScenes' `vehicle.bus.rigid`, counts as its last part that is known.
    """
    names, kinds = [each.lower() for each in classes], list(map(kind_of, classes))
    if name.lower() in names:
        return names.index(name.lower())
    for kind in map(kind_of, reversed(name.split("."))):
        for candidate in (kind, *BROADER.get(kind, "").split()):
            if candidate in kinds:
                return kinds.index(candidate)
    return None
