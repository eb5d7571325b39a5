"""The Numba kernels of `propagation`. Each layer is fused, and runs on one cache-sized tile of nodes at a time.

Arrays hold `FloatVector` items, so their last axis has length 1 and is omitted from the shapes. `d_x` is a gradient.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from targi.kernels.autograd import AutogradContext
from targi.kernels.constants import NORM_EPSILON
from targi.kernels.jit import jit_inline, jit_kernel, jit_subroutine
from targi.kernels.simd import (
    FloatVector,
    full_like,
    load,
    load_lane,
    select_if_greater,
    store,
    sum_lanes,
    view_as_vectors,
)
from targi.threads import map_in_threads

TILE_SIZE = 32  # nodes; their vectors and a layer's matrix fit in the first-level cache together


class GroupedEdges(NamedTuple):
    """Edges in two-level compressed sparse row form. Each of the `G` groups holds a node's edges with one label."""

    group_offsets: ndarray  # [N + 1] the start of each node's groups
    label: ndarray  # [G]
    edge_offsets: ndarray  # [G + 1] the start of each group's edges
    neighbour: ndarray  # [E]

    @classmethod
    def from_edges(cls, edges: ndarray, node_count: int) -> Self:
        """Group `edges` `[E, 3]`, whose columns are (node, label, neighbour), sorted by the first two."""
        group_starts = np.flatnonzero(np.diff(edges[:, :2], axis=0, prepend=-1).any(axis=1))
        group_offsets = np.searchsorted(edges[group_starts, 0], np.arange(node_count + 1))
        arrays = group_offsets, edges[group_starts, 1], np.append(group_starts, len(edges)), edges[:, 2]
        return cls(*(array.astype(np.uint32) for array in arrays))

    def list_edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each edge's node, neighbour and label."""
        group_offsets, label, edge_offsets, neighbour = (torch.as_tensor(array.astype(np.int64)) for array in self)
        group = torch.repeat_interleave(edge_offsets.diff())
        return torch.repeat_interleave(group_offsets.diff())[group], neighbour, label[group]


class PropagationWeights[ArrayT](NamedTuple):
    """The weights of all layers: tensors outside the kernels, and arrays of vectors within them."""

    self_weight: ArrayT  # [layers, D, D] applied to a node's state; indexed by input, then output
    incoming: ArrayT  # [layers, D, D] applied to the sum of its messages
    bias: ArrayT  # [layers, D]
    gain: ArrayT  # [layers, D] the scale of layer normalisation
    shift: ArrayT  # [layers, D] the offset of layer normalisation


type WeightArrays = PropagationWeights[ndarray]


class PropagationQueries(NamedTuple):
    """The per-query arguments of `propagate_states`, or their gradients."""

    starts: ndarray  # [Q]
    vectors: ndarray  # [Q]
    labels: ndarray  # [Q, layers, L]


class NumbaPropagation(torch.autograd.Function):
    """`propagate_states` for float32 CPU tensors.

    Queries are partitioned among threads. No state is saved: the backward pass recomputes each query.
    """

    @staticmethod
    def forward(
        ctx: AutogradContext[GroupedEdges], edges: GroupedEdges, starts: Tensor, vectors: Tensor, labels: Tensor,
        *layers: Tensor,
    ) -> Tensor:  # fmt: skip
        ctx.graph = edges
        ctx.save_for_backward(starts, vectors, labels, *layers)
        queries, weights = _view_arrays(starts, vectors, labels, *layers)
        out = vectors.new_empty(len(starts), len(edges.group_offsets) - 1, vectors.shape[1])

        def run_partition(query_indices: ndarray) -> None:
            _run_forward(query_indices, edges, queries, weights, _view_vectors(out))

        partitions = _partition_queries(len(starts))
        list(map_in_threads(run_partition, partitions, len(partitions)))
        return out

    @staticmethod
    def backward(ctx: AutogradContext[GroupedEdges], d_out: Tensor) -> tuple[Tensor | None, ...]:
        starts, vectors, labels, *layers = ctx.saved_tensors
        queries, weights = _view_arrays(starts, vectors, labels, *layers)
        transposed = weights._replace(self_weight=_view_vectors(layers[0].mT), incoming=_view_vectors(layers[1].mT))
        d_vectors = vectors.new_zeros(vectors.shape)
        d_labels = labels.new_zeros(labels.shape)
        d_out_array = _view_vectors(d_out)

        def run_partition(query_indices: ndarray) -> list[Tensor]:
            d_layers = [layer.new_zeros(layer.shape) for layer in layers]
            d_queries, d_weights = _view_arrays(starts, d_vectors, d_labels, *d_layers)
            _run_backward(query_indices, ctx.graph, queries, weights, transposed, d_out_array, d_queries, d_weights)
            return d_layers

        partitions = _partition_queries(len(starts))
        partial_sums = zip(*map_in_threads(run_partition, partitions, len(partitions)), strict=True)
        return None, None, d_vectors, d_labels, *(torch.stack(by_thread).sum(0) for by_thread in partial_sums)


