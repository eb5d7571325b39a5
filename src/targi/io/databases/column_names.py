"""Naming conventions of keys, and of the columns that contain names or secrets."""

import re
from collections.abc import Iterable

from targi.io.schema.entity_kinds import find_matching_kind, is_id_column_name, split_words

KEY_SUFFIXES = ("id", "key", "code", "no", "nr", "num", "number", "ref", "fk", "pk", "sk", "uuid", "guid")
_TABLE_PREFIXES = ("tbl", "dim", "fact", "t")
_CONCATENATED_KEY = re.compile(r"(.{3,}?)(id|key)")
_SECRET_NAME = re.compile(r"passw(or)?d|pwd|secret($|key)|apikey|(access|auth|refresh|reset|session)token")


def split_lower_words(name: str) -> list[str]:
    """Split a name into lower-case words, with a key suffix apart: `o_custkey2` gives `o`, `cust` and `key`."""
    words = [word.lower() for part in re.findall(r"[^\W\d_]+", name) for word in _split_part(part)]
    if words and words[-1] not in KEY_SUFFIXES and (match := _CONCATENATED_KEY.fullmatch(words[-1])):
        return [*words[:-1], *match.groups()]
    return words


def _split_part(part: str) -> list[str]:
    """Split a run of letters at its changes of case, without losing the `id` of `userid`."""
    words = split_words(part)
    return words if "".join(words) == part else [part]


def is_key_name(column: str) -> bool:
    """Return whether a column is named like a key: `id`, `townCode`, `userid` or `o_custkey`."""
    words = split_lower_words(column)
    return is_id_column_name(column) or (bool(words) and words[-1] in KEY_SUFFIXES)


def is_secret_name(column: str) -> bool:
    """Return whether a column is named like a password or an access token."""
    return _SECRET_NAME.search("".join(split_lower_words(column))) is not None


def get_stem_words(column: str) -> list[str]:
    """Return the words of a column's name without single letters and its key suffix: `c_home_town_id` gives two."""
    words = [word for word in split_lower_words(column) if len(word) > 1]
    return words[:-1] if words and words[-1] in KEY_SUFFIXES else words


def get_table_words(table: str) -> list[str]:
    """Return the words of a table's name without its schema and a conventional prefix such as `tbl`."""
    words = split_lower_words(table.rpartition(".")[2])
    return words[1:] if len(words) > 1 and words[0] in _TABLE_PREFIXES else words


def is_same_noun(words: Iterable[str], other_words: Iterable[str]) -> bool:
    """Return whether two sequences of words are equal apart from an English plural."""
    return find_matching_kind("".join(words), ["".join(other_words)]) is not None
