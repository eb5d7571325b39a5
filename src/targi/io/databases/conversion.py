"""Conversion of mapped tables to the tables of facts and nodes that `io.load` reads."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from targi.errors import TargiError, join_truncated
from targi.io.databases.catalog import ArrowTable, Catalog, SourceTable
from targi.io.databases.labels import FactColumns, LabelColumn, RowLabeler, repeat_string
from targi.io.databases.mapping import TableMapping
from targi.io.databases.strings import (
    concatenate_strings,
    find_distinct_values,
    join_strings,
    select_strings,
    to_index_array,
)
from targi.io.options import ReadOptions
from targi.io.schema.extra_columns import find_attribute_columns
from targi.io.schema.header import NODE_ID_NAMES, find_column
from targi.io.schema.nodes import FIELD_COLUMN_NAMES
from targi.io.table import ITEM_SEPARATOR, InputTable

_RESERVED_NODE_NAMES = [*NODE_ID_NAMES, *(synonyms[0] for synonyms in FIELD_COLUMN_NAMES.values())]


class StandaloneTable(ArrowTable):
    """A database's table or a query's result, whose columns are identified as those of a file are.

    Attributes:
        source_table: The table. Row `i` has the line number `i + 1`.
    """

    def __init__(self, catalog: Catalog, table: SourceTable) -> None:
        name = f"{catalog.name}: {table.name if table.sql_name else 'the query'}"
        super().__init__(name, table.name, catalog.format_name, table.values, content=None)
        self.source_table = table


def convert_tables(catalog: Catalog, mappings: Mapping[str, TableMapping], options: ReadOptions) -> list[InputTable]:
    """Return the tables of facts, and then the node tables. The first has the notes and the summary of the mapping."""
    labeler = RowLabeler(mappings)
    tables: list[InputTable] = list(_convert_fact_tables(catalog, labeler, options))
    for mapping in mappings.values():
        if mapping.rows == "standalone":
            tables += mapping.table.files or [StandaloneTable(catalog, mapping.table)]
    tables = [table for table in tables if not isinstance(table, ArrowTable) or table.row_count]
    if not tables:
        raise TargiError(_describe_missing_facts(catalog, options))
    tables.sort(key=lambda table: table.content == "nodes")

    facts = [fact for mapping in mappings.values() for fact in mapping.facts]
    references = [
        reference for fact in facts for reference in (fact.head, fact.tail, fact.relation_reference) if reference
    ]
    used_types = {labeler.get_target_type(reference) for reference in references}
    used_types |= {mapping.type_name for mapping in mappings.values() if mapping.facts}
    unconnected_names = []
    for name, mapping in mappings.items():
        if mapping.rows == "entities" and mapping.type_name in used_types:
            tables.append(_convert_entity_table(catalog, labeler, mapping))
        elif mapping.rows == "entities" or (mapping.rows == "ignored" and not options.mapping):
            unconnected_names.append(name)
    for type_name, arrays in labeler.unlisted_labels.items():
        labels = find_distinct_values(concatenate_strings(arrays))
        columns = {"id": labels, "type": repeat_string(type_name, len(labels))}
        tables.append(ArrowTable(f"{catalog.name}: {type_name}", type_name, catalog.format_name, columns, "nodes"))
    notes = [*catalog.notes, *(f"{catalog.name}: {note}" for note in dict.fromkeys(labeler.notes))]
    if unconnected_names:
        notes.append(f"{catalog.name}: no foreign key connects these tables: {join_truncated(unconnected_names)}.")
    tables[0].notes += notes
    if options.query is None:
        tables[0].details["tables"] = {name: mapping.to_summary() for name, mapping in mappings.items()}
    return tables


def _describe_missing_facts(catalog: Catalog, options: ReadOptions) -> str:
    if options.query is not None:
        return f"{catalog.name}: the query returns no rows"
    if not catalog.tables:
        return " ".join([f"{catalog.name} contains no tables.", *catalog.notes])
    return (
        f"{catalog.name} contains no facts: no row of {join_truncated(list(catalog.tables))} has a foreign key, or a "
        f"head and a tail. Declare the keys with {options.format_option('mapping', 'FILE.yaml')}"
    )


def _convert_fact_tables(catalog: Catalog, labeler: RowLabeler, options: ReadOptions) -> Iterator[ArrowTable]:
    """Yield one table for all facts that have no further columns, so that their labels are indexed once, and one for
    each other junction table."""
    plain_facts = []
    qualified_tables = []
    for name, mapping in labeler.mappings.items():
        for fact in mapping.facts:
            columns = labeler.label_facts(fact)
            if fact.head is not None and (incomplete_count := (~columns.is_complete).sum()):
                labeler.notes.append(f"{name} (left out: {incomplete_count:,} rows with an empty foreign key)")
            if not mapping.fact_columns and not mapping.flag_columns:
                plain_facts.append(columns)
                continue
            arrays = _encode_facts([columns])
            for output_name, column in _name_fact_columns(mapping, options).items():
                arrays[output_name] = select_strings(mapping.table.values[column], columns.is_complete)
            qualified_tables.append(ArrowTable(f"{catalog.name}: {name}", name, catalog.format_name, arrays, "facts"))
    if plain_facts:
        yield ArrowTable(catalog.name, "facts", catalog.format_name, _encode_facts(plain_facts), "facts")
    yield from qualified_tables


def _name_fact_columns(mapping: TableMapping, options: ReadOptions) -> dict[str, str]:
    """Return a junction table's further columns by the names under which `io.schema` recognizes them."""
    columns = {column: column for column in mapping.flag_columns}
    for field, column in mapping.fact_columns.items():
        columns[column if field in find_attribute_columns([column], 0, options) else field] = column
    return columns


