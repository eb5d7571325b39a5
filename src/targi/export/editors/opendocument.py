"""Editor for OpenDocument spreadsheets. It edits one sheet's rows, and copies every other part of the package."""

import io
import zipfile
from typing import IO, cast
from xml.dom import minidom

from targi.export.editors.workbook import escape_string_cell, is_exact_number
from targi.export.edits import Cells, TableEdit
from targi.io.input_files import InputFile
from targi.io.readers.workbook import WorksheetTable

_CONTENT_PART = "content.xml"
_ROW_REPEAT = "table:number-rows-repeated"
_COLUMN_REPEAT = "table:number-columns-repeated"
_STYLE = "table:style-name"
_VALUE_TYPE = "office:value-type"
# Formulas, charts, named ranges, filters and merged cells all depend on the positions of cells.
_POSITION_MARKERS = (b"table:formula=", b"-address=", b"draw:object", b"table:number-rows-spanned=")


def edit_opendocument(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit an ODS file. If anything refers to cell positions, a removed row is emptied, so that none moves."""
    with file.open() as stream:
        package = stream.read()
    with zipfile.ZipFile(io.BytesIO(package)) as source, zipfile.ZipFile(output, "w") as destination:
        for member in source.infolist():
            content = source.read(member)
            destination.writestr(member, _edit_content(content, edit) if member.filename == _CONTENT_PART else content)


def _edit_content(content: bytes, edit: TableEdit) -> bytes:
    assert isinstance(edit.table, WorksheetTable)
    document = minidom.parseString(content)  # unlike ElementTree, it keeps the namespace prefixes that formulas use
    sheets = document.getElementsByTagName("table:table")
    sheet = next(sheet for sheet in sheets if sheet.getAttribute("table:name") == edit.table.title)
    rows = list(sheet.getElementsByTagName("table:table-row"))
    last_row = next(row for row in reversed(rows) if any(cell.hasAttribute(_VALUE_TYPE) for cell in _get_cells(row)))
    can_move_rows = not any(marker in content for marker in _POSITION_MARKERS)
    rows = _expand_repeats(rows[: rows.index(last_row) + 1], _ROW_REPEAT)
    previous_row = rows[-1]
    for cells in edit.added_rows:
        previous_row = _insert_copy(rows[edit.template_line - 1], previous_row)
        _set_cells(document, previous_row, cells, keep_other_cells=False)
    for number, remaining in edit.replaced_rows.items():
        row = rows[number - 1]
        if remaining or not can_move_rows:
            _set_cells(document, row, remaining[0] if remaining else {}, keep_other_cells=bool(remaining))
        else:
            cast(minidom.Element, row.parentNode).removeChild(row)
    return document.toxml("utf-8")


def _get_cells(row: minidom.Element) -> list[minidom.Element]:
    return [child for child in row.childNodes if isinstance(child, minidom.Element)]


def _insert_copy(element: minidom.Element, previous: minidom.Element) -> minidom.Element:
    clone = cast(minidom.Element, element.cloneNode(deep=True))
    cast(minidom.Element, previous.parentNode).insertBefore(clone, cast(minidom.Element | None, previous.nextSibling))
    return clone


def _expand_repeats(elements: list[minidom.Element], attribute: str) -> list[minidom.Element]:
    """Replace each run-length encoded row or cell by its repetitions, and return them all."""
    expanded = []
    for element in elements:
        repeat_count = int(element.getAttribute(attribute) or 1)
        if element.hasAttribute(attribute):
            element.removeAttribute(attribute)
        expanded.append(element)
        for _ in range(repeat_count - 1):
            expanded.append(_insert_copy(element, expanded[-1]))
    return expanded


def _set_cells(document: minidom.Document, row: minidom.Element, cells: Cells, keep_other_cells: bool) -> None:
    """Store `cells` in `row`, and keep each cell's style."""
    elements = _get_cells(row)
    if not elements[-1].hasAttribute(_VALUE_TYPE):  # the empty cells up to the last column of the sheet
        elements[-1].setAttribute(_COLUMN_REPEAT, str(max(cells, default=0) + 1))
    for column, element in enumerate(_expand_repeats(elements, _COLUMN_REPEAT)):
        if keep_other_cells and column not in cells:
            continue
        cell = document.createElement("table:table-cell")
        if element.hasAttribute(_STYLE):
            cell.setAttribute(_STYLE, element.getAttribute(_STYLE))
        if cells.get(column):
            is_number = element.getAttribute(_VALUE_TYPE) == "float" and is_exact_number(cells[column])
            text = escape_string_cell(cells[column])
            cell.setAttribute(_VALUE_TYPE, "float" if is_number else "string")
            cell.setAttribute("office:value" if is_number else "office:string-value", text)
            cell.appendChild(document.createElement("text:p")).appendChild(document.createTextNode(text))
        row.replaceChild(cell, element)
