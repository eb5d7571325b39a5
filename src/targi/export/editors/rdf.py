"""Editors for RDF. They keep every other statement, including literals, blank nodes and named graphs."""

import re
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import IO

from pyoxigraph import BlankNode, DefaultGraph, NamedNode, Quad, QuadParser, RdfFormat, parse, serialize

from targi.export.editors.lines import open_line_editor
from targi.export.edits import Cells, TableEdit, UnsupportedFormatError, raise_unsupported_fact
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.readers.text_file import TextFile

LINE_SYNTAXES = (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS)
TURTLE_SYNTAXES = (RdfFormat.TURTLE, RdfFormat.TRIG, RdfFormat.N3)
SYNTAXES_BY_NAME = {
    syntax.name: syntax for syntax in (*LINE_SYNTAXES, *TURTLE_SYNTAXES, RdfFormat.RDF_XML, RdfFormat.JSON_LD)
}
# Relative IRIs are resolved against `_BASE_IRI` for parsing, and made relative again in the serialized text.
_ROOT_IRI = f"http://{uuid.uuid4().hex}.invalid/"
_SEGMENT = f"{uuid.uuid4().hex}/"
_BASE_DEPTH = 8  # the maximum number of leading `../` segments that is restored
_DIRECTORY_IRI = _ROOT_IRI + _SEGMENT * _BASE_DEPTH
_DOCUMENT_NAME = uuid.uuid4().hex
_BASE_IRI = _DIRECTORY_IRI + _DOCUMENT_NAME
_RESOLVED_PREFIX = re.compile(f"{re.escape(_ROOT_IRI)}((?:{_SEGMENT})*)(?:{_DOCUMENT_NAME})?".encode())


class StatementEditor:
    """Decides which statements of a file to keep, and builds the new ones. Pass it every statement, in order."""

    def __init__(self, edit: TableEdit) -> None:
        self._edit = edit
        self._syntax = SYNTAXES_BY_NAME[edit.table.format_name]
        self._fact_count = 0
        self._has_relative_iris = False
        self._graph_sizes: dict[NamedNode, Counter[NamedNode | BlankNode | DefaultGraph]] = defaultdict(Counter)

    def keep_statement(self, quad: Quad) -> bool:
        """Return whether `quad` is anything but a removed fact."""
        is_in_formula = self._syntax == RdfFormat.N3 and quad.graph_name != DefaultGraph()
        if is_in_formula and self._edit.replaced_rows:
            raise UnsupportedFormatError(f"{self._edit.table.name} has N3 formulas", "changes.ru")
        if is_in_formula or type(quad.subject) is not NamedNode or type(quad.object) is not NamedNode:
            return True
        self._fact_count += 1
        self._graph_sizes[quad.predicate][quad.graph_name] += 1
        self._has_relative_iris = self._has_relative_iris or quad.subject.value.startswith(_ROOT_IRI)
        return self._fact_count not in self._edit.replaced_rows

    def build_added_statements(self) -> Iterator[Quad]:
        """Yield each added fact, in the graph that has the most facts with its predicate."""
        for cells in self._edit.added_rows:
            head, relation, tail = (self._convert_to_iri(cells, column) for column in self._edit.fact_columns)
            sizes = self._graph_sizes[relation]
            yield Quad(head, relation, tail, max(sizes, key=sizes.__getitem__, default=None))

    def _convert_to_iri(self, cells: Cells, column: int) -> NamedNode:
        label = cells[column]
        resolved = _BASE_IRI + label.removeprefix("<>") if label.startswith(("#", "<>")) else _DIRECTORY_IRI + label
        for iri in [label, resolved] if self._has_relative_iris else [label]:
            try:
                return NamedNode(iri)
            except ValueError:
                continue
        raise_unsupported_fact(self._edit.table.name, cells.values(), f"{label[:60]!r} is not an IRI")


def edit_rdf(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit an RDF file. It is serialized again only if its syntax does not allow the edit to be made by lines."""
    syntax = SYNTAXES_BY_NAME[edit.table.format_name]
    statements = StatementEditor(edit)
    text = TextFile(file, ReadOptions())
    with file.open() if text.encoding == "utf-8" else text.open() as stream:
        quads = parse(stream, syntax, base_iri=_BASE_IRI, lenient=True)
        is_all_absolute = all(":" in label for cells in edit.added_rows for label in cells.values())
        if syntax in LINE_SYNTAXES or (syntax in TURTLE_SYNTAXES and not edit.replaced_rows and is_all_absolute):
            _edit_lines(file, quads, syntax, statements, output)
        else:
            _serialize_again(file, quads, syntax, statements, output)


def _edit_lines(
    file: InputFile, quads: QuadParser, syntax: RdfFormat, statements: StatementEditor, output: IO[bytes]
) -> None:
    """Copy the file's bytes, except for the lines of removed facts, and append the added facts."""
    removed_indices = {index for index, quad in enumerate(quads) if not statements.keep_statement(quad)}
    with open_line_editor(file, "utf-8", output) as editor:
        line_number = 1
        statement_index = 0
        while removed_indices:
            line = next(editor.peek_lines()).strip()
            is_statement = bool(line) and not line.startswith("#")
            line_number += 1
            if is_statement and statement_index in removed_indices:
                removed_indices.remove(statement_index)
                editor.replace_lines(1, [])
            else:
                editor.copy_until(line_number)
            statement_index += is_statement
        added_text = serialize(statements.build_added_statements(), format=syntax) or b""
        editor.append_lines(line.decode() for line in _restore_relative_iris(added_text).splitlines())


def _serialize_again(
    file: InputFile, quads: QuadParser, syntax: RdfFormat, statements: StatementEditor, output: IO[bytes]
) -> None:
    """Serialize the edited statements with the prefixes, and after the comments, that are at the top of the file."""
    if syntax in TURTLE_SYNTAXES:
        with TextFile(file, ReadOptions()).open() as stream:
            output.writelines(line.encode() for line in takewhile(lambda line: line.lstrip()[:1] in ("", "#"), stream))
    first_quad = next(quads)  # the parser knows only the prefixes that it has passed

    def iterate_statements() -> Iterator[Quad]:
        yield from filter(statements.keep_statement, [first_quad])
        yield from filter(statements.keep_statement, quads)
        yield from statements.build_added_statements()

    # RDF/XML does not resolve a relative namespace, and a JSON-LD context does not keep one.
    is_kept = {name: syntax in TURTLE_SYNTAXES or _ROOT_IRI not in iri for name, iri in quads.prefixes.items()}
    prefixes = {name: iri for name, iri in quads.prefixes.items() if is_kept[name]}
    with tempfile.TemporaryFile() as buffer:
        serialize(iterate_statements(), buffer, syntax, prefixes=prefixes)
        buffer.seek(0)
        output.writelines(map(_restore_relative_iris, buffer))


def _restore_relative_iris(text: bytes) -> bytes:
    def format_prefix(match: re.Match[bytes]) -> bytes:
        depth = len(match[1]) // len(_SEGMENT)
        return b"../" * (_BASE_DEPTH - depth) if depth else b"/"

    return _RESOLVED_PREFIX.sub(format_prefix, text)
