"""Conversion of a table's encoded columns to integer triples, in file order."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from operator import itemgetter

import numpy as np

from targi.arrays import build_label_index, expand_ranges
from targi.errors import TargiError, join_truncated
from targi.graph import limits
from targi.graph.attributes import FactAttributes
from targi.graph.graph import Graph
from targi.io.attributes import read_fact_attributes
from targi.io.encoded_columns import EncodedColumns
from targi.io.schema.extra_columns import FALSE_SPELLINGS, SIGN_SUFFIXES, TRUE_SPELLINGS, UNDIRECTED_TYPES
from targi.io.schema.graph_id_spaces import GraphIdSpaces
from targi.io.schema.header import find_neo4j_column
from targi.io.schema.id_spaces import NO_ID_SPACES, qualify_id
from targi.io.schema.id_suffixes import FLOAT_SUFFIX
from targi.io.schema.layout import TableLayout
from targi.io.table import ITEM_SEPARATOR, NULL_MARKERS, InputTable, format_row


@dataclass(frozen=True)
class ParsedTriples:
    """Triples as read from a table, indexed by the table's own labels and including duplicates."""

    layout: TableLayout
    triples: np.ndarray  # [T, 3] indices into `entities`, `relations` and `entities`
    entities: np.ndarray  # labels
    relations: np.ndarray  # labels
    notes: list[str]  # for the user: what was inferred or skipped
    line_numbers: np.ndarray  # [T] the line, or the 1-based row, of each triple in its table
    attributes: FactAttributes = field(default_factory=FactAttributes)  # aligned with `triples`
    entity_types: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # from the id spaces, by label
    undirected_relations: frozenset[str] = frozenset()  # the labels of those whose every row is undirected

    def select_triples(self, mask: np.ndarray) -> ParsedTriples:
        """Return the triples where `mask` `[T]` is true, reindexed over the labels that they use."""
        heads, relations, tails = self.triples[mask].T
        entities, (heads, tails) = _drop_unused_labels(self.entities, [heads, tails])
        relation_labels, (relations,) = _drop_unused_labels(self.relations, [relations])
        return replace(
            self,
            triples=np.column_stack([heads, relations, tails]),
            entities=entities,
            relations=relation_labels,
            line_numbers=self.line_numbers[mask],
            attributes=self.attributes.select_rows(mask),
            entity_types={label: self.entity_types[label] for label in entities if label in self.entity_types},
            undirected_relations=self.undirected_relations.intersection(relation_labels),
        )

    def get_labels(self, row: int) -> tuple[str, str, str]:
        """Return the head, relation and tail labels of one triple."""
        head, relation, tail = self.triples[row]
        return self.entities[head], self.relations[relation], self.entities[tail]

    def to_graph_indices(self, graph: Graph) -> np.ndarray:
        """Return the triples `[T, 3]` in the indices of `graph`, with -1 for a label that it does not have."""
        return graph.reindex_triples(self.triples, self.entities, self.relations)


