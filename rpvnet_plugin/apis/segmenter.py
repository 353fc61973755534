"""Scans from any sensor in, labels out."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import nn

from ..drives.clusters import check_things
from ..drives.drive import Drive
from ..drives.trajectory import Trajectory
from ..drives.votes import likeliest
from ..errors import InputError
from ..geometry.model_frame import to_model_frame, with_channels
from ..geometry.sensor_estimate import Estimate, estimate_sensor, reach
from ..geometry.transform_tree import is_rigid
from ..inference.predictor import Predictor
from ..inference.tta import averaged, views_of
from ..io import read_scan
from ..models.segmentors import PointSegmentor, PromptedSegmentor
from ..ops.threads import usable_threads
from ..structures import Scan, Segmentation, SensorProfile, Taxonomy
from ..structures.sensor import ESTIMATE, SensorSpec, stated_fields
from .zoo import build_model, load_model


class Segmenter:
    """Brings a scan into the model's frame and labels each of its rows.

    Args:
        model: A zoo name, a weights file, or a segmentor.
        sensor: A preset, a sensor file or a mapping of fields. What it leaves out is estimated.
            By default it is the one given in training, if any; "estimate" sets that aside.
            With a whole `SensorProfile`, such as `result.sensor`, arrays are taken on trust.
        prompts: Words to label with, in place of a Lang3DSeg's classes: a list, or "a,b,c".
        tta: Average the probabilities over four turned copies of each scan.
        min_confidence: Give no label to rows whose confidence is lower.
        instances: Also group the points of things into objects.
        device, precision, backend: As `Predictor` takes them; by default the fastest at hand.
    """

    def __init__(
        self,
        model: str | Path | nn.Module = "rpvnet-tiny",
        *,
        sensor: SensorSpec | None = None,
        prompts: str | Sequence[str] | None = None,
        tta: bool = False,
        min_confidence: float = 0.0,
        instances: bool = False,
        device: str | None = None,
        precision: str | None = None,
        backend: str | None = None,
    ) -> None:
        usable_threads()  # before loading weights, which uses torch's
        if not 0 <= min_confidence <= 1:
            raise InputError(
                f"the minimum confidence is {min_confidence:g}; give a probability, such as 0.9"
            )
        self.tta = tta
        self.min_confidence = min_confidence
        self.instances = instances
        self.is_sensor_given = sensor is not None
        self.stated = stated_fields(None if sensor == ESTIMATE else sensor)
        self.settled = None
        if isinstance(sensor, SensorProfile) and sensor.is_whole and not sensor.merged:
            self.settled = Estimate(sensor, ())
        loaded = model if isinstance(model, nn.Module) else load_model(model)
        self.model = cast(PointSegmentor, loaded)
        self.notes: tuple[str, ...] = ()  # that every result has
        if sensor is None and (remembered := remembered_sensor(self.model)):
            self.stated, self.notes = remembered, (_describe_remembered(remembered),)
        if prompts is not None:
            self.model = PromptedSegmentor(self.model, prompts)
        self.taxonomy: Taxonomy = self.model.taxonomy  # the classes that it labels with
        if instances:
            check_things(self.taxonomy)
        max_range = reach(self.model.sensor, self.stated)
        self.predictor = Predictor(self.model, device, precision, backend, max_range)

    @classmethod
    def untrained(cls, config: str | Path, **options: Any) -> "Segmenter":
        """A config's model with random weights, for timing."""
        return cls(build_model(config), **options)

    @property
    def columns(self) -> Sequence[str] | None:
        """The sensor's names for the columns of files and arrays that have none."""
        return self.stated.get("columns")

    def __call__(self, scan: Any) -> Segmentation:
        """Label a file, an array or tensor, a DataFrame, a ROS message or a `Scan`."""
        drive = Drive(self)
        drive.add(*self.read(scan, may_be_merged=True))
        return drive.take()[0]

    def stream(self, fuse: bool = True) -> Callable[..., Segmentation]:
        """Return a function that labels one sensor's sweeps in order, fusing each with the earlier.

        With `fuse=False` it only settles the sensor, and feeds a model of several sweeps its past.
        """
        drive = Drive(self, fuse, Trajectory() if fuse or self.model.sweeps > 1 else None)

        def label_next(scan: Any, pose: Any = None, time: float | None = None) -> Segmentation:
            """Label the next sweep, which may be anything that a `Segmenter` takes.

            Args:
                pose: (4, 4) from the scan's frame to the world's, in metres. By default, estimated.
                time: In seconds. By default a message's stamp, or else 0.1 s after the last sweep.
            """
            scan, estimate = self.read(scan)
            if time is None and scan.stamp is not None:
                time = scan.stamp / 1e9
            drive.add(scan, estimate, None if pose is None else _check_pose(pose), time)
            return drive.take()[0]

        return label_next

    # The steps of a call, for programs that overlap them.

    def read(self, scan: Any, may_be_merged: bool = False) -> tuple[Scan, Estimate]:
        """Turn whatever a call takes into a scan, and estimate its sensor."""
        in_memory = not isinstance(scan, str | os.PathLike)
        try:
            if not in_memory:
                scan = read_scan(Path(scan), self.columns)
            elif not isinstance(scan, Scan):
                scan = Scan.from_array(scan, columns=self.columns)
            settled = in_memory and self.settled
            return scan, settled or self.estimate(scan, None, may_be_merged)
        except InputError as error:
            error.args = ("; ".join([str(error), *self.notes]),)  # the sensor may be the cause
            raise

    def estimate(
        self, scan: Scan, stated: Mapping[str, Any] | None = None, may_be_merged: bool = False
    ) -> Estimate:
        """Complete the sensor that was given, or else the `stated` fields, from the scan."""
        stated, own = self.stated if stated is None else stated, self.model.sensor
        estimate = estimate_sensor(scan, stated, own, may_be_merged)
        if estimate.sensor.merged and not (own.knows_merged or self.stated.get("merged")):
            raise InputError(
                f"{scan.source} is a merged cloud, and this model has learnt only single sweeps; "
                "use rpvnet-tiny, or give --sensor merged to label it all the same"
            )
        return estimate

    def level(self, scan: Scan, estimate: Estimate) -> np.ndarray:
        """The scan's (N, 4+) points in the model's frame, with the channels that it reads."""
        points = to_model_frame(scan.points, estimate.sensor, self.model.sensor)
        return with_channels(points, scan.channels(self.model.columns), self.model.sweeps)

    def classify(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) likeliest classes of level points, and their probabilities."""
        return likeliest(self.probabilities(points)) if self.tta else self.predictor(points)

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        """Return the (N, K) probabilities of level points. They are zero without a return."""
        once = self.predictor.probabilities
        mean = averaged(once, points, views_of()) if self.tta else once(points)
        return mean.contiguous().cpu().numpy()


def remembered_sensor(model: PointSegmentor) -> dict[str, Any]:
    """The fields of the sensor that was given in training; none if it was estimated."""
    return stated_fields(model.scan_sensor or None)


def _check_pose(pose: Any) -> np.ndarray:
    matrix = np.array(pose, float)
    if matrix.shape == (3, 4):
        matrix = np.vstack([matrix, (0, 0, 0, 1)])
    if matrix.shape != (4, 4) or not is_rigid(matrix):
        raise InputError(
            f"the pose {matrix.round(3).tolist()} is no rotation with a translation; give the "
            "(4, 4) matrix from the scan's frame to the world's, or None to have it estimated"
        )
    return matrix


def _describe_remembered(stated: dict[str, Any]) -> str:
    fields = ", ".join(f"{key} {value}" for key, value in stated.items() if key != "name")
    return (
        f"using the sensor given in training, {stated['name']} ({fields}); "
        f"for scans from another, give its own, or the sensor '{ESTIMATE}'"
    )
