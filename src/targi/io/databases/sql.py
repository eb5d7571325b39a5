"""Quoting, and the SQL syntax in which SQLite and PostgreSQL differ."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from targi.errors import TargiError
from targi.io.databases.catalog import SourceColumn, SourceTable

UNAPPLIED_TABLE = "targi_unapplied_statements"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def is_canonical_integer(text: str) -> bool:
    """Return whether `text` is a 64-bit integer as SQL prints it, so that an integer column stores it unchanged."""
    return _INTEGER.fullmatch(text) is not None and abs(int(text)) < 2**63


def quote_identifier(name: str) -> str:
    """Quote the name of a table or a column."""
    return '"' + name.replace('"', '""') + '"'


def quote_string(text: str) -> str:
    """Return a standard SQL string literal."""
    if "\0" in text:
        raise TargiError(f"{text!r} contains a NUL character, which an SQL string cannot hold")
    return "'" + text.replace("'", "''") + "'"


def wrap_query(query: str) -> str:
    """Return `query` as a subquery, in which only one `SELECT` is valid. The line break ends a final comment."""
    return f"({query.strip().rstrip('; \t\r\n')}\n)"


class SqlDialect(ABC):
    """The syntax of one database system.

    Attributes:
        begin_statements: The statements that start a transaction that writes.
        abort_clause: Follows `INSERT` or `UPDATE`, so that a conflict is an error whatever the table declares.
        rollback_clause: Follows `UPDATE`, so that a conflict rolls back the transaction.
        exact_collation: Follows a comparison of text, so that letter case and spaces are significant.
    """

    begin_statements: str
    abort_clause = ""
    rollback_clause = ""
    exact_collation = ""

    @abstractmethod
    def format_text_expression(self, name: str, column: SourceColumn) -> str:
        """Return the expression with which the column `name` is read: its text, or the empty string for NULL."""

    @abstractmethod
    def format_checked_statement(self, statement: str, number: int, postcondition: str) -> str:
        """Return SQL that runs `statement`, and inserts `number` into `UNAPPLIED_TABLE` if it changes no row.

        A system that may convert a value in ways that `format_literal` cannot foresee also tests `postcondition`.
        """

    def quote_string(self, text: str) -> str:
        """Return a string literal."""
        return quote_string(text)

    def format_literal(self, text: str, table: SourceTable, name: str) -> str:
        """Return the literal that stores `text` in the column `name`.

        Raises:
            TargiError: If the column would store another value.
        """
        if table.columns[name].kind != "integer":
            return self.quote_string(text)
        if not is_canonical_integer(text):
            raise TargiError(f"cannot write {text!r} to {table.name}.{name}, which holds integers")
        return text

    def format_condition(self, table: SourceTable, cells: Mapping[str, str]) -> str:
        """Return the condition that selects exactly the rows of `table` that are read as `cells`."""
        comparisons = []
        for name, text in cells.items():
            column = table.columns[name]
            if column.kind == "integer" and is_canonical_integer(text):
                comparisons.append(f"{quote_identifier(name)} = {text}")
                continue
            can_use_index = column.kind == "text" and text
            expression = quote_identifier(name) if can_use_index else self.format_text_expression(name, column)
            comparisons.append(f"{expression} = {self.quote_string(text)}{self.exact_collation}")
        return " AND ".join(comparisons)
