"""Translation of added and removed facts to changes of rows, with checks that the schema can hold them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, NoReturn

import numpy as np

from targi.errors import TargiError
from targi.io.databases.catalog import Reference, SourceTable
from targi.io.databases.labels import NULL_IDS, FactColumns, RowLabeler, format_label, join_key_columns
from targi.io.databases.mapping import FactMapping, TableMapping
from targi.io.databases.strings import find_first_indices, mask_matching, mask_nonempty
from targi.io.table import to_string_array

type LabelTriple = tuple[str, str, str]


@dataclass(eq=False)
class RowChange:
    """An insertion, an update or a deletion.

    Attributes:
        table: The table.
        rows: The 0-based indices of the changed rows in `table.values`. Empty for an insertion.
        match: The current cells that select those rows, by column.
        values: The new cells by column, with None for NULL. None for a deletion.
    """

    table: SourceTable
    rows: list[int] = field(default_factory=list)
    match: dict[str, str] = field(default_factory=dict)
    values: dict[str, str | None] | None = None


class RowChangePlan(NamedTuple):
    """The changes of the mapped tables, in an order in which they can run, and the triples that are left over."""

    changes: list[RowChange]
    unmapped_added: list[LabelTriple]  # no foreign key or junction table has their relation and types
    unmapped_removed: list[LabelTriple]  # no foreign key or junction table states them


def format_triple(triple: LabelTriple) -> str:
    """Format a triple for an error message."""
    return f"({', '.join(map(repr, triple))})"


def check_required_columns(table: SourceTable, values: Mapping[str, str | None], action: str) -> None:
    """Raise `TargiError` if a new row with only `values` would violate a NOT NULL constraint."""
    for name, column in table.columns.items():
        if not column.is_nullable and not column.has_default and values.get(name) is None:
            raise TargiError(
                f"cannot {action}: a new row of {table.name} needs a value for {name}, which is NOT NULL and has no "
                "default. Insert the row yourself, or withdraw the decision"
            )


def check_unique_keys(changes: Collection[RowChange]) -> None:
    """Raise `TargiError` if two rows would have the same values in a unique key after `changes`."""
    for table in dict.fromkeys(change.table for change in changes):
        table_changes = [change for change in changes if change.table is table]
        for key in dict.fromkeys(table.unique_keys):
            writes = [change for change in table_changes if change.values and not change.values.keys().isdisjoint(key)]
            if not writes or not set(key) <= set(table.column_names):
                continue
            new_keys = []
            for change in writes:
                cells = {**(table.get_cells(change.rows[0], key) if change.rows else {}), **(change.values or {})}
                new_keys.append(tuple(cells.get(column) or "" for column in key))
            is_kept = np.ones(table.row_count, bool)
            for index, column in enumerate(key):
                is_kept &= (
                    find_first_indices(table.values[column], to_string_array(row[index] for row in new_keys)) >= 0
                )
            for change in [*writes, *(change for change in table_changes if change.values is None)]:
                is_kept[change.rows] = False
            keys = {tuple(table.get_cells(row, key).values()) for row in np.flatnonzero(is_kept).tolist()}
            for new_key in filter(all, new_keys):
                if new_key in keys:
                    raise TargiError(
                        f"cannot add the facts: two rows of {table.name} would have {', '.join(map(repr, new_key))} "
                        f"in ({', '.join(key)}), which is unique. Reject one of the facts that share it"
                    )
                keys.add(new_key)


def check_deletion(table: SourceTable, tables: Iterable[SourceTable]) -> None:
    """Raise `TargiError` if deleting a row of `table` could cascade to another table."""
    for other in tables:
        if any(reference.target == table.name for reference in other.declared_references):
            raise TargiError(f"cannot delete rows of {table.name}, because a foreign key of {other.name} refers to it")


class RowChangePlanner:
    """Plans the changes of the tables in `mappings` for one set of added and removed triples."""

    def __init__(
        self, mappings: Mapping[str, TableMapping], added: Iterable[LabelTriple], removed: Iterable[LabelTriple]
    ) -> None:
        self._mappings = mappings
        self._added = list(dict.fromkeys(added))
        self._removed = list(dict.fromkeys(removed))
        self._labeler = RowLabeler(mappings)
        self._facts = [fact for mapping in mappings.values() for fact in mapping.facts]
        self._columns = {fact: self._labeler.label_facts(fact) for fact in self._facts}
        self._relations = {fact: set(columns.relation.labels.to_pylist()) for fact, columns in self._columns.items()}
        self._labels = list(dict.fromkeys(label for triple in [*self._added, *self._removed] for label in triple[::2]))
        self._rows_by_label: dict[str, dict[str, list[int]]] = {}
        self._entity_changes: dict[tuple[str, str], RowChange] = {}  # by table and label
        self._dependencies: dict[RowChange, list[RowChange]] = defaultdict(list)  # the new rows that each refers to
        self._junction_changes: list[RowChange] = []
        self._cleared_keys: dict[tuple[FactMapping, str], LabelTriple] = {}  # by foreign key and head
        self._assigned_keys: dict[tuple[FactMapping, str], LabelTriple] = {}

    def plan_changes(self) -> RowChangePlan:
        """Return the changes.

        Raises:
            TargiError: If the schema cannot hold one.
        """
        occurrences = self._find_occurrences()
        for triple in self._removed:
            for fact, rows in occurrences[triple].items():
                self._remove_fact(fact, triple, rows)
        unmapped_added: list[LabelTriple] = []
        for triple in self._added:
            if any(self._mappings[fact.table.name].flag_columns for fact in occurrences[triple]):
                self._reject_addition(triple, "a row already has it, and is marked as false or filtered out")
            if occurrences[triple]:
                continue
            selected = self._select_fact_mapping(triple)
            if selected is None:
                unmapped_added.append(triple)
            elif selected.head is None:
                self._assign_foreign_key(selected, triple)
            else:
                self._insert_junction_row(selected, selected.head, triple)
        for (fact, head), triple in self._cleared_keys.items():
            if (fact, head) not in self._assigned_keys:
                self._clear_foreign_key(fact, triple)
        unmapped_removed = [triple for triple in self._removed if not occurrences[triple]]
        return RowChangePlan(self._order_changes(), unmapped_added, unmapped_removed)

    def _find_occurrences(self) -> dict[LabelTriple, dict[FactMapping, list[int]]]:
        """Return the rows that state each triple among the changed entities."""
        occurrences: dict[LabelTriple, dict[FactMapping, list[int]]] = defaultdict(lambda: defaultdict(list))
        labels = to_string_array(self._labels)
        for fact, columns in self._columns.items():
            is_selected = columns.is_complete
            for column in (columns.head, columns.tail):
                is_selected &= np.append(find_first_indices(column.labels, labels) >= 0, False)[column.codes]
            rows = np.flatnonzero(is_selected)
            for row, triple in zip(rows.tolist(), _decode_triples(columns, rows), strict=True):
                occurrences[triple][fact].append(row)
        return occurrences

    def _find_rows(self, table: SourceTable, label: str) -> list[int]:
        if table.name not in self._rows_by_label:
            labels, codes = self._labeler.label_rows(table)
            indices = find_first_indices(labels, to_string_array(self._labels))
            self._rows_by_label[table.name] = defaultdict(list)
            for row in np.flatnonzero((indices >= 0) & (codes >= 0)).tolist():
                self._rows_by_label[table.name][self._labels[indices[row]]].append(row)
        return self._rows_by_label[table.name][label]

    def _remove_fact(self, fact: FactMapping, triple: LabelTriple, rows: list[int]) -> None:
        if fact.head is None:
            self._cleared_keys[fact, triple[0]] = triple
            return
        table = fact.table
        check_deletion(table, (mapping.table for mapping in self._mappings.values()))
        columns = [*fact.head.columns, *filter(None, [fact.relation_column]), *fact.tail.columns]
        rows_by_cells = defaultdict(list)
        for row in rows:
            rows_by_cells[tuple(table.get_cells(row, columns).items())].append(row)
        self._junction_changes += [RowChange(table, rows, dict(cells)) for cells, rows in rows_by_cells.items()]

    def _select_fact_mapping(self, triple: LabelTriple) -> FactMapping | None:
        """Return the mapping that has the triple's types and its relation, or else a column for any relation."""
        head, relation, tail = triple
        candidates = []
        for fact in self._facts:
            row_type = self._mappings[fact.table.name].type_name
            head_type = self._labeler.get_target_type(fact.head) if fact.head else row_type
            if head.startswith(f"{head_type}:") and tail.startswith(f"{self._labeler.get_target_type(fact.tail)}:"):
                candidates.append(fact)
        matching = [fact for fact in candidates if relation in self._relations[fact]]
        return next(iter([*matching, *(fact for fact in candidates if fact.relation_column)]), None)

    def _get_entity_change(self, table: SourceTable, label: str, triple: LabelTriple) -> RowChange:
        """Return the update of the entity's row, or the insertion of a row if it has none."""
        if (table.name, label) not in self._entity_changes:
            rows = self._find_rows(table, label)
            if not table.primary_key or len(rows) > 1:
                raise TargiError(f"cannot change {format_triple(triple)}: no key identifies its row of {table.name}")
            if rows:
                change = RowChange(table, rows, table.get_cells(rows[0], table.primary_key), {})
            elif len(table.primary_key) == 1:
                key = self._parse_key(self._mappings[table.name].type_name, label, triple)
                change = RowChange(table, values={table.primary_key[0]: key})
            else:
                self._reject_addition(triple, f"{table.name} has no row for {label!r}")
            self._entity_changes[table.name, label] = change
        return self._entity_changes[table.name, label]

    def _parse_key(self, type_name: str, label: str, triple: LabelTriple) -> str:
        key = label.removeprefix(f"{type_name}:")
        if not key or format_label(type_name, key) != label:
            self._reject_addition(triple, f"{label!r} is not the label of any key")
        return key

    def _resolve_reference(
        self, fact: FactMapping, reference: Reference, label: str, triple: LabelTriple, change: RowChange
    ) -> dict[str, str]:
        """Return the cells with which `change` refers to `label`. A row is inserted for a new entity."""
        if not reference.target_columns:
            labels, codes = self._columns[fact][0 if reference is fact.head else 2]
            code = find_first_indices(to_string_array([label]), labels)[0]
            if code >= 0 and (codes == code).any():
                return fact.table.get_cells(int((codes == code).argmax()), reference.columns)
            if len(reference.columns) > 1:
                self._reject_addition(triple, f"no row of {fact.table.name} refers to {label!r}")
            return {reference.columns[0]: self._parse_key(reference.target, label, triple)}
        target = self._mappings[reference.target].table
        cells: Mapping[str, str | None]
        if rows := self._find_rows(target, label):
            cells = target.get_cells(rows[0], reference.target_columns)
        else:
            insertion = self._get_entity_change(target, label, triple)
            self._dependencies[change] += [] if insertion is change else [insertion]
            cells = insertion.values or {}
        values = [cells.get(column) or "" for column in reference.target_columns]
        if not all(values):
            self._reject_addition(triple, f"{label!r} has no {', '.join(reference.target_columns)} to refer to")
        return dict(zip(reference.columns, values, strict=True))

    def _assign_foreign_key(self, fact: FactMapping, triple: LabelTriple) -> None:
        head, _, tail = triple
        table = fact.table
        change = self._get_entity_change(table, head, triple)
        assert change.values is not None
        current_tail = self._get_current_tail(fact, change) if (fact, head) not in self._cleared_keys else None
        if other_triple := self._assigned_keys.get((fact, head)):
            current_tail = other_triple[2]
        if current_tail is not None:
            self._reject_addition(
                triple,
                f"the foreign key {table.name} ({', '.join(fact.tail.columns)}) holds one value, which is "
                f"{current_tail!r}. Reject one of the two facts",
            )
        self._assigned_keys[fact, head] = triple
        shared_columns = self._find_shared_columns(fact)
        for column, value in self._resolve_reference(fact, fact.tail, tail, triple, change).items():
            old_value = table.get_cells(change.rows[0], [column])[column] if change.rows else change.values.get(column)
            if column in shared_columns and old_value not in (None, value):
                self._reject_addition(triple, f"it would change {table.name}.{column}, which is part of another key")
            change.values[column] = value
            if change.rows:
                change.match[column] = old_value or ""

    def _get_current_tail(self, fact: FactMapping, change: RowChange) -> str | None:
        """Return the label that the row refers to, or its raw value if that has none."""
        if not change.rows:
            return None
        row = change.rows[0]
        tails = self._columns[fact].tail
        if tails.codes[row] >= 0:
            return tails.decode_rows(np.array([row]))[0]
        value = join_key_columns(fact.table, fact.tail.columns)[row : row + 1]
        return str(value[0].as_py()) if mask_nonempty(value)[0] and not mask_matching(value, NULL_IDS)[0] else None

    def _clear_foreign_key(self, fact: FactMapping, triple: LabelTriple) -> None:
        table = fact.table
        change = self._get_entity_change(table, triple[0], triple)
        assert change.values is not None
        shared_columns = self._find_shared_columns(fact)
        columns = [name for name in fact.tail.columns if table.columns[name].is_nullable and name not in shared_columns]
        if not columns:
            raise TargiError(
                f"cannot remove {format_triple(triple)}: the foreign key {table.name} ({', '.join(fact.tail.columns)}) "
                "is NOT NULL or part of another key. Accept a replacement for the fact, or delete the row yourself"
            )
        change.match |= table.get_cells(change.rows[0], fact.tail.columns)
        change.values |= dict.fromkeys(columns)

    def _find_shared_columns(self, fact: FactMapping) -> set[str]:
        """Return the columns of the table on which its entities' labels, or other facts, depend."""
        table = fact.table
        columns = set(table.primary_key)
        for mapping in self._mappings.values():
            for reference in [*mapping.table.references, *mapping.table.declared_references]:
                if mapping.table is table and reference.columns != fact.tail.columns:
                    columns.update(reference.columns)
                if reference.target == table.name:
                    columns.update(reference.target_columns)
        return columns

    def _insert_junction_row(self, fact: FactMapping, head: Reference, triple: LabelTriple) -> None:
        values: dict[str, str | None] = {}
        change = RowChange(fact.table, values=values)
        values |= self._resolve_reference(fact, head, triple[0], triple, change)
        for column, value in self._resolve_reference(fact, fact.tail, triple[2], triple, change).items():
            if values.setdefault(column, value) != value:
                self._reject_addition(triple, f"its head and tail need different values of {fact.table.name}.{column}")
        if reference := fact.relation_reference:
            row = find_first_indices(to_string_array([triple[1]]), self._labeler.list_relation_labels(reference))[0]
            if row < 0:
                self._reject_addition(triple, f"{reference.target} has no row for the relation")
            target = self._mappings[reference.target].table
            values[reference.columns[0]] = target.values[reference.target_columns[0]][int(row)].as_py()
        elif fact.relation_column:
            values[fact.relation_column] = triple[1]
        check_required_columns(fact.table, values, f"add {format_triple(triple)}")
        self._junction_changes.append(change)

    def _order_changes(self) -> list[RowChange]:
        """Return the changes that free a unique value first, and each new row before the rows that refer to it."""
        for (_, label), change in self._entity_changes.items():
            if not change.rows:
                check_required_columns(change.table, change.values or {}, f"add the new entity {label!r}")
        changes = [*self._junction_changes, *self._entity_changes.values()]
        changes.sort(key=lambda change: (any((change.values or {}).values()), not change.rows))
        sorter: TopologicalSorter[RowChange] = TopologicalSorter(dict.fromkeys(changes, ()))
        for change in changes:
            sorter.add(change, *self._dependencies[change])
        try:
            return list(sorter.static_order())
        except CycleError as error:
            raise TargiError("cannot add new entities that refer to each other; insert their rows first") from error

    def _reject_addition(self, triple: LabelTriple, reason: str) -> NoReturn:
        raise TargiError(f"cannot add {format_triple(triple)}: {reason}")


def _decode_triples(columns: FactColumns, rows: np.ndarray) -> Iterable[LabelTriple]:
    heads, relations, tails = (column.decode_rows(rows) for column in columns)
    return zip(heads, relations, tails, strict=True)
