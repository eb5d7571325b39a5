"""An adapter that makes any `Model` a source.

A model that is fitted to a graph runs on the subgraph whose labels it has weights for, and abstains elsewhere.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from targi.arrays import find_label_indices
from targi.ensemble.id_matching import MIN_SHARED_FRACTION, is_predictive
from targi.ensemble.sources.base import (
    CandidateProposal,
    CandidateSource,
    PreparedSource,
    SourceConfig,
    create_empty_proposals,
    scatter_to_padded_rows,
)
from targi.ensemble.sources.nearest_neighbors import InnerProductIndex
from targi.ensemble.sources.similar_entities import explain_by_similarity
from targi.evaluation.dense import DenseScorer
from targi.graph.explanation import EMPTY_EXPLANATION, Explanation
from targi.graph.graph import Graph
from targi.kernels.jit import jit_kernel
from targi.kernels.primitives import dot_rows
from targi.kernels.topk import PADDING
from targi.models.base import Model
from targi.models.protocols import FittedToGraph, SupportsEntityVectors, SupportsInnerProductSearch
from targi.serialization.models import ConstructorOptions, get_class_path

PROPOSAL_COUNT = 24
MAX_SKIPPED_ANSWERS = 256  # a trained model ranks known answers first, so the search retrieves up to this many more
MIN_LOG_PROBABILITY = -12.0  # the feature is clipped here, since lower values carry no further information


class ModelSource(CandidateSource):
    """Proposes a model's top answers, and derives features from its scores.

    Args:
        model: The model.
        options: The keyword arguments that constructed `model`.
    """

    columns = ("has_weights", "score", "log_probability", "probability", "best_score")
    may_abstain = True

    def __init__(self, model: Model, options: ConstructorOptions) -> None:
        super().__init__()
        self.model = model
        self.options = options

    def prepare(self, graph: Graph) -> PreparedModelSource:
        return PreparedModelSource(self.model, graph)

    @property
    def has_entity_embeddings(self) -> bool:
        return isinstance(self.model, FittedToGraph) and bool(self.model.labels.entities)

    def recognizes_entities(self, graph: Graph) -> bool:
        """Return whether the facts of `graph` confirm that its ids denote the entities of the model's embeddings."""
        assert isinstance(self.model, FittedToGraph)
        subgraph = _extract_supported_subgraph(self.model, graph)
        if not len(subgraph.facts):
            return False
        is_memorised = self.model.is_memorised(subgraph, subgraph.facts)
        if is_memorised.mean() >= MIN_SHARED_FRACTION:
            return True
        return is_predictive(DenseScorer(self.model, subgraph), subgraph.facts[~is_memorised], self.model.is_memorised)

    def get_config(self) -> SourceConfig:
        return {"class": get_class_path(self.model), "options": self.options}

    def get_fitted_models(self) -> list[FittedToGraph]:
        return [module for module in self.model.modules() if isinstance(module, FittedToGraph)]

    def estimate_query_cost(self, graph: Graph) -> float:
        return self.model.estimate_query_cost(graph)


class PreparedModelSource(PreparedSource):
    """A model that has encoded its subgraph, with the index maps between that subgraph and the full graph."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.graph = graph
        subgraph = _extract_supported_subgraph(model, graph)
        # The two entity maps end in an extra element, so that they map the index PADDING (-1) to itself.
        self.to_subgraph_entity = np.append(find_label_indices(graph.entities, subgraph.entities.tolist()), PADDING)
        self.to_graph_entity = np.append(find_label_indices(subgraph.entities, graph.entities.tolist()), PADDING)
        relations = find_label_indices(graph.relations, subgraph.relations.tolist())
        inverse_relations = np.where(relations < 0, PADDING, relations + subgraph.num_relations)
        self.to_subgraph_relation = np.append(relations, inverse_relations)

        self.entity_vectors: ndarray | None = None
        self.retriever: _ExhaustiveRetriever | _InnerProductRetriever | None = None
        if len(subgraph.facts):
            scorer = DenseScorer(model, subgraph)
            self.retriever = _ExhaustiveRetriever(scorer)
            if isinstance(model, SupportsEntityVectors):
                self.entity_vectors = model.get_entity_vectors(scorer.encoded).cpu().numpy()
                if isinstance(model, SupportsInnerProductSearch):
                    self.retriever = _InnerProductRetriever(model, scorer, self.entity_vectors)

    def propose_candidates(self, queries: ndarray) -> CandidateProposal:
        heads = self.to_subgraph_entity[queries[:, 0]]
        subgraph_queries = np.column_stack([heads, self.to_subgraph_relation[queries[:, 1]]])
        is_supported = (subgraph_queries >= 0).all(axis=1)
        if self.retriever is None or not is_supported.any():
            return CandidateProposal(create_empty_proposals(len(queries)), _create_zero_features)
        retrieval = self.retriever.retrieve_answers(subgraph_queries[is_supported])
        entities = np.full((len(queries), PROPOSAL_COUNT), PADDING)
        entities[is_supported] = self.to_graph_entity[retrieval.entities]

        def compute_features(candidates: ndarray) -> ndarray:
            subgraph_candidates = self.to_subgraph_entity[candidates[is_supported]]
            scores = retrieval.score_candidates(subgraph_candidates.clip(0))
            features = _create_zero_features(candidates)
            features[is_supported] = _compute_score_features(scores, subgraph_candidates >= 0)
            return features

        return CandidateProposal(entities, compute_features)

    def explain_triple(self, head: int, relation: int, tail: int) -> Explanation:
        entity_vectors = self.entity_vectors
        if entity_vectors is None:
            return EMPTY_EXPLANATION

        def get_vectors(entities: ndarray) -> ndarray:
            """An entity outside the subgraph has the zero vector."""
            indices = self.to_subgraph_entity[entities]
            vectors: ndarray = entity_vectors[indices] * (indices >= 0)[:, None]
            return vectors

        return explain_by_similarity(self.graph, get_vectors, "has facts like those of", head, relation, tail)


class AbstainingModelSource(PreparedSource):
    """Replaces a `PreparedModelSource` on a graph to which the model's embeddings do not apply."""

    def propose_candidates(self, queries: ndarray) -> CandidateProposal:
        return CandidateProposal(create_empty_proposals(len(queries)), _create_zero_features)

    def explain_triple(self, head: int, relation: int, tail: int) -> Explanation:
        return EMPTY_EXPLANATION


