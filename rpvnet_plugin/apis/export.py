"""A model and a sensor as one ONNX file, which is checked before it is written."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ..checkpoints.provenance import inherited
from ..datasets.simulator import simulate_street
from ..errors import InputError
from ..geometry.sensor_estimate import UNKNOWN_RANGE
from ..io import read_scan
from ..io.atomic import atomic_path
from ..io.scans.readers import READERS
from ..models.batch import XYZI
from ..structures import Scan, SensorProfile
from ..structures.sensor import ESTIMATE, ESTIMATED, METRES, REQUIRED, SensorSpec, rotation_matrix
from ..structures.sensor_presets import TRAINING_INTENSITY
from .segmenter import Segmenter

MOST_DIFFERENT = 0.001  # the share of a scan's rows; near-ties may fall either way
CONFIDENCE_TOLERANCE = 0.01
STREET_COLUMNS = 200  # of the simulated scan that a file is checked on: about 12,000 points
FEW_ROWS = 100
NO_RETURNS = np.array([[0, 0, 0, 1], [np.nan, 1, 1, 1], [1, np.inf, 1, 1]], np.float32)


@dataclass(frozen=True)
class Exported:
    sensor: SensorProfile  # as it is fixed in the file
    licence: str | None
    notes: tuple[str, ...]  # what was guessed about the sensor
    checked: int  # rows on which the file was compared with `Segmenter`
    different: int  # of those rows


def export_onnx(
    model: str | Path | nn.Module,
    out: str | Path,
    *,
    sensor: SensorSpec | None = None,
    scan: str | Path | None = None,
    prompts: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a file from (N, 4) `points`, as `sensor` gives them, to `labels` and `confidence`.

    Args:
        model, prompts: As `Segmenter` takes them.
        sensor: As `Segmenter` takes it, or a scan's file to estimate it from.
        scan: One of the sensor's scans. It settles what `sensor` leaves out, and joins the check.
        overwrite: Replace a file that holds anything else.
    """
    out = Path(out)
    if out.suffix != ".onnx":
        raise InputError(f"cannot export to {out}: the name must end in .onnx")
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("export needs onnx and onnxruntime: pip install 'rpvnet_plugin[export]'")
    import onnx

    from ..inference.export import to_onnx

    if isinstance(sensor, str | Path) and Path(sensor).suffix.lower() in READERS:
        if scan is not None:
            raise InputError(f"both {sensor} and {scan} are scans; give one")
        sensor, scan = ESTIMATE, sensor
    loaded = Segmenter(model, sensor=sensor, device="cpu")
    if channels := loaded.model.channels:
        raise InputError(
            f"an ONNX file takes x, y, z and intensity, and this model also reads "
            f"{', '.join(channels)}; run it with Segmenter, or train one without columns or sweeps"
        )
    sample = None if scan is None else read_scan(scan, loaded.columns)
    fixed, notes = _fixed_sensor(loaded, sample)
    segmenter = Segmenter(
        loaded.model, sensor=fixed, prompts=prompts, device="cpu", precision="float32"
    )
    graph = to_onnx(segmenter.model, fixed, segmenter.predictor.max_range)
    onnx.helper.set_model_props(graph, _metadata(segmenter, fixed))
    content = graph.SerializeToString()
    if not overwrite and out.exists() and out.read_bytes() != content:
        raise InputError(f"{out} holds something else; give another name, or --overwrite")
    onnx.checker.check_model(content)
    scans = _simulated_scans(fixed) + ([] if sample is None else [sample.points])
    different = _compare(content, segmenter, scans)
    with atomic_path(out) as partial:
        partial.write_bytes(content)
    licence = inherited(segmenter.model).licence
    return Exported(fixed, licence, notes, sum(map(len, scans)), different)


def _fixed_sensor(segmenter: Segmenter, scan: Scan | None) -> tuple[SensorProfile, tuple[str, ...]]:
    """A whole profile, in which the mount and the intensity scale are stated or measured."""
    if scan is not None:
        estimate = segmenter.estimate(scan)
        if estimate.has_few_returns or estimate.is_mount_assumed:
            raise InputError(
                f"{scan.source} shows too little ground to tell the sensor's mount; give a fuller "
                "scan, or `height` and `rotation` in a sensor file"
            )
        return estimate.sensor, (*segmenter.notes, *estimate.notes)
    stated = {**TRAINING_INTENSITY.get(segmenter.stated.get("name", ""), {}), **segmenter.stated}
    if not stated:
        raise InputError(
            "an ONNX file is for one sensor, and these weights remember none; give --sensor with "
            "one of its scans, a sensor file, semantickitti or nuscenes"
        )
    if missing := [key for key in ESTIMATED if key not in stated]:
        raise InputError(
            f"the sensor '{stated['name']}' does not state {', '.join(missing)}, which an ONNX "
            "file cannot estimate; add --scan with one of its scans, or state them in a sensor file"
        )
    unused = {key: getattr(segmenter.model.sensor, key) for key in REQUIRED}  # by the graph
    return SensorProfile(**{**unused, "max_range": UNKNOWN_RANGE, **stated}), segmenter.notes


def _metadata(segmenter: Segmenter, sensor: SensorProfile) -> dict[str, str]:
    taxonomy = segmenter.taxonomy
    fields = dict(
        classes=json.dumps(taxonomy.names),
        raw_ids=" ".join(map(str, taxonomy.to_raw(np.arange(-1, len(taxonomy))))),
        sensor=json.dumps(sensor.to_dict()),
        **inherited(segmenter.model)._asdict(),
    )
    return {key: text for key, text in fields.items() if text}


def _simulated_scans(sensor: SensorProfile) -> list[np.ndarray]:
    """A street as `sensor` would store it, with rows that have no return; a few rows; and none."""
    street = simulate_street(columns=STREET_COLUMNS)
    xyz = street.points[:, :3] + (0, 0, street.pose[2, 3] - sensor.height)
    xyz = xyz @ rotation_matrix(sensor.rotation) / METRES[sensor.unit]
    rows = np.column_stack([xyz, street.points[:, 3] * sensor.intensity_scale]).astype(np.float32)
    return [np.concatenate([NO_RETURNS, rows]), rows[:: len(rows) // FEW_ROWS], rows[:0]]


def _compare(content: bytes, segmenter: Segmenter, scans: Sequence[np.ndarray]) -> int:
    """Count the rows on which ONNX Runtime and `segmenter` differ. More than a few are refused."""
    import onnxruntime

    refusal = f"{type(segmenter.model).__name__} cannot be exported, and nothing was written"
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        answers: Any = [session.run(None, {"points": points}) for points in scans]
    except Exception as error:  # its errors share no other base class
        raise InputError(f"{refusal}: ONNX Runtime cannot run its graph: {error}") from error
    total = 0
    for points, (labels, confidence) in zip(scans, answers):
        expected = segmenter(Scan.from_fields(dict(zip(XYZI, points.T)), "the check's scan"))
        close = np.abs(confidence - expected.confidence) <= CONFIDENCE_TOLERANCE
        different = np.count_nonzero((labels != expected.labels) | ~close)
        if different > math.ceil(MOST_DIFFERENT * len(points)):
            raise InputError(
                f"{refusal}: its graph differs from Segmenter on {different:,} of "
                f"{len(points):,} points; it may branch on a size, see docs/deploy.md"
            )
        total += different
    return total
