"""Translation of added and removed facts into edits of the rows of the tables that state them."""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Never

import numpy as np

from targi.errors import TargiError
from targi.graph.explanation import Triple
from targi.graph.labels import normalize_label
from targi.io.amendments import AmendedGraph, index_triples
from targi.io.options import ReadOptions
from targi.io.table import ITEM_SEPARATOR, InputTable, to_label
from targi.io.triples import ParsedTriples

type Cells = dict[int, str]  # by column index; `ITEM_SEPARATOR` joins the items of a list-valued cell
type FactTable = tuple[InputTable, ParsedTriples]

CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # converts to a 64-bit integer and back unchanged


class UnsupportedFormatError(TargiError):
    """A source cannot be copied whole, so its changes need a change set, for which `change_set_name` is a file name."""

    def __init__(self, cause: str, change_set_name: str = "changes.cypher") -> None:
        super().__init__(f"{cause}; write a change set with --out {change_set_name}")
        self.change_set_name = change_set_name


@dataclass(frozen=True)
class TableEdit:
    """The changes to one table. Rows are identified by the line numbers that its reader assigns.

    Attributes:
        table: The table.
        options: The options with which it was read.
        header: Its column names, if it has any.
        fact_columns: The head, relation and tail columns, without any that it lacks.
        replaced_rows: For each row that states a removed fact, the cells of each other fact that it states. That list
            is empty unless the row has a list-valued cell or is undirected.
        added_rows: The cells of each new row.
        template_line: The last row of facts, whose types and formatting new rows follow.
        template_cells: The cells of a fact in that row.
        example_lines: Rows that show how the table spells the labels in `added_rows`.
    """

    table: InputTable
    options: ReadOptions
    header: tuple[str, ...] | None
    fact_columns: Sequence[int]
    replaced_rows: dict[int, list[Cells]]
    added_rows: list[Cells]
    template_line: int
    template_cells: Cells
    example_lines: set[int]

    @property
    def visited_lines(self) -> list[int]:
        """The sorted rows that an editor must parse. It can copy all others."""
        return sorted({*self.replaced_rows, *self.example_lines, self.template_line})

    def merge_rows(self, rows: list[Cells]) -> list[Cells]:
        """Merge `rows` that differ only in the head, the relation or the tail into one with a list-valued cell."""
        for column in reversed(self.fact_columns):
            groups = defaultdict(list)
            for cells in rows:
                groups[frozenset((cells | {column: ""}).items())].append(cells[column])
            rows = [dict(key) | {column: ITEM_SEPARATOR.join(items)} for key, items in groups.items()]
        return rows


def plan_edits(tables: Sequence[FactTable], amended: AmendedGraph, added: set[Triple]) -> list[TableEdit]:
    """Return the edits that make `tables` state `added`, and none of the facts that `amended` removes.

    A removed fact is deleted from every row of every table. An added fact goes to the table that has the most facts of
    its relation, among those that can contain it.

    Raises:
        TargiError: If no table can contain an added fact.
    """
    tables = [(table, parsed) for table, parsed in tables if len(parsed.triples)]
    original = amended.original
    removed = original.with_facts(index_triples(original, amended.changes.removed))
    edits = []
    for (table, parsed), added_facts in zip(
        tables, _assign_added_facts(tables, added, amended.original.undirected_relations), strict=True
    ):
        is_removed = removed.contains_triples(parsed.to_graph_indices(original))
        if not added_facts and not is_removed.any():
            continue
        replaced_rows: dict[int, list[Cells]] = {line: [] for line in parsed.line_numbers[is_removed].tolist()}
        for row in np.flatnonzero(np.isin(parsed.line_numbers, list(replaced_rows)) & ~is_removed).tolist():
            replaced_rows[int(parsed.line_numbers[row])].append(_convert_to_cells(parsed, parsed.get_labels(row)))
        template_row = int(parsed.line_numbers.argmax())
        edit = TableEdit(
            table=table,
            options=parsed.layout.options,
            header=parsed.layout.header,
            fact_columns=parsed.layout.order.columns,
            replaced_rows=replaced_rows,
            added_rows=[
                _convert_to_cells(parsed, fact, fact[1] in original.undirected_relations) for fact in added_facts
            ],
            template_line=int(parsed.line_numbers[template_row]),
            template_cells=parsed.layout.to_cells(parsed.get_labels(template_row)) or {},
            example_lines=_find_example_lines(parsed, {label for fact in added_facts for label in fact}),
        )
        edits.append(edit)
    return edits


