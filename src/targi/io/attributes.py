"""Reading of attribute columns. They bypass the dictionary of labels, because most of their values are distinct."""

import numpy as np
import pyarrow as pa

from targi.errors import TargiError
from targi.io.schema.extra_columns import AttributeField, get_requested_column
from targi.io.schema.layout import TableLayout
from targi.io.schema.value_types import ParsedValues, parse_numbers, parse_times
from targi.io.table import InputTable, TableSelection, take_cells

MIN_VALID_FRACTION = 0.5  # with fewer valid cells, a column only has an attribute's name


def read_cells(table: InputTable, selection: TableSelection, line_numbers: np.ndarray) -> dict[int, pa.Array]:
    """Return the strings of each selected column, for the rows at `line_numbers`, which have been read before."""
    skipped_counts = table.skipped_counts.copy()
    try:
        batches = list(table.read_batches(selection._replace(contains_ids=False)))
    finally:
        table.skipped_counts = skipped_counts  # the first pass has counted the same rows
    all_line_numbers = np.concatenate([batch.line_numbers for batch in batches])
    columns = {
        column: pa.concat_arrays([batch.columns[index].cast(pa.large_string()) for batch in batches])
        for index, column in enumerate(selection.columns)
    }
    if np.array_equal(all_line_numbers, line_numbers):
        return columns
    rows = all_line_numbers.searchsorted(line_numbers)
    return {column: take_cells(cells, rows) for column, cells in columns.items()}


def read_optional_cells(
    table: InputTable, selection: TableSelection, line_numbers: np.ndarray, notes: list[str]
) -> dict[int, pa.Array]:
    """Like `read_cells`, but omit a column that the table's reader rejects, and append the reason to `notes`."""
    if not selection.columns or not len(line_numbers):
        return {}
    try:
        return read_cells(table, selection, line_numbers)
    except (TargiError, UnicodeError) as error:
        if len(selection.columns) == 1:
            notes.append(f"{table.name}, column {selection.columns[0] + 1} is not used as an attribute: {error}")
            return {}
    columns: dict[int, pa.Array] = {}
    for column in selection.columns:
        columns |= read_optional_cells(table, selection._replace(columns=[column]), line_numbers, notes)
    return columns


def read_fact_attributes(
    table: InputTable, layout: TableLayout, line_numbers: np.ndarray, notes: list[str]
) -> dict[AttributeField, np.ndarray]:
    """Return the values `[rows]` of each of `layout.attribute_columns` that turns out to contain its attribute.

    Raises:
        TargiError: If a column that an option names has an invalid cell. Otherwise such a cell is a missing value.
    """
    first_line = int(line_numbers[0]) if len(line_numbers) else 1
    selection = TableSelection(list(dict.fromkeys(layout.attribute_columns.values())), first_line)
    columns = read_optional_cells(table, selection, line_numbers, notes)
    attributes = {}
    for field, column in layout.attribute_columns.items():
        if column not in columns:
            continue
        cells = columns[column]
        name = layout.header[column] if layout.header else ""
        parsed = parse_numbers(cells) if field == "weight" else parse_times(cells, "year" in name.lower())
        is_requested = get_requested_column(layout.options, field) is not None
        is_used = is_requested or parsed.parsed_fraction >= MIN_VALID_FRACTION
        if parsed.is_invalid.any():
            problem = describe_invalid_cells(cells, parsed, line_numbers, is_time=field != "weight")
            location = f"{layout.source_name}, {layout.describe_column(column)}"
            if is_requested:
                raise TargiError(f"{location}: {problem}")
            outcome = "They are read as missing" if is_used else f"The column is not used as the {field}"
            notes.append(f"{location}: {problem}. {outcome}.")
        if is_used:
            attributes[field] = parsed.values
    return attributes


def describe_invalid_cells(cells: pa.Array, parsed: ParsedValues, line_numbers: np.ndarray, is_time: bool) -> str:
    """State how many `cells` are invalid, and give the first."""
    row = int(parsed.is_invalid.argmax())
    expected = "unambiguous dates (like 2020-01-31)" if is_time else "numbers"
    return (
        f"{parsed.is_invalid.sum():,} of the cells are not {expected}, "
        f"such as {cells[row].as_py()[:40]!r} in line {line_numbers[row]}"
    )
