"""Inference of a node table's schema: its id, name, type, description and attribute columns, and its id space."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from targi.errors import TargiError, join_truncated
from targi.graph.attributes import AttributeKind
from targi.io.encoded_columns import EncodedColumns
from targi.io.options import ReadOptions
from targi.io.schema.entity_kinds import extract_kind, find_matching_kind, is_id_column_name, split_words
from targi.io.schema.header import (
    NODE_ID_NAMES,
    TableHeader,
    find_column,
    find_header,
    find_modal_width,
    find_neo4j_column,
    find_node_id_column,
    find_requested_column,
    is_node_header,
    match_column_names,
    normalize_column_name,
    parse_neo4j_field,
)
from targi.io.schema.id_spaces import find_declared_id_space, qualify_id
from targi.io.table import ITEM_SEPARATOR, NULL_MARKERS, InputTable, format_row

# The column names for each field of `Node`, in order of preference. `label` is the name, as in Gephi, unless another
# column is the name; then it is the type.
FIELD_COLUMN_NAMES = {
    "name": ["name", "nodename", "entityname", "displayname", "preflabel", "title", "symbol", "label", "lbl"],
    "types": ["type", "types", "nodetype", "entitytype", "kind", "category", "categories", "class", "labels", "label"],
    "description": ["description", "definition", "desc", "comment", "abstract", "summary", "text"],
}
MAX_UNNAMED_COLUMNS = 4  # read from a table without a usable header: an id and the three fields
MAX_ATTRIBUTE_COLUMNS = 100  # further columns are usually the components of an embedding
MIN_ROWS_PER_TYPE = 3  # an unnamed column contains types if its values repeat this often on average
MIN_ID_SPACE_MARGIN = 2  # the best id space's Jaccard similarity to a table's ids must be this multiple of the next
# Column names that decide whether a table with an id column contains facts or nodes.
_FACT_TABLE_NAMES = {"relation", "predicate", "relationship"}
_NODE_TABLE_NAMES = {"name", "label", "description", "category"}
_NEPTUNE_TYPE_COLUMN = "~label"
_DECLARED_KINDS: dict[str, AttributeKind] = {"number": "number", "date": "date", "category": "category"}
_PROPERTY_TYPE = re.compile(  # Neo4j's and Neptune's
    r":(string|int|long|float|double|short|byte|bool(ean)?|(local)?date(time)?)(\[\]|\(\w+\))?$", re.IGNORECASE
)


class AttributeColumn(NamedTuple):
    """A column of a node table that may contain an attribute."""

    name: str
    kind: AttributeKind | None  # if the header determines it


@dataclass(frozen=True)
class NodeSchema:
    """What a node table's header and the options say about its columns.

    Attributes:
        source_name: The table's name in messages.
        stem: The table's file name, without extensions.
        header: Its header, if it has one.
        width: The number of its columns.
        id_column: The index of the id column, if it is known.
        field_columns: The index of each known field, by key of `FIELD_COLUMN_NAMES`.
        is_id_requested: Whether `options.node_id` selected `id_column`.
        is_fully_named: Whether the header identifies the columns, so that no field is inferred from the data.
        has_final_labels: Whether the ids are labels, which need no id space.
        is_spreadsheet: Whether it is delimited text or a worksheet, which have escapes and markers of missing values.
        options: The user's options.
    """

    source_name: str
    stem: str
    header: TableHeader | None
    width: int
    id_column: int | None
    field_columns: dict[str, int]
    is_id_requested: bool
    is_fully_named: bool
    has_final_labels: bool
    is_spreadsheet: bool
    options: ReadOptions

    @property
    def names(self) -> list[str]:
        """The column names, or an empty list."""
        return self.header.names if self.header else []

    def list_text_columns(self) -> list[int]:
        """Return every column that may contain the ids or a field."""
        columns = [] if self.id_column is None else [self.id_column]
        for column, name in enumerate(self.names):
            is_first_key = column == 0 and is_id_column_name(name)
            if is_first_key or normalize_column_name(name) in (*NODE_ID_NAMES, "index"):
                columns.append(column)
        columns += self.field_columns.values()
        if not self.is_fully_named:
            columns += range(min(self.width, MAX_UNNAMED_COLUMNS))
        return list(dict.fromkeys(columns))

    def list_attribute_columns(self) -> dict[int, AttributeColumn]:
        """Return the named columns that are neither an id nor a field, by index."""
        columns = {}
        for column, name in enumerate(self.names):
            base_name, _, suffix = name.rpartition(":")
            is_structural = parse_neo4j_field(name).field_type or name.startswith("~")
            is_row_number = re.fullmatch(r"|unnamed\d*|index", normalize_column_name(name))
            if column == self.id_column or column in self.field_columns.values():
                continue
            if base_name and suffix in _DECLARED_KINDS:
                columns[column] = AttributeColumn(base_name, _DECLARED_KINDS[suffix])
            elif not (is_structural or is_row_number or normalize_column_name(name) in NODE_ID_NAMES):
                kind: AttributeKind | None = "category" if is_id_column_name(name) else None
                kind = "date" if normalize_column_name(name).endswith("timestamp") else kind
                columns[column] = AttributeColumn(_PROPERTY_TYPE.sub("", name), kind)
        return {
            column: attribute
            for index, (column, attribute) in enumerate(columns.items())
            if index < MAX_ATTRIBUTE_COLUMNS or attribute.kind
        }


class IdMatch(NamedTuple):
    """One reading of a column as the labels of the graph's entities."""

    column: int
    match_count: int
    labels: np.ndarray  # [rows], empty for a row without an id
    id_space: str = ""
    replaces_spaces: bool = False


