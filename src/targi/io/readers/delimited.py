"""Reader for delimited text (CSV, TSV and others), with detection of the separator.

The file is parsed in blocks. Arrow parses a regular block, in which every line is one row of the same width. The `csv`
module parses the other blocks, and would give the same cells for a regular one.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.csv

from targi.errors import TargiError
from targi.graph import limits
from targi.io.input_files import InputFile
from targi.io.options import SEPARATORS, ReadOptions
from targi.io.readers.text_file import TextFile, describe_binary_file
from targi.io.schema.header import HEADER_SEARCH_ROWS, NODE_FIELD_NAMES, find_column, is_node_header, match_column_names
from targi.io.table import MEMORY_POOL, PREVIEW_ROW_COUNT, ColumnBatch, InputTable, TableSelection, TextRow

_COMMENT_CHARACTERS = "#%"
_COMMENT_PREFIXES = ("# ", "% ")
_ARROW_OFFSET_BYTES = 4  # for each element of a string array

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_LENGTH))


class DelimitedTable(InputTable):
    """A delimited text file."""

    separator: str

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        super().__init__(file.name, file.stem, "delimited text")
        self._text = TextFile(file, options)
        self.encoding = self._text.encoding
        lines = self._read_preview_lines()
        if any("\0" in line for line in lines.values()):
            raise TargiError(describe_binary_file(file))
        self.separator = _detect_separator(list(lines.values()), self.name, options)
        rows = [TextRow(line_number, _split_line(line, self.separator)) for line_number, line in lines.items()]
        self.preview_rows = [row for row in rows if row.nonempty_count]

        # Matches text in which quotes only enclose complete, single-line cells. Arrow and `csv` agree on such text.
        cell_boundary = rf"{re.escape(self.separator)}\n"
        quoted_cell = rf'(?<![^{cell_boundary}])"[^"\n]*+(?:""[^"\n]*+)*+"(?=[{cell_boundary}])'
        self._regular_quoting = re.compile(rf'[^"]*+(?:{quoted_cell}[^"]*+)*+')

    def _read_preview_lines(self) -> dict[int, str]:
        """Return the first non-blank lines by line number. Comments fill at most half, to leave room for data."""
        lines: dict[int, str] = {}
        with self._text.open() as stream:
            for line_number in count(1):
                line = self._text.read_line(stream)
                if not line or len(lines) == 2 * PREVIEW_ROW_COUNT:
                    break
                is_surplus_comment = line[0] in _COMMENT_CHARACTERS and len(lines) >= PREVIEW_ROW_COUNT
                if line.strip() and not is_surplus_comment:
                    lines[line_number] = line.rstrip("\n")
                self.check_row_limits(len(lines), line_number - len(lines))
        return lines

    def read_batches(self, selection: TableSelection) -> Iterator[ColumnBatch]:
        with self._text.open() as stream:
            for _ in range(selection.first_line - 1):
                self._text.read_line(stream)
            line_number = selection.first_line
            row_count = 0
            for block in self._text.read_blocks(stream):
                batch = self._parse_regular_block(block, line_number, selection)
                if batch is not None:
                    line_number += len(batch.line_numbers)
                else:
                    lines = block.split("\n")[:-1]
                    batch = self.build_batch(self._parse_lines(lines, line_number, stream), selection)
                    line_number += len(lines)
                row_count += len(batch.line_numbers)
                self.check_row_limits(row_count, line_number - 1 - row_count)
                yield batch

    def _parse_regular_block(self, block: str, first_line: int, selection: TableSelection) -> ColumnBatch | None:
        """Parse `block` with Arrow, or return None if it needs the row-by-row parser."""
        width = len(_split_line(block[: block.index("\n")], self.separator))
        if width <= max(selection.columns) or _may_have_comments(block):
            return None
        if self.separator == " " and _has_extra_spaces(block):
            return None
        if '"' in block and not self._regular_quoting.fullmatch(block):
            return None
        names = [str(column) for column in range(width)]
        content = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
                memory_pool=MEMORY_POOL,
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) for column in table.columns]
        if any(_count_text_bytes(column) for column in columns[selection.max_width or width :]):
            return None  # a row is too wide, and `build_batch` reports which
        selected_columns = [columns[column] for column in selection.columns]
        if sum(map(_count_text_bytes, selected_columns)) < len(table):
            return None  # mostly blank rows, which must be counted toward their limit
        return ColumnBatch(np.arange(first_line, first_line + len(table), dtype=np.int32), selected_columns)

    def _parse_lines(self, lines: list[str], first_line: int, stream: io.TextIOWrapper) -> Iterator[TextRow]:
        """Parse `lines` row by row. If a quoted cell continues past the last line, extend `lines` from `stream`."""

        def iterate_lines(start: int) -> Iterator[str]:
            for index in count(start):
                if index == len(lines):
                    next_line = self._text.read_line(stream)
                    if not next_line:
                        return
                    lines.append(next_line.rstrip("\n"))
                yield f"{lines[index]}\n"

        index = 0
        while index < len(lines):
            line = lines[index]
            if '"' not in line or line.startswith(_COMMENT_PREFIXES):
                cells = split_unquoted(line, self.separator) if line else []
                line_count = 1
            else:
                cells, line_count = self.parse_quoted_row(iterate_lines(index), line, first_line + index)
            if cells:
                yield TextRow(first_line + index, cells)
            index += line_count

    def parse_quoted_row(self, lines: Iterator[str], line: str, line_number: int) -> tuple[list[str], int]:
        """Return the cells of the row that starts with `line`, and the number of `lines` that it spans.

        Spreadsheets quote tab-separated cells, but database dumps do not. So with tabs or spaces as the separator,
        quotes that are not valid CSV are literal characters.
        """
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        allows_literal_quotes = self.separator in "\t "
        try:
            cells = next(reader)
        except csv.Error as error:
            if allows_literal_quotes:
                return split_unquoted(line, self.separator), 1
            raise TargiError(
                f"{self.name}, line {line_number}: a quoted field is not closed, or has text after its closing quote. "
                'Write a quote inside a quoted field as ""'
            ) from error
        # A cell with both a newline and a separator results from two literal quotes in different rows.
        if allows_literal_quotes and any("\n" in cell and self.separator in cell for cell in cells):
            return split_unquoted(line, self.separator), 1
        return cells, reader.line_num


def open_delimited(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Open a delimited text file."""
    return [DelimitedTable(file, options)]


