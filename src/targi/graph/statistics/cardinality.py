"""Detects functional relations: those that usually have one tail for each head."""

import numpy as np

from targi.graph.graph import Graph
from targi.graph.statistics.caching import cache_on_graph

MIN_SINGLE_ANSWER_FRACTION = 0.8  # allows for errors and for exceptions, such as dual citizenship


@cache_on_graph
def find_functional_relations(graph: Graph) -> np.ndarray:
    """Return a mask `[2R]` of the directed relations for which most heads have exactly one tail."""
    adjacency = graph.adjacency
    head_counts = np.bincount(adjacency.relation, minlength=graph.num_directed_relations)
    single_answer_counts = np.bincount(
        adjacency.relation, np.diff(adjacency.edge_offsets) == 1, graph.num_directed_relations
    )
    return single_answer_counts / np.maximum(head_counts, 1) >= MIN_SINGLE_ANSWER_FRACTION
