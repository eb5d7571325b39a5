"""The optimised kernels against their reference implementations, and their buffers under Numba's bounds checks."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import build_graph, build_random_graph, instantiate_component

from targi import load_model
from targi.data.splits.connected import hold_out_facts
from targi.evaluation.dense import DenseScorer
from targi.evaluation.sparse import SparseScorer
from targi.evidence import group_counts, prior_ranking, query_engine
from targi.evidence.mined_graph import mine_graph
from targi.evidence.retrieval import RetrievalBuffers, RetrievalState, find_rule_matches
from targi.evidence.rule_matches import PEER_BUDGETS, PEERS, SIBLINGS

MODEL_OVERRIDES = [
    ["model.width=20", "model.blocks=0", "model.shortlist=1"],
    ["model.width=128", "model.blocks=1", "model.shortlist=7", "model.without=[paths,types]"],
    ["model.width=130", "model.blocks=3", "model.shortlist=500"],
]
UNLIMITED_WORK = 10**9


@pytest.mark.parametrize("overrides", MODEL_OVERRIDES, ids=lambda overrides: overrides[0])
@pytest.mark.parametrize(("seed", "entity_count"), [(0, 8), (1, 60), (2, 300)])
def test_sparse_scoring_matches_dense_scoring(overrides, seed, entity_count, monkeypatch):
    # With small limits, the output buffer overflows and the cached prior rankings have to grow.
    monkeypatch.setattr(query_engine, "OUTPUT_BUFFER_SLACK", 50)
    monkeypatch.setattr(prior_ranking, "MIN_CACHED_ENTITIES", 1)
    graph = build_random_graph(seed, entities=entity_count, relations=4, facts=400)
    known_graph, targets = hold_out_facts(graph, 0.2, np.random.default_rng(0))
    queries = graph.both_ways(targets)
    model = instantiate_component("model", "evidence", *overrides)
    sparse = SparseScorer(model, known_graph)
    dense = DenseScorer(model, known_graph)

    rank_differences = np.abs(sparse.compute_ranks(queries, graph) - dense.compute_ranks(queries, graph))
    assert rank_differences.max() <= 1  # rounding may swap two nearly equal scores
    assert rank_differences.mean() < 0.02
    np.testing.assert_allclose(sparse.score_triples(queries), dense.score_triples(queries), atol=1e-4)
    dense_scores = dense.score_queries(queries)
    for top in (1, 12, 1000):
        actual = sparse.find_top_answers(queries, top)
        expected = dense.find_top_answers(queries, top)
        np.testing.assert_array_equal(actual.query_index, expected.query_index)
        np.testing.assert_allclose(actual.score, expected.score, atol=1e-4)
        np.testing.assert_allclose(actual.score, dense_scores[actual.query_index, actual.entity], atol=1e-4)


def test_precomputed_group_counts_match_on_demand_counts(world, monkeypatch):
    queries = world.both_ways(world.facts)[::50]
    precomputed = load_model().prepare(world)
    monkeypatch.setattr(group_counts, "MAX_ENTRIES_PER_EDGE", 0)
    on_demand = load_model().prepare(world)

    assert len(precomputed.mined.group_counts.relation) > 0
    assert len(on_demand.mined.group_counts.relation) == 0
    np.testing.assert_equal(
        precomputed.compute_reranker_inputs(queries, 1)._asdict(),
        on_demand.compute_reranker_inputs(queries, 1)._asdict(),
    )


def test_reranking_does_not_modify_its_inputs(world):
    model = load_model(without=["walks"])
    inputs = model.prepare(world).compute_reranker_inputs(world.facts[:5], 1)
    original_inputs = {name: array.copy() for name, array in inputs._asdict().items()}

    scores = model.rerank_shortlists(inputs)

    np.testing.assert_equal(inputs._asdict(), original_inputs)
    assert scores.isfinite().all()
    assert torch.equal(scores, model.rerank_shortlists(inputs))


def test_sparse_query_does_not_scan_all_entities(world, monkeypatch):
    scorer = SparseScorer(load_model(), world)
    queries = world.both_ways(world.facts[::100])
    # These are the two functions that take time in proportion to the number of entities.
    monkeypatch.delattr(prior_ranking, "compute_all_priors")
    monkeypatch.delattr(query_engine, "fill_reranker_inputs")

    assert len(scorer.find_top_answers(queries, 3).entity) == 3 * len(queries)


def allocate_retrieval(graph, fan_out, budget):
    mined = mine_graph(graph, fan_out, budget, UNLIMITED_WORK, 1)
    return mined, RetrievalState.allocate_buffers(mined, 5), RetrievalBuffers.allocate_buffers(mined)


def check_worst_case_queries():
    """Run, for each kind of rule, a query that uses up its budget."""
    budget = 20
    facts = [f"path_head step{step} w{step}_{end}" for step in range(7) for end in range(budget)]
    facts += [f"path_head r w{step}_0" for step in range(7)]
    facts += [f"{member} in club" for member in ("peer_head", "p0", "p1", "p2", "p3", "p4")]
    facts += [f"p{peer} r a{peer}_{answer}" for peer in range(5) for answer in range(budget)]
    facts += ["sibling_head r item", "item kind ka", "item kind kb"]
    facts += [f"s{kind}{index} kind k{kind}" for kind in "ab" for index in range(budget - 2)]
    graph = build_graph(*facts)
    relation = graph.relation_to_index["r"]
    mined, state, buffers = allocate_retrieval(graph, 1000, budget)

    def count_entries(head, kinds):
        find_rule_matches(mined, graph.entity_to_index[head], relation, state, buffers)
        match_count = state.matches.segments.segment_count[0]
        entry_counts = np.diff(state.matches.segments.offsets[: match_count + 1])
        return entry_counts[np.isin(state.matches.records["kind"][:match_count], kinds)].sum()

    assert count_entries("path_head", range(PEERS)) >= 7 * budget
    assert count_entries("peer_head", [PEERS]) == PEER_BUDGETS * budget
    assert count_entries("sibling_head", [SIBLINGS]) == 2 * (budget - 2)

    # A buffer that is one entry too short must raise, which shows that bounds checks are enabled.
    short_segments = state.matches.segments._replace(entity=np.empty(PEER_BUDGETS * budget - 1, np.int32))
    short_state = state._replace(matches=state.matches._replace(segments=short_segments))
    with pytest.raises(IndexError):
        find_rule_matches(mined, graph.entity_to_index["peer_head"], relation, short_state, buffers)


def check_random_queries():
    """Run queries that match all kinds of rule at once, under small and large budgets."""
    graphs = [
        build_random_graph(0, 30, 12, 1500),
        build_random_graph(1, 200, 3, 400),
        build_random_graph(2, 60, 1, 200),
    ]
    for budget in (1, 2, 3, 10, 50, 400):
        for graph in graphs:
            mined, state, buffers = allocate_retrieval(graph, budget + 1, budget)
            for head, relation in np.ndindex(graph.num_entities, 2):
                find_rule_matches(mined, head, relation, state, buffers)


@pytest.mark.slow
def test_rule_matching_stays_within_buffer_bounds():
    # Numba reads these settings on import, so the checks need a new process, with a cache of its own.
    directory = Path(__file__).parent
    python_path = [str(directory), str(directory.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": "compiled",
        "PYTHONPATH": os.pathsep.join(python_path),
    }
    code = "import test_engine; test_engine.check_worst_case_queries(); test_engine.check_random_queries()"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
