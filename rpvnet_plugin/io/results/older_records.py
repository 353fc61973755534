"""The hidden records that output folders had before `results.csv`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..checksum import sha256

HIDDEN = ".rpvnet-outputs"


def read_hidden_records(root: Path) -> Iterator[dict[str, Any]]:
    """Yield each line's fields, as version 2 has them. Version 1 had only a name and a checksum."""
    for line in (
        line for file in root.glob(f"{HIDDEN}*") for line in file.read_bytes().splitlines()
    ):
        with suppress(ValueError, TypeError, KeyError):  # a line that an interruption cut short
            entry = json.loads(line)
            if isinstance(entry, list):
                yield dict(time=0, name=entry[1], crc32=entry[2], command="segment")
            elif entry["version"] == 2:
                yield entry


def read_curation_record(root: Path, name: str) -> tuple[dict[str, Any], bool] | None:
    """Return a label file's details and whether it was edited, if version 1 curated it.

    That kept `records/<frame>.json`, with the SHA-256 of its labels and of those before.
    """
    if not name.endswith(".label"):
        return None
    try:
        details = json.loads((root / "records" / name).with_suffix(".json").read_bytes())
        written, replaced = details["labels"], details["replaces"]
    except (OSError, ValueError, TypeError, KeyError):
        return None
    found = sha256(root / name)
    return (details, False) if found == written else ({}, found != replaced)
