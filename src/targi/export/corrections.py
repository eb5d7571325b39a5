"""`Corrections`: a source with review decisions, written as a corrected copy or as a change set."""

import glob
import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePath

from targi.errors import TargiError
from targi.export.archives import get_compression, get_file_compression
from targi.export.change_sets import generate_cypher, generate_sparql_update, generate_table_sql
from targi.export.directories import plan_directory_edits
from targi.export.editors.delimited import find_count_row
from targi.export.edits import FactTable, UnsupportedFormatError, plan_edits
from targi.export.rewriting import copy_file, rewrite_file, verify_graph
from targi.graph.graph import Graph
from targi.graph.nodes import NodeTable
from targi.io.amendments import AmendedGraph, DecisionSource
from targi.io.databases import generate_sql_change_set, is_database_source, is_relational_source, redact_source
from targi.io.formats import READERS_BY_EXTENSION, TableSource
from targi.io.input_files import InputFile, find_source_files, get_format_extension
from targi.io.load import attach_nodes, iterate_fact_tables, read_graph
from targi.io.options import ReadOptions

SQL_EXTENSION = ".sql"
CYPHER_EXTENSIONS = (".cypher", ".cql")
SPARQL_EXTENSIONS = (".ru", ".sparql")
CHANGE_SET_EXTENSIONS = (SQL_EXTENSION, *CYPHER_EXTENSIONS, *SPARQL_EXTENSIONS)


class Corrections:
    """The changes that review decisions make to a source, which is read on construction and never modified.

    Args:
        source: A file, an archive, a glob, a directory of tables, a database, or `-` for standard input.
        options: How to read it. `where` is ignored, because every row of a rejected fact is removed.
        reviewed: The decisions.
        nodes: A node table, by whose names the decisions may refer to entities.

    Attributes:
        amended: The graph before and after the decisions.
        notes: The reader's notes, and those on decisions that match nothing or have new names.
    """

    def __init__(
        self, source: str, options: ReadOptions, reviewed: DecisionSource, nodes: TableSource | NodeTable | None = None
    ) -> None:
        self._source = source
        self._options = replace(options, where=None)
        self._is_relational = is_relational_source(source, self._options)
        self._is_database = is_database_source(source)
        self._files = [] if self._is_relational else list(find_source_files(source, READERS_BY_EXTENSION))
        result = read_graph(self._files or source, self._options, None if isinstance(nodes, NodeTable) else nodes)
        graph = attach_nodes(result.graph, nodes) if isinstance(nodes, NodeTable) else result.graph
        self._options = result.graph.layout.options if result.graph.layout else self._options  # has the id spaces
        self._layouts = result.layouts
        self.amended = AmendedGraph.read(graph, reviewed=reviewed)
        self.notes = [*result.notes, *self.amended.format_notes()]

    @property
    def file_name(self) -> str:
        """A name for the output: that of a single input file, of a ZIP archive of several, or of a change set."""
        if self._is_database:
            return "changes.sql"
        return self._files[0].path.name if self._is_single_file else "corrected.zip"

    def write(self, path: Path, file_name: str) -> None:
        """Write a corrected copy or a change set. The caller moves it to its destination, or sends it.

        Args:
            path: A temporary path.
            file_name: The output's name, whose extension selects a change set or the compression of the copy. The copy
                of several files is a ZIP archive if it ends in `.zip`, and otherwise a directory.

        Raises:
            UnsupportedFormatError: If the source can have only a change set.
            TargiError: If `file_name` is that of another format, or the source cannot contain an added fact.
        """
        extension = PurePath(file_name).suffix.lower()
        if extension in CHANGE_SET_EXTENSIONS:
            with path.open("w", encoding="utf-8", newline="") as file:
                file.writelines(self._generate_change_set(extension))
            return
        self._validate_output_name(PurePath(file_name))
        with tempfile.TemporaryDirectory(".partial", ".", path.parent) as staging_directory:
            rewrite_files = self._rewrite_directory if self._is_relational else self._rewrite_files
            files = rewrite_files(Path(staging_directory))
            if self._is_single_file:
                path.touch(_get_copy_mode(files))
                is_same_extension = extension == files[0].path.suffix.lower()
                compression = (
                    get_file_compression(files[0]) if is_same_extension else get_compression(PurePath(file_name))
                )
                copy_file(files[0], path, compression)
            elif extension == ".zip":
                _write_zip(files, path)
            else:
                _write_directory(files, path)

    @property
    def _is_single_file(self) -> bool:
        return len(self._files) == 1 and not os.path.isdir(os.path.expanduser(self._source))

    @cached_property
    def _tables(self) -> list[FactTable]:
        return list(iterate_fact_tables(self._files or self._source, self._options))

    def _generate_change_set(self, extension: str) -> Iterator[str]:
        if extension in SPARQL_EXTENSIONS:
            return generate_sparql_update(self.amended)
        if extension in CYPHER_EXTENSIONS:
            node_id = str(self._options.node_id or "id")
            return generate_cypher(self.amended, "id" if node_id.isdecimal() else node_id, self._find_id_spaces())
        if self._is_relational:
            added, removed = map(sorted, self.amended.changes)
            return generate_sql_change_set(self._source, self._options, added, removed)
        return generate_table_sql(self._tables, self.amended)

    def _find_id_spaces(self) -> set[str]:
        """Return the `Type` of the labels `Type:id`. In a relational source, every entity has such a label."""
        if self._is_relational:
            return {label.partition(":")[0] for head, _, tail in chain(*self.amended.changes) for label in (head, tail)}
        return {name for layout in self._layouts for name in layout.id_space_names}

    def _validate_output_name(self, name: PurePath) -> None:
        if self._is_database:
            raise UnsupportedFormatError(f"{redact_source(self._source)} cannot be copied", self.file_name)
        extension = get_format_extension(name)
        if not self._is_single_file:
            if extension in (*READERS_BY_EXTENSION, ".tar", ".tgz") and not os.path.isdir(
                os.path.expanduser(self._source)
            ):
                raise TargiError(f"{self._source} is several files, so --out must be a directory or end in .zip")
            return
        file = self._files[0]
        if _get_format(extension) != _get_format(file.suffix):
            raise TargiError(
                f"the corrected copy of {file.name} keeps its format, so --out must end in {file.suffix or '.txt'}, "
                f"or in one of {', '.join(CHANGE_SET_EXTENSIONS)} for a change set; not {name.name!r}"
            )

    def _rewrite_files(self, staging_directory: Path) -> list[InputFile]:
        if self.amended.graph is self.amended.original:
            return self._files
        edits = plan_edits(self._tables, self.amended, self.amended.changes.added)
        files = [rewrite_file(file, edits, staging_directory) for file in self._files]
        verify_graph(self._read_corrected_graph(files), self.amended.graph, self._source)
        return files

    def _rewrite_directory(self, staging_directory: Path) -> list[InputFile]:
        """Return all the visible files in a directory of tables, with the edits applied."""
        directory = Path(self._source).expanduser()
        files = [
            file
            for name in sorted(glob.glob("**", root_dir=directory, recursive=True))
            if (directory / name).is_file()
            for file in find_source_files(str(directory / name), READERS_BY_EXTENSION)
        ]
        if self.amended.graph is self.amended.original:
            return files
        edits = plan_directory_edits(self._source, self._options, self.amended)
        files = [rewrite_file(file, edits, staging_directory) for file in files]
        staged_directory = staging_directory / directory.absolute().name  # part files are named after it
        _write_directory(files, staged_directory)
        verify_graph(read_graph(staged_directory, self._options).graph, self.amended.graph, self._source)
        return files

    def _read_corrected_graph(self, files: list[InputFile]) -> Graph:
        """Read `files` as the source was read. A column order that was inferred from the data is not inferred again."""
        options = self._options
        layouts = self._layouts
        has_count_row = any(find_count_row(table, parsed.layout.header) for table, parsed in self._tables)
        if not has_count_row and all(layout.header is None and layout.order == layouts[0].order for layout in layouts):
            options = replace(options, columns=[column + 1 for column in layouts[0].order.columns])
        try:
            return read_graph(files, options).graph
        except TargiError as error:
            raise TargiError(f"nothing was written, because the corrected copy would be unreadable: {error}") from error


