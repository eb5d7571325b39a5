"""`TableLayout`, the result of schema inference for one table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from targi.io.options import SEPARATORS, ReadOptions
from targi.io.schema.column_order import ColumnOrder
from targi.io.schema.extra_columns import SIGN_SUFFIXES, AttributeField, FlagColumns
from targi.io.schema.id_spaces import NO_ID_SPACES, IdSpacePair

# What determined a column order. `targi inspect --json` outputs these values as `decided_by`.
type OrderOrigin = Literal["the header", "the data", "your choice", "the first file"]


@dataclass(frozen=True)
class TableLayout:
    """How one table of facts is read.

    Attributes:
        source_name: The table's name in messages.
        format_name: The format's name.
        encoding: The text encoding of a delimited file.
        separator: The separator character of a delimited file.
        header: The column names, if the table has any.
        order: The indices of the head, relation and tail columns.
        order_origin: What determined `order`.
        default_relation: The relation of every row, if `order` has no relation column.
        options: The options with which the table was read.
        needs_note: Whether the layout involves an inference that the user should be told about.
        details: Further entries of the summary, from the table's reader.
        id_spaces: The id spaces of the head and the tail.
        id_suffixes: The suffix to remove from every id, by column index.
        flag_columns: The columns that negate, sign or reverse a row's fact.
        attribute_columns: The column of each attribute of the facts.
    """

    source_name: str
    format_name: str
    encoding: str | None
    separator: str | None
    header: tuple[str, ...] | None
    order: ColumnOrder
    order_origin: OrderOrigin
    default_relation: str
    options: ReadOptions
    needs_note: bool
    details: Mapping[str, object] = field(default_factory=dict)
    id_spaces: IdSpacePair = NO_ID_SPACES
    id_suffixes: Mapping[int, str] = field(default_factory=dict)
    flag_columns: FlagColumns = field(default_factory=FlagColumns)
    attribute_columns: Mapping[AttributeField, int] = field(default_factory=dict)

    @property
    def id_space_names(self) -> frozenset[str]:
        """The types that are prefixes of this table's labels."""
        return frozenset(name for id_space in self.id_spaces if id_space.is_prefix for name in id_space.types)

    def to_cells(self, triple: tuple[str, str, str], is_undirected: bool = False) -> dict[int, str] | None:
        """Return the cells, by column index, that state a triple of labels, or None if this table cannot contain it.

        Args:
            triple: The head, relation and tail.
            is_undirected: The value for a column that flags undirected rows, if the table has one.
        """
        head, relation, tail = triple
        flag_cells = {
            self.flag_columns.truth: "1",
            self.flag_columns.edge_type: "Undirected" if is_undirected else "Directed",
            self.flag_columns.undirected: "true" if is_undirected else "false",
        }
        cells = {column: cell for column, cell in flag_cells.items() if column is not None}
        if self.flag_columns.sign is not None:
            sign = next(cell for cell, suffix in SIGN_SUFFIXES.items() if relation.endswith(suffix))
            cells[self.flag_columns.sign] = sign
            relation = relation.removesuffix(SIGN_SUFFIXES[sign])
        if self.order.relation is not None:
            cells[self.order.relation] = relation
        elif relation != self.default_relation:
            return None
        for label, column, id_space in zip(
            (head, tail), (self.order.head, self.order.tail), self.id_spaces, strict=True
        ):
            id_cells = id_space.to_cells(label, column)
            if id_cells is None:
                return None
            cells |= id_cells
            cells[column] += self.id_suffixes.get(column, "")
        return cells

    def describe_column(self, column: int | None) -> str:
        """Describe a field of `order` for the user, as in `column 2 (predicate)`."""
        if column is None:
            return f"{self.default_relation!r} for every row"
        name = self.header[column] if self.header else ""
        return f"column {column + 1} ({name})" if name else f"column {column + 1}"

    def describe_columns(self) -> str:
        """Return one sentence that states the column order and its origin."""
        assignments = [f"{field} is {self.describe_column(column)}" for field, column in self.order._asdict().items()]
        return f"{self.source_name}: based on {self.order_origin}, {', '.join(assignments)}."

    def to_summary(self) -> dict[str, object]:
        """Return the layout as `targi inspect` reports it."""
        separator_names = {separator: name for name, separator in SEPARATORS.items()}
        return {
            "source": self.source_name,
            "format": self.format_name,
            "encoding": self.encoding and self.encoding.upper().replace("-SIG", " with a byte order mark"),
            "separator": separator_names.get(self.separator or ""),
            "header": None if self.header is None else list(self.header),
            **{field: self.describe_column(column) for field, column in self.order._asdict().items()},
            "decided_by": self.order_origin,
            **{field: self.describe_column(column) for field, column in self.attribute_columns.items()},
            **({"id_spaces": sorted(self.id_space_names)} if self.id_space_names else {}),
            **self.details,
        }
