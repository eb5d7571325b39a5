"""The Triton kernels of `propagation`'s messages: a segmented sum of products.

States are laid out as `[nodes, queries * width]`, so all queries share each edge's indices. The forward pass and both
gradients are the same sum, over the edges sorted by node, by neighbour and by label.
"""

from typing import TYPE_CHECKING

import torch
import triton
import triton.language as tl
from torch import Tensor

from targi.kernels.autograd import AutogradContext
from targi.kernels.segments import Segments
from targi.kernels.segments_triton import load_chunk, load_indices, load_split_row

if TYPE_CHECKING:
    from targi.kernels.propagation import SortedEdges

# Programs of one block of columns run together, so a narrow block keeps the rows that they gather in the L2 cache.
SUM_OPTIONS = {"EDGE_BLOCK": 4, "COLUMN_BLOCK": 256, "num_warps": 2}
MERGE_OPTIONS = {"SLOT_BLOCK": 16, "COLUMN_BLOCK": 256, "num_warps": 2}


class TritonMessages(torch.autograd.Function):
    """`states` `[N * Q, D]` and `labels` `[L * Q, D]` to messages `[N * Q, D]`, with the query as the minor index."""

    @staticmethod
    def forward(ctx: AutogradContext[SortedEdges], states: Tensor, labels: Tensor, edges: SortedEdges) -> Tensor:
        ctx.graph = edges
        ctx.save_for_backward(states, labels)
        return sum_products(states, labels, edges.by_node, states.shape)

    @staticmethod
    def backward(ctx: AutogradContext[SortedEdges], d_messages: Tensor) -> tuple[Tensor | None, ...]:
        states, labels = ctx.saved_tensors
        d_states = None
        if ctx.needs_input_grad[0]:
            d_states = sum_products(d_messages, labels, ctx.graph.by_neighbour, states.shape)
        return d_states, sum_products(d_messages, states, ctx.graph.by_label, labels.shape), None


def sum_products(left: Tensor, right: Tensor, segments: Segments, shape: torch.Size) -> Tensor:
    """Return `out[row] = sum over the row's edges of left[segments.left] * right[segments.right]`.

    `out` has the given `shape`. All three are read as matrices with `shape.numel() / segments.row_count` columns.
    """
    out = left.new_empty(shape)
    column_count = shape.numel() // segments.row_count
    partials = left.new_empty(segments.slot_count, column_count)
    with torch.cuda.device_of(left):
        _sum_chunks[len(segments.chunks), triton.cdiv(column_count, SUM_OPTIONS["COLUMN_BLOCK"])](
            *(segments.chunks, segments.left, segments.right),
            *(left.contiguous(), right.contiguous(), partials, out, column_count),
            **SUM_OPTIONS,
        )
        _sum_partials[len(segments.split_rows), triton.cdiv(column_count, MERGE_OPTIONS["COLUMN_BLOCK"])](
            segments.split_rows, partials, out, column_count, **MERGE_OPTIONS
        )
    return out


@triton.jit
def _sum_chunks(
    chunks, left_indices, right_indices, left, right, partials, out, column_count,
    EDGE_BLOCK: tl.constexpr, COLUMN_BLOCK: tl.constexpr,
):  # fmt: skip
    row, start, stop, slot = load_chunk(chunks)
    if row < 0:
        return
    column = tl.program_id(1) * COLUMN_BLOCK + tl.arange(0, COLUMN_BLOCK)
    total = tl.zeros((COLUMN_BLOCK,), tl.float32)
    while start < stop:
        for step in tl.static_range(EDGE_BLOCK):  # unrolled, so that the loads of several edges overlap
            edge = start + step
            mask = column < tl.where(edge < stop, column_count, 0)
            left_row = tl.load(left + load_indices(left_indices, edge, edge < stop) * column_count + column, mask, 0.0)
            right_row = tl.load(
                right + load_indices(right_indices, edge, edge < stop) * column_count + column, mask, 0.0
            )
            total += left_row * right_row
        start += EDGE_BLOCK
    destination = out + row * column_count if slot < 0 else partials + slot * column_count
    tl.store(destination + column, total, column < column_count)


@triton.jit
def _sum_partials(split_rows, partials, out, column_count, SLOT_BLOCK: tl.constexpr, COLUMN_BLOCK: tl.constexpr):
    row, start, stop = load_split_row(split_rows)
    if row < 0:
        return
    column = tl.program_id(1) * COLUMN_BLOCK + tl.arange(0, COLUMN_BLOCK)
    total = tl.zeros((COLUMN_BLOCK,), tl.float32)
    while start < stop:
        slot = start + tl.arange(0, SLOT_BLOCK)[:, None]
        total += tl.sum(
            tl.load(partials + slot * column_count + column, (slot < stop) & (column < column_count), 0.0), 0
        )
        start += SLOT_BLOCK
    tl.store(out + row * column_count + column, total, column < column_count)