def _may_have_comments(block: str) -> bool:
    # The search for a single character is much faster, and usually fails.
    return any(
        character in block and (block[0] == character or f"\n{character}" in block) for character in _COMMENT_CHARACTERS
    )


def _has_extra_spaces(block: str) -> bool:
    return block[0] == " " or any(padding in block for padding in ("  ", " \n", "\n "))


def _count_text_bytes(column: pa.Array) -> int:
    return int(column.nbytes) - _ARROW_OFFSET_BYTES * len(column)


def split_unquoted(line: str, separator: str) -> list[str]:
    """Split `line` with no regard for quotes. Consecutive spaces count as one separator."""
    if separator != " ":
        return line.split(separator)
    return [line] if line.startswith(_COMMENT_PREFIXES) else [cell for cell in line.split(" ") if cell]


def _split_line(line: str, separator: str) -> list[str]:
    """Split one line, tolerating invalid quoting."""
    if '"' in line and not line.startswith(_COMMENT_PREFIXES):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return split_unquoted(line, separator)


def _detect_separator(lines: list[str], table_name: str, options: ReadOptions) -> str:
    """Return the separator of `lines`, by the first rule that applies.

    1. `options.separator`, if any line contains it.
    2. A separator that reveals a header with a head, a relation and a tail.
    3. A tab, if most lines contain one.
    4. A separator other than a space that reveals the header of a node table or an edge list.
    5. The separator other than a space that splits the most lines into three or more cells, or else into two.
    6. A space, if any line contains one.

    Raises:
        TargiError: If rule 5 is ambiguous.
    """
    if options.separator:
        requested = SEPARATORS[options.separator]
        if options.force_separator or any(requested in line for line in lines):
            return requested
    data_lines = [line for line in lines if not line.startswith(_COMMENT_PREFIXES)]
    rows_by_separator = {
        name: [_split_line(line, separator) for line in data_lines] for name, separator in SEPARATORS.items()
    }
    for name, rows in rows_by_separator.items():
        if _contains_header(rows, lambda cells: match_column_names(cells).is_complete):
            return SEPARATORS[name]
    if 2 * sum("\t" in line for line in data_lines) > len(data_lines):
        return "\t"
    for name, rows in rows_by_separator.items():
        if name != "space" and _contains_header(rows, _is_partial_header):
            return SEPARATORS[name]
    candidates = _find_best_separators(rows_by_separator, 3) or _find_best_separators(rows_by_separator, 2)
    if not candidates:
        return " " if any(" " in line for line in data_lines) else "\t"
    best = candidates[0]
    if _is_separator_part_of_ids(SEPARATORS[best], rows_by_separator[best], rows_by_separator["space"]):
        candidates.insert(0, "space")
    elif not _has_uniform_width(rows_by_separator[best]):  # `best` may separate the items of a list within a cell
        others = [name for name in rows_by_separator if name not in (*candidates, "space")]
        candidates[:0] = [name for name in others if _has_uniform_width(rows_by_separator[name])]
    if len(candidates) > 1:
        names = " or ".join(f"{name}s" for name in candidates)
        suggestions = " or ".join(options.format_option("separator", name) for name in candidates)
        raise TargiError(f"{table_name}: the separator could be {names}; pass {suggestions}")
    return SEPARATORS[best]


