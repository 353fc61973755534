"""The arguments that commands share."""

import sys
from collections.abc import Iterable
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ..errors import InputError
from ..ops import BACKENDS
from ..ops.precision import PRECISIONS
from ..sources.options import StatedDrive
from ..structures.sensor import ESTIMATE
from ..structures.sensor_presets import PRESETS
from ..structures.taxonomy import SHIPPED

# `--cfg-options A=1 B=2` leaves all but its first pair among the extra arguments. mim asks for -h.
SETTINGS = {"allow_extra_args": True, "help_option_names": ["-h", "--help"]}


class Launcher(str, Enum):
    none = "none"
    pytorch = "pytorch"
    slurm = "slurm"
    mpi = "mpi"


def import_modules(names: list[str] | None) -> list[str] | None:
    """Import each module or .py file, so that it registers its components."""
    for name in names or ():
        is_file = name.endswith(".py")
        path = Path(name).expanduser().resolve()
        folder = str(path.parent if is_file else Path.cwd())
        if folder not in sys.path:  # `python -m` would have put it there; a console script does not
            sys.path.append(folder)
        try:
            module = import_module(path.stem if is_file else name)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(
                f"--import {name}: {error}; give an installed module, one in this folder, "
                "or the path of a .py file"
            ) from None
        if is_file and Path(module.__file__ or "").resolve() != path:
            raise InputError(f"--import {name}: another module has that name; rename the file")
    return names


def one_of(choices: Iterable[str], default: str) -> str:
    """An option's help. What takes the value checks it, so that Python callers are told too."""
    return f"One of {', '.join(choices)}. Default: {default}."


Precision = Annotated[str | None, typer.Option(help=one_of(PRECISIONS, "the fastest here"))]
Backend = Annotated[str | None, typer.Option(help=one_of(BACKENDS, "the fastest here"))]
Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import",
        metavar="MODULE",
        callback=import_modules,
        help="A module or .py file that registers your own components. Repeat it for more.",
    ),
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a CUDA GPU if there is one.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a file of other weights.")]
ConfigName = Annotated[
    str,
    typer.Argument(help="A config or weights: a file, or a name that `rpvnet config` lists."),
]
DataRoot = Annotated[
    list[Path] | None, typer.Option(help="A benchmark, a folder of your own, or its dataset.yaml.")
]
WorkDir = Annotated[Path | None, typer.Option(help="Where results go. Default: work_dirs/CONFIG.")]
Model = Annotated[
    str,
    typer.Option(
        metavar="NAME|FILE", help="A weights file, or a model that `rpvnet config` lists."
    ),
]
Sensor = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help=f"A sensor file, or a preset: {', '.join(PRESETS)}. Default: estimated.",
    ),
]
Classes = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE", help=f"A class file for your data, or one of {', '.join(SHIPPED)}."
    ),
]
Labels = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Labels that `segment` or `curate` wrote, in place of the data's own."
    ),
]
Topic = Annotated[str | None, typer.Option(help="Of a bag. Default: every PointCloud2 topic.")]
Poses = Annotated[
    str | None,
    typer.Option(metavar="FILE|estimate", help="Default: the drive's own, or else estimated."),
]
PoseColumns = Annotated[
    str | None,
    typer.Option(
        metavar="A,B,C", help="As in time,x,y,z,qw,qx,qy,qz. Default: by header or width."
    ),
]
Mount = Annotated[
    str | None,
    typer.Option(
        metavar="X,Y,Z,ROLL,PITCH,YAW",
        help="The LiDAR in the frame that the poses describe, in metres and degrees.",
    ),
]
Rate = Annotated[
    float | None,
    typer.Option(metavar="HZ", min=0.01, max=1000, help="In place of the sweeps' own times."),
]
Deskew = Annotated[
    bool | None,
    typer.Option(help="Undo the motion within a sweep. Default: unless that has been done."),
]
CfgOptions = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE ...", help="Change settings of the config.")
]
LauncherName = Annotated[
    Launcher, typer.Option(help="What started the processes. torchrun is recognised by itself.")
]
# torch.distributed.launch, which mim uses, passes this as well as setting LOCAL_RANK.
LocalRank = Annotated[int, typer.Option("--local-rank", "--local_rank", hidden=True)]


def name_paths(words: Iterable[str]) -> dict[str, list[Path]]:
    """Group words of the form NAME=PATH by their name. A bare path is its own name."""
    paths: dict[str, list[Path]] = {}
    for word in words:
        name, _, path = word.partition("=")
        if not path or Path(word).exists():
            name, path = str(Path(word)), word
        if Path(path).expanduser() in paths.setdefault(name, []):
            raise InputError(f"{word} is given twice; give it once")
        paths[name].append(Path(path).expanduser())
    return paths


def parse_drive(
    poses: str | None,
    columns: str | None,
    mount: str | None,
    rate: float | None,
    deskew: bool | None,
    topic: str | None,
) -> StatedDrive:
    try:
        numbers = mount and np.asarray_chkfinite(mount.split(","), float).reshape(6).tolist()
    except ValueError:
        raise InputError(f"--mount is '{mount}'; give six numbers: x,y,z,roll,pitch,yaw") from None
    file = None if poses in (None, ESTIMATE) else Path(str(poses)).expanduser()
    names = columns.split(",") if columns else None
    return StatedDrive(file, poses == ESTIMATE, names, numbers or None, rate, deskew, topic)
