"""Running as one of several processes."""

import atexit
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from shutil import which

import torch
from mmengine.dist import is_distributed

from ...io.ranks import shard_from_environment


def device_of_rank(device: str | None) -> str | None:
    """Among several ranks, each takes its own GPU unless `device` says which."""
    _, ranks, local_rank = shard_from_environment()
    if device in (None, "cuda") and ranks > 1 and torch.cuda.is_available():
        return f"cuda:{local_rank % torch.cuda.device_count()}"
    return device


@contextmanager
def ending_other_ranks() -> Iterator[None]:
    """For a whole program: if it fails, end the ranks that would wait for this one.

    torchrun does that by itself, but srun lets them wait until NCCL times out.
    """
    try:
        yield
    except Exception:
        job, step = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_STEP_ID")
        waiting = is_distributed() and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1
        if waiting and job and step and which("scancel"):
            # At exit, because it ends this process too, which has its error to print.
            atexit.register(subprocess.run, ["scancel", "--signal=TERM", f"{job}.{step}"])
        raise
