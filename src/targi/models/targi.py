"""TARGI (Ding et al., AAAI 2025).

The paper is "Towards Global-Topological Relation Graph for Inductive Knowledge Graph Completion".
"""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from targi.errors import validate_choice
from targi.graph.graph import Graph
from targi.graph.statistics.topology import build_relation_graphs, validate_patterns
from targi.kernels.attention import AttentionGraph, compute_attention
from targi.models.encoder import (
    AttentionEncoder,
    EncoderOptions,
    apply_activation,
    create_attention_vector,
    create_linear,
)


class PatternAttentionLayer(nn.Module):
    """Attention between relations within each of `P` topological patterns (equations 1 to 4), plus a residual.

    All patterns run as one graph, in which node `relation * P + pattern` is a relation within a pattern.
    """

    def __init__(self, input_width: int, width: int, head_count: int, pattern_count: int, aggregation: str) -> None:
        super().__init__()
        self.head_count = head_count
        self.aggregation = aggregation
        self.nodes = create_linear(input_width, width, block_count=3 * pattern_count)  # query, key and value
        self.vector = create_attention_vector(width, head_count)
        self.residual = create_linear(input_width, width)
        self.importance = nn.Parameter(torch.zeros(pattern_count), requires_grad=aggregation == "learned")  # logits

    def compute_pattern_weights(self) -> Tensor:
        """Return the weights `[P]` of the patterns, which are beta in equation 4."""
        return torch.ones_like(self.importance) if self.aggregation == "sum" else self.importance.softmax(0)

    def forward(self, relations: Tensor, graph: AttentionGraph) -> Tensor:
        """Map `relations` `[2R, input_width]` to `[2R, width]`."""
        width = self.vector.shape[1]
        zero_labels = relations.new_zeros(1, 2 * width)
        zero_bias = relations.new_zeros(1, self.head_count)
        nodes = self.nodes(relations).view(-1, 3 * width)  # [2R * P, 3 * width]
        messages = compute_attention(nodes, zero_labels, self.vector, zero_bias, graph)
        pattern_messages = apply_activation(messages).view(len(relations), -1, width)  # [2R, P, width]
        aggregated = (pattern_messages * self.compute_pattern_weights()[:, None]).sum(1)
        residual: Tensor = self.residual(relations)
        return aggregated + residual


class Targi(AttentionEncoder):
    """An encoder in which relations attend to each other over one graph for each topological pattern.

    Args:
        patterns: A subset of the six patterns that `build_relation_graphs` defines.
        aggregation: How the patterns are combined: by `learned` softmax weights (equation 4), their `mean`, their
            `sum`, or `merged` into one graph before attention.
        options: The arguments of `AttentionEncoder`.
    """

    def __init__(self, *, patterns: Sequence[str], aggregation: str, **options: Unpack[EncoderOptions]) -> None:
        super().__init__(**options)
        self.patterns = validate_patterns(patterns)
        validate_choice("model.aggregation", aggregation, ("learned", "mean", "sum", "merged"))
        self.merges_patterns = aggregation == "merged"
        pattern_count = 1 if self.merges_patterns else len(patterns)
        self.relation_layers.extend(
            PatternAttentionLayer(input_width, width, self.head_count, pattern_count, aggregation)
            for input_width, width in self.relation_layer_widths
        )

    def build_relation_graph(self, graph: Graph) -> AttentionGraph:
        matrices_by_pattern = build_relation_graphs(graph)
        matrices = [matrices_by_pattern[pattern] for pattern in self.patterns]
        if self.merges_patterns:
            matrices = [sum(matrices[1:], matrices[0])]
        stacked = sparse.vstack(matrices).tocoo()  # [P * 2R, 2R]
        pattern_indices, target_relations = np.divmod(stacked.row, graph.num_directed_relations)
        source_relations = stacked.col
        is_off_diagonal = target_relations != source_relations  # `compute_attention` adds every self-loop
        targets = (target_relations * len(matrices) + pattern_indices)[is_off_diagonal]
        sources = (source_relations * len(matrices) + pattern_indices)[is_off_diagonal]
        return AttentionGraph.from_edges(targets, sources, np.zeros_like(sources), stacked.shape[0], self.device)

    def diagnostics(self) -> dict[str, float]:
        """Return each relation layer's weight for each pattern."""
        if self.merges_patterns:
            return {}
        layers = [layer for layer in self.relation_layers if isinstance(layer, PatternAttentionLayer)]
        return {
            f"pattern/{depth}/{pattern}": weight
            for depth, layer in enumerate(layers, 1)
            for pattern, weight in zip(self.patterns, layer.compute_pattern_weights().tolist(), strict=True)
        }
