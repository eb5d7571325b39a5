"""Parsing of attribute cells as numbers or times, and inference of a column's notation and kind from its values."""

import contextlib
import datetime
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from targi.graph.attributes import AttributeKind
from targi.io.table import ITEM_SEPARATOR, NULL_MARKERS, take_cells, to_numpy

MISSING_SPELLINGS = {"", "-", "?", "na", "n/a", "nan", "nat", "none", *(marker.lower() for marker in NULL_MARKERS)}
OPEN_BOUND_SPELLINGS = {"present", "now", "current", "ongoing", "infinity", "-infinity", "####-##-##"}
YEAR_RANGE = (1000, 2200)  # integers that are all in this range are years
MIN_PARSED_FRACTION = 0.8  # of the non-missing cells, for a node table's column to be numeric or a date
MAX_CATEGORY_LENGTH = 200  # characters; longer values are free text
MAX_UNIQUE_CATEGORIES = 20  # a column with more values, of which none repeats, contains identifiers
_MAX_POSIX_SECONDS = 1e11  # the year 5138; larger timestamps are in milli-, micro- or nanoseconds
_COMPACT_DATE_RANGE = (1000_01_01, 2200_12_31)

_PLAIN_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_PARTIAL_DATE = re.compile(r"(?P<year>\d{4})(-(?P<month>\d\d|##))?(-##)?")  # YAGO writes `1990-##-##`
_SEPARATED_DATE = re.compile(r"(\d{1,4})([/.-])(\d{1,2})\2(\d{1,4})(?:[ T](\d.*))?")
_ZERO_PADDED_CODE = re.compile(r"0\d+")


class ParsedValues(NamedTuple):
    """A column of numbers, or of times in POSIX seconds."""

    values: np.ndarray  # [rows] float64, with NaN for a missing or invalid cell
    is_invalid: np.ndarray  # [rows]

    @property
    def parsed_fraction(self) -> float:
        """The fraction of the non-missing cells that are valid, or 0 if there are none."""
        parsed_count = int(np.count_nonzero(~np.isnan(self.values)))
        return parsed_count / max(parsed_count + int(self.is_invalid.sum()), 1)


def parse_numbers(cells: pa.Array) -> ParsedValues:
    """Parse strings as finite numbers. Commas are decimal marks, unless all of them separate groups of three digits."""
    values = _cast_plain_numbers(cells)

    def parse_texts(texts: list[str]) -> list[float]:
        has_groups = all(_GROUPED_NUMBER.fullmatch(text) for text in texts if "," in text)
        return [_parse_float(text.replace(",", "" if has_groups else ".")) for text in texts]

    return _parse_remaining_cells(cells, values, parse_texts, MISSING_SPELLINGS)


def parse_times(cells: pa.Array, contains_years: bool = False) -> ParsedValues:
    """Parse strings as times. A time without a zone is in UTC, and a year or month is its first instant.

    Args:
        cells: Dates, years, `YYYYMMDD` integers or POSIX timestamps. Other numbers, such as steps, count as seconds.
        contains_years: Whether numbers are years even outside `YEAR_RANGE`.
    """
    values = _cast_plain_numbers(cells)
    is_number = ~np.isnan(values)
    if is_number.any():
        values[is_number] = _convert_numeric_times(values[is_number], contains_years)
    else:
        values = _cast_iso_times(cells)
    return _parse_remaining_cells(cells, values, _parse_dates, MISSING_SPELLINGS | OPEN_BOUND_SPELLINGS)


def are_years(numbers: np.ndarray) -> bool:
    """Return whether all `numbers` are integers in `YEAR_RANGE`. The year 9999, a usual open bound, is allowed too."""
    is_in_range = (numbers >= YEAR_RANGE[0]) & (numbers <= YEAR_RANGE[1])
    return bool(is_in_range.any() and ((is_in_range | (numbers == datetime.MAXYEAR)) & (numbers % 1 == 0)).all())


def parse_entity_attribute(
    cells: pa.Array, kind: AttributeKind | None = None
) -> tuple[AttributeKind, ParsedValues | list[str]] | None:
    """Return the kind and the values of a node table's column, or None if it is empty or contains free text or ids.

    Args:
        cells: The column.
        kind: The kind that the header declares, if any. By default it is inferred.
    """
    if kind == "number":
        return kind, parse_numbers(cells)
    if kind == "date":
        return kind, parse_times(cells)
    texts = [text.strip().replace(ITEM_SEPARATOR, "|") for text in cells.to_pylist()]
    if kind == "category":
        return kind, texts
    texts = ["" if text in NULL_MARKERS else text for text in texts]
    distinct_texts = set(texts) - {""}
    if not distinct_texts or max(map(len, distinct_texts)) > MAX_CATEGORY_LENGTH:
        return None
    if not any(map(_ZERO_PADDED_CODE.fullmatch, distinct_texts)):
        numbers = parse_numbers(cells)
        if numbers.parsed_fraction >= MIN_PARSED_FRACTION:
            return "number", numbers
        times = parse_times(cells)
        if times.parsed_fraction >= MIN_PARSED_FRACTION:
            return "date", times
    has_repeats = len(distinct_texts) < sum(map(bool, texts))
    return ("category", texts) if has_repeats or len(distinct_texts) <= MAX_UNIQUE_CATEGORIES else None


