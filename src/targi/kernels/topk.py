"""Top-k selection: from an array with a min-heap, or by insertion from a stream of items that may repeat."""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.kernels.jit import jit_inline, jit_kernel, jit_subroutine

PADDING = -1  # the item in an unused entry


class TopKBuffer(NamedTuple):
    """The `K` items with the largest values so far, for each of `Q` queries, in descending order of value."""

    item: ndarray  # [Q, K] padded with PADDING
    value: ndarray  # [Q, K] padded with -inf

    @classmethod
    def create_empty(cls, query_count: int, k: int) -> Self:
        """Allocate a buffer that holds only padding."""
        return cls(np.full((query_count, k), PADDING), np.full((query_count, k), -np.inf, np.float32))


@jit_inline
def insert_top_k(buffer: TopKBuffer, row: int, item: int | np.integer, value: float | np.floating) -> None:
    """Insert `item` into one row, unless it is present or `value` is too small. Ties keep the order of insertion."""
    position = buffer.item.shape[1] - 1
    if value <= buffer.value[row, position]:
        return
    for index in range(position + 1):
        if buffer.item[row, index] == item:
            return
    while position and value > buffer.value[row, position - 1]:
        buffer.item[row, position] = buffer.item[row, position - 1]
        buffer.value[row, position] = buffer.value[row, position - 1]
        position -= 1
    buffer.item[row, position] = item
    buffer.value[row, position] = value


@jit_subroutine
def find_kth_largest(values: ndarray, k: int, floor: float, heap: ndarray) -> float:
    """Return the `k`-th largest value, counting from 1, or `floor` if fewer than `k` values are above `floor`.

    `heap` is a scratch array of at least `2 * k + 1` floats.
    """
    heap[:k] = floor
    heap[k : 2 * k + 1] = np.inf  # sentinels, so that every node has two children
    for value in values:
        if value > heap[0]:
            _replace_minimum(heap, value)
    kth_largest: float = heap[0]
    return kth_largest


@jit_inline
def _replace_minimum(heap: ndarray, value: float) -> None:
    """Replace the root of the min-heap with `value`, and sift it down."""
    node = 0
    while True:
        child = 2 * node + 1 + (heap[2 * node + 2] < heap[2 * node + 1])
        if heap[child] >= value:
            break
        heap[node] = heap[child]
        node = child
    heap[node] = value


@jit_kernel
def select_top_k(values: ndarray, offsets: ndarray, k: int, floor: float) -> tuple[ndarray, ndarray]:
    """Select up to `k` of the largest values above `floor` in each segment. Among equal values, the first are taken.

    Args:
        values: `[V]` float32.
        offsets: `[S + 1]` the start of each segment in `values`.
        k: The maximum number of values from one segment.
        floor: Values that are not above it are never selected.

    Returns:
        The offsets `[S + 1]` of each segment's selection, and the selected indices into `values`, ascending.
    """
    selection_offsets = np.zeros(len(offsets), np.int64)
    indices = np.empty(min(len(values), k * len(offsets)), np.int64)
    heap = np.empty(2 * min(k, len(values)) + 3, np.float32)
    count = 0
    for segment in range(len(offsets) - 1):
        segment_values = values[offsets[segment] : offsets[segment + 1]]
        threshold = find_kth_largest(segment_values, max(1, min(k, len(segment_values))), floor, heap)
        remaining_ties = k
        for value in segment_values:
            remaining_ties -= value > threshold
        for index, value in enumerate(segment_values):
            is_selected_tie = value == threshold and value > floor and remaining_ties > 0
            if value > threshold or is_selected_tie:
                remaining_ties -= is_selected_tie
                indices[count] = offsets[segment] + index
                count += 1
        selection_offsets[segment + 1] = count
    return selection_offsets, indices[:count]