class _Retrieval(NamedTuple):
    """A retriever's result for `Q` queries, in the subgraph's numbering."""

    entities: ndarray  # [Q, PROPOSAL_COUNT] the top new answers, padded with PADDING
    score_candidates: Callable[[ndarray], ndarray]  # maps candidates [Q, C] to scores [Q, C]


class _ExhaustiveRetriever:
    """Finds the top answers by scoring every entity."""

    def __init__(self, scorer: DenseScorer) -> None:
        self.scorer = scorer

    @torch.no_grad()
    def retrieve_answers(self, queries: ndarray) -> _Retrieval:
        scorer = self.scorer
        answers = scorer.find_top_answers(queries, PROPOSAL_COUNT)
        entities = scatter_to_padded_rows(answers.query_index, answers.entity, (len(queries), PROPOSAL_COUNT))

        @torch.no_grad()
        def score_candidates(candidates: ndarray) -> ndarray:
            heads, relations = scorer.to_tensor(queries.T)
            return scorer.model.score(scorer.encoded, heads, relations, scorer.to_tensor(candidates)).cpu().numpy()

        return _Retrieval(entities, score_candidates)


class _InnerProductRetriever:
    """Finds the top answers by maximum inner product search."""

    def __init__(self, model: SupportsInnerProductSearch, scorer: DenseScorer, entity_vectors: ndarray) -> None:
        self.model = model
        self.scorer = scorer
        self.index = InnerProductIndex(entity_vectors)

    @torch.no_grad()
    def retrieve_answers(self, queries: ndarray) -> _Retrieval:
        graph = self.scorer.graph
        heads, relations = self.scorer.to_tensor(queries.T)
        query_vectors = self.model.compute_query_vectors(self.scorer.encoded, heads, relations).cpu().numpy()

        # The head and the known answers are retrieved too, and then filtered out.
        search_depths = PROPOSAL_COUNT + 1 + np.minimum(graph.count_answers(queries), MAX_SKIPPED_ANSWERS)
        neighbors = self.index.search_top_k(query_vectors, int(search_depths.max()))
        is_within_depth = np.arange(neighbors.shape[1]) < search_depths[:, None]
        rows, ranks = np.nonzero((neighbors >= 0) & (neighbors != queries[:, :1]) & is_within_depth)
        triples = np.column_stack([queries[rows], neighbors[rows, ranks]])
        is_new = ~graph.contains_triples(triples)
        entities = scatter_to_padded_rows(rows[is_new], triples[is_new, 2], (len(queries), PROPOSAL_COUNT))

        def score_candidates(candidates: ndarray) -> ndarray:
            return _compute_inner_products(query_vectors, self.index.vectors, candidates)

        return _Retrieval(entities, score_candidates)


def _extract_supported_subgraph(model: Model, graph: Graph) -> Graph:
    """Return the subgraph of the facts whose labels `model` can score."""
    is_supported = np.ones(len(graph.facts), bool)
    if isinstance(model, FittedToGraph):
        has_relation = find_label_indices(graph.relations, model.labels.relations) >= 0
        is_supported &= has_relation[graph.facts[:, 1]]
        if model.labels.entities:
            has_entity = find_label_indices(graph.entities, model.labels.entities) >= 0
            is_supported &= has_entity[graph.facts[:, [0, 2]]].all(axis=1)
    return graph.extract_subgraph(is_supported)


def _create_zero_features(candidates: ndarray) -> ndarray:
    return np.zeros((*candidates.shape, len(ModelSource.columns)), np.float32)


def _compute_score_features(scores: ndarray, has_weights: ndarray) -> ndarray:
    """Compute `ModelSource.columns` from `scores` `[Q, C]`. All features are zero where `has_weights` is false.

    The softmax is over the candidates only, which include the model's top answers.
    """
    best_scores = np.where(has_weights, scores, scores.min()).max(1, keepdims=True)
    exponentials = np.exp(np.minimum(scores - best_scores, 0)) * has_weights
    normalizers = np.maximum(exponentials.sum(1, keepdims=True), 1)
    log_probabilities = np.maximum(scores - best_scores - np.log(normalizers), MIN_LOG_PROBABILITY)
    columns = np.broadcast_arrays(
        np.float32(1), scores, log_probabilities - MIN_LOG_PROBABILITY, exponentials / normalizers, best_scores
    )
    features: ndarray = np.stack(columns, 2) * has_weights[..., None]
    return features


@jit_kernel
def _compute_inner_products(query_vectors: ndarray, entity_vectors: ndarray, candidates: ndarray) -> ndarray:
    products = np.empty(candidates.shape, np.float32)
    for row in range(len(query_vectors)):
        for index, candidate in enumerate(candidates[row]):
            products[row, index] = dot_rows(query_vectors, row, entity_vectors, candidate)
    return products
