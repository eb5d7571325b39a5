"""Inference for the reranker as one SIMD kernel. `Reranker.forward` is the reference implementation."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from targi.ensemble.reranker import MAX_Z_SCORE, Reranker
from targi.kernels.jit import jit_inline, jit_kernel
from targi.kernels.primitives import dot_rows
from targi.kernels.simd import full_like, load_flat, select_if_greater, sum_lanes

UNIT_BLOCK_SIZE = 128  # hidden units that are accumulated together, in registers


class PackedStackingWeights(NamedTuple):
    """A reranker's networks merged into one that computes their mean.

    `U` is the total number of hidden units, zero-padded to a multiple of `UNIT_BLOCK_SIZE`.
    """

    mean: ndarray  # [F]
    scale: ndarray  # [F]
    candidate_weight: ndarray  # [F, U]
    max_pool_weight: ndarray  # [F, U]
    output_weight: ndarray  # [U]
    hidden_bias: ndarray  # [2R + 1, U]
    skip_weight: ndarray  # [2R + 1, F]

    @classmethod
    def from_reranker(cls, reranker: Reranker) -> Self:
        relation_bias, skip_weight = reranker.split_relation_weights(reranker.relation_embedding.weight)
        padding = 0, -relation_bias.shape[1] % UNIT_BLOCK_SIZE
        return cls(
            mean=_to_array(reranker.mean),
            scale=_to_array(reranker.scale),
            candidate_weight=_to_array(pad(reranker.candidate_layer.weight.T, padding)),
            max_pool_weight=_to_array(pad(reranker.max_pool_layer.weight.T, padding)),
            output_weight=_to_array(pad(reranker.output_weight.flatten() / reranker.fold_count, padding)),
            hidden_bias=_to_array(pad(relation_bias + reranker.candidate_layer.bias, padding)),
            skip_weight=_to_array(skip_weight.mean(2)),
        )


@jit_kernel
def compute_corrections(
    weights: PackedStackingWeights, relation_rows: ndarray, features: ndarray, is_candidate: ndarray
) -> ndarray:
    """Compute the mean correction of the reranker's networks.

    Args:
        weights: The reranker's weights.
        relation_rows: `[Q]` indices into its relation embedding.
        features: `[Q, C, F]`.
        is_candidate: `[Q, C]` false at padding, which must follow all of a row's candidates.

    Returns:
        `[Q, C]`, with zeros at padding.
    """
    corrections = np.zeros(is_candidate.shape, np.float32)
    limit = np.float32(MAX_Z_SCORE)
    max_row = is_candidate.shape[1]  # the extra row of `z_scores`, which holds each column's maximum
    z_scores = np.empty((max_row + 1, features.shape[2]), np.float32)
    for row, relation in enumerate(relation_rows):
        candidate_count = 0
        while candidate_count < max_row and is_candidate[row, candidate_count]:
            candidate_count += 1

        for column in range(z_scores.shape[1]):
            z_scores[max_row, column] = -limit
        for index in range(candidate_count):
            for column in range(z_scores.shape[1]):
                z_score = (features[row, index, column] - weights.mean[column]) * weights.scale[column]
                z_scores[index, column] = min(max(z_score, -limit), limit)
                z_scores[max_row, column] = max(z_scores[max_row, column], z_scores[index, column])
            corrections[row, index] = dot_rows(z_scores, index, weights.skip_weight, relation)

        for start in range(0, len(weights.output_weight), UNIT_BLOCK_SIZE):
            bias = load_flat(weights.hidden_bias[relation], start, UNIT_BLOCK_SIZE)
            context = _add_product(bias, z_scores, max_row, weights.max_pool_weight, start)
            zero = full_like(bias, 0)
            for index in range(candidate_count):
                hidden = _add_product(context, z_scores, index, weights.candidate_weight, start)
                activations = select_if_greater(hidden, zero, hidden, zero)
                output_weight = load_flat(weights.output_weight, start, UNIT_BLOCK_SIZE)
                corrections[row, index] += sum_lanes(activations * output_weight)
    return corrections


@jit_inline
def _add_product(total: Any, inputs: ndarray, row: int, matrix: ndarray, start: int) -> Any:
    """Return the SIMD vector `total + inputs[row] @ matrix[:, start : start + UNIT_BLOCK_SIZE]`."""
    for column in range(inputs.shape[1]):
        total = total + full_like(total, inputs[row, column]) * load_flat(matrix[column], start, UNIT_BLOCK_SIZE)
    return total


def _to_array(tensor: Tensor) -> ndarray:
    return tensor.detach().cpu().contiguous().numpy()