def extract_triples(table: InputTable, layout: TableLayout, encoded: EncodedColumns, as_facts: bool) -> ParsedTriples:
    """Validate the rows of a table and convert them to triples.

    Args:
        table: The table. Skipped rows are added to its `skipped_counts`.
        layout: Its layout.
        encoded: Its columns, as returned with `layout` by `LayoutResolver`.
        as_facts: Whether to skip negated rows and add the reverse of undirected ones. False for queries.
    """
    notes = [layout.describe_columns()] if layout.needs_note and len(encoded) else []
    notes += table.notes
    if as_facts:
        attributes = read_fact_attributes(table, layout, encoded.line_numbers, notes)
        encoded = replace(encoded, attributes={str(name): values for name, values in attributes.items()})
        used_columns = {name: column for name, column in layout.attribute_columns.items() if name in attributes}
        layout = replace(layout, attribute_columns=used_columns)
    if not table.has_final_labels:
        encoded = _drop_structural_rows(encoded, layout, table.skipped_counts)
    if as_facts:
        encoded = _drop_false_rows(encoded, layout, table.skipped_counts)
    has_null_markers = as_facts and table.column_names is None and not layout.options.keep_nulls
    encoded = _drop_incomplete_rows(encoded, layout, table.skipped_counts, has_null_markers)
    _check_limit(len(encoded), limits.MAX_FACTS, "facts", layout)
    encoded = _explode_list_cells(encoded, layout)
    encoded = _remove_id_suffixes(encoded, layout, notes)

    entities, (head_indices, tail_indices), entity_types = _index_entities(encoded, layout, notes)
    relations, relation_indices = _index_relations(encoded, layout, notes)
    triples = np.stack([head_indices, relation_indices, tail_indices]).T

    flags = layout.flag_columns
    is_undirected = encoded.mask_spellings(flags.edge_type, UNDIRECTED_TYPES) | table.is_undirected
    is_undirected |= encoded.mask_spellings(flags.undirected, TRUE_SPELLINGS)
    undirected_relations: frozenset[str] = frozenset()
    if as_facts and is_undirected.any():
        undirected_relations = frozenset(relations) - set(relations[np.unique(relation_indices[~is_undirected])])
        reversed_rows = np.flatnonzero(is_undirected & (head_indices != tail_indices))
        triples = np.concatenate([triples, triples[reversed_rows, ::-1]])
        encoded = encoded.select_rows(np.concatenate([np.arange(len(encoded)), reversed_rows]))
        notes.append(
            f"{layout.source_name}: {is_undirected.sum():,} undirected edges are read as facts in both directions."
        )
    for reason, count in table.skipped_counts.items():
        if count:
            notes.append(format_skipped_note(layout.source_name, count, reason))
    return ParsedTriples(
        layout=layout,
        triples=triples,
        entities=entities,
        relations=relations,
        notes=notes,
        line_numbers=encoded.line_numbers,
        attributes=FactAttributes(*map(encoded.attributes.get, ("weight", "time", "end_time"))),
        entity_types=entity_types,
        undirected_relations=undirected_relations,
    )


def qualify_bare_ids(parsed: ParsedTriples, id_spaces: GraphIdSpaces) -> ParsedTriples:
    """Replace each bare id in `parsed` by its label in the graph's id space for its relation and position."""
    if not id_spaces.names:
        return parsed
    is_bare = np.array([id_spaces.is_bare_id(label) for label in parsed.entities], bool)
    graph_relations = [id_spaces.graph.relation_to_index.get(label, -1) for label in parsed.relations]
    label_to_index = build_label_index(parsed.entities)
    triples = parsed.triples.copy()
    for position in (0, 2):
        rows = np.flatnonzero(is_bare[triples[:, position]])
        entities, relations, pair_indices = _index_pairs(triples[rows, position], triples[rows, 1])
        labels = [
            id_spaces.find_label(parsed.entities[entity], graph_relations[relation], position)
            for entity, relation in zip(entities, relations, strict=True)
        ]
        triples[rows, position] = _extend_label_index(label_to_index, labels)[pair_indices]
    qualified = replace(parsed, triples=triples, entities=np.array(list(label_to_index), object))
    return qualified.select_triples(np.ones(len(triples), bool))


