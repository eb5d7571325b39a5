"""Helpers that treat the two directions of an undirected edge as one result."""

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph


def find_undirected_rows(graph: Graph, triples: ndarray) -> ndarray:
    """Return the indices of the `triples` `[T, 3]` whose relation is undirected."""
    return np.flatnonzero(graph.is_undirected[triples[:, 1] % graph.num_relations])


def canonicalize_edges(graph: Graph, triples: ndarray) -> ndarray:
    """Return `triples` `[T, 3]` in the forward direction, with the lower entity index first if they are undirected."""
    triples = graph.canonicalize_triples(triples)
    is_swapped = graph.is_undirected[triples[:, 1]] & (triples[:, 0] > triples[:, 2])
    return np.where(is_swapped[:, None], triples[:, ::-1], triples)
