"""Candidate generation: the union of the evidence model's top answers and the sources' proposals, with features."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.ensemble.sources.base import PreparedSource
from targi.evidence.retrieval import KNOWN_ANSWER_SCORE
from targi.graph.graph import Graph
from targi.kernels.jit import jit_kernel
from targi.kernels.topk import PADDING, find_kth_largest
from targi.models.protocols import SparseScores

EVIDENCE_COLUMNS = ("log_probability", "probability", "lift", "log_prior")
EVIDENCE_CANDIDATE_COUNT = 48  # the evidence model's top answers that each shortlist includes
MIN_LOG_PROBABILITY = -16.0  # the feature is clipped here, since lower values carry no further information
KNOWN_ANSWER_THRESHOLD = np.log(KNOWN_ANSWER_SCORE) + 1  # only known answers score this low; the 1 allows for rounding

# The entities that must be scored for each query, in CSR form: offsets `[Q + 1]`, and distinct entities per query.
type RequiredEntities = tuple[ndarray, ndarray]
# `SupportsSparseScoring.score_sparse`, with its `encoded` argument bound.
type EvidenceScoreFunction = Callable[[ndarray, RequiredEntities, int | None], SparseScores]


class Shortlist(NamedTuple):
    """The candidates of `Q` queries. The required entities affect only `sparse_scores` and the order within a row."""

    sparse_scores: SparseScores  # from the evidence model
    entry_indices: ndarray  # [Q, C] the candidates' indices in `sparse_scores`, padded with PADDING
    entities: ndarray  # [Q, C] padded with PADDING
    log_probabilities: ndarray  # [Q, C] the evidence model's log-softmax over all new answers
    log_residual_mass: ndarray  # [Q] the log of the total probability of the entities that are not candidates
    features: ndarray  # [Q, C, F] EVIDENCE_COLUMNS, then each source's columns; zero at padding


def build_shortlist(
    graph: Graph,
    score_evidence: EvidenceScoreFunction,
    sources: Sequence[PreparedSource],
    queries: ndarray,
    required: RequiredEntities,
    top: int | None,
) -> Shortlist:
    """Collect the candidates of `queries` and compute their features.

    Args:
        graph: The known facts.
        score_evidence: Scores queries with the evidence model.
        sources: The sources, in the order of their feature columns.
        queries: `[Q, 2]` heads and directed relations.
        required: Entities that `sparse_scores` must list first. Being required does not make an entity a candidate.
        top: `sparse_scores` lists this many of the best answers, whatever corrections the candidates receive. If
            `None`, it lists every entity that does not have its default score.
    """
    queries = np.array(queries, np.int64, order="C")
    proposals = [source.propose_candidates(queries) for source in sources]
    no_entities = np.empty((len(queries), 0), np.int64)
    proposed_entities = np.hstack([no_entities, *(proposal.entities for proposal in proposals)])
    max_candidates = EVIDENCE_CANDIDATE_COUNT + proposed_entities.shape[1]

    offsets, requested_entities, is_proposed = _append_proposals(graph.num_entities, required, proposed_entities)
    evidence_top = None if top is None else top + max_candidates  # the reranker may demote every candidate
    sparse_scores = score_evidence(queries, (offsets, requested_entities), evidence_top)

    excluded_heads = np.where(graph.has_self_loops[queries[:, 1]], PADDING, queries[:, 0])
    entry_indices, log_normalizers, log_residual_mass = _select_candidates(
        sparse_scores, offsets, is_proposed, excluded_heads, max_candidates
    )
    width = max(1, (entry_indices != PADDING).sum(1).max())
    entry_indices = entry_indices[:, :width].copy()
    is_padding = entry_indices == PADDING
    entities = np.where(is_padding, PADDING, sparse_scores.entity[entry_indices]).astype(np.int64)

    scores = sparse_scores.score[entry_indices]
    log_priors = sparse_scores.default_score[entry_indices]
    log_probabilities = scores - log_normalizers[:, None]
    clipped_log_probabilities = np.maximum(log_probabilities, MIN_LOG_PROBABILITY)
    evidence_columns = [clipped_log_probabilities, np.exp(log_probabilities), scores - log_priors, log_priors]
    source_features = [proposal.compute_features(entities) for proposal in proposals]
    features = np.dstack([np.stack(evidence_columns, 2), *source_features])
    features[is_padding] = 0
    return Shortlist(sparse_scores, entry_indices, entities, log_probabilities, log_residual_mass, features)


def create_empty_request(query_count: int) -> RequiredEntities:
    """Return a `required` argument that requires no entity for any query."""
    return np.zeros(query_count + 1, np.int64), np.empty(0, np.int64)


def _append_proposals(
    entity_count: int, required: RequiredEntities, proposed_entities: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """List each query's `required` entities, followed by its other `proposed_entities` `[Q, P]`.

    Returns:
        The offsets `[Q + 1]`, the entities, and a mask of the entities that are proposed.
    """
    required_offsets, required_entities = required
    rows = np.arange(len(proposed_entities))
    # A key encodes a query's row and an entity.
    proposed_keys = np.unique((rows[:, None] * entity_count + proposed_entities)[proposed_entities != PADDING])
    required_keys = rows.repeat(np.diff(required_offsets)) * entity_count + required_entities
    if len(required_keys):
        extra_keys = proposed_keys[~np.isin(proposed_keys, required_keys)]
        keys = np.append(required_keys, extra_keys)
        order = np.argsort(keys // entity_count, kind="stable")
        keys = keys[order]
        is_proposed = np.append(np.isin(required_keys, proposed_keys), np.ones(len(extra_keys), bool))[order]
    else:
        keys = proposed_keys
        is_proposed = np.ones(len(keys), bool)
    key_rows, entities = np.divmod(keys, entity_count)
    return key_rows.searchsorted(np.arange(len(rows) + 1)), entities, is_proposed


@jit_kernel
def _select_candidates(
    sparse_scores: SparseScores,
    request_offsets: ndarray,
    is_proposed: ndarray,
    excluded_heads: ndarray,
    max_candidates: int,
) -> tuple[ndarray, ndarray, ndarray]:
    """Select the evidence model's top answers and the proposed entities, except known answers and `excluded_heads`.

    All entities that tie at the cutoff are left out, so that being required never makes an entity a candidate.

    Returns:
        The candidates' indices in `sparse_scores` `[Q, max_candidates]`, the log-sum-exp of the scores of all new
        answers `[Q]`, and the log of the total probability of the entities that are not candidates `[Q]`.
    """
    query_count = len(excluded_heads)
    entry_indices = np.full((query_count, max_candidates), PADDING)
    heap = np.empty(2 * EVIDENCE_CANDIDATE_COUNT + 3, np.float32)
    log_normalizers = np.empty(query_count, np.float32)
    log_residual_mass = np.empty(query_count, np.float32)
    for row in range(query_count):
        start = sparse_scores.offsets[row]
        requested_count = request_offsets[row + 1] - request_offsets[row]
        scores = sparse_scores.score[start : sparse_scores.offsets[row + 1]]
        cutoff = find_kth_largest(scores, EVIDENCE_CANDIDATE_COUNT + 1, KNOWN_ANSWER_THRESHOLD, heap)
        candidate_count = 0
        candidate_mass = 0.0
        residual_mass = np.exp(np.float64(sparse_scores.unlisted_logsumexp[row])) + KNOWN_ANSWER_SCORE  # never zero
        for index, score in enumerate(scores):
            if score <= KNOWN_ANSWER_THRESHOLD or sparse_scores.entity[start + index] == excluded_heads[row]:
                continue
            if score > cutoff or (index < requested_count and is_proposed[request_offsets[row] + index]):
                entry_indices[row, candidate_count] = start + index
                candidate_count += 1
                candidate_mass += np.exp(np.float64(score))
            else:
                residual_mass += np.exp(np.float64(score))
        log_normalizers[row] = np.log(candidate_mass + residual_mass)
        log_residual_mass[row] = np.log(residual_mass / (candidate_mass + residual_mass))
    return entry_indices, log_normalizers, log_residual_mass
