"""The Numba kernels of `attention`. They store one weight for each edge and head, and no per-edge feature vector.

Arguments named `d_x` are gradients. Threads write to disjoint rows, so results are deterministic.
"""

import os
from functools import partial
from typing import NamedTuple, Self

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from targi.kernels.autograd import AutogradContext
from targi.kernels.constants import LEAKY_RELU_SLOPE
from targi.kernels.jit import jit_kernel
from targi.kernels.primitives import prefetch_item
from targi.kernels.segments import Segments
from targi.kernels.simd import (
    FloatVector,
    compute_exp,
    fold_like,
    full_like,
    load,
    select_if_greater,
    store,
    tile_like,
    view_as_vectors,
)

BLOCK_LANES = 32  # four AVX2 registers; entire feature vectors would spill to the stack
PREFETCH_DISTANCE = 4  # edges


class EdgeArrays(NamedTuple):
    """The `E` edges of an `AttentionGraph` in compressed sparse row form, sorted by target."""

    offsets: ndarray  # [N + 1] the start of each target's edges
    target: ndarray  # [E]
    source: ndarray  # [E]
    label: ndarray  # [E]
    source_offsets: ndarray  # [N + 1] the start of each source's entries in `by_source`
    by_source: ndarray  # [E] edge indices, sorted by source

    @classmethod
    def from_segments(cls, segments: Segments) -> Self:
        """Remove the padding, and add the ordering by source, which the backward pass needs."""
        offsets = segments.offsets.numpy()
        source = segments.left.numpy()[: offsets[-1]]
        label = segments.right.numpy()[: offsets[-1]]
        target = np.repeat(np.arange(segments.row_count, dtype=np.int32), np.diff(offsets))
        source_offsets = np.append(0, np.cumsum(np.bincount(source, minlength=segments.row_count)))
        by_source = np.argsort(source, kind="stable")
        return cls(offsets, target, source, label, source_offsets.astype(np.int32), by_source.astype(np.int32))


class NumbaAttention(torch.autograd.Function):
    """`compute_attention` for float32 CPU tensors."""

    @staticmethod
    def forward(
        ctx: AutogradContext[EdgeArrays], nodes: Tensor, labels: Tensor, vector: Tensor, bias: Tensor, edges: EdgeArrays
    ) -> Tensor:
        width = vector.shape[1]
        heads = bias.shape[1]
        lane_count = _choose_lane_count(width, heads)
        out = nodes.new_empty(len(nodes), width)
        weights = nodes.new_empty(len(edges.source) + len(nodes), heads)  # the edges', then the self-loops'
        _run_forward(
            _synchronize_thread_count(),
            edges,
            *(view_as_vectors(tensor, lane_count) for tensor in (nodes, labels, vector, out)),
            *(view_as_vectors(tensor, heads) for tensor in (bias, weights)),
        )
        ctx.graph = edges
        ctx.save_for_backward(nodes, labels, vector, out, bias, weights)
        return out

    @staticmethod
    def backward(ctx: AutogradContext[EdgeArrays], d_out: Tensor) -> tuple[Tensor | None, ...]:
        nodes, labels, vector, out, bias, weights = ctx.saved_tensors
        heads = bias.shape[1]
        lane_count = _choose_lane_count(vector.shape[1], heads)
        thread_count = _synchronize_thread_count()
        d_nodes = nodes.new_empty(nodes.shape)
        d_logits = torch.empty_like(weights)
        # Each thread accumulates into its own copy of these gradients.
        d_labels, d_vector, d_bias = (
            tensor.new_zeros(thread_count * len(tensor), tensor.shape[1]) for tensor in (labels, vector, bias)
        )
        channel_tensors = nodes, labels, vector, out, d_out, d_nodes, d_labels, d_vector
        _run_backward(
            thread_count,
            ctx.graph,
            *(view_as_vectors(tensor, lane_count) for tensor in channel_tensors),
            *(view_as_vectors(tensor, heads) for tensor in (weights, d_logits, d_bias)),
        )
        totals = (copies.unflatten(0, (thread_count, -1)).sum(0) for copies in (d_labels, d_vector, d_bias))
        return d_nodes, *totals, None


