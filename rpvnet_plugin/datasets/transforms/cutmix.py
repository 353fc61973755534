"""Instance CutMix (RPVNet, section 3.4). Lengths are metres."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS
from mmengine.logging import print_log

from ...errors import InputError
from ...geometry.model_frame import with_channels
from ...geometry.moves import about_z, moved
from ..base import ScanDataset, steps_of
from ..instances import InstanceBank
from .floor_plan import CELL, SIDE, FloorPlan
from .loading import LoadScan
from .mixing import class_table
from .sample import Sample, add, points_of

SPOTS = 256  # ground points on offer in a scan
TRIES = 24  # those tried for one object


@TRANSFORMS.register_module()
class InstanceCutMix(BaseTransform):
    """Stand rare objects from the training split on free ground, scaled and turned at random.

    Each goes to about the distance it was seen at, where its point density belongs. The
    transform is always on, unless an `InstanceCutMixHook` keeps it to the last epochs.
    Among several sweeps, a pasted object has only the newest.

    Args:
        count: The objects drawn per scan. One that finds no room is left out.
        classes: The classes to paste; by default the things that are neither `fixed` nor `common`.
        ground: The classes to stand on; by default the class file's `ground`.
        min_points: Smaller objects stay out of the bank.
        per_class: The most objects of one class in the bank.
    """

    def __init__(
        self,
        count: int = 10,
        classes: Sequence[str] | None = None,
        ground: Sequence[str] | None = None,
        scale: tuple[float, float] = (0.95, 1.05),
        min_points: int = 30,
        per_class: int = 2000,
    ) -> None:
        self.count = count
        self.classes = classes
        self.ground = ground
        self.scale = scale
        self.min_points = min_points
        self.per_class = per_class
        self.bank: InstanceBank | None = None
        # In shared memory, so that it reaches loader workers which are already running.
        self.enabled = torch.ones((), dtype=torch.bool).share_memory_()

    def prepare(self, dataset: ScanDataset) -> None:
        """Build or load the bank. A `ScanDataset` calls this when it starts."""
        taxonomy = dataset.taxonomy
        rare = class_table(taxonomy, self.classes or taxonomy.rare, "thing")
        self.is_ground = class_table(taxonomy, self.ground or taxonomy.ground, "ground")
        loaders = (step for step in steps_of(dataset.pipeline) if isinstance(step, LoadScan))
        self.loader = next(loaders, LoadScan())
        limits = self.min_points, self.per_class
        self.bank = InstanceBank.of(dataset, rare, self.is_ground, *limits, self.loader.columns)
        sizes = np.bincount(self.bank.classes, minlength=len(rare))
        held = ", ".join(f"{sizes[i]} {taxonomy.names[i]}" for i in np.flatnonzero(rare))
        level = logging.INFO if sizes.any() else logging.WARNING
        print_log(f"Instance CutMix draws from {held}", "current", level)

    def transform(self, sample: Sample) -> Sample:
        if self.bank is None:
            raise InputError(
                "InstanceCutMix needs one of rpvnet_plugin's data sets, such as SemanticKittiScans"
            )
        if not self.enabled:
            return sample
        points = points_of(sample)
        on_ground = self.is_ground[sample["pts_semantic_mask"]]
        if not on_ground.any():
            return sample
        in_the_way = ~on_ground
        if self.loader.sweeps > 1:  # earlier sweeps have no labels to tell their ground by
            in_the_way &= points[:, -1] == 0
        plan = FloorPlan(points.compress(in_the_way, axis=0))
        spots = points[np.random.choice(np.flatnonzero(on_ground), SPOTS), :3]
        objects, classes = [], []
        for shape, label, distance in self.bank.draw(self.count):
            nearest = np.abs(np.hypot(spots[:, 0], spots[:, 1]) - distance).argsort()
            if (placed := self._place(shape, spots[nearest[:TRIES]], plan)) is not None:
                objects.append(placed)
                classes.append(np.full(len(placed), label))
        if objects:
            pasted = with_channels(np.concatenate(objects), [], self.loader.sweeps)
            add(sample, pasted, np.concatenate(classes))
        return sample

    def _place(self, shape: np.ndarray, spots: np.ndarray, plan: FloorPlan) -> np.ndarray | None:
        scale = np.random.uniform(*self.scale)
        reach = np.minimum(scale * shape[:, :2].max(axis=0) + CELL, SIDE * CELL / 4)
        place = plan.find_room(-reach, reach, spots)
        return None if place is None else moved(shape, scale * about_z(place[1]), place[0])
