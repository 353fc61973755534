"""Point-cloud files. A format is one function and one entry in `READERS`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...errors import InputError
from ...structures.limits import check_bytes
from ...structures.scan import Scan
from .arrays import read_feather, read_npy, read_npz
from .las import read_las
from .pcd import read_pcd
from .ply import read_ply
from .raw import read_raw
from .recognise import RECOGNISERS
from .text import read_text

ACTIVE_BAG = "a .bag.active is an interrupted recording; rename it .bag and `rosbag reindex` it"


def read_scan(path: str | Path, columns: Sequence[str] | None = None) -> Scan:
    """Every row of a file of one scan, in order. `columns` names those that the file does not."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.suffix == ".active":
        raise InputError(f"{path}: {ACTIVE_BAG}")
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path}: not a file of one scan; use {', '.join(READERS)}")
    with reading(path):
        if (read := READERS[path.suffix.lower()]) is not read_las:  # which reads in chunks
            check_bytes(path.stat().st_size, path)
        return read(path, columns)


def is_scan_file(path: Path) -> bool:
    """Whether a file met in a folder is a scan: by its suffix and, if need be, its content."""
    suffix = path.suffix.lower()
    if suffix not in RECOGNISERS:
        return suffix in READERS
    try:
        with reading(path):
            return not path.is_file() or RECOGNISERS[suffix](path)
    except InputError:
        return True  # it cannot be opened, so let its reader say why


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Each library fails on a damaged file in ways of its own; all of them become `InputError`."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path}: truncated, damaged or in another format ({cause}); copy or export it again"
        ) from error


READERS: dict[str, Callable[[Path, Sequence[str] | None], Scan]] = {
    ".bin": read_raw,
    ".npy": read_npy,
    ".npz": read_npz,
    ".feather": read_feather,
    ".pcd": read_pcd,
    ".ply": read_ply,
    ".las": read_las,
    ".laz": read_las,
    ".xyz": read_text,
    ".csv": read_text,
    ".txt": read_text,
}
