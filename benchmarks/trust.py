"""The figures of docs/trust.md.

python benchmarks/trust.py calibration [DATASET ...]    with the default model
python benchmarks/trust.py fitted [DATASET ...]         the same, with a model from half a minute of `fit`
python benchmarks/trust.py audit | classification
"""

import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from graphs import find_dataset_directory

import targi
from targi.data.dataset import read_dataset
from targi.data.synthetic import generate_synthetic_graph
from targi.graph.graph import Graph
from targi.graph.statistics.missing_counts import MissingCountEstimator

TRIPLE_COLUMNS = ["head", "relation", "tail"]
DATASETS = ("world", "codex-s", "FB-100", "hetionet-sample")
ERROR_KINDS = np.array(["reversed", "random tail", "same type"])
QUERY_COUNT = 2000  # with a known answer, and again without one
MIN_QUERIES_PER_RELATION = 100  # below this, a relation's calibration error is mostly sampling noise


def load_true_graph(name: str) -> Graph:
    """Return the facts that count as true. They exclude the test targets."""
    if name == "world":
        return generate_synthetic_graph(2000, np.random.default_rng(5), complete=True)
    dataset = read_dataset(find_dataset_directory(name))
    return dataset.known.with_added_facts(dataset.valid)


def sample_queries(graph: Graph, rng: np.random.Generator) -> pd.DataFrame:
    """Sample queries with a known answer, and plausible queries with none, without regard to the held-out facts."""
    plausible_queries = next(
        MissingCountEstimator(graph).iterate_queries_by_priority(np.arange(graph.num_directed_relations))
    )[0]
    has_answer = graph.count_answers(plausible_queries) > 0
    groups = plausible_queries[has_answer], plausible_queries[~has_answer][: has_answer.sum()]
    queries = np.concatenate([rng.permutation(group)[:QUERY_COUNT] for group in groups])
    triples = graph.get_triple_labels(np.column_stack([queries, queries[:, 0]]))
    is_tail_query = queries[:, 1] < graph.num_relations
    rows = [
        (head, relation, "?") if is_tail else ("?", relation, tail)
        for (head, relation, tail), is_tail in zip(triples, is_tail_query, strict=True)
    ]
    return pd.DataFrame(rows, columns=TRIPLE_COLUMNS)


def report_calibration(*names: str, fit: bool = False) -> None:
    """Print the expected calibration error (ECE, ten bins) of top answers, with 10% and 30% of the facts held out."""
    for name in names or DATASETS:
        true_graph = load_true_graph(name)
        for missing_fraction in (0.1, 0.3):
            rng = np.random.default_rng(0)
            graph = true_graph.extract_subgraph(rng.random(len(true_graph.facts)) > missing_fraction)
            with tempfile.TemporaryDirectory() as model_directory:
                if fit:
                    targi.fit(graph, model_directory, minutes=0.5, structure_only=True)
                predictor = targi.Predictor(
                    graph, model_directory if fit else None, missing=None if name == "world" else missing_fraction
                )
            queries = sample_queries(graph, rng)
            answers = predictor.answer(queries, top=1)
            is_true = pd.MultiIndex.from_frame(answers[TRIPLE_COLUMNS]).isin(
                true_graph.get_triple_labels(true_graph.facts)
            )
            residuals = answers["probability"] - is_true
            bins = (answers["probability"] * 10).astype(int)
            calibration_error = residuals.groupby(bins).sum().abs().sum() / len(residuals)
            is_tail_query = (queries["tail"] == "?").to_numpy()[answers["query"] - 1]
            by_relation = residuals.groupby([answers["relation"], is_tail_query])
            max_relation_error = by_relation.mean()[by_relation.size() >= MIN_QUERIES_PER_RELATION].abs().max()
            print(
                f"{name}, {missing_fraction:.0%} held out, assumed {predictor.missing:.1%}: "
                f"ECE {calibration_error:.3f}, worst relation {max_relation_error:.3f}, "
                f"mean probability {answers['probability'].mean():.3f}",
                flush=True,
            )


def report_audit_recall() -> None:
    """Corrupt 1% of the facts, a third in each of `ERROR_KINDS`, and print their recall in the audit's top 2%."""
    for name in ("codex-s", "FB-25"):
        graph = load_true_graph(name)
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(graph.facts))[: len(graph.facts) // 100]
        errors = graph.facts[rows]
        kinds = np.arange(len(rows)) % 3
        errors[kinds == 0] = errors[kinds == 0, ::-1]
        errors[kinds == 1, 2] = rng.integers(graph.num_entities, size=(kinds == 1).sum())
        errors[kinds == 2, 2] = [
            rng.choice(graph.facts[graph.facts[:, 1] == relation, 2]) for relation in errors[kinds == 2, 1]
        ]
        is_false = ~graph.contains_triples(errors)
        corrupted_graph = graph.with_facts(np.delete(graph.facts, rows[is_false], 0)).with_added_facts(errors[is_false])
        suspects = targi.Predictor(corrupted_graph.drop_unused_labels()).score(top=len(corrupted_graph.facts) // 50)
        suspect_triples = pd.MultiIndex.from_frame(suspects[TRIPLE_COLUMNS])
        is_detected = pd.MultiIndex.from_tuples(graph.get_triple_labels(errors)).isin(suspect_triples)
        by_kind = pd.Series(is_detected[is_false]).groupby(ERROR_KINDS[kinds[is_false]])
        print(name, by_kind.agg(["mean", "size"]).round(2).T.to_dict(), flush=True)


def compute_accuracy(positives: np.ndarray, negatives: np.ndarray, threshold: float) -> float:
    """Return the accuracy of classifying the values above `threshold` as positive."""
    return np.append(positives > threshold, ~(negatives > threshold)).mean()


def report_triple_classification() -> None:
    """Print the test accuracy on CoDEx-S, which needs its `valid_negatives.txt` and `test_negatives.txt`."""
    directory = find_dataset_directory("codex-s")
    predictor = targi.Predictor(directory / "train.txt")
    for column in ("probability", "score"):
        valid, valid_negatives, test, test_negatives = (
            predictor.score(directory / f"{name}.txt")[column].to_numpy()
            for name in ("valid", "valid_negatives", "test", "test_negatives")
        )
        threshold = max(valid, key=partial(compute_accuracy, valid, valid_negatives))
        accuracy = compute_accuracy(test, test_negatives, threshold)
        print(f"{column}: test accuracy {accuracy:.3f} at {threshold:.4f}, chosen on validation data")


COMMANDS = {
    "calibration": report_calibration,
    "fitted": partial(report_calibration, fit=True),
    "audit": report_audit_recall,
    "classification": report_triple_classification,
}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])