def _choose_lane_count(width: int, heads: int) -> int:
    """Return the width of a SIMD vector, which must divide `width` and be a multiple of `heads`."""
    return BLOCK_LANES if width % BLOCK_LANES == 0 and BLOCK_LANES % heads == 0 else width


if hasattr(os, "register_at_fork"):  # a forked child has none of OpenMP's threads, and would hang or abort on them
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def _synchronize_thread_count() -> int:
    """Give Numba as many threads as torch has, and return that number."""
    thread_count = torch.get_num_threads()
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != thread_count:  # Numba's start-up resets the OpenMP pool, which torch also uses
        torch.set_num_threads(thread_count)
    return thread_count


@jit_kernel
def _partition_nodes(offsets: ndarray, part: np.int64, parts: int) -> tuple[int, int]:
    """Return the range of nodes of one thread, such that all threads have about as much work."""
    work = offsets + 2 * np.arange(len(offsets))
    return np.searchsorted(work, work[-1] * part // parts), np.searchsorted(work, work[-1] * (part + 1) // parts)


@numba.njit(inline="always")
def _apply_leaky_relu(z: FloatVector) -> FloatVector:
    scaled = z * full_like(z, LEAKY_RELU_SLOPE)
    return select_if_greater(z, scaled, z, scaled)


@numba.njit(inline="always")
def _differentiate_leaky_relu(z: FloatVector, gradient: FloatVector) -> FloatVector:
    return select_if_greater(z, full_like(z, 0), gradient, gradient * full_like(z, LEAKY_RELU_SLOPE))


@numba.njit(inline="always")
def _add_vector(array: ndarray, row: int, column: int, vector: FloatVector) -> None:
    store(array, row, column, load(array, row, column) + vector)


@numba.njit(inline="always")
def _look_ahead(indices: ndarray, position: int) -> int:
    """Return the index whose data should be prefetched while `indices[position]` is processed."""
    upcoming_index: int = indices[min(position + PREFETCH_DISTANCE, len(indices) - 1)]
    return upcoming_index


@jit_kernel
def _attend_nodes(
    part: np.int64, parts: int, edges: EdgeArrays, nodes: ndarray, labels: ndarray, vector: ndarray, out: ndarray,
    bias: ndarray, weights: ndarray,
) -> None:  # fmt: skip
    """Fill `out` and the attention `weights` for the nodes of one thread."""
    blocks = vector.shape[1]
    zero = full_like(load(vector, 0, 0), 0)
    head_template = load(bias, 0, 0)
    key_sum = np.empty_like(vector)
    node_start, node_stop = _partition_nodes(edges.offsets, part, parts)
    for node in range(node_start, node_stop):
        start = edges.offsets[node]
        stop = edges.offsets[node + 1]
        inverse_degree = full_like(zero, 1 / max(1, stop - start))
        for block in range(blocks):
            store(key_sum, 0, block, zero)
        maximum = full_like(head_template, -np.inf)
        for edge in range(start, stop):
            source = edges.source[edge]
            label = edges.label[edge]
            upcoming = _look_ahead(edges.source, edge) * 3 * blocks
            products = zero
            for block in range(blocks):
                prefetch_item(nodes, upcoming + blocks + block)
                label_key = load(labels, label, block)
                _add_vector(key_sum, 0, block, label_key)
                z = load(nodes, node, block) + load(nodes, source, blocks + block) + label_key
                products += load(vector, 0, block) * _apply_leaky_relu(z)
            logit = fold_like(products, head_template) + load(bias, label, 0)
            store(weights, edge, 0, logit)
            maximum = select_if_greater(logit, maximum, logit, maximum)
        products = zero
        for block in range(blocks):
            z = load(nodes, node, block) + load(nodes, node, blocks + block) + load(key_sum, 0, block) * inverse_degree
            products += load(vector, 0, block) * _apply_leaky_relu(z)
        loop_logit = fold_like(products, head_template)
        maximum = select_if_greater(loop_logit, maximum, loop_logit, maximum)

        loop_weight = compute_exp(loop_logit - maximum)
        total = loop_weight
        for edge in range(start, stop):
            weight = compute_exp(load(weights, edge, 0) - maximum)
            store(weights, edge, 0, weight)
            total += weight
        scale = full_like(total, 1) / total
        store(weights, len(edges.source) + node, 0, loop_weight * scale)

        tiled_loop_weight = tile_like(loop_weight * scale, zero)
        for block in range(blocks):
            store(out, node, block, tiled_loop_weight * load(nodes, node, 2 * blocks + block))
        for edge in range(start, stop):
            source = edges.source[edge]
            label = edges.label[edge]
            weight = load(weights, edge, 0) * scale
            store(weights, edge, 0, weight)
            value_weight = tile_like(weight, zero)
            label_weight = value_weight + tiled_loop_weight * inverse_degree  # the self-loop has the mean label
            upcoming = _look_ahead(edges.source, edge) * 3 * blocks
            for block in range(blocks):
                prefetch_item(nodes, upcoming + 2 * blocks + block)
                value = value_weight * load(nodes, source, 2 * blocks + block)
                _add_vector(out, node, block, value + label_weight * load(labels, label, blocks + block))


@jit_kernel
def _differentiate_targets(
    part: np.int64, parts: int, edges: EdgeArrays, nodes: ndarray, labels: ndarray, vector: ndarray, out: ndarray,
    d_out: ndarray, d_nodes: ndarray, d_labels: ndarray, d_vector: ndarray, weights: ndarray, d_logits: ndarray,
    d_bias: ndarray,
) -> None:  # fmt: skip
    """Compute every gradient but an edge's contribution to its source."""
    blocks = vector.shape[1]
    zero = full_like(load(vector, 0, 0), 0)
    head_template = load(weights, 0, 0)
    key_sum = np.empty_like(vector)
    d_mean_key = np.empty_like(vector)
    d_vector_sum = np.zeros_like(vector)  # not in `d_vector`, where threads would share cache lines
    label_offset = part * len(labels)
    node_start, node_stop = _partition_nodes(edges.offsets, part, parts)
    for node in range(node_start, node_stop):
        start = edges.offsets[node]
        stop = edges.offsets[node + 1]
        inverse_degree = full_like(zero, 1 / max(1, stop - start))
        loop_weight = tile_like(load(weights, len(edges.source) + node, 0), zero)
        products = zero
        for block in range(blocks):
            store(key_sum, 0, block, zero)
            store(d_nodes, node, 2 * blocks + block, loop_weight * load(d_out, node, block))
            products += load(d_out, node, block) * load(out, node, block)
        expectation = fold_like(products, head_template)

        d_loop_logit = full_like(head_template, 0)  # the gradients of a softmax's logits sum to zero
        for edge in range(start, stop):
            source = edges.source[edge]
            label = edges.label[edge]
            weight = load(weights, edge, 0)
            label_weight = tile_like(weight, zero) + loop_weight * inverse_degree
            upcoming = _look_ahead(edges.source, edge) * 3 * blocks
            products = zero
            for block in range(blocks):
                prefetch_item(nodes, upcoming + 2 * blocks + block)
                gradient = load(d_out, node, block)
                products += gradient * (load(nodes, source, 2 * blocks + block) + load(labels, label, blocks + block))
                _add_vector(d_labels, label_offset + label, blocks + block, label_weight * gradient)
                _add_vector(key_sum, 0, block, load(labels, label, block))
            d_logit = weight * (fold_like(products, head_template) - expectation)
            store(d_logits, edge, 0, d_logit)
            _add_vector(d_bias, label_offset + label, 0, d_logit)
            d_loop_logit = d_loop_logit - d_logit

        for block in range(blocks):
            z = load(nodes, node, block) + load(nodes, node, blocks + block) + load(key_sum, 0, block) * inverse_degree
            d_activation = _differentiate_leaky_relu(z, tile_like(d_loop_logit, zero))
            _add_vector(d_vector_sum, 0, block, d_activation * z)
            d_z = d_activation * load(vector, 0, block)
            store(d_nodes, node, block, d_z)
            store(d_nodes, node, blocks + block, d_z)
            store(d_mean_key, 0, block, d_z * inverse_degree)
        for edge in range(start, stop):
            source = edges.source[edge]
            label = edges.label[edge]
            tiled_d_logit = tile_like(load(d_logits, edge, 0), zero)
            upcoming = _look_ahead(edges.source, edge) * 3 * blocks
            for block in range(blocks):
                prefetch_item(nodes, upcoming + blocks + block)
                z = load(nodes, node, block) + load(nodes, source, blocks + block) + load(labels, label, block)
                d_activation = _differentiate_leaky_relu(z, tiled_d_logit)
                _add_vector(d_vector_sum, 0, block, d_activation * z)
                d_z = d_activation * load(vector, 0, block)
                _add_vector(d_nodes, node, block, d_z)
                _add_vector(d_labels, label_offset + label, block, d_z + load(d_mean_key, 0, block))
    for block in range(blocks):
        store(d_vector, part, block, load(d_vector_sum, 0, block))


@jit_kernel
def _differentiate_sources(
    part: np.int64, parts: int, edges: EdgeArrays, nodes: ndarray, labels: ndarray, vector: ndarray, d_out: ndarray,
    d_nodes: ndarray, weights: ndarray, d_logits: ndarray,
) -> None:  # fmt: skip
    """Add each edge's contribution to the gradients of its source's key and value."""
    blocks = vector.shape[1]
    template = load(vector, 0, 0)
    node_start, node_stop = _partition_nodes(edges.source_offsets, part, parts)
    for node in range(node_start, node_stop):
        for position in range(edges.source_offsets[node], edges.source_offsets[node + 1]):
            edge = edges.by_source[position]
            target = edges.target[edge]
            label = edges.label[edge]
            weight = tile_like(load(weights, edge, 0), template)
            d_logit = tile_like(load(d_logits, edge, 0), template)
            upcoming = edges.target[_look_ahead(edges.by_source, position)] * blocks
            for block in range(blocks):
                prefetch_item(nodes, 3 * upcoming + block)
                prefetch_item(d_out, upcoming + block)
                z = load(nodes, target, block) + load(nodes, node, blocks + block) + load(labels, label, block)
                _add_vector(
                    d_nodes, node, blocks + block, _differentiate_leaky_relu(z, d_logit) * load(vector, 0, block)
                )
                _add_vector(d_nodes, node, 2 * blocks + block, weight * load(d_out, target, block))


@partial(jit_kernel, parallel=True)
def _run_forward(
    parts: int, edges: EdgeArrays, nodes: ndarray, labels: ndarray, vector: ndarray, out: ndarray, bias: ndarray,
    weights: ndarray,
) -> None:  # fmt: skip
    if parts == 1:  # without entering OpenMP
        _attend_nodes(np.int64(0), parts, edges, nodes, labels, vector, out, bias, weights)
        return
    for part in numba.prange(parts):
        _attend_nodes(np.int64(part), parts, edges, nodes, labels, vector, out, bias, weights)


@partial(jit_kernel, parallel=True)
def _run_backward(
    parts: int, edges: EdgeArrays, nodes: ndarray, labels: ndarray, vector: ndarray, out: ndarray, d_out: ndarray,
    d_nodes: ndarray, d_labels: ndarray, d_vector: ndarray, weights: ndarray, d_logits: ndarray, d_bias: ndarray,
) -> None:  # fmt: skip
    if parts == 1:
        _differentiate_targets(
            np.int64(0), parts, edges, nodes, labels, vector, out, d_out, d_nodes, d_labels, d_vector, weights,
            d_logits, d_bias,
        )  # fmt: skip
        _differentiate_sources(np.int64(0), parts, edges, nodes, labels, vector, d_out, d_nodes, weights, d_logits)
        return
    for part in numba.prange(parts):
        _differentiate_targets(
            np.int64(part), parts, edges, nodes, labels, vector, out, d_out, d_nodes, d_labels, d_vector, weights,
            d_logits, d_bias,
        )  # fmt: skip
    for part in numba.prange(parts):
        _differentiate_sources(np.int64(part), parts, edges, nodes, labels, vector, d_out, d_nodes, weights, d_logits)
