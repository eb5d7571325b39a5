"""Result tables as RDF. Each row is a blank node that describes its triple by reification, without asserting it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from pyoxigraph import NamedNode, Triple

RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
COLUMN_NAMESPACE = "urn:targi:column:"
LABEL_NAMESPACE = "urn:targi:label:"  # for labels that are not absolute IRIs
_TYPE_PREDICATE = f"{RDF_NAMESPACE}type"
_STATEMENT_CLASS = f"{RDF_NAMESPACE}Statement"
_PREDICATES_BY_COLUMN = {
    "head": f"{RDF_NAMESPACE}subject",
    "relation": f"{RDF_NAMESPACE}predicate",
    "tail": f"{RDF_NAMESPACE}object",
}


def write_rdf_results(records: Iterable[Mapping[str, object]], path: Path, extension: str) -> None:
    """Write `records` to `path`, in the RDF syntax of `extension`. A value of `None` is omitted."""
    from pyoxigraph import RdfFormat, serialize

    triples = (triple for record in records for triple in _describe_record(record))
    prefixes = {"rdf": RDF_NAMESPACE, "targi": COLUMN_NAMESPACE}
    serialize(triples, path, RdfFormat.from_extension(extension.removeprefix(".")), prefixes=prefixes)


def read_rdf_column_names(path: Path) -> set[str]:
    """Return the columns in a file from `write_rdf_results`, and the predicate IRI of any other statement."""
    from pyoxigraph import BlankNode, NamedNode, parse

    columns_by_predicate = {predicate: column for column, predicate in _PREDICATES_BY_COLUMN.items()}
    statement_class = NamedNode(_STATEMENT_CLASS)
    columns = set()
    for quad in parse(path=path):
        predicate = quad.predicate.value
        if not isinstance(quad.subject, BlankNode):
            columns.add(predicate)
        elif predicate != _TYPE_PREDICATE or quad.object != statement_class:
            columns.add(columns_by_predicate.get(predicate, unquote(predicate.removeprefix(COLUMN_NAMESPACE))))
    return columns


def _describe_record(record: Mapping[str, object]) -> Iterator[Triple]:
    """Yield a property for each column. A row with a valid triple is also an `rdf:Statement`."""
    from pyoxigraph import BlankNode, Literal, NamedNode, Triple

    node = BlankNode()
    is_statement = record.get("error") is None and all(record.get(column) for column in _PREDICATES_BY_COLUMN)
    if is_statement:
        yield Triple(node, NamedNode(_TYPE_PREDICATE), NamedNode(_STATEMENT_CLASS))
    for column, value in record.items():
        if is_statement and column in _PREDICATES_BY_COLUMN:
            yield Triple(node, NamedNode(_PREDICATES_BY_COLUMN[column]), convert_label_to_iri(str(value)))
        elif value is not None:
            literal = Literal(value if isinstance(value, bool | int | float) else str(value))
            yield Triple(node, NamedNode(COLUMN_NAMESPACE + quote(column, safe="")), literal)


def convert_label_to_iri(label: str) -> NamedNode:
    """Return `label` itself if it is a valid absolute IRI, and otherwise an IRI in `LABEL_NAMESPACE`."""
    from pyoxigraph import NamedNode

    try:
        return NamedNode(label)
    except ValueError:
        return NamedNode(LABEL_NAMESPACE + quote(label, safe=""))
