"""Reading of node tables: the columns while the file is open, and the rows once the graph's entities are known."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from targi.errors import TargiError
from targi.files import unescape_spreadsheet_cell
from targi.graph.attributes import EntityAttribute
from targi.graph.nodes import Node, NodeTable
from targi.io.attributes import describe_invalid_cells, read_optional_cells
from targi.io.encoded_columns import EncodedColumns, read_columns
from targi.io.options import ReadOptions
from targi.io.schema.entity_kinds import unify_type_spellings
from targi.io.schema.header import TableHeader
from targi.io.schema.nodes import NodeIdMatcher, NodeSchema, infer_field_columns, infer_node_schema, split_types
from targi.io.schema.value_types import ParsedValues, parse_entity_attribute
from targi.io.table import ITEM_SEPARATOR, InputTable, TableSelection


class NodeColumns(NamedTuple):
    """The columns of a node table. `build_nodes` selects the id column later, when the graph's entities are known."""

    schema: NodeSchema
    encoded: EncodedColumns  # the candidates for the id and the fields
    attribute_cells: dict[int, pa.Array]  # by column index, aligned with `encoded`
    is_specified: bool  # whether the user passed it as a node table; otherwise it was among the facts
    notes: list[str]


def read_node_columns(
    table: InputTable, header: TableHeader | None, options: ReadOptions, is_specified: bool = False
) -> NodeColumns:
    """Read every column of `table` that may contain the ids, a field or an attribute."""
    schema = infer_node_schema(table, header, options, is_specified)
    columns = schema.list_text_columns()
    if not columns:
        raise TargiError(f"{table.name} contains no node table: it has no data rows")
    selection = TableSelection(columns, schema.header.first_line if schema.header else 1, schema.width)
    encoded = read_columns(table, selection)
    notes = list(table.notes)
    attribute_selection = selection._replace(columns=list(schema.list_attribute_columns()))
    attribute_cells = read_optional_cells(table, attribute_selection, encoded.line_numbers, notes)
    return NodeColumns(schema, encoded, attribute_cells, is_specified, notes)


def build_nodes(table: NodeColumns, matcher: NodeIdMatcher, notes: list[str]) -> NodeTable:
    """Build a `NodeTable` that is keyed by the labels of the matcher's graph, and append any inference to `notes`."""
    schema = table.schema
    encoded = table.encoded
    notes += table.notes
    match = matcher.match_ids(schema, encoded, table.is_specified)
    if match.replaces_spaces:
        notes.append(f"{schema.source_name}: spaces in ids are read as underscores, to match the facts.")
    field_columns = infer_field_columns(schema, encoded, match.column)
    if match.column != schema.id_column or field_columns != schema.field_columns:
        columns = {"id": match.column, **field_columns}
        assignments = [f"{field} is column {column + 1}" for field, column in columns.items()]
        notes.append(f"{schema.source_name}: based on the data, {', '.join(assignments)}.")

    def parse_field[T](field: str, parse_cell: Callable[[str], T]) -> list[T]:
        """Return each row's value. `parse_cell` is called once for each distinct cell."""
        if field not in field_columns:
            return [parse_cell("")] * len(encoded)
        is_used = encoded.count_values(field_columns[field]) > 0
        values = np.empty(len(is_used), object)
        values[is_used] = np.fromiter(map(parse_cell, encoded.dictionary[is_used]), object)
        row_values: list[T] = values[encoded.codes[field_columns[field]]].tolist()
        return row_values

    names = parse_field("name", lambda cell: _collapse_whitespace(cell.partition(ITEM_SEPARATOR)[0]))
    types = parse_field("types", lambda cell: _add_type(split_types(cell), match.id_space))
    descriptions = parse_field("description", _collapse_whitespace)
    rows = zip(match.labels, map(Node, names, types, descriptions, strict=True), strict=True)
    nodes = filter(itemgetter(0), rows)
    used_columns = [match.column, *field_columns.values()]
    return NodeTable.from_rows(nodes, _build_attributes(table, match.labels, used_columns, notes))


def build_typed_nodes(entity_types: Mapping[str, tuple[str, ...]]) -> NodeTable:
    """Build a table whose rows have only types."""
    nodes_by_types = {types: Node(types=types) for types in set(entity_types.values())}
    return NodeTable({label: nodes_by_types[types] for label, types in entity_types.items()})


def merge_node_tables(tables: Sequence[NodeTable]) -> NodeTable:
    """Merge `tables`, of which the earlier take precedence. Types that differ only in case become one."""
    nodes = NodeTable.merge_tables([table for table in tables if table])
    type_counts = Counter(name for node in nodes.rows.values() for name in node.types)
    spellings = unify_type_spellings(type_counts)
    if len(set(spellings.values())) == len(spellings):
        return nodes

    def respell_types(label: str, node: Node) -> Node:
        # The type that names a label's id space keeps that spelling.
        types = (name if label.startswith(f"{name}:") else spellings[name] for name in node.types)
        return node._replace(types=tuple(dict.fromkeys(types)))

    return replace(nodes, rows={label: respell_types(label, node) for label, node in nodes.rows.items()})


def _build_attributes(
    table: NodeColumns, labels: np.ndarray, used_columns: list[int], notes: list[str]
) -> dict[str, EntityAttribute]:
    """Parse the attribute columns outside `used_columns`. A repeated label keeps its first value."""
    unescape = unescape_spreadsheet_cell if table.schema.is_spreadsheet else str
    attributes = {}
    for column, (name, declared_kind) in table.schema.list_attribute_columns().items():
        if column in used_columns or column not in table.attribute_cells:
            continue
        cells = table.attribute_cells[column]
        parsed = parse_entity_attribute(cells, declared_kind)
        if parsed is None:
            continue
        kind, values = parsed
        if isinstance(values, ParsedValues) and values.is_invalid.any():
            problem = describe_invalid_cells(cells, values, table.encoded.line_numbers, is_time=kind == "date")
            notes.append(f"{table.schema.source_name}, column {name!r}: {problem}. They are read as missing.")
        row_values: Sequence[float | str] = (
            values.values.tolist() if isinstance(values, ParsedValues) else list(map(unescape, values))
        )
        rows = zip(labels[::-1], reversed(row_values), strict=True)
        if values_by_label := {label: value for label, value in rows if label and value == value and value != ""}:
            attributes[unescape(name)] = EntityAttribute(kind, values_by_label)
    return attributes


def _add_type(types: tuple[str, ...], type_name: str) -> tuple[str, ...]:
    return types if not type_name or type_name in types else (*types, type_name)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
