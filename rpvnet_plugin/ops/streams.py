"""Independent work, side by side on the GPU."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
_path: ContextVar[tuple[int, ...]] = ContextVar("stream", default=())


@cache
def _stream(device: int, path: tuple[int, ...]) -> torch.cuda.Stream:
    # The first job of each fork is taken to be the longest, and so has priority.
    return torch.cuda.Stream(device, priority=0 if path[0] else -1)


def concurrently(jobs: Iterable[Callable[[], T]]) -> list[T]:
    """The jobs' results. While a CUDA graph is recorded they become parallel branches of it.

    No job may use what another makes, or drop the last reference to a tensor that it did not make.
    """
    if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        return [job() for job in jobs]
    parent, path, work = torch.cuda.current_stream(), _path.get(), list(jobs)
    streams = [_stream(parent.device_index, (*path, i)) for i in range(len(work))]
    results = []
    for i, (job, stream) in enumerate(zip(work, streams)):
        stream.wait_stream(parent)
        token = _path.set((*path, i))
        try:
            with torch.cuda.stream(stream):
                results.append(job())
        finally:
            _path.reset(token)
    for stream in streams:
        parent.wait_stream(stream)
    return results
