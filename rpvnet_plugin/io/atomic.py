"""Writing a file so that an interrupted run leaves the old one or the new one, never a part."""

import errno
import os
import platform
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import psutil
from filelock import FileLock, Timeout

from ..errors import InputError

NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
PROBE = 1 << 16  # bytes
HOST = f"{zlib.crc32(platform.node().encode()):08x}"
PARTIAL = re.compile(r"\.[0-9a-f]{32}(\.(?P<host>\w+)\.(?P<process>\d{1,9}))?\.partial")
ABANDONED_AFTER = 24 * 3600  # seconds without a write


class NoRoomError(InputError):
    """The disk is full, so later files would fail too."""


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden neighbour of `path` to write to; on success it becomes `path`.

    If the file system refuses, the `InputError` names `path`, whichever library was writing.
    """
    partial = path.with_name(f".{uuid4().hex}.{HOST}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent.absolute())
        yield partial
        partial.replace(path)
    except InputError:
        raise
    except Exception as error:
        refusal = _refusal(partial)
        for cause in NO_ROOM:
            if cause in f"{error} {refusal}":
                raise NoRoomError(
                    f"{path}: cannot be written: {cause}; free some space, or write to another disk"
                ) from error
        if isinstance(error, OSError) and error.filename2 == str(path):
            refusal = error.strerror
        if refusal:
            raise InputError(
                f"{path}: cannot be written: {refusal}; choose another place"
            ) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def lock_folder(folder: Path, name: str, busy: str) -> Iterator[None]:
    """Hold the lock `name` in a folder, or refuse with the message `busy`. It leaves no trace."""
    new = [each for each in (folder.absolute(), *folder.absolute().parents) if not each.exists()]
    lock = FileLock(folder / name, timeout=0)
    try:
        with suppress(NotImplementedError):  # some clusters' file systems have no locks
            lock.acquire()
    except Timeout:
        raise InputError(busy) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / name).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # it is not empty
            for each in new:
                each.rmdir()


@cache
def _remove_abandoned(folder: Path) -> None:
    """Delete the partial files of killed runs, on this process's first write to `folder`."""
    for path in folder.glob(".*.partial"):
        if name := PARTIAL.fullmatch(path.name):
            with suppress(OSError):
                killed = name["host"] == HOST and not psutil.pid_exists(int(name["process"]))
                if killed or time.time() - path.stat().st_mtime > ABANDONED_AFTER:
                    path.unlink()


def _refusal(partial: Path) -> str | None:
    """Why the file can take no more. numpy and torch do not pass the system's reason on."""
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("ab") as file:
            file.write(bytes(PROBE))
    except OSError as error:
        return error.strerror
    return None
