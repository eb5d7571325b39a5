"""Arrays that are saved in a model's `state_dict`, but are not trained and have no fixed size."""

import json

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from targi.graph.graph import Graph
from targi.graph.hashing import hash_texts
from targi.graph.nodes import Node, NodeTable


class PersistentArray(nn.Module):
    """Stores `array` as the module's extra state. Unlike a buffer, it stays on the host and loads at any size."""

    def __init__(self) -> None:
        super().__init__()
        self.array: ndarray = np.empty(0, np.int64)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self.array)

    def set_extra_state(self, state: Tensor) -> None:
        self.array = state.cpu().numpy().copy()


class FactHashSet(PersistentArray):
    """A set of facts, as sorted 64-bit hashes of their labels, which are the same in every graph."""

    def add_triples(self, graph: Graph, triples: ndarray) -> None:
        """Add `triples` `[T, 3]`, which hold indices into the labels of `graph`."""
        self.array = np.unique(np.append(self.array, _hash_triples(graph, triples)))

    def contains_triples(self, graph: Graph, triples: ndarray) -> ndarray:
        """Return a boolean mask `[T]` of the `triples` `[T, 3]` that are in the set."""
        if not len(self.array):
            return np.zeros(len(triples), bool)
        hashes = _hash_triples(graph, triples)
        is_member: ndarray = self.array.take(self.array.searchsorted(hashes), mode="clip") == hashes
        return is_member


class PersistentNodeTable(PersistentArray):
    """A node table, stored as the bytes of its JSON encoding."""

    @property
    def is_empty(self) -> bool:
        return not len(self.array)

    def set_nodes(self, nodes: NodeTable) -> None:
        """Replace the stored table."""
        self.array = np.frombuffer(json.dumps(dict(nodes.rows)).encode(), np.uint8).copy()

    def get_nodes(self) -> NodeTable:
        """Decode the stored table, which is empty unless it was set."""
        rows = json.loads(self.array.tobytes() or b"{}")
        return NodeTable({label: Node(name, tuple(types), text) for label, (name, types, text) in rows.items()})


def _hash_triples(graph: Graph, triples: ndarray) -> ndarray:
    """Return tabulation hashes `[T]`. A label has independent hashes as a head, as a relation and as a tail."""
    entity_hashes = hash_texts(graph.entities)
    relation_hashes = hash_texts(graph.relations)
    hashes: ndarray = (
        entity_hashes[triples[:, 0], 0] ^ relation_hashes[triples[:, 1], 1] ^ entity_hashes[triples[:, 2], 2]
    )
    return hashes
