"""Writing of result tables as CSV, TSV, Parquet, JSON Lines or RDF, to a file or to standard output."""

import csv
import glob
import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from targi.errors import TargiError
from targi.files import (
    check_replaceable,
    escape_spreadsheet_cell,
    unescape_spreadsheet_cell,
    write_atomically,
    write_to_fallback_path,
)
from targi.io.formats import READERS_BY_EXTENSION
from targi.io.input_files import is_partitioned_table
from targi.io.lists import DECISION_COLUMN_NAMES
from targi.io.rdf_results import read_rdf_column_names, write_rdf_results
from targi.io.schema.header import find_column


class ResultSchema(NamedTuple):
    """The columns of one type of result table."""

    required: set[str]
    optional: set[str]


STANDARD_OUTPUT = Path("-")
SEPARATORS_BY_EXTENSION = {".csv": ",", ".tsv": "\t"}
RDF_EXTENSIONS = (".ttl", ".nt")
OUTPUT_EXTENSIONS = (*SEPARATORS_BY_EXTENSION, ".parquet", ".jsonl", *RDF_EXTENSIONS)
NESTED_COLUMNS = ["reason", "suggested_fact"]  # structured values, which delimited text and RDF omit
RESULT_SCHEMAS = (
    ResultSchema(  # predictions, scores and audits
        {"head", "relation", "tail", "score", "probability"},
        {"query", "rank", "head_name", "tail_name", "known", "problem", "suggestion", "why", "error", *NESTED_COLUMNS},
    ),
    ResultSchema({"relation", "rule", "support", "cases", "confidence", "sampled"}, set()),  # `targi rules`
    ResultSchema({"relation", "asked_for", "facts", "queries", "hits_at_1", "hits_at_10", "mrr"}, set()),  # `trust`
)


def check_output_path(path: Path, *inputs: str | Path | None, input_columns: Collection[str] = ()) -> None:
    """Raise `TargiError` if results cannot be written to `path`. Call it before computing them.

    Unless it is `STANDARD_OUTPUT`, `path` must have a supported extension, must not be or become a part of one of
    `inputs`, and may replace only an earlier result file. That may also have the `input_columns`, which the results
    copy from an input, other than a column of decisions.
    """
    if path == STANDARD_OUTPUT:
        return
    if path.suffix.lower() not in OUTPUT_EXTENSIONS:
        raise TargiError(f"--out must be - or end in one of {', '.join(OUTPUT_EXTENSIONS)}, not {str(path)!r}")
    check_outside_inputs(path, *inputs)
    _check_is_result_file(path, input_columns)


def check_outside_inputs(path: Path, *inputs: str | Path | None) -> None:
    """Raise `TargiError` if `path` is one of `inputs`, is in a directory among them, or matches a glob among them."""
    for source in filter(None, inputs):
        input_path = Path(source).expanduser()
        if input_path.exists() and path.exists() and path.samefile(input_path):
            raise TargiError(f"{path} is one of the inputs; choose another output path")
        locations = (path.resolve(), path.parent.resolve() / path.name)  # they differ for a symbolic link
        if any(_is_within_source(location, input_path) for location in locations):
            raise TargiError(
                f"{path} is within the input {source}, so the next run would read it as input; "
                "choose another output path"
            )


def to_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `frame` as dicts of JSON-serializable values, with None for missing values."""
    columns = [frame[name].astype(object).where(frame[name].notna(), None).tolist() for name in frame]
    return [dict(zip(map(str, frame), row, strict=True)) for row in zip(*columns, strict=True)]


def write_frame(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` atomically, in the format that the extension of `path` selects, or as CSV to `STANDARD_OUTPUT`.

    Raises:
        TargiError: If `path` cannot be written, or is no longer a result file. The message names the path to which
            `frame` was written instead.
    """
    if path == STANDARD_OUTPUT:
        sys.stdout.flush()
        sys.stdout.buffer.write(_format_delimited(frame, ",").encode())
        sys.stdout.buffer.flush()
        return
    try:
        _replace_result_file(frame, path)
    except TargiError as error:
        fallback_path = write_to_fallback_path(path, "recovered", lambda target: _replace_result_file(frame, target))
        raise TargiError(f"{error}. The results were written to {fallback_path} instead") from error


def _is_within_source(path: Path, source: Path) -> bool:
    """Return whether the absolute `path`, which need not exist, is in the directory or matches the glob `source`."""
    if source.exists():
        return path.is_relative_to(source.resolve())
    base_directory = next((parent for parent in source.parents if not glob.has_magic(str(parent))), Path())
    if not path.is_relative_to(base_directory.resolve()):
        return False
    relative_path = path.relative_to(base_directory.resolve())
    tables = [parent for parent in relative_path.parents if is_partitioned_table(parent, READERS_BY_EXTENSION)]
    pattern = glob.translate(str(source.relative_to(base_directory)), recursive=True)
    return glob.has_magic(str(source)) and any(re.match(pattern, str(match)) for match in (relative_path, *tables))


