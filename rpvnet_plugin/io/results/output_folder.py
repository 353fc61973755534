"""A folder that a command writes its results to, replacing only its own work."""

import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...structures import Taxonomy
from ..atomic import atomic_path, lock_folder
from ..checksum import crc32
from .record import Origin, Record, Result

CLASSES = "classes.yaml"
UNKNOWN = Origin()


class OutputFolder:
    """Writes files whole or not at all, and enters each in the folder's record.

    A file is replaced or deleted only if the same command wrote it, from the same input, and nobody
    has changed it since. There is no exception. As a context, it is held for one long run.

    Args:
        command: Who writes, such as "segment" or "curate".
        rank: The rank of this process, where several write to the folder.
        elsewhere: How errors tell the user to write to another place.

    Attributes:
        licence: The licence of the model whose labels are written here, recorded for each file.
    """

    def __init__(
        self,
        root: Path,
        command: str = "segment",
        rank: int = 0,
        elsewhere: str = "choose another --out",
    ) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file, not a folder; {elsewhere}")
        self.root = root
        self.command = command
        self.rank = rank
        self.elsewhere = elsewhere
        self.licence: str | None = None
        self.record = Record(root, rank)
        self._inputs: set[Path] = set()

    def __enter__(self) -> "OutputFolder":
        """Keep other runs out of the folder, and read what they have written by now."""
        self._held = ExitStack()
        busy = f"another run is writing to {self.root}; wait for it, or {self.elsewhere}"
        self._held.enter_context(lock_folder(self.root, f".run{self.rank}.lock", busy))
        self.record = Record(self.root, self.rank)
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        with self._held:
            if kind is None:
                self.record.tidy()

    def protect(self, inputs: Iterable[Path]) -> None:
        """Never replace these, even if they are earlier results."""
        self._inputs.update(path.resolve() for path in inputs)

    def check(self, name: str, origin: Origin = UNKNOWN) -> Result | None:
        """Refuse a name that is taken. Return the earlier result that writing would replace."""
        path = self.root / name
        if not (path.exists() or path.is_symlink()):
            return None
        earlier = None if path.is_symlink() else self.record.find(name)
        if path.resolve() in self._inputs:
            raise InputError(f"{path} is an input, and is left as it is; {self.elsewhere}")
        if earlier is None or earlier.command != self.command:
            cause = f"was not written by `rpvnet {self.command}`"
        elif earlier.edited:
            cause = f"was edited since `rpvnet {self.command}` wrote it"
        elif earlier.origin.path and origin.path and not earlier.origin.matches(origin):
            cause = f"came from {earlier.origin.path}, not from {origin.path}"
        else:
            return earlier
        raise InputError(
            f"{path} {cause}, and is left as it is; {self.elsewhere}, or move the file"
        )

    @contextmanager
    def writing(
        self,
        name: str,
        origin: Origin = UNKNOWN,
        taxonomy: Taxonomy | None = None,
        details: Mapping[str, Any] | None = None,
        measures: Mapping[str, str] | None = None,
    ) -> Iterator[Path]:
        """Yield a temporary file to fill, which then becomes `name`.

        Args:
            origin: The input that it comes from.
            taxonomy: The classes of the labels that it holds.
            details: Whatever else the command wants back from the record.
            measures: Its scan's confidence, time and pose, as the record spells them.
        """
        self.check(name, origin)
        with atomic_path(self.root / name) as partial:
            yield partial
            self.check(name, origin)  # it may have been taken meanwhile
            classes = _checksum(taxonomy) if taxonomy else None
            about = details or {}, self.licence, measures or {}
            result = Result(self.command, origin, classes, *about)
            self.record.add(name, crc32(partial), result)

    def write(self, name: str, writer: Callable[[Path], object], *args: Any, **about: Any) -> Path:
        """Have `writer` fill the file. The other arguments are those of `writing`."""
        with self.writing(name, *args, **about) as partial:
            writer(partial)
        return self.root / name

    def is_free(self, name: str) -> bool:
        """Whether `name` may be written: it is absent, or ours and unchanged."""
        try:
            self.check(name)
        except InputError:
            return False
        return True

    def offer(self, name: str, content: bytes, **about: Any) -> bool:
        """Write a file that only describes the results, unless its name is taken.

        Returns whether the file now has this content.
        """
        path = self.root / name
        if not self.is_free(name):
            return path.is_file() and path.read_bytes() == content
        self.write(name, lambda partial: partial.write_bytes(content), **about)
        return True

    def remove(self, name: str) -> None:
        """Delete the file if it is ours and unchanged."""
        if self.is_free(name):
            (self.root / name).unlink(missing_ok=True)

    def check_topics(self, name: str, origin: Origin, topics: Collection[str]) -> Result | None:
        """Run `check`, and refuse to lose the result of another LiDAR in the same bag."""
        earlier = self.check(name, origin)
        held = earlier.details.get("topics", ()) if earlier else ()
        if lost := [topic for topic in held if topic not in topics]:
            raise InputError(
                f"{self.root / name} came from the topic {lost[0]}, and is left as it is; "
                f"{self.elsewhere}"
            )
        return earlier

    def check_length(self, name: str, held: int, sweeps: int) -> None:
        """Refuse to replace a result of `held` sweeps by that of a trimmed copy of its bag."""
        if held > sweeps:
            raise InputError(
                f"{self.root / name} came from a recording of at least {held:,} sweeps, and this "
                f"one has {sweeps:,}, so it is left as it is; {self.elsewhere}"
            )

    def check_classes(self, taxonomy: Taxonomy, rewrites: Callable[[str], bool]) -> None:
        """Refuse a run that would leave labels in other classes beside its own.

        `rewrites` says whether the run writes the file of a name.
        """
        own = _checksum(taxonomy)
        for name, result in self.record.latest().items():
            if name == CLASSES or result.classes in (None, own):
                continue
            if (self.root / name).exists() and not (rewrites(name) and self.is_free(name)):
                raise InputError(
                    f"{self.root} holds labels of `rpvnet {result.command}` in other classes, "
                    f"such as {name}; {self.elsewhere}"
                )

    def check_class_file(self, taxonomy: Taxonomy) -> None:
        """Refuse a class file that we may not replace, if it would misname the labels."""
        if not self.is_free(CLASSES):
            listed = Taxonomy.load(self.root / CLASSES)
            ours, theirs = (set(zip(each.names, each.raw_ids)) for each in (taxonomy, listed))
            if not ours <= theirs:
                raise InputError(
                    f"{self.root / CLASSES} lists other classes, and is left as it is; "
                    f"{self.elsewhere}"
                )

    def write_classes(self, taxonomy: Taxonomy) -> None:
        """Say what the labels' ids mean, unless a file of the user's has that name."""
        with suppress(InputError):  # another rank may get there first
            self.offer(CLASSES, taxonomy.to_yaml().encode(), taxonomy=taxonomy)


def classes_of(root: Path) -> Taxonomy | None:
    """The classes of the labels in an output folder; None if it does not say."""
    if not (root / CLASSES).is_file():
        return None
    listed, results = Taxonomy.load(root / CLASSES), Record(root).latest()
    # A class file of ours still counts after the user has added to it.
    known = {None, _checksum(listed), results[CLASSES].classes if CLASSES in results else None}
    for name, result in results.items():
        if result.classes not in known and (root / name).exists():
            raise InputError(
                f"{root / name} was labelled in other classes than {root / CLASSES} lists; "
                "label the scans again with one model, into an empty folder"
            )
    return listed


def _checksum(taxonomy: Taxonomy) -> str:
    return f"{zlib.crc32(json.dumps([taxonomy.names, taxonomy.raw_ids]).encode()):08x}"
