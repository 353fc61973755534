"""`rpvnet map`"""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..apis.drives import Labelled
from ..apis.mapping import write_map
from ..apis.segmenter import Segmenter
from ..errors import InputError
from . import options
from .report import Report
from .segment import SensorOrEstimate, find_inputs


def map_(
    drive: Annotated[Path, typer.Argument(help="A ROS bag, or a folder of one sensor's sweeps.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .laz, .ply or .pcd file.")],
    model: options.Model = "rpvnet-tiny",
    sensor: SensorOrEstimate = None,
    topic: Annotated[str | None, typer.Option(help="The LiDAR's, if a bag has several.")] = None,
    poses: options.Poses = None,
    pose_columns: options.PoseColumns = None,
    mount: options.Mount = None,
    rate: options.Rate = None,
    deskew: options.Deskew = True,
    imports: options.Imports = None,
    device: options.Device = None,
    precision: options.Precision = None,
) -> None:
    """Merge a drive into one labelled cloud, without what moved, and draw it from above."""
    drive, out = drive.expanduser(), out.expanduser()
    stated = options.stated_drive(poses, pose_columns, mount, rate, deskew)
    named = find_inputs([drive], out, quiet=False)
    segmenter = Segmenter(model, sensor=sensor, device=device, precision=precision)
    segmenter.instances = True  # classes with no things are no error here: nothing is left out

    def tell(outcome: Labelled | InputError) -> None:
        if isinstance(outcome, InputError):
            report.error(outcome)
        else:
            report.scan(outcome.result.scan.source, outcome.result.sensor, outcome.result.notes)

    with closing(Report("Mapping", len(named) if len(named) > 1 else None)) as report:
        notes = write_map(segmenter, drive, named, out, topic, stated, tell)
    for note in notes:
        print(f"warning: {drive}: {note}", file=sys.stderr)
    print(f"Wrote {out}, {out.with_suffix('.png')}")
    report.exit_if_failed()
