"""Scoring of queries and triples in chunks, and the features from which a calibrator computes their probabilities."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray

from targi.calibration.calibrator import MAX_LOG_SOFTMAX, MIN_LOG_SOFTMAX, CalibrationFeatures, LogisticCalibrator
from targi.calibration.predictions import Predictions
from targi.evaluation.scorer import IMPOSSIBLE_SCORE, MIN_CHUNK_SIZE, BaseScorer, TopAnswers
from targi.graph.graph import Graph
from targi.graph.statistics.inverse_relations import InverseRelations
from targi.graph.statistics.missing_counts import MissingCountEstimator

type ProgressCallback = Callable[[int, int], None]  # receives the number of finished queries, and the total

QUERIES_PER_CHUNK = 4096  # about a second of work between progress reports


def ignore_progress(done: int, total: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


class QueryScorer:
    """Scores queries on one graph with one model.

    A fact answers two queries, one from each end. So that it has one probability whichever query found it, that is
    always computed in the relation's *scoring direction*: from the end with more distinct entities, where a query has
    fewer answers.

    Args:
        model_scorer: The model, with the graph encoded.
        is_scoring_direction: `[2R]` as `find_scoring_directions` returns it, which is the default. It must be the one
            that the calibrator was fitted with.
    """

    def __init__(self, model_scorer: BaseScorer, is_scoring_direction: ndarray | None = None) -> None:
        self.model_scorer = model_scorer
        self.graph = model_scorer.graph
        self.missing_count_estimator = MissingCountEstimator(self.graph)
        self.inverse_relations = InverseRelations(self.graph)
        if is_scoring_direction is None:
            is_scoring_direction = find_scoring_directions(self.graph)
        self.is_scoring_direction = is_scoring_direction
        self.query_cost: float = model_scorer.model.estimate_query_cost(self.graph)

    @property
    def chunk_size(self) -> int:
        """The number of queries between progress reports."""
        return max(MIN_CHUNK_SIZE, round(QUERIES_PER_CHUNK / self.query_cost))

    def find_top_answers(self, queries: ndarray, top: int, progress: ProgressCallback = ignore_progress) -> Predictions:
        """Return up to `top` new answers to each of `queries` `[Q, 2+]`, by query and then by descending score."""
        parts = []
        for rows in _iterate_chunks(queries, self.chunk_size, progress):
            part = self.model_scorer.find_top_answers(queries[rows], top)
            parts.append(part._replace(query_index=rows[part.query_index]))
        answers = parts[0] if len(parts) == 1 else TopAnswers.from_parts(parts)
        return Predictions(
            query_indices=answers.query_index,
            triples=np.column_stack([queries[answers.query_index, :2], answers.entity]),
            scores=answers.score,
            log_softmax=_compute_log_softmax(answers.score, answers.log_normalizer),
            probabilities=np.full(len(answers.score), np.nan),
        )

    def score_triples(self, triples: ndarray, progress: ProgressCallback = ignore_progress) -> Predictions:
        """Score each of `triples` `[T, 3]` in the direction given. None may be a known fact."""
        return score_triples(self.model_scorer, triples, self.chunk_size, progress)

    def orient_for_scoring(self, triples: ndarray) -> ndarray:
        """Return `triples` `[T, 3]`, each in its scoring direction.

        A triple with one isolated entity is scored from that entity, because a model knows least about it as an answer.
        """
        head_is_isolated, tail_is_isolated = (self.graph.degrees[triples[:, [0, 2]]] == 0).T
        keeps_direction = np.where(
            head_is_isolated == tail_is_isolated, self.is_scoring_direction[triples[:, 1]], head_is_isolated
        )
        return np.where(keeps_direction[:, None], triples, self.graph.invert_triples(triples))

    def compute_features(
        self, triples: ndarray, log_softmax: ndarray | None = None, progress: ProgressCallback = ignore_progress
    ) -> CalibrationFeatures:
        """Compute the calibration features of new triples, each in its scoring direction.

        Args:
            triples: `[T, 3]` in either direction.
            log_softmax: `[T]` this model's values for the triples as given. With these, only the triples that are not
                in their scoring direction are scored again.
            progress: Receives the progress of that scoring.
        """
        oriented = self.orient_for_scoring(triples)
        if log_softmax is None:
            needs_scoring = np.ones(len(triples), bool)
            oriented_log_softmax = np.zeros(len(triples))
        else:
            needs_scoring = oriented[:, 1] != triples[:, 1]
            oriented_log_softmax = log_softmax.astype(np.float64)
        if needs_scoring.any():
            oriented_log_softmax[needs_scoring] = self.score_triples(oriented[needs_scoring], progress).log_softmax
        return CalibrationFeatures.from_queries(self.missing_count_estimator, oriented)._replace(
            log_softmax=oriented_log_softmax,
            implication_confidence=self.inverse_relations.get_implication_confidence(oriented),
        )

    def bound_probabilities(self, queries: ndarray, calibrator: LogisticCalibrator) -> ndarray:
        """Return `[Q]` an upper bound on the probability of any new answer to each of `queries` `[Q, 2]`.

        The bound is 1 where the probability depends on more than the query and the answer's score: for an answer
        that is scored from its own end, or that a symmetric or inverse relation implies.
        """
        if not self.graph.degrees.all():
            return np.ones(len(queries))
        features = CalibrationFeatures.from_queries(self.missing_count_estimator, queries)
        is_bounded = self.is_scoring_direction[queries[:, 1]] & (self._implied_facts.count_answers(queries) == 0)
        return np.where(is_bounded, calibrator.bound_probability(features), 1)

    @cached_property
    def _implied_facts(self) -> Graph:
        return self.graph.with_facts(self.inverse_relations.list_implied_triples())


def find_scoring_directions(graph: Graph) -> ndarray:
    """Return `[2R]` whether each directed relation starts from the end that has more distinct entities."""
    entity_counts = np.bincount(graph.adjacency.relation, minlength=graph.num_directed_relations)
    head_counts, tail_counts = np.split(entity_counts, 2)
    return np.append(head_counts >= tail_counts, head_counts < tail_counts)


def score_triples(
    model_scorer: BaseScorer,
    triples: ndarray,
    chunk_size: int = QUERIES_PER_CHUNK,
    progress: ProgressCallback = ignore_progress,
) -> Predictions:
    """Score new `triples` `[T, 3]` in the direction given, without the statistics that a `QueryScorer` computes."""
    scores, log_normalizers = np.empty((2, len(triples)), np.float32)
    for rows in _iterate_chunks(triples, chunk_size, progress):
        scores[rows], log_normalizers[rows] = model_scorer.score_triples(triples[rows])
    return Predictions(
        query_indices=np.arange(len(triples)),
        triples=triples,
        scores=np.where(scores > IMPOSSIBLE_SCORE, scores, np.nan),
        log_softmax=_compute_log_softmax(scores, log_normalizers),
        probabilities=np.full(len(triples), np.nan),
    )


def _iterate_chunks(queries: ndarray, chunk_size: int, progress: ProgressCallback) -> Iterator[ndarray]:
    """Yield row indices of `queries` `[Q, 2+]`: `chunk_size` distinct queries at a time, with their duplicates."""
    order = np.lexsort((queries[:, 0], queries[:, 1]))
    is_new_query = np.diff(queries[order, :2], axis=0, prepend=-1).any(axis=1)
    starts = np.flatnonzero(is_new_query)[::chunk_size]
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
        progress(int(start), len(order))
        yield np.sort(order[start:stop])
    progress(len(order), len(order))


def _compute_log_softmax(scores: ndarray, log_normalizers: ndarray) -> ndarray:
    log_softmax: ndarray = np.nan_to_num(scores - log_normalizers)
    return log_softmax.clip(MIN_LOG_SOFTMAX, MAX_LOG_SOFTMAX)
