"""The user's options for reading input files."""

import codecs
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from targi.errors import TargiError, validate_choice

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, other than `columns`, that users set as keyword arguments or as config keys."""

    encoding: str | None
    separator: str | None
    skip_incomplete: bool
    id_spaces: Literal["shared", "separate"] | None
    node_id: str | int | None
    weight_column: str | int | None
    time_column: str | int | None
    end_time_column: str | int | None
    where: str | None
    mapping: str | None
    query: str | None
    keep_nulls: bool | None


@dataclass(frozen=True)
class ReadOptions:
    r"""Options for reading tables. Whatever is left as None is inferred.

    Attributes:
        columns: The head, relation and tail columns, or the head and tail columns of an edge list, as names or as
            1-based numbers. One comma-separated string is accepted too, in which semicolons separate the names for
            tables with different headers.
        encoding: The encoding of text files that have no byte order mark.
        separator: A key of `SEPARATORS`.
        skip_incomplete: Whether to skip rows with an empty head, relation or tail instead of raising an error.
        force_separator: Whether to use `separator` even if no line contains it, as in a list with a single column.
        relation: The relation of an edge list. By default it is named after the file.
        caller: The interface in whose syntax error messages suggest options.
        id_spaces: "separate" if the head and tail columns contain different kinds of entity, so that equal ids are
            different entities, or "shared" if equal ids are always the same entity.
        node_id: The id column of the node table, as a name or a 1-based number.
        weight_column: The column of the facts' weights, as a name or a 1-based number.
        time_column: The column of the facts' times, or of the start of their validity intervals.
        end_time_column: The column of the end of the facts' validity intervals.
        where: A filter on the facts' attributes, such as `weight >= 4 and time < 2020-01-01`.
        mapping: The path of a YAML file that overrides the inferred mapping of a database or a directory of tables.
        query: An SQL query whose result is the table of facts.
        keep_nulls: Whether `NULL` and `\N` in delimited text and worksheets are labels instead of missing values.
        known_id_spaces: The id spaces of the graph's other tables, which a column joins if it is named after one.
    """

    columns: Sequence[str | int] | None = None
    encoding: str | None = None
    separator: str | None = None
    skip_incomplete: bool = False
    force_separator: bool = False
    relation: str | None = None
    caller: Literal["command", "python", "training", "shards"] = "python"
    id_spaces: Literal["shared", "separate"] | None = None
    node_id: str | int | None = None
    weight_column: str | int | None = None
    time_column: str | int | None = None
    end_time_column: str | int | None = None
    where: str | None = None
    mapping: str | None = None
    query: str | None = None
    keep_nulls: bool | None = None
    known_id_spaces: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for columns in self.column_groups:
            if len(columns) not in (2, 3) or len(set(columns)) != len(columns):
                raise TargiError(
                    "columns must be three distinct column names or 1-based numbers (head,relation,tail) or two "
                    f"(head,tail), not {','.join(columns)!r}"
                )
        if self.separator is not None:
            validate_choice("separator", self.separator, SEPARATORS)
        if self.id_spaces is not None:
            validate_choice("id_spaces", self.id_spaces, ("shared", "separate"))
        encoding = self.encoding or "utf-8"
        try:
            codecs.encode("", encoding).decode(encoding)  # also rejects codecs such as base64, which are not for text
        except (LookupError, TypeError, AttributeError) as error:
            raise TargiError(
                f"encoding {self.encoding!r} is not a known text encoding; Excel's plain CSV is usually cp1252"
            ) from error

    @property
    def column_groups(self) -> list[list[str]]:
        """`columns` as one list of strings for each header. It is empty if the option is not set."""
        if not isinstance(self.columns, str):
            return [] if self.columns is None else [[str(column).strip() for column in self.columns]]
        groups = self.columns.split(";")
        groups = groups if all("," in group for group in groups) else [self.columns]
        return [[column.strip() for column in group.split(",")] for group in groups]

    @property
    def requested_columns(self) -> list[str]:
        """The first of `column_groups`, or an empty list."""
        return next(iter(self.column_groups), [])

    @property
    def requested_indices(self) -> list[int] | None:
        """`columns` as 0-based indices, or None unless they are all numbers.

        Numbers that include 0 are treated as names, because pandas writes the header `0,1,2`.
        """
        columns = self.requested_columns
        if columns and all(column.isdecimal() and int(column) > 0 for column in columns):
            return [int(column) - 1 for column in columns]
        return None

    def format_option(self, option: str, value: str | list[str] | Literal[True]) -> str:
        """Format an option in the syntax of `caller`, quoted so that it can be pasted from an error message."""
        if self.caller == "python":
            return f"{option}={value!r}"
        if self.caller == "command":
            return _format_flag(option, value)
        return _format_hydra_override(f"dataset.{option}" if self.caller == "training" else option, value)


def _format_flag(option: str, value: str | list[str] | Literal[True]) -> str:
    flag = f"--{option.replace('_', '-')}"
    if value is True:
        return flag
    text = ",".join(value) if isinstance(value, list) else value
    return f"{flag} {shlex.quote(text)}"


def _format_hydra_override(key: str, value: str | list[str] | Literal[True]) -> str:
    if isinstance(value, list):
        items = [item if item.isalnum() else repr(item) for item in value]
        text = f"[{','.join(items)}]"
    elif value is True:
        text = "true"
    else:
        text = value if value.isalnum() else repr(value)
    return shlex.quote(f"{key}={text}")
