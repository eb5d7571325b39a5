"""The dataset of a fit: a benchmark or any other source of facts, with the user's decisions applied."""

from pathlib import Path

from targi.data.benchmarks import resolve_dataset_path
from targi.data.dataset import NO_TRIPLES, Dataset, is_benchmark_directory, read_dataset
from targi.graph.graph import Graph
from targi.io.amendments import AmendedGraph, DecisionSource, index_triples
from targi.io.formats import TableSource
from targi.io.load import ensure_graph, read_graph
from targi.io.options import ReadOptions


def read_fit_dataset(
    facts: Graph | TableSource, options: ReadOptions, nodes: TableSource | None, reviewed: DecisionSource | None
) -> Dataset:
    """Read the arguments of `fit` that have the same names. The dataset's reading notes are for the user."""
    if isinstance(facts, Graph):
        dataset = _create_dataset(ensure_graph(facts, nodes), [])
    elif isinstance(facts, str | Path) and is_benchmark_directory(path := resolve_dataset_path(facts), options):
        dataset = read_dataset(path, options, nodes).reject_leaks()
    else:
        reading = read_graph(facts, options, nodes)
        dataset = _create_dataset(reading.graph, reading.notes)
    return dataset if reviewed is None else _apply_decisions(dataset, reviewed)


def _create_dataset(graph: Graph, notes: list[str]) -> Dataset:
    return Dataset("the graph", [], graph, NO_TRIPLES, NO_TRIPLES, notes)


def _apply_decisions(dataset: Dataset, reviewed: DecisionSource) -> Dataset:
    """Amend the known facts, and drop the test targets, which a fit never reads.

    A decided fact is removed from the validation targets: a rejected one is false, and an accepted one is now known.
    """
    amended = AmendedGraph.read(dataset.known, reviewed=reviewed)
    graph = amended.graph
    decided_facts = {*amended.amendments.accepted, *amended.amendments.rejected, *amended.changes.added}
    targets = [*dataset.known.get_triple_labels(dataset.valid), *dataset.unscored.get("valid", ())]
    targets = [target for target in targets if target not in decided_facts]
    indexed_targets = index_triples(graph, targets)
    unscored_targets = sorted(set(targets) - set(graph.get_triple_labels(indexed_targets)))
    notes = dataset.get_reading_notes() + amended.format_notes()
    return Dataset(dataset.name, [], graph, indexed_targets, NO_TRIPLES, notes, unscored={"valid": unscored_targets})
