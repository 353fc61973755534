"""Add the people and two-wheelers that a better model finds to model-labelled sequences."""

from pathlib import Path

import numpy as np
import typer

from rpvnet_plugin import Segmenter

SMALL = ("person", "bicycle", "bicyclist", "motorcycle", "motorcyclist")
SURE, FEWEST_POINTS = 0.7, 15


def add_road_users(model: str, sequences: list[Path]) -> None:
    """Change the label files of SEQUENCES in place. Labels of rare classes stay as they are."""
    segmenter = Segmenter(model, sensor="semantickitti", tta=True, instances=True)
    taxonomy, count = segmenter.taxonomy, 0
    for path in (path for folder in sequences for path in sorted(folder.glob("velodyne/*.bin"))):
        file = path.parents[1] / f"labels/{path.stem}.label"
        result, raw = segmenter(path), np.fromfile(file, np.uint32)
        is_free = ~taxonomy.table(taxonomy.rare)[taxonomy.to_classes(raw)]
        for found in result.objects:
            rows = np.flatnonzero(is_free & (result.instances == found.id))
            if found.name in SMALL and found.score > SURE and len(rows) >= FEWEST_POINTS:
                raw[rows], count = result.raw_ids[rows], count + 1
        raw.tofile(file)
    print(f"Added {count} objects")


if __name__ == "__main__":
    typer.run(add_road_users)
