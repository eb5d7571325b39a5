"""Exact support and grounding counts for the rules that an explanation cites.

Mining and retrieval count within budgets and from samples. A rule that a user sees is counted again without them.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.arrays import expand_ranges
from targi.evidence.mined_graph import PSEUDOCOUNT
from targi.graph.graph import Graph
from targi.kernels.adjacency import find_group, get_group_edges
from targi.kernels.jit import jit_kernel
from targi.kernels.layout import Adjacency

# Counting this many groundings takes a few milliseconds. A rule with more keeps its sampled counts.
MAX_EXACT_GROUNDINGS = 50_000


class RuleCounts(NamedTuple):
    """The number of a rule's groundings, and how many of them are facts."""

    support: int
    grounding_count: int
    is_exact: bool = True

    @property
    def smoothed_confidence(self) -> float:
        return self.support / (self.grounding_count + PSEUDOCOUNT)

    def __str__(self) -> str:
        unit = "cases" if self.is_exact else "sampled cases"
        return f"held in {self.support:,} of {self.grounding_count:,} {unit}"


def count_path_rule(graph: Graph, body_relations: list[int], relation: int, sources: ndarray) -> RuleCounts | None:
    """Count a path rule over the distinct pairs of entities that a simple path connects.

    Args:
        graph: The known facts.
        body_relations: The directed relations of the path, in order.
        relation: The directed relation that the rule predicts.
        sources: The entities that have `body_relations[0]`.

    Returns:
        The counts, or None if a step yields more than `MAX_EXACT_GROUNDINGS` paths.
    """
    paths = sources[:, None]  # [paths, entities so far]
    for body_relation in body_relations:
        starts, stops = _find_edge_ranges(graph.adjacency, paths[:, -1].copy(), body_relation)
        if (stops - starts).sum() > MAX_EXACT_GROUNDINGS:
            return None
        path_indices, edges = expand_ranges(starts, stops)
        paths = paths[path_indices]
        targets = graph.adjacency.target[edges]
        is_simple = (paths != targets[:, None]).all(axis=1)
        paths = np.column_stack([paths, targets])[is_simple]
    predicted = np.column_stack([paths[:, 0], np.full(len(paths), relation), paths[:, -1]])
    keys = np.sort(graph.encode_triples(predicted))
    groundings = graph.decode_keys(keys[np.diff(keys, prepend=-1) > 0])
    return RuleCounts(int(graph.contains_triples(groundings).sum()), len(groundings))


@jit_kernel
def _find_edge_ranges(adjacency: Adjacency, entities: ndarray, relation: int) -> tuple[ndarray, ndarray]:
    """Return the start and the stop of each entity's edges with `relation`."""
    starts = np.empty(len(entities), np.int64)
    stops = np.empty(len(entities), np.int64)
    for index, entity in enumerate(entities):
        edges = get_group_edges(adjacency, find_group(adjacency, entity, relation))
        starts[index] = edges.start
        stops[index] = edges.stop
    return starts, stops


def count_constant_rule(body_entities: ndarray, head_entities: ndarray, excluded_entity: int) -> RuleCounts | None:
    """Count a rule with a constant, which has one grounding for each entity that satisfies its body.

    Args:
        body_entities: The sorted entities that satisfy the rule's body, that is, that share its neighbour.
        head_entities: The sorted entities that satisfy the rule's head.
        excluded_entity: The one of `body_entities` whose fact is being explained. It is not counted.

    Returns:
        The counts, or None if both arrays are longer than `MAX_EXACT_GROUNDINGS`.
    """
    if min(len(body_entities), len(head_entities)) > MAX_EXACT_GROUNDINGS:
        return None
    hits = intersect_sorted(body_entities, head_entities)
    return RuleCounts(int((hits != excluded_entity).sum()), len(body_entities) - 1)


def intersect_sorted(left: ndarray, right: ndarray) -> ndarray:
    """Return the intersection of two sorted arrays, with one binary search for each item of the shorter."""
    shorter, longer = sorted((left, right), key=len)
    indices = np.minimum(np.searchsorted(longer, shorter), len(longer) - 1)
    intersection: ndarray = shorter[longer[indices] == shorter]
    return intersection
