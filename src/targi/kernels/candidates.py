"""Dot products of each query with its own candidates, without a gathered `[Q, K, D]` tensor. `d_x` is a gradient."""

from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from targi.kernels.autograd import AutogradContext
from targi.kernels.dispatch import promote_half
from targi.kernels.jit import jit_kernel

REFERENCE_BLOCK_FLOATS = 1 << 26  # of gathered vectors that the reference holds at once


def dot_candidates(queries: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
    """Return the dot products `[Q, K]` of each query with the rows of `table` that its candidates index.

    Args:
        queries: `[Q, D]`.
        table: `[N, D]`.
        candidates: `[Q, K]` row indices.
    """
    queries, table = promote_half(queries, table)
    if queries.is_cpu:
        products: Tensor = NumbaCandidateProducts.apply(
            queries.contiguous(), table.contiguous(), candidates.contiguous()
        )
        return products
    return dot_candidates_reference(queries, table, candidates)


def dot_candidates_reference(queries: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
    """The reference implementation of `dot_candidates`, in plain torch. It is also the implementation for GPUs."""
    blocks = candidates.split(max(1, REFERENCE_BLOCK_FLOATS // queries.numel()), 1)
    gathered = (table.index_select(0, block.flatten()).unflatten(0, block.shape) for block in blocks)
    return torch.cat([(queries[:, None] * vectors).sum(-1) for vectors in gathered], 1)


class NumbaCandidateProducts(torch.autograd.Function):
    """`dot_candidates` for contiguous CPU tensors."""

    @staticmethod
    def forward(ctx: AutogradContext, queries: Tensor, table: Tensor, candidates: Tensor) -> Tensor:
        ctx.save_for_backward(queries, table, candidates)
        return torch.from_numpy(_compute_products(queries.detach().numpy(), table.detach().numpy(), candidates.numpy()))

    @staticmethod
    def backward(ctx: AutogradContext, d_out: Tensor) -> tuple[Tensor | None, ...]:
        arrays = (tensor.detach().contiguous().numpy() for tensor in (*ctx.saved_tensors, d_out))
        return *map(torch.from_numpy, _differentiate_products(*arrays)), None


@partial(jit_kernel, fastmath={"reassoc", "contract"})
def _compute_products(queries: ndarray, table: ndarray, candidates: ndarray) -> ndarray:
    if candidates.size and (candidates.min() < 0 or candidates.max() >= len(table)):
        raise IndexError("candidates must be row indices of table")
    out = np.empty(candidates.shape, queries.dtype)
    for row in range(len(queries)):
        for column in range(candidates.shape[1]):
            entity = np.uint64(candidates[row, column])
            total = queries.dtype.type(0)
            for channel in range(queries.shape[1]):
                total += queries[row, channel] * table[entity, channel]
            out[row, column] = total
    return out


@partial(jit_kernel, fastmath={"reassoc", "contract"})
def _differentiate_products(
    queries: ndarray, table: ndarray, candidates: ndarray, d_out: ndarray
) -> tuple[ndarray, ndarray]:
    d_queries = np.zeros_like(queries)
    d_table = np.zeros_like(table)
    for row in range(len(queries)):
        for column in range(candidates.shape[1]):
            entity = np.uint64(candidates[row, column])
            gradient = d_out[row, column]
            if gradient != 0:  # most negatives satisfy the margin, and have no gradient
                for channel in range(queries.shape[1]):
                    d_queries[row, channel] += gradient * table[entity, channel]
                for channel in range(queries.shape[1]):
                    d_table[entity, channel] += gradient * queries[row, channel]
    return d_queries, d_table
