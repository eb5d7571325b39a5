"""Filtered ranking for models that support sparse scoring.

Such a model lists the entities that a query affects, and every other entity keeps its default score for the relation.
A query therefore costs time in the number of listed entities, and not in the size of the graph. Repeated queries are
scored once.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy import ndarray

from targi.arrays import expand_ranges
from targi.errors import TargiError
from targi.evaluation.ranks import compute_mean_rank
from targi.evaluation.scorer import IMPOSSIBLE_SCORE, NOT_FINITE_MESSAGE, BaseScorer, TopAnswers
from targi.graph.graph import Graph
from targi.kernels.jit import jit_kernel
from targi.kernels.topk import select_top_k
from targi.models.protocols import GraphModel, SparseScores, SupportsSparseScoring
from targi.threads import get_thread_count, map_in_threads

if TYPE_CHECKING:
    from targi.models.base import Model

QUERIES_PER_TASK = 96  # enough to amortise a call from Python, and few enough to balance the threads' loads
MIN_QUERIES_PER_TASK = 16  # a smaller task does not amortise a thread


def create_scorer(model: GraphModel, graph: Graph, prepared: object = None) -> BaseScorer:
    """Return a `SparseScorer` if `model` supports it, and otherwise a `DenseScorer`. See `BaseScorer`."""
    if isinstance(model, SupportsSparseScoring):
        return SparseScorer(model, graph, prepared)
    from targi.evaluation.dense import DenseScorer  # imports torch

    return DenseScorer(cast("Model", model), graph, prepared)


class _QueryTask(NamedTuple):
    """The queries that one thread scores in one call, sorted by relation."""

    distinct_queries: ndarray  # [D, 2]
    rows: ndarray  # [T] the rows of the caller's queries that the task covers
    query_indices: ndarray  # [T] each row's index in `distinct_queries`


class SparseScorer(BaseScorer):
    """Scores queries in parallel CPU threads, with a model that implements `SupportsSparseScoring`."""

    def __init__(self, model: GraphModel, graph: Graph, prepared: object = None) -> None:
        super().__init__(model, graph, prepared)
        self._sparse_model = cast(SupportsSparseScoring, model)
        self._has_self_loops = graph.has_self_loops  # scans all facts, so it is computed before the first query

    def compute_ranks(self, queries: ndarray, filter_graph: Graph) -> ndarray:
        ranks = np.empty(len(queries))

        def rank_task(task: _QueryTask) -> None:
            answer_queries, true_answers = filter_graph.find_answers(task.distinct_queries)
            required, target_indices = self._group_required(task, answer_queries, true_answers, queries[task.rows, 2])
            listing = self._score_queries(task.distinct_queries, required, None)
            target_scores = listing.score[listing.offsets[task.query_indices] + target_indices]
            filtered_counts = np.diff(required[0])
            # Compare each target with every entity's default score, corrected for the entities that are listed.
            sign_sums = _sum_listed_comparisons(listing, filtered_counts, task.query_indices, target_scores)
            for relation in np.unique(task.distinct_queries[:, 1]).tolist():
                span = slice(*queries[task.rows, 1].searchsorted([relation, relation + 1]))
                default_scores = self._sparse_model.get_default_scores(self.encoded, relation)
                higher_counts = len(default_scores) - default_scores.searchsorted(target_scores[span], "right")
                lower_counts = default_scores.searchsorted(target_scores[span])
                sign_sums[span] += higher_counts - lower_counts
            competitor_counts = self.graph.num_entities - filtered_counts[task.query_indices]
            ranks[task.rows] = compute_mean_rank(competitor_counts, sign_sums)

        self._run_tasks(queries, rank_task)
        return ranks

    def find_top_answers(self, queries: ndarray, top: int) -> TopAnswers:
        max_answer_count = min(top, self.graph.num_entities)

        def select_answers(task: _QueryTask) -> TopAnswers:
            none_required = np.zeros(len(task.distinct_queries) + 1, np.int64), np.empty(0, np.int64)
            listing = self._score_queries(task.distinct_queries, none_required, top)
            offsets, top_entries = select_top_k(listing.score, listing.offsets, max_answer_count, IMPOSSIBLE_SCORE)
            task_rows, top_indices = expand_ranges(offsets[task.query_indices], offsets[task.query_indices + 1])
            entries = top_entries[top_indices]
            log_normalizers = _compute_log_normalizers(listing)[task.query_indices[task_rows]]
            return TopAnswers(task.rows[task_rows], listing.entity[entries], listing.score[entries], log_normalizers)

        return TopAnswers.from_parts(self._run_tasks(queries, select_answers))

    def score_triples(self, triples: ndarray) -> tuple[ndarray, ndarray]:
        scores, log_normalizers = np.empty((2, len(triples)), np.float32)

        def score_task(task: _QueryTask) -> None:
            tails = triples[task.rows, 2]
            required, tail_indices = self._group_required(task, task.query_indices, tails, tails)
            listing = self._score_queries(task.distinct_queries, required, 0)
            scores[task.rows] = listing.score[listing.offsets[task.query_indices] + tail_indices]
            log_normalizers[task.rows] = _compute_log_normalizers(listing)[task.query_indices]

        self._run_tasks(triples, score_task)
        return scores, log_normalizers

    def _run_tasks[Result](self, queries: ndarray, process: Callable[[_QueryTask], Result]) -> list[Result]:
        """Sort and deduplicate `queries`, split them into tasks, and call `process` on each task in a thread pool."""
        keys = queries[:, 1].astype(np.int64) * self.graph.num_entities + queries[:, 0]
        order = np.argsort(keys, kind="stable")
        is_distinct = np.diff(keys[order], prepend=-1) > 0
        distinct_starts = np.flatnonzero(is_distinct)
        thread_count = get_thread_count()
        task_size = min(QUERIES_PER_TASK, max(MIN_QUERIES_PER_TASK, math.ceil(len(distinct_starts) / thread_count)))
        task_offsets = [*distinct_starts[::task_size].tolist(), len(order)]

        def run_task(span: slice) -> Result:
            rows = order[span]
            return process(_QueryTask(queries[rows[is_distinct[span]], :2], rows, np.cumsum(is_distinct[span]) - 1))

        spans = [slice(start, stop) for start, stop in pairwise(task_offsets)]
        return list(map_in_threads(run_task, spans, thread_count))

    def _group_required(
        self, task: _QueryTask, query_indices: ndarray, entities: ndarray, targets: ndarray
    ) -> tuple[tuple[ndarray, ndarray], ndarray]:
        """Group by query, and deduplicate, the entities that the model must list.

        Args:
            task: The queries.
            query_indices: `[M]` the index in `task.distinct_queries` of each entity's query.
            entities: `[M]` the entities to list, which include the `targets`.
            targets: `[T]` one entity for each of `task.rows`.

        Returns:
            The `required` argument of `score_sparse`, and `[T]` each target's index among its query's entities.
        """
        entity_count = self.graph.num_entities
        keys = np.unique(query_indices * entity_count + entities)
        offsets = keys.searchsorted(np.arange(len(task.distinct_queries) + 1) * entity_count)
        target_indices = keys.searchsorted(task.query_indices * entity_count + targets) - offsets[task.query_indices]
        return (offsets, keys % entity_count), target_indices

    def _score_queries(self, queries: ndarray, required: tuple[ndarray, ndarray], top: int | None) -> SparseScores:
        """Call `score_sparse`, and exclude each query's head as its answer if the relation has no self-loops."""
        listing = self._sparse_model.score_sparse(self.encoded, queries, required, top)
        if not np.isfinite(listing.score).all():
            raise TargiError(NOT_FINITE_MESSAGE)
        excluded_heads = np.where(self._has_self_loops[queries[:, 1]], -1, queries[:, 0]).astype(listing.entity.dtype)
        listing.score[listing.entity == np.repeat(excluded_heads, np.diff(listing.offsets))] = IMPOSSIBLE_SCORE
        return listing


