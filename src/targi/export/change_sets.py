"""Change sets in Cypher and SPARQL Update, and in SQL for a table that was exported to a file."""

import json
from collections.abc import Callable, Iterator, Sequence

from targi.errors import TargiError
from targi.export.edits import CANONICAL_INTEGER, FactTable, drop_reverse_facts, plan_edits
from targi.graph.explanation import Triple
from targi.io.amendments import AmendedGraph
from targi.io.databases.sql import quote_identifier, quote_string
from targi.io.rdf_results import convert_label_to_iri


def generate_sparql_update(amended: AmendedGraph) -> Iterator[str]:
    """Yield a request that deletes the removed facts from every graph, and adds the others to the default graph."""
    yield "# Review decisions, as one SPARQL Update request.\n"
    for statement in map(_format_statement, sorted(amended.changes.removed)):
        yield f"DELETE DATA {{ {statement} }} ;\n"
        yield f"DELETE WHERE {{ GRAPH ?graph {{ {statement} }} }} ;\n"
    yield "INSERT DATA {\n"
    for statement in map(_format_statement, sorted(amended.changes.added)):
        yield f"  {statement} .\n"
    yield "}\n"


def generate_cypher(amended: AmendedGraph, id_property: str, id_spaces: set[str]) -> Iterator[str]:
    """Yield a statement for each change. Nodes are matched by `id_property` and, in `id_spaces`, by their label."""
    graph = amended.original
    added = drop_reverse_facts(amended.changes.added, graph.undirected_relations)
    removed = drop_reverse_facts(amended.changes.removed, graph.undirected_relations)
    key = _quote_cypher_name(id_property)

    def format_match(variable: str, label: str) -> str:
        node_label, node_id = _split_id_space(label, id_spaces)
        values = [_quote_cypher_string(node_id), *([node_id] if CANONICAL_INTEGER.fullmatch(node_id) else [])]
        return f"MATCH ({variable}{node_label}) WHERE {variable}.{key} IN [{', '.join(values)}]"

    def format_clauses(fact: Triple, keyword: str, variable: str) -> str:
        head, relation, tail = fact
        arrow = "-" if relation in graph.undirected_relations else "->"
        pattern = f"(head)-[{variable}:{_quote_cypher_name(relation)}]{arrow}(tail)"
        return f"{format_match('head', head)} {format_match('tail', tail)} {keyword} {pattern}"

    yield "// Review decisions, as Cypher statements.\n"
    for fact in removed:
        yield f"{format_clauses(fact, 'MATCH', 'fact')} DELETE fact;\n"
    entities = {label for head, _, tail in added for label in (head, tail)}
    for label in sorted(entities - graph.entity_to_index.keys() - graph.nodes.rows.keys()):
        node_label, node_id = _split_id_space(label, id_spaces)
        yield f"MERGE (node{node_label} {{{key}: {_quote_cypher_string(node_id)}}});\n"
    for fact in added:
        yield f"{format_clauses(fact, 'MERGE', '')};\n"


def generate_table_sql(tables: Sequence[FactTable], amended: AmendedGraph) -> Iterator[str]:
    """Yield one transaction in standard SQL, for tables that are named after their files and have their columns."""
    layouts = {table: parsed.layout for table, parsed in tables}
    yield "BEGIN;\n"
    for edit in plan_edits(tables, amended, amended.changes.added):
        header = edit.header
        if header is None or any(edit.replaced_rows.values()):
            cause = "has no header" if header is None else "has rows that state several facts"
            raise TargiError(f"{edit.table.name} {cause}, so it has no SQL change set; pass --out changes.cypher")
        table_name = _quote_portably(edit.table.stem, quote_identifier)
        for fact in sorted(amended.changes.removed) if edit.replaced_rows else []:
            if cells := layouts[edit.table].to_cells(fact):
                conditions = (f"{name} = {value}" for name, value in _quote_cells(cells, header).items())
                yield f"DELETE FROM {table_name} WHERE {' AND '.join(conditions)};\n"
        for cells in edit.added_rows:
            values = _quote_cells(cells, header)
            yield f"INSERT INTO {table_name} ({', '.join(values)}) VALUES ({', '.join(values.values())});\n"
    yield "COMMIT;\n"


def _format_statement(fact: Triple) -> str:
    """Format three IRIs. N-Triples that were read as delimited text have labels in angle brackets."""
    labels = (label[1:-1] if label.startswith("<") and label.endswith(">") else label for label in fact)
    return " ".join(str(convert_label_to_iri(label)) for label in labels)


def _split_id_space(label: str, id_spaces: set[str]) -> tuple[str, str]:
    """Return the Cypher node label, which is empty outside `id_spaces`, and the id of an entity."""
    id_space, separator, node_id = label.partition(":")
    return (f":{_quote_cypher_name(id_space)}", node_id) if separator and id_space in id_spaces else ("", label)


def _quote_cypher_name(name: str) -> str:
    if "\\u" in name.lower():  # Neo4j decodes these escapes before it parses a name, so `\u0060` would end one
        raise TargiError(f"the name {name[:60]!r} cannot be quoted in Cypher, because it contains \\u")
    return "`" + name.replace("`", "``") + "`"


def _quote_cypher_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # Cypher has all of JSON's escapes


def _quote_cells(cells: dict[int, str], header: Sequence[str]) -> dict[str, str]:
    return {
        _quote_portably(header[column], quote_identifier): _quote_portably(text, quote_string)
        for column, text in sorted(cells.items())
    }


def _quote_portably(text: str, quote: Callable[[str], str]) -> str:
    if "\\" in text:  # MySQL reads a backslash as an escape, and the target database is unknown
        raise TargiError(f"{text[:60]!r} has no quoting that is safe in every SQL dialect; pass --out changes.cypher")
    return quote(text)
