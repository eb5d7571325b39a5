"""Reader for RDF. Statements between IRIs are the facts; types, labels, numbers and dates fill the node table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from targi.errors import TargiError
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.readers.text_file import TextFile
from targi.io.readers.xml_documents import validate_xml
from targi.io.schema.header import normalize_column_name
from targi.io.table import InputTable, RecordTable

if TYPE_CHECKING:
    from pyoxigraph import Literal, Quad, RdfFormat

SHARED_EXTENSIONS = (".rdf", ".rdfs", ".owl", ".xml")  # usually RDF/XML, but other formats use them too
UNSUPPORTED_SYNTAX_NAMES = {".owx": "OWL/XML", ".ofn": "OWL functional syntax", ".omn": "OWL Manchester syntax"}
SYNTAX_BY_EXTENSION = {  # the values are the extensions that Oxigraph recognizes
    ".nt": "nt",
    ".nq": "nq",
    ".ttl": "ttl",
    ".trig": "trig",
    ".n3": "n3",
    ".jsonld": "jsonld",
    **dict.fromkeys(SHARED_EXTENSIONS, "rdf"),
}
# Relative IRIs are resolved against this base, which is then removed, so that ids do not depend on the file's path.
PLACEHOLDER_BASE_IRI = "http://relative.invalid/"
RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
NODE_FIELD_BY_PREDICATE = {  # in order of preference
    "http://www.w3.org/2004/02/skos/core#prefLabel": "name",
    "http://www.w3.org/2000/01/rdf-schema#label": "name",
    "http://schema.org/name": "name",
    "https://schema.org/name": "name",
    "http://xmlns.com/foaf/0.1/name": "name",
    "http://purl.org/dc/terms/title": "name",
    "http://purl.org/dc/elements/1.1/title": "name",
    "http://www.w3.org/2004/02/skos/core#definition": "description",
    "http://purl.obolibrary.org/obo/IAO_0000115": "description",
    "http://www.w3.org/2000/01/rdf-schema#comment": "description",
    "http://schema.org/description": "description",
    "https://schema.org/description": "description",
    "http://purl.org/dc/terms/description": "description",
    "http://purl.org/dc/elements/1.1/description": "description",
}
_PREDICATE_RANKS = {predicate: rank for rank, predicate in enumerate(NODE_FIELD_BY_PREDICATE)}
MAX_ATTRIBUTE_COLUMNS = 64  # the table is dense, and a dump such as DBpedia has thousands of rare predicates
_XSD = "http://www.w3.org/2001/XMLSchema#"
_NUMBER_OR_TIME_DATATYPE = re.compile(
    r"decimal|double|float|\w*integer|(unsigned)?(long|int|short|byte)|dateTime(Stamp)?", re.IGNORECASE
)
_DATE_PADDING = {"date": "", "gYearMonth": "-01", "gYear": "-01-01"}
_TIME_ZONE = re.compile(r"(Z|[+-]\d\d:\d\d)$")

# Whether the language is not English, the predicate's rank, and the text. The minimum is the preferred literal.
type _RankedLiteral = tuple[bool, int, str]


class _LiteralCollector:
    """Collects the literals that describe entities: names, descriptions, numbers and dates."""

    def __init__(self) -> None:
        self._best_texts: dict[tuple[str, str], _RankedLiteral] = {}  # by entity and node field
        self._values: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by predicate and entity
        self.skipped_count = 0

    def add_literal(self, entity: str, predicate: str, literal: Literal) -> None:
        """Record one statement. Of several values of one attribute, the first is kept."""
        if predicate in NODE_FIELD_BY_PREDICATE:
            is_english = (literal.language or "en").split("-")[0] == "en"
            ranked_literal = (not is_english, _PREDICATE_RANKS[predicate], literal.value)
            key = (entity, NODE_FIELD_BY_PREDICATE[predicate])
            self._best_texts[key] = min(self._best_texts.get(key, ranked_literal), ranked_literal)
        elif (value := _to_attribute_value(literal)) and entity not in self._values[predicate]:
            self._values[predicate][entity] = value
        else:
            self.skipped_count += 1

    def add_text_records(self, nodes: RecordTable) -> None:
        """Add the preferred names and descriptions to `nodes`."""
        for (entity, field), (_, _, text) in self._best_texts.items():
            nodes.add_record({"id": entity, field: text})

    def add_attribute_records(self, nodes: RecordTable) -> None:
        """Add a row for each entity to `nodes`, with a column for each of the most frequent predicates.

        A column is named by the last segment of its predicate or, if that is not unique, by the entire IRI.
        """
        predicates = sorted(self._values, key=lambda predicate: (-len(self._values[predicate]), predicate))
        self.skipped_count += sum(len(self._values[predicate]) for predicate in predicates[MAX_ATTRIBUTE_COLUMNS:])
        names = {predicate: re.split("[/#:]", predicate)[-1] for predicate in predicates[:MAX_ATTRIBUTE_COLUMNS]}
        nodes.column_names = ["id", "name", "type", "description"]
        name_counts = Counter(map(normalize_column_name, ["", *nodes.column_names, *names.values()]))
        records: dict[str, dict[str, str]] = {}
        for predicate, name in names.items():
            column = name if name_counts[normalize_column_name(name)] == 1 else predicate
            for entity, value in self._values[predicate].items():
                records.setdefault(entity, {"id": entity})[column] = value
        for record in records.values():
            nodes.add_record(record)


def open_rdf(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read an RDF file as a table of facts, and node tables of texts and of attributes."""
    from pyoxigraph import DefaultGraph, Literal, NamedNode, RdfFormat

    syntax = detect_rdf_syntax(file)
    has_formulas = syntax == RdfFormat.N3
    facts = RecordTable(file.name, file.stem, syntax.name, "facts")
    facts.column_names = ["subject", "predicate", "object"]
    facts.has_final_labels = True
    nodes = RecordTable(file.name, file.stem, syntax.name, "nodes")
    literals = _LiteralCollector()
    pending_rows: list[tuple[str, str, str]] = []
    for quad in parse_quads(file, syntax):
        head = quad.subject
        relation = quad.predicate
        tail = quad.object
        if has_formulas and not isinstance(quad.graph_name, DefaultGraph):
            facts.skipped_counts["statements inside a formula, which are not asserted"] += 1
        elif type(head) is NamedNode and type(tail) is NamedNode:
            row = (_strip_base(head.value), _strip_base(relation.value), _strip_base(tail.value))
            pending_rows.append(row)
            if row[1] == RDF_TYPE:
                nodes.add_record({"id": row[0], "type": row[2]})
            if len(pending_rows) == facts.RECORDS_PER_BATCH:
                facts.add_rows(pending_rows)
                pending_rows.clear()
        elif type(tail) is not Literal:
            facts.skipped_counts["statements with a blank node, which has no stable id"] += 1
        elif type(head) is NamedNode:
            literals.add_literal(_strip_base(head.value), relation.value, tail)
        else:
            literals.skipped_count += 1
    facts.add_rows(pending_rows)
    attributes = RecordTable(file.name, file.stem, syntax.name, "nodes")
    literals.add_text_records(nodes)
    literals.add_attribute_records(attributes)
    facts.skipped_counts["statements whose object is a literal, not an entity"] += literals.skipped_count
    return [facts, *(table.flush() for table in (nodes, attributes) if table.row_count)]


