"""Results of the models, stored under a hash of everything that they depend on."""

import hashlib
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..io.atomic import atomic_path

FORMAT = 1  # raise it when a source's stored results change in layout or meaning
Arrays = dict[str, np.ndarray]


def digest(*parts: object) -> str:
    """A hash of JSON values and arrays."""

    def spell(array: np.ndarray) -> list[object]:
        return [array.shape, str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest()]

    text = json.dumps([FORMAT, *parts], default=spell, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class MaskCache:
    """Any number of processes and runs may share the folder."""

    folder: Path

    def load(self, key: str) -> Arrays | None:
        """None if the entry is absent or damaged."""
        try:
            with self._path(key).open("rb") as file, np.load(file) as arrays:
                return dict(arrays)
        except (FileNotFoundError, EOFError, ValueError, BadZipFile, zlib.error):
            return None

    def save(self, key: str, arrays: Arrays) -> Arrays:
        with atomic_path(self._path(key)) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
        return arrays

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key[2:]}.npz"
