"""Rules with a constant. They are too many to mine, so they are counted for each query `(h, r, ?)`.

- A *peer* rule: entities that share the neighbour `c` with `h` have the answer `t`.
- A *sibling* rule: entities that share the neighbour `c` with a known answer of `h` are also answers of `h`.

The entities that share a neighbour through one relation are the members of one group, the rule's *shared group*. It
is the key of the rule's match.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.entity_prior import RelationPriorState, get_entity_prior
from targi.evidence.mined_graph import PSEUDOCOUNT, MinedGraph
from targi.evidence.path_enumeration import NO_PREDECESSOR, add_entry, close_segment, get_entry_count
from targi.evidence.rule_matches import (
    CONFIDENCE,
    FRACTION_PER_ANSWER,
    FRACTION_PER_WEIGHT,
    HEAVILY_SMOOTHED_CONFIDENCE,
    LAPLACE_PSEUDOCOUNT,
    LIGHTLY_SMOOTHED_CONFIDENCE,
    PCA_CONFIDENCE,
    PEER_BUDGETS,
    PEERS,
    SIBLING_BUDGETS,
    SIBLINGS,
    RuleMatches,
)
from targi.kernels.adjacency import GROUP_SAMPLE_SIZE, NO_GROUP, get_entity_edges, get_group_edges, get_group_size
from targi.kernels.jit import jit_inline, jit_subroutine
from targi.kernels.primitives import find_cost_ceiling, prefetch_item

# The reranker sees a confidence under three pseudocounts, from which it can infer the size of the sample.
LIGHT_PSEUDOCOUNT = PSEUDOCOUNT / 5
HEAVY_PSEUDOCOUNT = PSEUDOCOUNT * 4
# A head with more edges or answers than this many budgets is skipped, as almost none of them would fit in the budget.
HUB_BUDGETS = 2


class VotingPeers(NamedTuple):
    """The peers of the query's head that voted, that is, whose answers were added to a rule match."""

    peer_count: ndarray  # [1]
    entity: ndarray  # [capacity] by peer
    answer_group: ndarray  # [capacity] by peer: its group for the query's relation
    similarity: ndarray  # [N] the Adamic-Adar index of a voting peer and the head; 0 for other entities

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph) -> Self:
        """Allocate an empty list of peers."""
        capacity = PEER_BUDGETS * mined.limits.budget  # each peer casts at least one vote
        return cls(
            peer_count=np.zeros(1, np.int64),
            entity=np.empty(capacity, np.int32),
            answer_group=np.empty(capacity, np.int32),
            similarity=np.zeros(len(mined.degrees)),
        )


class ConstantRuleBuffers(NamedTuple):
    """Scratch memory for matching peer and sibling rules."""

    costs: ndarray  # [HUB_BUDGETS * budget] the input of `find_cost_ceiling`
    answer_groups: ndarray  # [GROUP_SAMPLE_SIZE] the answer group of each sampled member of one shared group
    shared_groups: ndarray  # [budget] the groups that have a known answer as a member
    answer_counts: ndarray  # [G] the number of known answers in each group; 0 between queries

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph) -> Self:
        """Allocate buffers that are large enough for any query on `mined`."""
        return cls(
            costs=np.empty(HUB_BUDGETS * mined.limits.budget, np.int64),
            answer_groups=np.empty(GROUP_SAMPLE_SIZE, np.int32),
            shared_groups=np.empty(mined.limits.budget, np.int32),
            answer_counts=np.zeros(len(mined.adjacency.entity), np.int32),
        )


