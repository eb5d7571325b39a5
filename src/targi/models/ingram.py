"""InGram: Inductive Knowledge Graph Embedding via Relation Graphs (Lee, Chung and Whang, ICML 2023)."""

from typing import Unpack

import numpy as np
import torch
from torch import Tensor, nn

from targi.errors import validate_integer
from targi.graph.graph import Graph
from targi.graph.statistics.affinity import compute_affinity
from targi.kernels.attention import AttentionGraph, compute_attention
from targi.models.encoder import (
    AttentionEncoder,
    EncoderOptions,
    apply_activation,
    create_attention_vector,
    create_linear,
)


class AffinityAttentionLayer(nn.Module):
    """Attention between relations, in which the bin of an edge's affinity adds a learned bias to its logit."""

    def __init__(self, input_width: int, width: int, head_count: int, bin_count: int) -> None:
        super().__init__()
        self.nodes = create_linear(input_width, width, block_count=3)  # query, key and value
        self.vector = create_attention_vector(width, head_count)
        self.residual = create_linear(input_width, width)
        self.bin_bias = nn.Parameter(torch.zeros(bin_count, head_count))

    def forward(self, relations: Tensor, graph: AttentionGraph) -> Tensor:
        """Map `relations` `[2R, input_width]` to `[2R, width]`. The edge labels of `graph` are the bins."""
        zero_labels = relations.new_zeros(len(self.bin_bias), 2 * self.vector.shape[1])
        messages = compute_attention(self.nodes(relations), zero_labels, self.vector, self.bin_bias, graph)
        return apply_activation(messages + self.residual(relations))


class InGram(AttentionEncoder):
    """An encoder in which relations attend to each other over one graph, weighted by their affinity.

    Args:
        bins: The number of quantile bins into which the relation graph's edges are divided by affinity.
        options: The arguments of `AttentionEncoder`.
    """

    def __init__(self, *, bins: int, **options: Unpack[EncoderOptions]) -> None:
        super().__init__(**options)
        self.bin_count = validate_integer("model.bins", bins)
        self.relation_layers.extend(
            AffinityAttentionLayer(input_width, width, self.head_count, bins)
            for input_width, width in self.relation_layer_widths
        )

    def build_relation_graph(self, graph: Graph) -> AttentionGraph:
        affinity = compute_affinity(graph).tocoo()
        is_off_diagonal = affinity.row != affinity.col  # `compute_attention` adds every self-loop
        targets = affinity.row[is_off_diagonal]
        sources = affinity.col[is_off_diagonal]
        negated_affinities = -affinity.data[is_off_diagonal].astype(np.float32)
        ranks = np.searchsorted(np.sort(negated_affinities), negated_affinities)  # ties have the same rank
        bins = ranks * self.bin_count // max(1, len(ranks))
        return AttentionGraph.from_edges(targets, sources, bins, graph.num_directed_relations, self.device)
