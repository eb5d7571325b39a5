"""Top-k retrieval of answers, restricted to some candidates and excluding the triples that the user has rejected."""

import numpy as np
from numpy import ndarray

from targi.calibration.predictions import Predictions
from targi.calibration.query_scorer import ProgressCallback, QueryScorer, ignore_progress
from targi.graph.graph import Graph

OVERFETCH_COUNT = 100  # extra answers to retrieve, which usually include enough of a common type
TRIPLES_PER_CHUNK = 1 << 20  # bounds the memory of exhaustive scoring


def find_filtered_answers(
    scorer: QueryScorer,
    queries: ndarray,
    top: int,
    candidates: ndarray | None,
    rejected: Graph,
    progress: ProgressCallback = ignore_progress,
) -> Predictions:
    """Return the top answers to each query, in the order of `QueryScorer.find_top_answers`.

    With many candidates, this retrieves extra answers and filters them. With few, and for any query that is left with
    too few answers, it scores every candidate.

    Args:
        scorer: The model on the graph.
        queries: `[Q, 2+]` entities and directed relations.
        top: The maximum number of answers to a query.
        candidates: The entities that may be answers, or None for all.
        rejected: The triples to exclude, as a graph with the same indices.
        progress: Receives the progress of the retrieval.
    """
    if candidates is None and not len(rejected.facts):
        return scorer.find_top_answers(queries, top, progress)
    if candidates is None:
        return _find_unrejected_answers(scorer, queries, top, rejected, progress).limit_per_query(top)

    parts = []
    incomplete_queries = np.arange(len(queries))
    if len(candidates) > OVERFETCH_COUNT:
        answers = _find_unrejected_answers(scorer, queries, top + OVERFETCH_COUNT, rejected, progress)
        answers = answers.select_rows(np.isin(answers.triples[:, 2], candidates)).limit_per_query(top)
        incomplete_queries = np.flatnonzero(np.bincount(answers.query_indices, minlength=len(queries)) < top)
        parts.append(answers.select_rows(~np.isin(answers.query_indices, incomplete_queries)))
    chunk_count = 1 + len(incomplete_queries) * len(candidates) // TRIPLES_PER_CHUNK
    for rows in np.array_split(incomplete_queries, chunk_count):
        parts.append(_rank_all_candidates(scorer, queries, rows, candidates, rejected).limit_per_query(top))
    answers = Predictions.from_parts(parts)
    return answers.select_rows(np.argsort(answers.query_indices, kind="stable"))


def _find_unrejected_answers(
    scorer: QueryScorer, queries: ndarray, min_count: int, rejected: Graph, progress: ProgressCallback
) -> Predictions:
    """Return at least the top `min_count` answers to each query that are not rejected, if it has that many."""
    max_rejected_count = int(rejected.count_answers(queries).max(initial=0))
    answers = scorer.find_top_answers(queries, min_count + max_rejected_count, progress)
    return answers.select_rows(~rejected.contains_triples(answers.triples))


def _rank_all_candidates(
    scorer: QueryScorer, queries: ndarray, rows: ndarray, candidates: ndarray, rejected: Graph
) -> Predictions:
    """Score every candidate that is a new answer to `queries[rows]`. Sort by query, and then by descending score."""
    query_indices = rows.repeat(len(candidates))
    triples = np.column_stack([queries[query_indices, :2], np.tile(candidates, len(rows))])
    is_new = ~scorer.graph.contains_triples(triples) & ~rejected.contains_triples(triples)
    answers = scorer.score_triples(triples[is_new])._replace(query_indices=query_indices[is_new])
    order = np.lexsort((-answers.scores, answers.query_indices))
    return answers.select_rows(order[~np.isnan(answers.scores[order])])
