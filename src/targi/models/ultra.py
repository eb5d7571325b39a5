"""ULTRA: Towards Foundation Models for Knowledge Graph Reasoning (Galkin et al., ICLR 2024)."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from targi.graph.graph import Graph
from targi.graph.statistics.topology import build_relation_graphs, validate_patterns
from targi.kernels.propagation import PropagationGraph
from targi.models.paths import BellmanFordNetwork, PathModel, draw_uniform_weights


class Ultra(PathModel[PropagationGraph]):
    """An NBFNet whose relation vectors come from a second NBFNet on the relation graph. It runs on any graph.

    Args:
        width: The width `D` of all vectors.
        layers: The number of layers in each of the two networks.
        patterns: The topological patterns that label the relation graph's edges; see `build_relation_graphs`.
    """

    def __init__(self, *, width: int, layers: int, patterns: Sequence[str]) -> None:
        super().__init__()
        self.create_layers(width, layers)
        self.patterns = validate_patterns(patterns)
        self.relation_network = BellmanFordNetwork(width, layers)
        self.pattern_vectors = nn.Parameter(torch.randn(layers, len(patterns), width))
        # Each entity layer projects the relation states through a two-layer MLP.
        self.projection = nn.Parameter(draw_uniform_weights(width, 2, layers, width, width))
        self.projection_bias = nn.Parameter(draw_uniform_weights(width, 2, layers, 1, width))

    def prepare_relations(self, graph: Graph) -> PropagationGraph:
        """Return the graph whose nodes are the directed relations and whose edge labels are the patterns."""
        matrices_by_pattern = build_relation_graphs(graph)
        stacked = sparse.hstack([matrices_by_pattern[pattern] for pattern in self.patterns])  # [2R, patterns * 2R]
        entries = sparse.csr_array(stacked).sorted_indices().tocoo()
        pattern_indices, neighbours = np.divmod(entries.col, graph.num_directed_relations)
        edges = np.column_stack([entries.row, pattern_indices, neighbours])
        return PropagationGraph.from_edges(edges, graph.num_directed_relations, len(self.patterns), self.device)

    def encode_relations(self, prepared_relations: PropagationGraph, query_relations: Tensor) -> tuple[Tensor, Tensor]:
        query_count = len(query_relations)
        # A head query also starts from the forward relation, because the released weights were trained that way.
        starts = query_relations % (prepared_relations.node_count // 2)
        initial_vectors = self.dummy_buffer.new_ones(query_count, self.width)
        pattern_vectors = self.pattern_vectors.expand(query_count, -1, -1, -1)
        states = self.relation_network(starts, initial_vectors, pattern_vectors, prepared_relations)  # [Q, 2R, D]

        hidden_weight, output_weight = self.projection
        hidden_bias, output_bias = self.projection_bias
        layer_inputs = states.flatten(0, 1).expand(self.layer_count, -1, -1)  # [layers, Q * 2R, D]
        hidden = torch.baddbmm(hidden_bias, layer_inputs, hidden_weight).relu_()
        projected = torch.baddbmm(output_bias, hidden, output_weight)
        label_vectors = projected.unflatten(1, (query_count, -1)).transpose(0, 1)
        query_vectors = states[torch.arange(query_count, device=self.device), query_relations]
        return query_vectors, label_vectors
