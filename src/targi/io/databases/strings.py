"""Operations on Arrow arrays of strings. They avoid Arrow's conversions from Python objects, which import pandas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from targi.io.table import to_string_array

_MAX_SLOTS_PER_KEY = 16
_MIN_NUMBER_BY_LENGTH = np.array([-1, 0, *(10**exponent for exponent in range(1, 9))], np.int32)


def to_string_scalar(text: str) -> pa.Scalar:
    """Convert `text` to an argument for a compute function."""
    return to_string_array([text])[0]


def to_index_array(indices: np.ndarray) -> pa.Array:
    """Convert NumPy integers to an Arrow array of 32-bit integers."""
    buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int32))
    return pa.Array.from_buffers(pa.int32(), len(indices), [None, buffer])


def concatenate_strings(arrays: Sequence[pa.Array]) -> pa.Array:
    """Concatenate any number of arrays, which may be dictionary-encoded, as plain strings."""
    return pa.concat_arrays([to_string_array([]), *(array.cast(pa.string()) for array in arrays)])


def join_strings(parts: Sequence[pa.Array | str], separator: str = "") -> pa.Array:
    """Join arrays and constants element by element."""
    arguments = [to_string_scalar(part) if isinstance(part, str) else part for part in [*parts, separator]]
    return compute.binary_join_element_wise(*arguments)


def mask_nonempty(values: pa.Array) -> np.ndarray:
    """Return a boolean mask `[len(values)]` of the non-empty strings."""
    return np.from_dlpack(compute.binary_length(values)) > 0


def mask_matching(values: pa.Array, pattern: str) -> np.ndarray:
    """Return a boolean mask `[len(values)]` of the strings that contain the RE2 `pattern`."""
    return np.from_dlpack(compute.match_substring_regex(values, pattern).cast(pa.uint8())) > 0


def select_strings(values: pa.Array, rows: np.ndarray) -> pa.Array:
    """Return the strings that a boolean mask or an array of indices selects."""
    return values.take(to_index_array(np.flatnonzero(rows) if rows.dtype == bool else rows))


def replace_strings(values: pa.Array, mask: np.ndarray, replacements: pa.Array) -> pa.Array:
    """Return `values` with `replacements` `[mask.sum()]` at the positions where `mask` is true."""
    indices = np.arange(len(values))
    indices[mask] = len(values) + np.arange(len(replacements))
    return select_strings(pa.concat_arrays([values, replacements]), indices)


def find_distinct_values(values: pa.Array) -> pa.Array:
    """Return the distinct non-empty strings."""
    distinct = compute.unique(values)
    return select_strings(distinct, mask_nonempty(distinct))


def find_first_indices(values: pa.Array, keys: pa.Array) -> np.ndarray:
    """Return the index of the first occurrence in `keys` of each of `values`, or -1, `[len(values)]`."""
    indices = compute.index_in(values, value_set=keys)
    return np.from_dlpack(compute.coalesce(indices, to_index_array(np.array([-1]))[0])).copy()


def match_keys(values: pa.Array, keys: pa.Array) -> np.ndarray:
    """Return the index in `keys` that each foreign key value refers to, or -1, `[len(values)]`.

    A value with no equal key matches one that differs in letter case, as under a case-insensitive collation, or in a
    final `.0`, which pandas adds to a column of integers that has missing values.
    """
    is_present = mask_nonempty(values)
    indices = _match_serial_keys(values, keys)
    if indices is None:
        indices = np.where(is_present, find_first_indices(values, keys), -1)
    is_unmatched = is_present & (indices < 0)
    if is_unmatched.any():
        unmatched = select_strings(values, is_unmatched)
        indices[is_unmatched] = find_first_indices(_fold_keys(unmatched), _fold_keys(keys))
    return indices


def strip_zero_fractions(values: pa.Array) -> pa.Array:
    """Convert `2.0` to `2`."""
    return compute.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1")


def _match_serial_keys(values: pa.Array, keys: pa.Array) -> np.ndarray | None:
    """Match small integers through a direct-address table, which is much faster than hashing. None for other keys."""
    key_numbers = _parse_digits(keys)
    if key_numbers is None or key_numbers.max(initial=0) > _MAX_SLOTS_PER_KEY * len(keys):
        return None
    numbers = _parse_digits(values)
    if numbers is None:
        return None
    slots = np.full(key_numbers.max(initial=0) + 2, -1, np.int32)
    slots[key_numbers[::-1]] = np.arange(len(keys))[::-1]
    slots[-1] = -1  # for empty values, and those above the largest key
    indices: np.ndarray = slots[np.minimum(numbers, len(slots) - 1)]
    return indices


def _parse_digits(values: pa.Array) -> np.ndarray | None:
    """Return the integers, with -1 for an empty string, or None unless all are digits with no leading zero."""
    lengths: np.ndarray = np.from_dlpack(compute.binary_length(values))
    is_present = lengths > 0
    present = values if is_present.all() else select_strings(values, is_present)
    if (
        lengths.max(initial=0) >= len(_MIN_NUMBER_BY_LENGTH)
        or not compute.all(compute.ascii_is_decimal(present)).as_py()
    ):
        return None
    numbers = np.full(len(values), -1, np.int32)
    numbers[is_present] = np.from_dlpack(present.cast(pa.int32()))
    return numbers if (numbers >= _MIN_NUMBER_BY_LENGTH[lengths]).all() else None


def _fold_keys(values: pa.Array) -> pa.Array:
    return compute.utf8_lower(strip_zero_fractions(values))
