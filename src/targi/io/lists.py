"""Readers for two auxiliary inputs of a prediction: a list of candidate entities, and a file of review decisions."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from targi.errors import TargiError
from targi.graph.explanation import Triple
from targi.graph.labels import normalize_label
from targi.io.encoded_columns import read_columns
from targi.io.formats import READERS_BY_EXTENSION, TableSource, is_data_frame, open_tables
from targi.io.input_files import find_input_files
from targi.io.options import ReadOptions
from targi.io.schema.header import TableHeader, find_column, find_header, find_node_id_column, match_column_names
from targi.io.table import InputTable, TableSelection, to_label

ACCEPTED = "accepted"
REJECTED = "rejected"
UNDECIDED = "undecided"
DECISION_COLUMN_NAMES = ["decision", "verdict", "accepted", "accept", "review", "status"]  # in order of preference
DECISIONS_BY_SPELLING = {
    **dict.fromkeys((ACCEPTED, "accept", "yes", "y", "true", "1"), ACCEPTED),
    **dict.fromkeys((REJECTED, "reject", "no", "n", "false", "0"), REJECTED),
    **dict.fromkeys((UNDECIDED, "", "skip", "skipped", "?"), UNDECIDED),
}
_LIST_SEPARATORS = ("tab", "comma", "semicolon")


class DecisionRow(NamedTuple):
    """One row of a decision file."""

    fact: Triple
    decision: str  # `ACCEPTED`, `REJECTED` or `UNDECIDED`
    time_text: str = ""
    location: str = ""  # the file and line, for messages


class DecisionColumns(NamedTuple):
    """The header of a decision file, and the indices of its columns."""

    header: TableHeader
    required: list[int]  # head, relation, tail and decision
    time: int | None


class EntityList(NamedTuple):
    """A list of entity ids or names, parsed once with each possible separator.

    A name may contain a comma or a semicolon, so the caller selects the parse that matches the graph best.
    """

    names_by_separator: list[list[str]]


def read_entity_list(source: EntityList | str | Path | Iterable[object]) -> EntityList:
    """Read entities from a collection of names, or from the id column (else the first) of a file or DataFrame.

    An `EntityList` is returned unchanged.
    """
    if isinstance(source, EntityList):
        return source
    table_sources: Iterable[TableSource]
    if isinstance(source, str | Path):
        table_sources = find_input_files(str(source), READERS_BY_EXTENSION)
    elif is_data_frame(source):
        table_sources = [source]
    else:
        return EntityList([[normalize_label(to_label(name)) for name in source]])
    names_by_separator: dict[str, list[str]] = {separator: [] for separator in _LIST_SEPARATORS}
    for table_source in table_sources:
        for separator, names in names_by_separator.items():
            for table in open_tables(table_source, ReadOptions(separator=separator, force_separator=True)):
                names += _read_id_column(table)
    return EntityList(list(names_by_separator.values()))


def _read_id_column(table: InputTable) -> list[str]:
    if table.is_empty:
        return []
    column = find_node_id_column(table.column_names or table.preview_rows[0].cells) or 0
    encoded = read_columns(table, TableSelection([column]))
    return [label for label in encoded.decode_column(column) if label]


def read_decision_rows(source: TableSource | dict[Triple, str] | None) -> list[DecisionRow]:
    """Return the rows of a decision file, in file order and with their names as written."""
    if source is None:
        return []
    if isinstance(source, dict):
        return [DecisionRow(fact, decision) for fact, decision in source.items()]
    tables = (table for table in open_tables(source, ReadOptions()) if not table.is_empty)
    return [row for table in tables for row in _read_decision_table(table)]


def _read_decision_table(table: InputTable) -> Iterator[DecisionRow]:
    columns = find_decision_columns(table)
    time_columns = [] if columns.time is None else [columns.time]
    encoded = read_columns(table, TableSelection([*columns.required, *time_columns], columns.header.first_line))
    for row, line_number in enumerate(encoded.line_numbers):
        head, relation, tail, spelling, *time_cells = encoded.get_row(row)
        location = f"{table.name}, line {line_number}"
        decision = DECISIONS_BY_SPELLING.get(spelling.casefold())
        if decision is None:
            raise TargiError(
                f"{location}: {spelling!r} is neither {ACCEPTED} nor {REJECTED}; "
                "use one of those, or leave the decision empty"
            )
        time_text = "".join(time_cells)
        if decision == UNDECIDED and spelling.casefold() != UNDECIDED and not time_text:
            continue  # a row that nobody has reviewed must not revert another row's decision
        if head and relation and tail:
            yield DecisionRow((head, relation, tail), decision, time_text, location)
        elif decision != UNDECIDED:
            raise TargiError(f"{location}: the row is {decision}, but its head, relation or tail is empty")


def find_decision_columns(table: InputTable) -> DecisionColumns:
    """Identify the columns of a decision file from its header."""
    header = find_header(table)
    names = header.names if header else []
    named = match_column_names(names)
    decision_column = find_column(names, DECISION_COLUMN_NAMES)
    if header is None or named.head is None or named.tail is None or not named.relations or decision_column is None:
        raise TargiError(f"{table.name} needs a header with the columns head, relation, tail and decision")
    required = [named.head, named.relations[0], named.tail, decision_column]
    return DecisionColumns(header, required, find_column(names, ["time"]))
