"""The `where` option: a conjunction of comparisons on the attributes of facts, or of their heads and tails."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from targi.errors import TargiError, join_truncated
from targi.graph.nodes import NodeTable
from targi.io.schema.extra_columns import AttributeField
from targi.io.schema.header import normalize_column_name
from targi.io.schema.layout import TableLayout
from targi.io.schema.value_types import parse_numbers, parse_times
from targi.io.table import to_string_array
from targi.io.triples import ParsedTriples

_CONDITION = re.compile(
    r"""\s*(?P<field>[^<>=!]+?)\s*(?P<operator>[<>!=]=|[<>=])\s*(?P<value>"[^"]*"|'[^']*'|[^<>=!"'\s][^<>=!]*?)"""
    r"\s*(?:\sand\s(?=.*\S)|$)",
    re.IGNORECASE,
)
_CALENDAR_PERIOD = re.compile(r"\d{4}(-\d\d){0,2}")
_MAX_TIME_STEP = 1e7  # times that are all below this are step numbers, and not dates in early 1970
_ENTITY_POSITIONS = {"head": 0, "tail": 2}


class Condition(NamedTuple):
    """One comparison, such as `weight >= 4`."""

    field: str
    operator: str
    value: str


def parse_conditions(where: str) -> list[Condition]:
    """Parse comparisons that are joined by `and`.

    Raises:
        TargiError: If `where` has another form.
    """
    conditions: list[Condition] = []
    offset = 0
    while offset < len(where) or not conditions:
        match = _CONDITION.match(where, offset)
        if match is None:
            raise TargiError(
                f"where must be comparisons joined by 'and', such as 'weight >= 4 and time < 2020-06', not {where!r}"
            )
        operator = "=" if match["operator"] == "==" else match["operator"]
        conditions.append(Condition(match["field"], operator, match["value"].strip("\"'")))
        offset = match.end()
    return conditions


def filter_triples(
    parsed: ParsedTriples, where: str, layouts: Sequence[TableLayout], nodes: NodeTable, requires_fields: bool
) -> ParsedTriples:
    """Return the triples that satisfy `where`.

    A comparison with a missing value is false, except that a missing `end_time` is later than any time. It does not
    apply to a relation in which no triple has the attribute.

    Args:
        parsed: The triples.
        where: The conditions.
        layouts: The layouts whose headers may name the facts' attributes.
        nodes: The node table, for fields such as `head.age`.
        requires_fields: Whether a field that the input lacks is an error. Otherwise its condition is ignored.
    """
    fields_by_name = _list_field_names(layouts)
    relations = parsed.triples[:, 1]
    is_selected = np.ones(len(relations), bool)
    for condition in parse_conditions(where):
        field = fields_by_name.get(normalize_column_name(condition.field))
        masks = _test_fact_attribute(parsed, field, condition) if field else _test_entities(parsed, nodes, condition)
        if masks is not None:
            is_satisfied, has_value = masks
            applies = np.bincount(relations[has_value], minlength=len(parsed.relations)) > 0
            is_selected &= is_satisfied | ~applies[relations]
        elif requires_fields:
            entity_fields = [f"{position}.{name}" for name in nodes.attributes for position in _ENTITY_POSITIONS]
            available = join_truncated([*dict.fromkeys(fields_by_name.values()), *entity_fields], 12) or "none"
            raise TargiError(f"where={where!r} needs the attribute {condition.field!r}, but the input has {available}")
    return parsed.select_triples(is_selected)


def _list_field_names(layouts: Sequence[TableLayout]) -> Mapping[str, AttributeField]:
    """Return the facts' attributes by their normalized names, both standard and as in the headers."""
    fields_by_name = {}
    for layout in layouts:
        for field, column in layout.attribute_columns.items():
            for name in (layout.header[column] if layout.header else field, field):
                fields_by_name[normalize_column_name(name)] = field
    return fields_by_name


def _test_fact_attribute(
    parsed: ParsedTriples, field: AttributeField, condition: Condition
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return masks `[T]` of the triples that satisfy `condition` and that have a value, or None if none can."""
    attributes = parsed.attributes
    values = {"weight": attributes.weight, "time": attributes.start, "end_time": attributes.end}[field]
    if values is None:
        return None
    has_value = ~np.isnan(values)
    if field == "end_time":
        values = np.where(has_value, values, np.inf)
    return _compare_values(values, condition, is_time=field != "weight"), has_value


def _test_entities(
    parsed: ParsedTriples, nodes: NodeTable, condition: Condition
) -> tuple[np.ndarray, np.ndarray] | None:
    """Like `_test_fact_attribute`, for a field such as `head.age`. A category with several values matches each."""
    position, _, name = condition.field.partition(".")
    attribute = next((value for key, value in nodes.attributes.items() if key.casefold() == name.casefold()), None)
    if attribute is None or position not in _ENTITY_POSITIONS:
        return None
    has_value = np.array([label in attribute.values for label in parsed.entities], bool)
    if attribute.kind != "category":
        values = np.array([attribute.values.get(label, np.nan) for label in parsed.entities], float)
        is_satisfied = _compare_values(values, condition, is_time=attribute.kind == "date")
    elif condition.operator in ("=", "!="):
        cells = [str(attribute.values.get(label, "")).casefold() for label in parsed.entities]
        is_equal = np.array([condition.value.casefold() in (cell, *cell.split("|")) for cell in cells], bool)
        is_satisfied = has_value & (is_equal == (condition.operator == "="))
    else:
        raise TargiError(f"where: {condition.field} is categorical, so it allows = and !=, not {condition.operator}")
    entities = parsed.triples[:, _ENTITY_POSITIONS[position]]
    return is_satisfied[entities], has_value[entities]


def _compare_values(values: np.ndarray, condition: Condition, is_time: bool) -> np.ndarray:
    """Return a mask of the `values` that satisfy `condition`. A year, month or day stands for that whole period."""
    text = condition.value
    has_dates = is_time and (not text.isdecimal() or (np.abs(values[np.isfinite(values)]) > _MAX_TIME_STEP).any())
    start = (parse_times if has_dates else parse_numbers)(to_string_array([text])).values[0]
    if np.isnan(start):
        expected = "a date such as 2020-01-31" if is_time else "a number"
        raise TargiError(f"where: {condition.field} must be compared with {expected}, not {text!r}")
    stop = np.nextafter(start, np.inf)
    if has_dates and _CALENDAR_PERIOD.fullmatch(text):
        period = np.array([text], "datetime64")
        start, stop = np.concatenate([period, period + 1]).astype("datetime64[s]").astype(float)
    masks: dict[str, np.ndarray] = {
        "<": values < start,
        "<=": values < stop,
        ">": values >= stop,
        ">=": values >= start,
        "=": (values >= start) & (values < stop),
        "!=": (values < start) | (values >= stop),
    }
    return masks[condition.operator]
