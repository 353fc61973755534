"""Classes, and how they are numbered in label files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

SHIPPED = Path(__file__).with_name("taxonomies")


@dataclass(frozen=True)
class Taxonomy:
    """Class `i` is `names[i]`; files spell it as any of `raw_ids[i]`, and we write the first."""

    name: str
    names: tuple[str, ...]
    raw_ids: tuple[tuple[int, ...], ...]
    colors: tuple[tuple[int, int, int], ...]

    @classmethod
    def load(cls, spec: "TaxonomySpec") -> "Taxonomy":
        """A shipped taxonomy by name, a class file, or what `to_dict` gave."""
        if isinstance(spec, Taxonomy):
            return spec
        if not isinstance(spec, Mapping):
            shipped = SHIPPED / f"{spec}.yaml"
            return cls.load(yaml.safe_load((shipped if shipped.is_file() else Path(spec)).read_bytes()))
        classes = spec["classes"]
        return cls(
            spec["name"],
            tuple(classes),
            tuple(tuple(entry["ids"]) for entry in classes.values()),
            tuple(tuple(entry["color"]) for entry in classes.values()),
        )

    def to_dict(self) -> dict[str, Any]:
        entries = zip(self.names, self.raw_ids, self.colors)
        classes = {name: {"ids": list(ids), "color": list(color)} for name, ids, color in entries}
        return {"name": self.name, "classes": classes}

    def __len__(self) -> int:
        return len(self.names)

    @property
    def ignore_index(self) -> int:
        """The index of "no label": one past the last class, as in mmdet3d."""
        return len(self)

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
        """uint32 raw ids of class indices; -1 and `ignore_index` become 0."""
        return np.array([ids[0] for ids in self.raw_ids] + [0], np.uint32)[classes]


TaxonomySpec = Taxonomy | Mapping[str, Any] | str | Path
