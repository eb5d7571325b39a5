"""Triton functions that read the tables of `Segments`."""

import triton
import triton.language as tl


@triton.jit
def load_chunk(chunks):
    """Return the row, first edge, end edge and slot of this program's chunk. The row is -1 for padding."""
    entry = chunks + 4 * tl.program_id(0).to(tl.int64)
    return tl.load(entry).to(tl.int64), tl.load(entry + 1), tl.load(entry + 2), tl.load(entry + 3).to(tl.int64)


@triton.jit
def load_split_row(split_rows):
    """Return the row, first slot and end slot of this program's split row. The row is -1 for padding."""
    entry = split_rows + 3 * tl.program_id(0)
    return tl.load(entry).to(tl.int64), tl.load(entry + 1).to(tl.int64), tl.load(entry + 2).to(tl.int64)


@triton.jit
def load_indices(indices, edge, mask):
    """Return `indices[edge]` as int64, so that addresses computed from them cannot overflow."""
    return tl.load(indices + edge, mask, 0).to(tl.int64)