def concatenate_triples(tables: list[ParsedTriples]) -> ParsedTriples:
    """Concatenate tables under one index of their labels. The result has the first table's layout."""
    if len(tables) == 1:
        return tables[0]
    entity_to_index: dict[str, int] = {}
    relation_to_index: dict[str, int] = {}
    triples = []
    entity_types: dict[str, tuple[str, ...]] = {}
    directed_relations: set[str] = set()
    for table in tables:
        directed_relations.update(label for label in table.relations if label not in table.undirected_relations)
        for label, types in table.entity_types.items():
            entity_types[label] = tuple(dict.fromkeys(entity_types.get(label, ()) + types))
        entity_indices = _extend_label_index(entity_to_index, table.entities)
        relation_indices = _extend_label_index(relation_to_index, table.relations)
        heads, relations, tails = table.triples.T
        triples.append(np.column_stack([entity_indices[heads], relation_indices[relations], entity_indices[tails]]))
    if len(entity_to_index) > limits.MAX_ENTITIES:
        raise TargiError(f"the input files together exceed the limit of {limits.MAX_ENTITIES:,} entities")
    if len(relation_to_index) > limits.MAX_RELATIONS:
        raise TargiError(f"the input files together exceed the limit of {limits.MAX_RELATIONS:,} relations")
    return ParsedTriples(
        layout=tables[0].layout,
        triples=np.concatenate(triples),
        entities=np.array(list(entity_to_index), object),
        relations=np.array(list(relation_to_index), object),
        notes=[note for table in tables for note in table.notes],
        line_numbers=np.concatenate([table.line_numbers for table in tables]),
        attributes=FactAttributes.concatenate(
            [table.attributes for table in tables], [len(table.triples) for table in tables]
        ),
        entity_types=entity_types,
        undirected_relations=frozenset(relation_to_index) - directed_relations,
    )


def format_skipped_note(source_name: str, count: int, reason: str) -> str:
    """Return the note that `count` rows were skipped. `reason` is a plural noun phrase, such as "comment lines"."""
    return f"{source_name} (left out: {count:,} {reason})"


def _extend_label_index(label_to_index: dict[str, int], labels: Iterable[str]) -> np.ndarray:
    """Add new `labels` to `label_to_index`, and return the index of each of `labels`."""
    return np.array([label_to_index.setdefault(label, len(label_to_index)) for label in labels], np.int32)


def _drop_structural_rows(encoded: EncodedColumns, layout: TableLayout, skipped_counts: Counter[str]) -> EncodedColumns:
    """Drop the node rows of a combined Neo4j export, and repeated headers."""
    if not layout.header:
        return encoded
    order = layout.order
    if find_neo4j_column(layout.header, "LABEL") is not None:
        encoded = encoded.drop_rows(encoded.mask_empty(order.head) & encoded.mask_empty(order.tail))
    is_header = encoded.mask_equal(order.head, layout.header[order.head])
    if is_header.any():
        for column in order.columns[1:]:
            is_header &= encoded.mask_equal(column, layout.header[column])
    skipped_counts["repeated header rows"] += int(is_header.sum())
    return encoded.drop_rows(is_header)


def _drop_false_rows(encoded: EncodedColumns, layout: TableLayout, skipped_counts: Counter[str]) -> EncodedColumns:
    """Drop the rows that a flag column marks as false."""
    flags = layout.flag_columns
    is_negated = encoded.mask_spellings(flags.negated, TRUE_SPELLINGS)
    skipped_counts["negated rows, which state that a fact is false"] += int(is_negated.sum())
    is_false = encoded.mask_spellings(flags.truth, FALSE_SPELLINGS) & ~is_negated
    if is_false.any():
        skipped_counts[f"rows that {layout.describe_column(flags.truth)} marks as false"] += int(is_false.sum())
    return encoded.drop_rows(is_negated | is_false)


def _drop_incomplete_rows(
    encoded: EncodedColumns, layout: TableLayout, skipped_counts: Counter[str], has_null_markers: bool
) -> EncodedColumns:
    """Drop rows with a missing head, relation or tail if the options allow it, and otherwise raise `TargiError`."""
    markers = ["", *NULL_MARKERS] if has_null_markers else [""]
    columns = {name: column for name, column in layout.order._asdict().items() if column is not None}
    is_incomplete = np.zeros(len(encoded), bool)
    for column, marker in product(columns.values(), markers):
        is_incomplete |= encoded.mask_equal(column, marker)
    incomplete_count = int(is_incomplete.sum())
    if incomplete_count and not layout.options.skip_incomplete:
        row = int(is_incomplete.argmax())
        cells = {name: encoded.get_cell(row, column) for name, column in sorted(columns.items(), key=itemgetter(1))}
        name = next(name for name in columns if cells[name] in markers)
        state = f"{cells[name]}, a database's marker of a missing value" if cells[name] else "empty"
        raise TargiError(
            f"{layout.source_name}, line {encoded.line_numbers[row]}: the {name} is {state}: "
            f"{format_row(list(cells.values()))}. To skip incomplete rows ({incomplete_count:,} in total), "
            f"pass {layout.options.format_option('skip_incomplete', True)}"
        )
    skipped_counts["rows with an empty head, relation or tail"] += incomplete_count
    return encoded.drop_rows(is_incomplete)


