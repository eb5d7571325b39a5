"""`InputTable`, the interface that every file format implements: a table of strings, read in batches of columns."""

import datetime
import decimal
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from targi.errors import TargiError
from targi.graph import limits

ITEM_SEPARATOR = "\x1f"  # ASCII's unit separator; joins the items of a list-valued cell
MEMORY_POOL = pa.system_memory_pool()  # Arrow's default pool would retain freed memory, which NumPy could not reuse
NULL_MARKERS = ("NULL", "\\N")  # what databases write for a missing value in text
PREVIEW_ROW_COUNT = 200  # enough to detect the separator and the header
DATA_FRAME_FORMAT = "DataFrame"
DEFAULT_RELATION = "linked_to"  # of an in-memory edge list, which has no file to be named after
# More than any real table has. Beyond this the keys are data, and a column for each would exhaust the memory.
_MAX_RECORD_FIELDS = 1000

type TableContent = Literal["facts", "nodes"]
type Record = Mapping[str, object]


class TextRow(NamedTuple):
    """One row of a delimited file or a worksheet."""

    line_number: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, excluding trailing blank ones."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell.strip()), default=0)

    @property
    def nonempty_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_comment(self) -> bool:
        """Whether the row is a comment: `#note` and `# a, b, c` are, but `#tag, about, cats` is a fact."""
        first_cell = self.cells[0] if self.cells else ""
        return first_cell.startswith(("#", "%")) and (first_cell[1:2] == " " or self.nonempty_count == 1)


class TableSelection(NamedTuple):
    """The columns and rows of a table to read."""

    columns: list[int]
    first_line: int = 1
    max_width: int | None = None  # a wider row is an error: one of its labels contains an unquoted separator
    contains_ids: bool = True  # False for attributes, in which a rounded number merges no entities


class ColumnBatch(NamedTuple):
    """Consecutive rows of the selected columns."""

    line_numbers: np.ndarray  # [rows]
    columns: list[pa.Array]  # in the order of `TableSelection.columns`


class InputTable(ABC):
    """A table in an input file or an in-memory object.

    Attributes:
        name: The table's name in messages.
        stem: The default name of the relation, if the table is an edge list.
        format_name: The format's name, as `targi inspect` shows it.
        encoding: The text encoding of a delimited file.
        separator: The separator character of a delimited file.
        column_names: The column names, if the format declares them.
        preview_rows: The first rows, if it does not. Header detection uses them.
        content: Whether the table contains facts or nodes, if the format declares it.
        is_undirected: Whether the format declares all edges undirected.
        skipped_counts: The number of rows skipped so far, by reason.
        has_final_labels: Whether the ids are the entities' labels as they are, and need no id space or correction.
        notes: Messages for the user about how the table was read.
        details: Further entries of the table's summary in `targi inspect`.
    """

    encoding: str | None = None
    separator: str | None = None
    column_names: list[str] | None = None
    preview_rows: Sequence[TextRow] = ()
    content: TableContent | None = None
    is_undirected = False
    has_final_labels = False

    def __init__(self, name: str, stem: str, format_name: str) -> None:
        self.name = name
        self.stem = stem
        self.format_name = format_name
        self.skipped_counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self.details: dict[str, object] = {}

    @property
    def is_empty(self) -> bool:
        return not self.column_names and not self.preview_rows

    @abstractmethod
    def read_batches(self, selection: TableSelection) -> Iterator[ColumnBatch]:
        """Yield the selected columns as strings, in batches of rows."""

    def build_batch(self, rows: Iterable[TextRow], selection: TableSelection) -> ColumnBatch:
        """Transpose `rows` into a batch, skipping comments and empty rows, and padding short rows in place."""
        data_rows = []
        min_width = max(selection.columns) + 1
        max_width = selection.max_width
        for row in rows:
            if row.is_comment:
                self.skipped_counts["comment lines"] += 1
            elif max_width and len(row.cells) > max_width and row.width > max_width:
                raise TargiError(
                    f"{self.name}, line {row.line_number}: expected {max_width} fields, found {row.width}: "
                    f"{format_row(row.cells)}. Put double quotes around labels that contain the separator"
                )
            elif any(row.cells):
                row.cells.extend([""] * (min_width - len(row.cells)))
                data_rows.append(row)
        columns = [to_string_array(row.cells[column] for row in data_rows) for column in selection.columns]
        return ColumnBatch(np.array([row.line_number for row in data_rows], np.int32), columns)

    def check_row_limits(self, row_count: int, skipped_count: int = 0) -> None:
        """Raise `TargiError` if the number of data rows, or of blank and comment rows, exceeds its limit."""
        if row_count > limits.MAX_ROWS:
            raise TargiError(f"{self.name} exceeds the limit of {limits.MAX_ROWS:,} rows")
        if skipped_count > limits.MAX_SKIPPED_ROWS + row_count:
            raise TargiError(f"{self.name} exceeds the limit of {limits.MAX_SKIPPED_ROWS:,} blank or comment rows")