def is_node_table(table: InputTable, names: list[str], options: ReadOptions) -> bool:
    """Return whether `table`, whose header is `names`, lists nodes.

    A table with an id column still contains facts if it has a relation column or if `options.columns` applies to it.
    """
    if table.content is not None:
        return table.content == "nodes"
    if not is_node_header(names):
        return False
    if any(names[column].lower() in _FACT_TABLE_NAMES for column in match_column_names(names).relations):
        return False
    if any(set(group) <= set(names) for group in options.column_groups):
        return False
    return not options.requested_indices or any(name.lower() in _NODE_TABLE_NAMES for name in names)


def find_node_header(table: InputTable, options: ReadOptions) -> TableHeader | None:
    """Find a header that has standard names, or the name `options.node_id`."""
    is_named = options.node_id is not None and not str(options.node_id).isdecimal()
    return find_header(table, [[str(options.node_id)]] if is_named else [])


def has_fact_header(header: TableHeader | None) -> bool:
    """Return whether `header` names a head and a tail, and is not that of APOC's combined table."""
    names = header.names if header else []
    return match_column_names(names).has_head_and_tail and find_neo4j_column(names, "LABEL") is None


def suggest_fact_columns(names: list[str]) -> list[str]:
    """Return the `columns` option for facts under a node table's header: its two foreign keys, or its first columns."""
    keys = [name for name in names if is_id_column_name(name)]
    return keys if len(set(keys)) == len(keys) == 2 else ["1", "2", "3"]


def infer_node_schema(
    table: InputTable, header: TableHeader | None, options: ReadOptions, is_specified: bool
) -> NodeSchema:
    """Identify the columns of a node table from its header. `options.node_id` applies if the user specified the table.

    Raises:
        TargiError: If the table lacks the column `options.node_id`.
    """
    header = header or _find_field_header(table)
    names = header.names if header else []
    width = len(names) or find_modal_width(table)
    undeclared_names = ["" if name.rpartition(":")[2] in _DECLARED_KINDS and ":" in name else name for name in names]
    requested_column = find_requested_column(names, width, options.node_id)
    if is_specified and options.node_id is not None and requested_column is None:
        first_row = names or [cell for row in table.preview_rows[:1] for cell in row.cells]
        raise TargiError(
            f"{table.name} has no column {options.node_id!r} for node_id; its first row is {format_row(first_row)}"
        )
    if table.has_final_labels or (not is_specified and str(options.node_id).isdecimal()):
        requested_column = None
    id_column = find_node_id_column(undeclared_names) if requested_column is None else requested_column
    field_columns = _match_field_names(undeclared_names)
    return NodeSchema(
        source_name=table.name,
        stem=table.stem,
        header=header,
        width=width,
        id_column=id_column,
        field_columns=field_columns,
        is_id_requested=requested_column is not None,
        is_fully_named=id_column is not None and (bool(field_columns) or table.content == "nodes"),
        has_final_labels=table.has_final_labels,
        is_spreadsheet=table.column_names is None,
        options=options,
    )


