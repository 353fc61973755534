"""`rpvnet publish`, `rpvnet import` and `rpvnet anchors`"""

from pathlib import Path
from typing import Annotated

import typer

from ..apis import weights as api
from ..errors import InputError
from ..io.checksum import sha256
from ..models.text import CLIP, Anchors
from ..structures import SensorProfile, Taxonomy
from ..structures.licence import spell_licence
from . import options


def publish(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint from `rpvnet train`.")],
    out: Annotated[Path, typer.Argument(help="The .safetensors file to write.")],
    half: Annotated[bool, typer.Option("--half", help="Store float16, at half the size.")] = False,
    licence: Annotated[
        str | None,
        typer.Option("--licence", "--license", help="Yours. It joins any that the run inherited."),
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="Where the weights come from, such as their training data.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn a checkpoint into one file with the weights, the model, its classes and its sensor."""
    header = api.publish(checkpoint, out, half, licence, source, overwrite)
    print(f"{out}: {out.stat().st_size / 1e6:.2f} MB, SHA256 {sha256(out)}")
    if header.licence:
        print(f"Licence: {spell_licence(header.licence)}")


def import_(
    checkpoint: Annotated[
        Path,
        typer.Argument(help="A .pth file: mmdet3d's MinkUNet or SPVCNN, or Pointcept's PTv3."),
    ],
    out: Annotated[Path, typer.Argument(help="The .safetensors file to write.")],
    classes: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="In the outputs' order. Default: the file's own."),
    ] = None,
    sensor: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Of the training scans. Default: by the classes."),
    ] = None,
    voxel_size: Annotated[
        float | None, typer.Option(help="In metres. Default: the file's own, or else 0.05.")
    ] = None,
    pointcept: Annotated[
        str | None,
        typer.Option(metavar="1.5.1|1.5.2", help="What trained a PTv3: up to 1.5.1, or later."),
    ] = None,
    licence: Annotated[
        str | None,
        typer.Option("--licence", "--license", help="Default: the benchmark's, by the classes."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Convert another project's checkpoint into a weights file of ours. No code in it runs."""
    stated = dict(
        classes=classes, sensor=sensor, voxel_size=voxel_size, pointcept=pointcept, licence=licence
    )
    conversion = api.import_weights(checkpoint.expanduser(), out.expanduser(), overwrite, **stated)
    header = conversion.header
    backbone, taxonomy = header.model["backbone"], Taxonomy.load(header.model["taxonomy"])
    print(f"{out}: {conversion.family}")
    print(f"Widths {backbone['widths']}, depths {backbone['depths']}")
    print(f"Voxels: {backbone['voxel_size']:g} m")
    print(f"Classes: {', '.join(taxonomy.names)}")
    print(f"Sensor: {SensorProfile.load(header.model['sensor'])}")
    print(f"Licence: {spell_licence(header.licence) if header.licence else 'unknown (--licence)'}")
    for guess in conversion.guesses:
        print(f"Assumed: {guess}")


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
