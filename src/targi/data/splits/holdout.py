"""The result of every splitting strategy."""

from typing import NamedTuple, Self

from numpy import ndarray

from targi.graph.graph import Graph


class HoldoutSplit(NamedTuple):
    """A graph, and the targets to predict from it."""

    graph: Graph  # the facts that a model sees, with the source graph's indices unless the strategy augments it
    targets: ndarray  # [T, 3] the triples to predict

    @classmethod
    def from_mask(cls, graph: Graph, is_held_out: ndarray) -> Self:
        """Hold out the facts of `graph` that the mask `[F]` selects."""
        return cls(graph.with_facts(graph.facts[~is_held_out]), graph.facts[is_held_out])
