"""Counts of each answer to a directed relation, conditioned on the head's set of types."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph
from targi.graph.statistics.caching import cache_on_graph


class TypeAnswerCounts(NamedTuple):
    """One row for each (head's type set, directed relation, answer) that occurs, sorted by those three."""

    type_set: ndarray  # as in `Graph.type_set_indices`
    relation: ndarray
    answer: ndarray
    fact_count: ndarray


@cache_on_graph
def count_answers_by_type(graph: Graph) -> TypeAnswerCounts:
    """Count the edges of `graph`, with each head replaced by its set of types."""
    edges = graph.both_ways(graph.facts)
    edges[:, 0] = graph.type_set_indices[edges[:, 0]]
    keys, counts = np.unique(graph.encode_triples(edges), return_counts=True)
    type_sets, relations, answers = graph.decode_keys(keys).T
    return TypeAnswerCounts(type_sets, relations, answers, counts)
