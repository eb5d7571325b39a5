"""Inference of id spaces: the types within which the ids of a head or tail column are unique.

The id `1` in the id space `movie` has the label `movie:1` and the type `movie`. Ids that need no id space to be
distinct, such as names and IRIs, keep their labels and only get the type.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from targi.errors import TargiError
from targi.io.encoded_columns import EncodedColumns
from targi.io.options import ReadOptions
from targi.io.schema.column_order import ColumnOrder
from targi.io.schema.entity_kinds import (
    compare_kinds,
    extract_kind,
    extract_kinds,
    find_matching_kind,
    is_id_column_name,
    parse_qualified_id_name,
    split_words,
    unify_type_spellings,
)
from targi.io.schema.header import HEAD_TAIL_INITIALS, HEAD_TAIL_NAMES, find_column, parse_neo4j_field

QUERY_PLACEHOLDER = "?"
TYPE_SUFFIXES = ("type", "nodetype", "entitytype", "kind", "category", "class")
# If independent ids would coincide in this many rows, the probability that none does is below 0.001.
MIN_EXPECTED_SELF_LOOPS = 7
_RDF_TERM_TYPES = {"uri", "iri", "bnode", "literal", "typed-literal"}  # SPARQL results' `subject.type`


@dataclass(frozen=True)
class IdSpace:
    """The types of the ids in a head or tail column. The default instance is that of untyped ids.

    Attributes:
        name: The type of every id, unless there is a `type_column`.
        is_prefix: Whether the type is part of each label.
        type_column: The index of the column that gives each row's type.
        types_by_cell: The type that each value of `type_column` stands for.
    """

    name: str = ""
    is_prefix: bool = False
    type_column: int | None = None
    types_by_cell: Mapping[str, str] = field(default_factory=dict)

    @property
    def types(self) -> set[str]:
        """All the types of the column's ids."""
        return {self.name, *self.types_by_cell.values()} - {""}

    def to_cells(self, label: str, column: int) -> dict[int, str] | None:
        """Return the cells that state `label` in the id column `column`, or None if it is in another id space."""
        if not self.is_prefix:
            return {column: label}
        for cell, type_name in {self.name: self.name, **self.types_by_cell}.items():
            if type_name and label.startswith(f"{type_name}:"):
                type_cells = {} if self.type_column is None else {self.type_column: cell}
                return {column: label.removeprefix(f"{type_name}:"), **type_cells}
        return None


type IdSpacePair = tuple[IdSpace, IdSpace]  # of the head and the tail
NO_ID_SPACES = (IdSpace(), IdSpace())


def qualify_id(type_name: str, bare_id: str) -> str:
    """Return the label of an id in the id space `type_name`. Labels and the query placeholder are unchanged."""
    if not type_name or bare_id in ("", QUERY_PLACEHOLDER) or bare_id.startswith(f"{type_name}:"):
        return bare_id
    return f"{type_name}:{bare_id}"


def find_declared_id_space(column_name: str) -> str:
    """Return the id space in a column name of Neo4j, `:START_ID(Person)`, or of LDBC, `Person.id`."""
    return parse_neo4j_field(column_name).id_space or parse_qualified_id_name(column_name)


def find_type_columns(names: Sequence[str]) -> list[int]:
    """Return the columns of the head's and the tail's type, such as `head_type` and `tail_type`, or an empty list."""
    for stems in (*HEAD_TAIL_NAMES, *HEAD_TAIL_INITIALS):
        head, tail = (find_column(names, [stem + suffix for suffix in TYPE_SUFFIXES]) for stem in stems)
        if head is not None and tail is not None:
            return [head, tail]
    return []


