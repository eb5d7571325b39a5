"""Best-first branch-and-bound search for the most probable missing facts over many queries, in bounded memory."""

import time
from collections.abc import Callable, Iterable

import numpy as np
from numpy import ndarray

from targi.calibration.predictions import Predictions
from targi.calibration.query_scorer import ProgressCallback, QueryScorer
from targi.graph.graph import Graph
from targi.prediction.requests import PredictionRequest
from targi.prediction.undirected import canonicalize_edges

SEARCH_TIMEOUT = 120  # seconds; applies unless the request sets the number of queries
# A query contributes this many answers, or more if that is needed to have `CANDIDATES_PER_RESULT` for each result.
MIN_ANSWERS_PER_QUERY = 10
CANDIDATES_PER_RESULT = 100
MAX_OCCURRENCES = 4  # of one fact: it may be found from each end, and in each direction if it is undirected

type AnswerFunction = Callable[[ndarray, int, ndarray | None], Predictions]


def search_facts(
    request: PredictionRequest,
    scorer: QueryScorer,
    find_answers: AnswerFunction,
    bound_probabilities: Callable[[ndarray], ndarray],
    progress: ProgressCallback,
) -> tuple[Predictions, list[str]]:
    """Find the `request.top` most probable facts that match a request.

    Queries are taken in descending order of their expected number of missing answers. One is skipped if no answer to
    it could be more probable than the current results.

    Args:
        request: A request for more than one query.
        scorer: The model on the graph.
        find_answers: Takes queries `[Q, 2]`, the number of answers to each, and the candidate entities or None.
            Returns the answers, with their probabilities.
        bound_probabilities: Takes queries `[Q, 2]`. Returns `[Q]` an upper bound on the probability of any answer.
        progress: Receives the number of finished queries, and the number that the search expects to finish.

    Returns:
        The facts by descending probability, and notes on what the search left out.
    """
    query_batches, candidates, max_queries = _plan_queries(request, scorer)
    implied_keys = []

    def find_matching_answers(queries: ndarray, answers_per_query: int) -> Predictions:
        answers = find_answers(queries, answers_per_query, candidates)
        is_implied = scorer.inverse_relations.get_implication_confidence(answers.triples) > 0
        implied_keys.append(_encode_facts(scorer.graph, answers.triples[is_implied]))
        return answers.select_rows(is_implied == request.implied)

    results, notes = _search_batches(
        scorer, query_batches, find_matching_answers, bound_probabilities, request.top, max_queries, progress
    )
    if not request.implied and (implied_count := len(np.unique(np.concatenate(implied_keys)))):
        notes.append(
            f"Not listed: {implied_count:,} facts that a known fact implies through a symmetric or inverse relation. "
            "--implied (in Python, implied=True) lists them."
        )
    return results, notes


def _plan_queries(
    request: PredictionRequest, scorer: QueryScorer
) -> tuple[Iterable[tuple[ndarray, int]], ndarray | None, int | None]:
    """Choose the queries of a search.

    Without an entity, a fact is sought only in its scoring direction. If the candidates are restricted, it is sought
    from the candidates instead, in both directions, so that it has one of them at either end.

    Returns:
        Batches of queries `[Q, 2]`, each with the total over all batches; the entities that may be answers; and the
        maximum number of queries, or None to stop at the timeout.
    """
    candidates = request.candidates.entities
    if request.entity is not None:
        queries = request.queries
        return [(queries, len(queries))], candidates, len(queries)
    relations = request.directed_relations
    if candidates is None:
        relations = relations[scorer.is_scoring_direction[relations]]
    return scorer.missing_count_estimator.iterate_queries_by_priority(relations, candidates), None, request.max_queries


def _search_batches(
    scorer: QueryScorer,
    query_batches: Iterable[tuple[ndarray, int]],
    find_answers: Callable[[ndarray, int], Predictions],
    bound_probabilities: Callable[[ndarray], ndarray],
    top: int,
    max_queries: int | None,
    progress: ProgressCallback,
) -> tuple[Predictions, list[str]]:
    """Return the `top` facts, and a note if `max_queries` or the timeout stopped the search early."""
    results = find_answers(np.empty((0, 2), int), top)
    finished_count = 0
    start_time = time.monotonic()
    for queries, total_count in query_batches:
        planned_count = min(total_count, max_queries or total_count)
        answers_per_query = max(MIN_ANSWERS_PER_QUERY, CANDIDATES_PER_RESULT * top // max(1, planned_count))
        chunk_starts = range(scorer.chunk_size, len(queries), scorer.chunk_size)
        for chunk in np.split(queries[: planned_count - finished_count], chunk_starts):
            is_full = len(results.probabilities) == top
            unpruned = chunk[bound_probabilities(chunk) >= results.probabilities[-1]] if is_full else chunk
            answers = find_answers(unpruned, min(top, answers_per_query))
            results = _merge_top_facts(scorer.graph, results, answers, top)
            finished_count += len(chunk)
            elapsed = time.monotonic() - start_time
            expected_count = planned_count
            if max_queries is None:
                count_by_timeout = int(finished_count * SEARCH_TIMEOUT / max(elapsed, 1e-9))
                expected_count = min(planned_count, max(finished_count, count_by_timeout))
            progress(finished_count, expected_count)
            if finished_count >= expected_count:
                return results, _format_coverage_notes(finished_count, total_count, elapsed)
    return results, []


def _merge_top_facts(graph: Graph, results: Predictions, answers: Predictions, top: int) -> Predictions:
    """Return the `top` most probable distinct facts of both arguments, as the answers to a single query."""
    merged = Predictions.from_parts([results, answers])
    order = np.argsort(-merged.probabilities, kind="stable")[: MAX_OCCURRENCES * top]
    _, first_occurrences = np.unique(_encode_facts(graph, merged.triples[order]), return_index=True)
    kept = merged.select_rows(order[np.sort(first_occurrences)[:top]])
    return kept._replace(query_indices=np.zeros_like(kept.query_indices))


def _encode_facts(graph: Graph, triples: ndarray) -> ndarray:
    """Return `[T]` a key for each triple that is the same for both of its directions."""
    return graph.encode_triples(canonicalize_edges(graph, triples))


def _format_coverage_notes(finished_count: int, total_count: int, elapsed: float) -> list[str]:
    """Return a note on how to search the remaining queries, if there are any."""
    if finished_count >= total_count:
        return []
    percentage = np.floor(1000 * finished_count / total_count) / 10
    minutes = max(1, round(elapsed * total_count / finished_count / 60))
    return [
        f"Searched the {finished_count:,} most promising of {total_count:,} queries ({percentage:g}%). "
        f"--search {total_count} (in Python, search={total_count}) searches them all, in about {minutes:,} min."
    ]
