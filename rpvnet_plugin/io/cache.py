"""Arrays that are slow to compute, kept as npz files that any number of processes may share."""

import hashlib
import json
import logging
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from filelock import FileLock
from mmengine.logging import print_log

from .atomic import atomic_path

FORMAT = 1  # part of every digest
Arrays = dict[str, np.ndarray]


def load_arrays(path: Path) -> Arrays | None:
    """The arrays of a cache entry, or None if it is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (OSError, EOFError, ValueError, BadZipFile, zlib.error):
        return None


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write a cache entry whole, so that no reader sees a part of it."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def digest(*parts: object) -> str:
    """A hash of JSON values and arrays, to name an entry by what it depends on."""

    def spell(array: np.ndarray) -> list[object]:
        return [array.shape, str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest()]

    text = json.dumps([FORMAT, *parts], default=spell, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def file_versions(files: Iterable[str | Path]) -> list[tuple[str, int, int]]:
    """Each file's absolute path, size and modification time, as a cheap key for its content."""
    statuses = ((file.absolute(), file.stat()) for file in map(Path, files))
    return [(str(file), status.st_size, status.st_mtime_ns) for file, status in statuses]


def cached_arrays(
    name: str, files: Iterable[str | Path], settings: object, build: Callable[[], Arrays]
) -> Arrays:
    """Call `build`, or reuse its arrays from torch's cache until a file or a setting changes.

    `name` ends in the format's version. Of the processes that ask at once, one builds and the
    others wait for its result, so the memory that building takes is needed once.
    """
    key = hashlib.sha256("".join(map(repr, [settings, *file_versions(files)])).encode())
    path = Path(torch.hub.get_dir(), "rpvnet_plugin", f"{name}-{key.hexdigest()[:24]}.npz")
    if (arrays := load_arrays(path)) is not None:
        return arrays
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # a read-only folder, or one without locks
            held.enter_context(FileLock(path.with_suffix(".lock")))
        if (arrays := load_arrays(path)) is None:
            arrays = build()
            _keep(path, arrays)
    return arrays


def _keep(path: Path, arrays: Arrays) -> None:
    try:
        save_arrays(path, arrays)
    except (OSError, ValueError) as error:
        message = f"cannot keep {path} for the next run ({error}); set TORCH_HOME to another folder"
        print_log(message, "current", logging.WARNING)
