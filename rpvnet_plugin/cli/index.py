"""`rpvnet index`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..apis.indexing import make_index
from ..errors import InputError
from ..sources.layouts import Layout
from ..sources.options import DataOptions
from ..sources.summary import describe_left_out, describe_split
from ..sources.table import INDEX, TABLE
from ..structures.licence import spell_licence
from . import options


def _repeated(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=f"{text} Repeat it for more.")


def index(
    root: Annotated[Path, typer.Argument(help="A folder of scans and labels, or a drive.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help=f"Where {INDEX} and its table go.")],
    classes: options.Classes = None,
    sensor: options.Sensor = None,
    labels: options.Labels = None,
    scan_files: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Such as 'lidar/{name}_top.bin'.")
    ] = None,
    label_files: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Such as 'truth/{name}.label'.")
    ] = None,
    label_field: Annotated[
        str | None,
        typer.Option(metavar="NAME|N", help="The class's field in a cloud, or column in an array."),
    ] = None,
    val: Annotated[
        list[str] | None, _repeated("NAME", "A validation folder, scan or list.")
    ] = None,
    skip: Annotated[
        list[str] | None, _repeated("PATTERN", "Files or a folder to leave out.")
    ] = None,
    topic: options.Topic = None,
    poses: options.Poses = None,
    pose_columns: options.PoseColumns = None,
    mount: options.Mount = None,
    rate: options.Rate = None,
    deskew: options.Deskew = None,
) -> None:
    """List scans, labels, splits, times and poses in two files that you can read and edit."""
    if label_files and (labels or not scan_files):
        raise InputError("--label-files goes with --scan-files, and not with --labels")
    stated = DataOptions(
        classes=classes,
        sensor=sensor,
        labels=labels and labels.expanduser(),
        layout=Layout(scan_files, label_files or "") if scan_files else None,
        label_field=label_field,
        splits=dict(val=val) if val else None,
        skip=skip or (),
    )
    drive = options.parse_drive(poses, pose_columns, mount, rate, deskew, topic)
    made = make_index(root.expanduser(), out.expanduser(), stated, drive)
    if not any(row.labels for row in made.rows):
        command = shlex.join(["rpvnet", "segment", str(out / INDEX), "--fuse", "--out", "out"])
        print(f"No scan has labels. Check {out / TABLE}. To label the drive:\n  {command}")
        return
    lines = [describe_split(made, split) for split in ("train", "val") if made.split(split)]
    command = shlex.join(
        ["rpvnet", "train", "rpvnet-tiny_finetune", "--data-root", str(out / INDEX)]
    )
    print(*lines, *describe_left_out(made), sep="\n")
    if made.licence:
        print(f"Licence: {spell_licence(made.licence)}. If that is wrong, correct {out / INDEX}.")
    print(f"Check {out / TABLE}. To train on it:\n  {command}")
