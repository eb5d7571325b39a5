"""The reranker's forward pass for one query, as a SIMD kernel. `EvidenceReranker` is its reference implementation.

Most features are zero, and so are over 90% of the trained ReLUs' outputs. Each matrix product therefore sums only the
weight rows of its non-zero inputs. The residual stream is dense, but it is a linear function of the earlier ReLUs'
sparse outputs. So a block reads those directly, through weights that are multiplied together in advance.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.features import ROW_MULTIPLE, FeatureTables, round_up
from targi.kernels.jit import jit_inline, jit_subroutine
from targi.kernels.simd import (
    compute_log,
    count_trailing_zeros,
    full_like,
    get_nonzero_mask,
    load_flat,
    select_if_greater,
    store_flat,
    sum_lanes,
)

ATTENTION_HEADS = 2
LOG_SCALE = 0.5  # brings the `log1p` of a feature to between about 0 and 3
INPUT_TILE = ROW_MULTIPLE  # the number of inputs that are compared with zero at once
OUTPUT_TILE = 128  # the number of outputs that are accumulated in registers; `width` is padded to a multiple of it
CACHE_LINE_BYTES = 64
MIN_LOGIT = -40.0  # keeps subnormal numbers, which are slow, out of the softmax


class PackedRerankerWeights(NamedTuple):
    """The weights of an `EvidenceReranker`, zero-padded to whole tiles, with its input scaling and mask folded in.

    A layer is a matrix `[inputs + 1, width]`: one row for each input, and then the bias.
    """

    candidate: ndarray  # [candidate columns + 1, width]; its bias is moved to `strongest`, which runs once a query
    strongest: ndarray  # [candidate columns + 1, width] for the max-pooled features
    query_in: ndarray  # [query columns + 1, width]
    query_out: ndarray  # [width + 1, width]
    attention: ndarray  # [blocks, heads, width]; a bias would not change the softmax
    context_projection: ndarray  # [blocks, heads * width + 1, width]; includes the bias of `candidate_projection`
    candidate_projection: ndarray  # [blocks, blocks * width + 1, width] from the outputs of all the earlier ReLUs
    out: ndarray  # [blocks, width + 1, width]
    final: ndarray  # [width]
    final_bias: float

    @classmethod
    def from_state_dict(cls, state: Mapping[str, ndarray], column_mask: ndarray) -> Self:
        """Pack the weights of an `EvidenceReranker`.

        Args:
            state: Its state dict, as arrays.
            column_mask: `[len(CANDIDATE_COLUMNS)]` 0 for each column that it ignores, and 1 for the others.
        """
        unpadded_width = len(state["candidate.bias"])
        width = round_up(unpadded_width, OUTPUT_TILE)
        block_count = sum(key.endswith(".candidate_projection.bias") for key in state)
        blocks = [f"blocks.{index}" for index in range(block_count)]

        def get_matrix(layer: str) -> ndarray:
            return state[f"{layer}.weight"].T

        def pack_layers(layer_parts: list[list[ndarray]], biases: list[ndarray], input_count: int) -> ndarray:
            """Return `[layers, input_count + 1, width]`. Part `i` of a layer's matrix starts at row `i * width`."""
            packed = allocate_aligned(len(layer_parts), input_count + 1, width)
            for layer, parts, bias in zip(packed, layer_parts, biases, strict=True):
                for index, part in enumerate(parts):
                    layer[index * width : index * width + len(part), :unpadded_width] = part
                layer[-1, :unpadded_width] = bias
            return packed

        def pack_layer(matrix: ndarray, bias: ndarray, input_multiple: int = INPUT_TILE) -> ndarray:
            layer: ndarray = pack_layers([[matrix]], [bias], round_up(len(matrix), input_multiple))[0]
            return layer

        zero_bias = np.zeros(unpadded_width, np.float32)
        attention = allocate_aligned(block_count, ATTENTION_HEADS, width)
        projection_parts = []
        context_biases = []
        for depth, block in enumerate(blocks):
            attention[depth, :, :unpadded_width] = state[f"{block}.attention.weight"]
            # The residual stream is the first ReLU's output plus each earlier block's `out` of its own ReLU's output.
            projection = get_matrix(f"{block}.candidate_projection")
            fused_projections = [get_matrix(f"{earlier}.out") @ projection for earlier in blocks[:depth]]
            projection_parts.append([projection, *fused_projections])
            residual_bias = sum((state[f"{earlier}.out.bias"] for earlier in blocks[:depth]), zero_bias)
            projection_bias = residual_bias @ projection + state[f"{block}.candidate_projection.bias"]
            context_biases.append(state[f"{block}.context_projection.bias"] + projection_bias)
        context_parts = [np.split(get_matrix(f"{block}.context_projection"), ATTENTION_HEADS) for block in blocks]
        out_parts = [[get_matrix(f"{block}.out")] for block in blocks]
        final = allocate_aligned(width)
        final[:unpadded_width] = state["out.weight"][0]
        candidate_scale = LOG_SCALE * column_mask[:, None]
        query_in = get_matrix("query.0")
        return cls(
            candidate=pack_layer(get_matrix("candidate") * candidate_scale, zero_bias),
            strongest=pack_layer(get_matrix("strongest") * candidate_scale, state["candidate.bias"]),
            query_in=pack_layer(query_in * LOG_SCALE, state["query.0.bias"] - query_in.sum(0)),
            query_out=pack_layer(get_matrix("query.2"), state["query.2.bias"], OUTPUT_TILE),
            attention=attention,
            context_projection=pack_layers(context_parts, context_biases, ATTENTION_HEADS * width),
            candidate_projection=pack_layers(projection_parts, [zero_bias] * block_count, block_count * width),
            out=pack_layers(out_parts, [state[f"{block}.out.bias"] for block in blocks], width),
            final=final,
            final_bias=state["out.bias"].item(),
        )


