"""`rpvnet doctor`"""

import platform
from importlib import metadata
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from .. import __version__
from ..apis.segmenter import Segmenter
from ..datasets.simulator import simulate_street
from ..errors import InputError
from ..io.sources import name_inputs, read_inputs
from ..structures import Scan
from . import options

PACKAGES = (
    *("torch", "numpy", "numba", "triton", "mmengine", "mmcv", "mmcv-lite", "mmdet", "mmdet3d"),
    *("spconv", "pypcd4", "plyfile", "laspy", "rosbags", "transformers", "timm"),
)


def doctor(
    scan: Annotated[
        Path | None, typer.Argument(help="A scan; of a folder or a bag, the first is used.")
    ] = None,
    model: options.Model = "rpvnet-tiny",
    sensor: options.Sensor = None,
    topic: options.Topic = None,
) -> None:
    """Report the environment, and how a scan is understood."""
    _environment()
    segmenter = Segmenter(model, sensor=sensor)
    _line("model", f"{model}, {len(segmenter.taxonomy)} classes, made for {segmenter.model.sensor}")
    if scan is None:
        labels = segmenter(Scan.from_array(simulate_street(columns=256).points)).labels
        _line("self-test", f"labelled {np.count_nonzero(labels >= 0):,} simulated points")
        return
    _, first = next(read_inputs(name_inputs([scan.expanduser()]), topic))
    if isinstance(first, InputError):
        raise first
    _examine(first, segmenter)


def _environment() -> None:
    versions = {
        d.name.lower().replace("_", "-"): d.version for d in metadata.distributions() if d.name
    }
    found = [name for name in versions if name in PACKAGES or name.startswith("spconv-")]
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    _line("rpvnet", f"{__version__}, Python {platform.python_version()}, {platform.platform()}")
    _line("packages", ", ".join(f"{name} {versions[name]}" for name in sorted(found)))
    _line("cpu", f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    _line("gpu", ", ".join(gpus) or "none")
    if {"mmcv", "mmcv-lite"} <= versions.keys():
        _line("warning", "mmcv and mmcv-lite share a folder; uninstall both, then install one")


def _examine(scan: Scan, segmenter: Segmenter) -> None:
    _line("scan", f"{scan.source}, {len(scan):,} rows of {', '.join(scan.fields)}")
    finite = np.isfinite(scan.points[:, :3]).all(axis=1)
    zero = (scan.points[:, :3] == 0).all(axis=1)
    for name, column in zip(("x", "y", "z", scan.intensity_field), scan.points[finite & ~zero].T):
        if name and (values := column[np.isfinite(column)]).size:
            _line(name, f"{values.min():g} to {values.max():g}, median {np.median(values):g}")
    result = segmenter(scan)
    far = np.count_nonzero((result.labels < 0) & finite & ~zero)
    _line("no return", f"{(~finite).sum():,} not finite, {zero.sum():,} zero, {far:,} out of range")
    _line("sensor", str(result.sensor))
    counts = np.bincount(result.labels[result.labels >= 0], minlength=len(result.taxonomy))
    largest = [index for index in np.argsort(-counts)[:6] if counts[index]]
    shares = (
        f"{result.taxonomy.names[index]} {counts[index] / counts.sum():.0%}" for index in largest
    )
    _line("labels", ", ".join(shares) or "none")
    for note in result.notes:
        _line("warning", note)


def _line(topic: str, text: str) -> None:
    print(f"{topic:<10} {text}")
