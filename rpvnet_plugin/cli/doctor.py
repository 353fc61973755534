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
from ..errors import InputError
from ..geometry.returns import has_return
from ..io.inputs import name_inputs, read_input
from ..io.ros.bags import is_bag, open_bag
from ..ops.device import choose_device
from ..structures import Scan, Segmentation
from ..upstream.gpu_libraries import has_nvidia_gpu
from . import options

PACKAGES = (
    *("torch", "numpy", "numba", "triton", "mmengine", "mmcv", "mmcv-lite", "mmdet", "mmdet3d"),
    *("spconv", "pypcd4", "laspy", "rosbags", "mcap", "transformers", "timm"),
)


def doctor(
    scan: Annotated[
        Path | None, typer.Argument(help="A scan; of a folder or a bag, the first is used.")
    ] = None,
    model: options.Model = "rpvnet-tiny",
    sensor: options.Sensor = None,
    topic: options.Topic = None,
    device: options.Device = None,
    imports: options.Imports = None,
) -> None:
    """Report the environment, and how a scan is understood."""
    _environment()
    segmenter = Segmenter(model, sensor=sensor, device=device)
    _line("model", f"{model}, {len(segmenter.taxonomy)} classes, made for {segmenter.model.sensor}")
    predictor = segmenter.predictor
    _line("runs on", f"{predictor.device}, {predictor.backend} backend, {predictor.precision}")
    if scan is None:
        from ..datasets.simulator import simulate_street

        labels = segmenter(Scan.from_array(simulate_street(columns=256).points)).labels
        _line("self-test", f"labelled {np.count_nonzero(labels >= 0):,} simulated points")
        return
    first = next(iter(name_inputs([scan.expanduser()]).values()))
    if first.exists() and is_bag(first):
        with open_bag(first) as bag:
            _examine(next(bag.messages(bag.cloud_topics(topic))).scan(), segmenter)
    else:
        _examine(read_input(first, segmenter.columns), segmenter)


def _environment() -> None:
    versions = {
        d.name.lower().replace("_", "-"): d.version for d in metadata.distributions() if d.name
    }
    found = [name for name in versions if name in PACKAGES or name.startswith("spconv-")]
    _line("rpvnet", f"{__version__}, Python {platform.python_version()}, {platform.platform()}")
    _line("packages", ", ".join(f"{name} {versions[name]}" for name in sorted(found)))
    _line("cpu", f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    _line("gpu", _gpus())
    if {"mmcv", "mmcv-lite"} <= versions.keys():
        _line("warning", "mmcv and mmcv-lite share a folder; uninstall both, then install one")


def _gpus() -> str:
    if not has_nvidia_gpu():
        return "none"
    try:
        choose_device("cuda")
    except InputError as error:
        return str(error)
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))


def _examine(scan: Scan, segmenter: Segmenter) -> None:
    _line("scan", f"{scan.source}, {len(scan):,} rows of {', '.join(scan.fields)}")
    returned = has_return(scan.points)
    for name, column in zip((*"xyz", scan.intensity_field), (*scan.xyz.T, scan.points[:, 3])):
        column = column[returned]
        if name and (values := column[np.isfinite(column)]).size:
            _line(name, f"{values.min():g} to {values.max():g}, median {np.median(values):g}")
    result = segmenter(scan)
    _line("no return", _rows_set_aside(scan, returned, result))
    _line("sensor", str(result.sensor))
    counts = np.bincount(result.labels[result.labels >= 0], minlength=len(result.taxonomy))
    largest = [index for index in np.argsort(-counts)[:6] if counts[index]]
    shares = (
        f"{result.taxonomy.names[index]} {counts[index] / counts.sum():.0%}" for index in largest
    )
    _line("labels", ", ".join(shares) or "none")
    for note in result.notes:
        _line("warning", note)


def _rows_set_aside(scan: Scan, returned: np.ndarray, result: Segmentation) -> str:
    zero = np.count_nonzero(~scan.points[:, :3].any(axis=1))
    not_finite = np.count_nonzero(~returned) - zero
    cut = np.count_nonzero(returned & (result.labels < 0))
    cause = "out of range or on the body" if result.sensor.body else "out of range"
    return f"{not_finite:,} not finite, {zero:,} zero, {cut:,} {cause}"


def _line(topic: str, text: str) -> None:
    print(f"{topic:<10} {text}")
