"""Labelled merged clouds as scans to train on: the windows in which `segment` labels them."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..geometry.windows import Windows
from ..io.console import progress
from ..io.scans.labels import NO_LABEL
from ..structures import Scan, Taxonomy
from ..structures.columns import INTENSITY_NAMES, plain_name
from ..structures.labelled_cloud import as_records

FEWEST_LABELLED = 100  # points; a window with fewer is left out
REPLACED = {*"xyz", *INTENSITY_NAMES, "label"}


@cache
def hold_folder(key: str) -> TemporaryDirectory:
    """Return the folder for one tile's windows, which lasts as long as the process."""
    return TemporaryDirectory(prefix="rpvnet-windows-")


def write_windows(
    scan: Scan, raw: np.ndarray, taxonomy: Taxonomy, windows: Windows, folder: Path
) -> Iterator[Path]:
    """Write each window with the scan's further columns. A point has its label in only one."""
    further = [name for name in scan.columns if plain_name(name) not in REPLACED]
    for number, window in enumerate(progress(windows, "Cutting windows")):
        labels = np.where(window.is_own, raw[window.kept], NO_LABEL).astype(np.uint32)
        if np.count_nonzero(taxonomy.to_classes(labels) < len(taxonomy)) >= FEWEST_LABELLED:
            fields = dict(zip(("x", "y", "z", "intensity"), window.points.T), label=labels)
            fields |= {name: scan.columns[name][window.kept] for name in further}
            np.save(path := folder / f"{number:04d}.npy", as_records(fields))
            yield path
