"""Rewriting of input files with their edits, and verification of the result by reading it back."""

import shutil
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import IO

import numpy as np

from targi.errors import TargiError, join_truncated
from targi.export.archives import copy_archive, get_file_compression, open_compressed
from targi.export.editors import delimited, json_documents, networks, opendocument, parquet, rdf, workbook
from targi.export.edits import TableEdit, UnsupportedFormatError, format_fact
from targi.graph.graph import Graph
from targi.io.formats import READERS_BY_EXTENSION
from targi.io.input_files import ARCHIVE_EXTENSIONS, InputFile, expand_archive
from targi.io.readers.workbook import WorksheetTable
from targi.io.table import InputTable

type Editor = Callable[[InputFile, TableEdit, IO[bytes]], None]

EDITORS_BY_FORMAT: dict[str, Editor] = {
    "delimited text": delimited.edit_delimited,
    "SIF": delimited.edit_sif,
    "Parquet": parquet.edit_parquet,
    "GraphML": networks.edit_network,
    "GEXF": networks.edit_network,
    "JSON": json_documents.edit_json,
    "JSON Lines": json_documents.edit_json_lines,
    **dict.fromkeys(rdf.SYNTAXES_BY_NAME, rdf.edit_rdf),
}
WORKBOOK_EDITORS_BY_EXTENSION: dict[str, Editor] = {
    ".xlsx": workbook.edit_workbook,
    ".xlsm": workbook.edit_workbook,
    ".ods": opendocument.edit_opendocument,
}


def rewrite_file(file: InputFile, edits: Sequence[TableEdit], staging_directory: Path) -> InputFile:
    """Return `file` with its tables edited, or `file` itself if none of them is in `edits`.

    Args:
        file: A file or an archive. It is not modified.
        edits: The edits of all the files in the source.
        staging_directory: The directory in which the new content is stored.

    Returns:
        A file with the same name and path, whose `open_raw` gives the new content with the same compression.
    """
    path = _write_edited_copy(file, edits, staging_directory)
    return file if path is None else _replace_content(file, path)


def copy_file(file: InputFile, path: Path, compression: str | None) -> None:
    """Write the content of `file` to `path` with `compression`. If it already has that, its bytes are unchanged."""
    if file.suffix == ".tgz":  # `InputFile.open` leaves its decompression to `tarfile`
        file = file._replace(path=file.path.with_suffix(".tar.gz"))
    is_same_compression = compression == get_file_compression(file)
    source = file.open_raw() if is_same_compression else file.open()
    with source as stream, open_compressed(path, None if is_same_compression else compression) as output:
        shutil.copyfileobj(stream, output)


def verify_graph(actual: Graph, expected: Graph, source_name: str) -> None:
    """Raise `TargiError` unless the corrected source, read as `actual`, has exactly the facts of `expected`."""
    for graph, other, problem in ((expected, actual, "lack"), (actual, expected, "contain")):
        triples = other.reindex_triples(graph.facts, graph.entities, graph.relations)
        absent_rows = np.flatnonzero((triples < 0).any(axis=1) | ~other.contains_triples(triples.clip(0)))
        if len(absent_rows):
            facts = [format_fact(fact) for fact in graph.get_triple_labels(graph.facts[absent_rows[:3]])]
            raise TargiError(
                f"the corrected copy of {source_name} would {problem} {join_truncated(facts, 3, len(absent_rows))}, "
                "so nothing was written. Unless the input has just changed, its layout cannot represent these "
                "decisions; write a change set (--out changes.cypher or changes.ru)"
            )


def _write_edited_copy(file: InputFile, edits: Sequence[TableEdit], staging_directory: Path) -> Path | None:
    if file.suffix in ARCHIVE_EXTENSIONS and any(edit.table.name.startswith(f"{file.name}: ") for edit in edits):
        replacements: dict[PurePath, Path] = {}
        for member in expand_archive(file, READERS_BY_EXTENSION):
            if member_path := _write_edited_copy(member, edits, staging_directory):
                replacements[member.path] = member_path
        if not replacements:
            return None
        path = staging_directory / uuid.uuid4().hex
        with open_compressed(path, get_file_compression(file)) as output:
            copy_archive(file, replacements, output)
        return path
    edited_path = None
    for edit in (edit for edit in edits if edit.table.name == file.name):  # a workbook has one for each sheet
        edited_path = staging_directory / uuid.uuid4().hex
        with open_compressed(edited_path, get_file_compression(file)) as output:
            _find_editor(file, edit.table)(file, edit, output)
        file = _replace_content(file, edited_path)
    return edited_path


def _replace_content(file: InputFile, path: Path) -> InputFile:
    return file._replace(open_raw=lambda: path.open("rb"))


def _find_editor(file: InputFile, table: InputTable) -> Editor:
    is_workbook = isinstance(table, WorksheetTable)
    editor = WORKBOOK_EDITORS_BY_EXTENSION.get(file.suffix) if is_workbook else EDITORS_BY_FORMAT.get(table.format_name)
    if editor is None:
        raise UnsupportedFormatError(f"{file.name} ({table.format_name}) cannot be rewritten without losing content")
    return editor
