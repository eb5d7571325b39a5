"""A `Predictor`'s thread safety and immutability, and the counts in its explanations."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support import build_graph

from targi import Predictor, load_model

RESIDENCE_RULE = "works_at(X, A) & based_in(A, Y) => lives_in(X, Y)"


@pytest.fixture(scope="module")
def predictor(world):
    return Predictor(world)


def test_concurrent_queries_equal_sequential_queries(predictor, world):
    def predict_as_csv(source, fact):
        head, relation, tail = fact
        arguments = {"head": head} if len(head) % 2 else {"tail": tail}
        return source.predict(relation=relation, top=5, explain=True, **arguments).to_csv()

    facts = world.get_triple_labels(world.facts[::30])
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(partial(predict_as_csv, Predictor(world)), facts))
    assert concurrent_results == [predict_as_csv(predictor, fact) for fact in facts]


def test_predictor_copies_the_model_and_can_be_pickled(world):
    model = load_model()
    predictor = Predictor(world, model)
    expected = predictor.predict(relation="speaks", search=40)
    model.out.weight.data.zero_()
    assert predictor.model.out.weight.any()
    restored = pickle.loads(pickle.dumps(predictor))
    pd.testing.assert_frame_equal(restored.predict(relation="speaks", search=40), expected, check_exact=True)


def test_requests_neither_recalibrate_nor_print(predictor, monkeypatch, capsys):
    monkeypatch.delattr("targi.prediction.predictor.fit_holdout_calibration")
    monkeypatch.setenv("FORCE_COLOR", "1")
    predictor.score(predictor.predict(search=41))
    assert capsys.readouterr() == ("", "")


def test_attributes_are_read_only(predictor, world):
    with pytest.raises(FrozenInstanceError):
        predictor.graph = world


@pytest.mark.parametrize("missing", ["head", "tail"])
def test_known_fact_is_not_cited_in_its_explanation(predictor, world, missing):
    explanations = {fact: predictor.explain(*fact, missing) for fact in world.get_triple_labels(world.facts[::9])}
    assert [fact for fact, explanation in explanations.items() if fact in explanation.facts] == []
    assert np.mean([bool(explanation.facts) for explanation in explanations.values()]) > 0.9


def test_known_fact_is_excluded_from_rule_counts():
    facts = [f"p{index} works_at f{index}" for index in range(9)]
    facts += [f"f{index} based_in c{index}" for index in range(9)]
    facts += [f"p{index} lives_in c{index}" for index in range(9)]
    ground = Predictor(build_graph(*facts)).explain("p0", "lives_in", "c0").to_dict()["grounds"][0]
    assert (ground["held"], ground["cases"]) == (8, 8)


def test_sampled_rule_is_recounted_exactly_or_marked(predictor, world, monkeypatch):
    def find_cited_counts(source):
        frame = source.predict(relation="lives_in", top=20, explain=True)
        grounds = [ground for reason in frame["reason"] for ground in reason["grounds"]]
        (counts,) = {
            (ground["held"], ground["cases"], ground["sampled"])
            for ground in grounds
            if ground["claim"] == RESIDENCE_RULE
        }
        return counts, " ".join(frame["why"])

    sampling_model = load_model(work=3_000_000)
    exact_counts, _ = find_cited_counts(predictor)
    assert find_cited_counts(Predictor(world, sampling_model))[0] == exact_counts

    monkeypatch.setattr("targi.evidence.rule_counts.MAX_EXACT_GROUNDINGS", 10)
    (_, grounding_count, is_sampled), text = find_cited_counts(Predictor(world, sampling_model))
    assert is_sampled
    assert grounding_count != exact_counts[1]
    assert f"{grounding_count:,} sampled" in text