def _check_is_result_file(path: Path, input_columns: Collection[str]) -> None:
    copied_columns = {name for name in input_columns if find_column([name], DECISION_COLUMN_NAMES) is None}
    description = "a file of results with only the columns that targi writes"
    check_replaceable(path, description, lambda file: _is_result_file(file, copied_columns))


def _is_result_file(path: Path, copied_columns: set[str]) -> bool:
    """Return whether the file matches one of `RESULT_SCHEMAS`. A file to which the user added a column does not."""
    try:
        columns = _read_column_names(path)
    except ValueError, TypeError, SyntaxError, StopIteration, csv.Error:
        return False
    return any(
        schema.required <= columns <= schema.required | schema.optional | copied_columns for schema in RESULT_SCHEMAS
    )


def _check_copied_cells(path: Path, new_path: Path, columns: list[str]) -> None:
    """Raise `TargiError` if the results in `new_path` would lose a value that `path` has for the same triple.

    Only the `columns` that were copied from an input are compared, since the user may have filled them in.
    """
    extension = path.suffix.lower()
    copied_columns = set(columns).difference(*(schema.required | schema.optional for schema in RESULT_SCHEMAS))
    if not copied_columns or extension in RDF_EXTENSIONS or not path.is_file() or not path.stat().st_size:
        return

    def iterate_cells(file: Path) -> Iterator[tuple[str, str, str]]:
        for record in _read_records(file, extension):
            triple = repr([record.get(name) for name in ("head", "relation", "tail")])
            yield from ((triple, name, _format_cell(record.get(name))) for name in copied_columns)

    new_cells = set(iterate_cells(new_path))
    new_triples = {triple for triple, _, _ in new_cells}
    for triple, name, value in iterate_cells(path):
        if value and triple in new_triples and (triple, name, value) not in new_cells:
            raise TargiError(f"{path} has values in column {name!r} that the input does not, so it is not replaced")


def _format_cell(value: object) -> str:
    return "" if value is None else str(value)


def _read_records(path: Path, extension: str) -> Iterator[Mapping[str, object]]:
    if extension == ".parquet":
        from pyarrow import parquet

        yield from parquet.read_table(path).to_pylist()
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        if extension == ".jsonl":
            yield from (json.loads(line) for line in file if line.strip())
        else:
            rows = csv.reader(file, delimiter=SEPARATORS_BY_EXTENSION[extension])
            header = list(map(unescape_spreadsheet_cell, next(rows)))
            yield dict.fromkeys(header)  # so that a file with no rows has columns too
            yield from (dict(zip([*header, ""], row, strict=False)) for row in rows)


def _read_column_names(path: Path) -> set[str]:
    """Return the columns that occur in any row. A column without a header has an empty name."""
    extension = path.suffix.lower()
    if extension == ".parquet":
        from pyarrow import parquet

        return set(parquet.read_schema(path).names)
    if extension in RDF_EXTENSIONS:
        return read_rdf_column_names(path)
    return {name for record in _read_records(path, extension) for name in record}


def _replace_result_file(frame: pd.DataFrame, path: Path) -> None:
    extension = path.suffix.lower()
    with write_atomically(path) as temporary_path:
        if extension == ".parquet":
            frame.to_parquet(temporary_path, index=False)
        elif extension == ".jsonl":
            _write_json_lines(frame, temporary_path)
        elif extension in RDF_EXTENSIONS:
            records = to_records(frame.drop(columns=NESTED_COLUMNS, errors="ignore"))
            write_rdf_results(records, temporary_path, extension)
        else:
            text = _format_delimited(frame, SEPARATORS_BY_EXTENSION[extension])
            # Excel needs a byte order mark to detect UTF-8.
            temporary_path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))
        # The user may have edited the file while the results were computed.
        columns = list(map(str, frame))
        _check_is_result_file(path, columns)
        _check_copied_cells(path, temporary_path, columns)


def _write_json_lines(frame: pd.DataFrame, path: Path) -> None:
    """Write with `json`, because `DataFrame.to_json` rounds a probability of 3e-11 to 0."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in to_records(frame))


def _format_delimited(frame: pd.DataFrame, separator: str) -> str:
    """Return `frame` as delimited text, with formulas escaped."""
    frame = frame.drop(columns=NESTED_COLUMNS, errors="ignore")
    text_columns = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    escaped_columns = {str(name): frame[name].map(escape_spreadsheet_cell) for name in text_columns}
    return frame.assign(**escaped_columns).rename(columns=escape_spreadsheet_cell).to_csv(index=False, sep=separator)
