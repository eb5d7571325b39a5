"""Relational message passing from one node: the one operator behind NBFNet and both halves of ULTRA.

It is the generalised Bellman-Ford iteration of Zhu et al. (2021, equation 3), with DistMult messages and a sum.
Each query has a state at every node: initially the query's vector at its start node, and zero elsewhere. In a layer:

    message[i] = sum over the edges (i, label, j) of labels[label] * state[j], plus the initial state[i]
    state[i] += relu(layer_norm(state[i] @ self_weight + message[i] @ incoming + bias) * gain + shift)
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from targi.kernels.constants import NORM_EPSILON
from targi.kernels.dispatch import Backend, promote_half, select_backend
from targi.kernels.propagation_cpu import GroupedEdges, NumbaPropagation, PropagationWeights
from targi.kernels.segments import Segments
from targi.kernels.verification import run_verified

REFERENCE_BLOCK_FLOATS = 1 << 24  # of messages that the reference holds at once, unless the states are larger


class SortedEdges(NamedTuple):
    """The edges in the three orders that the Triton kernel reduces them in. Each sorts by label within a row."""

    by_node: Segments  # gathers (neighbour, label)
    by_neighbour: Segments  # gathers (node, label)
    by_label: Segments  # gathers (node, neighbour)

    @classmethod
    def from_edges(cls, edges: Tensor, node_count: int, label_count: int) -> Self:
        """Sort `edges` `[E, 3]`, whose columns are (node, label, neighbour)."""
        node, label, neighbour = edges[edges[:, 1].argsort(stable=True)].T
        return cls(
            Segments.from_edges(node, neighbour, label, node_count),
            Segments.from_edges(neighbour, node, label, node_count),
            Segments.from_edges(label, node, neighbour, label_count),
        )


class PropagationGraph(NamedTuple):
    """The graph that `propagate_states` runs on."""

    node_count: int
    label_count: int
    edges: GroupedEdges | SortedEdges

    @classmethod
    def from_edges(cls, edges: np.ndarray, node_count: int, label_count: int, device: torch.device) -> Self:
        """Index `edges` `[E, 3]` on `device`. The columns are (node, label, neighbour), sorted by the first two."""
        if select_backend(device) is Backend.NUMBA:
            return cls(node_count, label_count, GroupedEdges.from_edges(edges, node_count))
        return cls(
            node_count,
            label_count,
            SortedEdges.from_edges(torch.as_tensor(edges, device=device), node_count, label_count),
        )

    @property
    def buffer_rows(self) -> int:
        """The largest number of vectors that one query takes in any buffer of the forward pass."""
        return (
            self.node_count
            if isinstance(self.edges, GroupedEdges)
            else max(self.node_count, self.edges.by_node.slot_count)
        )

    def list_edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each edge's node, neighbour and label."""
        return (self.edges if isinstance(self.edges, GroupedEdges) else self.edges.by_node).list_edges()


def propagate_states(
    starts: Tensor, vectors: Tensor, labels: Tensor, layers: PropagationWeights[Tensor], graph: PropagationGraph
) -> Tensor:
    """Run every layer for a batch of queries, with the fastest implementation for the inputs' device.

    Args:
        starts: `[Q]` the node at which each query starts.
        vectors: `[Q, D]` each query's vector.
        labels: `[Q, layers, L, D]` each query's vectors for the edge labels.
        layers: The weights of all layers.
        graph: The graph.

    Returns:
        `[Q, N, D]` the last states, which need not be contiguous.
    """
    vectors, labels = promote_half(vectors, labels)
    match select_backend(vectors.device, vectors.dtype):
        case Backend.NUMBA:
            states: Tensor = NumbaPropagation.apply(graph.edges, starts, vectors, labels, *layers)
            return states
        case Backend.TRITON:

            def bind_graph(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
                def call_operator(vectors: Tensor, labels: Tensor, *weights: Tensor) -> Tensor:
                    return operator(starts, vectors, labels, PropagationWeights(*weights), graph)

                return call_operator

            operators = bind_graph(_propagate_triton), bind_graph(propagate_states_reference)
            return run_verified(("propagation", vectors.shape[1]), *operators, [vectors, labels, *layers])
        case Backend.REFERENCE:
            return propagate_states_reference(starts, vectors, labels, layers, graph)


def _propagate_triton(
    starts: Tensor, vectors: Tensor, labels: Tensor, layers: PropagationWeights[Tensor], graph: PropagationGraph
) -> Tensor:
    from targi.kernels.messages_triton import TritonMessages
    from targi.kernels.update_triton import MAX_WIDTH, TritonUpdate

    def sum_messages(states: Tensor, layer_labels: Tensor) -> Tensor:
        messages: Tensor = TritonMessages.apply(states, layer_labels, graph.edges)
        return messages

    update_states = TritonUpdate.apply if vectors.shape[1] <= MAX_WIDTH else _update_states
    return _run_layers(starts, vectors, labels, layers, graph.node_count, sum_messages, update_states)


def propagate_states_reference(
    starts: Tensor, vectors: Tensor, labels: Tensor, layers: PropagationWeights[Tensor], graph: PropagationGraph
) -> Tensor:
    """The reference implementation of `propagate_states`, in plain torch. It processes the edges in blocks."""
    blocks = torch.stack(graph.list_edges()).split(max(graph.node_count, REFERENCE_BLOCK_FLOATS // vectors.numel()), 1)

    def sum_messages(states: Tensor, layer_labels: Tensor) -> Tensor:
        inputs = states.view(graph.node_count, -1), layer_labels.view(graph.label_count, -1)
        sum_block = partial(checkpoint, _sum_messages, *inputs, use_reentrant=False, preserve_rng_state=False)
        return cast(Tensor, sum(sum_block(block).view_as(states) for block in blocks))  # there is at least one block

    return _run_layers(starts, vectors, labels, layers, graph.node_count, sum_messages, _update_states)


def _run_layers(
    starts: Tensor, vectors: Tensor, labels: Tensor, layers: PropagationWeights[Tensor], node_count: int,
    sum_messages: Callable[[Tensor, Tensor], Tensor], update_states: Callable[..., Tensor],
) -> Tensor:  # fmt: skip
    """States are `[N * Q, D]` and a layer's labels `[L * Q, D]`, both with the query as the minor index."""
    query_count, width = vectors.shape
    start_rows = starts * query_count + torch.arange(query_count, device=starts.device)
    states = vectors.new_zeros(node_count * query_count, width).index_add_(0, start_rows, vectors)
    labels = labels.permute(1, 2, 0, 3).contiguous().flatten(1, 2)
    for layer_labels, *weights in zip(labels, *layers, strict=True):
        messages = sum_messages(states, layer_labels).index_add_(0, start_rows, vectors)
        states = update_states(states, messages, *weights)
    return states.view(node_count, query_count, width).transpose(0, 1)


def _sum_messages(states: Tensor, labels: Tensor, edges: Tensor) -> Tensor:
    node, neighbour, label = edges
    messages = states.index_select(0, neighbour) * labels.index_select(0, label)
    return torch.zeros_like(states).index_add(0, node, messages)


def _update_states(
    states: Tensor, messages: Tensor, self_weight: Tensor, incoming: Tensor, bias: Tensor, gain: Tensor, shift: Tensor
) -> Tensor:
    preactivation = states @ self_weight + messages @ incoming + bias
    return states + functional.layer_norm(preactivation, gain.shape, gain, shift, NORM_EPSILON).relu()