def detect_rdf_syntax(file: InputFile) -> RdfFormat:
    """Return the syntax that the extension selects, or else JSON-LD. For `SHARED_EXTENSIONS`, the content decides."""
    from pyoxigraph import RdfFormat

    extension = file.suffix
    if extension in SHARED_EXTENSIONS:
        extension = file.detect_extension() or (".xml" if extension == ".xml" else ".ttl")
        if extension in (".trig", ".nq"):  # the signatures do not tell these from Turtle
            extension = ".ttl"
    syntax = RdfFormat.from_extension(SYNTAX_BY_EXTENSION.get(extension, "jsonld"))
    assert syntax is not None
    return syntax


def parse_quads(file: InputFile, syntax: RdfFormat) -> Iterator[Quad]:
    """Yield the statements in `file`. Relative IRIs are resolved against `PLACEHOLDER_BASE_IRI`.

    Raises:
        TargiError: If the file is invalid or incomplete.
    """
    from pyoxigraph import RdfFormat, parse

    # Oxigraph accepts XML that ends between two elements, and does not reject OWL/XML.
    if syntax == RdfFormat.RDF_XML and validate_xml(file, syntax.name) == "Ontology":
        raise build_syntax_error(file, ".owx")
    text = TextFile(file, ReadOptions())
    try:
        with file.open() if text.encoding == "utf-8" else text.open() as stream:
            # Lenient, because real dumps contain language tags and IRIs that violate the standards.
            yield from parse(stream, syntax, base_iri=PLACEHOLDER_BASE_IRI, lenient=True)
    except SyntaxError as error:
        message = f"cannot read {file.name} as {syntax.name}: {error.msg}"
        if "remote context" in error.msg:
            message += ". Remote contexts are not fetched; embed the @context in the file"
        raise TargiError(message) from error
    except MemoryError as error:
        if "buffer maximal size" not in str(error):
            raise
        raise TargiError(
            f"cannot read {file.name} as {syntax.name}: a literal exceeds the limit of 16 MiB, or is not closed"
        ) from error


def build_syntax_error(file: InputFile, extension: str) -> TargiError:
    """Return the error for an ontology in the syntax `extension`, a key of `UNSUPPORTED_SYNTAX_NAMES`."""
    return TargiError(
        f"{file.name} is in {UNSUPPORTED_SYNTAX_NAMES[extension]}, which is not supported; save it as RDF/XML or Turtle"
    )


def _to_attribute_value(literal: Literal) -> str:
    """Return the text of a number or a date, or else an empty string. A year or a month becomes its first day."""
    datatype = literal.datatype.value.removeprefix(_XSD)
    if datatype not in _DATE_PADDING:
        return literal.value if _NUMBER_OR_TIME_DATATYPE.fullmatch(datatype) else ""
    return _TIME_ZONE.sub("", literal.value) + _DATE_PADDING[datatype]


def _strip_base(iri: str) -> str:
    return iri.removeprefix(PLACEHOLDER_BASE_IRI) or "<>"
