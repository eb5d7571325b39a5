"""Writes the result of `targi split` in InGram's layout."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from targi.data.layouts import UNDIRECTED_RELATIONS_FILE
from targi.errors import TargiError
from targi.files import escape_spreadsheet_cell, write_atomically
from targi.graph.attributes import EntityAttribute, format_values
from targi.graph.explanation import TRIPLE_COLUMNS
from targi.graph.graph import Graph
from targi.graph.nodes import NodeTable
from targi.io.load import read_graph
from targi.io.options import ReadOptions
from targi.io.schema.header import match_column_names
from targi.io.schema.inference import DEFAULT_COLUMN_ORDER

NODE_HEADER = ("id", "name", "type", "description")
ESCAPED_PREFIXES = ("'", "# ", "% ")  # the reader would take these for an escape or a comment


def validate_output_directory(directory: Path) -> None:
    """Raise a `TargiError` unless `directory` is empty or does not exist."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise TargiError(f"{directory} already holds something; choose a new or empty directory")


def write_benchmark(graphs: Mapping[str, Graph], directory: Path) -> None:
    """Atomically create `directory`, with `STEM.txt` for each of `graphs`, which are parts of one graph.

    That graph's node table, if any, is written to `nodes.tsv`, and its undirected relations to a JSON file.
    """
    validate_output_directory(directory)
    training_graph = graphs["train"]
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        for stem, graph in graphs.items():
            _write_facts(temporary_directory / f"{stem}.txt", graph, is_graph=stem in ("train", "msg"))
        if training_graph.nodes:
            _write_nodes(temporary_directory / "nodes.tsv", training_graph.nodes)
        if labels := sorted(training_graph.undirected_relations):
            (temporary_directory / UNDIRECTED_RELATIONS_FILE).write_text(json.dumps(labels) + "\n", "utf-8")


def _write_facts(path: Path, graph: Graph, is_graph: bool) -> None:
    """Write bare triples, as other tools expect. Add a header only for attributes, or if the file would be misread."""
    facts = graph.get_triple_labels(graph.facts)
    labels = {label for fact in facts for label in fact}
    escaped_labels = {label: escape_spreadsheet_cell(label) for label in labels if label.startswith(ESCAPED_PREFIXES)}
    rows: Sequence[Sequence[str]] = facts
    if escaped_labels:
        rows = [[escaped_labels.get(label, label) for label in fact] for fact in facts]
    if columns := graph.fact_attributes.to_table():
        cells = zip(*(format_values(values, kind) for kind, values in columns.values()), strict=True)
        attributed_rows = [[*row, *row_cells] for row, row_cells in zip(rows, cells, strict=True)]
        _write_rows(path, [[*TRIPLE_COLUMNS, *columns], *attributed_rows])
        return
    _write_rows(path, rows)
    if (is_graph and not _has_default_layout(path)) or match_column_names(facts[0]).has_head_and_tail:
        _write_rows(path, [TRIPLE_COLUMNS, *rows])


def _write_nodes(path: Path, nodes: NodeTable) -> None:
    """Write the node table. Each attribute's column is named `NAME:KIND`, so the reader need not infer its kind."""
    header = [*NODE_HEADER, *(f"{name}:{attribute.kind}" for name, attribute in nodes.attributes.items())]
    columns = [_format_entity_attribute(attribute) for attribute in nodes.attributes.values()]
    rows = (
        [
            *map(escape_spreadsheet_cell, (label, node.name, "|".join(node.types), node.description)),
            *(column.get(label, "") for column in columns),
        ]
        for label, node in nodes.rows.items()
    )
    _write_rows(path, [map(escape_spreadsheet_cell, header), *rows])


def _format_entity_attribute(attribute: EntityAttribute) -> dict[str, str]:
    """Return the cell of each label that has a value."""
    if attribute.kind == "category":
        return {label: escape_spreadsheet_cell(str(value)) for label, value in attribute.values.items()}
    cells = format_values(np.array(list(attribute.values.values()), np.float64), attribute.kind)
    return dict(zip(attribute.values, cells, strict=True))


def _has_default_layout(path: Path) -> bool:
    """Return whether schema inference reads the file as head, relation and tail, with no header."""
    try:
        layout = read_graph(path, ReadOptions()).layouts[0]
    except TargiError:
        return False
    return layout.order == DEFAULT_COLUMN_ORDER and not layout.header


def _write_rows(path: Path, rows: Iterable[Iterable[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(rows)
