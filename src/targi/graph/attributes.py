"""The optional attributes of facts (a weight, and a time or validity interval) and of entities (further columns).

Times and dates are POSIX seconds, in UTC.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

type AttributeKind = Literal["number", "date", "category"]

COLUMN_NAMES = {"weight": "weight", "start": "time", "end": "end_time"}  # in files, filters and reports, by field
MICROSECONDS_PER_SECOND = 1_000_000
SECONDS_PER_DAY = 86_400


class EntityAttribute(NamedTuple):
    """One further column of a node table."""

    kind: AttributeKind
    values: Mapping[str, float | str]  # by label, without missing values; only a category is a `str`


@dataclass(frozen=True, eq=False)
class FactAttributes:
    """The attributes of `T` triples. Each is float64 with NaN for a missing value, or `None` if the source has none.

    An instance is false if all its attributes are `None`.

    Attributes:
        weight: `[T]` a rating, strength or confidence.
        start: `[T]` a point in time, or the start of a validity interval.
        end: `[T]` the end of a validity interval.
    """

    weight: np.ndarray | None = None
    start: np.ndarray | None = None
    end: np.ndarray | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[FactAttributes], row_counts: Sequence[int]) -> FactAttributes:
        """Concatenate `parts`, which have `row_counts` rows. A part that lacks an attribute contributes NaN."""
        columns = {}
        for name in {name for part in parts for name in part.columns}:
            arrays = [
                part.columns[name] if name in part.columns else np.full(row_count, np.nan)
                for part, row_count in zip(parts, row_counts, strict=True)
            ]
            columns[name] = np.concatenate(arrays)
        return cls(**columns)

    def __bool__(self) -> bool:
        return bool(self.columns)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The attributes that are not `None`, by field name."""
        columns = {"weight": self.weight, "start": self.start, "end": self.end}
        return {name: values for name, values in columns.items() if values is not None}

    def select_rows(self, selection: np.ndarray) -> FactAttributes:
        """Return the attributes of the rows in `selection`, which is a boolean mask `[T]` or an array of indices."""
        return FactAttributes(**{name: values[selection] for name, values in self.columns.items()})

    def merge_repeated_rows(self, offsets: np.ndarray) -> FactAttributes:
        """Merge each run of rows into one, with a result that depends on neither their order nor exact duplicates.

        The result has the largest weight, the earliest start and the latest end. A row with only one bound of its
        interval is unbounded on the other side, and so is the result. A row with neither bound has no effect on it.

        Args:
            offsets: `[F]` the increasing index of the first row of each run.
        """
        columns = {}
        if self.weight is not None:
            columns["weight"] = np.fmax.reduceat(self.weight, offsets)
        bounds = [("start", self.start, self.end, np.fmin), ("end", self.end, self.start, np.fmax)]
        for name, bound, opposite_bound, select_extreme in bounds:
            if bound is None:
                continue
            columns[name] = select_extreme.reduceat(bound, offsets)
            if opposite_bound is not None:
                is_unbounded = np.isnan(bound) & ~np.isnan(opposite_bound)
                columns[name][np.logical_or.reduceat(is_unbounded, offsets)] = np.nan
        return FactAttributes(**columns)

    def to_table(self) -> dict[str, tuple[AttributeKind, np.ndarray]]:
        """Return the kind and values of each attribute that is not `None`, by the name that users know it by."""
        return {
            COLUMN_NAMES[name]: ("number" if name == "weight" else "date", values)
            for name, values in self.columns.items()
        }

    def to_bytes(self) -> bytes:
        """Return a canonical encoding to hash. It omits an attribute whose values are all missing."""
        # Adding 0.0 turns -0.0 into 0.0, and `np.where` gives every NaN the same bits.
        return b"".join(
            name.encode() + np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes()
            for name, values in self.columns.items()
            if not np.isnan(values).all()
        )


class AttributedTriples(NamedTuple):
    """The table in which a graph looks up its facts' attributes.

    Graphs with the same indices share one table, so a hold-out split copies nothing, and a fact that is removed and
    added again regains its attributes.
    """

    triples: np.ndarray  # [A, 3] sorted and distinct, with A > 0
    attributes: FactAttributes  # aligned with `triples`


def format_values(values: np.ndarray, kind: AttributeKind) -> list[str]:
    """Format float64 `values` `[T]`: numbers exactly, dates in ISO 8601 to the microsecond, and NaN as `""`."""
    is_present = ~np.isnan(values)
    present_values = values[is_present]
    cells = np.full(len(values), "", object)
    if kind == "date":
        cells[is_present] = _format_dates(present_values)
    else:
        cells[is_present] = [repr(value).removesuffix(".0") for value in present_values.tolist()]
    return list(cells)


def _format_dates(times: np.ndarray) -> list[str]:
    """Format POSIX `times` `[T]` in the coarsest of days, seconds and microseconds that represents them all."""
    if (times % 1).any():
        dates = np.round(times * MICROSECONDS_PER_SECOND).astype("datetime64[us]")
    elif (times % SECONDS_PER_DAY).any():
        dates = times.astype("datetime64[s]")
    else:
        dates = (times // SECONDS_PER_DAY).astype("datetime64[D]")
    cells: list[str] = np.datetime_as_string(dates, timezone="UTC").tolist()
    return cells
