"""One sensor's sweeps in time order, through a `Segmenter`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..drives.fusion import Fused, Fusion
from ..drives.objects import with_objects
from ..drives.settled_sensor import SettledSensor
from ..drives.trajectory import Levelled, Trajectory
from ..errors import InputError
from ..geometry.model_frame import level_move, rows_on_vehicle
from ..geometry.moves import PlacedSweep, past_points
from ..geometry.sensor_estimate import Estimate
from ..structures import Scan, Segmentation
from ..structures.moment import Moment, is_rigid, point_delays

if TYPE_CHECKING:
    from .segmenter import Segmenter


class PastSweeps:
    """The `count` sweeps before the newest, for a model that reads several."""

    def __init__(self, count: int) -> None:
        self._trajectory = Trajectory()
        self._sweeps: deque[PlacedSweep] = deque(maxlen=count)  # newest first

    def __call__(self, points: np.ndarray, sweep: Levelled) -> tuple[np.ndarray, list[str]]:
        """Take the next sweep and its (N, 5+) points. Returns its past, and why that was cut."""
        place = self._trajectory.place(sweep, np.ones(len(points), bool))  # nothing is labelled yet
        if place.restart:
            self._sweeps.clear()
        newest = PlacedSweep(points, place.pose, place.time)
        past = past_points(newest, self._sweeps)
        self._sweeps.appendleft(newest)
        return past, [place.restart.replace("fusion", "the model's past")] if place.restart else []


class Stream:
    """Holds what lasts along a drive: the settled sensor, the poses, the votes and the tracks.

    Args:
        fuse: Without it, only the sensor is carried along, and the sweeps that the model reads.
        ahead: The most sweeps that `add` will be given after one, before `take` returns that one.
    """

    def __init__(self, segmenter: "Segmenter", fuse: bool = True, ahead: int = 0) -> None:
        self.segmenter = segmenter
        self._sensor: SettledSensor | None = None
        self._fusion = None
        if fuse:
            options = segmenter.instances, segmenter.min_confidence
            self._fusion = Fusion(segmenter.taxonomy, ahead, *options)
        self._past = PastSweeps(segmenter.model.sweeps - 1) if segmenter.model.sweeps > 1 else None
        self._waiting: deque[tuple[Scan, np.ndarray, Estimate, np.ndarray | None]] = deque()

    def __call__(self, scan: Any, pose: Any = None, time: float | None = None) -> Segmentation:
        """Label the next sweep, which may be anything that a `Segmenter` takes.

        Args:
            pose: The (4, 4) move from the scan's frame to the world's, in metres. With None it is
                estimated.
            time: In seconds. By default a message's stamp, or else 0.1 s after the last sweep.
        """
        scan, estimate = self.segmenter.read(scan)
        if time is None and (self._fusion or self._past) and scan.stamp is not None:
            time = scan.stamp / 1e9
        self.add(scan, estimate, Moment(None if pose is None else _checked(pose), time))
        return self.take()[0]

    # The steps of a call, for programs that look ahead.

    def settle(self, sweeps: Sequence[tuple[Scan, Estimate]]) -> None:
        """Decide the unit and the intensity scale, from the first sweeps and their estimates."""
        if sweeps := [sweep for sweep in sweeps if not sweep[1].has_few_returns]:
            scans, estimates = zip(*sweeps)
            middle = sorted(estimates, key=lambda e: e.sensor.intensity_scale)[len(scans) // 2]
            self._sensor = SettledSensor(self.segmenter.judge_intensity(scans, middle))

    def add(self, scan: Scan, own: Estimate, moment: Moment) -> None:
        """Take the next sweep with its own estimate."""
        segmenter = self.segmenter
        if self._sensor is None:
            self.settle([(scan, own)])
        estimate = self._sensor(own) if self._sensor else own
        points = segmenter.level(scan, estimate)
        if not (self._fusion or self._past):
            self._waiting.append((scan, points, estimate, None))
            return
        model = segmenter.model.sensor
        move = level_move(estimate.sensor, model)
        delays = point_delays(scan, moment.time) if moment.deskew else None
        sweep = Levelled(np.ascontiguousarray(points[:, :4]), move, -model.height, moment, delays)
        past = None
        if self._past:
            past, notes = self._past(points, sweep)
            estimate = replace(estimate, notes=(*estimate.notes, *notes))
        if self._fusion:
            probabilities = segmenter.probabilities(points, past)
            on_vehicle = rows_on_vehicle(scan.points, estimate.sensor)
            points = sweep.points
            points[on_vehicle], probabilities[on_vehicle] = np.nan, 0
            self._fusion.add(sweep, probabilities)
        self._waiting.append((scan, points, estimate, past))

    def take(self) -> tuple[Segmentation, Fused | None]:
        """The result of the oldest sweep that has not been taken, and how it was fused."""
        segmenter = self.segmenter
        scan, points, estimate, past = self._waiting.popleft()
        if self._fusion is None:
            return segmenter.label(scan, points, estimate, past), None
        fused = self._fusion.take()
        notes = (*segmenter.notes, *estimate.notes)
        labels = fused.labels, fused.confidence
        result = Segmentation(*labels, points, segmenter.taxonomy, estimate.sensor, notes, scan)
        if fused.place.restart:
            result = replace(result, notes=(*notes, fused.place.restart))
        if fused.clusters is not None:
            to_level = fused.place.sweep.to_level
            result = with_objects(result, fused.clusters, to_level, fused.ids, fused.velocities)
        return result, fused


def _checked(pose: Any) -> np.ndarray:
    matrix = np.array(pose, float)
    if matrix.shape == (3, 4):
        matrix = np.vstack([matrix, (0, 0, 0, 1)])
    if matrix.shape != (4, 4) or not is_rigid(matrix):
        raise InputError(
            f"the pose {matrix.round(3).tolist()} is no rotation with a translation; give the "
            "(4, 4) matrix from the scan's frame to the world's, or None to have it estimated"
        )
    return matrix