def _find_field_header(table: InputTable) -> TableHeader | None:
    """Detect a header such as `gene,name` or `userId,age`, which has no standard name for the id column."""
    first_row = next((row for row in table.preview_rows if not row.is_comment), None)
    if first_row is None or not (_match_field_names(first_row.cells) or is_id_column_name(first_row.cells[0])):
        return None
    return TableHeader([cell.strip() for cell in first_row.cells[: first_row.width]], first_row.line_number + 1)


def _match_field_names(names: list[str]) -> dict[str, int]:
    """Return the column of each field that the header names. No column is used for two fields."""
    is_neptune = _NEPTUNE_TYPE_COLUMN in names
    label_column = names.index(_NEPTUNE_TYPE_COLUMN) if is_neptune else find_neo4j_column(names, "LABEL")
    field_columns = {} if label_column is None else {"types": label_column}
    # Neo4j's `name:ID` is both the id and the name.
    base_names = [_PROPERTY_TYPE.sub("", re.sub(r":ID\b.*", "", name)) for name in names]
    for field, synonyms in FIELD_COLUMN_NAMES.items():
        unused_names = ["" if column in field_columns.values() else name for column, name in enumerate(base_names)]
        column = find_column(unused_names, synonyms)
        if field not in field_columns and column is not None:
            field_columns[field] = column
    return field_columns


def infer_field_columns(schema: NodeSchema, encoded: EncodedColumns, id_column: int) -> dict[str, int]:
    """Return the fields' columns.

    If the header names none, the first repetitive column has the types, and the other text columns have the name and
    the description.
    """
    if schema.is_fully_named or schema.field_columns:
        return schema.field_columns
    columns = [column for column in sorted(encoded.codes) if column != id_column]
    text_columns = [column for column in columns if not all(map(str.isdecimal, encoded.get_distinct_values(column)))]
    field_columns = {}
    for column in text_columns if schema.header else columns:  # a named column of numbers is an attribute
        if 0 < len(encoded.get_distinct_values(column)) * MIN_ROWS_PER_TYPE <= len(encoded):
            field_columns["types"] = column
            break
    text_columns = [column for column in text_columns if column != field_columns.get("types")]
    return field_columns | dict(zip(["name", "description"], text_columns, strict=False))


def split_types(cell: str) -> tuple[str, ...]:
    """Split a list of types. KGX separates them with `|`, neo4j-admin with `;`, and APOC prefixes each with `:`."""
    parts = cell.split(":") if cell.startswith(":") else re.split(f"[|;{ITEM_SEPARATOR}]", cell)
    return tuple(dict.fromkeys(part.strip() for part in parts if part.strip()))


