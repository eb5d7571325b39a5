"""Reader for GEXF, the format of Gephi."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.readers.networks import NetworkEdge, build_network_tables, drop_unique_keys
from targi.io.readers.xml_documents import parse_xml
from targi.io.table import InputTable

FORMAT_NAME = "GEXF"
_DIRECTIONS = ("directed", "undirected", "mutual")
_STANDARD_ATTRIBUTES = ("label", "kind", "weight")
_COLUMN_BY_TIME_ATTRIBUTE = {
    **dict.fromkeys(("start", "startopen", "timestamp"), "time"),
    **dict.fromkeys(("end", "endopen"), "end_time"),
}


class _AttvalueDecoder:
    """Reads the attributes of nodes or of edges, as the file's `<attributes>` elements declare them."""

    def __init__(self, root: Element, domain: str) -> None:
        declarations = root.findall(f"graph/attributes[@class='{domain}']/attribute")
        self._titles = {item.get("id", ""): item.get("title") or item.get("id", "") for item in declarations}
        self._text_ids = {item.get("id") for item in declarations if item.get("type") == "string"}
        self._defaults = {
            self._titles[item.get("id", "")]: default for item in declarations if (default := item.findtext("default"))
        }

    def decode_attributes(self, element: Element) -> dict[str, object]:
        """Return the attributes by title. Text that changes over time gives a list, and a number its last value."""
        values: dict[str, list[str]] = {}
        for attvalue in element.findall("attvalues/attvalue"):
            key = attvalue.get("for") or attvalue.get("id", "")
            title = self._titles.get(key, key)
            earlier_values = values.get(title, []) if key in self._text_ids else []
            values[title] = [*earlier_values, attvalue.get("value", "")]
        standard_values = {name: value for name in _STANDARD_ATTRIBUTES if (value := element.get(name))}
        custom_values = {title: items[0] if len(items) == 1 else items for title, items in values.items()}
        return {**self._defaults, **custom_values, **standard_values, **_get_interval(element)}


def open_gexf(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read a GEXF file."""
    root = parse_xml(file, FORMAT_NAME)
    node_decoder = _AttvalueDecoder(root, "node")
    nodes = ((node.get("id"), node_decoder.decode_attributes(node)) for node in root.iter("node"))
    return build_network_tables(drop_unique_keys(list(_read_edges(root))), nodes, file.name, file.stem, FORMAT_NAME)


def _read_edges(root: Element) -> Iterator[NetworkEdge]:
    """Yield each edge, once for each of its spells (the intervals in which it exists)."""
    decoder = _AttvalueDecoder(root, "edge")
    graph = root.find("graph")
    if graph is None:
        return
    for line_number, edge in enumerate(graph.iter("edge"), 1):
        attributes = decoder.decode_attributes(edge)
        direction = edge.get("type", "")
        if direction.lower() not in _DIRECTIONS:
            if direction:  # NetworkX saves an attribute named `type` here
                attributes["type"] = direction
            direction = graph.get("defaultedgetype", "undirected")
        key = attributes.pop("networkx_key", None)
        for spell in [*edge.iter("spell"), *edge.iter("slice")] or [edge]:
            yield NetworkEdge(
                head=edge.get("source"),
                tail=edge.get("target"),
                key=key,
                attributes=attributes | _get_interval(spell),
                is_undirected=direction.lower() != "directed",
                line_number=line_number,
            )


def _get_interval(element: Element) -> dict[str, str]:
    return {column: value for name, column in _COLUMN_BY_TIME_ATTRIBUTE.items() if (value := element.get(name))}
