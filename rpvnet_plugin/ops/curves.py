"""Space-filling curves through the cells of packed keys.

A curve is a state machine that reads one bit of each axis and writes three bits of the code. One
table holds every curve's machine, run four steps at a time, so a 48-bit code takes four look-ups.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError

# Where each curve's machine starts. States 0 to 23 are the Hilbert curve's orientations and 24 is
# z-order; 25 more do the same with x and y swapped.
CURVES = {"z": 24, "z-swapped": 49, "hilbert": 0, "hilbert-swapped": 25}
DIGIT = 0xFFF  # four bits of each axis

# For the cube's octants in the order visited (Hamilton, "Compact Hilbert Indices", 2006):
_RANK = np.array([0, 1, 3, 2, 7, 6, 4, 5])  # the inverse of the Gray code
_ENTRY = np.array([0, 0, 0, 3, 3, 6, 6, 5])  # the corner at which the curve enters
_AXIS = np.array([0, 1, 1, 2, 2, 1, 1, 0])  # the axis along which it crosses


def check_curves(curves: Sequence[str]) -> tuple[str, ...]:
    if isinstance(curves, str) or not curves or not set(curves) <= set(CURVES):
        raise InputError(f"curves must be a list from {', '.join(CURVES)}, not {curves!r}")
    return tuple(curves)


def curve_codes(keys: Tensor, curves: tuple[str, ...]) -> Tensor:
    """(curves, N) codes that sort (N,) keys by scan, and then along each curve.

    Every aligned cube whose side is a power of two is one unbroken stretch of each curve.
    """
    table, state, shifts = _machines(curves, keys.device)
    spread = (keys >> shifts) & 0x000F_000F_000F
    digits = (spread | spread >> 12 | spread >> 24) & DIGIT
    codes = keys >> 48
    for digit in digits:
        entry = table.take(state + digit)
        written = entry & DIGIT
        state, codes = entry - written, written.add(codes, alpha=DIGIT + 1)
    return codes


@cache
@torch.inference_mode(False)
def _machines(curves: tuple[str, ...], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """table[state << 12 | digit] = next state << 12 | code, first states, and digits' shifts."""
    state, digit = np.ogrid[:50, : DIGIT + 1]
    swapped, own = np.divmod(state, 25)
    x, y = np.where(swapped, digit >> 4, digit >> 8), np.where(swapped, digit >> 8, digit >> 4)
    entry, axis = np.divmod(own % 24, 3)
    hilbert = z_order = np.zeros_like(x)
    for bit in (3, 2, 1, 0):
        octant = (x >> bit & 1) << 2 | (y >> bit & 1) << 1 | digit >> bit & 1
        rank = _RANK[_rotate(octant ^ entry, 2 - axis)]
        entry, axis = entry ^ _rotate(_ENTRY[rank], axis + 1), (axis + _AXIS[rank] + 1) % 3
        hilbert, z_order = hilbert << 3 | rank, z_order << 3 | octant
    turned = 25 * swapped + 3 * entry + axis
    table = np.where(own == 24, state << 12 | z_order, turned << 12 | hilbert)
    first, shifts = [[CURVES[name] << 12] for name in curves], [[12], [8], [4], [0]]
    return (
        torch.tensor(table, device=device),
        torch.tensor(first, device=device),
        torch.tensor(shifts, device=device),
    )


def _rotate(bits: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Three bits, rotated left."""
    return (bits << places | bits >> 3 - places) & 7
