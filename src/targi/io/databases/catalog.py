"""`Catalog`, the interface that every relational source implements: tables of strings, with their constraints."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from targi.io.databases.strings import find_distinct_values
from targi.io.table import ColumnBatch, InputTable, TableContent, TableSelection

# How SQL compares and converts a column's values. An "opaque" column, such as an image, is read only if it is a key.
type ColumnKind = Literal["integer", "number", "text", "opaque", "other"]
type Columns = tuple[str, ...]
type ColumnReader = Callable[[Sequence[str]], list[pa.Array]]


class SourceColumn(NamedTuple):
    """A column's declaration."""

    kind: ColumnKind = "text"
    is_nullable: bool = True
    has_default: bool = False


class Reference(NamedTuple):
    """A foreign key.

    Attributes:
        columns: The referencing columns.
        target: The referenced table, or the entities' type if no table lists them.
        target_columns: The referenced columns. They are empty if no table lists the entities.
    """

    columns: Columns
    target: str
    target_columns: Columns


@dataclass(eq=False)
class SourceTable:
    """A table of a relational source. Its values are read once, on first use.

    Attributes:
        name: The table's name in labels, messages and the mapping file.
        columns: The declarations of all its columns.
        read_columns: Reads columns in one scan, as strings, with the empty string for NULL.
        sql_name: The quoted name of a database's table.
        primary_key: The declared primary key, until `infer_mapping` sets the one that it uses.
        unique_keys: The declared unique keys, including the primary key.
        declared_references: The declared foreign keys.
        references: The foreign keys that `infer_mapping` uses.
        files: The files of a directory's table.
        line_numbers: For each of `files`, the lines of its rows, once `values` has been read.
        ignored_columns: The columns that `values` omits.
    """

    name: str
    columns: dict[str, SourceColumn]
    read_columns: ColumnReader
    sql_name: str = ""
    primary_key: Columns = ()
    unique_keys: list[Columns] = field(default_factory=list)
    declared_references: list[Reference] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    files: list[InputTable] = field(default_factory=list)
    line_numbers: list[np.ndarray] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    _distinct_values: dict[str, pa.Array] = field(default_factory=dict)

    @property
    def column_names(self) -> list[str]:
        return [name for name in self.columns if name not in self.ignored_columns]

    @cached_property
    def values(self) -> dict[str, pa.Array]:
        names = self.column_names
        return dict(zip(names, self.read_columns(names), strict=True)) if names else {}

    @property
    def row_count(self) -> int:
        return max(map(len, self.values.values()), default=0)

    def get_distinct_values(self, column: str) -> pa.Array:
        """Return the distinct non-empty values of `column`."""
        if column not in self._distinct_values:
            self._distinct_values[column] = find_distinct_values(self.values[column])
        return self._distinct_values[column]

    def locate_row(self, row: int) -> tuple[InputTable, int]:
        """Return the file and the line number of a row of a directory's table."""
        offsets = np.cumsum([0, *map(len, self.line_numbers)])
        index = int(offsets.searchsorted(row, side="right")) - 1
        return self.files[index], int(self.line_numbers[index][row - offsets[index]])

    def get_cells(self, row: int, columns: Sequence[str]) -> dict[str, str]:
        """Return one row's values by column."""
        return {column: self.values[column][row].as_py() for column in columns}


class Catalog(NamedTuple):
    """An open relational source.

    Attributes:
        name: The source's name in messages, without any password.
        format_name: The format's name, as `targi inspect` shows it.
        tables: The tables by name. With a query, its result is the only table.
        notes: Messages for the user, such as which tables are not read.
    """

    name: str
    format_name: str
    tables: dict[str, SourceTable]
    notes: list[str]


class ArrowTable(InputTable):
    """An `InputTable` over arrays of strings in memory, which may be dictionary-encoded."""

    column_names: list[str]

    def __init__(
        self, name: str, stem: str, format_name: str, columns: Mapping[str, pa.Array], content: TableContent | None
    ) -> None:
        super().__init__(name, stem, format_name)
        self.column_names = list(columns)
        self.content = content
        self.has_final_labels = content is not None
        self._arrays = list(columns.values())
        self.row_count = max(map(len, self._arrays), default=0)
        self.check_row_limits(self.row_count)

    def read_batches(self, selection: TableSelection) -> Iterator[ColumnBatch]:
        line_numbers = np.arange(1, self.row_count + 1, dtype=np.int32)
        yield ColumnBatch(line_numbers, [self._arrays[column] for column in selection.columns])


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Append a number to each repeated name, as pandas does: `Person.id`, `Person.id.1`."""
    unique_names: list[str] = []
    for name in names:
        unique_name = name
        suffix = 0
        while unique_name in unique_names:
            suffix += 1
            unique_name = f"{name}.{suffix}"
        unique_names.append(unique_name)
    return unique_names
