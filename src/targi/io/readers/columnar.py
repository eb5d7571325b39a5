"""Readers for tables with typed columns: Parquet files and pandas DataFrames."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import compute

from targi.errors import TargiError
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.table import DATA_FRAME_FORMAT, DEFAULT_RELATION, ColumnBatch, InputTable, TableSelection, to_string_array

if TYPE_CHECKING:
    import pandas as pd
    from pyarrow.parquet import ParquetFile

ROWS_PER_BATCH = 1 << 16  # bounds the memory of decoded strings
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_INDEX_PREFIX = "__index_level_"
_UUID_STORAGE_TYPE = pa.binary(16)
_MAX_EXACT_INTEGER = 2**53  # of a 64-bit float
# Regular expressions and their replacements, which give Arrow's text the form that `to_label` gives Python's values.
_DECIMAL_REPLACEMENTS = {r"^(-?\d+)\.0*$|^(-?\d+\.\d*[1-9])0+$|^(0)E[-+]\d+$": r"\1\2\3"}
_TIME_REPLACEMENTS = {r"\.0+(\D|$)": r"\1"}
_TIMESTAMP_REPLACEMENTS = {
    " ": "T",
    **_TIME_REPLACEMENTS,
    "Z$": "+0000",
    r"([-+]\d\d)(\d\d)$": r"\1:\2",
    r"T00:00:00(\+00:00)?$": "",
}


class ParquetTable(InputTable):
    """A Parquet file. Hive-style partition directories in its path, such as `relation=knows/`, are columns too."""

    column_names: list[str]

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.name, file.stem, "Parquet")
        self._file = file
        with self._open_file() as parquet_file:
            self.check_row_limits(parquet_file.metadata.num_rows)
            schema_names = parquet_file.schema_arrow.names
        self._stored_names = [name for name in schema_names if not name.startswith(_PANDAS_INDEX_PREFIX)]
        self._partition_values: dict[str, str] = {}
        for directory in file.path.parent.parts:
            name, equals_sign, value = directory.partition("=")
            if equals_sign and name not in self._stored_names:
                self._partition_values[name] = unquote(value).replace(_HIVE_NULL, "")
        self.column_names = [*self._stored_names, *self._partition_values]

    def read_batches(self, selection: TableSelection) -> Iterator[ColumnBatch]:
        names = [self.column_names[column] for column in selection.columns]
        stored_names = [name for name in names if name in self._stored_names]
        line_number = 1
        with self._open_file() as parquet_file:
            for batch in parquet_file.iter_batches(ROWS_PER_BATCH, columns=stored_names):
                columns = [self._read_column(batch, name, selection.contains_ids) for name in names]
                yield ColumnBatch(np.arange(line_number, line_number + len(batch), dtype=np.int32), columns)
                line_number += len(batch)

    def read_frame(self) -> pd.DataFrame:
        """Return all of `column_names` with their own types."""
        import pandas as pd

        with self._open_file() as parquet_file:
            table = parquet_file.read(self._stored_names)
        frame: pd.DataFrame = table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
        return frame.assign(**self._partition_values)

    def _read_column(self, batch: pa.RecordBatch, name: str, contains_ids: bool) -> pa.Array:
        if name in self._partition_values:
            return pa.repeat(self._partition_values[name], len(batch))
        return cast_to_labels(batch[name], f"{self.name}, column {name}", contains_ids)

    @contextmanager
    def _open_file(self) -> Iterator[ParquetFile]:
        from pyarrow import parquet

        with self._file.open() as stream:
            try:
                yield parquet.ParquetFile(stream)
            except pa.ArrowException as error:
                raise TargiError(f"cannot read {self.name} as Parquet: {error}") from error


def open_parquet(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Open a Parquet file."""
    return [ParquetTable(file)]