def _explode_list_cells(encoded: EncodedColumns, layout: TableLayout) -> EncodedColumns:
    """Replace each row that has a list-valued head, relation or tail by one row for each item."""
    if ITEM_SEPARATOR not in "".join(encoded.dictionary):
        return encoded
    for column in layout.order.columns:
        item_lists = [
            [item.strip() for item in value.split(ITEM_SEPARATOR) if item.strip()] for value in encoded.dictionary
        ]
        offsets = np.cumsum([0, *map(len, item_lists)])
        column_codes = encoded.codes[column]
        rows, item_indices = expand_ranges(offsets[column_codes], offsets[column_codes + 1])
        values = np.array([*encoded.dictionary, *(item for items in item_lists for item in items)], object)
        dictionary, new_codes = np.unique(values, return_inverse=True)
        encoded = encoded.select_rows(rows)
        codes = {index: new_codes[old_codes] for index, old_codes in encoded.codes.items()}
        codes[column] = new_codes[len(encoded.dictionary) + item_indices]
        encoded = replace(encoded, dictionary=dictionary, codes=codes)
    return encoded


def _remove_id_suffixes(encoded: EncodedColumns, layout: TableLayout, notes: list[str]) -> EncodedColumns:
    for column, suffix in layout.id_suffixes.items():
        replacements = {label: label.removesuffix(suffix).rstrip() for label in encoded.get_distinct_values(column)}
        if suffix == FLOAT_SUFFIX and len(encoded):
            first_id = encoded.get_cell(0, column)
            other_column = layout.order.tail if column == layout.order.head else layout.order.head
            notes.append(
                f"{layout.source_name}: in {layout.describe_column(column)}, ids such as {first_id} are read as "
                f"integers ({replacements[first_id]}), to match {layout.describe_column(other_column)}."
            )
        encoded = encoded.replace_values(column, replacements)
    return encoded


def _index_entities(
    encoded: EncodedColumns, layout: TableLayout, notes: list[str]
) -> tuple[np.ndarray, list[np.ndarray], dict[str, tuple[str, ...]]]:
    """Return the entities' labels, the head and tail columns as indices into them, and the types of the id spaces."""
    ids, columns = _index_labels(encoded, [layout.order.head, layout.order.tail], layout)
    _check_limit(len(ids), limits.MAX_ENTITIES, "entities", layout)
    if layout.id_spaces == NO_ID_SPACES:
        return ids, columns, {}
    label_to_index: dict[str, int] = {}
    entity_types: dict[str, tuple[str, ...]] = {}
    entity_columns = []
    for id_space, id_indices in zip(layout.id_spaces, columns, strict=True):
        type_codes = np.zeros_like(id_indices) if id_space.type_column is None else encoded.codes[id_space.type_column]
        pair_ids, pair_types, pair_indices = _index_pairs(id_indices, type_codes)
        types = [id_space.types_by_cell.get(cell, id_space.name) for cell in encoded.dictionary[pair_types]]
        labels = (
            list(map(qualify_id, types, ids[pair_ids], strict=True)) if id_space.is_prefix else ids[pair_ids].tolist()
        )
        for label, type_name in zip(labels, types, strict=True):
            if type_name and type_name not in (known_types := entity_types.get(label, ())):
                entity_types[label] = (*known_types, type_name)
        entity_columns.append(_extend_label_index(label_to_index, labels)[pair_indices])
    entities = np.array(list(label_to_index), object)
    _check_limit(len(entities), limits.MAX_ENTITIES, "entities", layout)
    if len(encoded) and not layout.id_space_names <= layout.options.known_id_spaces:
        head, tail = (entities[indices[0]] for indices in entity_columns)
        notes.append(f"{layout.source_name}: ids are distinct for each type, with labels such as {head} and {tail}.")
    return entities, entity_columns, entity_types


