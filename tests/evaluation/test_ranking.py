"""Filtered ranks, the metrics over them, and the sampled estimate."""

import numpy as np
import pytest
import torch
from support import CPU, build_graph, build_random_graph, get_directed_triples, instantiate_component

from targi import TargiError
from targi.data.dataset import Dataset
from targi.data.splits.connected import hold_out_facts
from targi.evaluation.dense import DenseScorer
from targi.evaluation.estimate import RankEstimator
from targi.evaluation.metrics import RankMetrics, pool_metrics
from targi.evaluation.unscored import compute_unscored_ranks
from targi.models.base import Model


class ScoreTableModel(Model):
    """Looks its scores up in a table `[N, 2R, N]`."""

    def __init__(self, table):
        super().__init__()
        self.table = table

    def score_all(self, encoded, heads, relations):
        return self.table[heads, relations].float()


def get_table_shape(graph):
    return graph.num_entities, graph.num_directed_relations, graph.num_entities


@pytest.mark.parametrize("score", [0.0, -3.0, 1e30])
def test_tied_scores_get_the_mean_rank(score):
    graph = build_graph("a r b", "b r c", "d r e", "e r e")
    targets = np.array([[0, 0, 2]])
    scorer = DenseScorer(ScoreTableModel(torch.full(get_table_shape(graph), score)), graph)
    # Filtering the known answer b leaves 4 of the 5 entities.
    assert scorer.compute_ranks(targets, graph.with_added_facts(targets)).tolist() == [2.5]


@pytest.mark.parametrize("score", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_score_is_rejected(score):
    graph = build_graph("a r b", "b r c")
    targets = np.array([[0, 0, 2]])
    table = torch.zeros(get_table_shape(graph))
    table[0, 0, 2] = score
    with pytest.raises(TargiError, match="NaN"):
        DenseScorer(ScoreTableModel(table), graph).compute_ranks(targets, graph.with_added_facts(targets))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("chunk_size", [1, 3, 1000])
def test_ranks_match_reference_at_any_chunk_size(seed, chunk_size):
    full_graph = build_random_graph(seed, facts=50)
    graph, targets = hold_out_facts(full_graph, 0.3, np.random.default_rng(seed))
    table = torch.randint(4, get_table_shape(graph), generator=torch.Generator().manual_seed(seed))
    queries = graph.both_ways(targets)
    true_triples = get_directed_triples(full_graph)
    expected = []
    for head, relation, tail in queries.tolist():
        scores = table[head, relation].tolist()
        if not graph.has_self_loops[relation]:
            scores[head] = -1
        competitors = [score for entity, score in enumerate(scores) if (head, relation, entity) not in true_triples]
        expected.append(1 + sum(score > scores[tail] for score in competitors) + competitors.count(scores[tail]) / 2)

    scorer = DenseScorer(ScoreTableModel(table), graph)
    scorer.chunk_size = chunk_size
    assert scorer.compute_ranks(queries, full_graph).tolist() == expected


def test_metrics_and_breakdowns_match_known_values():
    graph = build_graph("a new b", "b old c")
    rank_metrics = RankMetrics(Dataset("toy", [build_graph("x old y")], graph, graph.facts, graph.facts))
    rank_metrics.update(torch.tensor([1.0, 2.0]), torch.tensor([0, 1]))
    rank_metrics.update(torch.tensor([4.0, 20.0]), torch.tensor([2, 3]))
    metrics = rank_metrics.compute()

    expected = {"mr": 6.75, "mrr": 0.45, "hits_at_1": 0.25, "hits_at_3": 0.5, "hits_at_10": 0.75, "queries": 4}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert pool_metrics(*metrics["by_direction"].values()) == pytest.approx(expected)
    assert {name: group["mr"] for name, group in metrics["by_direction"].items()} == {"tail": 1.5, "head": 12}
    assert {name: group["mr"] for name, group in metrics["by_novelty"].items()} == {"unseen": 2.5, "seen": 11}
    assert metrics["by_relation"]["old"]["mrr"] == pytest.approx(0.275)


def test_unscored_targets_rank_behind_entities_with_facts():
    graph = build_graph("a r b", "b r c")
    unscored = {"valid": [("c", "r", "y")], "test": [("a", "r", "x")]}
    # As a tail, x follows a and c (b is filtered) and ties with y. As a head, a ties with the other 4 entities.
    assert compute_unscored_ranks(unscored, "test", graph).tolist() == [[3.5], [3.0]]


def test_rank_estimate_is_optimistic_and_exact_with_all_candidates(world):
    graph, targets = hold_out_facts(world, 0.1, np.random.default_rng(0))
    scorer = DenseScorer(instantiate_component("model", "pagerank"), graph)
    queries = graph.both_ways(targets)
    exact_ranks = scorer.compute_ranks(queries, world)

    np.testing.assert_array_equal(RankEstimator(graph, world, 10_000, CPU).estimate_ranks(scorer, queries), exact_ranks)
    estimated_ranks = RankEstimator(graph, world, 100, CPU).estimate_ranks(scorer, queries)
    assert (estimated_ranks <= exact_ranks).all()
    assert (estimated_ranks < exact_ranks).any()