def compile_ranking_kernels() -> None:
    """Compile this module's kernels for the types that the evidence model gives, by calling them with no queries."""
    scores = np.empty(0, np.float32)
    indices = np.empty(0, np.int64)
    no_queries = SparseScores(np.zeros(1, np.int64), np.empty(0, np.int32), scores, scores, np.empty(0))
    _sum_listed_comparisons(no_queries, indices, indices, scores)
    _compute_log_normalizers(no_queries)


@jit_kernel
def _sum_listed_comparisons(
    listing: SparseScores, filtered_counts: ndarray, query_indices: ndarray, target_scores: ndarray
) -> ndarray:
    """Return, for each target, the sum over the listed entities of `sign(score - target) - sign(default - target)`.

    The first `filtered_counts` entries of a query are true answers, whose listed scores do not count.
    """
    sign_sums = np.zeros(len(target_scores), np.int64)
    for row, query in enumerate(query_indices):
        start = listing.offsets[query]
        stop = listing.offsets[query + 1]
        total = 0
        for score in listing.score[start + filtered_counts[query] : stop]:
            total += (score > target_scores[row]) - (score < target_scores[row])
        for score in listing.default_score[start:stop]:
            total -= (score > target_scores[row]) - (score < target_scores[row])
        sign_sums[row] = total
    return sign_sums


@jit_kernel
def _compute_log_normalizers(listing: SparseScores) -> ndarray:
    """Return `[Q]` the log-sum-exp of each query's listed and unlisted scores."""
    log_normalizers = np.empty(len(listing.unlisted_logsumexp), np.float32)
    for query in range(len(log_normalizers)):
        scores = listing.score[listing.offsets[query] : listing.offsets[query + 1]]
        max_score = max(listing.unlisted_logsumexp[query], IMPOSSIBLE_SCORE)
        for score in scores:
            max_score = max(max_score, score)
        total = np.exp(listing.unlisted_logsumexp[query] - max_score)
        for score in scores:
            total += np.exp(score - max_score)
        log_normalizers[query] = max_score + np.log(total)
    return log_normalizers