def _find_matching_rows(cells: pa.Array, pattern: str) -> pa.Array:
    return compute.indices_nonzero(compute.match_substring_regex(cells, pattern))


def _cast_plain_numbers(cells: pa.Array) -> np.ndarray:
    """Return `[rows]` the cells that Arrow can parse as finite numbers, and NaN for the others."""
    values = np.full(len(cells), np.nan)
    try:
        values[:] = to_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        rows = _find_matching_rows(cells, _PLAIN_NUMBER)
        values[to_numpy(rows)] = to_numpy(cells.take(rows).cast(pa.float64()))
    values[np.isinf(values)] = np.nan
    return values


def _cast_iso_times(cells: pa.Array) -> np.ndarray:
    """Return `[rows]` the ISO 8601 times that Arrow can parse, and NaN for the other cells."""
    values = np.full(len(cells), np.nan)
    local_time = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?"
    for pattern, zone in ((f"{local_time}$", None), (rf"{local_time}(Z|[+-]\d\d:?\d\d)$", "UTC")):
        rows = _find_matching_rows(cells, pattern)
        if len(rows):
            with contextlib.suppress(pa.ArrowInvalid):  # one impossible date leaves these rows to `_parse_dates`
                microseconds = cells.take(rows).cast(pa.timestamp("us", zone)).cast(pa.int64())
                values[to_numpy(rows)] = to_numpy(microseconds) / 1e6
    return values


def _parse_remaining_cells(
    cells: pa.Array, values: np.ndarray, parse_texts: Callable[[list[str]], list[float]], missing_spellings: set[str]
) -> ParsedValues:
    """Fill the NaNs of `values` in place, by passing their distinct cells to `parse_texts`."""
    is_invalid = np.zeros(len(cells), bool)
    rows = np.flatnonzero(np.isnan(values))
    if len(rows):
        encoded = take_cells(cells, rows).dictionary_encode()
        texts = [text.strip() for text in encoded.dictionary.to_pylist()]
        codes = to_numpy(encoded.indices)
        is_missing = np.array([text.lower() in missing_spellings for text in texts])
        values[rows] = np.array(parse_texts(texts))[codes]
        is_invalid[rows] = np.isnan(values[rows]) & ~is_missing[codes]
    return ParsedValues(values, is_invalid)


def _parse_float(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _convert_numeric_times(numbers: np.ndarray, contains_years: bool) -> np.ndarray:
    """Convert years, `YYYYMMDD` integers or POSIX timestamps in any decimal unit to POSIX seconds."""
    magnitude = np.abs(numbers).max()
    if are_years(numbers) or (contains_years and magnitude <= datetime.MAXYEAR):
        return (numbers.astype(np.int64) - 1970).astype("datetime64[Y]").astype("datetime64[s]").astype(float)
    if _COMPACT_DATE_RANGE[0] <= numbers.min() and magnitude <= _COMPACT_DATE_RANGE[1]:
        distinct_numbers, codes = np.unique(numbers, return_inverse=True)
        dates = np.array([_parse_iso_time(f"{number:.0f}") for number in distinct_numbers])
        if not np.isnan(dates).any():
            seconds: np.ndarray = dates[codes]
            return seconds
    units_per_second = 1.0
    while magnitude / units_per_second > _MAX_POSIX_SECONDS:
        units_per_second *= 1000
    timestamps: np.ndarray = numbers / units_per_second
    return timestamps


def _parse_dates(texts: list[str]) -> list[float]:
    """Parse dates. Those that end with the year are invalid unless the column shows whether days or months lead."""
    matches = [_SEPARATED_DATE.fullmatch(text) for text in texts]
    year_last = [match for match in matches if match and len(match[4]) == 4]
    is_day_first = any(int(match[1]) > 12 or match[2] == "." for match in year_last)
    is_month_first = any(int(match[3]) > 12 for match in year_last)

    def convert_to_iso(text: str, match: re.Match[str] | None) -> str:
        if partial := _PARTIAL_DATE.fullmatch(text):
            return f"{partial['year']}-{(partial['month'] or '01').replace('##', '01')}-01"
        if match is None:
            return text
        if len(match[1]) == 4:
            year, month, day = match.group(1, 3, 4)
        elif len(match[4]) == 4 and is_day_first != is_month_first:
            year, month, day = match.group(4, 3, 1) if is_day_first else match.group(4, 1, 3)
        else:
            return ""
        time_of_day = re.sub(r"^\d:", r"0\g<0>", match[5] or "00:00").removesuffix(" UTC")
        return f"{year}-{month:0>2}-{day:0>2}T{time_of_day}"

    return [_parse_iso_time(convert_to_iso(text, match)) for text, match in zip(texts, matches, strict=True)]


def _parse_iso_time(text: str) -> float:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
