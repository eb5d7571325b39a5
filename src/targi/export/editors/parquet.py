"""Editor for Parquet. It keeps every column with its type, the metadata and the compression codecs."""

from bisect import bisect_left
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from targi.export.edits import Cells, TableEdit, convert_cell, raise_unsupported_fact
from targi.io.input_files import InputFile
from targi.io.readers.columnar import ROWS_PER_BATCH

_WRITER_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


def edit_parquet(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit a Parquet file in batches. The other columns of a new row are null, and become nullable if they are not."""
    with file.open() as stream:
        source = parquet.ParquetFile(stream)
        row_group = source.metadata.row_group(0)
        chunks = [row_group.column(index) for index in range(row_group.num_columns)]
        codecs = {
            chunk.path_in_schema: _WRITER_CODEC_NAMES.get(chunk.compression, chunk.compression) for chunk in chunks
        }
        has_int96 = any(chunk.physical_type == "INT96" for chunk in chunks)
        schema = _relax_schema(source.schema_arrow, edit)
        replaced_lines = sorted(edit.replaced_rows)
        added_rows = []
        with parquet.ParquetWriter(
            output, schema, compression=codecs, use_deprecated_int96_timestamps=has_int96
        ) as writer:
            first_line = 1
            for batch in source.iter_batches(ROWS_PER_BATCH):
                rows = pa.Table.from_arrays(batch.columns, schema=schema)
                end_line = first_line + len(rows)
                parts = []
                start = 0
                for line in replaced_lines[
                    bisect_left(replaced_lines, first_line) : bisect_left(replaced_lines, end_line)
                ]:
                    index = line - first_line
                    parts.append(rows.slice(start, index - start))
                    for cells in edit.merge_rows(edit.replaced_rows[line]):
                        parts.append(_build_row(cells, rows.slice(index, 1), edit, keep_other_cells=True))
                    start = index + 1
                if first_line <= edit.template_line < end_line:
                    template = rows.slice(edit.template_line - first_line, 1)
                    added_rows = [
                        _build_row(cells, template, edit, keep_other_cells=False) for cells in edit.added_rows
                    ]
                if end_line > source.metadata.num_rows:
                    writer.write_table(pa.concat_tables([*parts, rows.slice(start), *added_rows]))
                else:
                    writer.write_table(pa.concat_tables([*parts, rows.slice(start)]))
                first_line = end_line


def _relax_schema(schema: pa.Schema, edit: TableEdit) -> pa.Schema:
    """Return `schema`, in which the columns that an added row leaves empty are nullable."""
    filled_names = [_index_by_name(cells, edit) for cells in edit.added_rows]
    fields = [
        field if all(field.name in names for names in filled_names) else field.with_nullable(True) for field in schema
    ]
    return pa.schema(fields, schema.metadata)


def _index_by_name(cells: Cells, edit: TableEdit) -> dict[str, str]:
    assert edit.header is not None
    return {edit.header[column]: text for column, text in cells.items()}


def _build_row(cells: Cells, example: pa.Table, edit: TableEdit, keep_other_cells: bool) -> pa.Table:
    """Return a table of one row with `cells`, in the schema of the row `example`."""
    cells_by_name = _index_by_name(cells, edit)
    columns = []
    for field, column in zip(example.schema, example.columns, strict=True):
        if field.name not in cells_by_name:
            columns.append(column if keep_other_cells else pa.nulls(1, field.type))
            continue
        try:
            columns.append(pa.array([convert_cell(cells_by_name[field.name], column[0].as_py())]).cast(field.type))
        except pa.ArrowException, ValueError:
            raise_unsupported_fact(edit.table.name, cells.values(), f"column {field.name} has the type {field.type}")
    return pa.Table.from_arrays(columns, schema=example.schema)
