"""`publish` and `import`: checkpoints in, files of weights out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checkpoints.catalog import find_weights, stated_by_zoo
from ..checkpoints.checkpoint import Checkpoint, write_weights
from ..checkpoints.description import build_from_description
from ..checkpoints.foreign import Conversion, convert
from ..checkpoints.header import Header
from ..errors import InputError
from ..structures.licence import all_licences


def publish(
    checkpoint: str | Path,
    out: Path,
    half: bool = False,
    licence: str | None = None,
    source: str | None = None,
    overwrite: bool = False,
) -> Header:
    """Write a checkpoint's deployed model as one file. The `licence` joins any inherited one."""
    path = find_weights(checkpoint)
    if out.exists() and out.samefile(path):
        raise InputError(f"cannot publish {out} over itself; give another name")
    header, tensors = Checkpoint.read(path).deployed()
    source = "; ".join(filter(None, [source, header.source])) or None
    header = replace(header, licence=all_licences([header.licence, licence]), source=source)
    write_weights(out, header, tensors, half, overwrite)
    return header


def import_weights(
    checkpoint: Path, out: Path, overwrite: bool = False, **stated: Any
) -> Conversion:
    """Convert another project's checkpoint. `stated` has the options of `rpvnet import`."""
    if not checkpoint.is_file():
        raise InputError(f"{checkpoint}: no such file")
    stated = {name: value for name, value in stated.items() if value is not None}
    conversion = convert(checkpoint, replace(stated_by_zoo(checkpoint), **stated))
    _check_fit(conversion, checkpoint)
    write_weights(out, conversion.header, conversion.tensors, overwrite=overwrite)
    return conversion


def _check_fit(conversion: Conversion, origin: Path) -> None:
    """The widths were read from a few tensors. All others must have the shapes that follow."""
    expected = build_from_description(conversion.header.model, origin).state_dict()
    for name in {**expected, **conversion.tensors}:
        ours, theirs = expected.get(name), conversion.tensors.get(name)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            raise InputError(
                f"cannot import {origin}: it resembles {conversion.family}, but its layer for "
                f"{name} differs; only the unchanged networks can be imported, at any widths"
            )
