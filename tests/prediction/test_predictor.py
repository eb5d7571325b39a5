"""The `Predictor`'s queries, searches, explanations and mined files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import build_graph, run_command, run_training, write_facts

from targi import Predictor, TargiError, evaluate, load_graph, load_model
from targi.data.dataset import read_dataset
from targi.data.splits.connected import hold_out_facts
from targi.data.synthetic import generate_synthetic_graph
from targi.evaluation.dense import DenseScorer

TRIPLE_COLUMNS = ["head", "relation", "tail"]


def list_triples(frame):
    return list(frame[TRIPLE_COLUMNS].itertuples(index=False, name=None))


def list_facts(graph):
    return graph.get_triple_labels(graph.facts)


def build_queries(facts):
    """Return a tail query and a head query for each fact."""
    rows = [query for head, relation, tail in facts for query in ((head, relation, "?"), ("?", relation, tail))]
    return pd.DataFrame(rows, columns=TRIPLE_COLUMNS)


@pytest.fixture(scope="module")
def split(world):
    return hold_out_facts(world, 0.15, np.random.default_rng(1))


@pytest.fixture(scope="module")
def predictor(split):
    graph, _ = split
    return Predictor(graph)


@pytest.fixture(scope="module")
def holdout_facts(split):
    graph, facts = split
    return graph.get_triple_labels(facts)


@pytest.fixture(scope="module")
def employment_fact(predictor):
    return next(fact for fact in list_facts(predictor.graph) if fact[1] == "works_at")


@pytest.mark.parametrize(
    ("columns", "sort_column"),
    [
        (["head", "relation"], "score"),
        (["tail", "relation"], "score"),
        (["head"], "probability"),
        (["tail"], "probability"),
        (["relation"], "probability"),
        ([], "probability"),
    ],
)
def test_predict_returns_sorted_new_facts_that_match(predictor, employment_fact, columns, sort_column):
    arguments = {name: value for name, value in zip(TRIPLE_COLUMNS, employment_fact, strict=True) if name in columns}
    frame = predictor.predict(**arguments, top=7, search=500)
    assert list(frame) == ["query", "rank", *TRIPLE_COLUMNS, "score", "probability"]
    assert list(frame["rank"]) == list(range(1, 8))
    for column, value in arguments.items():
        assert set(frame[column]) == {value}
    assert frame[sort_column].is_monotonic_decreasing
    assert frame["probability"].between(0, 1).all()
    assert len(set(list_triples(frame)) - set(list_facts(predictor.graph))) == 7


def test_entity_search_covers_both_ends(predictor, employment_fact):
    person = employment_fact[0]
    triples = list_triples(predictor.predict(entity=person, top=200, search=500))
    assert {(head == person, tail == person) for head, _, tail in triples} == {(True, False), (False, True)}


def test_graph_search_finds_true_facts(predictor):
    complete_graph = generate_synthetic_graph(300, np.random.default_rng(7), complete=True)
    predicted = list_triples(predictor.predict(top=40))
    assert len(set(predicted) & set(list_facts(complete_graph))) >= 36


def test_self_loop_is_predicted_only_in_a_relation_with_self_loops():
    predictor = Predictor(build_graph("a r b", "b r c", "c r a", "a same a", "b same b"))
    assert list_triples(predictor.predict("a", "r", top=99)) == [("a", "r", "c")]
    assert list_triples(predictor.predict("c", "same"))[0] == ("c", "same", "c")


@pytest.mark.parametrize("is_trained", [False, True])
def test_mrr_from_predictions_equals_evaluate_in_both_directions(is_trained, world_file):
    run_command("split", world_file, "bench", "--test", "0.03")
    model = run_training("run") if is_trained else None
    dataset = read_dataset(Path("bench"))
    targets = dataset.known.get_triple_labels(dataset.test)
    true_facts = set(dataset.known.get_triple_labels(dataset.build_filter_graph().facts))
    frame = Predictor("bench/train.txt", model).answer(build_queries(targets), top=10**6)
    reciprocal_ranks = []
    for query, rows in frame.groupby("query"):
        scores = dict(zip(list_triples(rows), rows["score"], strict=True))
        target_score = scores[targets[(query - 1) // 2]]
        negative_scores = np.array([scores[triple] for triple in scores.keys() - true_facts])
        rank = 1 + (negative_scores > target_score).sum() + (negative_scores == target_score).sum() / 2
        reciprocal_ranks.append(1 / rank)
    metrics = evaluate("bench", model)["test"]["by_direction"]
    expected = [metrics["tail"]["mrr"], metrics["head"]["mrr"]]
    assert np.reshape(reciprocal_ranks, (-1, 2)).mean(axis=0) == pytest.approx(expected, abs=1e-4)


def test_predictions_are_invariant_to_fact_order(predictor):
    shuffled = pd.DataFrame(list_facts(predictor.graph)).sample(frac=1, random_state=0)
    query = predictor.graph.entities[5], "lives_in"
    pd.testing.assert_frame_equal(Predictor(shuffled).predict(*query), predictor.predict(*query), check_exact=True)


def test_unknown_name_error_suggests_closest_match(predictor):
    with pytest.raises(TargiError, match=r"'Works At'.*'works_at'"):
        predictor.predict(relation="Works At")


def test_query_with_two_placeholders_is_rejected(predictor):
    with pytest.raises(TargiError, match=r"entry 1: .*\('\?', 'speaks', '\?'\)"):
        predictor.answer(pd.DataFrame([("?", "speaks", "?")]))


def test_concatenated_shards_equal_unsharded_result(predictor, holdout_facts):
    queries = build_queries(holdout_facts[:5])
    shards = [predictor.answer(queries, top=1, shard=(index, 3)) for index in (1, 2, 3)]
    pd.testing.assert_frame_equal(pd.concat(shards, ignore_index=True), predictor.answer(queries, top=1), rtol=1e-4)


@pytest.mark.parametrize(
    "facts",
    [["a r b"], ["a r a"], ["a r b", "c r d", "e s f"], [f"hub r n{index}" for index in range(20_000)]],
    ids=["edge", "self_loop", "disconnected", "star"],
)
def test_degenerate_graph_gets_low_probabilities_and_a_warning(facts):
    predictor = Predictor(write_facts("facts.tsv", facts))
    head, relation, tail = facts[0].split()
    is_tiny = len(facts) < 10
    for arguments in ({"head": head, "relation": relation}, {"head": tail, "relation": relation}, {"search": 50}):
        frame = predictor.predict(**arguments, explain=True)
        assert np.isfinite(frame[["score", "probability"]]).all(axis=None)
        assert (frame["probability"] < 0.5).all()
        assert ("too small" if is_tiny else "tree") in " ".join(frame.attrs["notes"])
    assert predictor.score(pd.DataFrame([(head, relation, tail)]))["probability"].isna().all() == is_tiny


def test_explanation_cites_rule_counts_and_path():
    facts = [f"p{index} works_at f{index}" for index in range(9)]
    facts += [f"f{index} based_in c{index}" for index in range(9)]
    facts += [f"p{index} lives_in c{index}" for index in range(1, 9)]
    explanation = Predictor(build_graph(*facts)).explain("p0", "lives_in", "c0")
    rule = "works_at(X, A) & based_in(A, Y) => lives_in(X, Y)"
    (ground,) = explanation.to_dict()["grounds"]
    assert ground["claim"] == rule
    assert (ground["held"], ground["cases"]) == (8, 9)
    assert explanation.facts == [("p0", "works_at", "f0"), ("f0", "based_in", "c0")]
    for part in (rule, "8 of 9", "works_at(p0, f0); based_in(f0, c0)"):
        assert part in explanation.text


def test_removing_cited_facts_lowers_the_score(predictor, holdout_facts):
    graph = predictor.graph
    facts = list_facts(graph)
    model = load_model()
    is_lowered = []
    for head, relation, _ in holdout_facts[:25]:
        best = predictor.predict(head, relation, top=1, explain=True).iloc[0]
        explanation = predictor.explain(head, relation, best["tail"])
        is_cited = np.array([fact in explanation.facts for fact in facts])
        assert explanation.text == best["why"]
        assert explanation.facts
        assert is_cited.sum() == len(explanation.facts)
        query = np.array([[graph.entity_to_index[head], graph.relation_to_index[relation]]])
        scores = DenseScorer(model, graph.with_facts(graph.facts[~is_cited])).score_queries(query)
        is_lowered.append(scores[0, graph.entity_to_index[best["tail"]]] < best["score"])
    assert np.mean(is_lowered) >= 0.9


def test_encoder_falls_back_to_default_explanations_and_rules(predictor):
    encoder_predictor = Predictor(predictor.graph, run_training("run"))
    frame = encoder_predictor.predict(tail=predictor.graph.entities[0], relation="parent_of", explain=True)
    expected = [predictor.explain(*triple, "head").text for triple in list_triples(frame)]
    assert list(frame["why"]) == [f"Supporting evidence: {text}" for text in expected]
    pd.testing.assert_frame_equal(encoder_predictor.rules("lives_in"), predictor.rules("lives_in"))


def test_score_separates_true_from_corrupted_triples(predictor, holdout_facts):
    positives = [fact for fact in holdout_facts if fact[1] == "married_to"]
    shifted = positives[7:] + positives[:7]
    negatives = [(head, relation, tail) for (head, relation, _), (_, _, tail) in zip(positives, shifted, strict=True)]
    frame = predictor.score(pd.DataFrame(positives + negatives))
    assert list_triples(frame) == positives + negatives
    is_correct = (frame["probability"] > 0.5) == (frame.index < len(positives))
    assert is_correct.mean() > 0.85


def test_mined_file_gives_same_predictions_without_mining(predictor, monkeypatch):
    predictor.save_mined("mined")
    query = predictor.graph.entities[5], "lives_in"
    monkeypatch.delattr("targi.evidence.mined_graph.mine_rules")
    frame = Predictor(predictor.graph, mined="mined").predict(*query, explain=True)
    pd.testing.assert_frame_equal(frame, predictor.predict(*query, explain=True), check_exact=True)


def test_stale_or_corrupt_mined_file_is_rejected(predictor, world):
    predictor.save_mined("mined")
    with pytest.raises(TargiError, match="facts changed"):
        Predictor(world, mined="mined")
    with pytest.raises(TargiError, match="features changed"):
        Predictor(predictor.graph, load_model(without=["paths"]), "mined")
    Path("mined").write_bytes(Path("mined").read_bytes()[:-1] + b"\x7f")
    with pytest.raises(TargiError, match="checksum"):
        Predictor(predictor.graph, mined="mined")


def test_load_graph_warns_of_duplicate_facts():
    with pytest.warns(UserWarning, match=r"facts\.tsv.*\b1 "):
        graph = load_graph(write_facts("facts.tsv", ["a r b", "a r b"]))
    assert len(graph.facts) == 1
