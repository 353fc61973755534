"""PLY files. Their vertices are a plain table, which numpy reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...structures.limits import check_fields
from ...structures.scan import MAX_MERGED_POINTS, Scan, check_count, check_size
from .header import read_header

# The other types have numpy's own names, such as `float32`.
TYPES = dict(char="i1", uchar="u1", short="i2", ushort="u2", int="i4", uint="u4")
TYPES |= dict(float="f4", double="f8")


def read_ply(path: Path, columns: Sequence[str] | None) -> Scan:
    """The vertices of an ASCII or binary PLY. They must be its first element."""
    with path.open("rb") as file:
        lines, body = read_header(file, "end_header"), file.read()
    encoding = next(words[1] for words in lines if words[0] == "format")
    elements: list[tuple[str, int, list[list[str]]]] = []
    for keyword, *words in lines:
        if keyword == "element":
            elements.append((words[0], int(words[1]), []))
        elif keyword == "property":
            elements[-1][2].append(words)
    (name, count, properties), *others = (e for e in elements if e[1] or e[0] == "vertex")
    if name != "vertex":
        raise ValueError("its first element is not called vertex")
    check_size(count, path, MAX_MERGED_POINTS)
    check_fields(len(properties), path)
    if encoding == "ascii":  # it becomes a binary file of doubles
        text = list(filter(str.strip, body.decode("latin-1").splitlines()))
        check_count(len(text) - sum(count for _, count, _ in others), count, path)
        body, others = np.loadtxt(text[:count], "<f8").tobytes() if count else b"", []
    record = _find_record(properties, encoding, body if count else b"")
    found = len(body) // record.itemsize
    check_count(min(found, count) if others else found, count, path)
    rows = np.frombuffer(body, record, count)
    fields: dict[str, np.ndarray] = {}
    for index, (kind, *words) in enumerate(properties):
        if kind != "list" and words != ["_"]:  # that is PCL's padding
            fields.setdefault("_".join(words), rows[f"f{index}"].astype(TYPES.get(kind, kind)))
    return Scan.from_fields(fields, str(path))


def _find_record(properties: list[list[str]], encoding: str, body: bytes) -> np.dtype:
    """The type of a row. A list is taken to be as long as in the `body`'s first row."""

    def find_type(kind: str) -> np.dtype:
        stored = "f8" if encoding == "ascii" else TYPES.get(kind, kind)
        return np.dtype(stored).newbyteorder(">" if "big" in encoding else "<")

    types: list[np.dtype] = []
    for kind, *words in properties:
        if kind == "list":
            counter, item = map(find_type, words[:2])
            offset = sum(each.itemsize for each in types)
            length = int(np.frombuffer(body, counter, 1, offset)[0]) if body else 0
            types.append(np.dtype(f"V{counter.itemsize + length * item.itemsize}"))
        else:
            types.append(find_type(kind))
    return np.dtype([("", each) for each in types])
