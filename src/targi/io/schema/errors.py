"""The errors for a column order that the user must specify, with the options that select each reading."""

from collections.abc import Sequence

from targi.errors import TargiError, join_truncated
from targi.io.encoded_columns import EncodedColumns
from targi.io.options import ReadOptions
from targi.io.schema.column_order import ColumnOrder, InferredColumnOrder
from targi.io.schema.header import normalize_column_name
from targi.io.table import DATA_FRAME_FORMAT, InputTable, format_row

MAX_LISTED_COLUMNS = 12


class AmbiguousColumnsError(TargiError):
    """The columns of the table `source_name` are ambiguous, and `column_names` are the likeliest."""

    def __init__(self, message: str, source_name: str = "", column_names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.source_name = source_name
        self.column_names = tuple(column_names)


def build_missing_columns_error(table: InputTable, names: list[str], options: ReadOptions) -> TargiError:
    """Return the error for a table whose header, `names`, lacks the columns that `options` names."""
    first_row = names or [cell for row in table.preview_rows[:1] for cell in row.cells]
    return TargiError(
        f"{table.name} has no header with the requested columns {', '.join(options.requested_columns)}; its first "
        f"row is {format_row(first_row)}. Use names from its header, or column numbers"
    )


def build_first_row_error(
    table: InputTable, encoded: EncodedColumns, order: ColumnOrder, options: ReadOptions
) -> TargiError:
    """Return the error for a first row that could be a header or a fact."""
    names = [encoded.get_cell(0, column) for column in order.columns]
    message = (
        f"{table.name}: the first row, {format_row(encoded.get_row(0))}, could be a header or a fact. If it is a "
        f"header, pass {_format_names_option(names, options)}. If it is a fact, pass the same columns by number "
        f"({','.join(_to_column_numbers(order))})"
    )
    return AmbiguousColumnsError(message, table.name, names)


def build_ambiguous_order_error(
    table: InputTable, names: list[str], encoded: EncodedColumns, inferred: InferredColumnOrder, options: ReadOptions
) -> TargiError:
    """Return the error that offers each reading in `inferred`, for a table whose header is `names`."""
    names = [] if table.format_name == DATA_FRAME_FORMAT else names
    best_names = [names[column] for column in inferred.best.columns] if names else []
    can_use_names = bool(best_names) and all(
        names.count(name) == 1 and normalize_column_name(name) and "," not in name for name in best_names
    )
    if can_use_names:
        option = _format_names_option(best_names, options)
    else:
        option = options.format_option("columns", _to_column_numbers(inferred.best))
    sentences = [
        f"{table.name}: the column order is ambiguous, because {inferred.ambiguity}.",
        f"For {_describe_first_row(encoded, inferred.best)}, pass {option}.",
    ]
    sentences += [
        f"For {_describe_first_row(encoded, order)}, pass the columns {','.join(_to_column_numbers(order))} instead."
        for order in inferred.alternatives
    ]
    if inferred.truth_column is not None:
        weight_option = options.format_option("weight_column", str(inferred.truth_column + 1))
        where_option = options.format_option("where", "weight > 0")
        sentences.append(f"If the rows with 0 or -1 are false, also pass {weight_option} and {where_option}.")
    if len(names) > 3:
        sentences.append(f"The columns are {join_truncated(names, MAX_LISTED_COLUMNS)}")
    message = " ".join(sentences)
    return AmbiguousColumnsError(message, table.name, best_names) if can_use_names else TargiError(message)


def combine_ambiguity_errors(errors: list[TargiError], options: ReadOptions) -> TargiError:
    """Return the first of `errors`, or one error whose option covers all the tables that have different headers."""
    ambiguous = {error.column_names: error for error in reversed(errors) if isinstance(error, AmbiguousColumnsError)}
    if len(ambiguous) < 2 or not isinstance(errors[0], AmbiguousColumnsError):
        return errors[0]
    groups = list(reversed(ambiguous))
    readings = [f"{', '.join(names)} in {ambiguous[names].source_name}" for names in groups]
    return TargiError(
        f"{len(groups)} tables start with rows that look like headers, but have no standard names. If the head, "
        f"relation and tail columns are {'; '.join(readings)}, pass {_format_groups_option(groups, options)}"
    )


def _format_names_option(names: list[str], options: ReadOptions) -> str:
    if options.column_groups and not options.requested_indices:
        return _format_groups_option([names], options)
    return options.format_option("columns", names)


def _format_groups_option(groups: Sequence[Sequence[str]], options: ReadOptions) -> str:
    """Format the `columns` option that adds `groups` to the names that it already has."""
    requested_groups = [] if options.requested_indices else options.column_groups
    return options.format_option("columns", ";".join(",".join(names) for names in [*requested_groups, *groups]))


def _describe_first_row(encoded: EncodedColumns, order: ColumnOrder) -> str:
    """Describe how `order` interprets the first row, as in `head 'a', relation 'r', tail 'b'`."""
    return ", ".join(
        f"{field} {encoded.get_cell(0, column)[:40]!r}" if len(encoded) else f"{field} in column {column + 1}"
        for field, column in order._asdict().items()
        if column is not None
    )


def _to_column_numbers(order: ColumnOrder) -> list[str]:
    """Return the 1-based column numbers that the `columns` option takes."""
    return [str(column + 1) for column in order.columns]