def _partition_queries(query_count: int) -> list[ndarray]:
    return np.array_split(np.arange(query_count), max(1, min(query_count, torch.get_num_threads())))


def _view_arrays(
    starts: Tensor, vectors: Tensor, labels: Tensor, *layers: Tensor
) -> tuple[PropagationQueries, WeightArrays]:
    queries = PropagationQueries(starts.contiguous().numpy(), _view_vectors(vectors), _view_vectors(labels))
    return queries, PropagationWeights(*map(_view_vectors, layers))


def _view_vectors(tensor: Tensor) -> ndarray:
    return view_as_vectors(tensor, tensor.shape[-1])


@jit_inline
def _add_to_row(array: ndarray, row: int, vector: FloatVector) -> None:
    store(array, row, 0, load(array, row, 0) + vector)


@jit_inline
def _add_product(left: ndarray, right: ndarray, out: ndarray, transpose_left: bool) -> None:
    """Compute `out += left @ right`, four rows at a time, so that the four share each load from `right`."""
    last_row = len(out) - 1
    for a in range(0, len(out), 4):
        b = min(a + 1, last_row)
        c = min(a + 2, last_row)
        d = min(a + 3, last_row)
        sum_a = load(out, a, 0)
        sum_b = load(out, b, 0)
        sum_c = load(out, c, 0)
        sum_d = load(out, d, 0)
        for inner in range(len(right)):
            vector = load(right, inner, 0)
            sum_a += full_like(vector, _load_entry(left, a, inner, transpose_left)) * vector
            sum_b += full_like(vector, _load_entry(left, b, inner, transpose_left)) * vector
            sum_c += full_like(vector, _load_entry(left, c, inner, transpose_left)) * vector
            sum_d += full_like(vector, _load_entry(left, d, inner, transpose_left)) * vector
        store(out, a, 0, sum_a)
        store(out, b, 0, sum_b)
        store(out, c, 0, sum_c)
        store(out, d, 0, sum_d)


@jit_inline
def _load_entry(matrix: ndarray, row: int, column: int, transposed: bool) -> np.float32:
    return load_lane(matrix, column, 0, row) if transposed else load_lane(matrix, row, 0, column)


@jit_inline
def _broadcast_mean(vector: FloatVector, width: int) -> FloatVector:
    return full_like(vector, sum_lanes(vector) * (np.float32(1) / np.float32(width)))


@jit_inline
def _normalize_vector(vector: FloatVector, width: int) -> tuple[FloatVector, FloatVector]:
    """Return the vector with mean 0 and variance 1, and the factor that it was scaled by."""
    centered = vector - _broadcast_mean(vector, width)
    variance = sum_lanes(centered * centered) * (np.float32(1) / np.float32(width))
    scale = full_like(vector, np.float32(1) / np.sqrt(variance + np.float32(NORM_EPSILON)))
    return centered * scale, scale