def _contains_header(rows: list[list[str]], is_header: Callable[[list[str]], bool]) -> bool:
    """Return whether one of the first `rows` satisfies `is_header`, and is as wide as at least half the rows below it.

    The width tells a header from a title or a remark that contains words such as "from", "to" and "type".
    """
    for index, cells in enumerate(rows[:HEADER_SEARCH_ROWS]):
        if len(cells) > 1 and is_header(cells) and not any("\t" in cell.strip() for cell in cells):
            has_same_width = [len(row) == len(cells) for row in rows[index + 1 :]]
            if (has_same_width or not index) and 2 * sum(has_same_width) >= len(has_same_width):
                return True
    return False


def _is_partial_header(cells: list[str]) -> bool:
    names_node_field = find_column(cells, NODE_FIELD_NAMES) is not None
    return names_node_field or is_node_header(cells) or match_column_names(cells).has_head_and_tail


def _has_uniform_width(rows: list[list[str]]) -> bool:
    """Return whether all `rows` have the same number of cells, and more than one."""
    return len(rows[0]) > 1 and all(len(cells) == len(rows[0]) for cells in rows)


def _find_best_separators(rows_by_separator: dict[str, list[list[str]]], min_width: int) -> list[str]:
    """Return the non-space separators that split the most rows (at least half) into `min_width` or more cells."""
    row_counts = {}
    for name, rows in rows_by_separator.items():
        row_count = sum(len(cells) >= min_width for cells in rows)
        if name != "space" and row_count and 2 * row_count >= len(rows):
            row_counts[name] = row_count
    return [name for name, row_count in row_counts.items() if row_count == max(row_counts.values())]


def _is_separator_part_of_ids(separator: str, rows: list[list[str]], space_separated_rows: list[list[str]]) -> bool:
    """Detect space-separated triples whose ids contain `separator`, such as `Gene|1 binds Gene|2`.

    Every line must split into three cells at spaces, and that must give fewer distinct relations than in `rows`.
    """
    if any(len(cells) != 3 or separator in cells[1] or cells[0].endswith(separator) for cells in space_separated_rows):
        return False
    return len({cells[1] for cells in space_separated_rows}) < len({cells[1] for cells in rows if len(cells) > 1})
