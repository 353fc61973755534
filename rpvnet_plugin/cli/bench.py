"""`rpvnet bench`"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..apis.benchmark import Job, measure
from ..datasets.simulator import simulate_street
from ..errors import InputError
from ..io import read_scan
from ..io.console import progress
from ..ops.backends.spconv import spconv_package
from ..ops.device import choose_device
from ..structures import Scan
from . import options

MODELS = [
    "rpvnet_semantickitti",
    "rpvnet-v_semantickitti",
    "rpvnet-tiny",
    "minkunet34v2",
    "spvcnn",
    "ptv3-nuscenes",
    "lang3dseg_semantickitti",
    "cylinder3d_semantickitti",
]


def bench(
    scans: Annotated[list[Path] | None, typer.Argument(help="Default: a simulated street.")] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A config, weights or a zoo name; may be repeated. Default: each family."
        ),
    ] = None,
    train: Annotated[bool, typer.Option("--train", help="Also time a training step.")] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Of the training step.")] = 1,
    peer: Annotated[
        bool,
        typer.Option(help="Also time the model's sparse U-Net written on spconv, if installed."),
    ] = True,
    imports: options.Imports = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Time models as a default Segmenter call runs them, and count their multiply-adds (GMAC)."""
    where = choose_device(device)
    inputs = [read_scan(path) for path in scans or []] or [
        Scan.from_array(simulate_street().points)
    ]
    package = spconv_package(where) if peer else None
    tasks = [False, True] if train else [False]
    modules = [Path(name).stem if name.endswith(".py") else name for name in imports or ()]
    jobs = [
        Job(name, task, batch_size, str(where), precision, imports=modules)
        for name in model or MODELS
        for task in tasks
    ]
    rows: list[dict[str, Any]] = []
    failures = {}
    for job in progress(jobs, "Timing"):
        try:
            rows.append({**_row(job, inputs, where), "peer": None})
        except InputError as error:  # the other models' figures took long, and are still good
            failures[job.config] = f"{job.config}: {error}"
            continue
        if package and not (job.train and where.type == "cpu"):  # that build has no backward pass
            rows[-1]["peer"] = _row(replace(job, peer=package), inputs, where) or None
    hardware = (
        torch.cuda.get_device_name(where)
        if where.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads"
    )
    if as_json:
        print(json.dumps({"hardware": hardware, "peer": package, "results": rows}, indent=2))
    elif rows:
        Console(width=max(Console().width, 150)).print(_table(rows, hardware, package))
    if failures:
        raise InputError("; ".join(failures.values()))


def _row(job: Job, scans: list[Scan], device: torch.device) -> dict[str, Any]:
    timing = measure(job, scans, device)
    return asdict(timing) if timing else {}


def _table(rows: list[dict[str, Any]], hardware: str, package: str | None) -> Table:
    table = Table(title=f"{hardware}; {rows[0]['points']:,} points per scan", box=box.SIMPLE_HEAD)
    if package:
        table.caption = f"The peer is only the model's sparse U-Net, written directly on {package}."
    for heading in ("model", "task", "precision"):
        table.add_column(heading, no_wrap=True)
    peer_headings = ["peer ms", "peer GB", "peer / ours"] if package else []
    for heading in ("M params", "GMAC", "ms", "floor ms", "GB", *peer_headings):
        table.add_column(heading, justify="right")
    for row in rows:
        figures = [row["parameters"] / 1e6, row["multiply_adds"] / 1e9]
        figures += [1e3 * row["seconds"], 1e3 * row["floor_seconds"], row["peak_bytes"] / 1e9]
        if peer := row["peer"]:
            figures += [
                1e3 * peer["seconds"],
                peer["peak_bytes"] / 1e9,
                peer["seconds"] / row["seconds"],
            ]
        cells = (f"{value:.2f}" if value < 100 else f"{value:,.0f}" for value in figures)
        table.add_row(Text(row["model"]), row["task"], row["precision"], *cells)
    return table
