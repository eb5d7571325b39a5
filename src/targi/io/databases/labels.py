"""The labels of rows, such as `Firm:1`, and of the values of foreign keys."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from pyarrow import compute

from targi.errors import TargiError
from targi.graph.labels import normalize_label
from targi.io.databases.catalog import Reference, SourceTable
from targi.io.databases.mapping import FactMapping, TableMapping
from targi.io.databases.strings import (
    find_distinct_values,
    find_first_indices,
    join_strings,
    mask_matching,
    mask_nonempty,
    match_keys,
    replace_strings,
    select_strings,
    strip_zero_fractions,
    to_index_array,
)
from targi.io.table import to_string_array

NULL_IDS = r"(?i)^((0|-1)(\.0)?|na|n/a|nan|none|null)$"  # a foreign key with such a value and no row is missing
_MAY_NEED_ESCAPING = r"[^ -~]| $"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")


class LabelColumn(NamedTuple):
    """A label for each row of a table."""

    labels: pa.Array
    codes: np.ndarray  # [rows] indices into `labels`, or -1 for a row that has none

    def decode_rows(self, rows: np.ndarray) -> list[str]:
        """Return the labels of `rows`, each of which must have one."""
        labels: list[str] = select_strings(self.labels, self.codes[rows]).to_pylist()
        return labels


class FactColumns(NamedTuple):
    """The facts of a `FactMapping`, with one element for each row of its table."""

    head: LabelColumn
    relation: LabelColumn
    tail: LabelColumn

    @property
    def is_complete(self) -> np.ndarray:
        """A boolean mask `[rows]` of the rows that state a fact."""
        return (self.head.codes >= 0) & (self.tail.codes >= 0)


def join_key_columns(table: SourceTable, columns: Sequence[str]) -> pa.Array:
    """Return each row's key as one string, which is empty if any part is. Parts are escaped and joined by commas."""
    if len(columns) == 1:
        return table.values[columns[0]]
    parts = [table.values[column] for column in columns]
    escaped = [compute.replace_substring(compute.replace_substring(part, "%", "%25"), ",", "%2C") for part in parts]
    is_incomplete = ~np.logical_and.reduce([mask_nonempty(part) for part in parts])
    blanks = select_strings(to_string_array([""]), np.zeros(is_incomplete.sum(), np.int32))
    return replace_strings(join_strings(escaped, ","), is_incomplete, blanks)


def format_label(type_name: str, key: str) -> str:
    """Return the label of a key, percent-encoded if it has a control character or normalization would change it."""
    label = f"{type_name}:{key}"
    is_stable = normalize_label(label) == label and not _CONTROL_CHARACTER.search(key)
    return label if is_stable else f"{type_name}:{quote(key)}"


def format_labels(type_name: str, keys: pa.Array) -> pa.Array:
    """Apply `format_label` to an array.

    Raises:
        TargiError: If a key is encoded as another one.
    """
    labels = join_strings([f"{type_name}:", keys])
    may_change = mask_matching(keys, _MAY_NEED_ESCAPING)
    if not may_change.any():
        return labels
    changed = to_string_array(format_label(type_name, key) for key in select_strings(keys, may_change).to_pylist())
    escaped_labels = replace_strings(labels, may_change, changed)
    if len(compute.unique(escaped_labels)) != len(compute.unique(labels)):
        raise TargiError(f"two keys of {type_name} differ only in percent-encoding, so they would have the same label")
    return escaped_labels


