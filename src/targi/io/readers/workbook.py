"""Reader for Excel and OpenDocument workbooks. Each visible sheet is a table, whose labels are the displayed values."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

from targi.errors import TargiError
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.table import PREVIEW_ROW_COUNT, ColumnBatch, InputTable, TableSelection, TextRow, to_label

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# Number formats for ids and postal codes, such as 000, 000\-00 and "P"0000.
ZERO_PADDED_FORMAT = re.compile(r'(?:"(?P<prefix>[^"]*)")?(?P<digits>0[0\\ -]*0)')
# A real cell takes over twice as many bytes of a sheet's XML, so a sheet with fewer is mostly empty.
MIN_BYTES_PER_CELL = 8
_SHEET_DIMENSION = re.compile(rb'<dimension ref="\w+:(?P<last_column>[A-Z]+)(?P<last_row>\d+)"')
_DIMENSION_SEARCH_BYTES = 4096  # the element precedes the sheet's cells
MIN_ROUNDED_NUMBER = 10**15  # spreadsheets keep 15 significant digits
# Libraries that write formulas store no result, or else 0 and a request to calculate the workbook when it is opened.
_FORMULA_WITHOUT_RESULT = re.compile(rb"(?:</f>|<f\b[^<>]*/>)\s*(?:<v ?/>|<v></v>|</c>)")
_FORMULA_WITH_ZERO_RESULT = re.compile(rb"(?:</f>|<f\b[^<>]*/>)\s*<v>0</v>")
_CALCULATION_REQUEST = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


class _RoundedNumber(str):
    """The text of a number that is too long for a workbook to store exactly."""


class _UncalculatedFormula(str):
    """The text of a formula whose result is not stored."""


class WorksheetTable(InputTable):
    """One sheet of a workbook, in memory."""

    def __init__(self, file: InputFile, title: str, rows: Iterable[TextRow]) -> None:
        super().__init__(file.name, file.stem, f"workbook, sheet {title}")
        self.title = title
        self._rows = [row for row in rows if any(row.cells)]
        self.preview_rows = self._rows[:PREVIEW_ROW_COUNT]

    def read_batches(self, selection: TableSelection) -> Iterator[ColumnBatch]:
        rows = [row for row in self._rows if row.line_number >= selection.first_line]
        for row in rows:
            for column in selection.columns:
                if column < len(row.cells) and type(row.cells[column]) is not str and not row.is_comment:
                    self._check_cell(row, column, selection.contains_ids)
        yield self.build_batch(rows, selection._replace(max_width=None))  # cells right of the table are ignored

    def _check_cell(self, row: TextRow, column: int, is_id: bool) -> None:
        """Raise `TargiError` if the cell is an uncalculated formula, or an id that may have been rounded."""
        cell = row.cells[column]
        location = f"{self.name}, sheet {self.title}, row {row.line_number}, column {column + 1}"
        if isinstance(cell, _UncalculatedFormula):
            raise TargiError(
                f"{location}: the formula {cell[:60]!r} has never been calculated. Open the workbook in a spreadsheet "
                "program, recalculate it and save it, or write values instead of formulas"
            )
        if is_id:
            raise TargiError(
                f"{location}: the id {cell} is stored as a number, of which a spreadsheet keeps 15 digits, so it may "
                "have been rounded. Export the ids again, and store them as text"
            )


def open_workbook(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Return the visible sheets that have at least two columns or, if there are none, the first visible sheet."""
    with file.open() as stream:
        content = stream.read()
    try:
        is_xlsx = file.suffix in (".xlsx", ".xlsm")
        placeholder_results = _find_placeholder_results(content) if is_xlsx else []
        if placeholder_results or (is_xlsx and _needs_openpyxl(content)):
            titled_rows = _read_with_openpyxl(content, placeholder_results)
        else:
            titled_rows = _read_with_calamine(content)
        sheets: list[InputTable] = [WorksheetTable(file, title, rows) for title, rows in titled_rows]
    except Exception as error:  # the two libraries and their XML parsers have no common exception class
        raise TargiError(f"cannot read {file.name} as a workbook: {error}") from error
    multi_column_sheets = [sheet for sheet in sheets if any(row.nonempty_count > 1 for row in sheet.preview_rows)]
    return multi_column_sheets or sheets[:1]


