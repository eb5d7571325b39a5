"""How well a directed relation fits an entity, estimated from the co-occurrence of relations.

For each other directed relation `s` that the entity is a head of, the fit of `r` is the smoothed conditional
probability P(head of r | head of s). The entity itself is left out of the counts.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph
from targi.graph.statistics.cooccurrence import count_shared_entities
from targi.kernels.adjacency import NO_GROUP, find_group, get_entity_groups, get_group_size
from targi.kernels.jit import jit_kernel
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import binary_search

PSEUDOCOUNT = 0.25  # entities; smooths P(head of r | head of s) towards the prior P(head of r)


class CompatibilityScores(NamedTuple):
    """Aggregates `[Q]` of the fit over each entity's other directed relations. They are NaN if it has none."""

    mean: ndarray  # weighted by log(1 + the entity's number of edges in that relation)
    best: ndarray
    worst: ndarray


class RelationCompatibility:
    """Scores (entity, directed relation) pairs of one graph.

    Attributes:
        incidence: `[N, 2R]` 1 if the entity is a head of the directed relation.
        cooccurrence: `[2R, 2R]` the number of entities that are heads of both directed relations.
        head_counts: `[2R]` the number of distinct heads of each directed relation.
        head_fractions: `[2R]` those counts as fractions of the entities that have a fact.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.incidence, counts = count_shared_entities(graph)
        self.cooccurrence = counts.sorted_indices()
        self.head_counts = self.cooccurrence.diagonal()
        self.head_fractions = self.head_counts / np.count_nonzero(graph.degrees)
        self._cooccurrence_arrays = (
            self.cooccurrence.indptr.astype(np.int64),
            self.cooccurrence.indices.astype(np.int32),
            self.cooccurrence.data,
        )

    def compute_scores(
        self, entities: ndarray, relations: ndarray, ignored_relations: ndarray | None = None
    ) -> CompatibilityScores:
        """Score each of the `entities` `[Q]` as a head of the corresponding directed `relations` `[Q]`.

        `ignored_relations` `[Q]` gives one further directed relation of each entity that is not used as evidence.
        """
        if ignored_relations is None:
            ignored_relations = relations
        queries = np.column_stack([entities, relations, ignored_relations]).astype(np.int64)
        scores = _compute_fits(
            self.graph.adjacency, self._cooccurrence_arrays, self.head_counts, self.head_fractions, queries
        )
        return CompatibilityScores(*scores)

    def explain_poor_fit(self, entity: int, relation: int) -> str:
        """Cite the counts of the entity's directed relation that is the strongest evidence against `relation`.

        Returns:
            Two sentences, or an empty string if the entity has no other directed relation.
        """
        graph = self.graph
        adjacency = graph.adjacency
        groups = np.arange(*adjacency.group_offsets[entity : entity + 2])
        has_relation = relation in adjacency.relation[groups]
        groups = groups[adjacency.relation[groups] != relation]
        if not len(groups):
            return ""
        other_relations = adjacency.relation[groups]
        joint_counts = self.cooccurrence[[relation]].toarray()[0][other_relations] - has_relation
        edge_counts = adjacency.edge_offsets[groups + 1] - adjacency.edge_offsets[groups]
        strongest = np.argmax(np.log1p(edge_counts) * self.head_counts[other_relations] / (joint_counts + 1))
        cited_relation = other_relations[strongest]
        joint_count = joint_counts[strongest]
        return (
            f"{graph.get_entity_name(entity)} is {graph.format_position(cited_relation)}. "
            f"Of the {self.head_counts[cited_relation] - 1:,.0f} others that are, "
            f"{joint_count:,.0f} {'is' if joint_count == 1 else 'are'} also {graph.format_position(relation)}."
        )


@jit_kernel
def _compute_fits(
    adjacency: Adjacency,
    cooccurrence: tuple[ndarray, ...],
    head_counts: ndarray,
    head_fractions: ndarray,
    queries: ndarray,
) -> ndarray:
    """Return `[3, Q]` the mean, best and worst fit for `queries` `[Q, 3]` of entity, relation, ignored relation."""
    offsets, columns, counts = cooccurrence
    fits = np.full((3, len(queries)), np.nan)
    for row in range(len(queries)):
        entity = queries[row, 0]
        relation = queries[row, 1]
        ignored_relation = queries[row, 2]
        has_relation = find_group(adjacency, entity, relation) != NO_GROUP
        weighted_sum = 0.0
        total_weight = 0.0
        max_fit = 0.0
        min_fit = 1.0
        for group in get_entity_groups(adjacency, entity):
            other = adjacency.relation[group]
            if other != relation and other != ignored_relation:
                index = binary_search(columns, offsets[relation], offsets[relation + 1], other)
                joint_count = counts[index] - has_relation if index >= 0 else 0.0
                fit = (joint_count + PSEUDOCOUNT * head_fractions[relation]) / (head_counts[other] - 1 + PSEUDOCOUNT)
                weight = np.log1p(get_group_size(adjacency, group))
                weighted_sum += weight * fit
                total_weight += weight
                max_fit = max(max_fit, fit)
                min_fit = min(min_fit, fit)
        if total_weight:
            fits[0, row] = weighted_sum / total_weight
            fits[1, row] = max_fit
            fits[2, row] = min_fit
    return fits
