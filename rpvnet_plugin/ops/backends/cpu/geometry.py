"""Grouping, neighbour search and interpolation weights."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ...keys import PADDING
from .runtime import empty, launch, parallel, serial


def unique(keys: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    values = keys.numpy()
    members = np.argsort(values).astype(np.int32)
    distinct, cell, starts = map(torch.from_numpy, _runs(values, members))
    return distinct, cell, starts, torch.from_numpy(members)


def group(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    members = empty(len(index), dtype=torch.int32)
    return torch.from_numpy(
        _counting_sort(index.contiguous().numpy(), size, members.numpy())
    ), members


def argsort(values: Tensor) -> Tensor:
    return torch.from_numpy(np.argsort(values.numpy(), axis=1))  # numpy's is vectorised


def search(keys: Tensor, queries: Tensor, deltas: Tensor, depth: int, step: int) -> Tensor:
    table = empty(len(deltas) * depth, len(queries), dtype=torch.int32)
    launch(_search, keys.numpy(), queries.numpy(), deltas.numpy(), depth, step, table.numpy())
    return table


def transpose(table: Tensor, num_sources: int) -> Tensor:
    flipped = empty(len(table), num_sources + 1, dtype=torch.int32)
    launch(_transpose, table.numpy(), flipped.numpy().ravel(), num_sources)
    return flipped.view(-1)[: len(table) * num_sources].view(len(table), num_sources)


def corners(adjacency: Tensor, cell: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
    shape = len(cell), 1 << position.shape[1]
    sources, weights = empty(*shape, dtype=torch.int32), empty(*shape, dtype=torch.float32)
    tensors = adjacency, cell, position, sources, weights
    launch(_corners, *(tensor.detach().contiguous().numpy() for tensor in tensors))
    return sources, weights


@serial
def _runs(keys: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    distinct = np.empty(len(keys), np.int64)
    cell = np.full(len(keys), -1, np.int32)
    starts = np.empty(len(keys) + 1, np.int32)
    count, end, last = 0, 0, -1
    while end < len(keys) and keys[members[end]] < PADDING:
        key = keys[members[end]]
        distinct[count], starts[count] = key, end
        count += key != last
        cell[members[end]], last = count - 1, key
        end += 1
    starts[count] = end
    return distinct[:count], cell, starts[: count + 1]


@serial
def _counting_sort(index: np.ndarray, size: int, members: np.ndarray) -> np.ndarray:
    ends = np.zeros(size + 2, np.int32)
    for value in index:
        ends[value + 2] += 1
    for i in range(1, size + 2):
        ends[i] += ends[i - 1]
    for row, value in enumerate(index):
        members[ends[value + 1]] = row
        ends[value + 1] += 1
    return ends[:-1]


@parallel
def _search(
    threads: int,
    keys: np.ndarray,
    queries: np.ndarray,
    deltas: np.ndarray,
    depth: int,
    step: int,
    table: np.ndarray,
) -> None:
    """Keys and queries are both sorted, so one merge finds a whole z-column of the kernel."""
    for index in prange(threads):
        thread = np.int64(index)
        begin, end = thread * len(queries) // threads, (thread + 1) * len(queries) // threads
        for column in range(len(deltas) if begin < end else 0):
            _merge(
                keys,
                queries,
                begin,
                end,
                deltas[column],
                step,
                table[column * depth : (column + 1) * depth],
            )


@serial
def _merge(
    keys: np.ndarray,
    queries: np.ndarray,
    begin: int,
    end: int,
    delta: int,
    step: int,
    out: np.ndarray,
) -> None:
    last = len(keys) - 1
    at = min(np.searchsorted(keys, queries[begin] + delta), last)
    for i in range(begin, end):
        wanted = queries[np.uint64(i)] + delta
        # Mostly the cursor moves by one or two, which is cheaper to add than to mispredict.
        at += (at < last) & (keys[np.uint64(at)] < wanted)
        at += (at < last) & (keys[np.uint64(at)] < wanted)
        while at < last and keys[np.uint64(at)] < wanted:
            at += 1
        probe = at
        for z in range(len(out)):
            found = keys[np.uint64(probe)] == wanted + z * step
            out[z, np.uint64(i)] = (probe + 1) * found - 1
            probe += found & (probe < last)


@parallel
def _transpose(threads: int, table: np.ndarray, flipped: np.ndarray, size: int) -> None:
    for index in prange(len(table)):
        k = np.int64(index)
        flipped[k * size : (k + 1) * size] = -1
        spare = len(table) * size + k  # takes the writes of absent neighbours, saving a branch
        for row in range(table.shape[1]):
            source = table[k, row]
            flipped[np.uint64(spare + (source >= 0) * (k * size + source - spare))] = row


@parallel
def _corners(
    threads: int,
    adjacency: np.ndarray,
    cell: np.ndarray,
    position: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    deep, one = position.shape[1] == 3, np.float32(1)
    for i in prange(len(cell)):
        side_x, far_x = _lean(position[i, 0]) if deep else (0, np.float32(0))
        side_y, far_y = _lean(position[i, position.shape[1] - 2])
        side_z, far_z = _lean(position[i, position.shape[1] - 1])
        total = np.float32(0)
        for corner in range(sources.shape[1]):
            x, y, z = corner >> 2, corner >> 1 & 1, corner & 1
            slot = len(adjacency) // 2 + 9 * x * side_x + 3 * y * side_y + z * side_z
            source = adjacency[np.uint64(slot), np.uint64(cell[i])] if cell[i] >= 0 else -1
            weight = (far_x if x else one - far_x) * (far_y if y else one - far_y)
            weight *= (far_z if z else one - far_z) * np.float32(source >= 0)
            sources[i, corner], weights[i, corner] = source, weight
            total += weight
        scale = one / max(total, np.float32(1e-6))
        for corner in range(sources.shape[1]):
            weights[i, corner] *= scale


@serial
def _lean(coordinate: np.float32) -> tuple[int, np.float32]:
    """Toward which neighbour a point lies from its cell's centre, and by how much."""
    offset = coordinate - np.floor(coordinate) - np.float32(0.5)
    return 1 - 2 * (offset < 0), abs(offset)
