"""Inference of the column order, and of an unrecognized header, from a table's values.

The heuristics rely on three properties of knowledge graphs: the head and tail columns overlap, the relation column
has few distinct values, and weights are numbers. Nothing distinguishes heads from tails, so the head is the left one.
"""

import re
import unicodedata
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from targi.io.encoded_columns import EncodedColumns

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
INTEGER = re.compile(r"\d+")
ID_LIKE = re.compile(r"^[\d.,+-]+$|^[/<]|://|::|\d{3}")  # numbers, paths, IRIs and codes, which are not column names
CLASS_RELATION = re.compile(r"type|is.?a$|instance|class|category|kind", re.IGNORECASE)
BINARY_LABEL_SETS = ({"1", "-1"}, {"1", "0"})  # as in triple classification datasets
MIN_ROWS = 3  # fewer rows are no evidence of an order
MIN_OVERLAP_RATIO = 2  # the overlap of the head and tail must exceed that of any other pair by this factor
MIN_OVERLAP_FRACTION = (
    0.1  # of the heads and of the tails; a few schema rows, like `knows,domain,Person`, stay below it
)
MAX_LIKELY_RELATIONS = (
    50  # with more distinct values, the middle of `user,item,count` is not assumed to be the relation
)
MAX_OUTLIER_FRACTION = 0.002  # if so few rows resemble the first, it is unlikely to be first by coincidence


class ColumnOrder(NamedTuple):
    """The indices of the head, relation and tail columns."""

    head: int
    relation: int | None  # None in an edge list
    tail: int

    @classmethod
    def from_columns(cls, columns: list[int]) -> ColumnOrder:
        """Build an order from `[head, relation, tail]` or `[head, tail]`."""
        return cls(*columns) if len(columns) == 3 else cls(columns[0], None, columns[1])

    @property
    def columns(self) -> list[int]:
        """The inverse of `from_columns`."""
        return [column for column in self if column is not None]


class InferredColumnOrder(NamedTuple):
    """The result of inferring a column order."""

    best: ColumnOrder
    alternatives: tuple[ColumnOrder, ...] = ()  # the other orders that are consistent with the data
    ambiguity: str = ""  # if not empty, the reason why the user must specify the columns
    truth_column: int | None = None  # a column that may label rows as true or false


class ColumnProfile:
    """Statistics of the values in each column of a table.

    Attributes:
        encoded: The columns.
        value_counts: For each column, the frequency of each dictionary entry `[V]`.
        cardinalities: For each column, the number of distinct values, including the empty string.
    """

    def __init__(self, encoded: EncodedColumns) -> None:
        self.encoded = encoded
        self.row_count = len(encoded)
        self.value_counts = {column: encoded.count_values(column) for column in encoded.codes}
        self.cardinalities = {column: int(np.count_nonzero(counts)) for column, counts in self.value_counts.items()}

    @cached_property
    def data_columns(self) -> list[int]:
        """All columns except empty ones, N-Triples' terminating `.`, and row numbers before three or more others."""
        columns = [
            column
            for column, cardinality in self.cardinalities.items()
            if cardinality > 1 or self._get_mode(column) not in ("", ".")
        ]
        return columns[1:] if len(columns) > 3 and self._is_row_number(columns[0]) else columns

    def is_numeric(self, column: int) -> bool:
        return self._matches_all(column, NUMBER)

    def is_integer(self, column: int) -> bool:
        """Return whether the column contains only unsigned integers, which may be ids."""
        return self._matches_all(column, INTEGER)

    def is_real_valued(self, column: int) -> bool:
        """Return whether the column is numeric and has a sign, fraction or exponent, which ids do not have."""
        return self.is_numeric(column) and not self.is_integer(column)

    def is_unique(self, column: int) -> bool:
        return self.cardinalities[column] == self.row_count

    def get_initial_categories(self, column: int) -> set[str]:
        """Return the Unicode categories of the values' first characters, which tell `Ada` and `Rome` from `born_in`."""
        return {unicodedata.category(value[0]) for value in self.encoded.get_distinct_values(column)}

    def count_overlap(self, column: int, other_column: int) -> int:
        """Return the number of distinct values that occur in both columns."""
        return int(np.count_nonzero((self.value_counts[column] > 0) & (self.value_counts[other_column] > 0)))

    def compute_jaccard(self, column: int, other_column: int) -> float:
        """Return the Jaccard similarity of two columns' sets of values."""
        overlap = self.count_overlap(column, other_column)
        return overlap / (self.cardinalities[column] + self.cardinalities[other_column] - overlap)

    def compute_overlap_fraction(self, column: int, other_column: int) -> float:
        """Return the fraction of a column's cells whose value occurs in the other, in the direction that has fewer."""
        counts = self.value_counts[column]
        other_counts = self.value_counts[other_column]
        return int(min(counts[other_counts > 0].sum(), other_counts[counts > 0].sum())) / self.row_count

    def _get_mode(self, column: int) -> str:
        return self.encoded.dictionary[self.value_counts[column].argmax()] if self.row_count else ""

    def _matches_all(self, column: int, pattern: re.Pattern[str]) -> bool:
        """Return whether the column has non-empty values, and all of them match `pattern`."""
        has_values = self.cardinalities[column] > (1 if self._get_mode(column) == "" else 0)
        values = filter(None, self.encoded.dictionary[self.value_counts[column] > 0])
        return has_values and all(map(pattern.fullmatch, values))

    def _is_row_number(self, column: int) -> bool:
        if not self.is_integer(column):
            return False
        increments = np.diff(self.encoded.decode_column(column).astype(float))
        return bool((increments == 1).all()) and self.cardinalities[column] >= MIN_ROWS


