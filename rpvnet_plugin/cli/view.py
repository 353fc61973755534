"""`rpvnet view`"""

from pathlib import Path
from typing import Annotated

import typer

from ..apis import viewing as api
from ..apis.segmenter import Segmenter
from ..errors import InputError
from . import options


def view(
    scans: Annotated[Path, typer.Argument(help="A scan, folder, ROS bag, index or map.")],
    labels: Annotated[
        list[str] | None, typer.Argument(help="Folders of labels. NAME=PATH gives one a title.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.rrd", help="Write this, and open no viewer.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Show this model's labels too.")
    ] = None,
    classes: options.Classes = None,
    topic: options.Topic = None,
    poses: options.Poses = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the viewer's page.")] = 9090,
    imports: options.Imports = None,
) -> None:
    """Play scans with their labels, objects, confidence and mistakes, in Rerun's viewer."""
    folders = {}
    for title, (folder, *others) in options.name_paths(labels or ()).items():
        if others:
            raise InputError(f"two folders are called '{title}'; give each another NAME=PATH")
        folders[title] = folder
    drive = options.parse_drive(poses, None, None, None, None, topic)
    segmenter = Segmenter(model) if model else None
    out = out and out.expanduser()
    report = api.view(scans.expanduser(), folders, out, segmenter, classes, drive, port)
    if out:
        print(f"Wrote {out}. To open it: rerun {out}")
    raise typer.Exit(bool(report.errors))
