"""Recognition of the columns that qualify a fact: its attributes, and the flags that negate, sign or reverse it."""

import re
from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

import numpy as np

from targi.io.encoded_columns import EncodedColumns
from targi.io.options import ReadOptions
from targi.io.schema.column_order import ColumnOrder
from targi.io.schema.header import find_column, find_requested_column
from targi.io.schema.value_types import are_years, parse_numbers, parse_times
from targi.io.table import InputTable, to_string_array

type AttributeField = Literal["weight", "time", "end_time"]

# Each list of names is in order of preference, and is compared after `normalize_column_name`.
WEIGHT_NAMES = ["weight", "rating", "score", "count"]
ATTRIBUTE_NAMES: dict[AttributeField, list[str]] = {
    "weight": [*WEIGHT_NAMES, "edgeweight", "combinedscore", "confidence", "strength", "stars", "quantity", "value"],
    "time": [
        *("starttime", "startdate", "startyear", "validfrom", "fromdate", "fromyear", "datefrom", "since", "start"),
        *("begin", "from", "time", "timestamp", "datetime", "date", "createdat", "creationdate", "created", "year"),
        *("unixtime", "ts"),
    ],
    "end_time": [
        *("endtime", "enddate", "endyear", "validto", "validuntil", "todate", "toyear", "dateto", "until", "end", "to"),
    ],
}
TRUTH_NAMES = ["label", "truth", "istrue", "groundtruth", "true", "valid", "isvalid", "correct", "iscorrect"]
SIGN_NAMES = ["sign", "polarity"]
TRUE_SPELLINGS = ("true", "t", "1", "1.0", "+1", "yes", "y")
FALSE_SPELLINGS = ("false", "f", "0", "0.0", "-1", "-1.0", "no", "n")
UNDIRECTED_TYPES = ("undirected", "mutual")  # in Gephi's `Type` column
# The suffix that each value of a sign column adds to the relation.
SIGN_SUFFIXES = {
    **dict.fromkeys(("1", "1.0", "+1", "+", "positive"), "_positive"),
    **dict.fromkeys(("-1", "-1.0", "-", "negative"), "_negative"),
    **dict.fromkeys(("0", "0.0", "neutral"), "_neutral"),
    "": "",
}
_TIME_SUFFIX = re.compile(r"(?i:[_ ](date|timestamp)|ed[_ ](at|on))$|[a-z](Date|Timestamp)$|ed(At|On)$")
_PLUS_MINUS_ONE = {"1", "-1"}
_PROPERTY_TYPE = re.compile(r":(double|short|byte|boolean|(local)?date(time)?)$", re.IGNORECASE)  # Neo4j's, Neptune's


class FlagColumns(NamedTuple):
    """The indices of the optional columns that change which facts a row states."""

    negated: int | None = None  # KGX's: true if the fact is false
    truth: int | None = None  # a classification label: false if the fact is false
    sign: int | None = None  # selects one of the relations of a signed network
    edge_type: int | None = None  # Gephi's `Type`
    undirected: int | None = None


def find_attribute_columns(
    names: Sequence[str], width: int, options: ReadOptions, used_columns: Container[int] = ()
) -> dict[AttributeField, int]:
    """Return the column of each attribute that `options` or the header `names` identifies, outside `used_columns`."""
    columns = {
        field: column
        for field, column in find_requested_attribute_columns(names, width, options).items()
        if column not in used_columns
    }
    for field, synonyms in ATTRIBUTE_NAMES.items():
        unused_names = [
            "" if column in used_columns or column in columns.values() else _PROPERTY_TYPE.sub("", name)
            for column, name in enumerate(names)
        ]
        if get_requested_column(options, field) is None and (column := find_column(unused_names, synonyms)) is not None:
            columns[field] = column
    return columns