def infer_column_order(profile: ColumnProfile, has_count_line: bool = False) -> InferredColumnOrder:
    """Infer the head, relation and tail columns of a table that has at least two data columns.

    Args:
        profile: The table's statistics.
        has_count_line: Whether the first line gives the number of rows, as in OpenKE's `train2id.txt`.
    """
    columns = profile.data_columns
    if len(columns) == 2:
        return InferredColumnOrder(ColumnOrder.from_columns(columns))
    if len(columns) == 3:
        return _infer_from_three_columns(profile, columns, has_count_line)

    # Extra numeric columns are weights or timestamps, and can be ignored unless they label rows as true or false.
    text_columns = [column for column in columns if not profile.is_numeric(column)]
    numeric_columns = [column for column in columns if column not in text_columns]
    for column in numeric_columns:
        if set(profile.encoded.get_distinct_values(column)) in BINARY_LABEL_SETS:
            ambiguity = f"column {column + 1} contains only 1 and 0 or -1, so it may mark rows as false"
            other_columns = ColumnProfile(profile.encoded.select_columns(other for other in columns if other != column))
            return InferredColumnOrder(_suggest_order(other_columns, text_columns), (), ambiguity, column)
    if len(text_columns) == 3:
        return _infer_from_three_columns(profile, text_columns, has_count_line)
    if len(text_columns) == 2 and profile.count_overlap(*text_columns):
        return InferredColumnOrder(ColumnOrder.from_columns(text_columns))
    best = _suggest_order(profile, text_columns)
    numeric_orders = [] if text_columns else [ColumnOrder.from_columns(columns[:count]) for count in (2, 3)]
    alternatives = tuple(order for order in numeric_orders if order != best)
    return InferredColumnOrder(best, alternatives, f"the table has {len(columns)} columns")


def _suggest_order(profile: ColumnProfile, text_columns: list[int]) -> ColumnOrder:
    """Return the order to suggest for an ambiguous table of four or more columns."""
    candidates = text_columns
    if len(text_columns) < 2:
        id_columns = [column for column in profile.data_columns if not profile.is_real_valued(column)]
        candidates = list(dict.fromkeys(id_columns + profile.data_columns))[:3]
    head, tail = max(combinations(candidates, 2), key=lambda pair: (profile.count_overlap(*pair), pair == (0, 2)))
    remaining = [column for column in candidates if column not in (head, tail) and not profile.is_real_valued(column)]
    # Prefer a column that is neither constant nor unique.
    relation = min(
        remaining, key=lambda column: (profile.cardinalities[column] == 1, profile.is_unique(column)), default=None
    )
    return ColumnOrder(head, relation, tail)


