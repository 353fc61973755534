"""Memory and threads for the numba kernels."""

import math
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numba.core import event
from torch import Tensor

from ....errors import InputError
from .simd import LANES

_ALIGNMENT = 64
_POOLED_BYTES = range(1 << 17, 1 << 28)
_free: defaultdict[int, list[np.ndarray]] = defaultdict(list)
_launch_lock = threading.Lock()  # numba's fallback thread pool aborts if entered twice
_pool_owner: int | None = None  # the process that started numba's threads

_OPTIONS: dict[str, Any] = dict(nogil=True, cache=True, error_model="numpy")
serial: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(**_OPTIONS)


class parallel:
    """Compiles a kernel with a `prange` for `launch`, and without threads for a forked process."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.threaded = numba.njit(parallel=True, **_OPTIONS)(function)
        twin = FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ += "_serial"  # numba's cache tells kernels apart by name
        self.unthreaded = serial(twin)


class _FirstCompilation(event.Listener):
    """Explains the pause to whoever is watching. Kernels found in the cache raise no event."""

    said = False

    def on_start(self, started: event.Event) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith(__package__)
        if ours and not self.said and sys.stderr.isatty():
            self.said = True
            print("Compiling CPU kernels. Later runs will find them cached.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _FirstCompilation())


def empty(*shape: int, dtype: torch.dtype) -> Tensor:
    """An uninitialised tensor whose memory is used again once it dies.

    The system allocator returns large blocks to the kernel, and faulting them back in takes longer
    than most layers' arithmetic.
    """
    size = math.prod(shape) * dtype.itemsize
    if size not in _POOLED_BYTES:
        return torch.empty(shape, dtype=dtype)
    capacity = 1 << (size - 1).bit_length()
    try:
        block = _free[capacity].pop()
    except IndexError:
        block = np.empty(capacity + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    window = block[start : start + size]
    weakref.finalize(window, _free[capacity].append, block).atexit = False
    return torch.from_numpy(window).view(dtype).view(shape).detach()


def launch(kernel: parallel, *arguments: Any) -> None:
    """Run `kernel(threads, *arguments)` on as many threads as torch is set to use."""
    global _pool_owner
    _pool_owner = _pool_owner or os.getpid()
    if _pool_owner != os.getpid():  # OpenMP's threads do not survive a fork
        kernel.unthreaded(1, *arguments)
        return
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    with _launch_lock:
        numba.set_num_threads(threads)
        if torch.get_num_threads() != wanted:  # numba's first start resets OpenMP's count
            torch.set_num_threads(wanted)
        kernel.threaded(threads, *arguments)


def is_half(x: Tensor) -> bool:
    if x.dtype not in (torch.float32, torch.bfloat16):
        raise InputError(f"the CPU kernels take float32 or bfloat16, not {x.dtype}")
    return x.dtype == torch.bfloat16


def whole_vectors(x: Tensor) -> Tensor:
    """`x`, with zero columns added if its width is not a multiple of the vector length."""
    spare = -x.shape[-1] % LANES
    return F.pad(x, (0, spare)) if spare else x
