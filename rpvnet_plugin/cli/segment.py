"""`rpvnet segment` and `rpvnet demo`"""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..apis.segment_files import FORMATS, LOG, FileRun
from ..apis.segmenter import Segmenter
from ..errors import InputError
from ..io.inputs import describe_skipped, name_inputs
from ..io.results.output_folder import OutputFolder
from ..io.results.record import ResultFinder
from ..io.ros.bags import is_bag
from ..runtime.training.ranks import device_of_rank, shard_from_environment
from ..sources.recording import UNSTATED
from . import options
from .report import Report

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")]
SensorOrEstimate = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE|estimate",
        help="A preset or a sensor file. Default: the one given in training, or estimated.",
    ),
]
INSTANCES_HELP = "Find objects too. rpvnet-tiny misses most people: 15 IoU on a real drive."
DEMO_SWEEPS = 8
DEMO_SENSOR = "intensity_scale: 1\n"  # the model cannot tell that simulated intensities are sound


def segment(
    inputs: Annotated[
        list[Path], typer.Argument(readable=False, help="Scans, folders of scans, or ROS bags.")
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
    instances: Annotated[bool, typer.Option("--instances", help=INSTANCES_HELP)] = False,
    poses: options.Poses = None,
    pose_columns: options.PoseColumns = None,
    mount: options.Mount = None,
    rate: options.Rate = None,
    deskew: options.Deskew = True,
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
    suffixes = options.suffixes(formats, FORMATS)
    drive = options.stated_drive(poses, pose_columns, mount, rate, deskew)
    if images and LOG not in suffixes:
        raise InputError(f"--images go into a labelled log; add --format {LOG}")
    rank, ranks, _ = shard_from_environment()
    folder = OutputFolder(out.expanduser(), rank=rank)
    named = find_inputs([path.expanduser() for path in inputs], folder.root, quiet=rank > 0)
    folder.protect(named.values())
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
    if drive != UNSTATED and not fuse and segmenter.model.sweeps == 1:
        raise InputError("a drive's poses and times are only used to fuse; add --fuse")
    taxonomy = segmenter.taxonomy
    for note in segmenter.notes if rank == 0 else ():
        print(f"{model}: {note}")
    if prompts is not None and rank == 0:
        print("Ids:", ", ".join(f"{i} {n}" for (i,), n in zip(taxonomy.raw_ids, taxonomy.names)))
    total = None if ranks > 1 or any(map(is_bag, named.values())) else len(named)
    boxes = boxes and boxes.expanduser()
    run = FileRun(segmenter, folder, suffixes, topic, rank, ranks, fuse, drive, images, boxes)
    report = Report("Segmenting", total, said=segmenter.notes, show_progress=rank == 0)
    paths: set[Path] = set()
    # Leave as Ctrl-C does, so that the files being written are finished or removed first.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with closing(report), closing(run(named)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, InputError):
                    report.error(outcome)
                    continue
                report.scan(outcome.source, outcome.sensor, outcome.notes)
                if len(paths) <= len(FORMATS):  # more are not named
                    paths.update(outcome.paths)
    finally:
        signal.signal(signal.SIGTERM, previous)
    written = sorted(str(path) for path in paths if path.exists())  # a log that failed is not
    if len(written) > 1 and report.done > 1:
        print(f"Wrote {report.done:,} scans' labels to {out}")
    elif written:
        print("Wrote", ", ".join(written))
    report.exit_if_failed()


def demo(
    scan: Annotated[Path | None, typer.Argument(help="Default: a simulated street.")] = None,
    out: Out = Path("demo"),
    model: options.Model = "rpvnet-tiny",
) -> None:
    """Label a simulated street and a short drive with its objects, or a scan, and draw them."""
    from ..datasets.simulator import Drive, simulate_street

    start, out = time.monotonic(), out.expanduser()
    label = partial(segment, model=model, formats="label,png")
    if scan is not None:
        label([scan], out)
    else:
        folder = OutputFolder(out)
        street = folder.write("street.bin", simulate_street().points.tofile)
        sensor = str(folder.write("simulated.yaml", lambda path: path.write_text(DEMO_SENSOR)))
        label([street], out, sensor=sensor)
        drive = Drive(DEMO_SWEEPS, columns=2048, traffic=True).write_sequence(out / "drive/scans")
        label(sorted(drive.glob("*.bin")), out / "drive", sensor=sensor, fuse=True, instances=True)
    print(
        f"Done in {time.monotonic() - start:.1f} s. Open the .png files in {out} to see the labels."
    )
    print("Next, label a ROS bag or a folder of your own sweeps:")
    print("  rpvnet segment DRIVE --fuse --instances --format label,png --out out")


def find_inputs(inputs: Sequence[Path], out: Path, quiet: bool) -> dict[str, Path]:
    """The scans by output name. Skips earlier outputs whose source scans are also inputs."""
    find = ResultFinder()
    given = [path.resolve() for path in inputs]

    def is_result(path: Path) -> bool:
        result = None if path.suffix == ".bin" else find(path)  # the demo's street is a scan
        if result is None or result.edited or result.command not in ("segment", "map"):
            return False
        if result.origin.path is None or path.resolve().is_relative_to(out.resolve()):
            return True
        return any(Path(result.origin.path).is_relative_to(top) for top in given)

    skipped: list[Path] = []
    named = name_inputs(inputs, is_result, skipped.append)
    if skipped and not quiet:
        print(describe_skipped(skipped))
    return named
