"""The location of a dataset, in the form in which a run stores it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from targi.errors import TargiError
from targi.io.databases.source import get_url_scheme, redact_source
from targi.io.input_files import STANDARD_INPUT

_URL_START = re.compile(r"(?<![\w+])(?=[a-z][\w+]*:/)", re.IGNORECASE)


def is_filesystem_path(source: str | os.PathLike[str]) -> bool:
    """Return whether `source` is a path or a glob, and neither a database URL nor standard input."""
    text = os.fspath(source)
    return text != STANDARD_INPUT and get_url_scheme(text) is None


def make_source_absolute(source: object) -> str:
    """Return a path as an absolute one, and any other source unchanged. Hydra may have parsed a path as a number."""
    text = str(source)
    return str(Path(text).expanduser().absolute()) if is_filesystem_path(text) else text


def reject_passwords(value: object) -> None:
    """Check a config or a command line, which are copied to run directories, checkpoints and loggers.

    Args:
        value: A string, which may contain several URLs, or nested mappings and lists of values.

    Raises:
        TargiError: If a database URL in `value` has a password.
    """
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            reject_passwords(item)
    elif isinstance(value, str) and any(redact_source(url) != url.rstrip("?&") for url in _split_urls(value)):
        raise TargiError(
            "a database URL in a config cannot contain a password, because the config is saved and logged. Remove the "
            "password from the URL, and supply it in the environment variable PGPASSWORD or in ~/.pgpass"
        )


def _split_urls(text: str) -> list[str]:
    """Return the parts of `text` that start with a database URL. Each extends to the start of the next URL."""
    return [part for part in _URL_START.split(text) if get_url_scheme(part)]
