"""Calibration and consistency of the probabilities, on synthetic graphs."""

import re

import numpy as np
import pandas as pd
import pytest
from support import build_graph

from targi import Predictor
from targi.calibration import holdout
from targi.calibration.calibrator import CalibrationFeatures
from targi.data.synthetic import generate_synthetic_graph
from targi.files import PROJECT_ROOT
from targi.graph.statistics.missing_counts import MissingCountEstimator

TRIPLE_COLUMNS = ["head", "relation", "tail"]


def join_notes(frame):
    return " ".join(frame.attrs["notes"])


def build_tail_queries(relation, heads):
    return pd.DataFrame([(head, relation, "?") for head in heads])


def find_heads(graph, relation):
    return {fact[0] for fact in graph.get_triple_labels(graph.facts) if fact[1] == relation}


@pytest.fixture(scope="module")
def predictor():
    return Predictor(PROJECT_ROOT / "examples/facts.csv")


@pytest.fixture(scope="module")
def complete_graph():
    return generate_synthetic_graph(600, np.random.default_rng(1), complete=True)


@pytest.mark.parametrize("relation", ["born_in", "citizen_of"])
def test_functional_relation_probability_depends_on_known_answer(predictor, relation):
    answered = find_heads(predictor.graph, relation)
    unanswered = find_heads(predictor.graph, "works_at") - answered
    assert predictor.answer(build_tail_queries(relation, answered), top=1)["probability"].mean() < 0.03
    assert predictor.answer(build_tail_queries(relation, unanswered), top=1)["probability"].mean() > 0.7
    assert re.search(
        rf"\b{len(answered)}\b.*head of {relation}", join_notes(predictor.predict(min(answered), relation))
    )


def test_incompatible_query_gets_low_probability_and_counts(predictor):
    frame = predictor.predict("Baren Ltd", "born_in")
    assert frame["probability"].max() < 0.05
    assert re.search(r"Baren Ltd\D+7\D+0\D+head of born_in", join_notes(frame))


def test_probability_is_independent_of_query_direction(predictor):
    results = predictor.predict(top=30)
    scored = predictor.score(results[TRIPLE_COLUMNS])
    np.testing.assert_allclose(scored["probability"], results["probability"], atol=1e-4)
    for head, relation, tail, expected in results[[*TRIPLE_COLUMNS, "probability"]][::4].to_numpy():
        for arguments in ({"head": head, "relation": relation}, {"tail": tail, "relation": relation}, {"entity": head}):
            probabilities = predictor.predict(**arguments, top=200).set_index(TRIPLE_COLUMNS)["probability"]
            assert probabilities[head, relation, tail] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("missing", [0.1, 0.3])
def test_top_answers_are_calibrated_with_estimated_missing_fraction(complete_graph, missing):
    is_kept = np.random.default_rng(0).random(len(complete_graph.facts)) > missing
    predictor = Predictor(complete_graph.extract_subgraph(is_kept))
    assert predictor.missing == pytest.approx(missing, abs=0.05)

    true_facts = complete_graph.get_triple_labels(complete_graph.facts)
    tail_queries = {(head, relation, "?") for head, relation, _ in true_facts}
    head_queries = {("?", relation, tail) for _, relation, tail in true_facts}
    queries = pd.DataFrame(sorted(tail_queries | head_queries))[::2]
    answers = predictor.answer(queries, top=1).dropna(subset="probability")
    residuals = answers["probability"] - pd.MultiIndex.from_frame(answers[TRIPLE_COLUMNS]).isin(true_facts)
    bins = (answers["probability"] * 10).astype(int)
    expected_calibration_error = residuals.groupby(bins).sum().abs().sum() / len(residuals)
    assert expected_calibration_error < 0.05

    is_head_query = queries[0].to_numpy()[answers["query"] - 1] == "?"
    by_direction = residuals.groupby([answers["relation"], is_head_query])
    assert by_direction.mean()[by_direction.size() >= 100].abs().max() < 0.15


def test_complete_graph_has_low_probabilities_unless_missing_is_stated(complete_graph):
    predictor = Predictor(complete_graph)
    estimated = predictor.predict(top=100, search=2000)
    stated = Predictor(complete_graph, missing=0.3).predict(top=100, search=2000)
    assert predictor.missing < holdout.NEARLY_COMPLETE_FRACTION
    assert estimated["probability"].mean() < 0.05
    assert stated["probability"].mean() > 5 * estimated["probability"].mean()
    assert "--missing" in join_notes(estimated)
    assert "--missing" not in join_notes(stated)
    assert "30%" in stated.attrs["notes"][-1]


