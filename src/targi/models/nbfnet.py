"""NBFNet: Neural Bellman-Ford Networks (Zhu et al., NeurIPS 2021), with DistMult messages and sum aggregation."""

import torch
from torch import Tensor, nn

from targi.errors import validate_integer
from targi.graph.graph import Graph
from targi.models.fitted import FittedModel
from targi.models.paths import PathModel, PreparedPathGraph, draw_uniform_weights


class NBFNet(PathModel[Tensor], FittedModel[PreparedPathGraph[Tensor], PreparedPathGraph[Tensor]]):
    """A path model with weights for each relation. It runs on new entities, but not on new relations.

    A directed relation's weights are its query vector `[D]` followed by an affine map `[D + 1, D]` for each layer,
    whose last row is the bias. That map takes any query's vector to the relation's vector as an edge label.

    Args:
        width: The width `D` of all vectors.
        layers: The number of layers, which is the maximum length of a path.
    """

    def __init__(self, *, width: int, layers: int) -> None:
        validate_integer("model.width", width)
        validate_integer("model.layers", layers)
        weights_per_direction = width * (1 + layers * (width + 1))
        super().__init__(entity_width=0, relation_width=2 * weights_per_direction)
        self.create_layers(width, layers)

    def fresh_rows(self, table: nn.Embedding, count: int) -> Tensor:
        weights = draw_uniform_weights(self.width, count, 2, table.embedding_dim // 2)
        weights[:, :, : self.width].normal_()  # the query vectors
        return weights.flatten(1)

    def prepare_relations(self, graph: Graph) -> Tensor:
        """Return the row `[2R]` of each directed relation's weights."""
        return self.get_weight_indices(graph).relations

    def encode_relations(self, prepared_relations: Tensor, query_relations: Tensor) -> tuple[Tensor, Tensor]:
        directed_weights = self.relations.weight.view(2 * len(self.relations.weight), -1, self.width)
        query_vectors = directed_weights[prepared_relations[query_relations], 0]
        affine_maps = directed_weights[:, 1:].unflatten(1, (self.layer_count, self.width + 1))
        homogeneous_queries = torch.cat([query_vectors, query_vectors.new_ones(len(query_vectors), 1)], 1)
        label_vectors = torch.einsum("gi,rlio->glro", homogeneous_queries, affine_maps)
        return query_vectors, label_vectors.index_select(2, prepared_relations)
