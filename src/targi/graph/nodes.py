"""The node table: optional names, types and descriptions of entities and relations, and attribute columns."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from targi.graph.attributes import EntityAttribute


class Node(NamedTuple):
    """One row of a node table. A missing value is empty."""

    name: str = ""
    types: tuple[str, ...] = ()
    description: str = ""


EMPTY_NODE = Node()


@dataclass(frozen=True, eq=False)
class NodeTable:
    """Nodes by label. Indexing with a label that has no row gives `EMPTY_NODE`.

    A graph indexes only the entities of its facts, so no row can change a structural model's scores.

    Attributes:
        rows: The name, types and description of each label.
        attributes: The numeric, date and categorical columns, by column name. Their labels all have a row.
    """

    rows: Mapping[str, Node] = field(default_factory=dict)
    attributes: Mapping[str, EntityAttribute] = field(default_factory=dict)

    @classmethod
    def from_rows(
        cls, rows: Iterable[tuple[str, Node]], attributes: Mapping[str, EntityAttribute] | None = None
    ) -> NodeTable:
        """Build a table. A repeated label keeps its first non-empty name and description, and all its types."""
        merged: dict[str, Node] = {}
        for label, node in rows:
            existing = merged.setdefault(label, node)
            if existing is not node:
                types = tuple(dict.fromkeys(existing.types + node.types))
                merged[label] = Node(existing.name or node.name, types, existing.description or node.description)
        return cls(merged, attributes or {})

    @classmethod
    def merge_tables(cls, tables: Sequence[NodeTable]) -> NodeTable:
        """Merge `tables`, of which the earlier take precedence for a label's name, description and attribute values.

        Attributes with the same name and kind become one. If the kinds differ, the later is renamed `NAME (KIND)`.
        """
        if len(tables) == 1:
            return tables[0]
        attributes: dict[str, EntityAttribute] = {}
        for column_name, attribute in chain.from_iterable(table.attributes.items() for table in tables):
            name = column_name
            while name in attributes and attributes[name].kind != attribute.kind:
                name = f"{name} ({attribute.kind})"
            earlier_values = attributes[name].values if name in attributes else {}
            attributes[name] = EntityAttribute(attribute.kind, {**attribute.values, **earlier_values})
        return cls.from_rows(chain.from_iterable(table.rows.items() for table in tables), attributes)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, label: str) -> Node:
        return self.rows.get(label, EMPTY_NODE)

    def split_label(self, label: str) -> tuple[str, str]:
        """Split `Type:id` into its id space and its id, if the entity has that type. Otherwise return `("", label)`."""
        for type_name in self[label].types:
            # A label such as Hetionet's `Gene::1` is the source's own id.
            if label.startswith(f"{type_name}:") and not label.startswith(f"{type_name}::"):
                return type_name, label[len(type_name) + 1 :]
        return "", label

    @cached_property
    def has_names(self) -> bool:
        """Whether any row has a name."""
        return any(node.name for node in self.rows.values())

    def compute_digest(self) -> str:
        """Return a hexadecimal SHA-256 hash of `rows` that does not depend on their order or on that of their types."""
        rows = sorted((label, node.name, sorted(node.types), node.description) for label, node in self.rows.items())
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()

    def compute_attributes_digest(self) -> str:
        """Return a hexadecimal SHA-256 hash of `attributes`, in any order, or `""` if there are none."""
        if not self.attributes:
            return ""
        columns = {name: (kind, dict(values)) for name, (kind, values) in self.attributes.items()}
        return hashlib.sha256(json.dumps(columns, sort_keys=True).encode()).hexdigest()
