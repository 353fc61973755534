"""`rpvnet score`"""

from pathlib import Path
from typing import Annotated

import typer

from ..apis import scoring as api
from ..errors import InputError


def score(
    truth: Annotated[
        Path, typer.Argument(help="A benchmark, a folder, its dataset.yaml, or one file of labels.")
    ],
    predictions: Annotated[
        list[str], typer.Argument(help="Each a folder or a file. NAME=PATH gives it a title.")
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
) -> None:
    """Score label files against the truth, and compare several models."""
    api.score(
        truth.expanduser(), _name_runs(predictions), classes, split, out and out.expanduser(), scan
    )


def _name_runs(predictions: list[str]) -> dict[str, Path]:
    runs = {}
    for word in predictions:
        name, _, path = word.partition("=")
        if not path or Path(word).exists():
            name, path = str(Path(word)), word
        if name in runs:
            raise InputError(f"two predictions are called '{name}'; give each another NAME=PATH")
        runs[name] = Path(path).expanduser()
    return runs
