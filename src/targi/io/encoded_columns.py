"""Dictionary encoding of a table's columns. They use one dictionary, so that each distinct string is processed once."""

from array import array
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import cycle

import numpy as np
import pyarrow as pa
from pyarrow import compute

from targi.files import unescape_spreadsheet_cell
from targi.graph.labels import normalize_label
from targi.io.table import MEMORY_POOL, InputTable, TableSelection, to_numpy, to_string_array

MIN_VALUES_PER_MERGE = 150_000  # a few megabytes of text; each merge hashes the entire dictionary again
# Matches every string that normalization or unescaping could change, so that only those are processed in Python.
MAY_NEED_NORMALIZATION = r"^[\x00- ']|[\x00- ]$|[^\x00-\x7f]"


@dataclass(frozen=True)
class EncodedColumns:
    """Columns of a table, as integer codes into one dictionary.

    Attributes:
        dictionary: The distinct normalized strings `[V]`. They are sorted, so the empty string, if any, has code 0.
        codes: For each column's index in the table, its codes `[rows]`.
        line_numbers: Each row's line in the file `[rows]`.
        attributes: The parsed values `[rows]` of each attribute of the facts.
    """

    dictionary: np.ndarray
    codes: dict[int, np.ndarray]
    line_numbers: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def select_rows(self, rows: np.ndarray | slice) -> EncodedColumns:
        """Return the rows that a boolean mask, an array of indices or a slice selects."""
        codes = {column: column_codes[rows] for column, column_codes in self.codes.items()}
        attributes = {name: values[rows] for name, values in self.attributes.items()}
        return EncodedColumns(self.dictionary, codes, self.line_numbers[rows], attributes)

    def select_columns(self, columns: Iterable[int]) -> EncodedColumns:
        """Return only `columns`."""
        return replace(self, codes={column: self.codes[column] for column in columns})

    def drop_rows(self, mask: np.ndarray) -> EncodedColumns:
        """Return the rows where `mask` is false."""
        return self.select_rows(~mask) if mask.any() else self

    def get_cell(self, row: int, column: int) -> str:
        """Return one decoded value."""
        value: str = self.dictionary[self.codes[column][row]]
        return value

    def get_row(self, row: int) -> list[str]:
        """Return one row's decoded values, in the order of `codes`."""
        return [self.dictionary[column_codes[row]] for column_codes in self.codes.values()]

    def decode_column(self, column: int) -> np.ndarray:
        """Return the strings of `column`, `[rows]`."""
        values: np.ndarray = self.dictionary[self.codes[column]]
        return values

    def count_values(self, column: int) -> np.ndarray:
        """Return how often each dictionary entry occurs in `column`, `[V]`."""
        return np.bincount(self.codes[column], minlength=len(self.dictionary))

    def get_distinct_values(self, column: int) -> list[str]:
        """Return the distinct non-empty strings of `column`."""
        return [value for value in self.dictionary[self.count_values(column) > 0] if value]

    def mask_equal(self, column: int, value: str) -> np.ndarray:
        """Return a boolean mask `[rows]` of the rows in which `column` equals `value`."""
        code = int(self.dictionary.searchsorted(value))
        if code == len(self.dictionary) or self.dictionary[code] != value:
            return np.zeros(len(self), bool)
        mask: np.ndarray = self.codes[column] == code
        return mask

    def mask_spellings(self, column: int | None, spellings: Iterable[str]) -> np.ndarray:
        """Return a boolean mask `[rows]` of the rows in which `column`, if any, is one of `spellings` in any case."""
        if column is None:
            return np.zeros(len(self), bool)
        lower_case_spellings = set(spellings)
        codes = np.flatnonzero(self.count_values(column))
        return np.isin(
            self.codes[column], [code for code in codes if self.dictionary[code].lower() in lower_case_spellings]
        )

    def mask_empty(self, column: int) -> np.ndarray:
        """Return a boolean mask `[rows]` of the rows in which `column` is empty."""
        return self.mask_equal(column, "")

    def replace_values(self, column: int, replacements: dict[str, str]) -> EncodedColumns:
        """Return a copy in which `replacements` are applied to `column` only."""
        replaced = np.array([replacements.get(value, value) for value in self.dictionary], object)
        dictionary, new_codes = np.unique(np.concatenate([self.dictionary, replaced]), return_inverse=True)
        unchanged_codes, replaced_codes = np.split(new_codes.astype(np.int32), 2)
        codes = {
            index: (replaced_codes if index == column else unchanged_codes)[old_codes]
            for index, old_codes in self.codes.items()
        }
        return replace(self, dictionary=dictionary, codes=codes)


