"""Knowledge graph embedding models, which have a vector for each entity and relation: ComplEx and RotatE.

A vector of `D` complex numbers is stored as `D` real parts followed by `D` imaginary parts.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from targi.errors import validate_integer, validate_number
from targi.graph.graph import Graph
from targi.kernels.constants import DISTANCE_EPSILON
from targi.kernels.dispatch import MAX_DENSE_GRADIENT_FLOATS
from targi.kernels.distances import compute_distances
from targi.models.base import TrainingScores
from targi.models.fitted import FittedModel, WeightIndices

MAX_GATHERED_FLOATS = 1 << 22  # bounds the memory of the candidate vectors that `score` looks up at once


class EncodedEntityTable(NamedTuple):
    """The result of `EmbeddingModel.encode`."""

    indices: WeightIndices
    entity_vectors: Tensor | None  # [1, N, 2D] in the graph's order; None in training, which looks up only some rows


class EmbeddingModel(FittedModel[WeightIndices, EncodedEntityTable]):
    """The base class of a model that embeds each query, and scores a candidate's embedding against the result.

    A subclass defines `fresh_rows`, `query` and `compare`.
    """

    entities: nn.Embedding

    @abstractmethod
    def query(self, head_vectors: Tensor, relation_rows: Tensor) -> Tensor:
        """Return the query vectors `[Q, 2D]`.

        Args:
            head_vectors: `[Q, 2D]`.
            relation_rows: `[Q]` twice each relation's row in `self.relations`, plus 1 for an inverse relation.
        """

    @abstractmethod
    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return the scores `[Q, K]`.

        Args:
            queries: `[Q, 2D]` the result of `query`.
            candidates: `[Q, K, 2D]`, or `[1, K, 2D]` if the queries share them.
        """

    def penalty(self, head_vectors: Tensor, relation_rows: Tensor, tail_vectors: Tensor) -> Tensor | float:
        """Return the scalar that is added to the loss of a batch of `Q` positive triples."""
        return 0.0

    def prepare(self, graph: Graph) -> WeightIndices:
        return self.get_weight_indices(graph)

    def encode(self, prepared: WeightIndices) -> EncodedEntityTable:
        return EncodedEntityTable(prepared, None if self.training else self.entities(prepared.entities)[None])

    def score_all(self, encoded: EncodedEntityTable, heads: Tensor, relations: Tensor) -> Tensor:
        entity_vectors = encoded.entity_vectors
        if entity_vectors is None:
            entity_vectors = self._look_up_entities(encoded.indices.entities)[None]
        return self.compare(self._look_up_queries(encoded, heads, relations), entity_vectors)

    def score(self, encoded: EncodedEntityTable, heads: Tensor, relations: Tensor, candidates: Tensor) -> Tensor:
        batch_size = max(1, MAX_GATHERED_FLOATS // (candidates.shape[1] * self.entities.embedding_dim))
        query_batches = self._look_up_queries(encoded, heads, relations).split(batch_size)
        row_batches = encoded.indices.entities[candidates].split(batch_size)
        batches = zip(query_batches, row_batches, strict=True)
        return torch.cat([self.compare(queries, self._look_up_entities(rows)) for queries, rows in batches])

    def compute_training_scores(
        self, encoded: EncodedEntityTable, heads: Tensor, relations: Tensor, tails: Tensor, negatives: Tensor | None
    ) -> TrainingScores:
        """Look up all of the step's entities at once, so that the backward pass builds one sparse gradient."""
        indices = encoded.indices
        if negatives is None:
            negatives = torch.arange(len(indices.entities), device=self.device)
        vectors = self._look_up_entities(indices.entities[torch.cat([heads, tails, negatives.flatten()])])
        head_vectors, tail_vectors, negative_vectors = vectors.split([len(heads), len(tails), negatives.numel()])
        relation_rows = indices.relations[relations]
        queries = self.query(head_vectors, relation_rows)
        return TrainingScores(
            self.compare(queries, tail_vectors[:, None]),
            self.compare(queries, negative_vectors.unflatten(0, (-1, negatives.shape[-1]))),
            self.penalty(head_vectors, relation_rows, tail_vectors),
        )

    def get_entity_vectors(self, encoded: EncodedEntityTable) -> Tensor:
        """Return the embeddings `[N, 2D]`. `encoded` must come from evaluation mode."""
        assert encoded.entity_vectors is not None
        return encoded.entity_vectors[0]

    def _look_up_queries(self, encoded: EncodedEntityTable, heads: Tensor, relations: Tensor) -> Tensor:
        head_vectors = self._look_up_entities(encoded.indices.entities[heads])
        return self.query(head_vectors, encoded.indices.relations[relations])

    def _look_up_entities(self, rows: Tensor) -> Tensor:
        """Return the vectors of `rows`, with a sparse gradient except for a small table on a GPU.

        Applying a sparse gradient synchronises the host with the GPU, which only a large table justifies.
        """
        vectors: Tensor
        if rows.is_cpu or self.entities.weight.numel() > MAX_DENSE_GRADIENT_FLOATS:
            vectors = self.entities(rows)
        else:
            vectors = self.entities.weight.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return vectors


class ComplEx(EmbeddingModel):
    """ComplEx (Trouillon et al., 2016), whose score is `Re(sum(h * r * conj(t)))`.

    It has reciprocal relations and N3 regularisation (Lacroix et al., 2018), and relation prediction as an auxiliary
    objective (Chen et al., 2021).

    Args:
        dim: The number of complex values in a vector.
        n3: The weight of the N3 norm. With `None` it is proportional to the number of entities, within `N3_RANGE`.
        relation_prediction: The weight of the auxiliary objective.
    """

    INITIAL_STD = 1e-3  # as in Lacroix et al.
    N3_RANGE = 0.012, 0.06  # the best on validation up to CoDEx-S's 2,034 entities, and on FB15k-237's 14,505
    MAX_N3_ENTITY_COUNT = 14_000

    def __init__(self, *, dim: int, n3: float | None, relation_prediction: float) -> None:
        super().__init__(entity_width=2 * validate_integer("model.dim", dim), relation_width=4 * dim)
        self._n3 = None if n3 is None else validate_number("model.n3", n3)
        self.relation_prediction = validate_number("model.relation_prediction", relation_prediction)

    @property
    def n3(self) -> float:
        """The weight of the N3 norm."""
        if self._n3 is not None:
            return self._n3
        min_weight, max_weight = self.N3_RANGE
        return min(max_weight, max(min_weight, max_weight * len(self.labels.entities) / self.MAX_N3_ENTITY_COUNT))

    @property
    def directed_relation_vectors(self) -> Tensor:
        """A view `[2R, 2D]` of the relation table, in which each relation is followed by its inverse."""
        return self.relations.weight.view(-1, self.entities.embedding_dim)

    def fresh_rows(self, table: nn.Embedding, count: int) -> Tensor:
        return torch.randn(count, table.embedding_dim) * self.INITIAL_STD

    def query(self, head_vectors: Tensor, relation_rows: Tensor) -> Tensor:
        real, imaginary = self.directed_relation_vectors.index_select(0, relation_rows).chunk(2, 1)
        return _multiply_complex(head_vectors, real, imaginary)

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return queries @ candidates[0].T if len(candidates) == 1 else (queries[:, None] * candidates).sum(2)

    def compute_query_vectors(self, encoded: EncodedEntityTable, heads: Tensor, relations: Tensor) -> Tensor:
        """Return the vectors `[Q, 2D]` whose inner products with `get_entity_vectors` are the scores."""
        return self._look_up_queries(encoded, heads, relations)

    def penalty(self, head_vectors: Tensor, relation_rows: Tensor, tail_vectors: Tensor) -> Tensor:
        entity_norms = _sum_cubed_moduli(head_vectors) + _sum_cubed_moduli(tail_vectors)
        norms = entity_norms + _sum_cubed_moduli(self.directed_relation_vectors)[relation_rows]
        if not self.relation_prediction:
            return self.n3 * norms.mean()
        real, imaginary = head_vectors.chunk(2, 1)
        relation_scores = _multiply_complex(tail_vectors, real, -imaginary) @ self.directed_relation_vectors.T
        n3_penalty = self.n3 * norms.mean()
        return n3_penalty + self.relation_prediction * functional.cross_entropy(relation_scores, relation_rows)


class RotatE(EmbeddingModel):
    """RotatE (Sun et al., 2019), whose score is `margin - sum(|h * r - t|)`, where each value of `r` has modulus 1.

    An inverse relation rotates by the negated angles. Weights are initialised in `[-1, 1]` and scaled when they are
    used, so that one learning rate suits any `dim`.

    Args:
        dim: The number of complex values in a vector.
        margin: The paper's gamma.
    """

    def __init__(self, *, dim: int, margin: float) -> None:
        super().__init__(entity_width=2 * validate_integer("model.dim", dim), relation_width=dim)
        self.margin = validate_number("model.margin", margin, exclusive=True)
        self.distance_scale = self.margin / dim  # initial vectors then lie about one margin apart

    def fresh_rows(self, table: nn.Embedding, count: int) -> Tensor:
        return 2 * torch.rand(count, table.embedding_dim) - 1

    def query(self, head_vectors: Tensor, relation_rows: Tensor) -> Tensor:
        directions = 1 - 2 * (relation_rows[:, None] % 2)
        angles = self.relations(relation_rows // 2) * (math.pi * directions)
        return _multiply_complex(head_vectors, angles.cos(), angles.sin())

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return compute_distances(queries, candidates).mul(-self.distance_scale).add_(self.margin)


def _multiply_complex(left: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
    """Return the elementwise product `[Q, 2D]` of `left` `[Q, 2D]` and `real + i * imaginary` `[Q, D]`."""
    left_real, left_imaginary = left.chunk(2, 1)
    return torch.cat([left_real * real - left_imaginary * imaginary, left_real * imaginary + left_imaginary * real], 1)


def _sum_cubed_moduli(vectors: Tensor) -> Tensor:
    """Return `sum(|x| ** 3)` `[V]` over the complex values `x` of each of the `vectors` `[V, 2D]`."""
    squared_moduli: Tensor = (vectors * vectors).unflatten(1, (2, -1)).sum(1) + DISTANCE_EPSILON
    return (squared_moduli * squared_moduli.sqrt()).sum(1)
