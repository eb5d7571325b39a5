"""Reader for ontologies in the OBO flat file format."""

import re
from collections.abc import Iterable, Iterator

from targi.errors import TargiError
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.readers.text_file import TextFile
from targi.io.table import InputTable, RecordTable

FORMAT_NAME = "OBO"
_RELATION_TAGS = ("is_a", "instance_of")  # the tag is the relation
_LOGICAL_TAGS = ("intersection_of", "union_of", "disjoint_from", "equivalent_to")
_QUOTED_TEXT = re.compile(r'"((?:[^"\\]|\\.)*)')
_ESCAPE = re.compile(r"\\(.)")
_WHITESPACE_ESCAPES = "ntW"

type _Stanza = dict[str, str | list[str]]


def open_obo(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read an OBO file. Its `is_a`, `instance_of` and `relationship` clauses are the facts. Imports are not fetched."""
    from obonet.read import get_sections

    try:
        with TextFile(file, options).open() as stream:
            typedefs, terms, instances, _ = get_sections(_separate_stanzas(stream))
    except ValueError as error:
        raise TargiError(f"cannot read {file.name} as {FORMAT_NAME}: {' '.join(str(error).split())[:200]}") from error
    facts = RecordTable(file.name, file.stem, FORMAT_NAME, "facts")
    facts.has_final_labels = True
    nodes = RecordTable(file.name, file.stem, FORMAT_NAME, "nodes")
    relations = set()
    for stanza in [*terms, *instances]:
        if stanza.get("is_obsolete") == "true":
            facts.skipped_counts["obsolete terms"] += 1
            continue
        nodes.add_record(_build_node(stanza))
        for relation, tail in _iterate_links(stanza):
            facts.add_record({"head": stanza.get("id"), "relation": relation, "tail": tail})
            relations.add(relation)
        logical_count = sum(len(_get_values(stanza, tag)) for tag in _LOGICAL_TAGS)
        facts.skipped_counts["logical axioms, such as intersection_of and disjoint_from"] += logical_count
    for typedef in typedefs:
        if typedef.get("id") in relations:  # any other row would be an isolated entity
            nodes.add_record(_build_node(typedef) | {"type": ""})
    return [facts.flush(), nodes.flush()]


def _separate_stanzas(lines: Iterable[str]) -> Iterator[str]:
    """Yield a header, and blank lines before stanzas only. The format requires neither, but obonet relies on both."""
    yield "format-version: 1.2"
    for line in map(str.strip, lines):
        if line.startswith("["):
            yield ""
        if line:
            yield line


def _iterate_links(stanza: _Stanza) -> Iterator[tuple[str, str]]:
    """Yield the relation and the tail of each fact. A missing one is empty, and is reported as an incomplete row."""
    clauses = [f"{tag} {value}" for tag in _RELATION_TAGS for value in _get_values(stanza, tag)]
    for clause in clauses + _get_values(stanza, "relationship"):
        relation, tail, *_ = [*clause.partition("!")[0].split(), "", ""]
        yield relation, tail


def _build_node(stanza: _Stanza) -> dict[str, object]:
    definition = _QUOTED_TEXT.match(" ".join(_get_values(stanza, "def")))
    return {
        "id": stanza.get("id"),
        "name": _unescape_text(" ".join(_get_values(stanza, "name"))),
        "type": stanza.get("namespace"),
        "description": _unescape_text(definition[1]) if definition else "",
    }


def _get_values(stanza: _Stanza, tag: str) -> list[str]:
    values = stanza.get(tag, [])
    return [values] if isinstance(values, str) else values


def _unescape_text(text: str) -> str:
    return _ESCAPE.sub(lambda match: " " if match[1] in _WHITESPACE_ESCAPES else match[1], text)
