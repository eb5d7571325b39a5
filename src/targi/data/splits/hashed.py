"""Pseudo-random numbers from hashes of labels, for splits that are stable when facts or queries are added."""

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph
from targi.graph.hashing import hash_texts


class LabelHasher:
    """Maps facts, entity pairs, queries and entities to uniform numbers in [0, 1) that depend only on their labels.

    It applies to any graph with the same indices as `graph`. The methods combine different columns of the labels'
    hashes, so that their results are independent.
    """

    def __init__(self, graph: Graph) -> None:
        self.entity_hashes = hash_texts(graph.entities)
        self.relation_hashes = hash_texts(graph.relations)

    def hash_facts(self, facts: ndarray) -> ndarray:
        """Return `[T]` a number for each of `facts` `[T, 3]`, which are in the forward direction."""
        heads = self.entity_hashes[facts[:, 0], 3]
        relations = self.relation_hashes[facts[:, 1], 3]
        tails = self.entity_hashes[facts[:, 2], 0]
        return _mix_to_unit_interval(heads + relations + tails)

    def hash_pairs(self, facts: ndarray) -> ndarray:
        """Return `[T]` a number that is the same for all `facts` between two entities, in either direction."""
        return _mix_to_unit_interval(self.entity_hashes[facts[:, 0], 1] + self.entity_hashes[facts[:, 2], 1])

    def hash_queries(self, queries: ndarray) -> ndarray:
        """Return `[Q]` a number for each of `queries` `[Q, 2+]`."""
        directions, relations = np.divmod(queries[:, 1], len(self.relation_hashes))
        return _mix_to_unit_interval(self.entity_hashes[queries[:, 0], 2] + self.relation_hashes[relations, directions])

    def hash_entities(self) -> ndarray:
        """Return `[N]` a number for each entity."""
        return _mix_to_unit_interval(self.entity_hashes[:, 2])


def _mix_to_unit_interval(hashes: ndarray) -> ndarray:
    """Apply the two multiplication rounds of SplitMix64's mixer (Steele et al. 2014), and keep the top 53 bits."""
    bits = hashes.astype(np.uint64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2.0**53
