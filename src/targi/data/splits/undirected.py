"""Pairing of the two facts of an undirected edge. A split that separated them would leak each target."""

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph


class EdgePairing:
    """Pairs each fact of a relation in `Graph.undirected_relations` with its reverse. Other facts pair with themselves.

    A strategy either splits `collapse_graph()` and expands the result, or closes its mask with `reverse_rows`.

    Attributes:
        reverse_rows: `[F]` the row of each fact's pair.
        representative_rows: `[E]` the increasing rows of one fact of each pair.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        all_rows = np.arange(len(graph.facts))
        rows = np.flatnonzero(graph.is_undirected[graph.facts[:, 1]])
        _, forward_indices, reverse_indices = np.intersect1d(
            graph.encode_triples(graph.facts[rows]), graph.encode_triples(graph.facts[rows, ::-1]), return_indices=True
        )
        self.reverse_rows = all_rows.copy()
        self.reverse_rows[rows[forward_indices]] = rows[reverse_indices]
        self.representative_rows = np.flatnonzero(all_rows <= self.reverse_rows)

    def collapse_graph(self) -> Graph:
        """Return the graph of the `E` facts in `representative_rows`."""
        if len(self.representative_rows) == len(self.graph.facts):
            return self.graph
        return self.graph.with_facts(self.graph.facts[self.representative_rows])

    def expand_rows(self, collapsed_rows: ndarray) -> ndarray:
        """Convert rows of `collapse_graph()` to the same facts' rows in the full graph, followed by their reverses'."""
        rows = self.representative_rows[collapsed_rows]
        reverse_rows = self.reverse_rows[rows]
        return np.concatenate([rows, reverse_rows[reverse_rows != rows]])

    def mask_complete_pairs(self, mask: ndarray) -> ndarray:
        """Return the boolean `mask` `[F]` without the facts whose pair it does not select."""
        is_complete: ndarray = mask & mask[self.reverse_rows]
        return is_complete
