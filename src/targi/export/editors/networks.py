"""Editor for GraphML and GEXF. It removes and adds `<edge>` elements, and keeps the rest of the document."""

from itertools import count
from typing import IO, cast
from xml.dom import minidom

from targi.export.edits import Cells, TableEdit
from targi.io.input_files import InputFile
from targi.io.readers import graphml

_XML_ATTRIBUTE_BY_COLUMN = {"_start": "source", "_end": "target"}


def edit_network(file: InputFile, edit: TableEdit, output: IO[bytes]) -> None:
    """Edit a GraphML or GEXF file. A new edge has only its ends and its relation, and a new node only its id."""
    with file.open() as stream:
        document = minidom.parse(stream)  # unlike ElementTree, it keeps comments and namespace prefixes
    edges = _find_elements(document, "edge")
    nodes = _find_elements(document, "node")
    node_ids = {node.getAttribute("id") for node in nodes}
    edge_ids = {edge.getAttribute("id") for edge in edges}
    unused_ids = (str(number) for number in count(len(edges)) if str(number) not in edge_ids)
    template = edges[edit.template_line - 1]
    attribute_ids = _find_attribute_ids(document)
    for cells in edit.added_rows:
        edge = _append_sibling(document, template)
        if template.hasAttribute("id"):
            edge.setAttribute("id", next(unused_ids))
        _set_cells(document, edge, cells, edit, attribute_ids)
        for node_id in (edge.getAttribute("source"), edge.getAttribute("target")):
            if nodes and node_id not in node_ids:
                node_ids.add(node_id)
                _append_sibling(document, nodes[-1]).setAttribute("id", node_id)
    for number, remaining in edit.replaced_rows.items():
        edge = edges[number - 1]
        if remaining:
            _set_cells(document, edge, remaining[0], edit, attribute_ids)
        else:
            cast(minidom.Element, edge.parentNode).removeChild(edge)
    output.write(document.toxml("utf-8"))


def _find_elements(parent: minidom.Document | minidom.Element, name: str) -> list[minidom.Element]:
    return list(parent.getElementsByTagNameNS("*", name))


def _append_sibling(document: minidom.Document, element: minidom.Element) -> minidom.Element:
    """Insert an empty element with the tag and indentation of `element`, after the last sibling with that tag."""
    parent = cast(minidom.Element, element.parentNode)
    last_sibling = next(child for child in reversed(parent.childNodes) if child.nodeName == element.tagName)
    following = cast(minidom.Element | None, last_sibling.nextSibling)
    if isinstance(element.previousSibling, minidom.Text):
        parent.insertBefore(document.createTextNode(element.previousSibling.data), following)
    sibling = document.createElementNS(element.namespaceURI, element.tagName)
    parent.insertBefore(sibling, following)
    return sibling


def _find_or_append_child(
    document: minidom.Document, parent: minidom.Element, name: str, attributes: dict[str, str]
) -> minidom.Element:
    for child in _find_elements(parent, name):
        if all(child.getAttribute(key) == value for key, value in attributes.items()):
            return child
    child = document.createElementNS(parent.namespaceURI, f"{parent.prefix}:{name}" if parent.prefix else name)
    for key, value in attributes.items():
        child.setAttribute(key, value)
    return parent.appendChild(child)


def _set_cells(
    document: minidom.Document, edge: minidom.Element, cells: Cells, edit: TableEdit, attribute_ids: dict[str, str]
) -> None:
    assert edit.header is not None
    is_graphml = edit.table.format_name == graphml.FORMAT_NAME
    values = {edit.header[column]: text for column, text in sorted(cells.items())}
    is_undirected = values.pop("undirected", "").lower() == "true" or edit.table.is_undirected
    for name, text in values.items():
        if name in _XML_ATTRIBUTE_BY_COLUMN:
            edge.setAttribute(_XML_ATTRIBUTE_BY_COLUMN[name], text)
        elif name not in attribute_ids:  # NetworkX saves a multigraph's keys as GraphML's ids
            edge.setAttribute("id" if is_graphml else name, text)
        elif is_graphml:
            data = _find_or_append_child(document, edge, "data", {"key": attribute_ids[name]})
            data.childNodes.clear()
            data.appendChild(document.createTextNode(text))
        else:
            attvalues = _find_or_append_child(document, edge, "attvalues", {})
            attvalue = _find_or_append_child(document, attvalues, "attvalue", {"for": attribute_ids[name]})
            attvalue.setAttribute("value", text)
    default = cast(minidom.Element, edge.parentNode).getAttribute("edgedefault")
    if is_graphml and (edge.hasAttribute("directed") or (default != "directed") != is_undirected):
        edge.setAttribute("directed", "false" if is_undirected else "true")
    elif not is_graphml and "type" not in values:
        edge.setAttribute("type", "undirected" if is_undirected else "directed")


def _find_attribute_ids(document: minidom.Document) -> dict[str, str]:
    """Return the id of each declared edge attribute, by the name of its column."""
    declarations = [key for key in _find_elements(document, "key") if key.getAttribute("for") in ("edge", "all", "")]
    for group in _find_elements(document, "attributes"):
        declarations += _find_elements(group, "attribute") if group.getAttribute("class") == "edge" else []
    ids = {
        item.getAttribute("attr.name") or item.getAttribute("title") or item.getAttribute("id"): item.getAttribute("id")
        for item in declarations
    }
    return {"relation": ids["networkx_key"], "key": ids["networkx_key"], **ids} if "networkx_key" in ids else ids
