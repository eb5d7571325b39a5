"""Dispatch from a relational source to its reader."""

from contextlib import AbstractContextManager, nullcontext

from targi.errors import TargiError
from targi.io.databases.catalog import Catalog
from targi.io.databases.directory import open_directory
from targi.io.databases.postgresql import open_postgresql
from targi.io.databases.source import get_url_scheme, is_database_source, redact_source
from targi.io.databases.sqlite import open_sqlite
from targi.io.options import ReadOptions


def open_catalog(source: str, options: ReadOptions) -> AbstractContextManager[Catalog]:
    """Open `source` read-only. Values that have been read remain available after the context exits."""
    if options.query is not None and options.mapping is not None:
        raise TargiError("query cannot be combined with mapping, because the query's result is the only table")
    if not is_database_source(source):
        if options.query is not None:
            raise TargiError(f"query needs a SQLite file or a database URL, but {source} is a directory")
        return nullcontext(open_directory(source, options))
    scheme = get_url_scheme(source)
    if scheme is not None and not source.partition(":/")[2].startswith("/"):
        # `pathlib` has collapsed the slashes, after which a database's name would be taken for a host's.
        raise TargiError(
            f"{redact_source(source)} lacks `://`, or was passed as a path. A URL is valid as the facts or the node "
            "table, and in Python it must be a string"
        )
    if scheme in (None, "sqlite"):
        return open_sqlite(source, options.query)
    if scheme in ("postgresql", "postgres"):
        return open_postgresql(source, options.query)
    raise TargiError(
        f"cannot read {redact_source(source)}: the supported URLs are postgresql:// and sqlite://. Export the tables "
        "to a directory of CSV or Parquet files, and pass that"
    )