def _infer_from_three_columns(profile: ColumnProfile, columns: list[int], has_count_line: bool) -> InferredColumnOrder:
    """Select the relation among three columns, by the overlap of the other two and by its cardinality."""
    left, middle, right = columns
    # By relation column. Ties are broken in this order.
    orders = {
        middle: ColumnOrder(left, middle, right),
        right: ColumnOrder(left, right, middle),
        left: ColumnOrder(middle, left, right),
    }
    default_order = orders[middle]
    if has_count_line and all(map(profile.is_integer, orders)):  # OpenKE's order is head, tail, relation
        return InferredColumnOrder(orders[right])

    relation_by_cardinality = min(orders, key=lambda column: profile.cardinalities[column])
    relation_by_overlap = _find_relation_by_overlap(profile, orders, relation_by_cardinality)
    if relation_by_overlap == middle:
        return InferredColumnOrder(default_order)
    if profile.is_numeric(right):
        inferred = _infer_with_numeric_last_column(profile, columns, relation_by_overlap, relation_by_cardinality)
        if inferred is not None:
            return inferred
    if profile.row_count < MIN_ROWS:
        return InferredColumnOrder(default_order)
    if relation_by_overlap is None:
        return _infer_without_overlap(profile, columns, orders[relation_by_cardinality])

    best = orders[relation_by_overlap]
    criteria_agree = relation_by_overlap == relation_by_cardinality
    if criteria_agree and profile.compute_overlap_fraction(best.head, best.tail) >= MIN_OVERLAP_FRACTION:
        return InferredColumnOrder(best)
    ambiguity = f"columns {best.head + 1} and {best.tail + 1} have values in common, as heads and tails do"
    if relation_by_cardinality == middle:
        return InferredColumnOrder(default_order, (best,), ambiguity)
    return InferredColumnOrder(best, (default_order,), ambiguity)


def _find_relation_by_overlap(
    profile: ColumnProfile, orders: dict[int, ColumnOrder], relation_by_cardinality: int
) -> int | None:
    """Return the relation column of the order whose head and tail clearly overlap the most, if there is one."""
    overlaps = {relation: profile.count_overlap(order.head, order.tail) for relation, order in orders.items()}
    best, second_best, _ = sorted(overlaps, key=lambda relation: -overlaps[relation])
    if overlaps[best] <= MIN_OVERLAP_RATIO * overlaps[second_best]:
        return None
    if best != relation_by_cardinality and _is_overlap_spurious(profile, orders[best], relation_by_cardinality):
        return None
    return best


def _is_overlap_spurious(profile: ColumnProfile, order: ColumnOrder, relation_by_cardinality: int) -> bool:
    """Detect an overlap that arises because relations and entities are both numbered, so that their ids coincide."""
    entity_column = order.tail if relation_by_cardinality == order.head else order.head
    max_cardinality = min(MAX_LIKELY_RELATIONS, profile.cardinalities[entity_column] / MIN_OVERLAP_RATIO)
    has_few_values = profile.cardinalities[relation_by_cardinality] <= max_cardinality
    return has_few_values and all(map(profile.is_integer, order.columns))


def _infer_without_overlap(
    profile: ColumnProfile, columns: list[int], order_by_cardinality: ColumnOrder
) -> InferredColumnOrder:
    """Infer the order of three columns of which no pair clearly overlaps the most, as in a bipartite graph."""
    left, middle, right = columns
    default_order = ColumnOrder(left, middle, right)
    if order_by_cardinality == default_order:
        return InferredColumnOrder(default_order)
    left_categories, middle_categories, right_categories = map(profile.get_initial_categories, columns)
    if left_categories == right_categories != middle_categories:
        return InferredColumnOrder(default_order)
    # In a star graph, such as two relations that lead to one hub, an entity column has slightly fewer values.
    min_cardinality = min(profile.cardinalities[column] for column in columns)
    if profile.cardinalities[middle] <= min(min_cardinality + 1, profile.row_count / MIN_ROWS):
        return InferredColumnOrder(default_order, (order_by_cardinality,))
    assert order_by_cardinality.relation is not None
    ambiguity = f"column {order_by_cardinality.relation + 1} has fewer distinct values than column {middle + 1}"
    return InferredColumnOrder(order_by_cardinality, (default_order,), ambiguity)


