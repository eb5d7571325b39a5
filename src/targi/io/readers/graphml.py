"""Reader for GraphML. All the graphs in a file, nested ones included, are read as one."""

from collections.abc import Iterator
from operator import attrgetter
from xml.etree.ElementTree import Element

from targi.errors import TargiError
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.readers.networks import NetworkEdge, build_network_tables, drop_unique_keys
from targi.io.readers.xml_documents import parse_xml
from targi.io.table import InputTable, Record

FORMAT_NAME = "GraphML"
_YED_LABEL_TAGS = ("NodeLabel", "EdgeLabel")


class _AttributeDecoder:
    """Reads the `<data>` of nodes or of edges, as the file's `<key>` elements declare it."""

    def __init__(self, root: Element, domain: str) -> None:
        keys = [key for key in root.findall("key") if key.get("for", "all") in (domain, "all")]
        self._names = {key.get("id", ""): key.get("attr.name") or key.get("id", "") for key in keys}
        self._defaults = {
            self._names[key.get("id", "")]: default for key in keys if (default := key.findtext("default", "").strip())
        }

    def decode_attributes(self, element: Element) -> Record:
        """Return the attributes of `element` by name. Of yEd's graphics, only the label is kept."""
        attributes = dict(self._defaults)
        for data in element.findall("data"):
            if not len(data):
                key = data.get("key", "")
                attributes[self._names.get(key, key)] = data.text or ""
                continue
            labels = ((child.text or "").strip() for child in data.iter() if child.tag in _YED_LABEL_TAGS)
            if label := next(filter(None, labels), ""):
                attributes["label"] = " ".join(label.split())
        return attributes


def open_graphml(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read a GraphML file."""
    root = parse_xml(file, FORMAT_NAME)
    if next(root.iter("hyperedge"), None) is not None:
        raise TargiError(f"{file.name} contains a <hyperedge>, but a fact links exactly two entities")
    edge_decoder = _AttributeDecoder(root, "edge")
    node_decoder = _AttributeDecoder(root, "node")
    line_numbers = {edge: number for number, edge in enumerate(root.iter("edge"), 1)}
    edges = []
    for graph in root.iter("graph"):
        edges += drop_unique_keys(list(_read_edges(graph, edge_decoder, line_numbers)))
    edges.sort(key=attrgetter("line_number"))
    nodes = ((node.get("id"), node_decoder.decode_attributes(node)) for node in root.iter("node"))
    return build_network_tables(edges, nodes, file.name, file.stem, FORMAT_NAME)


def _read_edges(graph: Element, decoder: _AttributeDecoder, line_numbers: dict[Element, int]) -> Iterator[NetworkEdge]:
    """Yield the edges of `graph`, without those of nested graphs. NetworkX saves a multigraph's keys as the ids."""
    is_directed_default = "true" if graph.get("edgedefault") == "directed" else "false"
    for edge in graph.findall("edge"):
        yield NetworkEdge(
            head=edge.get("source"),
            tail=edge.get("target"),
            key=edge.get("id"),
            attributes=decoder.decode_attributes(edge),
            is_undirected=edge.get("directed", is_directed_default).lower() in ("false", "0"),
            line_number=line_numbers[edge],
        )
