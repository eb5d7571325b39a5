"""Detection of a suffix that an exporter has added to every id of a column."""

import re

from targi.io.encoded_columns import EncodedColumns
from targi.io.schema.column_order import ColumnOrder

FLOAT_SUFFIX = ".0"
_INTEGRAL_FLOAT = re.compile(r"-?\d+\.0")


def find_id_suffixes(encoded: EncodedColumns, order: ColumnOrder) -> dict[int, str]:
    """Return the suffix to remove from each entity column that has one.

    It is the `.` that terminates N-Triples statements, or the `.0` of integer ids that pandas converted to floats in
    one column only.
    """
    if not len(encoded):
        return {}
    head, _, tail = order
    first_ids = {column: encoded.get_cell(0, column) for column in (head, tail)}
    terminator = ">." if first_ids[head].startswith("<") and first_ids[tail].endswith(">.") else " ."
    has_terminator = first_ids[tail].endswith(terminator)
    if has_terminator and all(label.endswith(terminator) for label in encoded.get_distinct_values(tail)):
        return {tail: terminator.removeprefix(">")}
    for column, other_column in ((head, tail), (tail, head)):
        differs = _INTEGRAL_FLOAT.fullmatch(first_ids[column]) and not _INTEGRAL_FLOAT.fullmatch(
            first_ids[other_column]
        )
        if differs and _has_float_ids(encoded, column, other_column):
            return {column: FLOAT_SUFFIX}
    return {}


def _has_float_ids(encoded: EncodedColumns, column: int, other_column: int) -> bool:
    """Return whether all of `column` has the form `2.0`, and only the integers occur in `other_column`."""
    ids = encoded.get_distinct_values(column)
    if not all(map(_INTEGRAL_FLOAT.fullmatch, ids)):
        return False
    other_ids = set(encoded.get_distinct_values(other_column))
    return other_ids.isdisjoint(ids) and any(label.removesuffix(FLOAT_SUFFIX) in other_ids for label in ids)
