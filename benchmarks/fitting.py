"""The figures of docs/fitting.md, from `targi fit` itself.

    python benchmarks/fitting.py accuracy MODE [DATASET ...]    MODE is structure, ngrams or language
    python benchmarks/fitting.py isolated MODE DATASET ...      with all facts of 5% of the entities held out
    python benchmarks/fitting.py speed MODE DATASET ...         of the models that `accuracy` saved

Datasets are read from $TARGI_DATA. Names are used where it holds a node table; FB15k-237's serves the FB datasets too.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import INGRAM_DATASETS
from graphs import OUTPUT_DIRECTORY, find_dataset_directory, make_queries

import targi
from targi.data.dataset import read_dataset
from targi.evaluation.sparse import create_scorer
from targi.models.baselines import Popularity

FLAGS_BY_MODE = {
    "structure": ["--structure-only"],
    "ngrams": [],
    "language": ["--text-model", "sentence-transformers/all-MiniLM-L6-v2"],
}
OTHER_DATASETS = ["FB15k-237", "WN18RR", "hetionet-sample", "codex-s", "codex-m", "kinship", "umls"]
MINUTES = os.environ.get("MINUTES", "10")
ISOLATED_FRACTION = 0.05


def find_node_table(name: str, mode: str) -> Path | None:
    """Return the dataset's node table, if it has one and `mode` uses text."""
    if mode == "structure":
        return None
    path = find_dataset_directory("FB15k-237" if name.startswith("FB") else name) / "nodes.tsv"
    return path if path.exists() else None


def fit_model(facts: Path, name: str, mode: str, group: str) -> tuple[Path, float]:
    """Run `targi fit`, and return the model's directory and the elapsed seconds."""
    model_directory = OUTPUT_DIRECTORY / group / f"{name}-{mode}"
    command = [Path(sys.executable).with_name("targi"), "fit", facts, model_directory, "--minutes", MINUTES]
    command += FLAGS_BY_MODE[mode]
    if nodes := find_node_table(name, mode):
        command += ["--nodes", nodes]
    start = time.monotonic()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return model_directory, time.monotonic() - start


def report_accuracy(mode: str, *names: str) -> None:
    """Fit a model to each dataset, and print its test MRR."""
    for name in names or INGRAM_DATASETS + OTHER_DATASETS:
        directory = find_dataset_directory(name)
        model_directory, seconds = fit_model(directory, name, mode, "fitted")
        test = targi.evaluate(directory, model_directory, nodes=find_node_table(name, mode))["test"]
        print(f"{name}, {mode}: test MRR {test['mrr']:.4f} over {test['queries']:,}, after {seconds:.0f} s", flush=True)


def report_isolated_accuracy(mode: str, *names: str) -> None:
    """Print the MRR of queries about entities that have no facts in the graph that the model was fitted to.

    The targets are those entities' training facts. They and the dataset's validation and test facts are filtered.
    """
    for name in names:
        original = read_dataset(find_dataset_directory(name))
        graph = original.known
        is_isolated = np.random.default_rng(1).random(graph.num_entities) < ISOLATED_FRACTION
        is_target = is_isolated[graph.facts[:, [0, 2]]].any(axis=1)
        directory = OUTPUT_DIRECTORY / f"{name}-isolated"
        directory.mkdir(parents=True, exist_ok=True)
        for file_name, facts in (("train.txt", graph.facts[~is_target]), ("test.txt", graph.facts[is_target])):
            pd.DataFrame(graph.get_triple_labels(facts)).to_csv(
                directory / file_name, sep="\t", header=False, index=False
            )
        model_directory, seconds = fit_model(directory / "train.txt", name, mode, "isolated")

        dataset = read_dataset(directory, nodes=find_node_table(name, "ngrams")).with_isolated_entities()
        queries = dataset.known.both_ways(dataset.test)
        queries = queries[np.isin(dataset.known.entities, graph.entities[is_isolated])[queries[:, 0]]]
        original_targets = np.concatenate([original.valid, original.test])
        original_targets = dataset.known.reindex_triples(original_targets, graph.entities, graph.relations)
        filter_graph = dataset.build_filter_graph().with_added_facts(
            original_targets[(original_targets >= 0).all(axis=1)]
        )
        models = {"popularity": Popularity(), f"{mode}, after {seconds:.0f} s": targi.load_model(model_directory)}
        for label, model in models.items():
            mrr = (1 / create_scorer(model, dataset.known).compute_ranks(queries, filter_graph)).mean()
            print(f"{name}, {label}: MRR {mrr:.4f} over {len(queries):,} queries about isolated entities", flush=True)


def report_speed(mode: str, *names: str) -> None:
    """Print the rate at which a Predictor gives the top ten answers to distinct test queries, batched and singly."""
    for name in names:
        dataset = read_dataset(find_dataset_directory(name), nodes=find_node_table(name, mode))
        targets = dataset.known.get_triple_labels(np.random.default_rng(0).permutation(dataset.test)[:500])
        queries = pd.DataFrame(make_queries(targets)).drop_duplicates()
        single_queries = [[None if label == "?" else label for label in query] for query in queries[:200].to_numpy()]
        for label, model in (("default", None), (mode, OUTPUT_DIRECTORY / "fitted" / f"{name}-{mode}")):
            predictor = targi.Predictor(dataset.known, model)
            batch_end_times = []
            for _ in range(3):
                predictor.answer(queries)
                batch_end_times.append(time.perf_counter())
            single_end_times = []
            for query in single_queries:
                predictor.predict(*query)
                single_end_times.append(time.perf_counter())
            batch_rate = len(queries) / np.median(np.diff(batch_end_times))
            single_rate = 1 / np.mean(np.diff(single_end_times))
            print(f"{name}, {label}: {batch_rate:,.0f} queries a second in a batch, {single_rate:,.0f} singly")


COMMANDS = {"accuracy": report_accuracy, "isolated": report_isolated_accuracy, "speed": report_speed}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])
