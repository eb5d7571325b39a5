"""SQL change sets: one transaction that applies added and removed facts to the database that they were read from."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from targi.errors import TargiError
from targi.io.databases import postgresql, sqlite
from targi.io.databases.catalog import Catalog
from targi.io.databases.connection import open_catalog
from targi.io.databases.conversion import StandaloneTable
from targi.io.databases.inference import infer_mapping
from targi.io.databases.row_changes import (
    LabelTriple,
    RowChange,
    RowChangePlanner,
    check_deletion,
    check_required_columns,
    check_unique_keys,
    format_triple,
)
from targi.io.databases.source import is_database_source, redact_source
from targi.io.databases.sql import UNAPPLIED_TABLE, SqlDialect, quote_identifier
from targi.io.load import iterate_fact_tables
from targi.io.options import ReadOptions
from targi.io.triples import ParsedTriples

_DIALECTS = {sqlite.FORMAT_NAME: sqlite.SqliteDialect(), postgresql.FORMAT_NAME: postgresql.PostgresqlDialect()}
_CONSTRAINT_NAME = "a row has changed since it was read, or a statement failed"


def build_change_set(
    source: str, options: ReadOptions, added: Iterable[LabelTriple], removed: Iterable[LabelTriple]
) -> list[str]:
    """Return the statements, each with its line break. See `databases.generate_sql_change_set`."""
    if not is_database_source(source):
        raise TargiError(f"{redact_source(source)} is not a database, so it has no SQL change set")
    if options.query is not None:
        raise TargiError("a query's result has no table to change; apply the decisions to the database without `query`")
    added = list(dict.fromkeys(added))
    removed = list(dict.fromkeys(removed))
    with open_catalog(source, options) as catalog:
        mappings = infer_mapping(catalog, options)
        changes, unmapped_added, unmapped_removed = RowChangePlanner(mappings, added, removed).plan_changes()
        standalone_tables = []
        if any(mapping.rows == "standalone" for mapping in mappings.values()):
            for table, parsed in iterate_fact_tables(source, options):
                if isinstance(table, StandaloneTable):
                    standalone_tables.append((table, parsed))
        for table, parsed in standalone_tables:
            deletions, stated_triples = _plan_deletions(catalog, table, parsed, set(removed))
            changes += deletions
            unmapped_removed = [triple for triple in unmapped_removed if triple not in stated_triples]
        if unmapped_removed:
            raise TargiError(f"cannot remove {format_triple(unmapped_removed[0])}: no row of {catalog.name} states it")
        changes += _plan_insertions(standalone_tables, unmapped_added)
        check_unique_keys(changes)
    return [f"{statement}\n" for statement in _format_transaction(changes, _DIALECTS[catalog.format_name])]


def _plan_deletions(
    catalog: Catalog, table: StandaloneTable, parsed: ParsedTriples, removed: Collection[LabelTriple]
) -> tuple[list[RowChange], set[LabelTriple]]:
    """Return the deletions of the rows of a standalone table that state any of `removed`, and their triples."""
    labels = {label for triple in removed for label in triple}
    is_changed = np.array([label in labels for label in parsed.entities], bool)
    candidates = np.flatnonzero(is_changed[parsed.triples[:, 0]] & is_changed[parsed.triples[:, 2]]).tolist()
    line_numbers = [parsed.line_numbers[index] for index in candidates if parsed.get_labels(index) in removed]
    stated_triples = set(map(parsed.get_labels, np.flatnonzero(np.isin(parsed.line_numbers, line_numbers)).tolist()))
    source_table = table.source_table
    if kept_triples := stated_triples - set(removed):
        raise TargiError(
            f"cannot delete a row of {source_table.name}, because it also states {format_triple(min(kept_triples))}"
        )
    if line_numbers:
        check_deletion(source_table, catalog.tables.values())
    columns = source_table.column_names
    if source_table.primary_key in source_table.unique_keys:
        columns = [*source_table.primary_key, *(columns[column] for column in parsed.layout.order.columns)]
    rows_by_cells = defaultdict(list)
    for row in sorted({int(line_number) - 1 for line_number in line_numbers}):
        rows_by_cells[tuple(source_table.get_cells(row, columns).items())].append(row)
    return [RowChange(source_table, rows, dict(cells)) for cells, rows in rows_by_cells.items()], stated_triples


def _plan_insertions(
    tables: Sequence[tuple[StandaloneTable, ParsedTriples]], added: Iterable[LabelTriple]
) -> list[RowChange]:
    """Insert each triple into the first standalone table that can hold it, preferring one that has its relation."""
    changes = []
    for triple in added:
        for table, parsed in sorted(tables, key=lambda item: triple[1] not in item[1].relations):
            if (cells := parsed.layout.to_cells(triple)) is not None:
                values: dict[str, str | None] = {table.column_names[column]: cell for column, cell in cells.items()}
                check_required_columns(table.source_table, values, f"add {format_triple(triple)}")
                changes.append(RowChange(table.source_table, values=values))
                break
        else:
            raise TargiError(
                f"cannot add {format_triple(triple)}: no foreign key or table has that relation between entities of "
                "those types. An entity's label is its table and key, as in 'Firm:1'"
            )
    return changes


def _format_transaction(changes: Sequence[RowChange], dialect: SqlDialect) -> list[str]:
    """Return a transaction that is rolled back unless every statement changes a row.

    The check is the last statement, because the `sqlite3` shell continues after an error, outside the transaction if
    that has been rolled back.
    """
    if not changes:
        return [dialect.begin_statements, "COMMIT;"]
    return [
        dialect.begin_statements,
        f"CREATE TEMPORARY TABLE {UNAPPLIED_TABLE} (number INTEGER, is_checked INTEGER DEFAULT 0,\n"
        f"    CONSTRAINT {quote_identifier(_CONSTRAINT_NAME)} CHECK (is_checked = 0));",
        *(_format_change(change, number, dialect) for number, change in enumerate(changes, 1)),
        f"UPDATE{dialect.rollback_clause} {UNAPPLIED_TABLE} SET is_checked = 1;",
        f"DROP TABLE IF EXISTS {UNAPPLIED_TABLE};",
        "COMMIT;",
    ]


def _format_change(change: RowChange, number: int, dialect: SqlDialect) -> str:
    """Return a statement that changes nothing if the rows are no longer as they were read."""
    table = change.table
    condition = dialect.format_condition(table, change.match)
    if change.values is None:
        return dialect.format_checked_statement(f"DELETE FROM {table.sql_name} WHERE {condition}", number, "true")
    literals = {
        quote_identifier(name): "NULL" if value is None else dialect.format_literal(value, table, name)
        for name, value in change.values.items()
    }
    postcondition = dialect.format_condition(table, {name: value or "" for name, value in change.values.items()})
    if change.rows:
        assignments = ", ".join(f"{name} = {literal}" for name, literal in literals.items())
        statement = f"UPDATE{dialect.abort_clause} {table.sql_name} SET {assignments} WHERE {condition}"
    else:
        statement = (
            f"INSERT{dialect.abort_clause} INTO {table.sql_name} ({', '.join(literals)}) "
            f"SELECT {', '.join(literals.values())}\n"
            f"    WHERE NOT EXISTS (SELECT 1 FROM {table.sql_name} WHERE {postcondition})"
        )
    return dialect.format_checked_statement(statement, number, postcondition)
