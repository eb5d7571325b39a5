"""Read-only access to SQLite files.

This uses the standard library. A driver with its own copy of SQLite, such as ADBC's, would release the locks that the
caller's process holds on the same file (https://sqlite.org/howtocorrupt.html, section 2.3).
"""

import os
import re
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import compute

from targi.errors import TargiError
from targi.io.databases.catalog import Catalog, ColumnKind, Reference, SourceColumn, SourceTable
from targi.io.databases.source import get_url_scheme, redact_source, strip_url_scheme
from targi.io.databases.sql import UNAPPLIED_TABLE, SqlDialect, is_canonical_integer, quote_identifier, wrap_query
from targi.io.table import DEFAULT_RELATION, to_string_array

FORMAT_NAME = "SQLite"
_VALUE_SEPARATOR = "\ufdd0"  # a noncharacter, which Unicode reserves for a program's internal use
_HEXADECIMAL = re.compile(r"([0-9A-F]{2})+")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# SQLite's rules for the affinity of a declared type, in their order. Any other type has numeric affinity.
_KIND_BY_TYPE_FRAGMENT: dict[str, ColumnKind] = {
    "INT": "integer",
    "CHAR": "text",
    "CLOB": "text",
    "TEXT": "text",
    "BLOB": "opaque",
    "BINARY": "opaque",
}


class SqliteDialect(SqlDialect):
    """SQLite's syntax."""

    begin_statements = "BEGIN IMMEDIATE;"
    abort_clause = " OR ABORT"
    rollback_clause = " OR ROLLBACK"
    exact_collation = " COLLATE BINARY"

    def format_text_expression(self, name: str, column: SourceColumn) -> str:
        value = quote_identifier(name)
        if column.kind in ("integer", "text"):
            return f"ifnull(CAST({value} AS TEXT), '')"
        return (
            f"CASE WHEN typeof({value}) = 'blob' THEN hex({value}) "
            f"WHEN typeof({value}) = 'real' AND {value} = CAST({value} AS INTEGER) "
            f"THEN CAST(CAST({value} AS INTEGER) AS TEXT) ELSE ifnull(CAST({value} AS TEXT), '') END"
        )

    def format_literal(self, text: str, table: SourceTable, name: str) -> str:
        kind = table.columns[name].kind
        if kind == "opaque" and _HEXADECIMAL.fullmatch(text):
            return f"X'{text}'"
        if kind in ("number", "other") and is_canonical_integer(text):
            return text
        if kind == "number" and _NUMBER.fullmatch(text) and (float(text).is_integer() or str(float(text)) != text):
            raise TargiError(f"cannot write {text!r} to {table.name}.{name}, which would convert it to a number")
        return super().format_literal(text, table, name)

    def format_checked_statement(self, statement: str, number: int, postcondition: str) -> str:
        return f"{statement};\nINSERT INTO {UNAPPLIED_TABLE} (number) SELECT {number} WHERE changes() = 0;"


@contextmanager
def open_sqlite(source: str, query: str | None) -> Iterator[Catalog]:
    """Open a SQLite file or a `sqlite:///` URL read-only. All tables are read from one snapshot."""
    name = redact_source(source)
    location = strip_url_scheme(name).removeprefix("/").partition("?")[0] if get_url_scheme(source) else source
    uri = f"{Path(os.path.expanduser(location)).absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, autocommit=False)) as connection:
            connection.execute("PRAGMA trusted_schema = OFF")
            tables = _open_tables(connection, name) if query is None else [_open_query(connection, name, query)]
            yield Catalog(name, FORMAT_NAME, {table.name: table for table in tables}, [])
    except sqlite3.Error as error:
        raise TargiError(f"cannot read {name} as SQLite: {error}") from error


def _open_query(connection: sqlite3.Connection, source_name: str, query: str) -> SourceTable:
    subquery = wrap_query(query)
    description = connection.execute(f"SELECT * FROM {subquery} LIMIT 0").description
    columns = {column[0]: SourceColumn("other") for column in description}
    read_columns = partial(_read_columns, connection, f"{source_name}, the query", subquery, columns)
    return SourceTable(DEFAULT_RELATION, columns, read_columns)


def _open_tables(connection: sqlite3.Connection, source_name: str) -> list[SourceTable]:
    """Return the ordinary tables, without views, virtual tables and SQLite's own."""
    rows = connection.execute(
        "SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY name"
    )
    tables = [_open_table(connection, source_name, name) for (name,) in rows.fetchall()]
    tables_by_folded_name = {table.name.lower(): table for table in tables}
    for table in tables:
        table.declared_references = _read_references(connection, table, tables_by_folded_name)
    return tables


