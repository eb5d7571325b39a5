"""Read-only access to PostgreSQL through ADBC, which transfers a result with `COPY` and decodes it into Arrow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from targi.errors import TargiError, join_truncated
from targi.io.databases.catalog import Catalog, Reference, SourceColumn, SourceTable, make_names_unique
from targi.io.databases.source import escape_credentials, redact_source, strip_url_scheme
from targi.io.databases.sql import UNAPPLIED_TABLE, SqlDialect, quote_identifier, wrap_query
from targi.io.databases.strings import concatenate_strings
from targi.io.table import DEFAULT_RELATION

if TYPE_CHECKING:
    from adbc_driver_manager import AdbcConnection

FORMAT_NAME = "PostgreSQL"
_CONNECT_TIMEOUT_SECONDS = 15  # libpq's default is to wait indefinitely
# These determine the text of values, so reading and a change set must use the same ones.
_TEXT_SETTINGS = ("client_encoding = 'UTF8'", "TimeZone = 'UTC'", "DateStyle = 'ISO'", "bytea_output = 'hex'")

# Users' tables, without partitions, which are read through their parents, and without the tables of extensions.
_TABLES_QUERY = """
SELECT c.oid::bigint, n.nspname::text, c.relname::text, pg_table_is_visible(c.oid), c.relkind = 'p',
    has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^(pg_|information_schema$)'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY n.nspname, c.relname
"""
_COLUMNS_QUERY = """
SELECT a.attrelid::bigint, a.attnum, a.attname::text,
    CASE WHEN t.typname IN ('int2', 'int4', 'int8') THEN 'integer'
        WHEN t.typcategory = 'N' THEN 'number'
        WHEN t.typname IN ('text', 'varchar', 'bpchar') THEN 'text'
        WHEN t.typname <> 'uuid' AND t.typcategory IN ('A', 'C', 'G', 'U') THEN 'opaque'
        ELSE 'other' END,
    NOT (a.attnotnull OR t.typnotnull), a.atthasdef OR a.attidentity <> ''
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN pg_class c ON c.oid = a.attrelid
WHERE a.attnum > 0 AND NOT a.attisdropped AND c.relkind IN ('r', 'p')
ORDER BY a.attrelid, a.attnum
"""
_UNIQUE_KEYS_QUERY = """
SELECT indrelid::bigint, indisprimary, (indkey::int2[])[0:indnkeyatts - 1]
FROM pg_index WHERE indisunique AND indpred IS NULL AND indexprs IS NULL ORDER BY indexrelid
"""
_FOREIGN_KEYS_QUERY = """
SELECT conrelid::bigint, conkey, confrelid::bigint, confrelid::regclass::text, confkey
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 ORDER BY oid
"""

type QueryRunner = Callable[[str], pa.Table]


class PostgresqlDialect(SqlDialect):
    """PostgreSQL's syntax."""

    begin_statements = "\n".join(["BEGIN;", *(f"SET LOCAL {setting};" for setting in _TEXT_SETTINGS)])

    def format_text_expression(self, name: str, column: SourceColumn) -> str:
        return f"coalesce({quote_identifier(name)}::text, '')"

    def format_checked_statement(self, statement: str, number: int, postcondition: str) -> str:
        return (
            f"WITH targi_changed AS ({statement}\n    RETURNING {postcondition} AS is_exact)\n"
            f"INSERT INTO {UNAPPLIED_TABLE} (number) SELECT {number} "
            "WHERE NOT EXISTS (SELECT FROM targi_changed WHERE is_exact);"
        )

    def quote_string(self, text: str) -> str:
        # An escape string has the same meaning under either value of `standard_conforming_strings`.
        literal = super().quote_string(text)
        return "E" + literal.replace("\\", "\\\\") if "\\" in text else literal


