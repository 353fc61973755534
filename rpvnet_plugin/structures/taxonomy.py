"""Classes, and how they are numbered in label files."""

import colorsys
import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .class_file import ClassFile
from .class_names import find_asprs_code
from .palette import separate_colors

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("taxonomies/*.yaml"))}
# Each flag of a class in a class file, and the field that lists the classes which have it.
FLAGS = {"thing": "things", "fixed": "fixed", "common": "common", "ground": "ground"}
GOLDEN_RATIO = 0.618


@dataclass(frozen=True)
class Taxonomy:
    """Class `i` is `names[i]`; files spell it as any of `raw_ids[i]`, and we write the first."""

    name: str
    names: tuple[str, ...]
    raw_ids: tuple[tuple[int, ...], ...]
    colors: tuple[tuple[int, int, int], ...]
    ignored_ids: tuple[int, ...] = ()  # raw ids that are known to mean "no label"
    things: tuple[str, ...] = ()  # the classes of countable objects
    fixed: tuple[str, ...] = ()  # things that never move, such as poles
    common: tuple[str, ...] = ()  # things that need no more examples, such as cars
    ground: tuple[str, ...] = ()  # what things stand on
    asprs: tuple[tuple[str, int], ...] = ()  # the classes whose code in LAS files is stated

    def __post_init__(self) -> None:
        if not 0 < len(self.names) == len(self.raw_ids) == len(self.colors):
            raise InputError("there must be a class, and each needs a name, ids and a colour")
        if not all(self.raw_ids):
            raise InputError(f"class '{self.names[self.raw_ids.index(())]}' needs an id")
        for kind, values in (("name", map(str.lower, self.names)), ("id", self.known_ids)):
            value, count = Counter(values).most_common(1)[0]
            if count > 1:
                raise InputError(f"the {kind} '{value}' is used {count} times; use each once")

    @classmethod
    def load(cls, spec: "TaxonomySpec") -> "Taxonomy":
        """A shipped taxonomy by name, a class file, or what a class file may hold."""
        if isinstance(spec, Taxonomy):
            return spec
        if isinstance(spec, str) and spec in SHIPPED:
            return _shipped(spec)
        return cls.of(*ClassFile.load(spec, SHIPPED))

    @classmethod
    def of(cls, file: ClassFile, path: Path) -> "Taxonomy":
        """The classes of the class file at `path`."""
        try:
            taxonomy = _linked(file, path) if file.taxonomy else _numbered(file)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        stated = {entry.name.lower(): entry.stated(*FLAGS) for entry in file.classes}
        flagged = taxonomy
        # A benchmark's own file has no flags, nor have the classes stored in older weights.
        benchmark = taxonomy.name.lower().replace("-", "").replace("_", "")
        if benchmark in SHIPPED and not file.taxonomy and not any(stated.values()):
            flagged = _shipped(benchmark)
        lists: dict[str, Any] = {
            field: tuple(
                name
                for name in taxonomy.names
                if stated.get(name.lower(), {}).get(flag, name in getattr(flagged, field))
            )
            for flag, field in FLAGS.items()
        }
        codes = {entry.name.lower(): entry.asprs for entry in file.classes if entry.stated("asprs")}
        codes = {name.lower(): code for name, code in taxonomy.asprs} | codes
        lists["asprs"] = tuple((n, codes[n.lower()]) for n in taxonomy.names if n.lower() in codes)
        # Things cover few points, so where two colours are alike, theirs gives way.
        order = sorted(range(len(taxonomy)), key=lambda k: taxonomy.names[k] in lists["things"])
        return replace(taxonomy, colors=separate_colors(taxonomy.colors, tuple(order)), **lists)

    def to_dict(self) -> dict[str, Any]:
        """The classes are a list, since mmengine sorts a mapping's keys when it saves a config."""
        classes, codes = [], dict(self.asprs)
        for name, ids, rgb in zip(self.names, self.raw_ids, self.colors):
            flags = {flag: True for flag, field in FLAGS.items() if name in getattr(self, field)}
            code = dict(asprs=codes[name]) if name in codes else {}
            classes.append(dict(name=name, ids=list(ids), color=list(rgb), **flags, **code))
        return {"name": self.name, "classes": classes, "ignore": list(self.ignored_ids)}

    def to_yaml(self) -> str:
        """A class file with the classes last, one on each line, so that users can add to it."""
        content = self.to_dict()
        spell = json.JSONEncoder(ensure_ascii=False).encode  # JSON is YAML
        classes = [f"  - {spell(entry)}\n" for entry in content.pop("classes")]
        fields = [f"{key}: {spell(value)}\n" for key, value in content.items()]
        return "".join([*fields, "classes:\n", *classes])

    def asprs_codes(self) -> list[int]:
        """Return each class's `classification` in a LAS file."""
        stated = dict(self.asprs)
        return [stated.get(name, find_asprs_code(name, name in self.ground)) for name in self.names]

    def table(self, names: Collection[str]) -> np.ndarray:
        """(K + 1,) whether each class index is among `names`. The ignore index never is."""
        return np.array([*(name in names for name in self.names), False])

    @property
    def movable(self) -> tuple[str, ...]:
        """The things that could stand elsewhere, which PolarMix pastes."""
        return tuple(name for name in self.things if name not in self.fixed)

    @property
    def rare(self) -> tuple[str, ...]:
        """The movable things that Instance CutMix pastes."""
        return tuple(name for name in self.movable if name not in self.common)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def ignore_index(self) -> int:
        """The index of "no label": one past the last class, as in mmdet3d."""
        return len(self)

    @property
    def known_ids(self) -> list[int]:
        return list(chain(*self.raw_ids, self.ignored_ids))

    @cached_property
    def none_id(self) -> int:
        """The raw id that we write for "no label": 0, unless a class has taken that."""
        free = np.flatnonzero(self._class_of == self.ignore_index)
        return 0 if free[0] == 0 else next(iter(self.ignored_ids), int(free[-1]))

    @cached_property
    def _class_of(self) -> np.ndarray:
        table = np.full(1 << 16, self.ignore_index, np.int64)
        for index, ids in enumerate(self.raw_ids):
            table[list(ids)] = index
        return table

    def to_classes(self, raw: np.ndarray) -> np.ndarray:
        """Class indices of raw labels (instance ids above bit 16). Unknown ids are ignored."""
        return self._class_of[raw.astype(np.uint16)]

    def to_raw(self, classes: np.ndarray) -> np.ndarray:
        """uint32 raw ids of class indices; -1 and `ignore_index` become `none_id`."""
        return np.array([ids[0] for ids in self.raw_ids] + [self.none_id], np.uint32)[classes]


