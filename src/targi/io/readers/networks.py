"""Conversion of a network's edges and nodes to tables, and readers for NetworkX graphs, GML and Cytoscape's SIF."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from targi.errors import TargiError
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.readers.text_file import TextFile
from targi.io.schema.header import match_column_names
from targi.io.table import DEFAULT_RELATION, InputTable, Record, RecordTable

if TYPE_CHECKING:
    import networkx

IN_MEMORY_FORMAT = "NetworkX"
_GML_GRAPH_START = re.compile(r"^[ \t]*graph\s*\[", re.MULTILINE)
_GML_STYLE_KEYS = ("graphics", "LabelGraphics")


class NetworkEdge(NamedTuple):
    """One edge of a network."""

    head: object
    tail: object
    key: object  # tells the parallel edges of a NetworkX multigraph apart, and may be the relation
    attributes: Record
    is_undirected: bool
    line_number: int | None = None  # in XML, the ordinal of the `<edge>` element; by default, that of the row

    @property
    def text_key(self) -> str:
        """The key, or an empty string if it is a number, as NetworkX's default keys are."""
        return self.key if isinstance(self.key, str) and not self.key.isdecimal() else ""


def build_network_tables(
    edges: list[NetworkEdge], nodes: Iterable[tuple[object, Record]], name: str, stem: str, format_name: str
) -> list[InputTable]:
    """Return a table of facts and, if there are nodes, a node table. Attributes become columns.

    The structural columns have the names of Neo4j's APOC export, which header matching prefers. Text keys are the
    column `relation` if they repeat and no attribute is named like a relation, and otherwise the column `key`.

    Args:
        edges: The edges.
        nodes: The id and the attributes of each node.
        name: The tables' name in messages.
        stem: The default name of the relation.
        format_name: The format's name.
    """
    facts = RecordTable(name, stem, format_name, "facts")
    facts.has_final_labels = True
    facts.is_undirected = all(edge.is_undirected for edge in edges)
    facts.column_names = ["_start", "_end"]
    attribute_names = list({str(attribute) for edge in edges for attribute in edge.attributes})
    are_keys_relations = _has_repeated_keys(edges) and not match_column_names(attribute_names).relations
    key_column = "relation" if are_keys_relations else "key"
    for edge in edges:
        record: dict[str, object] = {key_column: edge.text_key} if edge.text_key else {}
        record |= {**edge.attributes, "_start": _to_node_id(edge.head), "_end": _to_node_id(edge.tail)}
        if edge.is_undirected and not facts.is_undirected:
            record["undirected"] = "true"
        facts.add_record(record, edge.line_number)

    node_table = RecordTable(name, stem, format_name, "nodes")
    for node, attributes in nodes:
        node_table.add_record({**attributes, "_id": _to_node_id(node)})
    return [facts.flush(), node_table.flush()] if node_table.row_count else [facts.flush()]


def drop_unique_keys(edges: list[NetworkEdge]) -> list[NetworkEdge]:
    """Return the edges of a file without their keys, unless those repeat. Unique keys are edge ids."""
    return edges if _has_repeated_keys(edges) else [edge._replace(key=None) for edge in edges]


def _has_repeated_keys(edges: list[NetworkEdge]) -> bool:
    """Return whether one text key belongs to edges between different pairs of nodes."""
    keyed_edges = {(edge.text_key, edge.head, edge.tail) for edge in edges if edge.text_key}
    return len({key for key, _, _ in keyed_edges}) < len(keyed_edges)


def convert_network(network: networkx.Graph) -> list[InputTable]:
    """Convert an in-memory NetworkX graph."""
    edges = _list_edges(network)
    nodes = network.nodes(data=True)
    return build_network_tables(edges, nodes, "the NetworkX graph", DEFAULT_RELATION, IN_MEMORY_FORMAT)


def open_gml(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read a GML file. Labels are the entities' ids if every node has a distinct one, and otherwise their names."""
    import networkx

    with TextFile(file, options).open() as stream:
        # Only NetworkX declares that a graph has parallel edges, and it rejects them without the declaration.
        lines = _GML_GRAPH_START.sub(r"\g<0> multigraph 1 ", stream.read(), count=1).split("\n")
    try:
        network = networkx.parse_gml(lines, label=None)
        labels = {node: label for node, label in network.nodes(data="label") if label not in (None, "")}
        has_unique_labels = len(set(map(str, labels.values()))) == len(network)
        if has_unique_labels:
            network = networkx.relabel_nodes(network, labels)
    except (networkx.NetworkXException, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise TargiError(f"cannot read {file.name} as GML: {str(error)[:200]}") from error
    ignored_node_keys = (*_GML_STYLE_KEYS, "label") if has_unique_labels else _GML_STYLE_KEYS
    nodes = ((node, _omit_keys(attributes, ignored_node_keys)) for node, attributes in network.nodes(data=True))
    edges = [edge._replace(attributes=_omit_keys(edge.attributes, _GML_STYLE_KEYS)) for edge in _list_edges(network)]
    return build_network_tables(drop_unique_keys(edges), nodes, file.name, file.stem, "GML")


def _list_edges(network: networkx.Graph) -> list[NetworkEdge]:
    is_undirected = not network.is_directed()
    if network.is_multigraph():
        edges = network.edges(keys=True, data=True)
    else:
        edges = ((head, tail, None, attributes) for head, tail, attributes in network.edges(data=True))
    return [NetworkEdge(head, tail, key, attributes, is_undirected) for head, tail, key, attributes in edges]


def _omit_keys(attributes: Record, keys: tuple[str, ...]) -> Record:
    return {key: value for key, value in attributes.items() if key not in keys}


def _to_node_id(node: object) -> object:
    """Convert a tuple to one string, so that it is not read as a list-valued cell."""
    return str(node) if isinstance(node, tuple) else node


def open_sif(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read a SIF file, in which each line is an isolated node, or a head, a relation and one or more tails.

    Fields are separated by tabs if the file has any, and otherwise by whitespace.
    """
    facts = RecordTable(file.name, file.stem, "SIF", "facts")
    facts.has_final_labels = True
    nodes = RecordTable(file.name, file.stem, "SIF", "nodes")
    text = TextFile(file, options)
    line_number = 0
    separator = None
    with text.open() as stream:
        for block in text.read_blocks(stream):
            if "\t" in block:
                separator = "\t"
            for line in block.split("\n")[:-1]:
                line_number += 1
                cells = [cell for cell in line.split(separator) if cell.strip()]
                if len(cells) == 1:
                    nodes.add_record({"id": cells[0]}, line_number)
                elif cells:
                    for tail in cells[2:] or [""]:  # a line without a tail is reported later, as an incomplete row
                        facts.add_record({"head": cells[0], "relation": cells[1], "tail": tail}, line_number)
            row_count = facts.row_count + nodes.row_count
            facts.check_row_limits(row_count, line_number - row_count)
    return [table.flush() for table in (facts, nodes) if table.row_count]