class RerankerActivations(NamedTuple):
    """The scratch memory and the output of `compute_corrections`."""

    sparse: ndarray  # [C, (blocks + 1) * width] the concatenated outputs of the ReLUs
    hidden: ndarray  # [C, width] the residual stream
    max_features: ndarray  # [candidate columns] the maximum of each feature over the shortlist
    pooled: ndarray  # [heads * width] the attention-pooled states
    shared: ndarray  # [width] the term of the next layer that is the same for all candidates
    zeros: ndarray  # [width]
    attention: ndarray  # [C] one head's unnormalised weights
    corrections: ndarray  # [C] the output

    @classmethod
    def allocate_buffers(cls, weights: PackedRerankerWeights, shortlist_size: int) -> Self:
        """Allocate activations for up to `shortlist_size` candidates."""
        block_count, head_count, width = weights.attention.shape
        return cls(
            sparse=allocate_aligned(shortlist_size, (block_count + 1) * width),
            hidden=allocate_aligned(shortlist_size, width),
            max_features=allocate_aligned(len(weights.candidate) - 1),
            pooled=allocate_aligned(head_count * width),
            shared=allocate_aligned(width),
            zeros=allocate_aligned(width),
            attention=allocate_aligned(shortlist_size),
            corrections=allocate_aligned(shortlist_size),
        )


def allocate_aligned(*shape: int) -> ndarray:
    """Return float32 zeros that start at a cache line boundary, so that no vector load spans two lines."""
    byte_count = 4 * int(np.prod(shape))
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(np.float32).reshape(shape)


