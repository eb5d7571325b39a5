"""What NBFNet and ULTRA share: message passing from the query's head, and an MLP that scores each entity's state."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from targi.errors import validate_integer
from targi.graph.graph import Graph
from targi.kernels.dispatch import get_buffer_floats
from targi.kernels.propagation import PropagationGraph, propagate_states
from targi.kernels.propagation_cpu import PropagationWeights
from targi.models.base import Model

MAX_CPU_BATCH_FLOATS = 1 << 21  # keeps the states of a batch of queries within the last-level cache
UNIT_COST_MULTIPLICATIONS = 1e8  # a query with this many takes one core about 2 ms, and has a relative cost of 1


class PreparedPathGraph[RelationsT](NamedTuple):
    """The result of `PathModel.prepare`."""

    entity_graph: PropagationGraph
    relations: RelationsT  # the result of `prepare_relations`


def draw_uniform_weights(fan_in: int, *shape: int) -> Tensor:
    """Return a tensor of `shape` with the initial distribution of an `nn.Linear` that has `fan_in` inputs."""
    bound: float = fan_in**-0.5
    return (2 * torch.rand(shape) - 1) * bound


class BellmanFordNetwork(nn.Module):
    """The generalised Bellman-Ford iteration of NBFNet: a module that holds the `PropagationWeights`."""

    def __init__(self, width: int, layer_count: int) -> None:
        super().__init__()
        self.self_weight = nn.Parameter(draw_uniform_weights(2 * width, layer_count, width, width))
        self.incoming = nn.Parameter(draw_uniform_weights(2 * width, layer_count, width, width))
        self.bias = nn.Parameter(draw_uniform_weights(2 * width, layer_count, width))
        self.gain = nn.Parameter(torch.ones(layer_count, width))
        self.shift = nn.Parameter(torch.zeros(layer_count, width))

    def forward(self, starts: Tensor, query_vectors: Tensor, label_vectors: Tensor, graph: PropagationGraph) -> Tensor:
        """Return the final states `[Q, N, D]`. `propagate_states` describes the arguments."""
        weights: PropagationWeights[Tensor] = PropagationWeights(
            self.self_weight, self.incoming, self.bias, self.gain, self.shift
        )
        return propagate_states(starts, query_vectors, label_vectors, weights, graph)


class PathModel[RelationsT](Model[PreparedPathGraph[RelationsT], PreparedPathGraph[RelationsT]]):
    """The base class of a model that scores an entity by the paths to it from the query's head.

    A subclass calls `create_layers` in its constructor, and defines `prepare_relations` and `encode_relations`.
    """

    def create_layers(self, width: int, layer_count: int) -> None:
        """Create the entity-level network, and the two layers of the scoring MLP."""
        self.width = validate_integer("model.width", width)
        self.layer_count = validate_integer("model.layers", layer_count)
        self.entity_network = BellmanFordNetwork(width, layer_count)
        self.hidden = nn.Linear(2 * width, 2 * width)  # reads an entity's state and the query's vector
        self.out = nn.Linear(2 * width, 1)

    @abstractmethod
    def prepare_relations(self, graph: Graph) -> RelationsT:
        """Return what `encode_relations` needs of `graph`."""

    @abstractmethod
    def encode_relations(self, prepared_relations: RelationsT, query_relations: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the relation vectors, conditioned on each query's relation.

        Args:
            prepared_relations: The result of `prepare_relations`.
            query_relations: `[Q]` directed relation indices.

        Returns:
            The query vectors `[Q, D]`, and each layer's vectors `[Q, layers, 2R, D]` for the edge labels.
        """

    def prepare(self, graph: Graph) -> PreparedPathGraph[RelationsT]:
        relations = self.prepare_relations(graph)
        edges = graph.decode_keys(graph.edge_keys)
        entity_graph = PropagationGraph.from_edges(edges, graph.num_entities, graph.num_directed_relations, self.device)
        return PreparedPathGraph(entity_graph, relations)

    def estimate_query_cost(self, graph: Graph) -> float:
        layer_multiplications = 2 * self.width * (self.width * graph.num_entities + len(graph.facts))
        return max(1.0, self.layer_count * layer_multiplications / UNIT_COST_MULTIPLICATIONS)

    def score_all(self, encoded: PreparedPathGraph[RelationsT], heads: Tensor, relations: Tensor) -> Tensor:
        """Score duplicate queries once, and encode duplicate relations once in each batch."""
        graph = encoded.entity_graph
        if self.training and not heads.is_cpu:  # `unique` would synchronise with the device
            return self._score_queries(graph, heads, *self.encode_relations(encoded.relations, relations))
        entity_count = graph.node_count
        query_keys, query_indices = (relations * entity_count + heads).unique(return_inverse=True)
        scores = []
        for batch_keys in query_keys.split(self._choose_batch_size(graph)):
            batch_relations, relation_indices = (batch_keys // entity_count).unique_consecutive(return_inverse=True)
            query_vectors, label_vectors = self.encode_relations(encoded.relations, batch_relations)
            query_vectors = query_vectors.index_select(0, relation_indices)
            label_vectors = label_vectors.index_select(0, relation_indices)
            scores.append(self._score_queries(graph, batch_keys % entity_count, query_vectors, label_vectors))
        return torch.cat(scores)[query_indices]

    def _choose_batch_size(self, graph: PropagationGraph) -> int:
        query_floats = max(graph.buffer_rows, self.layer_count * graph.label_count) * self.width
        if self.device.type == "cuda":
            return max(1, get_buffer_floats(self.device) // query_floats)
        thread_count = torch.get_num_threads()
        return thread_count * max(1, MAX_CPU_BATCH_FLOATS // (query_floats * thread_count))

    def _score_queries(
        self, graph: PropagationGraph, heads: Tensor, query_vectors: Tensor, label_vectors: Tensor
    ) -> Tensor:
        states = self.entity_network(heads, query_vectors, label_vectors, graph)  # [Q, N, D]
        # The query's half of the hidden layer is the same for every entity, so it is computed once, as a bias.
        state_weight, query_weight = self.hidden.weight.T.chunk(2)
        query_bias = torch.addmm(self.hidden.bias, query_vectors, query_weight)
        if states.is_contiguous():
            return self._score_states(states, state_weight, query_bias[:, None])
        return self._score_states(states.transpose(0, 1), state_weight, query_bias).T  # memory order avoids a copy

    def _score_states(self, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        scores: Tensor = self.out((states @ weight).add_(bias).relu_())
        return scores[:, :, 0]