def _get_format(extension: str) -> str:
    """Return one extension for all those of a format. Delimited text has any extension that no other format has."""
    extension = {".tgz": ".tar", ".pq": ".parquet", ".ndjson": ".jsonl", ".cyjs": ".json"}.get(extension, extension)
    text_reader = READERS_BY_EXTENSION[".txt"]
    is_text = extension not in (".zip", ".tar") and READERS_BY_EXTENSION.get(extension, text_reader) is text_reader
    return ".txt" if is_text else extension


def _get_copy_mode(files: list[InputFile]) -> int:
    """Return a file mode with which a copy of `files` is readable by no one who cannot read them all."""
    mode = 0o666
    for file in files:
        if os.path.isfile(file.path):
            mode &= os.stat(file.path).st_mode
    return mode | stat.S_IRUSR | stat.S_IWUSR


def _get_relative_paths(files: list[InputFile]) -> list[PurePath]:
    """Return the paths below the files' common directory. Hive partitions, such as `relation=knows/`, are included."""
    paths = [PurePath(os.path.abspath(file.path)) for file in files]
    root = PurePath(os.path.commonpath([path.parent for path in paths]))
    while "=" in root.name:
        root = root.parent
    return [path.relative_to(root) for path in paths]


def _write_zip(files: list[InputFile], path: Path) -> None:
    path.touch(_get_copy_mode(files))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file, name in zip(files, _get_relative_paths(files), strict=True):
            with file.open_raw() as stream, archive.open(name.as_posix(), "w", force_zip64=True) as member:
                shutil.copyfileobj(stream, member)


def _write_directory(files: list[InputFile], directory: Path) -> None:
    for file, name in zip(files, _get_relative_paths(files), strict=True):
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(_get_copy_mode([file]))
        copy_file(file, path, get_file_compression(file))