@pytest.mark.parametrize("pool_size", [holdout.QUERY_POOL_SIZE, 4000])
def test_rare_missing_fact_is_predicted_despite_a_random_relation(pool_size, monkeypatch):
    """The small pool makes the calibration sample this graph as it would one of 200,000 entities."""
    entity_count = 20_000
    neighbors = np.random.default_rng(0).integers(entity_count, size=entity_count)
    facts = [(f"e{index}", "type", "thing") for index in range(entity_count) if index % 200]
    facts += [(f"e{index}", "knows", f"e{neighbor}") for index, neighbor in enumerate(neighbors)]
    monkeypatch.setattr(holdout, "QUERY_POOL_SIZE", pool_size)
    best = Predictor(pd.DataFrame(facts)).predict("e200", "type").iloc[0]
    assert best["tail"] == "thing"
    assert best["probability"] > 0.8


@pytest.mark.parametrize(("relation", "branching_factor"), [("next", 1), ("is_a", 3)])
def test_tree_gets_low_probabilities_and_a_structure_warning(relation, branching_factor):
    facts = [(f"e{index}", relation, f"e{(index - 1) // branching_factor}") for index in range(1, 3000)]
    frame = Predictor(pd.DataFrame(facts)).answer(build_tail_queries(relation, ["e0", "e1", "e1500"]))
    assert frame["probability"].max() < 0.1
    assert "tree" in join_notes(frame)
    assert "small" not in join_notes(frame)


@pytest.mark.parametrize(
    ("relation", "end"), [("citizen_of", "tail"), ("colleague_of", "tail"), ("citizen_of", "head")]
)
def test_note_reports_metrics_of_the_queried_direction(predictor, relation, end):
    metrics = predictor.trust().set_index(["relation", "asked_for"]).loc[relation, end]
    arguments = {"head": "Ada Baren"} if end == "tail" else {"tail": "Dorenland"}
    notes = join_notes(predictor.predict(relation=relation, **arguments))
    assert re.search(rf"{end}s of {relation}\D+{metrics['queries']:.0f}\D+{metrics['hits_at_1']:.0%}", notes)


def test_trust_separates_predictable_from_unpredictable_relations(predictor):
    hits_at_1 = predictor.trust().set_index(["relation", "asked_for"])["hits_at_1"]
    assert hits_at_1["citizen_of", "tail"] > 0.7
    assert hits_at_1["colleague_of", "tail"] < 0.3


def test_relation_with_few_holdout_facts_has_no_metrics(predictor):
    assert np.isnan(predictor.trust().set_index(["relation", "asked_for"])["mrr"]["city_of", "tail"])
    metrics_note = predictor.predict("Dorenton", "city_of").attrs["notes"][-2]
    assert "tails of city_of" in metrics_note
    assert "%" not in metrics_note


def test_few_arbitrary_candidates_are_likely(predictor):
    candidates = [(person, "works_at", "Baren Ltd") for person in sorted(find_heads(predictor.graph, "speaks"))]
    frame = predictor.score(pd.DataFrame(candidates)).query("not known")
    assert len(frame) > 80
    assert (frame["probability"] > 0.5).sum() < 8


def test_search_lists_implied_triples_separately():
    rng = np.random.default_rng(0)
    routes = {(f"a{x}", f"a{y}") for x, y in (rng.zipf(1.3, (1500, 2)) % 150).tolist() if x != y}
    routes |= {(tail, head) for head, tail in sorted(routes) if rng.random() < 0.9}
    implied_pairs = {(tail, head) for head, tail in routes} - routes
    predictor = Predictor(pd.DataFrame([(head, "route", tail) for head, tail in routes]))
    default = predictor.predict(top=20)
    implied = predictor.predict(top=20, implied=True)
    assert implied_pairs.isdisjoint(zip(default["head"], default["tail"], strict=True))
    assert len(implied_pairs.intersection(zip(implied["head"], implied["tail"], strict=True))) == 20
    assert re.search(rf"\b{len(implied_pairs)} facts.*--implied", join_notes(default))


def test_missing_count_factors_match_closed_form():
    """Of 10 heads, 6 have one answer and 4 two: (2 * 4 + 5 * 4.5 / 11) / (6 + 5) and (5 * 2 * 0.5 / 5) / (4 + 5)."""
    graph = build_graph(*(f"h{index} r x" for index in range(10)), *(f"h{index} r y" for index in range(4)))
    queries = np.array([[graph.entity_to_index[head], 0] for head in ("h9", "h0")])
    features = CalibrationFeatures.from_queries(MissingCountEstimator(graph), queries)
    assert features.missing_count_factors == pytest.approx([(8 + 22.5 / 11) / 11, 1 / 9])