def _open_table(connection: sqlite3.Connection, source_name: str, name: str) -> SourceTable:
    rows = connection.execute(
        'SELECT name, upper(type), "notnull", dflt_value IS NOT NULL OR hidden, pk FROM pragma_table_xinfo(?)', [name]
    ).fetchall()
    primary_key = tuple(row[0] for row in sorted(rows, key=lambda row: row[-1]) if row[-1])
    columns = {}
    for column, declared_type, is_required, has_default, _ in rows:
        is_rowid = primary_key == (column,) and declared_type == "INTEGER"
        is_nullable = not is_required and column not in primary_key
        columns[column] = SourceColumn(_get_column_kind(declared_type), is_nullable, bool(has_default) or is_rowid)
    unique_keys = defaultdict(list)
    for index_name, column in connection.execute(
        "SELECT list.name, info.name FROM pragma_index_list(?) AS list, pragma_index_info(list.name) AS info "
        'WHERE list."unique" AND NOT list.partial ORDER BY list.name, info.seqno',
        [name],
    ):
        unique_keys[index_name].append(column)
    keys = [tuple(key) for key in [primary_key, *unique_keys.values()] if key and None not in key]
    sql_name = quote_identifier(name)
    read_columns = partial(_read_columns, connection, f"{source_name}, table {name}", sql_name, columns)
    return SourceTable(name, columns, read_columns, sql_name, primary_key, keys)


def _get_column_kind(declared_type: str) -> ColumnKind:
    default_kind: ColumnKind = "other" if declared_type in ("", "ANY") else "number"
    return next((kind for fragment, kind in _KIND_BY_TYPE_FRAGMENT.items() if fragment in declared_type), default_kind)


def _read_references(
    connection: sqlite3.Connection, table: SourceTable, tables_by_folded_name: Mapping[str, SourceTable]
) -> list[Reference]:
    """Return the foreign keys. SQLite stores their names as typed, and does not check that the targets exist."""
    column_pairs = defaultdict(list)
    for number, target_name, column, target_column in connection.execute(
        'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq', [table.name]
    ):
        column_pairs[number, target_name].append((column, target_column))
    references = []
    for (_, target_name), pairs in column_pairs.items():
        columns, typed_names = zip(*pairs, strict=True)
        target = tables_by_folded_name.get(target_name.lower())
        if target is None:
            references.append(Reference(columns, target_name, ()))
            continue
        names = {name.lower(): name for name in target.columns}
        target_columns = tuple(names[name.lower()] for name in typed_names if name and name.lower() in names)
        target_columns = target_columns or target.primary_key
        references.append(
            Reference(columns, target.name, target_columns if len(target_columns) == len(columns) else ())
        )
    return references


def _read_columns(
    connection: sqlite3.Connection, location: str, table: str, columns: Mapping[str, SourceColumn], names: Sequence[str]
) -> list[pa.Array]:
    """Read each column as one concatenated string, which is several times faster than fetching rows."""
    expressions = [SqliteDialect().format_text_expression(name, columns[name]) for name in names]
    aggregates = ", ".join(f"group_concat({expression}, '{_VALUE_SEPARATOR}')" for expression in expressions)
    connection.text_factory = bytes
    row_count, *contents = connection.execute(f"SELECT count(*), {aggregates} FROM {table}").fetchone()
    connection.text_factory = str
    if not row_count:
        return [to_string_array([])] * len(names)
    return [_split_values(contents.pop(0) or b"", row_count, f"{location}, column {name}") for name in names]


def _split_values(content: bytes, row_count: int, location: str) -> pa.Array:
    offsets = pa.py_buffer(array("i", [0, len(content)]))
    concatenated = pa.StringArray.from_buffers(1, offsets, pa.py_buffer(content))
    try:
        concatenated.validate(full=True)
    except pa.ArrowInvalid as error:
        raise TargiError(f"{location} is not UTF-8 text; list it under `ignore` in a mapping file") from error
    values = compute.split_pattern(concatenated, _VALUE_SEPARATOR).flatten()
    if len(values) != row_count:
        raise TargiError(f"{location} contains the noncharacter U+FDD0; list it under `ignore` in a mapping file")
    return values
