"""`rpvnet score`"""

from pathlib import Path
from typing import Annotated

import typer

from ..apis import scoring as api
from . import options


def score(
    truth: Annotated[
        Path, typer.Argument(help="A benchmark, a folder, its dataset.yaml, or one file of labels.")
    ],
    predictions: Annotated[
        list[str],
        typer.Argument(help="Label files or work folders. Those of one NAME=PATH are pooled."),
    ],
    classes: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="The labels' classes. A file may merge some."),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(help="train, val, test or all. Default: val if it is stated, or else all."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write the table as CSV, Markdown and LaTeX, and a figure."
        ),
    ] = None,
    scan: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The scan to draw. Default: that with the most classes."),
    ] = None,
    instances: Annotated[bool, typer.Option("--instances", help="Score panoptic quality.")] = False,
    imports: options.Imports = None,
) -> None:
    """Score label files against the truth, and compare several models."""
    runs = options.name_paths(predictions)
    api.score(truth.expanduser(), runs, classes, split, out and out.expanduser(), scan, instances)