def _encode_facts(facts: Sequence[FactColumns]) -> dict[str, pa.Array]:
    masks = [columns.is_complete for columns in facts]
    return {
        field: _concatenate_labels([columns[index] for columns in facts], masks)
        for index, field in enumerate(FactColumns._fields)
    }


def _concatenate_labels(columns: Sequence[LabelColumn], masks: Sequence[np.ndarray]) -> pa.Array:
    """Return the rows that `masks` select, with a dictionary of the labels that they use."""
    dictionaries = {id(column.labels): column.labels for column in columns}
    offsets = dict(zip(dictionaries, np.cumsum([0, *map(len, dictionaries.values())]), strict=False))
    dictionary = pa.concat_arrays(list(dictionaries.values()))
    pairs = zip(columns, masks, strict=True)
    codes = np.concatenate([column.codes[mask] + offsets[id(column.labels)] for column, mask in pairs])
    is_used = np.bincount(codes, minlength=len(dictionary)) > 0
    indices = to_index_array((np.cumsum(is_used) - 1)[codes])
    return pa.DictionaryArray.from_arrays(indices, select_strings(dictionary, is_used))


def _convert_entity_table(catalog: Catalog, labeler: RowLabeler, mapping: TableMapping) -> ArrowTable:
    table = mapping.table
    labels, codes = labeler.label_rows(table)
    columns = {
        "id": labels,
        "name": labeler.join_names(table),
        "type": repeat_string(mapping.type_name, table.row_count),
        "description": repeat_string("", table.row_count),
    }
    if mapping.type_column:
        columns["type"] = join_strings([mapping.type_name, table.values[mapping.type_column]], ITEM_SEPARATOR)
    if mapping.description_column:
        columns["description"] = table.values[mapping.description_column]
    for column in mapping.attribute_columns:
        is_reserved = find_column([column], _RESERVED_NODE_NAMES) is not None
        columns[f"{table.name}.{column}" if is_reserved else column] = table.values[column]
    if (codes < 0).any():
        columns = {name: select_strings(values, codes >= 0) for name, values in columns.items()}
    return ArrowTable(f"{catalog.name}: {table.name}", table.name, catalog.format_name, columns, "nodes")
