"""This process's place among those that torchrun or Slurm started."""

import os

from ..errors import InputError


def shard_from_environment() -> tuple[int, int, int]:
    """This process's rank, the number of ranks, and its rank on this machine."""
    for names in (
        ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
        # Only srun sets the step's count. A batch script has SLURM_NTASKS, yet is one process.
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    ):
        if names[0] in os.environ and names[1] in os.environ:
            rank, ranks, local = (os.environ.get(name, "0") for name in names)
            if not (f"{rank}{ranks}{local}".isdigit() and rank and int(rank) < int(ranks or 0)):
                raise InputError(f"{names[0]}={rank} is no rank of {names[1]}={ranks}; unset both")
            return int(rank), int(ranks), int(local or 0)
    return 0, 1, 0