class DictionaryEncoder:
    """Merges batches of dictionary-encoded columns into one dictionary, in order of first occurrence."""

    def __init__(self, column_count: int) -> None:
        self.dictionary = to_string_array([])
        # These grow in place; a small array for each batch would fragment the heap.
        self.codes = [array("i") for _ in range(column_count)]

    def add_columns(self, columns: list[pa.DictionaryArray]) -> None:
        """Append the columns of one or more batches, listed batch by batch.

        Each call hashes the existing dictionary again, so pass many batches at once.
        """
        values = pa.chunked_array([self.dictionary, *(column.dictionary for column in columns)])
        chunks = compute.dictionary_encode(values, memory_pool=MEMORY_POOL).chunks
        for column, chunk, column_codes in zip(columns, chunks[-len(columns) :], cycle(self.codes)):
            merged_codes = to_numpy(chunk.indices)
            column_codes.frombytes(merged_codes[to_numpy(column.indices)].tobytes())
        self.dictionary = chunks[-1].dictionary


def read_columns(table: InputTable, selection: TableSelection) -> EncodedColumns:
    """Read and normalize the selected columns.

    In delimited files and worksheets, which declare no column names, spreadsheet escapes are also removed, and rows
    that are blank in all the selected columns are dropped.
    """
    encoder, line_numbers = _encode_batches(table, selection)
    if not line_numbers:
        no_codes = {column: np.empty(0, np.int32) for column in selection.columns}
        return EncodedColumns(np.empty(0, object), no_codes, np.empty(0, np.int32))
    is_spreadsheet = table.column_names is None
    dictionary, new_codes = _normalize_dictionary(encoder.dictionary, unescape=is_spreadsheet)
    codes = {column: new_codes[old_codes] for column, old_codes in zip(selection.columns, encoder.codes, strict=True)}
    del encoder  # lowers peak memory
    MEMORY_POOL.release_unused()
    encoded = EncodedColumns(dictionary, codes, np.asarray(line_numbers))
    if not is_spreadsheet:
        return encoded
    return encoded.drop_rows(np.logical_and.reduce([encoded.mask_empty(column) for column in codes]))


def _encode_batches(table: InputTable, selection: TableSelection) -> tuple[DictionaryEncoder, array[int]]:
    """Return the encoded rows and their line numbers. A worker thread merges batches while the next are parsed."""
    encoder = DictionaryEncoder(len(selection.columns))
    line_numbers = array("i")
    pending_columns: list[pa.DictionaryArray] = []
    with ThreadPoolExecutor(1) as executor:
        merge = executor.submit(lambda: None)
        for batch in table.read_batches(selection):
            if len(batch.line_numbers):
                line_numbers.frombytes(batch.line_numbers.tobytes())
                for column in batch.columns:
                    pending_columns.append(compute.dictionary_encode(column, memory_pool=MEMORY_POOL))
            pending_value_count = sum(len(column.dictionary) for column in pending_columns)
            if pending_value_count > max(MIN_VALUES_PER_MERGE, len(encoder.dictionary)):
                merge.result()
                merge = executor.submit(encoder.add_columns, pending_columns)
                pending_columns = []
        merge.result()
        if pending_columns:
            executor.submit(encoder.add_columns, pending_columns).result()
    return encoder, line_numbers


def _normalize_dictionary(dictionary: pa.Array, unescape: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted, distinct, normalized strings, and the new code of each entry of `dictionary`."""
    order = compute.sort_indices(dictionary, memory_pool=MEMORY_POOL)
    dictionary = compute.take(dictionary, order, memory_pool=MEMORY_POOL)
    values = np.array(dictionary.to_pylist(), object)
    new_codes = np.argsort(to_numpy(order)).astype(np.int32)

    may_change = compute.match_substring_regex(dictionary, MAY_NEED_NORMALIZATION)
    candidate_indices = to_numpy(compute.indices_nonzero(may_change))
    normalized = [normalize_label(value) for value in values[candidate_indices]]
    if unescape:
        normalized = [unescape_spreadsheet_cell(value) for value in normalized]
    if normalized == values[candidate_indices].tolist():
        return values, new_codes
    values[candidate_indices] = normalized
    values, merged_codes = np.unique(values, return_inverse=True)
    return values, merged_codes.astype(np.int32)[new_codes]
