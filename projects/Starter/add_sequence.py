"""Add a folder of model-labelled scans to a SemanticKITTI root, level and as one sequence."""

from pathlib import Path

import numpy as np
import typer

from rpvnet_plugin import Segmenter
from rpvnet_plugin.geometry.model_frame import level_transform
from rpvnet_plugin.io.poses import POSES, read_poses

SURE = 0.7
OWN_VEHICLE = 3.0  # metres from the sensor


def label_without_things(segmenter: Segmenter, points: np.ndarray) -> np.ndarray:
    """(N,) the likeliest classes other than road users, or -1 where none stands out."""
    taxonomy = segmenter.taxonomy
    odds = segmenter.probabilities(points) * ~taxonomy.table(taxonomy.movable)[:-1]
    is_sure = odds.max(axis=1) > SURE * odds.sum(axis=1)
    return np.where(is_sure & (np.hypot(*points.T[:2]) > OWN_VEHICLE), odds.argmax(axis=1), -1)


def add_sequence(
    scans: Path,
    results: Path,
    sequence: Path,
    model: str = "rpvnet-tiny",
    all_boxed: bool = False,
    ground_share: float = 1.0,
) -> None:
    """RESULTS holds what `rpvnet segment SCANS --format npy` wrote. SEQUENCE is a new folder.

    Only boxes give the rare classes. With ALL_BOXED, every road user has a box, so MODEL labels the
    rest without them. On sensors whose ground it knows badly, keep GROUND_SHARE of that's labels.
    """
    segmenter, rng = Segmenter(model, tta=True), np.random.default_rng(0)
    taxonomy, moves = segmenter.taxonomy, []
    for folder in ("velodyne", "labels"):
        (sequence / folder).mkdir(parents=True)
    for result in sorted(results.glob("*.npy")):
        (path,) = (path for path in scans.glob(f"{result.stem}.*") if path.suffix != ".txt")
        scan, estimate = segmenter.read(path)
        points, rows = segmenter.level(scan, estimate), np.load(result)
        guessed = np.where(taxonomy.table(taxonomy.rare)[rows["label"]], -1, rows["label"])
        if all_boxed:
            guessed = label_without_things(segmenter, points)
        labels = np.where(rows["confidence"] == 1, rows["label"], guessed)  # as in a box
        is_dropped = taxonomy.table(taxonomy.ground)[labels] & (
            rng.random(len(rows)) > ground_share
        )
        labels[is_dropped] = -1
        returned = ~np.isnan(points[:, 0])
        points[returned].tofile(sequence / f"velodyne/{result.stem}.bin")
        taxonomy.to_raw(labels[returned]).tofile(sequence / f"labels/{result.stem}.label")
        moves.append(level_transform(estimate.sensor, segmenter.model.sensor))
    if (scans / POSES).is_file():
        poses = read_poses(scans / POSES).poses @ np.linalg.inv(moves)
        np.savetxt(sequence / POSES, poses[:, :3].reshape(-1, 12))


if __name__ == "__main__":
    typer.run(add_sequence)