@jit_subroutine
def add_peer_matches(
    mined: MinedGraph,
    head: int,
    prior_state: RelationPriorState,
    matches: RuleMatches,
    peers: VotingPeers,
    buffers: ConstantRuleBuffers,
) -> None:
    """Append a match for each group that `head` shares with other entities, and replace the content of `peers`.

    A match has an entry for each answer of the group's members. The entry's weight is its number of votes: the number
    of members that have this answer. A group with more than `GROUP_SAMPLE_SIZE` members is sampled evenly.
    """
    adjacency = mined.adjacency
    limits = mined.limits
    segments = matches.segments
    for peer in peers.entity[: peers.peer_count[0]]:
        peers.similarity[peer] = 0
    peers.peer_count[0] = 0
    if mined.degrees[head] > HUB_BUDGETS * limits.budget:
        return

    for index, edge in enumerate(get_entity_edges(adjacency, head)):
        buffers.costs[index] = min(GROUP_SAMPLE_SIZE, get_group_size(adjacency, adjacency.reverse_group[edge]))
    max_cost = find_cost_ceiling(buffers.costs[: mined.degrees[head]], limits.budget)
    remaining_votes = PEER_BUDGETS * limits.budget
    for edge in get_entity_edges(adjacency, head):
        shared_group = adjacency.reverse_group[edge]
        member_edges = get_group_edges(adjacency, shared_group)
        group_size = get_group_size(adjacency, shared_group)
        if group_size == 1 or min(GROUP_SAMPLE_SIZE, group_size) > max_cost:
            continue
        stop = get_entry_count(segments)
        adamic_adar_weight = 1 / np.log1p(group_size)
        grounding_count = pca_grounding_count = vote_count = 0
        stride = -(-group_size // GROUP_SAMPLE_SIZE)  # rounded up
        sampled_peers = adjacency.target[member_edges.start : member_edges.stop : stride]
        _gather_answer_groups(mined, prior_state, sampled_peers, peers, buffers.answer_groups)
        for index, peer in enumerate(sampled_peers):
            answer_group = buffers.answer_groups[index]
            grounding_count += peer != head
            if answer_group == NO_GROUP or peer == head:
                continue
            pca_grounding_count += 1
            answer_count = get_group_size(adjacency, answer_group)
            if answer_count > min(limits.fan_out, remaining_votes):
                continue
            remaining_votes -= answer_count
            vote_count += answer_count
            if peers.similarity[peer] == 0:
                peers.entity[peers.peer_count[0]] = peer
                peers.answer_group[peers.peer_count[0]] = answer_group
                peers.peer_count[0] += 1
            peers.similarity[peer] += adamic_adar_weight
            for answer_edge in get_group_edges(adjacency, answer_group):
                stop = add_entry(segments, stop, adjacency.target[answer_edge], 1.0, NO_PREDECESSOR)
        record = matches.records[segments.segment_count[0]]
        _set_confidences(record, PEERS, 1, grounding_count, pca_grounding_count)
        record.measures[FRACTION_PER_ANSWER] = 1 / (vote_count + LAPLACE_PSEUDOCOUNT)
        record.measures[FRACTION_PER_WEIGHT] = 1 / (grounding_count + 1)
        close_segment(segments, shared_group, stop)


@jit_inline
def _gather_answer_groups(
    mined: MinedGraph, prior_state: RelationPriorState, entities: ndarray, peers: VotingPeers, out: ndarray
) -> None:
    """Write the answer group of each of `entities` to `out`. Each pass prefetches the memory that the next reads."""
    adjacency = mined.adjacency
    for entity in entities:
        prefetch_item(mined.entity_records, entity)
    for index, entity in enumerate(entities):
        out[index] = get_entity_prior(adjacency, prior_state, entity).answer_group
        prefetch_item(adjacency.edge_offsets, out[index])
        prefetch_item(peers.similarity, entity * (out[index] != NO_GROUP))
    for group in out[: len(entities)]:
        prefetch_item(adjacency.target, get_group_edges(adjacency, group).start)


@jit_subroutine
def add_sibling_matches(
    mined: MinedGraph,
    head: int,
    is_known: ndarray,
    prior_state: RelationPriorState,
    matches: RuleMatches,
    buffers: ConstantRuleBuffers,
) -> None:
    """Append a match for each group that contains a known answer of `head`, with an entry for each other member.

    `is_known` `[N]` is the mask of the query's known answers.
    """
    adjacency = mined.adjacency
    segments = matches.segments
    answer_group = get_entity_prior(adjacency, prior_state, head).answer_group
    answer_count = get_group_size(adjacency, answer_group)
    if answer_count > HUB_BUDGETS * mined.limits.budget:
        return

    shared_groups = buffers.shared_groups[: _collect_shared_groups(mined, answer_group, buffers)]
    for index, shared_group in enumerate(shared_groups):
        buffers.costs[index] = min(GROUP_SAMPLE_SIZE, get_group_size(adjacency, shared_group))
    max_cost = find_cost_ceiling(buffers.costs[: len(shared_groups)], SIBLING_BUDGETS * mined.limits.budget)
    max_group_size = min(max_cost, GROUP_SAMPLE_SIZE - 1)
    for shared_group in shared_groups:
        support = buffers.answer_counts[shared_group]
        group_size = get_group_size(adjacency, shared_group)
        buffers.answer_counts[shared_group] = 0
        if group_size > max_group_size or group_size == support:  # too large, or it has no new answer
            continue
        stop = get_entry_count(segments)
        pca_grounding_count = 0
        for edge in get_group_edges(adjacency, shared_group):
            prefetch_item(mined.entity_records, adjacency.target[edge])
        for edge in get_group_edges(adjacency, shared_group):
            sibling = adjacency.target[edge]
            pca_grounding_count += get_entity_prior(adjacency, prior_state, sibling).head_group != NO_GROUP
            segments.entity[stop] = sibling
            segments.weight[stop] = 1
            stop += not is_known[sibling]  # branchless: the next member overwrites a known answer
        record = matches.records[segments.segment_count[0]]
        _set_confidences(record, SIBLINGS, support, group_size - 1, pca_grounding_count)
        new_answer_count = max(1, group_size - support)
        record.measures[FRACTION_PER_ANSWER] = support / (answer_count + LAPLACE_PSEUDOCOUNT) / new_answer_count
        record.measures[FRACTION_PER_WEIGHT] = support / (answer_count + 1) / np.log1p(group_size)
        close_segment(segments, shared_group, stop)


@jit_subroutine
def _collect_shared_groups(mined: MinedGraph, answer_group: int, buffers: ConstantRuleBuffers) -> int:
    """Fill `shared_groups` and `answer_counts` from the known answers whose degrees fit in the budget.

    Returns:
        The number of shared groups.
    """
    adjacency = mined.adjacency
    group_count = 0
    for index, edge in enumerate(get_group_edges(adjacency, answer_group)):
        buffers.costs[index] = mined.degrees[adjacency.target[edge]]
    max_degree = find_cost_ceiling(buffers.costs[: get_group_size(adjacency, answer_group)], mined.limits.budget)
    for edge in get_group_edges(adjacency, answer_group):
        answer = adjacency.target[edge]
        if mined.degrees[answer] <= max_degree:
            for neighbour_edge in get_entity_edges(adjacency, answer):
                shared_group = adjacency.reverse_group[neighbour_edge]
                buffers.shared_groups[group_count] = shared_group
                group_count += buffers.answer_counts[shared_group] == 0  # branchless: keep it only the first time
                buffers.answer_counts[shared_group] += 1
    return group_count


@jit_inline
def _set_confidences(
    record: np.record, kind: int, support: int, grounding_count: int, pca_grounding_count: int
) -> None:
    """Write a match's counts and confidences. PCA groundings are those whose entity has some fact of the relation."""
    record.kind = kind
    record.support = support
    record.grounding_count = grounding_count
    record.measures[CONFIDENCE] = support / (grounding_count + PSEUDOCOUNT)
    record.measures[PCA_CONFIDENCE] = support / (pca_grounding_count + PSEUDOCOUNT)
    record.measures[LIGHTLY_SMOOTHED_CONFIDENCE] = support / (pca_grounding_count + LIGHT_PSEUDOCOUNT)
    record.measures[HEAVILY_SMOOTHED_CONFIDENCE] = support / (pca_grounding_count + HEAVY_PSEUDOCOUNT)