@jit_subroutine
def compute_corrections(
    weights: PackedRerankerWeights, features: FeatureTables, candidate_count: int, activations: RerankerActivations
) -> None:
    """Fill `activations.corrections[:candidate_count]`. This overwrites `features` with their `log1p`."""
    width = len(weights.final)
    sparse = activations.sparse
    hidden = activations.hidden
    pooled = activations.pooled
    shared = activations.shared
    zeros = activations.zeros

    activations.max_features[:] = 0
    for row in range(candidate_count):
        _apply_log1p(features.candidates[row], activations.max_features)
    _apply_log1p(features.query[0], features.query[0])  # the query's maxima are not needed

    # The input layer. `pooled` is free until the first block, so it stores the query's hidden layer.
    _apply_linear(features.query[0], weights.query_in, zeros, pooled[:width], True)
    _apply_linear(pooled[:width], weights.query_out, zeros, shared, False)
    _apply_linear(activations.max_features, weights.strongest, shared, shared, False)
    for row in range(candidate_count):
        _apply_linear(features.candidates[row], weights.candidate, shared, sparse[row, :width], True)
        for start in range(0, width, OUTPUT_TILE):
            store_flat(hidden[row], start, load_flat(sparse[row], start, OUTPUT_TILE))

    for block in range(len(weights.attention)):
        for head in range(ATTENTION_HEADS):
            head_output = pooled[head * width : (head + 1) * width]
            _pool_with_attention(weights.attention[block, head], candidate_count, activations, head_output)
        _apply_linear(pooled, weights.context_projection[block], zeros, shared, False)
        input_count = (block + 1) * width
        for row in range(candidate_count):
            relu_output = sparse[row, input_count : input_count + width]
            _apply_linear(sparse[row, :input_count], weights.candidate_projection[block], shared, relu_output, True)
            _apply_linear(relu_output, weights.out[block], hidden[row], hidden[row], False)

    for row in range(candidate_count):
        activations.corrections[row] = _compute_dot(hidden[row], weights.final) + weights.final_bias


@jit_inline
def _apply_log1p(values: ndarray, maxima: ndarray) -> None:
    """Replace `values` with their `log1p`, and update the running `maxima` with the result."""
    for start in range(0, len(values), INPUT_TILE):
        vector = load_flat(values, start, INPUT_TILE)
        vector = compute_log(vector + full_like(vector, 1))
        store_flat(values, start, vector)
        previous = load_flat(maxima, start, INPUT_TILE)
        store_flat(maxima, start, select_if_greater(vector, previous, vector, previous))


@jit_inline
def _apply_linear(inputs: ndarray, layer: ndarray, addend: ndarray, out: ndarray, use_relu: bool) -> None:
    """Compute `out = inputs @ matrix + bias + addend` for a packed `layer`, skipping the inputs that are zero."""
    width = len(out)
    for start in range(0, width, OUTPUT_TILE):
        total = load_flat(addend, start, OUTPUT_TILE) + load_flat(layer, (len(layer) - 1) * width + start, OUTPUT_TILE)
        for input_start in range(0, len(inputs), INPUT_TILE):
            nonzero_mask = get_nonzero_mask(load_flat(inputs, input_start, INPUT_TILE))
            while nonzero_mask:
                index = input_start + count_trailing_zeros(nonzero_mask)
                weight_row = load_flat(layer, index * width + start, OUTPUT_TILE)
                total += weight_row * full_like(total, inputs[np.uint64(index)])  # unsigned: no wraparound check
                nonzero_mask &= nonzero_mask - 1
        if use_relu:
            total = select_if_greater(full_like(total, 0), total, full_like(total, 0), total)
        store_flat(out, start, total)


@jit_inline
def _compute_dot(left: ndarray, right: ndarray) -> np.float32:
    total = np.float32(0)
    for start in range(0, len(left), OUTPUT_TILE):
        total += sum_lanes(load_flat(left, start, OUTPUT_TILE) * load_flat(right, start, OUTPUT_TILE))
    return total


@jit_subroutine
def _pool_with_attention(key: ndarray, candidate_count: int, activations: RerankerActivations, out: ndarray) -> None:
    """Write `softmax(hidden @ key) @ hidden` to `out`. `key` and `out` have the shape `[width]`."""
    max_logit = np.float32(-np.inf)
    weights = activations.attention[:candidate_count]
    for row in range(candidate_count):
        weights[row] = _compute_dot(activations.hidden[row], key)
        max_logit = max(max_logit, weights[row])
    total = np.float32(0)
    for row in range(candidate_count):
        weights[row] = np.exp(max(weights[row] - max_logit, np.float32(MIN_LOGIT)))
        total += weights[row]
    for start in range(0, len(out), OUTPUT_TILE):
        mean = load_flat(activations.zeros, start, OUTPUT_TILE)
        for row in range(candidate_count):
            mean += load_flat(activations.hidden[row], start, OUTPUT_TILE) * full_like(mean, weights[row] / total)
        store_flat(out, start, mean)
