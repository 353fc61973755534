"""`rpvnet segment`, `rpvnet map` and `rpvnet demo`"""

import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from ..apis import segment as api
from ..apis.mapping import VOXEL, make_map
from ..apis.report import Report
from ..apis.segment import FORMATS
from ..apis.segmenter import Segmenter
from ..io.console import say
from ..runtime.training.ranks import device_of_rank
from . import options

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")]
SensorOrEstimate = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE|estimate",
        help="A preset or a sensor file. Default: the one given in training, or estimated.",
    ),
]


def segment(
    inputs: Annotated[
        list[Path], typer.Argument(readable=False, help="Scans, folders, ROS bags, or an index.")
    ],
    out: Out,
    model: options.Model = "rpvnet-tiny",
    sensor: SensorOrEstimate = None,
    formats: Annotated[
        str, typer.Option("--format", metavar="A,B,C", help=f"Any of {', '.join(FORMATS)}.")
    ] = "label",
    topic: options.Topic = None,
    prompts: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Label with these words (Lang3DSeg).")
    ] = None,
    tta: Annotated[bool, typer.Option("--tta", help="Average over four turned views.")] = False,
    min_confidence: Annotated[
        float, typer.Option(metavar="P", help="Give no label to points that are less sure.")
    ] = 0.0,
    fuse: Annotated[
        bool, typer.Option("--fuse", help="Fuse each folder's or topic's sweeps over time.")
    ] = False,
    instances: Annotated[bool, typer.Option("--instances", help="Find objects too.")] = False,
    poses: options.Poses = None,
    pose_columns: options.PoseColumns = None,
    mount: options.Mount = None,
    rate: options.Rate = None,
    deskew: options.Deskew = None,
    boxes: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="3D boxes, which decide the things: NAME.txt for each scan."
        ),
    ] = None,
    images: Annotated[
        bool, typer.Option("--images", help="Copy the bag's images into the labelled log.")
    ] = False,
    imports: options.Imports = None,
    device: options.Device = None,
    precision: options.Precision = None,
    backend: options.Backend = None,
) -> None:
    """Label every point of some scans."""
    drive = options.parse_drive(poses, pose_columns, mount, rate, deskew, topic)
    segmenter = Segmenter(
        model,
        sensor=sensor,
        prompts=prompts,
        tta=tta,
        min_confidence=min_confidence,
        instances=instances,
        device=device_of_rank(device),
        precision=precision,
        backend=backend,
    )
    taxonomy = segmenter.taxonomy
    for note in segmenter.notes:
        say(f"{model}: {note}")
    if prompts is not None:
        say("Ids: " + ", ".join(f"{i} {n}" for (i,), n in zip(taxonomy.raw_ids, taxonomy.names)))
    settings: dict = dict(fuse=fuse, drive=drive, boxes=boxes and boxes.expanduser(), images=images)
    # Leave as Ctrl-C does, so that the files being written are finished or removed first.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        report = api.segment(segmenter, inputs, out, formats.split(","), **settings)
    finally:
        signal.signal(signal.SIGTERM, previous)
    _finish(report, out)


def map_(
    drive: Annotated[
        Path, typer.Argument(help="A ROS bag, a folder of one sensor's sweeps, or its index.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .laz, .ply or .pcd file.")],
    model: options.Model = "rpvnet-tiny",
    sensor: SensorOrEstimate = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The sweeps' labels, in place of the model's."),
    ] = None,
    voxel: Annotated[float, typer.Option(metavar="METRES", help="Between points.")] = VOXEL,
    crs: Annotated[
        str | None, typer.Option("--crs", metavar="EPSG:N", help="That of the poses, for a .laz.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="The LiDAR's, if a bag has several.")] = None,
    poses: options.Poses = None,
    pose_columns: options.PoseColumns = None,
    mount: options.Mount = None,
    rate: options.Rate = None,
    deskew: options.Deskew = None,
    imports: options.Imports = None,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Merge a drive into one labelled cloud, without what moved, and draw it from above."""
    stated = options.parse_drive(poses, pose_columns, mount, rate, deskew, topic)
    segmenter = Segmenter(model, sensor=sensor, device=device, precision=precision)
    _finish(make_map(segmenter, drive, out, stated, labels and labels.expanduser(), voxel, crs))


def demo(
    scan: Annotated[Path | None, typer.Argument(help="Default: a simulated street.")] = None,
    out: Out = Path("demo"),
    model: options.Model = "rpvnet-tiny",
) -> None:
    """Label a simulated street and a short drive with its objects, or a scan, and draw them."""
    from ..apis.demo import run_demo

    start, out = time.monotonic(), out.expanduser()
    for report in run_demo(out, scan, model):
        _finish(report, out)
    print(
        f"Done in {time.monotonic() - start:.1f} s. Open the .png files in {out} to see the labels."
    )
    print("Next, label a ROS bag or a folder of your own sweeps:")
    print("  rpvnet segment DRIVE --fuse --instances --format label,png --out out")


def _finish(report: Report, out: Path | None = None) -> None:
    """Say what was written, and fail if any scan did."""
    if out and len(report.paths) > 1 and report.done > 1:
        print(f"Wrote {report.done:,} scans' labels to {out}")
    elif report.paths:
        print("Wrote", ", ".join(sorted(map(str, report.paths))))
    if doubtful := report.choose_doubtful():
        print(f"Most worth correcting, by their low confidence: {', '.join(doubtful)}")
    if report.errors:
        print(f"{len(report.errors):,} failed; see the errors above", file=sys.stderr)
        raise typer.Exit(1)
