"""The one way from a scan to its result, for lone scans, streams and recordings."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..geometry.model_frame import with_channels
from ..geometry.moves import PlacedSweep, past_points
from ..geometry.sensor_estimate import Estimate
from ..geometry.sweep import Sweep
from ..structures import Scan, Segmentation, Taxonomy
from .clusters import find_clusters, footprints_of
from .fusion import LabelFusion
from .merged import label_windows
from .objects import with_objects
from .settled_sensor import SettledSensor
from .trajectory import Trajectory
from .votes import likeliest

Arrival = tuple[Scan, Estimate, np.ndarray | None, float | None, "Given | None"]  # as `add` takes
CORRECTION = 1000.0  # the weight of a person's label in a vote, against 1 for a model's


class Given(NamedTuple):
    """A sweep's labels from a file, in place of the model's."""

    classes: np.ndarray  # (N,) where K is none
    weight: float


class Labeller(Protocol):
    """The part of a `Segmenter` that a drive uses."""

    model: Any  # with its `sensor`, `columns` and `sweeps`
    instances: bool
    min_confidence: float
    notes: tuple[str, ...]

    @property
    def taxonomy(self) -> Taxonomy: ...

    def classify(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def probabilities(self, points: np.ndarray) -> np.ndarray: ...


class Drive:
    """Holds what lasts from sweep to sweep: the sensor, the poses, the votes and the tracks.

    Sweeps go in by `add`, and their results come out in the same order by `take`.

    Args:
        fuse: Fuse the labels over time.
        trajectory: Places the sweeps. Without one, each is labelled alone, and needs no pose.
        ahead: The most sweeps that will be added after one before it is taken.
        deskew: Undo the motion within a sweep, if its points have times.
        ids: Numbers the objects. Drives that go into one map share it.
    """

    def __init__(
        self,
        labeller: Labeller,
        fuse: bool = False,
        trajectory: Trajectory | None = None,
        ahead: int = 0,
        deskew: bool = True,
        ids: Iterator[int] | None = None,
    ) -> None:
        self._labeller, self._trajectory = labeller, trajectory
        self._fusion = LabelFusion(labeller.taxonomy, ahead, ids) if fuse else None
        self._deskews = deskew and trajectory is not None
        self._sensor: SettledSensor | None = None
        self._past: deque[PlacedSweep] = deque(maxlen=labeller.model.sweeps - 1)  # newest first
        self._waiting: deque[tuple[Scan, Estimate, Sweep, Given | None]] = deque()

    def look_ahead(self, first: Sequence[Arrival]) -> None:
        """Settle the sensor and the motion at the start, from a recording's first sweeps."""
        self._settle([estimate for _, estimate, *_ in first])
        if self._trajectory and len(first) > 1:
            sensor, own = first[0][1].sensor, self._labeller.model.sensor
            pair = (
                Sweep.level(scan, sensor, own, pose, time) for scan, _, pose, time, _ in first[:2]
            )
            self._trajectory.look_ahead(*pair)

    def add(
        self,
        scan: Scan,
        own: Estimate,
        pose: np.ndarray | None = None,
        time: float | None = None,
        given: Given | None = None,
    ) -> None:
        """Run the model on the next sweep, whose `own` estimate may be overruled by the others'."""
        labeller, model = self._labeller, self._labeller.model
        if own.sensor.merged:
            self._add_merged(scan, own)
            return
        if self._sensor is None:
            self._settle([own])
        estimate = self._sensor(own) if self._sensor else own
        sweep = Sweep.level(scan, estimate.sensor, model.sensor, pose, time, self._deskews)
        points = with_channels(sweep.points, scan.channels(model.columns), model.sweeps)
        if self._trajectory and model.sweeps > 1:
            self._trajectory.place(sweep)
            points = self._join_past(sweep, points)
        if self._fusion and self._trajectory:
            if given:  # which only maps are
                count = len(labeller.taxonomy)
                classes = np.where(np.isnan(sweep.points[:, 0]), count, given.classes)
                probabilities = np.eye(count + 1, count, dtype=np.float32)[classes]
            else:
                probabilities = labeller.probabilities(points)[: len(scan)]
            sweep.labels, sweep.confidence = likeliest(probabilities)
            if model.sweeps == 1:
                self._trajectory.place(sweep, self._fusion.is_scenery[sweep.labels])
            self._fusion.add(sweep, probabilities * given.weight if given else probabilities)
        else:
            sweep.labels, sweep.confidence = (a[: len(scan)] for a in labeller.classify(points))
        self._waiting.append((scan, estimate, sweep, given))

    def take(self) -> tuple[Segmentation, Sweep]:
        """Finish the oldest sweep that has not been taken, and return it with its result."""
        labeller, taxonomy = self._labeller, self._labeller.taxonomy
        scan, estimate, sweep, given = self._waiting.popleft()
        if self._fusion:
            own = sweep.labels, sweep.confidence
            self._fusion.fuse(sweep)
            if given and given.weight == CORRECTION:
                sweep.labels, sweep.confidence = own[0], own[1] * np.float32(CORRECTION)
        if labeller.min_confidence:
            sweep.labels[sweep.confidence < labeller.min_confidence] = -1
        if has_objects := labeller.instances and not estimate.sensor.merged:
            points = sweep.deskewed if self._fusion else sweep.points
            footprints = footprints_of(taxonomy)
            sweep.clusters = find_clusters(points, sweep.labels, sweep.confidence, footprints)
            if self._fusion:
                self._fusion.track(sweep)
        notes = (*labeller.notes, *estimate.notes, *self._explain_history(sweep))
        labels = sweep.labels, sweep.confidence
        result = Segmentation(*labels, sweep.points, taxonomy, estimate.sensor, notes, scan)
        return with_objects(result, sweep) if has_objects else result, sweep

    def _add_merged(self, scan: Scan, estimate: Estimate) -> None:
        labeller = self._labeller
        if labeller.instances:
            estimate = replace(
                estimate, notes=(*estimate.notes, "objects are found only in sweeps")
            )
        cloud = Sweep(scan.points, np.eye(4), 0.0)
        found = label_windows(labeller.classify, labeller.model, scan, estimate.sensor)
        cloud.labels, cloud.confidence = found
        self._waiting.append((scan, estimate, cloud, None))

    def _settle(self, estimates: Sequence[Estimate]) -> None:
        """Decide the unit and the intensity scale, from the sweeps that show them."""
        shown = [estimate for estimate in estimates if not estimate.has_few_returns]
        shown.sort(key=lambda estimate: estimate.sensor.intensity_scale)
        self._sensor = SettledSensor(shown[len(shown) // 2]) if shown else None

    def _join_past(self, sweep: Sweep, points: np.ndarray) -> np.ndarray:
        """Append the earlier sweeps, aligned with this one, to its (N, 5+) `points`."""
        if sweep.break_cause:
            self._past.clear()
        newest = PlacedSweep(points, sweep.to_world, sweep.elapsed)
        joined = np.concatenate([points, past_points(newest, self._past)])
        self._past.appendleft(newest)
        return joined

    def _explain_history(self, sweep: Sweep) -> list[str]:
        if sweep.break_cause:
            return [f"{sweep.break_cause}, so the sweep history was reset"]
        if self._trajectory is None and (sweeps := self._labeller.model.sweeps) > 1:
            return [
                f"the model reads {sweeps} sweeps, and a lone scan shows it no motion; give a "
                "folder of sweeps with its poses.txt, or a bag, or use `Segmenter.stream()`"
            ]
        return []
