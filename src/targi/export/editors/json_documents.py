"""Editors for JSON Lines, whose unchanged lines are copied byte for byte, and for JSON documents."""

import copy
import datetime
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, cast

from targi.errors import TargiError
from targi.export.editors.lines import open_line_editor
from targi.export.edits import Cells, TableEdit, convert_cell
from targi.graph.labels import normalize_label
from targi.io.input_files import InputFile
from targi.io.readers.json_documents import (
    JsonObject,
    JsonRecordCollector,
    find_record_lists,
    is_record_list,
    select_fact_lists,
)
from targi.io.readers.stix import is_stix_object
from targi.io.readers.text_file import TextFile
from targi.io.table import ITEM_SEPARATOR, to_label

type JsonRecord = JsonObject | list[object]

# The fields that mark a record or a value as part of an edge in the exports of APOC, Cytoscape and SPARQL endpoints.
_STRUCTURAL_FIELDS = (("type", "relationship"), ("group", "edges"), ("type", "uri"))
_PATHS_BY_RENAMED_COLUMN = {  # the reader renames these fields of APOC and STIX
    "_start": ["start", "id"],
    "_end": ["end", "id"],
    "_type": ["label"],
    "head": ["source_ref"],
    "relation": ["relationship_type"],
    "tail": ["target_ref"],
}
_NUMBER_MARKER = uuid.uuid4().hex  # `json` cannot write a number verbatim, so it writes a string with this prefix


@dataclass(frozen=True)
class VerbatimNumber:
    """A JSON number as it is written. A `float` would round it."""

    text: str

    def __str__(self) -> str:
        return self.text


def _build_object(pairs: list[tuple[str, object]]) -> JsonObject:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise TargiError("a JSON object repeats a key, so one of its values would be lost; remove the repeated key")
    return members


_DECODER = json.JSONDecoder(parse_float=VerbatimNumber, object_pairs_hook=_build_object)


