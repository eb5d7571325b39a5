"""Co-occurrence counts of directed relations: the heads that two have in common, and the pairs of entities."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from targi.graph.graph import Graph
from targi.graph.statistics.caching import cache_on_graph


class Cooccurrence(NamedTuple):
    """The binary incidence matrix `B`, and `B'B`."""

    incidence: sparse.csr_array  # [N, 2R] 1 if the entity is a head of the directed relation
    counts: sparse.csr_array  # [2R, 2R] the number of entities that are heads of both; the indices are not sorted


@cache_on_graph
def count_shared_entities(graph: Graph) -> Cooccurrence:
    """Count the heads that each pair of directed relations has in common."""
    graph.validate_relation_pair_count()
    incidence = graph.incidence.astype(bool).astype(np.float64)
    return Cooccurrence(incidence, sparse.csr_array(incidence.T @ incidence))


@cache_on_graph
def count_shared_pairs(graph: Graph) -> sparse.csr_array:
    """Return `[2R, 2R]` the number of ordered pairs of entities that both directed relations link."""
    graph.validate_relation_pair_count()
    edges = graph.both_ways(graph.facts)
    _, pair_indices = np.unique(edges[:, 0] * graph.num_entities + edges[:, 2], return_inverse=True)
    shape = len(edges), graph.num_directed_relations
    incidence = sparse.csr_array((np.ones(len(edges), np.int64), (pair_indices, edges[:, 1])), shape=shape)
    return sparse.csr_array(incidence.T @ incidence)
