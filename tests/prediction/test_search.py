"""The search of a graph: its order of queries, its timeout, and the upper bound that prunes it."""

import re

import numpy as np
import pandas as pd
import pytest

from targi import Predictor
from targi.calibration import query_scorer
from targi.calibration.calibrator import (
    CALIBRATION_INPUTS,
    MAX_LOG_SOFTMAX,
    MIN_LOG_SOFTMAX,
    CalibrationFeatures,
    LogisticCalibrator,
)
from targi.calibration.query_scorer import QueryScorer, find_scoring_directions
from targi.graph.statistics import missing_counts
from targi.prediction import search


@pytest.fixture(scope="module")
def predictor(world):
    return Predictor(world)


@pytest.mark.parametrize("seed", range(5))
def test_bound_holds_for_any_log_softmax_and_permitted_weights(world, seed):
    rng = np.random.default_rng(seed)
    weights = {
        name: max(rng.normal(), -9 if minimum is None else minimum) for name, (_, minimum) in CALIBRATION_INPUTS.items()
    }
    missing = rng.uniform(0.01, 0.9)
    biases = rng.normal(size=2 * world.num_directed_relations).tolist()
    calibrator = LogisticCalibrator(missing, weights, biases)
    queries = rng.integers([world.num_entities, world.num_directed_relations], size=(2000, 2))
    features = CalibrationFeatures.from_queries(missing_counts.MissingCountEstimator(world), queries)
    bounds = calibrator.bound_probability(features)
    for value in np.geomspace(MIN_LOG_SOFTMAX, MAX_LOG_SOFTMAX, 100):
        probabilities = calibrator.predict_probability(features._replace(log_softmax=np.full(len(queries), value)))
        assert (probabilities <= bounds).all()


def test_pruning_scores_fewer_queries_and_finds_the_same_facts(predictor, monkeypatch):
    find_top_answers = QueryScorer.find_top_answers
    query_counts = []

    def count_queries(scorer, queries, *arguments):
        query_counts[-1] += len(queries)
        return find_top_answers(scorer, queries, *arguments)

    monkeypatch.setattr(QueryScorer, "find_top_answers", count_queries)
    monkeypatch.setattr(query_scorer, "QUERIES_PER_CHUNK", 100)
    query_counts.append(0)
    pruned = predictor.predict(top=20)
    monkeypatch.setattr(QueryScorer, "bound_probabilities", lambda scorer, queries, calibrator: np.ones(len(queries)))
    query_counts.append(0)
    exhaustive = predictor.predict(top=20)
    pd.testing.assert_frame_equal(pruned, exhaustive)
    assert pruned.attrs == exhaustive.attrs
    assert query_counts[0] < query_counts[1] / 2


def test_batched_search_visits_each_query_once_in_priority_order(predictor, world, monkeypatch):
    expected = predictor.predict(top=30)
    monkeypatch.setattr(missing_counts, "QUERIES_PER_SCAN", 1000)
    monkeypatch.setattr(query_scorer, "QUERIES_PER_CHUNK", 300)
    estimator = missing_counts.MissingCountEstimator(world)
    relations = np.flatnonzero(find_scoring_directions(world))
    batches, totals = zip(*estimator.iterate_queries_by_priority(relations), strict=True)
    queries = np.concatenate(batches)
    assert len(batches) > 2
    assert len(np.unique(queries, axis=0)) == len(queries)
    assert set(totals) == {len(queries)}
    priorities = CalibrationFeatures.from_queries(estimator, queries).missing_count_factors
    assert np.diff(np.log(priorities)).max() < 1e-4

    reports = []
    batched = predictor.predict(top=30, progress=lambda done, total: reports.append((done, total)))
    pd.testing.assert_frame_equal(batched, expected, check_exact=True)
    assert reports[-1] == (len(queries), len(queries))
    assert "--search" not in str(expected.attrs)


def test_timeout_note_gives_the_query_count_of_a_full_search(predictor, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_TIMEOUT", 0)
    monkeypatch.setattr(query_scorer, "QUERIES_PER_CHUNK", 100)
    note = predictor.predict().attrs["notes"][0]
    finished_count, total_count = map(int, re.search(r"(\d+).*--search (\d+)", note).groups())
    assert finished_count == 100
    assert "--search" not in str(predictor.predict(search=total_count).attrs)
