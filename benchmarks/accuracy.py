"""The accuracy figures of docs/evidence.md and docs/prediction.md.

    python benchmarks/accuracy.py test                  the pre-trained model on every dataset
    python benchmarks/accuracy.py valid MODEL_DIR ...   any models, by dataset family, on validation targets
    python benchmarks/accuracy.py pruning | reasons

Datasets are read from $TARGI_DATA if they are there, and downloaded otherwise.
"""

import sys

import numpy as np
import pandas as pd
from graphs import find_dataset_directory

import targi
from targi.data.dataset import Dataset, read_dataset
from targi.evaluation.dense import DenseScorer
from targi.evaluation.sparse import create_scorer

DATASET_FAMILIES = {
    "NL": ["NL-0", "NL-25", "NL-50", "NL-75", "NL-100"],
    "FB": ["FB-25", "FB-50", "FB-75", "FB-100"],
    "WK": ["WK-25", "WK-50", "WK-75", "WK-100"],
}
INGRAM_DATASETS = [name for names in DATASET_FAMILIES.values() for name in names]
OTHER_DATASETS = ["grail/fb237_v1", "grail/WN18RR_v1", "ilpc/small"]


def compute_validation_mrr(model, dataset: Dataset, max_queries: int) -> float:
    """Return the filtered MRR over a seeded sample of the validation queries."""
    queries = np.random.default_rng(0).permutation(dataset.known.both_ways(dataset.valid))[:max_queries]
    ranks = create_scorer(model, dataset.known).compute_ranks(queries, dataset.build_filter_graph())
    return (1 / ranks).mean().item()


def report_test_metrics() -> None:
    """Print the pre-trained model's test metrics. GraIL's datasets pool their validation and test targets."""
    metrics = {
        name: targi.evaluate(find_dataset_directory(name))["valid_and_test" if "grail" in name else "test"]
        for name in INGRAM_DATASETS + OTHER_DATASETS
    }
    table = pd.DataFrame(metrics).T[["mrr", "hits_at_1", "hits_at_10"]].astype(float)
    print(table.round(4))
    print("mean of InGram's 13:", table.loc[INGRAM_DATASETS].mean().round(4).to_dict())


def report_validation_mrr(*model_directories: str) -> None:
    """Print each model's mean validation MRR by dataset family."""
    datasets = {name: read_dataset(find_dataset_directory(name)) for name in INGRAM_DATASETS + OTHER_DATASETS}
    groups = DATASET_FAMILIES | {"all 13": INGRAM_DATASETS} | {name: [name] for name in OTHER_DATASETS}
    for directory in model_directories:
        model = targi.load_model(directory)
        mrr = pd.Series({name: compute_validation_mrr(model, dataset, 3000) for name, dataset in datasets.items()})
        print(directory, {group: round(float(mrr[names].mean()), 3) for group, names in groups.items()})


def report_pruning_loss() -> None:
    """Print the validation MRR with the default shortlist, and with every entity reranked."""
    for name in ("NL-50", "FB-100", "WK-100"):
        dataset = read_dataset(find_dataset_directory(name))
        pruned_mrr = compute_validation_mrr(targi.load_model(), dataset, 1500)
        exhaustive_mrr = compute_validation_mrr(targi.load_model(shortlist=dataset.known.num_entities), dataset, 1500)
        print(f"{name}: shortlist {pruned_mrr:.4f}, every entity {exhaustive_mrr:.4f}")


def report_explanation_fidelity() -> None:
    """Print how often an answer's score falls when its cited facts are removed and the rules are mined again.

    Even queries test the top answer, and odd queries a random one of the top ten.
    """
    for name in ("NL-100", "FB-100", "WK-75"):
        dataset = read_dataset(find_dataset_directory(name))
        graph = dataset.known
        predictor = targi.Predictor(graph)
        scorer = DenseScorer(targi.load_model(), graph)
        facts = pd.MultiIndex.from_tuples(graph.get_triple_labels(graph.facts))
        rng = np.random.default_rng(0)
        is_lower = []
        for index, (head, relation, _) in enumerate(rng.permutation(graph.both_ways(dataset.valid))[:200]):
            query = np.array([[head, relation]])
            scores = scorer.score_queries(query)[0]
            tail = scores.topk(10).indices[rng.integers(10) * (index % 2)].item()
            (triple,) = graph.get_triple_labels(np.array([[head, relation, tail]]))
            cited_facts = predictor.explain(*triple, "tail" if relation < graph.num_relations else "head").facts
            is_cited = facts.isin(cited_facts)
            assert is_cited.sum() == len(cited_facts)
            ablated_scores = DenseScorer(scorer.model, graph.with_facts(graph.facts[~is_cited])).score_queries(query)[0]
            is_lower.append(bool(ablated_scores[tail] < scores[tail]))
        print(f"{name}: lower for {np.mean(is_lower[::2]):.1%} of top answers, {np.mean(is_lower[1::2]):.1%} of others")


COMMANDS = {
    "test": report_test_metrics,
    "valid": report_validation_mrr,
    "pruning": report_pruning_loss,
    "reasons": report_explanation_fidelity,
}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])
