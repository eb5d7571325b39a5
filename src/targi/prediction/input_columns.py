"""The caller's own index and columns, which are kept in the result of `Predictor.score`."""

import numpy as np
import pandas as pd

from targi.files import unescape_spreadsheet_cell
from targi.graph.explanation import TRIPLE_COLUMNS
from targi.io.formats import TableSource, is_data_frame
from targi.io.readers.columnar import ParquetTable
from targi.io.table import ITEM_SEPARATOR, InputTable, TableSelection
from targi.io.triples import ParsedTriples
from targi.io.writers import RESULT_SCHEMAS

INPUT_PREFIX = "input_"
LIST_SEPARATOR = "|"  # joins the items of a list in a JSON record
RESERVED_NAMES = (RESULT_SCHEMAS[0].required | RESULT_SCHEMAS[0].optional) - {"query", "rank"}
PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:e-[0-9]+)?"  # float64 is exact for 15 digits


class InputColumnReader:
    """Collects the columns of each table in `source`, with one row for each triple that is read from it."""

    def __init__(self, source: TableSource) -> None:
        self._source = source
        self._frames: list[pd.DataFrame] = []

    def read_table(self, table: InputTable, parsed: ParsedTriples) -> None:
        """Read the columns of one table, from which the triples `parsed` were just read."""
        if not len(parsed.triples):
            return
        if is_data_frame(self._source):
            frame = self._source.iloc[parsed.line_numbers - 1]
        elif isinstance(table, ParquetTable):
            frame = table.read_frame().iloc[parsed.line_numbers - 1]
        else:
            frame = _read_text_columns(table, parsed)
        # The result's own head, relation and tail replace the input's, unless those have other names.
        fields = dict(zip(parsed.layout.order, TRIPLE_COLUMNS, strict=True))
        columns = {}
        for index, name in enumerate(frame.columns):
            if index in fields and (name == fields[index] or isinstance(name, int) or not parsed.layout.header):
                continue
            unique_name = name
            while unique_name in RESERVED_NAMES or unique_name in columns:
                unique_name = f"{INPUT_PREFIX}{unique_name}"
            columns[unique_name] = frame.iloc[:, index].array
        self._frames.append(pd.DataFrame(columns, index=frame.index))

    def build_frame(self) -> pd.DataFrame:
        """Return the rows of all the tables. Only a DataFrame keeps its index."""
        return pd.concat(self._frames, ignore_index=not is_data_frame(self._source))


def join_input_columns(input_frame: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Return `results` with the index of the row-aligned `input_frame`, and with its columns after the triple."""
    parts = [results[list(TRIPLE_COLUMNS)], input_frame, results.drop(columns=list(TRIPLE_COLUMNS))]
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1).set_axis(input_frame.index)


def _read_text_columns(table: InputTable, parsed: ParsedTriples) -> pd.DataFrame:
    """Read every column of `table` as it is written. A column without a name is called `column_N`."""
    header = parsed.layout.header or ()
    column_count = max([len(header), *(row.width for row in table.preview_rows if not row.is_comment)])
    selection = TableSelection(list(range(column_count)), int(parsed.line_numbers.min()))
    batches = [
        pd.DataFrame(dict(enumerate(column.to_pylist() for column in batch.columns)), batch.line_numbers, dtype=str)
        for batch in table.read_batches(selection)
    ]
    frame = pd.concat(batches)
    if table.column_names is None:
        frame = frame.map(unescape_spreadsheet_cell)
    # Several records of a JSON file can be on one line, so rows are selected by position where possible.
    if not np.array_equal(frame.index, parsed.line_numbers):
        frame = frame[~frame.index.duplicated()].loc[parsed.line_numbers]
    for column in set(range(column_count)) - set(parsed.layout.order):
        frame[column] = _parse_numbers(frame[column].str.replace(ITEM_SEPARATOR, LIST_SEPARATOR))
    names = dict(enumerate(header))
    return frame.set_axis([names.get(column) or f"column_{column + 1}" for column in range(column_count)], axis=1)


def _parse_numbers(cells: pd.Series) -> pd.Series:
    """Convert a column of numbers, unless that would change text such as `007` or `1.10`.

    A column with a negative number is always converted, because a CSV file escapes text that starts with `-`.
    """
    filled_cells = cells[cells != ""]
    if filled_cells.empty or not filled_cells.str.fullmatch(PLAIN_NUMBER).all():
        return cells
    has_fraction = filled_cells.str.contains("[.e]").any()
    numbers = cells.where(cells != "").astype("float64").astype("Float64" if has_fraction else "Int64")
    is_unchanged = numbers.dropna().astype(str).tolist() == filled_cells.tolist()
    return numbers if is_unchanged or filled_cells.str.startswith("-").any() else cells
