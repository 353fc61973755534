"""Keeping a recipe's total batch on any number of devices."""

from dataclasses import dataclass

# Scans at once on a CPU, where a batch written for GPUs would take tens of gigabytes.
CPU_BATCH = 2


@dataclass(frozen=True)
class BatchPlan:
    batch_size: int  # scans per process and forward pass
    accumulate: int  # passes per optimizer step
    lr_factor: float  # 1, unless the processes cannot share the total evenly


def plan_batches(total: int, limit: int, processes: int) -> BatchPlan:
    """Take `total` scans per step, at most `limit` at once in each of the `processes`.

    Where the total does not divide, it is rounded down (to one scan each at least), and the
    learning rate follows it linearly.
    """
    share = max(total // processes, 1)
    batch_size = max(size for size in range(1, min(limit, share) + 1) if share % size == 0)
    return BatchPlan(batch_size, share // batch_size, share * processes / total)
