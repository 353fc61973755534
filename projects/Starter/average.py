"""Average checkpoints that descend from the same weights, into one published file."""

from dataclasses import replace
from pathlib import Path

import torch
import typer

from rpvnet_plugin.checkpoints.checkpoint import Checkpoint, write_weights

SOURCE = "rpvnet-tiny, trained on SemanticKITTI, KITTI, nuScenes, Astyx HiRes2019 and Argoverse 2"


def average(checkpoints: list[Path], out: Path) -> None:
    """Write the mean of CHECKPOINTS to OUT in float16. One that is named twice counts twice."""
    headers, states = zip(*(Checkpoint.read(path).deployed() for path in checkpoints))
    mean = {
        name: torch.stack([state[name].double() for state in states]).mean(0).to(tensor.dtype)
        for name, tensor in states[-1].items()
    }
    sensor = dict(headers[-1].sensor or {}, knows_merged=True)
    header = replace(headers[-1], source=SOURCE, sensor=sensor)
    header.model["sensor"] = sensor
    write_weights(out, header, mean, half=True, overwrite=True)


if __name__ == "__main__":
    typer.run(average)
