"""The `rpvnet` command. Its modules parse arguments, call `apis`, and print."""

import gc
import sys
from typing import Annotated

import typer

from .. import __version__
from ..errors import InputError
from ..runtime.training.ranks import ending_other_ranks
from .bench import bench
from .config import config
from .curate import curate
from .doctor import doctor
from .export import export
from .index import index
from .options import SETTINGS
from .score import score
from .segment import demo, map_, segment
from .train import test, train
from .view import view
from .weights import anchors, import_, publish

app = typer.Typer(
    help="LiDAR semantic segmentation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(segment)
app.command()(view)
app.command()(index)
app.command("map")(map_)
app.command(context_settings=SETTINGS)(train)
app.command(context_settings=SETTINGS)(test)
app.command()(score)
app.command()(curate)
app.command()(anchors)
app.command()(publish)
app.command("import")(import_)
app.command()(export)
app.command()(config)
app.command()(bench)
app.command()(doctor)
app.command()(demo)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rpvnet {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options that come before a command."""


def main() -> None:
    """Run the command. What the user can fix is reported in one line, without a traceback."""
    gc.freeze()  # what was imported lasts: spare the collector, also at exit
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with ending_other_ranks():
            app()
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