@dataclass(frozen=True)
class IdSpaceResolver:
    """Determines the id spaces of one table.

    Attributes:
        source_name: The table's name in messages.
        names: Its column names, or an empty list.
        order: Its column order.
        encoded: Its columns, including any type columns.
        options: The user's options, with the id spaces of the graph's other tables.
        refers_to_graph: Whether the table contains queries, candidates or targets, which add no id space.
    """

    source_name: str
    names: Sequence[str]
    order: ColumnOrder
    encoded: EncodedColumns
    options: ReadOptions
    refers_to_graph: bool

    def resolve_id_spaces(self) -> IdSpacePair:
        """Return the id spaces of the head and tail, from the first of these that applies.

        1. A type column for each.
        2. Column names that declare them.
        3. `options.id_spaces`, the id spaces of other tables, and the kinds of entity that the column names denote.

        Raises:
            TargiError: If integer ids overlap, and the names do not show whether they denote the same entities.
        """
        if id_spaces := self._resolve_type_columns():
            return id_spaces
        if self.options.id_spaces == "shared":
            return NO_ID_SPACES
        head, tail = (find_declared_id_space(self._get_name(column)) for column in self._columns)
        if head or tail:
            return self._build_declared_space(head), self._build_declared_space(tail)
        return NO_ID_SPACES if self.refers_to_graph else self._resolve_from_kinds()

    @property
    def _columns(self) -> tuple[int, int]:
        return self.order.head, self.order.tail

    def _get_name(self, column: int) -> str:
        return self.names[column] if column < len(self.names) else ""

    def _find_known_space(self, kind: str) -> str | None:
        return find_matching_kind(kind, self.options.known_id_spaces)

    def _build_declared_space(self, name: str) -> IdSpace:
        if self.refers_to_graph:
            name = self._find_known_space(name) or ""
        return IdSpace(name, is_prefix=bool(name))

    def _has_integer_ids(self, column: int) -> bool:
        return len(self.encoded) > 0 and all(map(str.isdecimal, self.encoded.get_distinct_values(column)))

    def _resolve_type_columns(self) -> IdSpacePair | None:
        type_columns = find_type_columns(self.names)
        if not type_columns or any(column in self.order or column not in self.encoded.codes for column in type_columns):
            return None
        counts = self.encoded.count_values(type_columns[0]) + self.encoded.count_values(type_columns[1])
        cell_counts = Counter({self.encoded.dictionary[code]: counts[code] for code in np.flatnonzero(counts)})
        del cell_counts[""]
        if cell_counts.keys() <= _RDF_TERM_TYPES:
            return None
        known_spellings = {name.casefold(): name for name in self.options.known_id_spaces}
        types_by_cell = {
            cell: known_spellings.get(name.casefold(), name) for cell, name in unify_type_spellings(cell_counts).items()
        }
        is_prefix = not self.options.known_id_spaces.isdisjoint(types_by_cell.values())
        if not is_prefix and not self.refers_to_graph and self.options.id_spaces != "shared":
            is_prefix = self.options.id_spaces == "separate" or self._are_ids_local(type_columns, types_by_cell)
        head, tail = (IdSpace("", is_prefix, column, types_by_cell) for column in type_columns)
        return head, tail

    def _are_ids_local(self, type_columns: list[int], types_by_cell: Mapping[str, str]) -> bool:
        """Return whether the ids are unique only within a type: they are integers, or one occurs with two types."""
        is_global_index = self._get_name(self.order.head) == "x_index"  # PrimeKG's
        if not is_global_index and all(map(self._has_integer_ids, self._columns)):
            return True
        type_to_index = {name: index for index, name in enumerate(set(types_by_cell.values()))}
        type_indices = np.array(
            [type_to_index.get(types_by_cell.get(cell, ""), -1) for cell in self.encoded.dictionary]
        )
        types = np.concatenate([type_indices[self.encoded.codes[column]] for column in type_columns])
        ids = np.concatenate([self.encoded.codes[column] for column in self._columns])[types >= 0]
        types = types[types >= 0]
        last_types = np.zeros(len(self.encoded.dictionary), types.dtype)
        last_types[ids] = types
        repeated_ids = self.encoded.dictionary[np.unique(ids[last_types[ids] != types])]
        return any(":" not in label for label in repeated_ids)  # an IRI or CURIE is one entity with several types

    def _resolve_from_kinds(self) -> IdSpacePair:
        names = [self._get_name(column) for column in self._columns]
        kinds = extract_kinds(*names)
        known_spaces = [self._find_known_space(kind) for kind in kinds]
        comparison = compare_kinds(*kinds)
        if all(known_spaces) or (comparison == "same" and self.options.id_spaces is None):
            head, tail = (IdSpace(name or "", is_prefix=bool(name)) for name in known_spaces)
            return head, tail
        if self.options.id_spaces == "separate":
            head_name, tail_name = _name_separate_spaces(names)
            return IdSpace(known_spaces[0] or head_name, True), IdSpace(known_spaces[1] or tail_name, True)

        head_counts, tail_counts = map(self.encoded.count_values, self._columns)
        is_common = (head_counts > 0) & (tail_counts > 0)
        are_integers = [self._has_integer_ids(column) for column in self._columns]
        are_keys = all(map(is_id_column_name, names))
        if comparison == "unknown" and all(are_integers) and is_common.any():
            if self._are_self_loops_excluded(head_counts, tail_counts):
                shared_name = known_spaces[0] or known_spaces[1] or ""
                return IdSpace(shared_name, bool(shared_name)), IdSpace(shared_name, bool(shared_name))
            self._raise_ambiguous_ids(names, self.encoded.dictionary[is_common.argmax()])
        # Equal names are the same entity unless the header says that they are keys.
        is_typed = comparison == "different" and (are_keys or any(are_integers))
        head, tail = (
            IdSpace(known_space, True)
            if known_space
            else IdSpace(kind if is_typed else "", is_typed and (is_integer or bool(is_common.any())))
            for kind, known_space, is_integer in zip(kinds, known_spaces, are_integers, strict=True)
        )
        return head, tail

    def _are_self_loops_excluded(self, head_counts: np.ndarray, tail_counts: np.ndarray) -> bool:
        """Return whether no row has equal ids although many would, were the columns numbered independently."""
        expected_count = head_counts @ tail_counts / len(self.encoded)
        has_self_loop = (self.encoded.codes[self.order.head] == self.encoded.codes[self.order.tail]).any()
        return bool(expected_count >= MIN_EXPECTED_SELF_LOOPS and not has_self_loop)

    def _raise_ambiguous_ids(self, names: list[str], common_id: str) -> None:
        head_name, tail_name = names
        raise TargiError(
            f"{self.source_name}: the columns {head_name!r} and {tail_name!r} have integer ids in common, such as "
            f"{common_id}, and their names do not show whether those are the same entities. If {head_name} {common_id} "
            f"and {tail_name} {common_id} are distinct, pass {self.options.format_option('id_spaces', 'separate')}. "
            f"If they are one entity, pass {self.options.format_option('id_spaces', 'shared')}"
        )


def _name_separate_spaces(column_names: list[str]) -> list[str]:
    """Name two id spaces after the columns' kinds, or else their names, or else `head` and `tail`."""
    kinds = [extract_kind(name) for name in column_names]
    stems = ["_".join(word for word in split_words(name) if word.lower() != "id") for name in column_names]
    candidates = [[kind or stem for kind, stem in zip(kinds, stems, strict=True)], stems]
    return next((pair for pair in candidates if all(pair) and pair[0].lower() != pair[1].lower()), ["head", "tail"])


def misses_id_space(
    names: Sequence[str], order: ColumnOrder, id_spaces: IdSpacePair, known_id_spaces: frozenset[str]
) -> bool:
    """Return whether a table that was read with `id_spaces` has a column that belongs to one of `known_id_spaces`."""
    kinds = extract_kinds(names[order.head], names[order.tail])
    for kind, id_space in zip(kinds, id_spaces, strict=True):
        if id_space.type_column is not None:
            if not id_space.is_prefix and not known_id_spaces.isdisjoint(id_space.types):
                return True
        elif (known_space := find_matching_kind(kind, known_id_spaces)) and id_space != IdSpace(known_space, True):
            return True
    return False