class NodeIdMatcher:
    """Finds the column and the id space with which node tables refer to `entities`, the labels of a graph."""

    def __init__(self, entities: Collection[str]) -> None:
        self.entities = entities

    def match_ids(self, schema: NodeSchema, encoded: EncodedColumns, is_specified: bool) -> IdMatch:
        """Return the header's id column if it matches any entity, and otherwise the column with the most matches.

        Args:
            schema: The table's schema.
            encoded: Its columns.
            is_specified: Whether the user passed it as a node table. Then the ids alone may select its id space.

        Raises:
            TargiError: If the ids fit several id spaces.
        """
        if schema.has_final_labels and schema.id_column is not None and not is_specified:
            return IdMatch(schema.id_column, len(encoded), encoded.decode_column(schema.id_column))
        matches = [] if schema.id_column is None else [self._match_column(schema, encoded, schema.id_column)]
        if not schema.is_id_requested and not any(match.match_count for match in matches):
            columns = [column for column in encoded.codes if column != schema.field_columns.get("types")]
            matches += [self._match_column(schema, encoded, column) for column in columns or encoded.codes]
        best = max(matches, key=lambda match: match.match_count)
        if best.match_count or best.id_space or not is_specified:
            return best
        return self._match_by_overlap(schema, best)

    @cached_property
    def _id_space_sizes(self) -> Counter[str]:
        """The number of entities with each prefix."""
        sizes: Counter[str] = Counter()
        for label in self.entities:
            prefix, _, bare_id = label.rpartition(":")
            if prefix:
                sizes[prefix if bare_id.isdecimal() else label.partition(":")[0]] += 1
        return sizes

    def _build_match(self, column: int, labels: Sequence[str] | np.ndarray, id_space: str = "") -> IdMatch:
        match_count = sum(label in self.entities for label in set(labels))
        return IdMatch(column, match_count, np.array(labels, object), id_space)

    def _match_in_space(self, column: int, ids: np.ndarray, id_space: str) -> IdMatch:
        return self._build_match(column, [qualify_id(id_space, bare_id) for bare_id in ids], id_space)

    def _match_column(self, schema: NodeSchema, encoded: EncodedColumns, column: int) -> IdMatch:
        """Match the ids as written, in an id space that the table names, or with underscores for their spaces."""
        ids = encoded.decode_column(column)
        for marker in NULL_MARKERS if schema.is_spreadsheet and not schema.options.keep_nulls else ():
            ids[encoded.mask_equal(column, marker)] = ""
        name = schema.names[column] if schema.names else ""
        neo4j_space = parse_neo4j_field(name).id_space if schema.options.id_spaces != "shared" else ""
        match = self._match_in_space(column, ids, neo4j_space) if neo4j_space else self._build_match(column, ids)
        if schema.has_final_labels or match.match_count == len(ids):
            return match
        matches = [match]
        if not neo4j_space and self._id_space_sizes:
            matches += self._match_named_spaces(schema, encoded, match, name)
        if any(" " in label for label in match.labels):
            labels = [label if label in self.entities else label.replace(" ", "_") for label in match.labels]
            matches.append(self._build_match(column, labels, neo4j_space)._replace(replaces_spaces=True))
        return max(matches, key=lambda candidate: candidate.match_count)

    def _match_named_spaces(
        self, schema: NodeSchema, encoded: EncodedColumns, bare_match: IdMatch, column_name: str
    ) -> list[IdMatch]:
        """Match the ids in the id space that the column or the file is named after, and in those of the rows' types."""
        column = bare_match.column
        kinds = [find_declared_id_space(column_name), extract_kind(column_name), schema.stem, *split_words(schema.stem)]
        named_spaces = filter(None, (find_matching_kind(kind, self._id_space_sizes) for kind in kinds))
        matches = []
        if (type_column := schema.field_columns.get("types")) is not None:
            spaces_by_cell = {cell: self._find_type_space(cell) for cell in encoded.get_distinct_values(type_column)}
            rows = zip(encoded.decode_column(type_column), bare_match.labels, strict=True)
            labels = [qualify_id(spaces_by_cell.get(cell, ""), bare_id) for cell, bare_id in rows]
            matches.append(self._build_match(column, labels))
        if id_space := next(named_spaces, None):
            matches.append(self._match_in_space(column, bare_match.labels, id_space))
        return matches

    def _find_type_space(self, type_cell: str) -> str:
        """Return the id space of the first type that has one. A type without facts is its own id space."""
        types = split_types(type_cell)
        spaces = filter(None, (find_matching_kind(name, self._id_space_sizes) for name in types))
        return next(spaces, types[0] if types else "")

    def _match_by_overlap(self, schema: NodeSchema, bare_match: IdMatch) -> IdMatch:
        """Return the match in the id space whose ids are clearly the most similar, or `bare_match` if none overlaps."""
        ids = set(bare_match.labels)
        overlaps: Counter[str] = Counter()
        for label in self.entities:
            prefix, _, bare_id = label.rpartition(":")
            if prefix in self._id_space_sizes and bare_id in ids:
                overlaps[prefix] += 1
        if not overlaps:
            return bare_match
        similarities = {
            name: count / (len(ids) + self._id_space_sizes[name] - count) for name, count in overlaps.items()
        }
        best, *others = sorted(similarities, key=lambda name: -similarities[name])
        if others and similarities[best] < MIN_ID_SPACE_MARGIN * similarities[others[0]]:
            raise TargiError(
                f"{schema.source_name}: its ids occur in several id spaces ({join_truncated([best, *others])}). Name "
                f"its id column after the right one, as in {best}_id, or add a type column"
            )
        return self._match_in_space(bare_match.column, bare_match.labels, best)
