"""Every hold-out strategy keeps the two facts of an undirected edge together."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from support import build_graph

from targi.data.dataset import NO_TRIPLES, Dataset
from targi.data.splits.benchmark import split_graph
from targi.data.splits.connected import hold_out_facts
from targi.data.splits.folds import select_disjoint_holdouts
from targi.data.splits.hashed import LabelHasher
from targi.data.splits.random_holdout import hold_out_random_facts


def build_mixed_graph():
    """`near` is undirected, and so is `wed`, which is too small to be detected as symmetric. `likes` is directed."""
    edges = [(f"e{head}", "near", f"e{tail}") for head, tail in combinations(range(16), 2) if (head + tail) % 3]
    edges += [("e0", "wed", "e1"), ("e2", "wed", "e3"), ("e4", "near", "e4")]
    directed_facts = [(f"e{head}", "likes", f"e{(head + 3) % 16}") for head in range(16)]
    graph = build_graph(*edges, *(edge[::-1] for edge in edges), *directed_facts)
    return replace(graph, undirected_relations=frozenset({"near", "wed"}))


GRAPH = build_mixed_graph()


def select_calibration_targets(rng):
    is_eligible = rng.random(len(GRAPH.facts)) < 0.9
    return GRAPH.facts[select_disjoint_holdouts(GRAPH, LabelHasher(GRAPH), is_eligible, 0.4, 1)[0]]


def select_fewer_validation_targets(rng):
    dataset = Dataset("graph", [GRAPH], GRAPH, NO_TRIPLES, NO_TRIPLES).with_validation_targets(0.3)
    return dataset.with_fewer_validation_targets(rng.random(len(dataset.valid)) < 0.7).valid


@pytest.mark.parametrize(
    "select_targets",
    [
        lambda rng: hold_out_facts(GRAPH, 0.3, rng).targets,
        lambda rng: hold_out_facts(GRAPH, 0.3, rng, keep=rng.random(len(GRAPH.facts)) < 0.3).targets,
        lambda rng: hold_out_random_facts(GRAPH, rng).targets,
        select_calibration_targets,
        select_fewer_validation_targets,
    ],
)
def test_holdout_contains_the_reverse_of_each_undirected_target(select_targets):
    for seed in range(10):
        targets = select_targets(np.random.default_rng(seed))
        undirected_targets = targets[GRAPH.is_undirected[targets[:, 1]]]
        assert len(undirected_targets) > 5
        assert len(np.unique(targets, axis=0)) == len(targets)
        assert GRAPH.with_facts(targets).contains_triples(undirected_targets[:, ::-1]).all()


@pytest.mark.parametrize("kind", ["transductive", "new-entities"])
def test_benchmark_file_contains_the_reverse_of_each_undirected_fact(kind):
    graphs = split_graph(GRAPH, kind, valid=0.15, test=0.15, inference=0.5, new_relations=0, seed=0)
    assert {"train", "valid", "test"} <= graphs.keys()
    for graph in graphs.values():
        assert graph.contains_triples(graph.facts[graph.is_undirected[graph.facts[:, 1]], ::-1]).all()