def _infer_with_numeric_last_column(
    profile: ColumnProfile, columns: list[int], relation_by_overlap: int | None, relation_by_cardinality: int
) -> InferredColumnOrder | None:
    """Decide whether a numeric third column contains weights or relation ids. Return None if it may well be tails."""
    left, middle, right = columns
    edge_list_order = ColumnOrder(left, None, middle)
    default_order = ColumnOrder(left, middle, right)
    has_integer_entities = profile.is_integer(left) and profile.is_integer(middle)
    is_real_valued = profile.is_real_valued(right)
    has_enough_rows = profile.row_count >= MIN_ROWS
    ambiguity = f"column {right + 1} is numeric, so it may contain weights"

    if has_integer_entities and not is_real_valued:
        if relation_by_overlap != right and not (relation_by_cardinality == right and has_enough_rows):
            return None
        relation_last_order = ColumnOrder(left, right, middle)
        if profile.compute_jaccard(left, right) > profile.compute_jaccard(left, middle):
            ambiguity = "all three columns contain integers, so any may be the relation"
            return InferredColumnOrder(default_order, (relation_last_order, edge_list_order), ambiguity)
        if "0" in profile.encoded.get_distinct_values(right):  # relation ids start at 0, but weights do not
            return InferredColumnOrder(relation_last_order, (edge_list_order, default_order), ambiguity)
        return InferredColumnOrder(edge_list_order, (relation_last_order, default_order), ambiguity)
    if relation_by_overlap == right:
        return InferredColumnOrder(edge_list_order)
    has_many_middle_values = profile.cardinalities[middle] > MAX_LIKELY_RELATIONS
    if has_enough_rows and (is_real_valued or relation_by_cardinality == right or has_many_middle_values):
        return InferredColumnOrder(edge_list_order, (default_order,), ambiguity)
    return None


def is_certain_header(first_row: list[str], body: ColumnProfile) -> bool:
    """Return whether `first_row` must be a header: it is pandas' `0,1,2`, or it has text above a numeric column.

    Args:
        first_row: One value for each column of `body`.
        body: The statistics of the rows below it.
    """
    if not body.row_count:
        return False
    columns = list(body.encoded.codes)
    names = [value for value in first_row if value]
    if names == [str(index) for index in range(len(names))] and not all(map(body.is_numeric, columns)):
        return True
    if body.row_count < MIN_ROWS - 1 or any(map(NUMBER.fullmatch, first_row)):
        return False
    for column, value in zip(columns, first_row, strict=True):
        if value and body.encoded.mask_equal(column, value).any():
            return False
    return any(map(body.is_numeric, columns))


def is_possible_header(encoded: EncodedColumns, order: ColumnOrder) -> bool:
    """Return whether the first row is an outlier, as a header with unrecognized names would be.

    A row is an outlier if its values occur in no other row, which must not be true of most rows.
    """
    if len(encoded) < MIN_ROWS or any(ID_LIKE.search(encoded.get_cell(0, column)) for column in order.columns):
        return False
    heads = encoded.codes[order.head]
    tails = encoded.codes[order.tail]
    head_counts = encoded.count_values(order.head)
    tail_counts = encoded.count_values(order.tail)
    if order.relation is None:
        degrees = head_counts + tail_counts
        is_outlier = (degrees[heads] == 1) & (degrees[tails] == 1)
    else:
        relations = encoded.codes[order.relation]
        has_unique_relation = encoded.count_values(order.relation)[relations] == 1
        if not has_unique_relation[0]:
            return False
        # Column names such as `drug` may also be entities. Then they are classes, which occur only as tails.
        is_outlier = has_unique_relation & (head_counts[heads] == 1) & (head_counts[tails] == 0)
        points_to_first_row = np.isin(tails[1:], [heads[0], tails[0]])
        incoming_relations = encoded.dictionary[np.unique(relations[1:][points_to_first_row])]
        if not all(map(CLASS_RELATION.search, incoming_relations)) and is_outlier.mean() > MAX_OUTLIER_FRACTION:
            return False
    return bool(is_outlier[0] and is_outlier[1:].mean() < 0.5)
