"""Inference of primary and foreign keys from column names, checked against the values.

A foreign key is an inclusion dependency: its values occur in the referenced key. Small integers occur in nearly every
key, so for them the names or the fraction of the key that they cover must agree too.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from targi.io.databases.catalog import Columns, Reference, SourceTable
from targi.io.databases.column_names import (
    get_stem_words,
    get_table_words,
    is_key_name,
    is_same_noun,
    split_lower_words,
)
from targi.io.databases.labels import NULL_IDS, join_key_columns
from targi.io.databases.strings import find_distinct_values, mask_matching, match_keys, select_strings
from targi.io.schema.entity_kinds import AGENT_KINDS, extract_kind, is_id_column_name, is_known_kind
from targi.io.schema.header import NODE_ID_NAMES, find_column

MIN_NAMED_OVERLAP = 0.5  # for a column such as `town_id`, whose name identifies the table
MIN_UNNAMED_CONTAINMENT = 0.95  # for any other column
MIN_COVERAGE = 0.5  # of an integer key, if the name does not identify it and no other key contains the values
MIN_DECISIVE_COVERAGE = 0.8  # if others do
MAX_IMPLICIT_DISTINCT_FRACTION = 0.8  # ids that repeat less, such as `imdbId`, are attributes
_HIERARCHY_WORDS = {"parent", "manager", "boss", "supervisor", "reports", "reportsto", "mgr", "mother", "father"}
_HIERARCHY_WORDS |= {"spouse", "mentor", "previous", "next", "reply"}
_AGENT_WORDS = {"by", "owner", "creator", "assignee", "sender", "recipient", "follower", "followee", "friend", "rep"}
_AGENT_WORDS |= AGENT_KINDS - {"user", "customer", "client"} | {"manager"}
_PREFIX_LENGTH = 4  # `shipVia` and `shippers` have this many letters in common


class _Overlap(NamedTuple):
    """How the distinct values of a column compare with those of a key."""

    containment: float  # the fraction of the column's values that the key has
    coverage: float  # the fraction of the key's values that the column has


def is_named_as_primary_key(table: SourceTable, column: str) -> bool:
    """Return whether `column` is named as the key of `table` itself: `id`, or `movieId` in `movies`."""
    if find_column([column], ["id", "uuid", "pk"]) is not None:
        return True
    return is_key_name(column) and is_same_noun(get_stem_words(column), get_table_words(table.name))


def is_numeric(table: SourceTable, column: str) -> bool:
    """Return whether all values of `column` are numbers."""
    return bool(mask_matching(table.get_distinct_values(column), r"^-?\d+(\.\d+)?$").all())


def is_unique(table: SourceTable, columns: Sequence[str]) -> bool:
    """Return whether every row has distinct, non-empty values in `columns`."""
    if len(columns) == 1:
        return len(table.get_distinct_values(columns[0])) == table.row_count
    return len(find_distinct_values(join_key_columns(table, columns))) == table.row_count


def infer_primary_key(table: SourceTable) -> Columns:
    """Return the key of a table that declares none, or no columns.

    That is a column that is named as its key, or else the first column or the first two if they are unique.
    """
    names = [name for name in table.column_names if split_lower_words(name) not in ([], ["unnamed"], ["index"])]
    named_keys = [
        name for name in names if is_named_as_primary_key(table, name) or find_column([name], NODE_ID_NAMES) is not None
    ]
    named_keys.sort(key=lambda name: not is_named_as_primary_key(table, name))
    if unique_key := next((name for name in named_keys if is_unique(table, [name])), None):
        return (unique_key,)
    if names and is_unique(table, names[:1]):
        return (names[0],)
    if (
        named_keys and named_keys[0] == names[0] and is_named_as_primary_key(table, names[0])
    ):  # an export may repeat a row
        return (names[0],)
    return tuple(names[:2]) if len(names) > 1 and is_unique(table, names[:2]) else ()


class ReferenceFinder:
    """Infers the foreign keys among `tables`, whose `primary_key` has been declared or inferred."""

    def __init__(self, tables: Mapping[str, SourceTable]) -> None:
        # Where several tables have the same key, as `movies` and `links` do, the earliest here lists the entities.
        self._targets = sorted((table for table in tables.values() if len(table.primary_key) == 1), key=_rank_owner)
        self._composite_targets = [table for table in tables.values() if len(table.primary_key) > 1]

    def find_named_references(self, table: SourceTable, columns: Sequence[str]) -> list[Reference]:
        """Return the foreign keys among `columns` that are named after a table or its key."""
        return [reference for column in columns if (reference := self._match_by_name(table, column))]

    def find_composite_references(self, table: SourceTable, columns: Sequence[str]) -> list[Reference]:
        """Return the foreign keys among `columns` that repeat the names of a composite key.

        The targets' references must be known, because a key that consists of them is that of a junction table.
        """
        references = []
        for target in self._composite_targets:
            key = target.primary_key
            referencing_columns = {column for reference in target.references for column in reference.columns}
            is_junction_key = all(column in referencing_columns or is_id_column_name(column) for column in key)
            if set(key) <= set(columns) and key != table.primary_key and not is_junction_key:
                values = find_distinct_values(join_key_columns(table, key))
                indices = match_keys(values, join_key_columns(target, key))
                if len(values) and np.mean(indices >= 0) >= MIN_UNNAMED_CONTAINMENT:
                    references.append(Reference(key, target.name, key))
        return references

    def find_unnamed_reference(self, table: SourceTable, column: str, is_endpoint: bool) -> Reference | None:
        """Return the foreign key that the values of `column` identify, as for `maker_id` or `reportsTo`.

        Args:
            table: The table, with the references that have been found.
            column: The column.
            is_endpoint: Whether the column is named as the head or the tail of an edge list.
        """
        words = set(split_lower_words(column))
        may_be_integer_key = is_endpoint or is_key_name(column) or words & (_HIERARCHY_WORDS | {"by", "via"})
        if not self._targets or (column,) == table.primary_key:
            return None
        has_numbers = is_numeric(table, column)
        if has_numbers and not may_be_integer_key:
            return None
        overlaps = {
            target: overlap
            for target in self._targets
            if (target is not table or not is_unique(table, [column]))
            and not _is_extension(target)
            and (overlap := _measure_overlap(table, column, target, target.primary_key[0])).containment
            >= MIN_UNNAMED_CONTAINMENT
        }
        if table in overlaps and words & _HIERARCHY_WORDS:
            candidates = [table]
        elif has_numbers:
            overlaps.pop(table, None)
            candidates = _select_integer_targets(table, column, overlaps)
        else:
            candidates = list(overlaps)
        return Reference((column,), candidates[0].name, candidates[0].primary_key) if len(candidates) == 1 else None

    def find_implicit_reference(self, table: SourceTable, column: str) -> Reference | None:
        """Return a reference to entities that no table lists, if `column` has repeated ids, like `userId`."""
        if not is_id_column_name(column) or is_named_as_primary_key(table, column) or (column,) == table.primary_key:
            return None
        named_targets = [target for target in self._targets if _score_name(column, target)]
        if any(is_named_as_primary_key(target, target.primary_key[0]) for target in named_targets):
            return None  # it is named after a table, whose key it does not match
        distinct_count = len(table.get_distinct_values(column))
        present_count = int(mask_matching(table.values[column], ".").sum())
        if column not in table.primary_key and distinct_count > MAX_IMPLICIT_DISTINCT_FRACTION * present_count:
            return None
        return Reference((column,), extract_kind(column) or "_".join(get_stem_words(column)) or column, ())

    def _match_by_name(self, table: SourceTable, column: str) -> Reference | None:
        targets = self._targets
        is_key = (column,) == table.primary_key
        if is_key:
            targets = [] if is_named_as_primary_key(table, column) else targets[: targets.index(table)]
        scores = {target: _score_name(column, target) for target in targets}
        for target in sorted(filter(scores.__getitem__, scores), key=lambda target: -scores[target]):
            if target is table and is_unique(table, [column]):  # another identifier of the same row
                continue
            for target_column in _list_candidate_keys(target, column, is_self=target is table):
                overlap = _measure_overlap(table, column, target, target_column)
                if is_key_name(column):
                    is_match = max(overlap) >= MIN_NAMED_OVERLAP
                else:
                    is_match = overlap.containment >= MIN_UNNAMED_CONTAINMENT
                    is_match &= overlap.coverage >= MIN_COVERAGE or not is_numeric(table, column)
                if is_match and (target_column in target.primary_key or is_unique(target, [target_column])):
                    return Reference((column,), target.name, (target_column,))
        return None


def _rank_owner(table: SourceTable) -> tuple[bool, bool, bool, int]:
    key = table.primary_key[0]
    is_abbreviation = "".join(get_table_words(table.name)).startswith("".join(get_stem_words(key)))
    has_names = any(split_lower_words(name)[-1:] in (["name"], ["title"]) for name in table.column_names)
    return not is_named_as_primary_key(table, key), not has_names, not is_abbreviation, -table.row_count


def _is_extension(table: SourceTable) -> bool:
    return any(reference.columns == table.primary_key for reference in table.references)


def _score_name(column: str, target: SourceTable) -> int:
    """Return how specifically `column` names `target`: by the last words of its name, or by its key. 0 if neither."""
    stem = get_stem_words(column)
    if not stem:
        return 0
    table_words = get_table_words(target.name)
    key_stem = get_stem_words(target.primary_key[0])
    for length in range(len(stem), 0, -1):
        if is_same_noun(stem[-length:], table_words):
            return 3 * length + 2
        is_key_repeated = stem[-length:] == key_stem and (is_key_name(column) or stem == key_stem)
        if is_key_repeated and key_stem not in (["name"], ["title"], ["date"], ["year"]):
            return 3 * length + 1
        if is_key_name(column) and is_same_noun(stem[-length:], table_words[-length:]):  # as in Django's `shop_town`
            return 3 * length
    return 0


def _list_candidate_keys(target: SourceTable, column: str, is_self: bool) -> list[str]:
    """Return the columns of `target` that `column` may refer to: one that has its suffix, the key, and the name."""
    suffix = split_lower_words(column)[-1]
    same_suffix = [name for name in target.column_names if name == column or split_lower_words(name) == [suffix]]
    names = [name for name in target.column_names if name.lower() == "name"]
    return list(dict.fromkeys(target.primary_key if is_self else [*same_suffix, *target.primary_key, *names]))


def _measure_overlap(table: SourceTable, column: str, target: SourceTable, target_column: str) -> _Overlap:
    values = table.get_distinct_values(column)
    keys = target.get_distinct_values(target_column)
    if not len(values) or not len(keys):
        return _Overlap(0, 0)
    indices = match_keys(values, keys)
    unmatched_count = int((~mask_matching(select_strings(values, indices < 0), NULL_IDS)).sum())
    matched_count = int((indices >= 0).sum())
    return _Overlap(matched_count / max(matched_count + unmatched_count, 1), matched_count / len(keys))


def _select_integer_targets(
    table: SourceTable, column: str, overlaps: Mapping[SourceTable, _Overlap]
) -> list[SourceTable]:
    """Return the tables that a column of integers may refer to, of those whose keys contain its values."""
    stem = get_stem_words(column)
    kind = extract_kind(column)
    prefixes = tuple(word[:_PREFIX_LENGTH] for word in stem if len(word) >= _PREFIX_LENGTH)
    if similar := [target for target in overlaps if "".join(get_table_words(target.name)).startswith(prefixes)]:
        return similar
    if not _AGENT_WORDS.isdisjoint(stem):
        agents = [
            target
            for target in overlaps
            if any(is_same_noun([noun], get_table_words(target.name)) for noun in AGENT_KINDS)
        ]
        if agents or is_known_kind(kind):
            return agents
    if is_known_kind(kind):  # `userId` does not refer to `movies`, whatever its values
        return []
    # A second key into the same table has the name of a role or a direction, such as `friend_id` or `target`.
    named_targets = {reference.target for reference in table.references if extract_kind(reference.columns[0])}
    if kind or any(is_same_noun([name], ["relation"]) for name in named_targets):
        overlaps = {target: overlap for target, overlap in overlaps.items() if target.name not in named_targets}
    elif peers := [target for target in overlaps if any(other.target == target.name for other in table.references)]:
        return peers
    min_coverage = MIN_DECISIVE_COVERAGE if len(overlaps) > 1 else MIN_COVERAGE if kind else 0
    return [target for target, overlap in overlaps.items() if overlap.coverage >= min_coverage]
