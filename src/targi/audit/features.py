"""Leave-one-out count features of facts. They need no model, and are cheap enough to compute for every fact."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.graph.statistics.cardinality import find_functional_relations
from targi.graph.statistics.key_counter import KeyCounter
from targi.graph.statistics.missing_counts import MissingCountEstimator

MIN_LIFT_COLUMN = 0  # the column of the feature matrix with the lower `lift` of a fact's two ends
DEFAULT_REVERSED_FIT = 0.5  # neutral, for an entity that has no other relation to estimate it from


class EndpointFeatures(NamedTuple):
    """Features of each end of each fact, excluding the fact itself. Each array has shape `[2, T]`: heads, then tails.

    An end is an entity with the directed relation that leaves it. Its *fit* is the fraction of similar entities that
    have that relation. A value that cannot be estimated is NaN.

    Attributes:
        mean_fit: The fit among entities that have another relation of this entity, averaged over those relations.
        best_fit: The maximum over those relations.
        worst_fit: The minimum over those relations.
        reversed_fit: `mean_fit` for the inverse relation, or 1 if the entity has that.
        type_fit: The fraction of the relation's other entities that have this entity's types.
        reversed_type_fit: `type_fit` for the inverse relation.
        base_rate: The fraction of all entities that have the relation.
        lift: `mean_fit` divided by `base_rate`.
        other_answer_count: The entity's other answers in the relation.
        reversed_answer_count: The entity's answers in the inverse relation.
        degree: The entity's other facts.
        multi_answer_fraction: The fraction of the relation's entities with several answers, if this entity is one.
        mean_answer_count: The relation's mean number of answers for an entity.
    """

    mean_fit: ndarray
    best_fit: ndarray
    worst_fit: ndarray
    reversed_fit: ndarray
    type_fit: ndarray
    reversed_type_fit: ndarray
    base_rate: ndarray
    lift: ndarray
    other_answer_count: ndarray
    reversed_answer_count: ndarray
    degree: ndarray
    multi_answer_fraction: ndarray
    mean_answer_count: ndarray


class AuditFeatureExtractor:
    """Computes count features on the graph of `estimator`.

    Attributes:
        symmetry: `[R]` the fraction of each relation's facts whose reverse is a fact too.
    """

    def __init__(self, estimator: MissingCountEstimator) -> None:
        graph = estimator.graph
        self.graph = graph
        self.estimator = estimator
        has_reverse = graph.contains_triples(graph.facts[:, ::-1])
        self.symmetry = np.bincount(graph.facts[:, 1], has_reverse, graph.num_relations) / (graph.relation_sizes + 1)
        self._pair_fact_counts = graph.build_adjacency_matrix()
        self._type_relation_counts = KeyCounter.from_keys(
            self._encode_type_relation_pairs(graph.adjacency.entity, graph.adjacency.relation)
        )

    def compute_endpoint_features(self, triples: ndarray) -> EndpointFeatures:
        """Compute the features of both ends of `triples` `[T, 3]`, which may be known or new."""
        graph = self.graph
        compatibility = self.estimator.compatibility
        edges = graph.both_ways(triples)
        entities = edges[:, 0]
        relations = edges[:, 1]
        inverse_relations = graph.invert_relations(relations)
        is_known = np.tile(graph.contains_triples(triples), 2)
        answer_counts = graph.count_answers(edges)
        other_answer_counts = answer_counts - is_known
        reversed_answer_counts = graph.count_answers(np.column_stack([entities, inverse_relations]))
        fit = compatibility.compute_scores(entities, relations)
        reversed_fit = compatibility.compute_scores(entities, inverse_relations, relations)
        base_rates = compatibility.head_fractions[relations]
        head_counts = compatibility.head_counts[relations]
        multi_answer_fractions = self.estimator.multi_answer_head_counts[relations] / (head_counts + 1)
        features = EndpointFeatures(
            mean_fit=fit.mean,
            best_fit=fit.best,
            worst_fit=fit.worst,
            reversed_fit=np.where(reversed_answer_counts > 0, 1, reversed_fit.mean),
            type_fit=self._compute_type_fit(entities, relations, answer_counts > 0),
            reversed_type_fit=self._compute_type_fit(entities, inverse_relations, reversed_answer_counts > 0),
            base_rate=base_rates,
            lift=np.maximum(fit.mean / base_rates, 1 / head_counts),
            other_answer_count=other_answer_counts,
            reversed_answer_count=reversed_answer_counts,
            degree=graph.degrees[entities] - is_known,
            multi_answer_fraction=np.where(other_answer_counts > 0, multi_answer_fractions, np.nan),
            mean_answer_count=self.estimator.mean_answer_counts[relations],
        )
        return EndpointFeatures(*(column.reshape(2, -1) for column in features))

    def compute_feature_matrix(self, facts: ndarray) -> tuple[ndarray, ndarray]:
        """Compute the detector's count features of `facts` `[T, 3]`.

        Returns:
            The features `[T, D]`, and `[T]` the entity at each fact's worse-fitting end. Of each pair of endpoint
            columns, that entity's comes first, whether it is the head or the tail.
        """
        graph = self.graph
        heads, relations, tails = facts.T
        endpoints = self.compute_endpoint_features(facts)
        fit = np.nan_to_num(endpoints.mean_fit, nan=1)
        joint_fit = fit.prod(axis=0)
        joint_reversed_fit = np.nan_to_num(endpoints.reversed_fit, nan=DEFAULT_REVERSED_FIT).prod(axis=0)
        has_reverse = graph.contains_triples(facts[:, ::-1])
        other_link_counts = self._pair_fact_counts[heads, tails] - graph.contains_triples(facts) - has_reverse
        fact_columns = [
            np.fmin(*endpoints.lift),
            joint_fit,
            joint_reversed_fit,
            np.log(joint_reversed_fit / joint_fit),
            np.fmin(*endpoints.type_fit),
            np.fmin(*endpoints.multi_answer_fraction),
            np.where(has_reverse, 1, -1) * self.symmetry[relations],
            other_link_counts,
            graph.relation_sizes[relations],
        ]
        end_order = np.argsort(fit, axis=0, kind="stable")
        endpoint_columns = [column for pair in endpoints for column in np.take_along_axis(pair, end_order, axis=0)]
        features = np.stack(fact_columns + endpoint_columns, axis=1, dtype=np.float32)
        return features, np.where(end_order[0], tails, heads)

    def find_cardinality_violations(self, facts: ndarray) -> ndarray:
        """Return `[T]` whether each known fact is one of several answers in a functional relation, from either end."""
        edges = self.graph.both_ways(facts)
        is_violation = find_functional_relations(self.graph)[edges[:, 1]] & (self.graph.count_answers(edges) > 1)
        at_either_end: ndarray = is_violation.reshape(2, -1).any(axis=0)
        return at_either_end

    def _compute_type_fit(self, entities: ndarray, relations: ndarray, has_relation: ndarray) -> ndarray:
        """Return the fraction of each relation's other entities that have the entity's types, or NaN if it has none."""
        keys = self._encode_type_relation_pairs(entities, relations)
        same_type_counts = self._type_relation_counts.get_counts(keys) - has_relation
        other_counts = np.maximum(self.estimator.compatibility.head_counts[relations] - has_relation, 1)
        return np.where(self._has_types[entities], same_type_counts / other_counts, np.nan)

    def _encode_type_relation_pairs(self, entities: ndarray, relations: ndarray) -> ndarray:
        keys: ndarray = self.graph.type_set_indices[entities] * self.graph.num_directed_relations + relations
        return keys

    @cached_property
    def _has_types(self) -> ndarray:
        return np.array([bool(self.graph.nodes[label].types) for label in self.graph.entities])
