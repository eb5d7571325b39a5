"""Detects symmetric and inverse relations, as rules `premise(x, y) => conclusion(y, x)`.

The *inverse triple* of `conclusion(y, x)` is `premise(x, y)`. Both are relations of the data, and are distinct from the
synthetic inverse `r + R` that `Graph` gives every relation.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph
from targi.graph.statistics.cooccurrence import count_shared_pairs

MIN_CONFIDENCE = 0.6  # allows for 30% of the inverse triples to be missing, and for some facts to be wrong
MIN_CLOSED_CONFIDENCE = 0.97  # above this, a fact and its inverse triple are recorded, and go missing, together
MIN_SUPPORT = 5  # facts; a smaller overlap may be a coincidence


class InversePairs(NamedTuple):
    """Pairs of relations such that `premise(x, y)` usually comes with `conclusion(y, x)`, by ascending confidence."""

    premise: ndarray
    conclusion: ndarray  # equal to the premise for a symmetric relation
    support: ndarray  # the number of the premise's facts that have their inverse triple
    confidence: ndarray


def find_inverse_pairs(graph: Graph) -> InversePairs:
    """Detect symmetric and inverse relations. `inspect` reports these, and prediction relies on them."""
    counts = count_shared_pairs(graph)[: graph.num_relations, graph.num_relations :].tocoo()
    confidence = counts.data / (graph.relation_sizes[counts.col] + 1)
    order = np.argsort(confidence, kind="stable")
    order = order[(confidence[order] >= MIN_CONFIDENCE) & (counts.data[order] >= MIN_SUPPORT)]
    return InversePairs(counts.col[order], counts.row[order], counts.data[order], confidence[order])


class InverseRelations:
    """The most confident rule `premise(x, y) => relation(y, x)` for each relation of a graph.

    Attributes:
        premise_relations: `[R]` each relation's premise, or the relation itself if it has no rule.
        confidence: `[R]` the rule's confidence, or 0 if there is none.
        is_closed: `[R]` whether the rules of both the relation and its premise reach `MIN_CLOSED_CONFIDENCE`.
    """

    def __init__(self, graph: Graph) -> None:
        pairs = find_inverse_pairs(graph)
        self.graph = graph
        self.premise_relations = np.arange(graph.num_relations)
        self.confidence = np.zeros(graph.num_relations)
        # Of several pairs with one conclusion, the last and most confident is assigned.
        self.premise_relations[pairs.conclusion] = pairs.premise
        self.confidence[pairs.conclusion] = pairs.confidence
        is_confident = self.confidence >= MIN_CLOSED_CONFIDENCE
        self.is_closed = is_confident & is_confident[self.premise_relations]

    def get_inverse_triples(self, triples: ndarray) -> ndarray:
        """Return `(t, premise of r, h)` for each `(h, r, t)` of `triples` `[T, 3]`, in the forward direction."""
        return np.column_stack([triples[:, 2], self.premise_relations[triples[:, 1]], triples[:, 0]])

    def list_implied_triples(self) -> ndarray:
        """Return `[T, 3]` the triples that are not facts, but whose inverse triples are."""
        facts = self.graph.facts
        parts = [np.empty((0, 3), np.int64)]
        for relation in np.flatnonzero(self.confidence):
            triples = facts[facts[:, 1] == self.premise_relations[relation], ::-1].copy()
            triples[:, 1] = relation
            parts.append(triples[~self.graph.contains_triples(triples)])
        return np.concatenate(parts)

    def get_implication_confidence(self, triples: ndarray) -> ndarray:
        """Return `[T]` the rule's confidence for each of `triples` `[T, 3]` whose inverse triple is a fact, else 0.

        A self-loop gets 0.
        """
        triples = self.graph.canonicalize_triples(triples)
        is_implied = self.graph.contains_triples(self.get_inverse_triples(triples)) & (triples[:, 0] != triples[:, 2])
        confidence: ndarray = self.confidence[triples[:, 1]] * is_implied
        return confidence
