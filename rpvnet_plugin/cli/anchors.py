"""`rpvnet anchors`"""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from ..models.text import CLIP, Anchors
from ..structures import Taxonomy


def anchors(
    out: Annotated[Path, typer.Argument(help="The .safetensors file to write.")],
    classes: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="A taxonomy or a class file.")
    ] = "semantickitti",
    text_model: Annotated[str, typer.Option(metavar="NAME|DIR", help="A CLIP-like model.")] = CLIP,
) -> None:
    """Store the classes' text anchors, for training Lang3DSeg where nothing can be downloaded."""
    names, out = Taxonomy.load(classes).names, out.expanduser()
    if out.exists():
        raise InputError(f"{out} exists; remove it, or choose another name")
    Anchors.of(names, text_model).save(out)
    print(f"Train with --cfg-options model.decode_head.text_anchors={out}")
