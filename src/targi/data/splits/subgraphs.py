"""Snowball sampling of neighbourhoods and induced subgraphs."""

import numpy as np

from targi.arrays import expand_ranges
from targi.graph.graph import Graph

ENTITIES_PER_SEED = 200  # a search that starts, or runs out of neighbours, adds a seed for this many missing entities
SUBGRAPH_FAN_OUT = 10


def sample_neighbourhood(graph: Graph, entity_count: int, fan_out: int, rng: np.random.Generator) -> np.ndarray:
    """Sample entities by a randomised breadth-first search from random seeds.

    Args:
        graph: The graph.
        entity_count: The number of entities to sample, or all of them if the graph has fewer.
        fan_out: The expected number of edges that the search follows from an entity that has that many.
        rng: The random generator.

    Returns:
        A boolean mask `[N]`.
    """
    adjacency = graph.adjacency
    edge_offsets = adjacency.edge_offsets[adjacency.group_offsets]  # [N + 1]
    is_sampled = np.zeros(graph.num_entities, bool)
    frontier = np.empty(0, np.int64)
    remaining_count = min(entity_count, graph.num_entities)
    while remaining_count:
        frontier_indices, edges = expand_ranges(edge_offsets[frontier], edge_offsets[frontier + 1])
        is_followed = rng.random(len(edges)) * graph.degrees[frontier[frontier_indices]] < fan_out
        neighbours = np.unique(adjacency.target[edges[is_followed]])
        frontier = rng.permutation(neighbours[~is_sampled[neighbours]])[:remaining_count]
        if not len(frontier):
            seed_count = max(1, remaining_count // ENTITIES_PER_SEED)
            frontier = rng.choice(np.flatnonzero(~is_sampled), seed_count, replace=False)
        is_sampled[frontier] = True
        remaining_count -= len(frontier)
    return is_sampled


def sample_subgraph(graph: Graph, max_facts: int, rng: np.random.Generator) -> Graph:
    """Return the subgraph induced by a random neighbourhood, reindexed.

    The neighbourhood is resampled at a smaller size until it has at most `max_facts` facts, or only two entities.
    """
    # Start at 3 times the proportional size, because an induced subgraph omits the edges that leave it.
    entity_count = max(2, graph.num_entities * 3 * max_facts // len(graph.facts))
    entity_count = min(entity_count, graph.num_entities)
    while True:
        is_sampled = sample_neighbourhood(graph, entity_count, SUBGRAPH_FAN_OUT, rng)
        rows = np.flatnonzero(is_sampled[graph.facts[:, 0]] & is_sampled[graph.facts[:, 2]])
        if len(rows) <= max_facts or entity_count == 2:
            return graph.extract_subgraph(rows)
        entity_count = max(2, int(entity_count * 0.9 * max_facts / len(rows)))
