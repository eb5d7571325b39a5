"""Explanations of an ensemble's predictions, which are attributed to a source by feature ablation."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy import ndarray
from scipy.special import logsumexp

from targi.ensemble.shortlist import Shortlist
from targi.ensemble.sources.base import PreparedSource
from targi.ensemble.stacking import COUNT_SOURCE, EVIDENCE_SOURCE
from targi.graph.explanation import Explanation
from targi.kernels.topk import PADDING


def find_top_sources(
    shortlist: Shortlist,
    compute_corrections: Callable[[ndarray, ndarray], ndarray],
    column_sources: ndarray,
    query_indices: ndarray,
    tails: ndarray,
) -> list[str]:
    """Return, for each prediction, the name of the source whose ablation lowers its probability the most.

    A source is ablated by replacing its features with their mean over the query's candidates. The count features only
    adjust the rules' scores, so they are ablated together with the evidence model. A tail that is not on the shortlist
    is attributed to the evidence model.

    Args:
        shortlist: The candidates of `Q` queries.
        compute_corrections: Maps features `[Q, C, F]` and a candidate mask `[Q, C]` to score corrections `[Q, C]`.
        column_sources: `[F]` the name of each feature column's source.
        query_indices: `[T]` each prediction's row in `shortlist`.
        tails: `[T]` each prediction's entity.
    """
    column_sources = np.where(column_sources == COUNT_SOURCE, EVIDENCE_SOURCE, column_sources)
    source_names = list(dict.fromkeys(column_sources.tolist()))
    is_candidate = shortlist.entities != PADDING
    candidate_counts = np.maximum(is_candidate.sum(1, keepdims=True), 1)
    mean_features = shortlist.features.sum(1, keepdims=True) / candidate_counts[..., None].astype(np.float32)
    is_tail = shortlist.entities[query_indices] == tails[:, None]

    tail_log_probabilities = []
    for name in source_names:
        features = np.where(column_sources == name, mean_features, shortlist.features)
        scores = compute_corrections(features, is_candidate) + (name != EVIDENCE_SOURCE) * shortlist.log_probabilities
        scores[~is_candidate] = np.finfo(np.float32).min
        log_probabilities = scores - logsumexp(scores, 1, keepdims=True)
        tail_log_probabilities.append(log_probabilities[query_indices, is_tail.argmax(1)])
    top_sources = np.array(source_names)[np.argmin(tail_log_probabilities, 0)]
    return [str(name) for name in np.where(is_tail.any(1), top_sources, EVIDENCE_SOURCE)]


def build_explanation(
    sources: Mapping[str, PreparedSource], triple: Sequence[int], top_source: str, rule_explanation: Explanation
) -> Explanation:
    """Explain `triple` by `top_source`, followed by `rule_explanation` if that cites any facts."""
    explanation = Explanation(f"Main source: {top_source}.", [], source=top_source)
    if top_source == EVIDENCE_SOURCE:
        return explanation.concatenate_with(rule_explanation)
    explanation = explanation.concatenate_with(sources[top_source].explain_triple(*triple))
    if rule_explanation.facts:
        return explanation.concatenate_with(rule_explanation, "Supporting evidence: ")
    return explanation
