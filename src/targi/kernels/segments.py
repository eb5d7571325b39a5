"""The edge layout of the Triton kernels: compressed sparse rows, cut into chunks of bounded length."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

MIN_CHUNK_SIZE = 32  # edges; a shorter chunk does not amortise the start of its program
MAX_FULL_CHUNKS = 8192  # enough programs to occupy a GPU; larger graphs get longer chunks, which bounds scratch memory
MIN_CAPACITY = 64


class Segments(NamedTuple):
    """Edges `(row, left, right)` sorted by row. One Triton program reduces one chunk of one row.

    A row with more than one chunk is split: its chunks write partial results to consecutive slots of a scratch
    buffer, and a second kernel merges them in order. So a hub is reduced in parallel, and deterministically.

    Tensors are padded to rounded lengths, so that graphs of similar size can share one CUDA graph.
    """

    offsets: Tensor  # [R + 1] the first edge of each row
    left: Tensor  # [E] padded with 0
    right: Tensor  # [E] padded with 0
    chunks: Tensor  # [C, 4] row, first edge, end edge, slot (-1 unless the row is split); padded with -1
    split_rows: Tensor  # [S, 3] row, first slot, end slot; padded with -1
    slot_count: int  # an upper bound

    @classmethod
    def from_edges(cls, rows: Tensor, left: Tensor, right: Tensor, row_count: int) -> Self:
        """Sort edges by row, stably, and cut each row into chunks. An empty row has one empty chunk.

        Args:
            rows: `[E]` indices below `row_count`.
            left: `[E]` the first index that each edge gathers.
            right: `[E]` the second.
            row_count: The number of rows.
        """
        capacity = _round_capacity(len(rows))
        chunk_size = max(MIN_CHUNK_SIZE, -(-capacity // MAX_FULL_CHUNKS))
        rows, order = rows.long().sort(stable=True)
        offsets = torch.searchsorted(rows, torch.arange(row_count + 1, device=rows.device))

        chunk_counts = ((offsets.diff() + chunk_size - 1) // chunk_size).clamp(min=1)
        first_chunks = chunk_counts.cumsum(0) - chunk_counts
        chunk_rows = torch.repeat_interleave(chunk_counts)
        index_in_row = torch.arange(len(chunk_rows), device=rows.device) - first_chunks[chunk_rows]
        starts = offsets[chunk_rows] + index_in_row * chunk_size
        stops = torch.minimum(starts + chunk_size, offsets[chunk_rows + 1])

        is_split = chunk_counts > 1
        slots = is_split[chunk_rows].cumsum(0) * is_split[chunk_rows] - 1
        split_rows = is_split.nonzero()[:, 0]
        first_slots = slots[first_chunks[split_rows]]
        split_table = torch.stack([split_rows, first_slots, first_slots + chunk_counts[split_rows]], 1)
        max_full_chunks = capacity // chunk_size
        return cls(
            offsets.int(),
            _pad_rows(left[order], capacity, 0),
            _pad_rows(right[order], capacity, 0),
            _pad_rows(torch.stack([chunk_rows, starts, stops, slots], 1), row_count + max_full_chunks, -1),
            _pad_rows(split_table, max(MIN_CAPACITY, 1 << len(split_rows).bit_length()), -1),
            2 * max_full_chunks,
        )

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    def list_edges(self, edge_count: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return `rows`, `left` and `right` without padding, each `[E]`. Without `edge_count` this synchronises."""
        rows = torch.repeat_interleave(self.offsets.diff().long(), output_size=edge_count)
        return rows, self.left[: len(rows)].long(), self.right[: len(rows)].long()


def _round_capacity(count: int) -> int:
    """Round `count` up to three significant bits, which adds less than 25%."""
    step = max(MIN_CAPACITY, 1 << max(0, count.bit_length() - 3))
    return max(1, -(-count // step)) * step


def _pad_rows(values: Tensor, length: int, fill: int) -> Tensor:
    return functional.pad(values.int(), (0, 0) * (values.dim() - 1) + (0, length - len(values)), value=fill)
