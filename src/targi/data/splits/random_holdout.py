"""The hold-out splits on which `fit` selects its sources and trains the reranker. Entities may become isolated."""

import numpy as np
from numpy import ndarray

from targi.data.splits.holdout import HoldoutSplit
from targi.data.splits.undirected import EdgePairing
from targi.graph.graph import Graph

HOLDOUT_FRACTION = 0.15
MAX_HOLDOUT_FACTS = 6000  # embeddings never train on these facts, and more would add little to the reranker
# Of the held-out facts: all the facts of a few low-degree entities, so that an isolated entity is sometimes the answer.
ISOLATING_FRACTION = 0.1
ISOLATED_ENTITY_FRACTION = 0.1  # of the entities, in `build_isolated_entity_split`
MAX_ISOLATED_ENTITIES = 2000


def hold_out_random_facts(graph: Graph, rng: np.random.Generator) -> HoldoutSplit:
    """Hold out facts at random, as real facts go missing. An entity may lose all its facts; a relation keeps one."""
    holdout_count = min(MAX_HOLDOUT_FACTS, round(HOLDOUT_FRACTION * len(graph.facts)))
    pair_indices = np.minimum(np.arange(len(graph.facts)), EdgePairing(graph).reverse_rows)
    sort_keys = rng.random(len(graph.facts))[pair_indices]
    median_degree = np.median(graph.degrees[graph.degrees > 0])
    low_degree_entities = rng.permutation(np.flatnonzero(graph.degrees <= median_degree))
    is_within_budget = np.cumsum(graph.degrees[low_degree_entities]) <= ISOLATING_FRACTION * holdout_count
    sort_keys[_mask_incident_facts(graph, low_degree_entities[is_within_budget])] = 0
    is_held_out = np.zeros(len(graph.facts), bool)
    is_held_out[np.argsort(sort_keys)[:holdout_count]] = True
    return _split_preserving_relations(graph, is_held_out)


def build_isolated_entity_split(graph: Graph, rng: np.random.Generator) -> HoldoutSplit:
    """Hold out all the facts of some entities. The targets are directed, with a now isolated entity as their head."""
    connected_entities = rng.permutation(np.flatnonzero(graph.degrees))
    isolated_count = min(MAX_ISOLATED_ENTITIES, round(ISOLATED_ENTITY_FRACTION * len(connected_entities)))
    is_held_out = _mask_incident_facts(graph, connected_entities[:isolated_count])
    remaining_graph, held_out_facts = _split_preserving_relations(graph, is_held_out)
    targets = graph.both_ways(held_out_facts)
    return HoldoutSplit(remaining_graph, targets[remaining_graph.degrees[targets[:, 0]] == 0])


def build_known_entity_split(graph: Graph, held_out_facts: ndarray) -> HoldoutSplit:
    """Use `held_out_facts` `[T, 3]` as directed targets, in each direction whose head has a fact in `graph`."""
    targets = graph.both_ways(held_out_facts)
    return HoldoutSplit(graph, targets[graph.degrees[targets[:, 0]] > 0])


def _mask_incident_facts(graph: Graph, entities: ndarray) -> ndarray:
    return np.isin(graph.facts[:, 0], entities) | np.isin(graph.facts[:, 2], entities)


def _split_preserving_relations(graph: Graph, is_held_out: ndarray) -> HoldoutSplit:
    """Split by the mask `[F]`, which is first changed in place so that every relation keeps a fact.

    A fact of an undirected edge is held out only if its reverse is too.
    """
    relations, first_fact_indices = np.unique(graph.facts[:, 1], return_index=True)
    is_emptied = ~np.isin(relations, graph.facts[~is_held_out, 1])
    is_held_out[first_fact_indices[is_emptied]] = False
    return HoldoutSplit.from_mask(graph, EdgePairing(graph).mask_complete_pairs(is_held_out))
