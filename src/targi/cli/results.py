"""Output of a command's result table, to the terminal or to a file."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

if TYPE_CHECKING:
    from pandas import DataFrame

    from targi.graph.graph import Graph

OutputOption = Annotated[
    Path | None,
    Parameter(help="Write a .csv, .tsv, .parquet, .jsonl, .ttl or .nt file, or with -, CSV to standard output."),
]
MissingOption = Annotated[
    float | None,
    Parameter(help="The fraction of all true facts that the graph is missing, such as 0.2. Default: estimated."),
]
NO_PREDICTIONS_MESSAGE = "Nothing to predict: every possible answer is already known."
PARTIAL_FAILURE_STATUS = 3  # the exit status when some input rows were invalid and the others were answered


def emit_results(frame: DataFrame, graph: Graph, out: Path | None, empty_message: str = NO_PREDICTIONS_MESSAGE) -> None:
    """Write `frame` to `out`, or print it if `out` is None. Then print its notes."""
    from targi.io.writers import STANDARD_OUTPUT, write_frame
    from targi.terminal import print_note

    if out:
        write_frame(frame, out)
        if out != STANDARD_OUTPUT:
            print_note(f"Wrote {len(frame):,} rows to {out}")
    elif frame.empty:
        print_note(empty_message)
    else:
        _print_frame(frame, graph)
    for note in frame.attrs["notes"]:
        print_note(note)


def emit_results_and_exit(
    frame: DataFrame, graph: Graph, out: Path | None, empty_message: str = NO_PREDICTIONS_MESSAGE
) -> None:
    """Call `emit_results`, and then exit with `PARTIAL_FAILURE_STATUS` if any row is invalid."""
    emit_results(frame, graph, out, empty_message)
    if count_invalid_rows(frame):
        sys.exit(PARTIAL_FAILURE_STATUS)


def count_invalid_rows(frame: DataFrame) -> int:
    """Return the number of rows that have an `error`."""
    return int(frame["error"].count()) if "error" in frame else 0


def _print_frame(frame: DataFrame, graph: Graph) -> None:
    """Print `frame` with names instead of ids, and with each row's error or explanation below it."""
    from targi.io.writers import NESTED_COLUMNS
    from targi.terminal import print_aligned_rows

    table = frame.astype(object).where(frame.notna(), None)
    remark_columns = table.reindex(columns=["error", "why"], fill_value="")
    remarks = [error or explanation or "" for error, explanation in remark_columns.to_numpy()]
    table = table.drop(columns=["head_name", "tail_name", "why", "error", *NESTED_COLUMNS], errors="ignore")
    resolvers = {"head": graph.entity_names, "relation": graph.relation_names, "tail": graph.entity_names}
    for column, resolver in resolvers.items():
        if column in table:
            table[column] = table[column].map(resolver.get_display_name)
    print_aligned_rows(list(table.columns), list(table.itertuples(index=False)), remarks)
