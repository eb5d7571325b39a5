"""InGram's relation graph (Lee, Chung and Whang 2023), which links relations by the entities that they share."""

import numpy as np
from scipy import sparse

from targi.arrays import index_within_groups
from targi.graph.graph import Graph


def compute_affinity(graph: Graph) -> sparse.csr_array:
    """Return the affinity matrix `[2R, 2R]` of the directed relations: `Eh' Dh^-2 Eh + Et' Dt^-2 Et`.

    `Eh` and `Et` `[N, 2R]` count each entity's edges as a head and as a tail, and the diagonal `D` are their row sums.
    """
    graph.validate_relation_pair_count()
    normalized_incidence = sparse.diags_array(1 / np.maximum(graph.degrees, 1)) @ graph.incidence
    head_affinity = sparse.csr_array(normalized_incidence.T @ normalized_incidence)
    inverses = graph.invert_relations(np.arange(graph.num_directed_relations))
    return head_affinity + head_affinity[inverses][:, inverses]


def find_nearest_relations(graph: Graph, count: int) -> sparse.csr_array:
    """Return a boolean matrix `[2R, 2R]` whose row `r` selects up to `count` other relations of highest affinity."""
    affinity = compute_affinity(graph).tocoo()
    is_off_diagonal = affinity.row != affinity.col
    rows = affinity.row[is_off_diagonal]
    columns = affinity.col[is_off_diagonal]
    order = np.lexsort((columns, -affinity.data[is_off_diagonal], rows))
    nearest = order[index_within_groups(rows[order]) < count]
    return sparse.csr_array((np.ones(len(nearest), bool), (rows[nearest], columns[nearest])), shape=affinity.shape)
