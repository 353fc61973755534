"""Arrays that take a pass over a data set to compute, kept in torch's cache folder."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from mmengine.logging import print_log

from ..io.atomic import atomic_path

Arrays = dict[str, np.ndarray]


def cached_arrays(
    name: str, files: Iterable[str | Path], settings: object, build: Callable[[], Arrays]
) -> Arrays:
    """What `build` returns, reused until one of the `files` or the `settings` changes.

    `name` ends in the format's version. Ranks that start together each build the same arrays
    and swap in a whole file, so none waits on a lock or reads half of another's work.
    """
    key = hashlib.sha256(repr(settings).encode())
    for file in map(Path, files):
        status = file.stat()
        key.update(repr((str(file.absolute()), status.st_size, status.st_mtime_ns)).encode())
    path = Path(torch.hub.get_dir(), "rpvnet_plugin", f"{name}-{key.hexdigest()[:24]}.npz")
    with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as stored:
        return dict(np.load(stored, allow_pickle=False))
    arrays = build()
    try:
        with atomic_path(path) as partial, partial.open("wb") as stream:
            np.savez(stream, **arrays)  # type: ignore[arg-type]
    except OSError as error:
        message = f"cannot keep {path} for the next run ({error}); set TORCH_HOME to another folder"
        print_log(message, "current", logging.WARNING)
    return arrays
