"""The registry of input formats, and dispatch from a source to its reader."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeIs

from targi.errors import TargiError
from targi.io.databases import is_relational_source, open_relational_source
from targi.io.input_files import PARQUET_EXTENSIONS, InputFile, expand_archive, find_source_files
from targi.io.options import ReadOptions
from targi.io.readers import networks, rdf
from targi.io.readers.columnar import DataFrameTable, open_parquet
from targi.io.readers.delimited import open_delimited
from targi.io.readers.gexf import open_gexf
from targi.io.readers.graphml import open_graphml
from targi.io.readers.json_documents import open_json, open_json_lines
from targi.io.readers.obo import open_obo
from targi.io.readers.workbook import open_workbook
from targi.io.table import InputTable

if TYPE_CHECKING:
    import networkx
    import pandas as pd

# A path may be a file, an archive, a glob, a database, a directory of tables, or `-` for standard input.
type TableSource = str | os.PathLike[str] | InputFile | pd.DataFrame | networkx.Graph | Sequence[TableSource]
type TableReader = Callable[[InputFile, ReadOptions], list[InputTable]]

READERS_BY_EXTENSION: dict[str, TableReader] = {
    **dict.fromkeys((".txt", ".tsv", ".csv", ".tab", ".edges", ".edgelist"), open_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), open_workbook),
    **dict.fromkeys(PARQUET_EXTENSIONS, open_parquet),
    **dict.fromkeys((".jsonl", ".ndjson"), open_json_lines),
    **dict.fromkeys((".json", ".cyjs"), open_json),
    **dict.fromkeys(rdf.SYNTAX_BY_EXTENSION, rdf.open_rdf),
    ".graphml": open_graphml,
    ".gexf": open_gexf,
    ".gml": networks.open_gml,
    ".obo": open_obo,
    ".sif": networks.open_sif,
}


def open_tables(source: TableSource, options: ReadOptions) -> Iterator[InputTable]:
    """Yield the tables in `source`. Each is readable only until the next one is requested.

    A file with an unknown extension is read as delimited text.
    """
    if isinstance(source, InputFile):
        for file in expand_archive(source, READERS_BY_EXTENSION):
            yield from _select_reader(file)(file, options)
    elif isinstance(source, list | tuple):
        for item in source:
            yield from open_tables(item, options)
    elif isinstance(source, str | os.PathLike) and is_relational_source(os.fspath(source), options):
        yield from open_relational_source(os.fspath(source), options)
    elif isinstance(source, str | os.PathLike):
        for file in find_source_files(os.fspath(source), READERS_BY_EXTENSION):
            yield from open_tables(file, options)
    elif is_data_frame(source):
        yield DataFrameTable(source)
    elif hasattr(source, "is_multigraph"):  # duck typing avoids importing NetworkX
        yield from networks.convert_network(source)
    else:
        raise TargiError(f"expected a path, a pandas DataFrame or a NetworkX graph, not {type(source).__name__}")


def _select_reader(file: InputFile) -> TableReader:
    """Return the reader for the file's extension or, if several formats use that, for its signature."""
    extension = (file.suffix in rdf.SHARED_EXTENSIONS and file.detect_extension()) or file.suffix
    if extension in rdf.UNSUPPORTED_SYNTAX_NAMES:
        raise rdf.build_syntax_error(file, extension)
    return READERS_BY_EXTENSION.get(extension, open_delimited)


def is_data_frame(source: object) -> TypeIs[pd.DataFrame]:
    """Return whether `source` is a pandas DataFrame, without importing pandas."""
    return hasattr(source, "itertuples")
