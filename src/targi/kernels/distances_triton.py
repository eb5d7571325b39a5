"""The Triton kernels of `distances`. `d_x` is a gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from targi.kernels import constants
from targi.kernels.autograd import AutogradContext

EPSILON = tl.constexpr(constants.DISTANCE_EPSILON)
CANDIDATE_BLOCK = tl.constexpr(32)
CHANNEL_BLOCK = tl.constexpr(64)


class TritonDistances(torch.autograd.Function):
    """`compute_distances` for contiguous tensors."""

    @staticmethod
    def forward(ctx: AutogradContext, queries: Tensor, candidates: Tensor) -> Tensor:
        ctx.save_for_backward(queries, candidates)
        query_count, width = queries.shape
        candidate_count = candidates.shape[1]
        out = queries.new_empty(query_count, candidate_count)
        with torch.cuda.device_of(queries):
            _sum_moduli[(query_count * triton.cdiv(candidate_count, CANDIDATE_BLOCK.value),)](
                queries, candidates, out, query_count, candidate_count, DIM=width // 2, SHARED=len(candidates) == 1
            )
        return out

    @staticmethod
    def backward(ctx: AutogradContext, d_out: Tensor) -> tuple[Tensor, Tensor]:
        queries, candidates = ctx.saved_tensors
        if len(candidates) == 1:  # the distance is symmetric, so the two arguments can be exchanged
            d_queries = _differentiate_queries(queries, candidates, d_out)
            return d_queries, _differentiate_queries(candidates[0], queries, d_out.T)[None]
        d_candidates = torch.empty_like(candidates)
        return _differentiate_queries(queries, candidates, d_out, d_candidates), d_candidates


def _differentiate_queries(
    queries: Tensor, candidates: Tensor, d_out: Tensor, d_candidates: Tensor | None = None
) -> Tensor:
    """Return `d_queries`. The candidates are shared unless `d_candidates` is given, which is then filled."""
    d_queries = torch.empty_like(queries)
    dim = queries.shape[1] // 2
    _differentiate_moduli[len(queries), triton.cdiv(dim, CHANNEL_BLOCK.value)](
        queries, candidates, d_out.contiguous(), d_queries, d_candidates, d_out.shape[1], DIM=dim
    )
    return d_queries


@triton.jit
def _subtract_complex(query, candidates, channel, candidate_mask, DIM: tl.constexpr):
    """Return the real and imaginary parts of the differences, and their squared moduli."""
    mask = candidate_mask & (channel < DIM)
    real = tl.load(query + channel, channel < DIM, 0.0) - tl.load(candidates + channel, mask, 0.0)
    imaginary = tl.load(query + DIM + channel, channel < DIM, 0.0) - tl.load(candidates + DIM + channel, mask, 0.0)
    return real, imaginary, real * real + imaginary * imaginary + EPSILON


@triton.jit(do_not_specialize=["query_count", "candidate_count"])
def _sum_moduli(queries, candidates, out, query_count, candidate_count, DIM: tl.constexpr, SHARED: tl.constexpr):
    query = (tl.program_id(0) % query_count).to(tl.int64)  # the minor index, so that shared candidates stay in cache
    column = (tl.program_id(0) // query_count).to(tl.int64) * CANDIDATE_BLOCK + tl.arange(0, CANDIDATE_BLOCK)[:, None]
    row = column if SHARED else query * candidate_count + column
    total = tl.zeros((CANDIDATE_BLOCK, CHANNEL_BLOCK), tl.float32)
    for start in range(0, DIM, CHANNEL_BLOCK):
        channel = start + tl.arange(0, CHANNEL_BLOCK)[None, :]
        _real, _imaginary, squares = _subtract_complex(
            queries + query * 2 * DIM, candidates + row * 2 * DIM, channel, column < candidate_count, DIM
        )
        total += tl.where(channel < DIM, tl.sqrt(squares), 0.0)
    tl.store(out + query * candidate_count + column, tl.sum(total, 1, keep_dims=True), column < candidate_count)


@triton.jit(do_not_specialize=["candidate_count"])
def _differentiate_moduli(queries, candidates, d_out, d_queries, d_candidates, candidate_count, DIM: tl.constexpr):
    query = tl.program_id(0).to(tl.int64)
    channel = tl.program_id(1) * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK)[None, :]
    d_real = tl.zeros((CANDIDATE_BLOCK, CHANNEL_BLOCK), tl.float32)
    d_imaginary = tl.zeros_like(d_real)
    start = 0
    while start < candidate_count:
        column = (start + tl.arange(0, CANDIDATE_BLOCK)[:, None]).to(tl.int64)
        pair = query * candidate_count + column
        row = column if d_candidates is None else pair
        real, imaginary, squares = _subtract_complex(
            queries + query * 2 * DIM, candidates + row * 2 * DIM, channel, column < candidate_count, DIM
        )
        slope = tl.load(d_out + pair, column < candidate_count, 0.0) * tl.rsqrt(squares)
        d_real += slope * real
        d_imaginary += slope * imaginary
        if d_candidates is not None:
            mask = (column < candidate_count) & (channel < DIM)
            tl.store(d_candidates + row * 2 * DIM + channel, -slope * real, mask)
            tl.store(d_candidates + (row * 2 + 1) * DIM + channel, -slope * imaginary, mask)
        start += CANDIDATE_BLOCK
    tl.store(d_queries + query * 2 * DIM + channel, tl.sum(d_real, 0, keep_dims=True), channel < DIM)
    tl.store(d_queries + (query * 2 + 1) * DIM + channel, tl.sum(d_imaginary, 0, keep_dims=True), channel < DIM)
