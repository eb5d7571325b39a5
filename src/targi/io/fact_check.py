"""Detection of tables that list triples without asserting them: predictions and review decisions."""

import os
from pathlib import Path

from targi.errors import TargiError
from targi.io.encoded_columns import read_columns
from targi.io.formats import TableSource
from targi.io.lists import DECISION_COLUMN_NAMES, DECISIONS_BY_SPELLING, REJECTED
from targi.io.schema.header import TableHeader, find_column, has_columns, match_column_names
from targi.io.table import DATA_FRAME_FORMAT, InputTable, TableSelection

RESULT_COLUMN_NAMES = ["head", "relation", "tail", "score", "probability"]
RESULT_MARKER_NAMES = ["rank", "known"]  # every table of predictions or scores has one of these
UNAMBIGUOUS_DECISION_NAMES = ["decision", "verdict"]  # a `status` column of yes and no may be an attribute of facts


def check_contains_facts(table: InputTable, header: TableHeader | None, graph_source: TableSource | None) -> None:
    """Raise `TargiError` if `table` contains review decisions, or predictions that the user did not select as facts.

    Args:
        table: A table that is about to be read as facts.
        header: Its header.
        graph_source: The source of the graph, or None if the table supplements a graph. Predictions are accepted if
            this is their own file, or if they are a DataFrame.
    """
    if header is None or not match_column_names(header.names).is_complete:
        return
    decision_column = _find_decision_column(table, header)
    if decision_column is not None:
        raise TargiError(
            f"{table.name} contains review decisions in its column {header.names[decision_column]!r}, so its rejected "
            "rows would be read as facts. Exclude it from the facts, and pass it as --reviewed (in Python, reviewed=)"
        )
    is_result = has_columns(header.names, RESULT_COLUMN_NAMES)
    is_result &= find_column(header.names, RESULT_MARKER_NAMES) is not None
    is_graph_source = isinstance(graph_source, str | os.PathLike) and Path(graph_source).expanduser() == Path(
        table.name
    )
    if is_result and not is_graph_source and table.format_name != DATA_FRAME_FORMAT:
        raise TargiError(
            f"{table.name} contains targi's predictions, which would be read as known facts. Exclude it, or to treat "
            "them as true, keep only its head, relation and tail columns"
        )


def _find_decision_column(table: InputTable, header: TableHeader) -> int | None:
    """Return the index of a column whose name and values are both those of decisions, or None."""
    column = find_column(header.names, DECISION_COLUMN_NAMES)
    if column is None:
        return None
    skipped_counts = table.skipped_counts.copy()
    encoded = read_columns(table, TableSelection([column], header.first_line))
    table.skipped_counts = skipped_counts  # the rows are counted when the table is read as facts
    spellings = {value.casefold() for value in encoded.get_distinct_values(column)}
    if find_column(header.names, UNAMBIGUOUS_DECISION_NAMES) == column:
        is_decision = REJECTED in spellings or spellings <= DECISIONS_BY_SPELLING.keys()
    else:
        is_decision = REJECTED in spellings and spellings <= DECISIONS_BY_SPELLING.keys()
    return column if is_decision else None
