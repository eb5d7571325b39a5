"""Editors for delimited text and for Cytoscape's SIF. Unchanged lines are copied byte for byte."""

import re
from typing import IO

from targi.export.editors.lines import open_line_editor
from targi.export.edits import Cells, TableEdit
from targi.files import escape_spreadsheet_cell, unescape_spreadsheet_cell
from targi.graph.labels import normalize_label
from targi.io.input_files import InputFile
from targi.io.readers.delimited import DelimitedTable, split_unquoted
from targi.io.readers.text_file import TextFile
from targi.io.table import InputTable, TextRow

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")  # starts like a formula, but is not one
_STATEMENT_TERMINATOR = "."  # of N-Triples that are read as delimited text


def edit_delimited(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit delimited text. New rows follow the width, quoting and padding of the last row."""
    table = edit.table
    assert isinstance(table, DelimitedTable)
    formatter = RowFormatter(table.separator, len(edit.header or ()))
    added_lines = []
    with open_line_editor(file, table.encoding or "utf-8", output) as editor:
        if count_row := find_count_row(table, edit.header):
            change = len(edit.added_rows) + sum(len(rows) - 1 for rows in edit.replaced_rows.values())
            editor.copy_until(count_row.line_number)
            editor.replace_lines(1, [str(int(count_row.cells[0]) + change)])
        for line_number in edit.visited_lines:
            editor.copy_until(line_number)
            line = next(editor.peek_lines(), "").rstrip("\n")
            if '"' in line:
                cells, line_count = table.parse_quoted_row(editor.peek_lines(), line, line_number)
            else:
                cells = split_unquoted(line, table.separator)
                line_count = 1
            formatter.add_spellings(cells)
            if line_number == edit.template_line:
                added_lines = [formatter.format_added_row(row, line, cells, edit) for row in edit.added_rows]
            if line_number in edit.replaced_rows:
                rows = edit.replaced_rows[line_number]
                editor.replace_lines(line_count, [formatter.format_row(row, line, cells) for row in rows])
        editor.append_lines(added_lines)


def find_count_row(table: InputTable, header: tuple[str, ...] | None) -> TextRow | None:
    """Return the first row if it contains only the number of rows, as in OpenKE's files."""
    row = next((row for row in table.preview_rows if not row.is_comment), None)
    return row if header is None and row and row.width == 1 and row.cells[0].strip().isdecimal() else None


def edit_sif(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit a SIF file, in which a line may have several tails."""
    separator = " "
    with open_line_editor(file, TextFile(file, edit.options).encoding, output) as editor:
        for line_number in edit.visited_lines:
            editor.copy_until(line_number)
            separator = "\t" if "\t" in next(editor.peek_lines(), "") else " "
            if line_number in edit.replaced_rows:
                rows = edit.replaced_rows[line_number]
                lines = [separator.join([row[0], row[1], *(other[2] for other in rows)]) for row in rows[:1]]
                editor.replace_lines(1, lines)
        editor.append_lines(separator.join([row[0], row[1], row[2]]) for row in edit.added_rows)


class RowFormatter:
    """Formats rows in the style of an existing one.

    A label that the file already contains keeps its spelling, so that other programs see the same entity. A new label
    that a spreadsheet would evaluate is escaped.
    """

    def __init__(self, separator: str, header_width: int) -> None:
        self._separator = separator
        self._header_width = header_width
        self._spellings: dict[str, str] = {}

    def add_spellings(self, cells: list[str]) -> None:
        """Record how the file spells the labels in `cells`."""
        for cell in cells:
            self._spellings.setdefault(unescape_spreadsheet_cell(normalize_label(cell)), cell.strip())

    def format_added_row(self, row: Cells, template_line: str, template_cells: list[str], edit: TableEdit) -> str:
        """Return a line with the cells of `row`, in which the other columns are empty."""
        cells = [cell if cell == _STATEMENT_TERMINATOR else "" for cell in template_cells]
        cells += [""] * (max(self._header_width, max(row) + 1) - len(cells))
        cells = self._override_cells(cells, row)
        for column, text in row.items():
            if text == edit.template_cells.get(column):  # the file may write the flag `1` as `true`
                cells[column] = template_cells[column].strip()
        return self._join_cells(cells, template_line, template_cells)

    def format_row(self, row: Cells, line: str, cells: list[str]) -> str:
        """Return `line`, whose cells are `cells`, with those of `row` instead."""
        padding = [""] * (max(row) + 1 - len(cells))
        return self._join_cells(self._override_cells(cells + padding, row), line, cells)

    def _override_cells(self, cells: list[str], row: Cells) -> list[str]:
        return [self._spell_label(row[column]) if column in row else cell for column, cell in enumerate(cells)]

    def _spell_label(self, label: str) -> str:
        return self._spellings.get(
            label, label if _NEGATIVE_NUMBER.fullmatch(label) else escape_spreadsheet_cell(label)
        )

    def _join_cells(self, cells: list[str], template_line: str, template_cells: list[str]) -> str:
        quoted_columns = {column for column, cell in enumerate(template_cells) if self._is_quoted(cell, template_line)}
        while self._separator == " " and not cells[-1]:
            cells = cells[:-1]
        is_padded = self._separator != " " and template_line.count(f"{self._separator} ") == len(template_cells) - 1
        cells = [cell.lstrip(" ") for cell in cells] if is_padded else cells
        return f"{self._separator}{' ' * is_padded}".join(
            _quote_cell(cell) if self._needs_quotes(cell) or (cell and column in quoted_columns) else cell
            for column, cell in enumerate(cells)
        )

    def _is_quoted(self, cell: str, line: str) -> bool:
        """Return whether `cell` is quoted in `line` although it need not be."""
        return bool(cell) and not self._needs_quotes(cell) and _quote_cell(cell) in line

    def _needs_quotes(self, cell: str) -> bool:
        if self._separator == " " and not cell:
            return True
        # Many programs split at tabs and never unquote, so a quote within such a cell stays literal.
        has_special_quote = cell.startswith('"') if self._separator in "\t " else '"' in cell
        return has_special_quote or self._separator in cell or "\n" in cell


def _quote_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