class RowLabeler:
    """Computes the labels of the tables in `mappings`.

    Attributes:
        mappings: The mapping of each table.
        unlisted_labels: By type, the entities that foreign keys have referred to and that no row lists.
        notes: Messages for the user about the values that have been labelled.
    """

    def __init__(self, mappings: Mapping[str, TableMapping]) -> None:
        self.mappings = mappings
        self.unlisted_labels: dict[str, list[pa.Array]] = defaultdict(list)
        self.notes: list[str] = []
        self._row_labels: dict[str, LabelColumn] = {}

    def get_target_type(self, reference: Reference) -> str:
        """Return the type of the entities that `reference` refers to."""
        return self.mappings[reference.target].type_name if reference.target_columns else reference.target

    def label_rows(self, table: SourceTable) -> LabelColumn:
        """Return the entity of each row. Without a key, that is its 1-based number."""
        if table.name not in self._row_labels:
            row_numbers = to_index_array(np.arange(1, table.row_count + 1))
            keys = join_key_columns(table, table.primary_key) if table.primary_key else row_numbers.cast(pa.string())
            has_key = mask_nonempty(keys)
            if not has_key.all():
                self.notes.append(f"{table.name} (left out: {(~has_key).sum():,} rows with an empty key)")
            is_checked = not table.primary_key or table.primary_key in table.unique_keys
            if not is_checked and (repeat_count := has_key.sum() - len(compute.unique(select_strings(keys, has_key)))):
                self.notes.append(f"{table.name}: {repeat_count:,} rows repeat another row's key, and are that entity.")
            labels = format_labels(self.mappings[table.name].type_name, keys)
            self._row_labels[table.name] = LabelColumn(labels, np.where(has_key, np.arange(len(keys)), -1))
        return self._row_labels[table.name]

    def label_facts(self, fact: FactMapping) -> FactColumns:
        """Return the head, relation and tail of each row."""
        head = self.label_rows(fact.table) if fact.head is None else self._label_reference(fact.table, fact.head)
        return FactColumns(head, self._label_relations(fact), self._label_reference(fact.table, fact.tail))

    def join_names(self, table: SourceTable) -> pa.Array:
        """Return the name of each row, or the empty string."""
        if not (columns := self.mappings[table.name].name_columns):
            return repeat_string("", table.row_count).cast(pa.string())
        return compute.utf8_trim_whitespace(join_strings([table.values[column] for column in columns], " "))

    def list_relation_labels(self, reference: Reference) -> pa.Array:
        """Return the relation that each row of a table of relations stands for: its name, if those are unique."""
        table = self.mappings[reference.target].table
        names = self.join_names(table)
        if mask_nonempty(names).all() and len(compute.unique(names)) == len(names):
            return _normalize_labels(names)
        return self.label_rows(table).labels

    def _label_reference(self, table: SourceTable, reference: Reference) -> LabelColumn:
        values = join_key_columns(table, reference.columns)
        type_name = self.get_target_type(reference)
        if not reference.target_columns:
            return self._label_unlisted_values(strip_zero_fractions(values) if table.files else values, type_name)
        target = self.mappings[reference.target].table
        labels, target_codes = self.label_rows(target)
        target_rows = match_keys(values, join_key_columns(target, reference.target_columns))
        codes = np.append(target_codes, -1)[target_rows]
        is_dangling = (codes < 0) & mask_nonempty(values)
        if is_dangling.any():
            is_dangling &= ~mask_matching(values, NULL_IDS)
        if not is_dangling.any():
            return LabelColumn(labels, codes)
        dangling_values = select_strings(values, is_dangling)
        can_label = reference.target_columns == target.primary_key
        self.notes.append(
            f"{table.name}.{'+'.join(reference.columns)}: {is_dangling.sum():,} values, such as "
            f"{dangling_values[0].as_py()[:60]!r}, have no row in {target.name}, and are "
            f"{'entities without a name' if can_label else 'left out'}."
        )
        if not can_label:
            return LabelColumn(labels, codes)
        dangling = self._label_unlisted_values(strip_zero_fractions(dangling_values), type_name)
        codes[is_dangling] = len(labels) + dangling.codes
        return LabelColumn(pa.concat_arrays([labels, dangling.labels]), codes)

    def _label_unlisted_values(self, values: pa.Array, type_name: str) -> LabelColumn:
        keys = find_distinct_values(values)
        labels = format_labels(type_name, keys)
        self.unlisted_labels[type_name].append(labels)
        return LabelColumn(labels, find_first_indices(values, keys))

    def _label_relations(self, fact: FactMapping) -> LabelColumn:
        default_label = to_string_array([fact.relation])
        if fact.relation_column is None:
            return LabelColumn(default_label, np.zeros(fact.table.row_count, np.int32))
        values = fact.table.values[fact.relation_column]
        labels = compute.unique(values)
        codes = find_first_indices(values, labels)
        if reference := fact.relation_reference:
            target = self.mappings[reference.target].table
            rows = match_keys(labels, target.values[reference.target_columns[0]])
            names = select_strings(self.list_relation_labels(reference), rows[rows >= 0])
            labels = replace_strings(labels, rows >= 0, names)
        labels = _normalize_labels(labels)
        codes[~mask_nonempty(labels)[codes]] = len(labels)
        return LabelColumn(pa.concat_arrays([labels, default_label]), codes)


def repeat_string(text: str, count: int) -> pa.Array:
    """Return a dictionary-encoded array of `count` copies of `text`."""
    return pa.DictionaryArray.from_arrays(to_index_array(np.zeros(count, np.int32)), to_string_array([text]))


def _normalize_labels(labels: pa.Array) -> pa.Array:
    return to_string_array(map(normalize_label, labels.to_pylist()))