TaxonomySpec = Taxonomy | Mapping[str, Any] | Sequence[Any] | str | Path


@cache
def _shipped(name: str) -> Taxonomy:
    return Taxonomy.load(SHIPPED[name])


def _numbered(file: ClassFile) -> Taxonomy:
    """Classes without ids count from 1, since 0 means "no label", or from that class's place."""
    entries = [entry for entry in file.classes if not (entry.means_no_label and entry.ids)]
    first = 0 if entries and entries[0].means_no_label else 1
    ignored = [*file.ignore]
    ignored += chain(*(entry.ids for entry in file.classes if entry.means_no_label))
    names: list[str] = []
    raw_ids, colors = [], []
    for position, entry in enumerate(entries, first):
        if entry.means_no_label:
            ignored.append(position)
        else:
            colors.append(entry.color if entry.stated("color") else _next_color(len(names)))
            names.append(entry.name)
            raw_ids.append(entry.ids or (position,))
    ignored_ids = tuple(dict.fromkeys(ignored))
    return Taxonomy(file.name, tuple(names), tuple(raw_ids), tuple(colors), ignored_ids)


def _linked(file: ClassFile, path: Path) -> Taxonomy:
    """The taxonomy that `file` names: a shipped one, or a file beside it."""
    is_shipped = file.taxonomy.lower() in SHIPPED
    other, place = ClassFile.load(
        file.taxonomy if is_shipped else path.parent / file.taxonomy, SHIPPED
    )
    if other.taxonomy:
        raise InputError(f"{place} names a taxonomy in its turn; name '{other.taxonomy}' here")
    taxonomy = Taxonomy.of(other, place)
    known = {name.lower() for name in taxonomy.names}
    for entry in file.classes:
        if entry.name.lower() not in known and not entry.means_no_label:
            names = ", ".join(taxonomy.names)
            raise InputError(f"'{entry.name}' is no class of '{file.taxonomy}'; use {names}")
    return taxonomy


def _next_color(index: int) -> tuple[int, int, int]:
    """Steps of the golden ratio keep hues apart however many classes there are."""
    hue = (0.58 + GOLDEN_RATIO * index) % 1
    saturation = (0.7, 0.5, 0.9)[index % 3]
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, 0.95)
    return round(255 * red), round(255 * green), round(255 * blue)