@contextmanager
def open_postgresql(source: str, query: str | None) -> Iterator[Catalog]:
    """Connect to a PostgreSQL URL. All tables are read from one snapshot, in a read-only transaction."""
    name = redact_source(source)
    try:
        import adbc_driver_manager
        import adbc_driver_postgresql
    except ImportError as error:
        raise TargiError(f"reading {name} needs the postgresql extra: pip install 'targi[postgresql]'") from error

    uri = f"postgresql://{escape_credentials(strip_url_scheme(source))}"
    if "connect_timeout=" not in uri:
        uri += f"{'&' if '?' in uri else '?'}connect_timeout={_CONNECT_TIMEOUT_SECONDS}"
    try:
        with (
            adbc_driver_postgresql.connect(uri) as database,
            adbc_driver_manager.AdbcConnection(database) as connection,
        ):
            _execute_statement(connection, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            for setting in _TEXT_SETTINGS:
                _execute_statement(connection, f"SET LOCAL {setting}")
            run_query = partial(_run_query, connection)
            notes: list[str] = []
            tables = _open_tables(run_query, name, notes) if query is None else [_open_query(run_query, query)]
            yield Catalog(name, FORMAT_NAME, {table.name: table for table in tables}, notes)
    except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
        # libpq quotes a malformed URI, so the cause is not chained.
        raise TargiError(f"cannot read {name}: {' '.join(str(error).replace(uri, name).split())}") from None


def _execute_statement(connection: AdbcConnection, sql: str) -> None:
    from adbc_driver_manager import AdbcStatement

    with AdbcStatement(connection) as statement:
        statement.set_sql_query(sql)
        statement.execute_update()


def _run_query(connection: AdbcConnection, sql: str) -> pa.Table:
    """Return the result of one query. This is the driver's low-level interface, as its DB-API imports pandas."""
    from adbc_driver_manager import AdbcStatement

    with AdbcStatement(connection) as statement:
        statement.set_sql_query(sql)
        stream, _ = statement.execute_query()
        with pa.RecordBatchReader.from_stream(stream) as reader:
            return reader.read_all()


def _open_query(run_query: QueryRunner, query: str) -> SourceTable:
    subquery = wrap_query(query)
    names = make_names_unique(run_query(f"SELECT * FROM {subquery} AS result LIMIT 0").column_names)
    columns = dict.fromkeys(names, SourceColumn("other"))
    aliased_subquery = f"{subquery} AS result ({', '.join(map(quote_identifier, names))})"
    return SourceTable(DEFAULT_RELATION, columns, partial(_read_columns, run_query, aliased_subquery, columns))


def _open_tables(run_query: QueryRunner, source_name: str, notes: list[str]) -> list[SourceTable]:
    """Return the readable tables. One that is not on the search path is named `schema.table`."""

    def fetch_rows(sql: str) -> zip[tuple[pa.Scalar, ...]]:
        return zip(*(column.to_pylist() for column in run_query(sql).columns), strict=True)

    tables: dict[int, SourceTable] = {}
    unreadable_names = []
    for table_id, schema, table_name, is_visible, is_partitioned, is_readable in fetch_rows(_TABLES_QUERY):
        name = table_name if is_visible else f"{schema}.{table_name}"
        if not is_readable:
            unreadable_names.append(name)
            continue
        sql_name = f"{quote_identifier(schema)}.{quote_identifier(table_name)}"
        columns: dict[str, SourceColumn] = {}
        # A table that inherits from this one is read on its own.
        read_columns = partial(_read_columns, run_query, sql_name if is_partitioned else f"ONLY {sql_name}", columns)
        tables[table_id] = SourceTable(name, columns, read_columns, sql_name)
    if unreadable_names:
        notes.append(f"{source_name}: the user has no SELECT privilege on {join_truncated(unreadable_names)}.")

    column_names = {}
    for table_id, number, name, kind, is_nullable, has_default in fetch_rows(_COLUMNS_QUERY):
        if table_id in tables:
            column_names[table_id, number] = name
            tables[table_id].columns[name] = SourceColumn(kind, is_nullable, has_default)

    def get_names(table_id: int, numbers: list[int]) -> tuple[str, ...]:
        return tuple(column_names[table_id, number] for number in numbers) if table_id in tables else ()

    for table_id, is_primary, numbers in fetch_rows(_UNIQUE_KEYS_QUERY):
        if key := get_names(table_id, numbers):
            tables[table_id].unique_keys.append(key)
            if is_primary:
                tables[table_id].primary_key = key
    for table_id, numbers, target_id, target_name, target_numbers in fetch_rows(_FOREIGN_KEYS_QUERY):
        if key := get_names(table_id, numbers):
            target = tables[target_id].name if target_id in tables else target_name
            tables[table_id].declared_references.append(Reference(key, target, get_names(target_id, target_numbers)))
    return list(tables.values())


def _read_columns(
    run_query: QueryRunner, table: str, columns: Mapping[str, SourceColumn], names: Sequence[str]
) -> list[pa.Array]:
    expressions = [PostgresqlDialect().format_text_expression(name, columns[name]) for name in names]
    result = run_query(f"SELECT {', '.join(expressions)} FROM {table}")
    return [concatenate_strings(column.chunks) for column in result.columns]