def _index_relations(encoded: EncodedColumns, layout: TableLayout, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the relations' labels, with the suffixes of any sign column, and each row's index into them."""
    relation_column = layout.order.relation
    if relation_column is None:
        relations = np.array([layout.default_relation], object)
        indices = np.zeros(len(encoded), np.int32)
    else:
        relations, (indices,) = _index_labels(encoded, [relation_column], layout)
    if len(relations) > limits.MAX_RELATIONS:
        raise TargiError(
            f"{layout.source_name} exceeds the limit of {limits.MAX_RELATIONS:,} relations: "
            f"{layout.describe_column(relation_column)} has {len(relations):,} distinct values. If it is not the "
            "relation, select the head, relation and tail with the columns option"
        )
    sign_column = layout.flag_columns.sign
    if sign_column is None:
        return relations, indices
    pair_relations, sign_codes, pair_indices = _index_pairs(indices, encoded.codes[sign_column])
    suffixes = [SIGN_SUFFIXES[sign.lower()] for sign in encoded.dictionary[sign_codes]]
    label_to_index: dict[str, int] = {}
    indices = _extend_label_index(label_to_index, map(str.__add__, relations[pair_relations], suffixes, strict=True))[
        pair_indices
    ]
    notes.append(
        f"{layout.source_name}: {layout.describe_column(sign_column)} contains signs, which give the relations "
        f"{join_truncated(list(label_to_index))}."
    )
    return np.array(list(label_to_index), object), indices


def _index_labels(
    encoded: EncodedColumns, columns: list[int], layout: TableLayout
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the labels that occur in `columns`, and each column as indices into those labels."""
    labels, indices = _drop_unused_labels(encoded.dictionary, [encoded.codes[column] for column in columns])
    # Check all labels at once, and search the rows for a line number only if one is invalid.
    all_text = "".join(labels)
    if "\n" in all_text or "\r" in all_text or max(map(len, labels), default=0) > limits.MAX_LABEL_LENGTH:
        _check_labels_by_row(encoded.select_columns(columns), layout)
    return labels, indices


def _drop_unused_labels(labels: np.ndarray, columns: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the `labels` that the index arrays `columns` refer to, and those arrays as indices into the result."""
    is_used = np.zeros(len(labels), bool)
    for indices in columns:
        is_used[indices] = True
    new_indices = np.cumsum(is_used, dtype=np.int32) - 1
    return labels[is_used], [new_indices[indices] for indices in columns]


def _index_pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both halves `[P]` of the distinct pairs of two index arrays `[rows]`, and each row's pair index."""
    if not right.any():  # avoids sorting
        distinct, (pair_indices,) = _drop_unused_labels(np.arange(left.max(initial=0) + 1), [left])
        return distinct, np.zeros_like(distinct), pair_indices
    stride = int(right.max()) + 1
    keys, pair_indices = np.unique(left.astype(np.int64) * stride + right, return_inverse=True)
    return keys // stride, keys % stride, pair_indices


def _check_labels_by_row(encoded: EncodedColumns, layout: TableLayout) -> None:
    """Raise `TargiError` for the first label that is too long or contains a line break."""
    for row, line_number in enumerate(encoded.line_numbers):
        location = f"{layout.source_name}, line {line_number}"
        for label in encoded.get_row(row):
            if len(label) > limits.MAX_LABEL_LENGTH:
                raise TargiError(f"{location}: a label exceeds the limit of {limits.MAX_LABEL_LENGTH:,} characters")
            if "\n" in label or "\r" in label:
                raise TargiError(
                    f"{location}: the label {label[:60]!r} contains a line break; check for an unclosed quote"
                )


def _check_limit(count: int, limit: int, unit: str, layout: TableLayout) -> None:
    if count > limit:
        raise TargiError(f"{layout.source_name} exceeds the limit of {limit:,} {unit}")
