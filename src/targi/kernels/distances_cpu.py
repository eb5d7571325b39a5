"""The Numba kernels of `distances`. `d_x` is a gradient."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from targi.kernels.autograd import AutogradContext
from targi.kernels.constants import DISTANCE_EPSILON
from targi.kernels.jit import jit_kernel
from targi.threads import map_in_threads

QUERY_BLOCK_SIZE = 16  # queries that stay in the first-level cache during a pass over the candidates
FAST_MATH = {"reassoc", "contract", "arcp", "afn"}  # the last two allow the approximate reciprocal square root


class NumbaDistances(torch.autograd.Function):
    """`compute_distances` for contiguous CPU tensors."""

    @staticmethod
    def forward(ctx: AutogradContext, queries: Tensor, candidates: Tensor) -> Tensor:
        ctx.save_for_backward(queries, candidates)
        out = queries.new_empty(len(queries), candidates.shape[1])
        _map_row_blocks(_sum_moduli, queries, candidates, out)
        return out

    @staticmethod
    def backward(ctx: AutogradContext, d_out: Tensor) -> tuple[Tensor, Tensor]:
        queries, candidates = ctx.saved_tensors
        d_queries = torch.zeros_like(queries)
        arrays = _map_row_blocks(_differentiate_moduli, queries, candidates, d_out.contiguous(), d_queries)
        parts = [torch.from_numpy(array) for array in arrays]
        d_candidates = sum(parts[1:], parts[0]) if len(candidates) == 1 else torch.cat(parts)
        return d_queries, d_candidates


def _map_row_blocks[ResultT](kernel: Callable[..., ResultT], *tensors: Tensor) -> list[ResultT]:
    """Partition the rows of `tensors` among threads, and return each thread's result. A single row is shared."""
    thread_count = max(1, min(torch.get_num_threads(), len(tensors[0]) // QUERY_BLOCK_SIZE))
    arrays = [tensor.detach().numpy() for tensor in tensors]
    parts = [np.array_split(array, thread_count) if len(array) > 1 else [array] * thread_count for array in arrays]
    arguments_by_thread = list(zip(*parts, strict=True))
    return list(map_in_threads(lambda arguments: kernel(*arguments), arguments_by_thread, thread_count))


@partial(jit_kernel, fastmath=FAST_MATH)
def _sum_moduli(queries: ndarray, candidates: ndarray, out: ndarray) -> None:
    dim = np.uint64(queries.shape[1] // 2)
    for block_start in range(0, len(queries), QUERY_BLOCK_SIZE):
        for column in range(candidates.shape[1]):
            for row in range(block_start, min(block_start + QUERY_BLOCK_SIZE, len(queries))):
                candidate_row = min(row, len(candidates) - 1)  # 0 if the candidates are shared
                total = np.float32(0)
                for channel in range(dim):
                    real = queries[row, channel] - candidates[candidate_row, column, channel]
                    imaginary = queries[row, dim + channel] - candidates[candidate_row, column, dim + channel]
                    total += np.sqrt(real * real + imaginary * imaginary + np.float32(DISTANCE_EPSILON))
                out[row, column] = total


@partial(jit_kernel, fastmath=FAST_MATH)
def _differentiate_moduli(queries: ndarray, candidates: ndarray, d_out: ndarray, d_queries: ndarray) -> ndarray:
    """Add the queries' gradient to `d_queries`, and return the candidates' gradient."""
    dim = np.uint64(queries.shape[1] // 2)
    d_candidates = np.zeros_like(candidates)
    for block_start in range(0, len(queries), QUERY_BLOCK_SIZE):
        for column in range(candidates.shape[1]):
            for row in range(block_start, min(block_start + QUERY_BLOCK_SIZE, len(queries))):
                candidate_row = min(row, len(candidates) - 1)
                gradient = d_out[row, column]
                for channel in range(dim):
                    real = queries[row, channel] - candidates[candidate_row, column, channel]
                    imaginary = queries[row, dim + channel] - candidates[candidate_row, column, dim + channel]
                    slope = gradient / np.sqrt(real * real + imaginary * imaginary + np.float32(DISTANCE_EPSILON))
                    d_queries[row, channel] += slope * real
                    d_queries[row, dim + channel] += slope * imaginary
                    d_candidates[candidate_row, column, channel] -= slope * real
                    d_candidates[candidate_row, column, dim + channel] -= slope * imaginary
    return d_candidates
