"""Reading of databases and directories of tables as graphs, and writing of changes back to their rows.

1. `connection` opens a `Catalog` of tables, with `sqlite`, `postgresql` or `directory`.
2. `inference` maps each table to entities or facts, from the declared schema, `keys` and the user's `mapping_file`.
3. `conversion` gives the rows their `labels`, and builds the tables that `io.load` reads.
4. `row_changes` translates added and removed facts to changes of rows, which `change_set` formats as SQL.

Every source is tested with `is_relational_source`, so the other modules are imported only when they are needed.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from targi.io.databases.source import is_database_source, is_relational_source, redact_source
from targi.io.options import ReadOptions
from targi.io.table import InputTable

if TYPE_CHECKING:
    from targi.io.databases.row_changes import LabelTriple, RowChangePlan

__all__ = [
    "generate_sql_change_set",
    "is_database_source",
    "is_relational_source",
    "open_relational_source",
    "plan_table_changes",
    "redact_source",
]


def open_relational_source(source: str, options: ReadOptions) -> Iterator[InputTable]:
    """Yield the tables of facts and of nodes that `source` maps to. A connection is closed before the first."""
    from targi.io.databases.connection import open_catalog
    from targi.io.databases.conversion import convert_tables
    from targi.io.databases.inference import infer_mapping

    with open_catalog(source, options) as catalog:
        tables = convert_tables(catalog, infer_mapping(catalog, options), options)
    del catalog  # frees the columns that the tables do not use
    while tables:
        yield tables.pop(0)


def plan_table_changes(
    source: str, options: ReadOptions, added: Iterable[LabelTriple], removed: Iterable[LabelTriple]
) -> RowChangePlan:
    """Return the changes of the foreign keys and junction tables of `source` that add and remove triples of labels.

    Raises:
        TargiError: If the schema cannot hold a change.
    """
    from targi.io.databases.connection import open_catalog
    from targi.io.databases.inference import infer_mapping
    from targi.io.databases.row_changes import RowChangePlanner

    with open_catalog(source, options) as catalog:
        return RowChangePlanner(infer_mapping(catalog, options), added, removed).plan_changes()


def generate_sql_change_set(
    source: str, options: ReadOptions, added: Iterable[LabelTriple], removed: Iterable[LabelTriple]
) -> Iterator[str]:
    """Return the text of one transaction that adds and removes triples of labels in the database `source`.

    The transaction is rolled back if a row that it changes is no longer as it was read.

    Raises:
        TargiError: If the schema cannot hold a change, such as a second value of a foreign key.
    """
    from targi.io.databases.change_set import build_change_set

    return iter(build_change_set(source, options, added, removed))