def find_fact_attribute_columns(
    names: Sequence[str], width: int, options: ReadOptions, fact_columns: Container[int]
) -> dict[AttributeField, int]:
    """Like `find_attribute_columns`, but also take a single name such as `order_date` or `purchased_at` as the time.

    That is safe only once the head, relation and tail are known to be `fact_columns`: `located_at` can be a tail.
    """
    columns = find_attribute_columns(names, width, options, fact_columns)
    candidates = [
        column
        for column, name in enumerate(names)
        if _TIME_SUFFIX.search(name) and column not in fact_columns and column not in columns.values()
    ]
    if "time" not in columns and options.time_column is None and len(candidates) == 1:
        columns["time"] = candidates[0]
    return columns


def find_requested_attribute_columns(
    names: Sequence[str], width: int, options: ReadOptions
) -> dict[AttributeField, int]:
    """Return the column of each attribute that `options` names, if a table of `width` columns has it."""
    columns = {
        field: find_requested_column(names, width, get_requested_column(options, field)) for field in ATTRIBUTE_NAMES
    }
    return {field: column for field, column in columns.items() if column is not None}


def get_requested_column(options: ReadOptions, field: AttributeField) -> str | int | None:
    """Return the value of the option that names the column of `field`."""
    return {"weight": options.weight_column, "time": options.time_column, "end_time": options.end_time_column}[field]


def list_flag_candidates(table: InputTable, names: Sequence[str]) -> list[int]:
    """Return the columns that `find_flag_columns` needs: those with a flag's name, or whose first cells are signs."""
    synonym_lists = [["negated"], ["type"], ["undirected"], TRUTH_NAMES, SIGN_NAMES]
    columns = [column for synonyms in synonym_lists if (column := find_column(names, synonyms)) is not None]
    rows = [row.cells for row in table.preview_rows if not row.is_comment][1:]  # the first may be a header
    return columns + [column for column, cells in enumerate(zip(*rows, strict=False)) if set(cells) == _PLUS_MINUS_ONE]


def find_flag_columns(names: Sequence[str], order: ColumnOrder, encoded: EncodedColumns) -> FlagColumns:
    """Identify the flags among the columns of `encoded` that are not in `order`."""
    columns = [column for column in encoded.codes if column not in order]
    unused_names = [name if column in columns else "" for column, name in enumerate(names)]
    truth = find_column(unused_names, TRUTH_NAMES)
    if truth is not None and not contains_only(encoded, truth, (*TRUE_SPELLINGS, *FALSE_SPELLINGS)):
        truth = None
    sign = find_column(unused_names, SIGN_NAMES)
    if sign is not None and not contains_only(encoded, sign, SIGN_SUFFIXES):
        sign = None
    if sign is None and order.relation is None:
        candidates = [column for column in columns if column != truth and encoded.mask_equal(column, "-1").any()]
        sign = next((column for column in candidates if contains_only(encoded, column, _PLUS_MINUS_ONE)), None)
    edge_type = find_column(unused_names, ["type"])
    if edge_type is not None and not encoded.mask_spellings(edge_type, ("directed", *UNDIRECTED_TYPES)).any():
        edge_type = None
    return FlagColumns(
        negated=find_column(unused_names, ["negated"]),
        truth=truth,
        sign=sign,
        edge_type=edge_type,
        undirected=find_column(unused_names, ["undirected"]),
    )


def contains_only(encoded: EncodedColumns, column: int, spellings: Container[str]) -> bool:
    """Return whether `column` has non-empty values, and all of them are among the lower-case `spellings`."""
    values = encoded.get_distinct_values(column)
    return bool(values) and all(value.lower() in spellings for value in values)


def classify_time_columns(encoded: EncodedColumns, columns: Sequence[int]) -> Literal["years", "dates"] | None:
    """Return whether `columns` contain only years or only dates, apart from missing values and open bounds."""
    cells = to_string_array(value for column in columns for value in encoded.get_distinct_values(column))
    numbers = parse_numbers(cells).values
    numbers = numbers[~np.isnan(numbers)]
    if (len(numbers) and not are_years(numbers)) or parse_times(cells).parsed_fraction < 1:
        return None
    return "years" if len(numbers) else "dates"
