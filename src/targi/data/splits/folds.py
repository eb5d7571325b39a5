"""Cross-validation folds from hashes of labels, so that a fact stays in its fold when other facts are added."""

import numpy as np
from numpy import ndarray

from targi.data.splits.hashed import LabelHasher
from targi.data.splits.undirected import EdgePairing
from targi.graph.graph import Graph
from targi.graph.statistics.inverse_relations import InverseRelations

FOLD_COUNT = 8


def assign_folds(hasher: LabelHasher, facts: ndarray) -> ndarray:
    """Return `[T]` the fold of each of `facts` `[T, 3]`. All facts between two entities are in the same fold."""
    folds: ndarray = (hasher.hash_pairs(facts) * FOLD_COUNT).astype(int)
    return folds


def select_disjoint_holdouts(
    graph: Graph, hasher: LabelHasher, is_eligible: ndarray, fraction: float, count: int
) -> list[ndarray]:
    """Return `count` disjoint masks `[F]`, each of about `fraction` of all facts, from among those that are eligible.

    A fact and its inverse triple are in the same mask if their relation is undirected, or if the graph nearly always
    records both.
    """
    is_eligible = EdgePairing(graph).mask_complete_pairs(is_eligible)
    is_paired = (InverseRelations(graph).is_closed | graph.is_undirected)[graph.facts[:, 1]]
    hashes = np.where(is_paired, hasher.hash_pairs(graph.facts), hasher.hash_facts(graph.facts))
    mask_indices = (hashes * is_eligible.mean() / fraction).astype(int)
    return [is_eligible & (mask_indices == index) for index in range(count)]
