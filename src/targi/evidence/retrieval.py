"""First-stage retrieval for one query: score the entities that its rule matches and walks reach, and keep a shortlist.

An entity's first-stage score is its prior, plus a weighted sum of its random-walk masses and of the confidences of the
rules that predict it. Only the entities that are reached, and those with the highest priors, are scored explicitly.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.constant_rules import ConstantRuleBuffers, VotingPeers, add_peer_matches, add_sibling_matches
from targi.evidence.entity_prior import RelationPriorState, get_entity_prior, set_query_relation
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.path_enumeration import StepBuffers, get_entries, get_entry_count
from targi.evidence.random_walks import ANSWER_STEPS, HEAD_STEPS, RandomWalk, run_random_walk
from targi.evidence.rule_matches import (
    FRACTION_PER_ANSWER,
    NO_RULE,
    PCA_CONFIDENCE,
    PEERS,
    RuleMatches,
    add_path_matches,
)
from targi.kernels.adjacency import NO_GROUP, get_group_edges
from targi.kernels.jit import jit_inline, jit_kernel, jit_subroutine
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import prefetch_item
from targi.kernels.topk import find_kth_largest

# The first stage needs only recall. The pretrained reranker corrects this exact formula, so a change needs retraining.
KIND_WEIGHTS = (1.0, 0.5, 0.15, 0.15, 0.1)  # by RULE_KINDS; a kind that tends to have more matches has a lower weight
WALK_WEIGHT = 0.02
TYPE_FIT_WALK_WEIGHT = 0.2  # proximity is weak evidence unless the entity's type fits
MIN_SELF_LOOP_SCORE = 1e-7  # the score of the query's head in a relation without self-loops
KNOWN_ANSWER_SCORE = 1e-20  # lower than any other score

PREFETCH_DISTANCE = 16  # about as many entries as are processed during one cache miss
NO_INDEX = -1

QUERY_DTYPE = np.dtype(
    [
        ("head", np.int64),
        ("answer_group", np.int64),  # the known answers, or NO_GROUP
        ("scored_count", np.int64),  # the number of valid items in `RetrievalState.scored`
        ("shortlist_count", np.int64),  # the number of valid items in `RetrievalState.shortlist`
    ]
)
SCORED_ENTITY_DTYPE = np.dtype(
    [
        ("entity", np.int32),
        ("is_known", np.bool_),  # a known answer
        ("is_required", np.bool_),  # the caller needs its score, whatever its rank; set only after retrieval
        ("prior", np.float64),
        ("score", np.float64),
    ],
    align=True,
)


class RetrievalState(NamedTuple):
    """The result of retrieval for the most recent query.

    The next query resets only the items that this one wrote, so that no query scans an array of size `N`.
    """

    query: ndarray  # [1] of QUERY_DTYPE
    prior_state: RelationPriorState
    is_known: ndarray  # [N] the mask of the known answers
    matches: RuleMatches
    peers: VotingPeers
    head_walk: RandomWalk
    answer_walk: RandomWalk  # starts from the known answers
    scored: ndarray  # [N] of SCORED_ENTITY_DTYPE: the entities with an explicit score, in order of insertion
    scored_index: ndarray  # [N] each entity's index in `scored`, or NO_INDEX
    shortlist: ndarray  # [C] entities, not sorted by score
    shortlist_index: ndarray  # [N] each entity's index in `shortlist`, or NO_INDEX

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph, shortlist_size: int) -> Self:
        """Allocate a state that has no query yet."""
        entity_count = len(mined.degrees)
        query = np.zeros(1, QUERY_DTYPE)
        query["answer_group"] = NO_GROUP
        return cls(
            query=query,
            prior_state=RelationPriorState.allocate_buffers(mined),
            is_known=np.zeros(entity_count, np.bool_),
            matches=RuleMatches.allocate_buffers(mined),
            peers=VotingPeers.allocate_buffers(mined),
            head_walk=RandomWalk.allocate_buffers(HEAD_STEPS),
            answer_walk=RandomWalk.allocate_buffers(ANSWER_STEPS),
            scored=np.empty(entity_count, SCORED_ENTITY_DTYPE),
            scored_index=np.full(entity_count, NO_INDEX, np.int32),
            shortlist=np.empty(shortlist_size, np.int32),
            shortlist_index=np.full(entity_count, NO_INDEX, np.int32),
        )


class RetrievalBuffers(NamedTuple):
    """Scratch memory for retrieval."""

    steps: StepBuffers
    constant_rules: ConstantRuleBuffers
    incoming_mass: ndarray  # [N] for `run_random_walk`
    scores: ndarray  # [N] the scores of `RetrievalState.scored` as float32, the precision in which they are compared
    heap: ndarray  # [2N + 3] for `find_kth_largest`

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph) -> Self:
        """Allocate buffers that are large enough for any query on `mined`."""
        entity_count = len(mined.degrees)
        return cls(
            steps=StepBuffers.allocate_buffers(mined.limits),
            constant_rules=ConstantRuleBuffers.allocate_buffers(mined),
            incoming_mass=np.zeros(entity_count),
            scores=np.empty(entity_count, np.float32),
            heap=np.empty(2 * entity_count + 3, np.float32),
        )


@jit_subroutine
def retrieve_shortlist(
    mined: MinedGraph,
    head: int,
    relation: int,
    top_prior_entities: ndarray,
    state: RetrievalState,
    buffers: RetrievalBuffers,
) -> None:
    """Run the first stage for `(head, relation, ?)`. The true answer is not an input, so it cannot leak.

    Args:
        mined: The graph's rules and statistics.
        head: The query's entity.
        relation: The query's directed relation.
        top_prior_entities: The entities with the highest priors, which are scored even if nothing reaches them.
        state: The output.
        buffers: Scratch memory.
    """
    adjacency = mined.adjacency
    query = state.query[0]
    collect_rule_matches(mined, head, relation, state, buffers)
    state.head_walk.entity[0, 0] = head  # a subroutine cannot allocate an array for the one start entity
    run_random_walk(mined, state.head_walk.entity[0, :1], state.head_walk, buffers.incoming_mass)
    answer_edges = get_group_edges(adjacency, query.answer_group)
    known_answers = adjacency.target[answer_edges.start : answer_edges.stop]
    run_random_walk(mined, known_answers, state.answer_walk, buffers.incoming_mass)

    _accumulate_scores(adjacency, state)
    for entity in top_prior_entities:
        if not state.is_known[entity]:
            add_score(adjacency, state, entity, 0.0)

    for index in range(query.scored_count):
        buffers.scores[index] = get_first_stage_score(state.scored[index])
    threshold = find_score_threshold(state, len(state.shortlist), buffers)
    for index in range(query.scored_count):
        if buffers.scores[index] > threshold:
            state.shortlist[query.shortlist_count] = state.scored[index].entity
            state.shortlist_index[state.scored[index].entity] = query.shortlist_count
            query.shortlist_count += 1


@jit_subroutine
def collect_rule_matches(
    mined: MinedGraph, head: int, relation: int, state: RetrievalState, buffers: RetrievalBuffers
) -> None:
    """Clear the previous query from `state`, and fill `state.matches` for `(head, relation, ?)`."""
    adjacency = mined.adjacency
    query = state.query[0]
    for index in range(query.scored_count):
        state.scored_index[state.scored[index].entity] = NO_INDEX
    for entity in state.shortlist[: query.shortlist_count]:
        state.shortlist_index[entity] = NO_INDEX
    for edge in get_group_edges(adjacency, query.answer_group):
        state.is_known[adjacency.target[edge]] = False
    query.scored_count = 0
    query.shortlist_count = 0
    state.matches.segments.segment_count[0] = 0

    set_query_relation(mined, relation, state.prior_state)
    query.head = head
    query.answer_group = get_entity_prior(adjacency, state.prior_state, head).answer_group
    for edge in get_group_edges(adjacency, query.answer_group):
        state.is_known[adjacency.target[edge]] = True
    add_path_matches(mined, head, relation, state.is_known, state.matches, buffers.steps)
    add_peer_matches(mined, head, state.prior_state, state.matches, state.peers, buffers.constant_rules)
    add_sibling_matches(mined, head, state.is_known, state.prior_state, state.matches, buffers.constant_rules)


@jit_kernel
def find_rule_matches(
    mined: MinedGraph, head: int, relation: int, state: RetrievalState, buffers: RetrievalBuffers
) -> None:
    """Call `collect_rule_matches` from Python."""
    collect_rule_matches(mined, head, relation, state, buffers)


@jit_inline
def add_score(adjacency: Adjacency, state: RetrievalState, entity: int, increment: float) -> None:
    """Add `increment` to the score of `entity`. If it has no score yet, insert it with its prior first."""
    if state.scored_index[entity] == NO_INDEX:
        query = state.query[0]
        record = state.scored[query.scored_count]
        state.scored_index[entity] = query.scored_count
        query.scored_count += 1
        record.entity = entity
        record.is_known = state.is_known[entity]
        record.is_required = False
        record.prior = record.score = get_entity_prior(adjacency, state.prior_state, entity).prior
    state.scored[state.scored_index[entity]].score += increment


@jit_inline
def get_first_stage_score(record: np.record) -> np.float32:
    """Return the score of an item of `RetrievalState.scored`, or `KNOWN_ANSWER_SCORE` for a known answer."""
    return np.float32(KNOWN_ANSWER_SCORE if record.is_known else record.score)


@jit_inline
def find_score_threshold(state: RetrievalState, count: int, buffers: RetrievalBuffers) -> float:
    """Return the score that at most `count` of `buffers.scores` exceed. Ties with it and known answers never do."""
    scores = buffers.scores[: state.query[0].scored_count]
    return find_kth_largest(scores, min(count, len(scores)) + 1, KNOWN_ANSWER_SCORE, buffers.heap)


@jit_subroutine
def _accumulate_scores(adjacency: Adjacency, state: RetrievalState) -> None:
    """Add the head's random walk and the rule matches to the scores. The head's own score is its self-loop rate."""
    walk = state.head_walk
    segments = state.matches.segments
    head = state.query[0].head
    add_score(adjacency, state, head, 0.0)
    for step in range(1, len(walk.reached_count)):
        for index in range(walk.reached_count[step]):
            entity = walk.entity[step, index]
            entity_prior = get_entity_prior(adjacency, state.prior_state, entity)
            type_score = entity_prior.type_fit + (entity_prior.head_group != NO_GROUP)
            weight = WALK_WEIGHT + TYPE_FIT_WALK_WEIGHT * type_score
            add_score(adjacency, state, entity, walk.mass[step, index] * weight)
    for segment in range(segments.segment_count[0]):
        record = state.matches.records[segment]
        if record.kind != NO_RULE:
            quality = record.measures[FRACTION_PER_ANSWER] + record.measures[PCA_CONFIDENCE] / 2
            match_score = quality * KIND_WEIGHTS[record.kind]
            for entry in get_entries(segments, segment):
                upcoming_entity = segments.entity[min(entry + PREFETCH_DISTANCE, get_entry_count(segments) - 1)]
                prefetch_item(state.scored_index, upcoming_entity)
                prefetch_item(state.prior_state.entity_records, upcoming_entity)
                vote_count = segments.weight[entry] if record.kind == PEERS else 1
                add_score(adjacency, state, segments.entity[entry], match_score * vote_count)
    self_loop_fraction = state.prior_state.parameters[0].self_loop_fraction
    state.scored[state.scored_index[head]].score = self_loop_fraction + MIN_SELF_LOOP_SCORE
