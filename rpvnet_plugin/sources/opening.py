"""From what a user names to the table of its scans, and from that to its recordings."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import dirname

from ..errors import InputError
from ..io.console import say
from ..io.inputs import describe_skipped, name_inputs
from ..io.results.record import ResultFinder
from ..io.ros.bags import is_bag
from .table import Row, Source, find_index


def open_source(inputs: Sequence[Path], out: Path | None = None) -> Source:
    """List the scans and bags of an index, or of some files and folders. Each gets its name.

    Earlier results are left out if they lie in `out`, or if their own scans are among the inputs.
    """
    if len(inputs) == 1 and (path := find_index(inputs[0])):
        source = Source.read(path)
        if inputs[0].is_file() or not source.root.is_relative_to(inputs[0].resolve()):
            rows = [row._replace(name=row.default_name()) for row in source.split("all")]
            if not rows:
                raise InputError(f"{path} lists no scans; run `rpvnet index` again")
            return replace(source, rows=rows)
    find, given = ResultFinder(("segment", "map")), [path.resolve() for path in inputs]

    def is_result(path: Path) -> bool:
        result = None if path.suffix == ".bin" else find(path)  # the demo's street is a scan
        if result is None or result.corrected:
            return False
        if result.origin.path is None or (out and path.resolve().is_relative_to(out.resolve())):
            return True
        return any(Path(result.origin.path).is_relative_to(top) for top in given)

    skipped: list[Path] = []
    named = name_inputs(inputs, is_result, skipped.append)
    if skipped:
        say(describe_skipped(skipped))
    return Source(Path(), [Row(path.as_posix(), name=name) for name, path in named.items()])


def split_recordings(
    source: Source, is_drive: Callable[[Path], bool]
) -> tuple[list[Row], list[Source]]:
    """Return the lone scans, and a table for each bag and for each folder that is a drive.

    Args:
        is_drive: Says of a folder whether its scans are one sensor's sweeps. An index says so too.
    """
    lone, groups = [], defaultdict(list)
    verdicts: dict[str, bool] = {}
    for row in source.split("all"):
        path, folder = source.root / row.scan, dirname(row.scan)
        if row.topic or (path.exists() and is_bag(path)):
            groups[row.scan].append(row)
            continue
        if folder not in verdicts:
            verdicts[folder] = is_drive(path.parent)
        if row.recording or (verdicts[folder] and path.is_file()):
            name = row.recording or folder or "."
            groups[name].append(row._replace(recording=name))
        else:
            lone.append(row)
    return lone, [replace(source, rows=rows) for rows in groups.values()]
