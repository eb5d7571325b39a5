"""Editor for Excel workbooks. It edits the rows in one sheet's XML, and copies every other part of the package.

A library that loads and saves the workbook would drop its charts and the calculated values of its formulas.
"""

import io
import posixpath
import re
import zipfile
from typing import IO
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from openpyxl.utils import column_index_from_string, get_column_letter

from targi.export.edits import CANONICAL_INTEGER, Cells, TableEdit
from targi.files import escape_spreadsheet_cell
from targi.io.input_files import InputFile
from targi.io.readers.workbook import WorksheetTable

MAX_NUMBER_DIGITS = 15  # Excel rounds longer numbers
_WORKBOOK_PART = "xl/workbook.xml"
_ROW = re.compile(r"<(?P<prefix>(?:\w+:)?)row\b(?P<attributes>[^>]*?)(?:/>|>(?P<content>.*?)</(?P=prefix)row>)", re.S)
_CELL = re.compile(r"<(?P<prefix>(?:\w+:)?)c\b(?P<attributes>[^>]*?)(?:/>|>(?P<content>.*?)</(?P=prefix)c>)", re.S)
_POSITION = re.compile(r"""(?P<start><(?:\w+:)?(?:row|c)\b[^>]*?\sr=["'](?P<column>[A-Z]*))(?P<row>\d+)""")
_RANGE_END = re.compile(r'(<(?:\w+:)?(?:dimension|autoFilter|table)\b[^>]*?\sref="[A-Z]+(\d+):[A-Z]+)(\d+)')
_VALUE = re.compile(r"<(?:\w+:)?(?:v|is|f)[\s>]")
_FORMULA = re.compile(r"<(?:\w+:)?f[\s>/]")
_POSITIONED_ELEMENT = re.compile(
    r"<(?:\w+:)?(?:f|mergeCell|hyperlink|conditionalFormatting|dataValidation|drawing|legacyDrawing)[\s>/]"
)
_FILTER_NAME = re.compile(r'name="_xlnm\._FilterDatabase"[^<]*')
_NEEDS_CHARACTER_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def edit_workbook(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit an XLSX or XLSM file. If anything refers to the sheet's cells, a removed row is emptied, so none moves."""
    assert isinstance(edit.table, WorksheetTable)
    with file.open() as stream:
        content = stream.read()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as destination:
        sheets = ElementTree.fromstring(source.read(_WORKBOOK_PART)).iterfind("{*}sheets/{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == edit.table.title)
        sheet_id = next(value for name, value in sheet.items() if name.endswith("}id"))
        sheet_part = _read_relationships(source, _WORKBOOK_PART)[sheet_id]
        sheet_xml = source.read(sheet_part).decode()
        can_move_rows = not _POSITIONED_ELEMENT.search(sheet_xml) and not _is_referenced(source, edit.table.title)
        sheet_xml, new_numbers = _edit_rows(sheet_xml, edit, can_move_rows)
        table_parts = [part for part in _read_relationships(source, sheet_part).values() if "/tables/" in part]
        edited_parts = {sheet_part: sheet_xml} | {part: source.read(part).decode() for part in table_parts}

        def resize_range(match: re.Match[str]) -> str:
            end_row = int(match[3])
            new_end_row = new_numbers[end_row] if end_row < len(new_numbers) else max(end_row, new_numbers[-1])
            return f"{match[1]}{max(new_end_row, int(match[2]))}"

        for member in source.infolist():
            xml = edited_parts.get(member.filename)
            destination.writestr(member, source.read(member) if xml is None else _RANGE_END.sub(resize_range, xml))


def is_exact_number(label: str) -> bool:
    """Return whether a numeric cell can store `label` and display it unchanged."""
    return bool(CANONICAL_INTEGER.fullmatch(label)) and len(label) <= MAX_NUMBER_DIGITS


def escape_string_cell(label: str) -> str:
    """Escape a leading apostrophe or comment character for the reader. A string cell is never evaluated."""
    return escape_spreadsheet_cell(label) if label.startswith(("'", "#", "%")) else label


def _read_relationships(package: zipfile.ZipFile, part: str) -> dict[str, str]:
    """Return the names of the parts that `part` refers to, by relationship id."""
    directory, name = posixpath.split(part)
    relationships_part = f"{directory}/_rels/{name}.rels"
    if relationships_part not in package.namelist():
        return {}
    return {
        element.attrib["Id"]: posixpath.normpath(posixpath.join(directory, element.attrib["Target"])).lstrip("/")
        for element in ElementTree.fromstring(package.read(relationships_part))
    }


def _is_referenced(package: zipfile.ZipFile, title: str) -> bool:
    """Return whether a formula, chart, defined name or pivot table may refer to the sheet `title`."""
    last_word = re.escape(re.split(r"""['"&<>]""", title)[-1])  # these characters have several escaped forms
    reference = re.compile(rf"""{last_word}(?:'|&apos;)?!|\ssheet="[^"]*{last_word}\"""")
    parts = (name for name in package.namelist() if name.endswith(".xml") and "sharedStrings" not in name)
    return any(reference.search(_FILTER_NAME.sub("", package.read(part).decode(errors="replace"))) for part in parts)


def _edit_rows(xml: str, edit: TableEdit, can_move_rows: bool) -> tuple[str, list[int]]:
    """Return the edited sheet and, for each original row number, the new end of a range that ended there."""
    matches = list(_ROW.finditer(xml))
    rows: dict[int, str] = {}
    number = 0
    for match in matches:
        position = _POSITION.match(match[0])
        number = int(position["row"]) if position else number + 1
        rows[number] = match[0]
    last_number = max(number for number, row in rows.items() if _VALUE.search(row))
    template = rows[edit.template_line]
    for number, cells in enumerate(edit.added_rows, last_number + 1):  # may replace rows that have only a format
        rows[number] = _build_row(number, cells, template, keep_other_cells=False)

    edited_rows = []
    new_numbers = [0]
    for number in range(1, max(rows) + 1):
        row = rows.get(number, "")
        remaining = edit.replaced_rows.get(number)
        if remaining == [] and can_move_rows:
            new_numbers.append(new_numbers[-1])
            continue
        if remaining is not None:
            cells = remaining[0] if remaining else {}
            row = _build_row(number, cells, row, keep_other_cells=bool(remaining))
        new_numbers.append(new_numbers[-1] + 1)
        edited_rows.append(row if new_numbers[-1] == number else _POSITION.sub(rf"\g<start>{new_numbers[-1]}", row))
    end_number = last_number + len(edit.added_rows)
    new_numbers[last_number:end_number] = [new_numbers[end_number]] * len(edit.added_rows)
    return xml[: matches[0].start()] + "".join(edited_rows) + xml[matches[-1].end() :], new_numbers


def _build_row(number: int, cells: Cells, example: str, keep_other_cells: bool) -> str:
    """Return row `number` with `cells`, in the cell formats of the row `example`.

    If `example` is that same row, its formulas are always kept, because other cells may share them.
    """
    row = _ROW.fullmatch(example)
    assert row is not None
    prefix = row["prefix"]
    elements = {}
    column = -1
    for cell in _CELL.finditer(row["content"] or ""):
        position = _POSITION.match(cell[0])
        column = column_index_from_string(position["column"]) - 1 if position else column + 1
        is_formula = _FORMULA.search(cell[0]) and position and int(position["row"]) == number
        if column not in cells and (keep_other_cells or is_formula):
            elements[column] = cell[0]
        else:
            elements[column] = _build_cell(prefix, column, number, cells.get(column), cell["attributes"])
    for column in cells.keys() - elements.keys():
        elements[column] = _build_cell(prefix, column, number, cells[column], 't="inlineStr"')
    return f'<{prefix}row r="{number}">{"".join(element for _, element in sorted(elements.items()))}</{prefix}row>'


def _build_cell(prefix: str, column: int, number: int, label: str | None, example_attributes: str) -> str:
    """Return a cell element: a number if `label` and the example are numbers, and otherwise an inline string."""
    style = re.search(r'\ss="\d+"', example_attributes)
    start = f'<{prefix}c r="{get_column_letter(column + 1)}{number}"{style[0] if style else ""}'
    if not label:
        return f"{start}/>"
    is_example_numeric = not re.search(r'\bt="(?!n")', example_attributes)
    if is_example_numeric and is_exact_number(label):
        return f"{start}><{prefix}v>{label}</{prefix}v></{prefix}c>"
    text = escape(_NEEDS_CHARACTER_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", escape_string_cell(label)))
    return f'{start} t="inlineStr"><{prefix}is><{prefix}t>{text}</{prefix}t></{prefix}is></{prefix}c>'
