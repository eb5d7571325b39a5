"""A directory of files as a relational source. Each file, worksheet or subdirectory of part files is a table."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from targi.errors import TargiError, join_truncated
from targi.io.databases.catalog import Catalog, SourceColumn, SourceTable, make_names_unique
from targi.io.databases.column_names import is_key_name
from targi.io.databases.strings import concatenate_strings
from targi.io.fact_check import check_contains_facts
from targi.io.formats import READERS_BY_EXTENSION, open_tables
from targi.io.input_files import DOCUMENTATION_PREFIXES, get_format_extension, get_uncompressed_stem
from targi.io.options import ReadOptions
from targi.io.readers.workbook import WorksheetTable
from targi.io.schema.header import TableHeader, find_header
from targi.io.table import NULL_MARKERS, InputTable, TableSelection

FORMAT_NAME = "directory of tables"
_NULL_MARKER = f"^({'|'.join(map(re.escape, NULL_MARKERS))})$"
_NUMBER = re.compile(r"-?[\d.]+")


def open_directory(source: str, options: ReadOptions) -> Catalog:
    """Open the data files in a directory. Those that have no header, or are not tables, have no columns."""
    directory = Path(os.path.expanduser(source))
    files_by_name: dict[str, list[InputTable]] = defaultdict(list)
    unread_names = []
    for path in _list_visible_paths(directory):
        if table_paths := list(_find_table_paths(path)):
            is_part = path.name.startswith("part-") or "=" in path.name
            name = directory.absolute().name if is_part else get_uncompressed_stem(path)
            files = [file for file in open_tables(table_paths, options) if not file.is_empty]
            for file in files:
                files_by_name[file.title if isinstance(file, WorksheetTable) and len(files) > 1 else name].append(file)
        elif path.suffix.lower() not in (".yaml", ".yml"):
            unread_names.append(path.name)
    notes = [f"{source}: these are not read as tables: {join_truncated(unread_names)}."] if unread_names else []
    tables = {name: _open_table(name, files, options) for name, files in files_by_name.items()}
    return Catalog(source, FORMAT_NAME, tables, notes)


def _list_visible_paths(directory: Path) -> list[Path]:
    """Return the entries of `directory`, without hidden files, lock files, documentation and review decisions."""
    paths = map(Path, sorted(glob.glob(os.path.join(glob.escape(str(directory)), "*"))))
    return [
        path
        for path in paths
        if not path.name.startswith(("_", "~$"))
        and ".reviewed." not in path.name
        and get_uncompressed_stem(path).lower() not in DOCUMENTATION_PREFIXES
        and ".reviewed." not in path.name
        and get_uncompressed_stem(path).lower() not in DOCUMENTATION_PREFIXES
    ]


def _find_table_paths(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a data file, or its part files if it is a table as Spark, Dask or Hive writes one."""
    if path.is_file() and get_format_extension(path) in READERS_BY_EXTENSION:
        yield path
    elif path.is_dir():
        is_table = get_format_extension(path) in READERS_BY_EXTENSION or "=" in path.name
        for child in _list_visible_paths(path):
            if is_table or child.name.startswith(("part-", "part.")) or "=" in child.name:
                yield from _find_table_paths(child)


def _open_table(name: str, files: list[InputTable], options: ReadOptions) -> SourceTable:
    headers = [header for file in files if (header := _find_table_header(file))]
    if len(headers) < len(files):
        return SourceTable(name, {}, partial(_read_columns, [], [], [], options), files=files)
    for file, header in zip(files, headers, strict=True):
        check_contains_facts(file, header, None)
        if sorted(header.names) != sorted(headers[0].names):
            raise TargiError(f"{files[0].name} and {file.name} are both the table {name}, but have different columns")
    columns = dict.fromkeys(make_names_unique(headers[0].names), SourceColumn())
    line_numbers: list[np.ndarray] = []
    read_columns = partial(_read_columns, files, headers, line_numbers, options)
    return SourceTable(name, columns, read_columns, files=files, line_numbers=line_numbers)


def _find_table_header(file: InputTable) -> TableHeader | None:
    """Return the standard header of `file`, or else its first row, unless that has a number or recurs as data."""
    if file.content is not None:
        return None
    if header := find_header(file):
        return header
    rows = [row for row in file.preview_rows if not row.is_comment]
    if not rows:
        return None
    names = [cell.strip() for cell in rows[0].cells[: rows[0].width]]
    recurs = any(name and name == cell for row in rows[1:] for name, cell in zip(names, row.cells, strict=False))
    has_key_name = any(map(is_key_name, names))
    if any(map(_NUMBER.fullmatch, names)) or (recurs and not has_key_name):
        return None
    return TableHeader(names, rows[0].line_number + 1)


def _read_columns(
    files: list[InputTable],
    headers: list[TableHeader],
    line_numbers: list[np.ndarray],
    options: ReadOptions,
    names: Sequence[str],
) -> list[pa.Array]:
    """Return the columns `names` of all `files`, and append the line numbers of each file's rows to `line_numbers`."""
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    for file, header in zip(files, headers, strict=True):
        file_names = make_names_unique(header.names)
        is_text = file.column_names is None
        # In a typed format, an id that was stored as a rounded number is an error, and any other such value is not.
        id_names = [name for name in names if file.separator or is_key_name(name)]
        batch_lines = [np.empty(0, np.int32)]
        for group, contains_ids in ((id_names, True), ([name for name in names if name not in id_names], False)):
            columns = [file_names.index(name) for name in group]
            selection = TableSelection(columns, header.first_line, len(file_names), contains_ids)
            for batch in file.read_batches(selection) if group else ():
                batch_lines += [batch.line_numbers] if names[0] in group else []
                for name, values in zip(group, batch.columns, strict=True):
                    values = compute.utf8_trim_whitespace(values.cast(pa.string()))
                    if is_text and not options.keep_nulls:
                        values = compute.replace_substring_regex(values, _NULL_MARKER, "")
                    chunks[name].append(values)
        line_numbers.append(np.concatenate(batch_lines))
    return [concatenate_strings(chunks.pop(name)) for name in names]
