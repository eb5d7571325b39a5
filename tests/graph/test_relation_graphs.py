"""The relation graphs of TARGI and InGram, and the L-WD scores."""

from itertools import product

import numpy as np
import pytest
from support import build_graph, build_random_graph, get_directed_triples

from targi.graph.statistics.affinity import compute_affinity, find_nearest_relations
from targi.graph.statistics.lwd import compute_type_scores
from targi.graph.statistics.topology import PATTERNS, build_relation_graphs, count_patterns


@pytest.mark.parametrize("seed", range(15))
def test_relation_graphs_match_enumeration_of_edge_pairs(seed):
    graph = build_random_graph(seed, entities=15, relations=6, facts=18)
    expected = {pattern: set() for pattern in PATTERNS}
    for (h1, r1, t1), (h2, r2, t2) in product(get_directed_triples(graph), repeat=2):
        matches = {
            "H-T": h1 == t2,
            "T-T": t1 == t2,
            "H-H": h1 == h2,
            "T-H": t1 == h2,
            "PARA": (h1, t1) == (h2, t2),
            "LOOP": (h1, t1) == (t2, h2),
        }
        for pattern in filter(matches.get, matches):
            expected[pattern].add((r1, r2))

    matrices = build_relation_graphs(graph)
    assert {pattern: set(zip(*matrix.nonzero(), strict=True)) for pattern, matrix in matrices.items()} == expected


def test_pattern_counts_match_known_values():
    counts = count_patterns(build_graph("a p b", "a q b", "b r c"))
    assert counts["pairs_by_pattern"] == {"H-T": 2, "T-T": 2, "H-H": 2, "T-H": 2, "PARA": 2, "LOOP": 0}
    assert counts["pairs_by_count"] == {"1": 4, "2": 0, "3": 2, "4": 0, "5": 0, "6": 0}


@pytest.mark.parametrize("seed", range(5))
def test_affinity_and_nearest_relations_match_dense_formula(seed):
    graph = build_random_graph(seed)
    head_counts, tail_counts = np.zeros((2, graph.num_entities, graph.num_directed_relations))
    for head, relation, tail in get_directed_triples(graph):
        head_counts[head, relation] += 1
        tail_counts[tail, relation] += 1
    expected = sum(counts.T @ np.diag(counts.sum(1) ** -2) @ counts for counts in (head_counts, tail_counts))
    np.testing.assert_allclose(compute_affinity(graph).toarray(), expected)

    np.fill_diagonal(expected, 0)
    selected_affinities = find_nearest_relations(graph, 2).toarray() * expected
    np.testing.assert_allclose(selected_affinities.sum(1), np.sort(expected)[:, -2:].sum(1))


def test_lwd_scores_match_known_values():
    # The columns of B are: heads of p {a, b}, heads of q {a, y}, tails of p {x, y} and tails of q {z}.
    # As a tail of p, being a tail of p scores 1. Being a head of q scores 0.5, as half of those are tails of p.
    graph = build_graph("a p x", "b p y", "a q z", "y q z")
    tail_scores, head_scores = compute_type_scores(graph).score_tails(np.array([0, 2]))
    assert dict(zip(graph.entities, tail_scores, strict=True)) == {"a": 0.5, "b": 0, "x": 1, "y": 1.5, "z": 0}
    assert dict(zip(graph.entities, head_scores, strict=True)) == {"a": 1.5, "b": 1, "x": 0, "y": 0.5, "z": 0}
