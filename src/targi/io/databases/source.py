"""Recognition of relational sources, and handling of the passwords in their URLs."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from targi.io.input_files import is_partitioned_table
from targi.io.options import ReadOptions

SQLITE_EXTENSIONS = (".sqlite", ".sqlite3", ".db", ".db3")
_SQLITE_SIGNATURE = b"SQLite format 3\0"
_DATABASE_SCHEMES = ("postgresql", "postgres", "sqlite", "mysql", "mariadb", "mssql", "sqlserver", "oracle", "duckdb")
# `pathlib` collapses the two slashes of a URL to one. A one-letter scheme is a Windows drive.
_URL_PREFIX = re.compile(r"(jdbc:)?(?P<scheme>[a-z][a-z0-9]+)(\+\w+)?://?", re.IGNORECASE)
# Users leave `@`, `/`, `?` and `#` in passwords unescaped, so a password extends to the last `@` before the query.
_CREDENTIALS = re.compile(
    r"(?P<user>[^:/\[]*):(?!\d+(/[^?@]*)?\?\w+=)(?P<password>.*?)@(?=[^@?]*(\?\w+=.*|\?)?$)", re.DOTALL
)
_SECRET_PARAMETER = re.compile(
    r"(?<![^?&; ])(?P<name>\w*(password|passwd|pwd|secret|token|_key))=(?P<value>.*?)(?P<end>&(?=\w+=)|$)",
    re.IGNORECASE | re.DOTALL,
)


def get_url_scheme(source: str) -> str | None:
    """Return the lower-case scheme of a database URL, without its `+driver`, or None for any other source."""
    prefix = _URL_PREFIX.match(source)
    if prefix is None:
        return None
    scheme = prefix["scheme"].lower()
    return scheme if scheme in _DATABASE_SCHEMES or redact_source(source) != source else None


def strip_url_scheme(url: str) -> str:
    """Return the part of `url` after `://`."""
    return _URL_PREFIX.sub("", url, count=1)


def redact_source(source: str) -> str:
    """Return `source` without its password, for messages and stored files. A source that has none is unchanged.

    The result is still a valid URL, with which the password comes from `PGPASSWORD` or `~/.pgpass`.
    """
    prefix = _URL_PREFIX.match(source)
    if prefix is None and not re.search(r"(^|[ ;])(password|pwd)=", source, re.IGNORECASE):
        return source  # neither a URL nor a connection string such as `host=h password=p`
    if prefix and (credentials := _CREDENTIALS.match(source, prefix.end())):
        source = f"{prefix[0]}{credentials['user']}@{source[credentials.end() :]}"
    redacted = _SECRET_PARAMETER.sub("", source)
    return source if redacted == source else redacted.rstrip("?&; ")


def escape_credentials(location: str) -> str:
    """Percent-encode the user and passwords in a URL that has no scheme.

    Otherwise a driver takes part of a password for the host, or quotes the password in a syntax error.
    """

    def escape_text(text: str) -> str:
        return quote(unquote(text), safe="")

    if credentials := _CREDENTIALS.match(location):
        user = escape_text(credentials["user"])
        location = f"{user}:{escape_text(credentials['password'])}@{location[credentials.end() :]}"
    return _SECRET_PARAMETER.sub(lambda match: f"{match['name']}={escape_text(match['value'])}{match['end']}", location)


def is_database_source(source: str) -> bool:
    """Return whether `source` is a database URL or a SQLite file, which is recognized by its extension or content."""
    if get_url_scheme(source) is not None:
        return True
    path = Path(os.path.expanduser(source))
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # reading from a pipe would consume its content
        return False
    if path.suffix.lower() in SQLITE_EXTENSIONS:
        return True
    with path.open("rb") as file:
        return file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE


def is_relational_source(source: str, options: ReadOptions) -> bool:
    """Return whether `source` is a database, or a directory that is not one partitioned table.

    Callers that accept a benchmark directory must test for one first.
    """
    from targi.io.formats import READERS_BY_EXTENSION  # `formats` imports this module

    path = Path(os.path.expanduser(source))
    return is_database_source(source) or (os.path.isdir(path) and not is_partitioned_table(path, READERS_BY_EXTENSION))