class RecordTable(InputTable):
    """An in-memory table that is built from records with named fields. A missing field is an empty cell."""

    RECORDS_PER_BATCH = 1 << 14  # a full batch is converted to Arrow, which takes a fraction of the memory

    def __init__(self, name: str, stem: str, format_name: str, content: TableContent | None = None) -> None:
        super().__init__(name, stem, format_name)
        self.content = content
        self.row_count = 0
        self.column_names: list[str] = []
        self._pending_records: list[Record] = []
        self._pending_line_numbers: list[int] = []
        self._batches: list[tuple[np.ndarray, dict[str, pa.Array]]] = []  # line numbers, and columns by name

    def add_record(self, record: Record, line_number: int | None = None) -> None:
        """Append one record. `line_number` defaults to its 1-based row number."""
        self.row_count += 1
        self._pending_records.append(record)
        self._pending_line_numbers.append(line_number or self.row_count)
        if len(self._pending_records) == self.RECORDS_PER_BATCH:
            self.flush()

    def flush(self) -> RecordTable:
        """Store the pending records and return the table. It must be called after the last `add_record`."""
        if self._pending_records:
            self._store_batch(_flatten_records(self._pending_records), np.array(self._pending_line_numbers, np.int32))
            self._pending_records = []
            self._pending_line_numbers = []
        return self

    def add_rows(self, rows: Sequence[Sequence[str]]) -> None:
        """Append rows that each have one cell for each of `column_names`."""
        if not rows:
            return
        line_numbers = np.arange(self.row_count, self.row_count + len(rows), dtype=np.int32) + 1
        self.row_count += len(rows)
        columns = zip(*rows, strict=True)
        self._store_batch(dict(zip(self.column_names, columns, strict=True)), line_numbers)

    def read_batches(self, selection: TableSelection) -> Iterator[ColumnBatch]:
        for line_numbers, columns_by_name in self._batches:
            empty_column = to_string_array([""] * len(line_numbers))
            columns = [columns_by_name.get(self.column_names[column], empty_column) for column in selection.columns]
            yield ColumnBatch(line_numbers, columns)

    def _store_batch(self, columns: Mapping[str, Sequence[object]], line_numbers: np.ndarray) -> None:
        self.check_row_limits(self.row_count)
        try:
            arrays = {name: to_string_array(cells).dictionary_encode() for name, cells in columns.items()}
        except UnicodeError as error:
            raise TargiError(f"{self.name} contains text that is not valid Unicode: {error}") from error
        self._batches.append((line_numbers, arrays))
        self.column_names = list(dict.fromkeys([*self.column_names, *columns]))


def _flatten_records(records: Sequence[Record], prefix: str = "") -> dict[str, list[object]]:
    """Transpose records into columns by name. The fields of a nested record are named `outer.inner`."""
    columns: dict[str, list[object]] = {}
    keys = list({key: None for record in records for key in record})
    for key in keys[:_MAX_RECORD_FIELDS]:
        cells = [record.get(key) for record in records]
        if dict in set(map(type, cells)):
            nested_records = [cell if type(cell) is dict else {} for cell in cells]
            columns |= _flatten_records(nested_records, f"{prefix}{key}.")
            cells = [None if type(cell) is dict else cell for cell in cells]
            if not any(cells):
                continue
        columns[f"{prefix}{key}"] = cells
    return columns


def to_string_array(values: Iterable[object]) -> pa.Array:
    """Convert `values` to an Arrow array of labels. It is built from buffers, because `pa.array` imports pandas."""
    encoded = [(value if type(value) is str else to_label(value)).encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_numpy(values: pa.Array) -> np.ndarray:
    """Convert an array of numbers through DLPack, because `Array.to_numpy` imports pandas."""
    return np.from_dlpack(values)


def take_cells(cells: pa.Array, rows: np.ndarray) -> pa.Array:
    """Return `cells[rows]`. The indices are passed as a buffer, because `pa.array` imports pandas."""
    return cells.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))]))


def to_label(value: object) -> str:
    """Convert a typed cell value to a label.

    None and NaN become the empty string, and a list's items are joined with `ITEM_SEPARATOR`. An integral float loses
    its `.0`, because workbooks and pandas store the id 2 as 2.0. A datetime at midnight becomes a date.
    """
    if isinstance(value, list | tuple | np.ndarray):
        return ITEM_SEPARATOR.join(map(to_label, value))
    if value is None or value != value:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, decimal.Decimal):
        text = format(value, "f")
        return text.rstrip("0").rstrip(".") if "." in text else text
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time() and not value.utcoffset():
        value = value.date()
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def format_row(cells: Sequence[str]) -> str:
    """Format a row for an error message, truncated to 8 cells of 60 characters."""
    return repr([cell.strip()[:60] for cell in cells[:8]])
