"""The benchmark graphs, as directories under outputs/bench. Synthetic graphs are generated once and then reused."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from targi.data.benchmarks import locate_benchmark
from targi.data.dataset import read_dataset
from targi.data.splits.connected import hold_out_facts
from targi.data.synthetic import FACTS_PER_PERSON, generate_synthetic_graph
from targi.graph.graph import Graph

OUTPUT_DIRECTORY = Path("outputs/bench")
SYNTHETIC_SIZES = {  # the numbers of facts and of relations
    "1e4": (10**4, 12),
    "1e5": (10**5, 12),
    "1e6": (10**6, 12),
    "1e7": (10**7, 12),
    "wide": (10**5, 2000),
}
REAL_GRAPHS = ("NL-50", "WK-100")
TARGET_COUNT = 500  # each target gives a head query and a tail query


def prepare_graph_directory(name: str) -> Path:
    """Return a directory with train.txt, valid.txt and queries.tsv. A real dataset supplies its inference graph."""
    directory = OUTPUT_DIRECTORY / name
    if (directory / "queries.tsv").exists():
        return directory
    rng = np.random.default_rng(0)
    if name in SYNTHETIC_SIZES:
        fact_count, relation_count = SYNTHETIC_SIZES[name]
        graph, targets = hold_out_facts(generate_graph(fact_count, relation_count), TARGET_COUNT / fact_count, rng)
    else:
        dataset = read_dataset(locate_benchmark(name))
        graph = dataset.known
        targets = rng.permutation(dataset.valid)
    labelled_targets = graph.get_triple_labels(targets[:TARGET_COUNT])
    rows_by_file = {
        "train.txt": graph.get_triple_labels(graph.facts),
        "valid.txt": labelled_targets,
        "queries.tsv": make_queries(labelled_targets),
    }
    directory.mkdir(parents=True, exist_ok=True)
    for file_name, rows in rows_by_file.items():
        pd.DataFrame(rows).to_csv(directory / file_name, sep="\t", header=False, index=False)
    return directory


def make_queries(triples: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """Return the tail query and the head query of each triple, with `?` for the unknown entity."""
    return [query for head, relation, tail in triples for query in ((head, relation, "?"), ("?", relation, tail))]


def find_dataset_directory(name: str) -> Path:
    """Return the dataset's directory in $TARGI_DATA, or else download it.

    A `NAME-partial` directory, whose training graph is incomplete, suffices for evaluation.
    """
    candidates = [Path(os.environ.get("TARGI_DATA", "no-data"), f"{name}{suffix}") for suffix in ("", "-partial")]
    return next(filter(Path.is_dir, candidates), None) or locate_benchmark(name)


def write_degenerate_graph(shape: str) -> Path:
    """Write 200,000 facts as a `chain` or a `star`, or a `multigraph` of 5 entities and 10,000 relations."""
    rng = np.random.default_rng(0)
    rows_by_shape = {
        "chain": ((f"e{index}", "next", f"e{index + 1}") for index in range(200_000)),
        "star": (("hub", "has", f"e{index}") for index in range(200_000)),
        "multigraph": ((f"e{rng.integers(5)}", f"r{index // 3}", f"e{rng.integers(5)}") for index in range(30_000)),
    }
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = OUTPUT_DIRECTORY / f"{shape}.csv"
    pd.DataFrame(rows_by_shape[shape], columns=["head", "relation", "tail"]).to_csv(path, index=False)
    return path


def generate_graph(fact_count: int, relation_count: int) -> Graph:
    """Generate the built-in graph, whose degrees are heavy-tailed. More relations come from splitting each by head."""
    graph = generate_synthetic_graph(int(fact_count / FACTS_PER_PERSON), np.random.default_rng(0))
    if relation_count == graph.num_relations:
        return graph
    heads, relations, tails = graph.facts.T
    part_count = relation_count // 6
    split_relations = (relations * part_count + heads // 8 % part_count) % relation_count
    labels = [f"r{index}" for index in range(relation_count)]
    return Graph.from_triples(np.column_stack([heads, split_relations, tails]), list(graph.entities), labels)


def convert_graph(name: str, extension: str) -> Path:
    """Return the path of the graph's facts in the file format of `extension`."""
    directory = prepare_graph_directory(name)
    path = directory / f"facts.{extension}"
    if path.exists():
        return path
    frame = pd.read_csv(directory / "train.txt", sep="\t", names=["head", "relation", "tail"], dtype=str)
    match extension:
        case "nt" | "ttl":
            iris = frame.apply(lambda column: "<http://example.org/" + column.str.replace(" ", "_") + ">")
            iris.assign(end=".").to_csv(path, sep=" ", header=False, index=False)
        case "jsonl":
            frame.to_json(path, orient="records", lines=True)
        case "parquet":
            frame.to_parquet(path, index=False)
        case "xlsx":
            frame.to_excel(path, index=False)
        case _:
            frame.to_csv(path, index=False)
    return path
