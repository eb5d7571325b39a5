"""The `targi split` command."""

from pathlib import Path
from typing import Literal

from targi.cli.options import DEFAULT_INPUT_OPTIONS, FactsArgument, InputOptions
from targi.errors import TargiError, join_truncated

DEFAULT_NEW_RELATION_FRACTION = 0.5
MAX_LISTED_RELATIONS = 50


def split(
    facts: FactsArgument,
    output_directory: Path,
    /,
    *,
    kind: Literal["transductive", "new-entities", "new-relations"] | None = None,
    new_relations: float | None = None,
    inference: float = 0.4,
    valid: float = 0.1,
    test: float = 0.1,
    seed: int = 0,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """Split a graph into a transductive or inductive benchmark.

    Args:
        output_directory: A new or empty directory.
        kind: The type of split. Default: new-relations if --new-relations is given, otherwise transductive.
        new_relations: The fraction of the inference graph's relations that do not occur in training. Default: 0.5.
        inference: The fraction of the entities that an inductive split assigns to the inference graph.
        valid: The fraction of the inference graph's facts to hold out for validation.
        test: The fraction of the inference graph's facts to hold out for testing.
        seed: The random seed.
    """
    from targi.data.splits.benchmark import find_untested_relations, list_used_relations, split_graph
    from targi.data.splits.benchmark_files import validate_output_directory, write_benchmark
    from targi.terminal import print_note, print_table

    kind = kind or ("transductive" if new_relations is None else "new-relations")
    if new_relations is not None and kind != "new-relations":
        raise TargiError(f"--new-relations cannot be combined with --kind {kind}")
    new_relation_fraction = DEFAULT_NEW_RELATION_FRACTION if new_relations is None else new_relations
    validate_output_directory(output_directory)
    graph = input_options.read_graph(facts)
    graphs_by_file = split_graph(graph, kind, valid, test, inference, new_relation_fraction, seed)
    write_benchmark(graphs_by_file, output_directory)

    relations_by_file = {stem: list_used_relations(part) for stem, part in graphs_by_file.items()}
    training_relations = relations_by_file["train"]
    rows = [
        [
            output_directory / f"{stem}.txt",
            len(graphs_by_file[stem].facts),
            len(relations),
            len(relations - training_relations),
        ]
        for stem, relations in relations_by_file.items()
    ]
    print_table(["file", "facts", "relations", "new relations"], rows)
    if dropped_count := len(graph.facts) - sum(len(part.facts) for part in graphs_by_file.values()):
        print_note(
            f"Dropped {dropped_count:,} facts that link the two graphs, or whose relation belongs to the other graph."
        )
    if untested_relations := find_untested_relations(graphs_by_file):
        names = [graph.relation_names.get_display_name(label) for label in untested_relations]
        print_note(
            f"These relations have too few facts for a test target: {join_truncated(names, MAX_LISTED_RELATIONS)}"
        )