def edit_json_lines(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit JSON Lines, in which a value is a record or a list of records."""
    added_lines = []
    with open_line_editor(file, TextFile(file, edit.options).encoding, output) as editor:
        for line_number in sorted({*edit.replaced_rows, edit.template_line}):
            editor.copy_until(line_number)
            value, text = _parse_next_value(editor.peek_lines(), f"{file.name}, line {line_number}")
            is_list = is_record_list(value)
            records = cast(list[JsonRecord], value if is_list else [value])
            if line_number == edit.template_line:
                added = [_build_record(cells, records[-1], edit) for cells in edit.added_rows]
                added_lines = [_format_json([record] if is_list else record, text) for record in added]
            if line_number in edit.replaced_rows:
                rows = edit.replaced_rows[line_number]
                kept = [
                    replacement
                    for record in records
                    for replacement in _replace_record(
                        record, _select_rows(record, rows, edit) if is_list else rows, edit
                    )
                ]
                lines = [_format_json(item, text) for item in ([kept] if is_list and kept else kept)]
                editor.replace_lines(text.count("\n"), lines)
        editor.append_lines(added_lines)


def edit_json(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit a `.json` file. A document keeps every other member, its key order, its indentation and its numbers."""
    text_file = TextFile(file, edit.options)
    with text_file.open() as stream:
        text = stream.read().lstrip()
    document, end = _DECODER.raw_decode(text)
    if text[end:].strip() or not _edit_document(document, edit, JsonRecordCollector(file, edit.table.format_name)):
        edit_json_lines(file, edit, output)
        return
    with open_line_editor(file, text_file.encoding, output) as editor:
        editor.replace_lines(0, _format_json(document, text).split("\n"))


def _edit_document(document: object, edit: TableEdit, collector: JsonRecordCollector) -> bool:
    """Edit `document` in place. Return False if it contains no records, and so is itself one."""
    if is_record_list(document):
        document = {"edges": document}
    if not isinstance(document, dict):
        return False
    fact_lists = select_fact_lists(list(find_record_lists(document)), edit.table.name)
    for _, records, parent in fact_lists:
        index = parent.get("index") if "columns" in parent else None  # written by pandas with orient="split"
        keys = list(index) if isinstance(index, list) else list(range(len(records)))
        edited = _edit_records(list(zip(keys, records, strict=True)), edit, collector)
        records[:] = [record for _, record in edited]
        if isinstance(index, list):
            index[:] = [key for key, _ in edited]
    return bool(fact_lists) or _edit_pandas_document(document, edit, collector)


def _edit_pandas_document(document: JsonObject, edit: TableEdit, collector: JsonRecordCollector) -> bool:
    """Edit a DataFrame that was saved with `orient` "columns", "list" or "index". Return False if it is none."""
    members = {}
    for name, member in document.items():
        if not isinstance(member, dict | list):
            return False
        members[name] = member if isinstance(member, dict) else {str(index): cell for index, cell in enumerate(member)}
    row_keys = list(next(iter(members.values())))
    if all(key.isdecimal() for key in row_keys):  # the members are columns
        rows = [(key, {name: column.get(key) for name, column in members.items()}) for key in row_keys]
        edited = cast(list[tuple[object, JsonObject]], _edit_records(list(rows), edit, collector))
        for name, member in document.items():
            column = {str(key): record.get(name) for key, record in edited}
            document[name] = column if isinstance(member, dict) else list(column.values())
        return True
    if all(key.isdecimal() for key in members):  # the members are rows
        document.clear()
        document.update((str(key), record) for key, record in _edit_records(list(members.items()), edit, collector))
        return True
    return False


def _edit_records(
    items: list[tuple[object, object]], edit: TableEdit, collector: JsonRecordCollector
) -> list[tuple[object, object]]:
    """Edit a list of index keys and records. New records get unused keys. `collector` numbers the facts."""
    next_key = 1 + max((int(str(key)) for key, _ in items if str(key).isdecimal()), default=-1)
    edited: list[tuple[object, object]] = []
    added: list[JsonRecord] = []
    for key, value in items:
        record = cast(JsonRecord, value)
        previous_line_number = collector.facts.row_count
        collector.add_record(record)
        line_number = collector.facts.row_count
        is_fact = line_number > previous_line_number
        if is_fact and line_number == edit.template_line:
            added += [_build_record(cells, record, edit) for cells in edit.added_rows]
        is_replaced = is_fact and line_number in edit.replaced_rows
        replacements = _replace_record(record, edit.replaced_rows[line_number], edit) if is_replaced else [record]
        edited += [(key, replacement) for replacement in replacements[:1]]
        added += replacements[1:]
    return [*edited, *enumerate(added, next_key)]


def _select_rows(record: JsonRecord, rows: list[Cells], edit: TableEdit) -> list[Cells]:
    """Return those of `rows` that `record` states."""
    for column in edit.fact_columns:
        parent, key = _locate_cell(record, record, column, edit)
        labels = set(map(normalize_label, to_label(parent.get(key)).split(ITEM_SEPARATOR)))
        rows = [cells for cells in rows if cells[column] in labels]
    return list({tuple(cells.items()): cells for cells in rows}.values())


def _replace_record(record: JsonRecord, rows: list[Cells], edit: TableEdit) -> list[JsonRecord]:
    """Return copies of `record` that together state `rows`."""
    return [_set_cells(copy.deepcopy(record), cells, record, edit) for cells in edit.merge_rows(rows)]


def _build_record(cells: Cells, template: JsonRecord, edit: TableEdit) -> JsonRecord:
    """Return a record with the structure of `template`, and no data other than `cells`."""
    empty: JsonRecord = [None] * len(template) if isinstance(template, list) else _copy_structural_fields(template)
    if isinstance(template, dict) and is_stix_object(template):
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        required_fields = {"id": f"relationship--{uuid.uuid4()}", "created": now, "modified": now}
        empty = {key: template[key] for key in ("type", "spec_version") if key in template} | required_fields
    return _set_cells(empty, cells, template, edit)


def _copy_structural_fields(template: object) -> JsonObject:
    return dict(item for item in template.items() if item in _STRUCTURAL_FIELDS) if isinstance(template, dict) else {}


def _set_cells(record: JsonRecord, cells: Cells, example: JsonRecord, edit: TableEdit) -> JsonRecord:
    """Store `cells` in `record`, at the paths and with the types that `example` has, and return `record`."""
    for column, text in sorted(cells.items()):
        example_parent, key = _locate_cell(example, example, column, edit)
        value = convert_cell(text, example_parent.get(key))
        if isinstance(example_parent.get(key), VerbatimNumber) and re.fullmatch(r"0|-?[1-9][0-9]*", text):
            value = VerbatimNumber(f"{text}.0" if str(example_parent[key]).endswith(".0") else text)
        if isinstance(record, list):
            record += [None] * (column + 1 - len(record))
            record[column] = value
        else:
            _locate_cell(record, example, column, edit)[0][key] = value
    return record


def _locate_cell(record: JsonRecord, example: JsonRecord, column: int, edit: TableEdit) -> tuple[JsonObject, str]:
    """Return the object in `record` that has the cell of `column`, and its key. Missing objects follow `example`."""
    assert edit.header is not None
    name = edit.header[column]
    if isinstance(record, list) or isinstance(example, list):
        return dict(zip(edit.header, record, strict=False)), name
    *parent_keys, key = _find_path(example, name) or _find_renamed_path(example, name)
    for parent_key in parent_keys:
        example = cast(JsonObject, example.get(parent_key, {}))
        record = cast(JsonObject, record.setdefault(parent_key, _copy_structural_fields(example)))
    return record, key


def _find_path(record: JsonObject, name: str) -> list[str]:
    """Return the keys that lead to the field whose flattened name is `name`, such as `data.source`, if it exists."""
    if name in record:
        return [name]
    for key, value in record.items():
        if isinstance(value, dict) and name.startswith(f"{key}.") and (path := _find_path(value, name[len(key) + 1 :])):
            return [key, *path]
    return []


def _find_renamed_path(record: JsonObject, name: str) -> list[str]:
    path = _PATHS_BY_RENAMED_COLUMN.get(name, [name])
    return path if path[0] in record else [name]


def _parse_next_value(lines: Iterator[str], location: str) -> tuple[object, str]:
    """Return the value that starts at the first of `lines`, and the text of the lines that it spans."""
    for text in accumulate(lines):
        try:
            value, end = _DECODER.raw_decode(text, len(text) - len(text.lstrip()))
        except json.JSONDecodeError:
            continue
        if not text[end:].strip():
            return value, text
        break
    raise TargiError(f"{location}: expected one JSON value on a line; put each record on a separate line")


def _format_json(value: object, example: str) -> str:
    """Serialize `value` with the indentation, spacing and escaping of the JSON text `example`."""
    indentation = re.search(r"\n([ \t]*)\S", example)
    space = " " if re.search(r'^[^:]*": |^[^:,]*, ', example) else ""
    text = json.dumps(
        value,
        ensure_ascii=example.isascii(),
        indent=indentation and indentation[1],
        separators=("," if indentation else f",{space}", f":{space}"),
        default=lambda number: f"{_NUMBER_MARKER}{number}",
    )
    return re.sub(f'"{_NUMBER_MARKER}([^"]*)"', r"\1", text)
