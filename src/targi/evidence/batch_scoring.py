"""The kernels that run a batch of queries through the pipeline.

`fill_reranker_inputs` stops after the features, and returns dense arrays for the torch reranker. `score_queries` also
runs the CPU reranker, and returns sparse scores.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.entity_prior import get_entity_prior
from targi.evidence.features import FeatureTables, compute_features
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.reranker_cpu import PackedRerankerWeights, RerankerActivations, compute_corrections
from targi.evidence.retrieval import (
    KNOWN_ANSWER_SCORE,
    NO_INDEX,
    RetrievalBuffers,
    RetrievalState,
    add_score,
    find_score_threshold,
    get_first_stage_score,
    retrieve_shortlist,
)
from targi.kernels.adjacency import get_group_edges, get_sample_stride
from targi.kernels.jit import jit_inline, jit_kernel, jit_subroutine

ALL_SCORED = -1  # as `extra_count`: list every entity that has an explicit first-stage score


class RetrievalBatch(NamedTuple):
    """A batch of queries, each with the entities of highest prior for its relation."""

    head: ndarray  # [Q]
    relation: ndarray  # [Q]
    top_prior_start: ndarray  # [Q] each query's slice of `top_prior_entities`; slices may overlap
    top_prior_stop: ndarray  # [Q]
    top_prior_entities: ndarray  # a list for each distinct relation, in descending order of prior


class RerankerInputs(NamedTuple):
    """The dense inputs of the torch reranker."""

    first_stage_scores: ndarray  # [Q, N]
    shortlist: ndarray  # [Q, C] entities, padded with NO_INDEX
    candidate_features: ndarray  # [Q, C, len(CANDIDATE_COLUMNS)]
    query_features: ndarray  # [Q, len(QUERY_COLUMNS)]


class CandidateScores(NamedTuple):
    """The scores of some entities for each query, in CSR form.

    An unlisted entity either scores its prior or scores no more than the listed top entities.
    """

    offsets: ndarray  # [Q + 1] the entries of each query
    unlisted_mass: ndarray  # [Q] the sum of the first-stage scores of the unlisted entities, without known answers
    entity: ndarray  # [entries]
    first_stage_score: ndarray  # [entries]
    prior: ndarray  # [entries]
    correction: ndarray  # [entries] the reranker's term for the log of the score; 0 outside the shortlist

    @classmethod
    def allocate_buffers(cls, query_count: int, capacity: int) -> Self:
        """Allocate an empty output for up to `capacity` entries."""
        return cls(
            offsets=np.zeros(query_count + 1, np.int64),
            unlisted_mass=np.empty(query_count),
            entity=np.empty(capacity, np.int32),
            first_stage_score=np.empty(capacity, np.float32),
            prior=np.empty(capacity, np.float32),
            correction=np.empty(capacity, np.float32),
        )


class QueryWorkspace(NamedTuple):
    """The memory that one thread reuses for all its queries."""

    retrieval: RetrievalState
    buffers: RetrievalBuffers
    features: FeatureTables

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph, shortlist_size: int) -> Self:
        """Allocate a workspace that is large enough for any query on `mined`."""
        return cls(
            retrieval=RetrievalState.allocate_buffers(mined, shortlist_size),
            buffers=RetrievalBuffers.allocate_buffers(mined),
            features=FeatureTables.allocate_buffers(mined, shortlist_size),
        )


@jit_subroutine
def _run_first_stage(mined: MinedGraph, batch: RetrievalBatch, query_index: int, workspace: QueryWorkspace) -> None:
    """Retrieve the shortlist of one query, and compute its features."""
    head = batch.head[query_index]
    relation = batch.relation[query_index]
    top_entities = batch.top_prior_entities[batch.top_prior_start[query_index] : batch.top_prior_stop[query_index]]
    retrieve_shortlist(mined, head, relation, top_entities, workspace.retrieval, workspace.buffers)
    compute_features(mined, workspace.retrieval, workspace.features)


@jit_kernel
def fill_reranker_inputs(
    mined: MinedGraph, batch: RetrievalBatch, rows: ndarray, workspace: QueryWorkspace, out: RerankerInputs
) -> None:
    """Write query `i` of `batch` to row `rows[i]` of `out`.

    Padding is not written, so `out.shortlist` must be filled with `NO_INDEX` and `out.candidate_features` with zeros.
    """
    for query_index, row in enumerate(rows):
        _run_first_stage(mined, batch, query_index, workspace)
        _copy_reranker_inputs(mined, workspace, out, row)


@jit_subroutine
def _copy_reranker_inputs(mined: MinedGraph, workspace: QueryWorkspace, out: RerankerInputs, row: int) -> None:
    state = workspace.retrieval
    query = state.query[0]
    for entity in range(len(state.scored_index)):
        out.first_stage_scores[row, entity] = get_entity_prior(mined.adjacency, state.prior_state, entity).prior
    for edge in get_group_edges(mined.adjacency, query.answer_group):
        out.first_stage_scores[row, mined.adjacency.target[edge]] = KNOWN_ANSWER_SCORE
    for index in range(query.scored_count):
        out.first_stage_scores[row, state.scored[index].entity] = get_first_stage_score(state.scored[index])
    for index in range(query.shortlist_count):
        out.shortlist[row, index] = state.shortlist[index]
        for column in range(out.candidate_features.shape[2]):
            out.candidate_features[row, index, column] = workspace.features.candidates[index, column]
    for column in range(out.query_features.shape[1]):
        out.query_features[row, column] = workspace.features.query[0, column]


@jit_kernel
def score_queries(
    mined: MinedGraph,
    weights: PackedRerankerWeights,
    batch: RetrievalBatch,
    required: tuple[ndarray, ndarray],
    extra_count: int,
    workspace: QueryWorkspace,
    activations: RerankerActivations,
    out: CandidateScores,
    start: int,
) -> int:
    """Score the queries of `batch` from index `start` on, for as long as `out` has capacity.

    Each query lists its required entities first, in order. Then it lists its head, its shortlist and the
    `extra_count` next best entities, except those that are required or are known answers.

    Args:
        mined: The graph's rules and statistics.
        weights: The reranker's weights.
        batch: The queries.
        required: The entities that each query must list, in CSR form: offsets `[Q + 1]` and entities.
        extra_count: The number of entities to list beyond the shortlist, or `ALL_SCORED`.
        workspace: Scratch memory for retrieval and features.
        activations: Scratch memory for the reranker.
        out: The output. Its entries are written from `out.offsets[start]` on.
        start: The index of the first query to score.

    Returns:
        The index of the first query that was not scored because it could overflow `out`, or `Q` if all were scored.
    """
    required_offsets, required_entities = required
    for query_index in range(start, len(batch.head)):
        if out.offsets[query_index] + len(mined.degrees) > len(out.entity):
            return query_index
        _run_first_stage(mined, batch, query_index, workspace)
        compute_corrections(weights, workspace.features, workspace.retrieval.query[0].shortlist_count, activations)
        entities = required_entities[required_offsets[query_index] : required_offsets[query_index + 1]]
        _list_candidates(mined, entities, extra_count, workspace, activations.corrections, out, query_index)
    return len(batch.head)


@jit_subroutine
def _list_candidates(
    mined: MinedGraph,
    required_entities: ndarray,
    extra_count: int,
    workspace: QueryWorkspace,
    corrections: ndarray,
    out: CandidateScores,
    query_index: int,
) -> None:
    """Write one query's entries and unlisted mass to `out`, as `score_queries` describes."""
    adjacency = mined.adjacency
    state = workspace.retrieval
    query = state.query[0]
    threshold = 0.0
    if extra_count != ALL_SCORED:
        threshold = find_score_threshold(state, len(state.shortlist) + extra_count, workspace.buffers)
    remaining_ties = extra_count  # entities tied at the threshold are interchangeable, so this many are enough

    entry = out.offsets[query_index]
    for entity in required_entities:
        add_score(adjacency, state, entity, 0.0)
        record = state.scored[state.scored_index[entity]]
        record.is_required = True
        entry = _write_entry(state, corrections, record, out, entry)

    # Start from the priors of all new answers, and correct for each entity that has an explicit score.
    unlisted_mass = state.prior_state.parameters[0].total_prior - _sum_known_priors(mined, state)
    for index in range(query.scored_count):
        record = state.scored[index]
        if record.is_known:
            continue
        unlisted_mass -= record.prior
        if record.is_required:
            continue
        score = get_first_stage_score(record)
        is_listed_tie = score == threshold and remaining_ties > 0
        if score > threshold or is_listed_tie or record.entity == query.head:
            remaining_ties -= is_listed_tie
            entry = _write_entry(state, corrections, record, out, entry)
        else:
            unlisted_mass += score
    out.offsets[query_index + 1] = entry
    out.unlisted_mass[query_index] = max(unlisted_mass, 0.0)


@jit_inline
def _write_entry(
    state: RetrievalState, corrections: ndarray, record: np.record, out: CandidateScores, entry: int
) -> int:
    """Write an item of `state.scored` to `out` at index `entry`, and return the next index."""
    shortlist_index = state.shortlist_index[record.entity]
    out.entity[entry] = record.entity
    out.first_stage_score[entry] = get_first_stage_score(record)
    out.prior[entry] = record.prior
    out.correction[entry] = 0 if shortlist_index == NO_INDEX else corrections[shortlist_index]
    return entry + 1


@jit_inline
def _sum_known_priors(mined: MinedGraph, state: RetrievalState) -> float:
    """Return the sum of the known answers' priors. For a hub, it is estimated from a sample of them."""
    adjacency = mined.adjacency
    answer_group = state.query[0].answer_group
    edges = get_group_edges(adjacency, answer_group)
    sampled_edges = range(edges.start, edges.stop, get_sample_stride(adjacency, answer_group))
    total = 0.0
    for edge in sampled_edges:
        total += get_entity_prior(adjacency, state.prior_state, adjacency.target[edge]).prior
    return total * len(edges) / max(1, len(sampled_edges))
