"""The id spaces of a loaded graph, and the assignment of the bare ids in queries, candidates and targets to them."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from targi.graph.graph import Graph
from targi.io.schema.id_spaces import QUERY_PLACEHOLDER, qualify_id


class GraphIdSpaces:
    """The id spaces of `graph`. An entity is in the id space `T` if its label is `T:id` and it has the type `T`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._find_spaces: Callable[[int, int], list[str]] = cache(self._compute_spaces)
        self._entity_spaces = np.array([self._get_space(label) for label in graph.entities if graph.nodes], object)
        self.names = frozenset(self._entity_spaces) - {""}

    def is_bare_id(self, text: str) -> bool:
        """Return whether `text` may be an id without its id space, as it is neither a label nor the placeholder."""
        return (
            text != QUERY_PLACEHOLDER and text not in self.graph.entity_to_index and text not in self.graph.nodes.rows
        )

    def find_label(self, bare_id: str, relation: int, position: int) -> str:
        """Return the label of `bare_id` in the id space that its position implies, or else `bare_id` itself.

        Args:
            bare_id: An id, or a name, which is left for `NameResolver`.
            relation: The relation's index, or -1 if it is unknown.
            position: 0 for a head, and 2 for a tail.
        """
        labels = [qualify_id(space, bare_id) for space in self._find_spaces(relation, position)]
        known_labels = [label for label in labels if label in self.graph.nodes.rows]
        if len(known_labels) == 1:
            return known_labels[0]
        is_new_entity = len(labels) == 1 and bare_id.isdecimal() and bare_id not in self._decimal_names
        return labels[0] if is_new_entity else bare_id

    def _get_space(self, label: str) -> str:
        for type_name in self.graph.nodes[label].types:
            if label.startswith(f"{type_name}:") and not label.startswith(f"{type_name}::"):  # not Hetionet's ids
                return type_name
        return ""

    def _compute_spaces(self, relation: int, position: int) -> list[str]:
        facts = self.graph.facts
        entities = facts[:, position] if relation < 0 else facts[facts[:, 1] == relation, position]
        return sorted(set(self._entity_spaces[np.unique(entities)]))

    @cached_property
    def _decimal_names(self) -> set[str]:
        return {node.name for node in self.graph.nodes.rows.values() if node.name.isdecimal()}