@jit_subroutine
def _update_tile(
    edges: GroupedEdges, queries: PropagationQueries, query: int, weights: WeightArrays, layer: int, tile_start: int,
    states: ndarray, messages: ndarray, preactivations: ndarray, new_states: ndarray,
) -> None:  # fmt: skip
    """Run one layer on the tile of nodes that begins at `tile_start`.

    `messages` and `preactivations` are outputs with one row for each node of the tile. The states cover all nodes.
    """
    labels = queries.labels[query, layer]
    width = weights.self_weight.shape[1]
    zero = full_like(load(states, 0, 0), 0)
    for row in range(len(messages)):
        message = zero
        for group in range(edges.group_offsets[tile_start + row], edges.group_offsets[tile_start + row + 1]):
            total = zero
            for edge in range(edges.edge_offsets[group], edges.edge_offsets[group + 1]):
                total += load(states, edges.neighbour[edge], 0)
            message += total * load(labels, edges.label[group], 0)
        store(messages, row, 0, message)
        store(preactivations, row, 0, load(weights.bias, layer, 0))
    if 0 <= queries.starts[query] - tile_start < len(messages):
        _add_to_row(messages, queries.starts[query] - tile_start, load(queries.vectors, query, 0))
    _add_product(states[tile_start:], weights.self_weight[layer], preactivations, False)
    _add_product(messages, weights.incoming[layer], preactivations, False)
    for row in range(len(messages)):
        normalized, _ = _normalize_vector(load(preactivations, row, 0), width)
        update = normalized * load(weights.gain, layer, 0) + load(weights.shift, layer, 0)
        node = tile_start + row
        store(new_states, node, 0, load(states, node, 0) + select_if_greater(zero, update, zero, update))


@jit_subroutine
def _differentiate_update(
    weights: WeightArrays, layer: int, preactivations: ndarray, d_new_states: ndarray, d_states: ndarray,
    d_weights: WeightArrays,
) -> None:  # fmt: skip
    """Differentiate a tile's residual sum, ReLU and normalisation. `preactivations` is replaced by its gradient."""
    width = weights.self_weight.shape[1]
    gain = load(weights.gain, layer, 0)
    zero = full_like(gain, 0)
    d_gain = zero
    d_shift = zero
    d_bias = zero
    for row in range(len(preactivations)):
        normalized, scale = _normalize_vector(load(preactivations, row, 0), width)
        _add_to_row(d_states, row, load(d_new_states, row, 0))
        update = normalized * gain + load(weights.shift, layer, 0)
        d_update = select_if_greater(update, zero, load(d_new_states, row, 0), zero)
        d_normalized = d_update * gain
        d_centered = d_normalized - _broadcast_mean(d_normalized, width)
        d_preactivation = (d_centered - normalized * _broadcast_mean(d_normalized * normalized, width)) * scale
        store(preactivations, row, 0, d_preactivation)
        d_gain += d_update * normalized
        d_shift += d_update
        d_bias += d_preactivation
    _add_to_row(d_weights.gain, layer, d_gain)
    _add_to_row(d_weights.shift, layer, d_shift)
    _add_to_row(d_weights.bias, layer, d_bias)


@jit_subroutine
def _differentiate_products(
    transposed: WeightArrays, layer: int, states: ndarray, messages: ndarray, d_preactivations: ndarray,
    d_states: ndarray, d_weights: WeightArrays,
) -> None:  # fmt: skip
    """Differentiate a tile's two matrix products. `messages` is replaced by its gradient."""
    _add_product(states, d_preactivations, d_weights.self_weight[layer], True)
    _add_product(messages, d_preactivations, d_weights.incoming[layer], True)
    _clear_rows(messages)
    _add_product(d_preactivations, transposed.self_weight[layer], d_states, False)
    _add_product(d_preactivations, transposed.incoming[layer], messages, False)


@jit_subroutine
def _differentiate_messages(
    edges: GroupedEdges, labels: ndarray, states: ndarray, d_messages: ndarray, d_states: ndarray, d_labels: ndarray
) -> None:
    for node in range(len(states)):
        d_message = load(d_messages, node, 0)
        for group in range(edges.group_offsets[node], edges.group_offsets[node + 1]):
            total = full_like(d_message, 0)
            d_total = d_message * load(labels, edges.label[group], 0)
            for edge in range(edges.edge_offsets[group], edges.edge_offsets[group + 1]):
                total += load(states, edges.neighbour[edge], 0)
                _add_to_row(d_states, edges.neighbour[edge], d_total)
            _add_to_row(d_labels, edges.label[group], d_message * total)