class DataFrameTable(InputTable):
    """A pandas DataFrame. Its index is ignored."""

    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__("the DataFrame", DEFAULT_RELATION, DATA_FRAME_FORMAT)
        self.check_row_limits(len(frame))
        self._frame = frame
        self.column_names = [str(name) for name in frame.columns]

    def read_batches(self, selection: TableSelection) -> Iterator[ColumnBatch]:
        columns = [self._read_column(column, selection.contains_ids) for column in selection.columns]
        yield ColumnBatch(np.arange(1, len(self._frame) + 1, dtype=np.int32), columns)

    def _read_column(self, column: int, contains_ids: bool) -> pa.Array:
        series = self._frame.iloc[:, column]
        if series.dtype.name.startswith("period"):  # Arrow would give their ordinals
            series = series.astype("string")
        may_mix_types = series.dtype == object
        values = to_string_array(series.where(series.notna(), None)) if may_mix_types else pa.array(series)
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        return cast_to_labels(values, f"{self.name}, column {series.name}", contains_ids)


def cast_to_labels(values: pa.Array, location: str, contains_ids: bool = True) -> pa.Array:
    """Cast an Arrow array of any type to strings, with the empty string for nulls.

    A number has no trailing zeros, and a date or a timestamp is in ISO 8601.

    Args:
        values: The column.
        location: The table and column, for error messages.
        contains_ids: Whether floats that may have been rounded and binary values are errors. If not, the former are
            kept, and a column of the latter is empty.
    """
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if contains_ids and pa.types.is_floating(values.type):
        _check_exact_floats(values, location)
    try:
        values = _cast_to_strings(values)
    except (pa.ArrowException, UnicodeError) as error:
        if values.type == _UUID_STORAGE_TYPE:  # written without Parquet's UUID annotation
            return _format_uuids(values)
        if not contains_ids:
            return to_string_array([""] * len(values))
        raise TargiError(
            f"{location} has {values.type} values that are not UTF-8 text; store them as strings"
        ) from error
    return values.fill_null("") if values.null_count else values


def _check_exact_floats(values: pa.Array, location: str) -> None:
    """Raise `TargiError` if `values` reach the magnitude at which consecutive integers become one float."""
    exact_integer_limit = 2 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
    max_magnitude = compute.max(compute.abs(values.cast(pa.float64()))).as_py() or 0
    if max_magnitude >= exact_integer_limit:
        raise TargiError(
            f"{location} has floating-point ids as large as {max_magnitude:g}, which may have been rounded; "
            "store the ids as strings or integers"
        )


def _cast_to_strings(values: pa.Array) -> pa.Array:
    data_type = values.type
    if data_type == pa.string():
        return values
    if data_type == pa.uuid():
        return _format_uuids(values.storage)
    if pa.types.is_nested(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return to_string_array(values.to_pylist())
    if pa.types.is_boolean(data_type) or pa.types.is_duration(data_type):
        # Arrow formats these types differently from `to_label`, so convert each distinct value in Python.
        encoded = values.dictionary_encode()
        return to_string_array(encoded.dictionary.to_pylist()).take(encoded.indices)
    text = values.cast(pa.string())
    if pa.types.is_floating(data_type):
        return _format_floats(values.cast(pa.float64()), text)
    for pattern, replacement in _get_text_replacements(data_type).items():
        text = compute.replace_substring_regex(text, pattern, replacement)
    return text


def _get_text_replacements(data_type: pa.DataType) -> dict[str, str]:
    if pa.types.is_decimal(data_type):
        return _DECIMAL_REPLACEMENTS
    if pa.types.is_timestamp(data_type):
        return _TIMESTAMP_REPLACEMENTS
    return _TIME_REPLACEMENTS if pa.types.is_time(data_type) else {}


def _format_floats(values: pa.Array, text: pa.Array) -> pa.Array:
    """Return `text` with integral `values` written in full, not as `1e+10`, and with NaN as the empty string."""
    is_integral = compute.equal(compute.trunc(values), values)
    is_exact_integer = compute.and_(is_integral, compute.less(compute.abs(values), _MAX_EXACT_INTEGER))
    integers = compute.if_else(is_exact_integer, values, 0).cast(pa.int64()).cast(pa.string())
    return compute.if_else(compute.is_nan(values), "", compute.if_else(is_exact_integer, integers, text))


def _format_uuids(values: pa.Array) -> pa.Array:
    encoded = values.dictionary_encode()
    labels = to_string_array(str(uuid.UUID(bytes=value)) for value in encoded.dictionary.to_pylist())
    return labels.take(encoded.indices).fill_null("")