def convert_cell(text: str, example: object) -> object:
    """Return the value for the cell `text` in a typed format. It is `example`, or a value of its type if possible."""
    if not text:
        return None
    if isinstance(example, list):
        items_by_label = {normalize_label(to_label(item)): item for item in example}
        example_item = example[0] if example else ""
        return [convert_cell(label, items_by_label.get(label, example_item)) for label in text.split(ITEM_SEPARATOR)]
    if normalize_label(to_label(example)) == text:
        return example
    if isinstance(example, bool):
        return text.lower() in ("1", "true")
    if isinstance(example, uuid.UUID):
        return uuid.UUID(text)
    return int(text) if type(example) is int and CANONICAL_INTEGER.fullmatch(text) else text


def drop_reverse_facts(facts: set[Triple], undirected_relations: frozenset[str]) -> list[Triple]:
    """Return the sorted `facts`, with one direction of each fact of `undirected_relations`."""
    return sorted(
        fact for fact in facts if fact[1] not in undirected_relations or fact <= fact[::-1] or fact[::-1] not in facts
    )


def format_fact(fact: Iterable[str]) -> str:
    """Format a fact's labels for an error message."""
    return f"({', '.join(repr(label[:60]) for label in fact)})"


def raise_unsupported_fact(source_name: str, fact: Iterable[str], cause: str) -> Never:
    """Raise the `TargiError` for an accepted fact that the source cannot contain."""
    raise TargiError(
        f"{source_name} cannot contain the fact {format_fact(fact)}: {cause}. Nothing was written; "
        "withdraw that decision, or write a change set (--out changes.cypher or changes.ru)"
    )


def _assign_added_facts(
    tables: Sequence[FactTable], added: set[Triple], undirected_relations: frozenset[str]
) -> list[list[Triple]]:
    """Return the facts to add to each table. An undirected row states both directions, so one is omitted."""
    relation_sizes = [
        dict(zip(parsed.relations, np.bincount(parsed.triples[:, 1]).tolist(), strict=False)) for _, parsed in tables
    ]
    facts_by_table: list[list[Triple]] = [[] for _ in tables]
    stated_facts = set()
    for fact in sorted(added):
        if fact in stated_facts:
            continue
        head, relation, tail = fact
        indices = [index for index, (_, parsed) in enumerate(tables) if parsed.layout.to_cells(fact) is not None]
        if not indices:
            cause = "its columns cannot state that relation, or ids of those types"
            raise_unsupported_fact(tables[0][0].name if len(tables) == 1 else "The input", fact, cause)
        index = max(indices, key=lambda index: relation_sizes[index].get(relation, 0))
        facts_by_table[index].append(fact)
        table, parsed = tables[index]
        can_flag_row = parsed.layout.to_cells(fact, is_undirected=True) != parsed.layout.to_cells(fact)
        if table.is_undirected or (can_flag_row and relation in undirected_relations):
            stated_facts.add((tail, relation, head))
    return facts_by_table


def _convert_to_cells(parsed: ParsedTriples, fact: Triple, is_undirected: bool = False) -> Cells:
    cells = parsed.layout.to_cells(fact, is_undirected=is_undirected)
    if cells is None:
        raise_unsupported_fact(parsed.layout.source_name, fact, "its columns cannot state it in a row by itself")
    return cells


def _find_example_lines(parsed: ParsedTriples, labels: set[str]) -> set[int]:
    """Return, for each of the head, relation and tail columns, the first line of each of `labels` in it."""
    is_entity_selected = np.array([label in labels for label in parsed.entities])
    is_relation_selected = np.array([label in labels for label in parsed.relations])
    lines = set()
    masks = (is_entity_selected, is_relation_selected, is_entity_selected)
    for indices, is_selected in zip(parsed.triples.T, masks, strict=True):
        rows = np.flatnonzero(is_selected[indices])
        _, first_occurrences = np.unique(indices[rows], return_index=True)
        lines.update(parsed.line_numbers[rows[first_occurrences]].tolist())
    return lines
