"""Estimates how many answers to a query are missing, from counts alone, by empirical Bayes (Robbins 1956).

If each true fact is missing with probability `m`, a query with `k` known answers is expected to miss
`m / (1 - m) * (k + 1) P(k + 1) / P(k)` answers, where `P` is the distribution of the number of known answers over the
directed relation's queries. This module's *missing count* is that expectation without the factor `m / (1 - m)`.
For `k = 0`, the odds of having any answer come from how well the relation fits the query's entity.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse

from targi.graph.graph import Graph
from targi.graph.statistics.compatibility import RelationCompatibility

MIN_FIT = 0.02  # a query is enumerated only if one of its entity's directed relations gives it this fit
PROBABILITY_EPSILON = 1e-3  # probabilities are kept this far from 0 and 1, so that their odds are finite
MAX_COUNTED_ANSWERS = 32  # from this many known answers on, the missing count is taken to equal their number
PSEUDOCOUNT = 5.0  # queries; smooths the estimate for k answers towards one from the counts of queries with more
QUERIES_PER_SCAN = 1 << 21  # bounds memory: the queries kept from one scan of the entities, and scored in one step
QUERY_BITS = 39  # of a sort key, for `entity * 2R + relation` at the size limits; the others hold the missing count
POOR_FIT = 0.1  # a query with no known answer and a lower fit gets a warning
RARE_MULTI_ANSWER_FRACTION = 0.05  # so does a query with one, if fewer of the relation's heads have several


class _TypeSetCounts(NamedTuple):
    entity_counts: ndarray  # [S] the number of entities with facts that have each set of types
    head_counts: sparse.csr_array  # [S, 2R] how many of them are heads of each directed relation


class MissingCountEstimator:
    """Estimates the missing count of a graph's queries, and enumerates the queries by it.

    Attributes:
        compatibility: The fit of directed relations to entities.
        multi_answer_head_counts: `[2R]` the number of heads with more than one tail.
        single_answer_fractions: `[2R]` the smoothed fraction of heads with exactly one tail.
        mean_answer_counts: `[2R]` the smoothed mean number of tails of a head.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.compatibility = RelationCompatibility(graph)
        adjacency = graph.adjacency
        answer_counts = np.diff(adjacency.edge_offsets)

        # [2R, bin_count] the number of heads with exactly k, and at least k, answers. The last bin is open-ended.
        bin_count = MAX_COUNTED_ANSWERS + 2
        bins = adjacency.relation.astype(np.int64) * bin_count + np.minimum(answer_counts, bin_count - 1)
        exactly = np.bincount(bins, minlength=graph.num_directed_relations * bin_count).reshape(-1, bin_count)
        at_least = exactly[:, ::-1].cumsum(1)[:, ::-1]

        k = np.arange(MAX_COUNTED_ANSWERS + 1)
        prior = k * (at_least[:, 1:] + 0.5) / (at_least[:, :-1] + 1)
        self._missing_counts = ((k + 1) * exactly[:, 1:] + PSEUDOCOUNT * prior) / (exactly[:, :-1] + PSEUDOCOUNT)
        self._missing_counts[:, MAX_COUNTED_ANSWERS] = MAX_COUNTED_ANSWERS

        head_counts = self.compatibility.head_counts
        edge_counts = np.bincount(adjacency.relation, answer_counts, graph.num_directed_relations)
        self.multi_answer_head_counts = at_least[:, 2]
        self.single_answer_fractions = (exactly[:, 1] + 0.5) / (head_counts + 1)
        self.mean_answer_counts = (edge_counts + 1) / (head_counts + 1)

    def compute_query_features(self, queries: ndarray) -> dict[str, ndarray]:
        """Compute the calibration features of `queries` `[Q, 2+]`.

        Returns:
            Arrays `[Q]`, by name:

            - `answers`: the number of known answers.
            - `degree`: the degree of the query's entity.
            - `missing_count`: the missing count.
            - `max_missing_count`: an upper bound on the expected missing count; infinite if any answer is known.
            - `fit`, `best_fit` and `worst_fit`: the `CompatibilityScores`, or the relation's prior where they are NaN.
        """
        heads = queries[:, 0]
        relations = queries[:, 1]
        answer_counts = self.graph.count_answers(queries)
        degrees = self.graph.degrees[heads]
        prior_fit = self.compatibility.head_fractions[relations]
        fit, best_fit, worst_fit = (
            np.where(np.isnan(scores), prior_fit, scores)
            for scores in self.compatibility.compute_scores(heads, relations)
        )
        if not degrees.all():
            fit[degrees == 0] = self._estimate_fit_from_types(queries[degrees == 0])
        return {
            "answers": answer_counts,
            "degree": degrees,
            "missing_count": self._estimate_missing_counts(relations, answer_counts, fit),
            "max_missing_count": np.where(answer_counts > 0, np.inf, self.mean_answer_counts[relations]),
            "fit": fit,
            "best_fit": best_fit,
            "worst_fit": worst_fit,
        }

    def explain_unlikely_query(self, entity: int, relation: int) -> str:
        """Return a warning for the user if the query is unlikely to have a missing answer, else an empty string."""
        features = self.compute_query_features(np.array([[entity, relation]]))
        answer_count = features["answers"][0]
        head_count = self.compatibility.head_counts[relation]
        multi_answer_count = self.multi_answer_head_counts[relation]
        if answer_count == 1 and multi_answer_count < RARE_MULTI_ANSWER_FRACTION * head_count:
            return (
                f"Another is unlikely: of the {head_count:,.0f} that are {self.graph.format_position(relation)}, "
                f"more than one is known for {multi_answer_count:,}."
            )
        if answer_count == 0 and features["degree"][0] > 0 and features["fit"][0] < POOR_FIT:
            return f"The question may not suit it. {self.compatibility.explain_poor_fit(entity, relation)}"
        return ""

    def iterate_queries_by_priority(
        self, relations: ndarray, entities: ndarray | None = None
    ) -> Iterator[tuple[ndarray, int]]:
        """Enumerate the queries that reach `MIN_FIT` by descending missing count, in bounded memory.

        Args:
            relations: The directed relations to query.
            entities: The heads to query; by default, all entities.

        Yields:
            The next `[Q, 2]` queries, at most `QUERIES_PER_SCAN`, and the total number of queries in all batches.
        """
        last_key = -1
        while True:
            batch_keys = np.empty(0, np.int64)
            total_count = 0
            for keys in self._iterate_sort_keys(relations, entities):
                batch_keys = np.append(batch_keys, keys[keys > last_key])
                total_count += len(keys)
                if len(batch_keys) > QUERIES_PER_SCAN:
                    batch_keys = np.partition(batch_keys, QUERIES_PER_SCAN)[:QUERIES_PER_SCAN]
            batch_keys.sort()
            yield np.column_stack(np.divmod(batch_keys % 2**QUERY_BITS, self.graph.num_directed_relations)), total_count
            if len(batch_keys) < QUERIES_PER_SCAN:
                return
            last_key = batch_keys[-1]

    def _iterate_sort_keys(self, relations: ndarray, entities: ndarray | None) -> Iterator[ndarray]:
        """Yield an integer for each query, which is lower for a higher missing count. Its low bits are the query."""
        compatibility = self.compatibility
        relation_count = self.graph.num_directed_relations
        normalization = sparse.diags_array(1 / np.maximum(compatibility.head_counts, 1))
        selection = sparse.diags_array(np.bincount(relations, minlength=relation_count).astype(float))
        # [2R, 2R] whether a head of the row's relation is a plausible head of the column's.
        is_plausible = sparse.csr_array(
            normalization @ compatibility.cooccurrence @ selection >= MIN_FIT, dtype=np.float32
        )
        if entities is None:
            entities = np.arange(self.graph.num_entities)
        chunk_size = max(1, QUERIES_PER_SCAN // relation_count)
        for start in range(0, len(entities), chunk_size):
            pairs = (compatibility.incidence[entities[start : start + chunk_size]] @ is_plausible).tocoo()
            queries = np.column_stack([entities[start + pairs.row], pairs.col]).astype(np.int64)
            missing_counts = self.compute_query_features(queries)["missing_count"].astype(np.float32)
            # Non-negative floats sort as their bit patterns do. Reverse that order, and keep the leading bits.
            priorities = (2**31 - 1 - missing_counts.view(np.int32).astype(np.int64)) >> (QUERY_BITS - 32)
            yield (priorities << QUERY_BITS) | (queries[:, 0] * relation_count + queries[:, 1])

    def _estimate_missing_counts(self, relations: ndarray, answer_counts: ndarray, fit: ndarray) -> ndarray:
        fit = fit.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
        tabulated = self._missing_counts[relations, np.minimum(answer_counts, MAX_COUNTED_ANSWERS)]
        if_answered = np.where(answer_counts > MAX_COUNTED_ANSWERS, answer_counts, tabulated)
        if_unanswered = fit / (1 - fit) * self.single_answer_fractions[relations]
        return np.where(answer_counts > 0, if_answered, if_unanswered)

    def _estimate_fit_from_types(self, queries: ndarray) -> ndarray:
        """For isolated entities: the smoothed fraction of entities with the same types that head the relation."""
        entity_counts, head_counts = self._type_set_counts
        type_sets = self.graph.type_set_indices[queries[:, 0]]
        fit: ndarray = (head_counts[type_sets, queries[:, 1]] + PROBABILITY_EPSILON) / (entity_counts[type_sets] + 1)
        return fit

    @cached_property
    def _type_set_counts(self) -> _TypeSetCounts:
        type_sets = self.graph.type_set_indices
        entity_count = self.graph.num_entities
        membership = sparse.csr_array((np.ones(entity_count), (type_sets, np.arange(entity_count))))
        return _TypeSetCounts(
            entity_counts=np.bincount(type_sets, self.graph.degrees > 0),
            head_counts=sparse.csr_array(membership @ self.compatibility.incidence),
        )