@jit_subroutine
def _clear_rows(vectors: ndarray) -> None:
    for row in range(len(vectors)):
        store(vectors, row, 0, full_like(load(vectors, 0, 0), 0))


@jit_subroutine
def _initialize_states(queries: PropagationQueries, query: int, states: ndarray) -> None:
    if not 0 <= queries.starts[query] < len(states):
        raise IndexError("starts must be node indices of the graph")
    _clear_rows(states)
    store(states, queries.starts[query], 0, load(queries.vectors, query, 0))


@jit_kernel
def _run_forward(
    query_indices: ndarray, edges: GroupedEdges, queries: PropagationQueries, weights: WeightArrays, out: ndarray
) -> None:
    """Fill the rows `query_indices` of `out` `[Q, N]`. Layers write to `out` and to a scratch array alternately."""
    node_count = out.shape[1]
    layer_count = len(weights.self_weight)
    scratch = np.empty((node_count, 1), out.dtype)
    tile_buffers = np.empty((2, TILE_SIZE, 1), out.dtype)
    for query in query_indices:
        states, new_states = (scratch, out[query]) if layer_count % 2 else (out[query], scratch)
        _initialize_states(queries, query, states)
        for layer in range(layer_count):
            for start in range(0, node_count, TILE_SIZE):
                messages = tile_buffers[0][: node_count - start]
                preactivations = tile_buffers[1][: node_count - start]
                _update_tile(edges, queries, query, weights, layer, start, states, messages, preactivations, new_states)
            states, new_states = new_states, states


@jit_kernel
def _run_backward(
    query_indices: ndarray, edges: GroupedEdges, queries: PropagationQueries, weights: WeightArrays,
    transposed: WeightArrays, d_out: ndarray, d_queries: PropagationQueries, d_weights: WeightArrays,
) -> None:  # fmt: skip
    """Recompute each query's layers, and add its gradients to `d_queries` and `d_weights`."""
    node_count = d_out.shape[1]
    layer_count = len(weights.self_weight)
    all_states = np.empty((layer_count + 1, node_count, 1), d_out.dtype)
    gradient_buffers = np.empty((2, node_count, 1), d_out.dtype)
    all_messages = np.empty((layer_count, node_count, 1), d_out.dtype)
    all_preactivations = np.empty((layer_count, node_count, 1), d_out.dtype)
    for query in query_indices:
        _initialize_states(queries, query, all_states[0])
        for layer in range(layer_count):
            for start in range(0, node_count, TILE_SIZE):
                messages = all_messages[layer][start : start + TILE_SIZE]
                preactivations = all_preactivations[layer][start : start + TILE_SIZE]
                states = all_states[layer]
                new_states = all_states[layer + 1]
                _update_tile(edges, queries, query, weights, layer, start, states, messages, preactivations, new_states)
        d_new_states = d_out[query]
        for layer in range(layer_count - 1, -1, -1):
            states = all_states[layer]
            d_states = gradient_buffers[layer % 2]
            _clear_rows(d_states)
            for start in range(0, node_count, TILE_SIZE):
                tile = slice(start, start + TILE_SIZE)
                messages = all_messages[layer][tile]
                preactivations = all_preactivations[layer][tile]
                _differentiate_update(weights, layer, preactivations, d_new_states[tile], d_states[tile], d_weights)
                _differentiate_products(
                    transposed, layer, states[tile], messages, preactivations, d_states[tile], d_weights
                )
            labels = queries.labels[query, layer]
            d_labels = d_queries.labels[query, layer]
            d_messages = all_messages[layer]
            _differentiate_messages(edges, labels, states, d_messages, d_states, d_labels)
            _add_to_row(d_queries.vectors, query, load(d_messages, queries.starts[query], 0))
            d_new_states = d_states
        _add_to_row(d_queries.vectors, query, load(d_new_states, queries.starts[query], 0))