def _find_placeholder_results(content: bytes) -> list[int | None]:
    """Return the values, None or 0, that stand for the results of uncalculated formulas in an XLSX file, if any."""
    patterns: dict[int | None, re.Pattern[bytes]] = {None: _FORMULA_WITHOUT_RESULT}
    placeholders = []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" in names and _CALCULATION_REQUEST.search(archive.read("xl/workbook.xml")):
            patterns[0] = _FORMULA_WITH_ZERO_RESULT
        for name in names:
            if name.startswith("xl/worksheets/") and b"</f>" in (sheet := archive.read(name)):
                placeholders += [value for value, pattern in patterns.items() if pattern.search(sheet)]
    return placeholders


def _needs_openpyxl(content: bytes) -> bool:
    """Return whether an XLSX file has zero-padded numbers or a sparse sheet.

    Calamine is ten times faster than openpyxl, but it ignores number formats and allocates a sheet's entire area.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            if member.filename == "xl/styles.xml":
                format_codes = re.findall(r'formatCode="([^"]*)"', archive.read(member).decode())
                if any(ZERO_PADDED_FORMAT.fullmatch(code.replace("&quot;", '"')) for code in format_codes):
                    return True
            elif member.filename.startswith("xl/worksheets/") and _is_sparse_sheet(archive, member):
                return True
    return False


def _is_sparse_sheet(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with archive.open(member) as stream:
        dimension = _SHEET_DIMENSION.search(stream.read(_DIMENSION_SEARCH_BYTES))
    if dimension is None:
        return False
    column_count = 0
    for letter in dimension["last_column"]:  # A is 1, Z is 26 and AA is 27
        column_count = 26 * column_count + letter - ord("A") + 1
    return column_count * int(dimension["last_row"]) * MIN_BYTES_PER_CELL > member.file_size


def _read_with_calamine(content: bytes) -> Iterator[tuple[str, Iterable[TextRow]]]:
    """Yield the title and rows of each visible sheet, with the stored value of each cell."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    for metadata in workbook.sheets_metadata:
        if metadata.visible == SheetVisibleEnum.Visible:
            rows = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False).to_python(skip_empty_area=False)
            text_rows = ([cell if type(cell) is str else _format_value(cell) for cell in row] for row in rows)
            yield metadata.name, (TextRow(line_number, cells) for line_number, cells in enumerate(text_rows, 1))


def _read_with_openpyxl(
    content: bytes, placeholder_results: list[int | None]
) -> Iterator[tuple[str, Iterable[TextRow]]]:
    """Yield the title and rows of each visible sheet, with zero-padded number formats applied.

    A formula whose stored result is one of `placeholder_results` gives an `_UncalculatedFormula`.
    """
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # it warns about features that saving the workbook would drop
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True) if placeholder_results else None
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            formula_rows = _iterate_rows(formulas[sheet.title]) if formulas else repeat(())
            row_pairs = enumerate(zip(_iterate_rows(sheet), formula_rows, strict=False), 1)
            yield (
                sheet.title,
                (TextRow(number, _format_row(*pair, placeholder_results)) for number, pair in row_pairs if pair[0]),
            )


def _iterate_rows(sheet: ReadOnlyWorksheet) -> Iterator[Sequence[ReadOnlyCell]]:
    sheet.reset_dimensions()  # the declared ones may be wrong, and would pad every row
    yield from sheet.rows


def _format_row(
    cells: Sequence[ReadOnlyCell], formula_cells: Sequence[ReadOnlyCell], placeholder_results: list[int | None]
) -> list[str]:
    labels = [_format_cell(cell) for cell in cells]
    for column, (cell, formula) in enumerate(zip(cells, formula_cells, strict=False)):
        if formula.data_type == "f" and cell.data_type == "n" and cell.value in placeholder_results:
            labels[column] = _UncalculatedFormula(getattr(formula.value, "text", formula.value))  # array formulas
    return labels


def _format_value(value: object) -> str:
    is_rounded = isinstance(value, int | float) and abs(value) >= MIN_ROUNDED_NUMBER
    return _RoundedNumber(to_label(value)) if is_rounded else to_label(value)


def _format_cell(cell: ReadOnlyCell) -> str:
    """Return the cell's label: 7 in the format `"P"000` is `P007`, and an error value is empty."""
    text = "" if cell.data_type == "e" else _format_value(cell.value)
    if cell.data_type != "n" or isinstance(text, _RoundedNumber) or not text.isdecimal():
        return text
    number_format = ZERO_PADDED_FORMAT.fullmatch(cell.number_format)
    if number_format is None:
        return text
    pattern = number_format["digits"].replace("\\", "")
    digit_count = pattern.count("0")
    overflow_digits = text[:-digit_count]
    digits = text[-digit_count:].zfill(digit_count)
    return (number_format["prefix"] or "") + overflow_digits + pattern.replace("0", "{}").format(*digits)
