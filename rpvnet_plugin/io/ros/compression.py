"""A log's compressed messages, chunks and files. What these say of their own size may be false."""

import bz2
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

from ...structures.limits import MAX_BYTES, check_bytes

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
LZ4_MAGIC = b"\x04\x22\x4d\x18"
PIECE = 16 << 20  # bytes; nearly every message and chunk is smaller
MAX_RATIO = 200  # of a whole file, which may be of any length; real logs shrink far less


def expand(data: bytes, source: object) -> bytes:
    """Decompress zstd, lz4 or bz2 data, and leave other data. A large result is measured first."""
    import lz4.frame
    import zstandard

    openers: dict[bytes, Any] = {ZSTD_MAGIC: zstandard, LZ4_MAGIC: lz4.frame, b"BZh": bz2}
    for magic, library in openers.items():
        if data.startswith(magic):
            with library.open(BytesIO(data), "rb") as stream:
                first = stream.read(PIECE)
                size = _pour(stream, len, source, MAX_BYTES, len(first))
            return first if size == len(first) else library.open(BytesIO(data), "rb").read()
    return data


def expand_file(packed: Path, plain: Path) -> None:
    """Write what the zstd file `packed` holds to `plain`."""
    import zstandard

    with zstandard.open(packed, "rb") as stream, plain.open("wb") as file:
        _pour(stream, file.write, packed, max(MAX_BYTES, MAX_RATIO * packed.stat().st_size))


def _pour(
    stream: Any, take: Callable[[bytes], int], source: object, limit: int, size: int = 0
) -> int:
    """Hand the rest of `stream` to `take`, piece by piece. Returns `size` plus its length."""
    while piece := stream.read(PIECE):
        size += take(piece)
        check_bytes(size, source, limit)
    return size
