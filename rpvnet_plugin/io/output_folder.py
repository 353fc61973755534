"""A folder of results that replaces only its own work."""

import json
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from .atomic import atomic_path

# One JSON line for each file written: [format version, name, CRC-32].
RECORD = ".rpvnet-outputs"


class OutputFolder:
    """No name tells a data set's labels, or results corrected by hand, from old results.

    So the folder keeps a record of checksums, and a file that is not in it is never replaced.
    """

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file; give --out a folder")
        self.root = root
        self._real_root = root.resolve()
        self._inputs: set[Path] = set()
        self._claimed: set[str] = set()
        self._written: dict[str, set[int]] = {}
        with suppress(FileNotFoundError):
            for line in (root / RECORD).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that an interruption cut short
                    _, name, checksum = json.loads(line)
                    self._written.setdefault(name, set()).add(checksum)

    def protect(self, inputs: Iterable[Path]) -> None:
        """Never replace these, even if they are earlier results."""
        self._inputs.update(path.resolve() for path in inputs)

    def wrote(self, path: Path) -> bool:
        """Whether `path` is an earlier result, unchanged."""
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(self._real_root):
            return False
        return self._is_own(path.relative_to(self._real_root).as_posix())

    def claim(self, name: str) -> None:
        """Refuse, before the work is done, a name that is taken."""
        if name in self._claimed:
            raise InputError(f"two inputs would both give {self.root / name}; rename one")
        self._claimed.add(name)
        self._check(name)

    def _check(self, name: str) -> None:
        path = self.root / name
        if path.exists() and path.resolve() in self._inputs:
            raise InputError(f"{path} is an input, and is left as it is; choose another --out")
        if path.is_symlink() or (path.exists() and not self._is_own(name)):
            raise InputError(
                f"{path} is not an unchanged result of this command, and is left as it is; "
                "choose another --out, or move the file"
            )

    def write(self, name: str, writer: Callable[[Path], object]) -> Path:
        """Have `writer` fill a temporary file, which then becomes `name`."""
        self._check(name)
        with atomic_path(self.root / name) as partial:
            writer(partial)
            with (self.root / RECORD).open("a") as record:
                record.write("\n" + json.dumps([1, name, zlib.crc32(partial.read_bytes())]))
        return self.root / name

    def _is_own(self, name: str) -> bool:
        path, known = self.root / name, self._written.get(name)
        return bool(known and path.is_file() and zlib.crc32(path.read_bytes()) in known)
