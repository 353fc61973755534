"""Classes, and how they are numbered in label files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .class_file import parse_classes, read_class_file

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("taxonomies/*.yaml"))}


@dataclass(frozen=True)
class Taxonomy:
    """Class `i` is `names[i]`; files spell it as any of `raw_ids[i]`, and we write the first."""

    name: str
    names: tuple[str, ...]
    raw_ids: tuple[tuple[int, ...], ...]
    colors: tuple[tuple[int, int, int], ...]
    ignored_ids: tuple[int, ...] = ()  # raw ids that are known to mean "no label"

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
        source, name, content = "classes", "custom", spec
        if isinstance(spec, str | Path):
            path = SHIPPED.get(str(spec).lower(), Path(spec))
            if not path.is_file():
                raise InputError(f"{spec}: no such class file, nor one of {', '.join(SHIPPED)}")
            source, name, content = str(path), path.stem, read_class_file(path)
        try:
            return cls(**parse_classes(content, name))
        except InputError as error:
            raise InputError(f"{source}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """The classes are a list, since mmengine sorts a mapping's keys when it saves a config."""
        entries = zip(self.names, self.raw_ids, self.colors)
        classes = [dict(name=name, ids=list(ids), color=list(rgb)) for name, ids, rgb in entries]
        return {"name": self.name, "classes": classes, "ignore": list(self.ignored_ids)}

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
