"""Scoring of complete triples. A new triple is scored as an answer would be, and a known fact by the audit."""

import numpy as np
from numpy import ndarray

from targi.audit.diagnosis import Diagnosis, diagnose_facts
from targi.audit.features import AuditFeatureExtractor
from targi.calibration.predictions import Predictions
from targi.calibration.query_scorer import ProgressCallback, QueryScorer
from targi.graph.graph import Graph

MAX_DIAGNOSED_SUSPECTS = 20_000  # each one costs a query


def score_new_triples(scorer: QueryScorer, triples: ndarray, progress: ProgressCallback) -> Predictions:
    """Return new `triples` `[T, 3]` in their scoring direction, each with the mean score of its two directions."""
    both_directions = scorer.score_triples(scorer.graph.both_ways(triples), progress)
    is_inverted = scorer.orient_for_scoring(triples)[:, 1] != triples[:, 1]
    oriented = both_directions.select_rows(np.arange(len(triples)) + len(triples) * is_inverted)
    return oriented._replace(scores=both_directions.scores.reshape(2, -1).mean(axis=0))


def diagnose_suspects(
    extractor: AuditFeatureExtractor,
    scorer: QueryScorer,
    predictions: Predictions,
    is_suspect: ndarray,
    rejected: Graph,
) -> dict[int, Diagnosis]:
    """Return the diagnoses of the least probable suspects, by row of `predictions`."""
    rows = np.flatnonzero(is_suspect)
    rows = rows[np.argsort(predictions.probabilities[rows], kind="stable")[:MAX_DIAGNOSED_SUSPECTS]]
    return dict(zip(rows.tolist(), diagnose_facts(extractor, scorer, predictions.triples[rows], rejected), strict=True))
