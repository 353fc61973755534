"""What an index holds, in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from ..structures import Taxonomy
from .splits import UNUSED
from .table import MODEL, Source

MOST_LISTED = 30  # classes or folders in one line
VERBS = {"train": "Training on", "val": "Validating on", "test": "Testing on", "all": "Testing on"}


def describe_split(index: Source, split: str, verb: str | None = None) -> str:
    """Say how many scans there are, in which folders, and whether a model labelled them."""
    rows = [row for row in index.split(split) if row.labels]
    paths = [PurePosixPath(row.scan) for row in rows]
    ends = " to ".join(path.name for path in dict.fromkeys(paths[:1] + paths[-1:]))
    folders = Counter(path.parent for path in paths).items()
    places = _listed([f"{count:,} in {index.root / folder}" for folder, count in folders])
    text = f"{verb or VERBS[split]} {_count(len(rows), 'scan')}, {ends} ({places})"
    if any(row.labelled_by == MODEL for row in rows):
        text += ", with a model's labels" + ": the score is agreement with those" * (
            split != "train"
        )
    elif index.label_root and split != "train":
        text += ", with their own labels" * (not any(row.labelled_by for row in rows))
    return text


def describe_left_out(index: Source) -> Iterator[str]:
    """A line for each reason why files are neither trained nor validated on."""
    groups = defaultdict(list)
    for row in index.rows:
        if row.split in ("test", UNUSED):
            reason = "test scans" if row.split == "test" else row.note or "unused scans"
            groups[reason].append(row.scan or row.other_file or row.labels)
    for reason, files in groups.items():
        example = index.root / files[0]
        yield f"Left out are {reason}: {_count(len(files), 'file')}, such as {example}"


def describe_classes(taxonomy: Taxonomy, counts: np.ndarray) -> str:
    """Each class's id and share of the points, from the (65536,) `counts` of raw ids."""
    shares = [counts[list(ids)].sum() / max(counts.sum(), 1) for ids in taxonomy.raw_ids]
    entries = zip(taxonomy.names, taxonomy.raw_ids, shares)
    classes = [f"{name} (id {ids[0]}) {share:.1%}" for name, ids, share in entries]
    return f"Classes: {_listed(classes)}; no label {max(1 - sum(shares), 0):.1%}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - MOST_LISTED} more" if len(items) > MOST_LISTED else ""
    return ", ".join(items[:MOST_LISTED]) + more
