"""RotatE's distance between complex vectors, the sum of their differences' moduli, without a `[Q, K, D]` tensor.

A vector of `D` complex numbers is stored as `D` real parts followed by `D` imaginary parts.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from targi.kernels.constants import DISTANCE_EPSILON
from targi.kernels.dispatch import Backend, promote_half, select_backend
from targi.kernels.distances_cpu import NumbaDistances
from targi.kernels.verification import run_verified

REFERENCE_BLOCK_FLOATS = 1 << 24  # of differences that the reference holds at once


def compute_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    """Return the distances `[Q, K]`, with the fastest implementation for the inputs' device.

    Args:
        queries: `[Q, 2D]`.
        candidates: `[Q, K, 2D]`, or `[1, K, 2D]` if the queries share them.
    """
    queries, candidates = promote_half(queries.contiguous(), candidates.contiguous())
    match select_backend(queries.device, queries.dtype):
        case Backend.NUMBA:
            distances: Tensor = NumbaDistances.apply(queries, candidates)
            return distances
        case Backend.TRITON:
            from targi.kernels.distances_triton import TritonDistances

            variant = "distances", queries.shape[1], len(candidates) == 1
            return run_verified(variant, TritonDistances.apply, compute_distances_reference, [queries, candidates])
        case Backend.REFERENCE:
            return compute_distances_reference(queries, candidates)


def compute_distances_reference(queries: Tensor, candidates: Tensor) -> Tensor:
    """The reference implementation of `compute_distances`, in plain torch."""
    blocks = candidates.split(max(1, REFERENCE_BLOCK_FLOATS // queries.numel()), 1)
    return torch.cat([checkpoint(_sum_moduli, queries, block, use_reentrant=False) for block in blocks], 1)


def _sum_moduli(queries: Tensor, candidates: Tensor) -> Tensor:
    real, imaginary = (queries[:, None] - candidates).chunk(2, -1)
    return (real * real + imaginary * imaginary + DISTANCE_EPSILON).sqrt().sum(-1)
