"""The prior probability that an entity is the tail of a relation, whatever the query's head.

The prior is a mixture of popularity (how often the entity is already a tail of the relation) and type fit (its L-WD
type score). The weight of type fit is the Good-Turing estimate of the probability that a new fact has a new tail.

Type fit depends only on an entity's *signature*, the set of directed relations that it has. It is computed when a
query first reads that signature, and is cached until the query relation changes.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.mined_graph import (
    FACT_COUNT,
    HEAD_COUNT,
    PSEUDOCOUNT,
    SELF_LOOP_COUNT,
    SINGLE_ANSWER_HEAD_COUNT,
    MinedGraph,
)
from targi.kernels.adjacency import NO_GROUP, get_entity_groups, get_group_size
from targi.kernels.jit import jit_inline, jit_kernel, jit_subroutine
from targi.kernels.layout import Adjacency

TYPE_PSEUDOCOUNT = PSEUDOCOUNT / 2  # a relation has fewer heads than a rule has groundings
# Two small terms that are added to an entity's type score.
PRIOR_PER_EDGE = 1e-4  # breaks ties by degree
MIN_PRIOR = 1e-6  # keeps every prior above zero

PRIOR_PARAMETERS_DTYPE = np.dtype(
    [
        ("relation", np.int64),  # the query's directed relation
        ("inverse", np.int64),  # the inverse of that relation
        ("type_weight", np.float64),  # the prior for each unit of type score
        ("popularity_weight", np.float64),  # the prior for each fact in which the entity is the tail
        ("total_prior", np.float64),  # the sum over all entities; just under 1
        ("self_loop_fraction", np.float64),  # among the relation's facts
    ]
)
SIGNATURE_DTYPE = np.dtype(
    [
        ("cache_tag", np.int32),  # 1 + the query relation for which the other fields are valid; 0 if there is none
        ("relation_index", np.int16),  # of the query relation among the signature's sorted relations, or ABSENT
        ("inverse_index", np.int16),  # the same for its inverse
        ("max_tail_fraction", np.float64),  # of `RelationPriorState.tail_fraction`, over the signature's relations
        ("sum_tail_fraction", np.float64),
    ]
)
ABSENT = -1


class EntityPrior(NamedTuple):
    """One entity's facts and prior for the query relation `r`."""

    answer_group: int  # the group of the answers to (entity, r, ?), or NO_GROUP
    head_group: int  # the group of the answers to (?, r, entity), or NO_GROUP
    type_fit: float  # the maximum of `RelationPriorState.tail_fraction` over the entity's relations
    prior: float  # the probability that the entity is the answer


class RelationPriorState(NamedTuple):
    """One thread's parameters and cache for the priors of the query relation `r`. See `set_query_relation`."""

    parameters: ndarray  # [1] of PRIOR_PARAMETERS_DTYPE
    # [2R] among the entities that have each relation, the smoothed fraction that are tails of r; 0 for r's inverse
    tail_fraction: ndarray
    head_count: ndarray  # [2R] among the entities that have each relation, the number that are heads of r
    entity_records: ndarray  # [N] the same array as `MinedGraph.entity_records`
    signatures: ndarray  # [N] of SIGNATURE_DTYPE

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph) -> Self:
        """Allocate a state that has no query relation yet."""
        parameters = np.zeros(1, PRIOR_PARAMETERS_DTYPE)
        parameters["relation"] = -1
        relation_count = len(mined.relation_stats)
        return cls(
            parameters=parameters,
            tail_fraction=np.zeros(relation_count),
            head_count=np.zeros(relation_count),
            entity_records=mined.entity_records,
            # There are usually far fewer than N signatures, and pages that are never accessed take no memory.
            signatures=np.zeros(len(mined.entity_records), SIGNATURE_DTYPE),
        )


@jit_subroutine
def set_query_relation(mined: MinedGraph, relation: int, state: RelationPriorState) -> None:
    """Compute the parameters of the directed `relation`'s prior, unless `state` already has them."""
    parameters = state.parameters[0]
    stats = mined.relation_stats
    implications = mined.implications
    if parameters.relation == relation:
        return
    inverse = (relation + len(stats) // 2) % len(stats)
    state.tail_fraction[:] = 0
    state.head_count[:] = 0
    total_type_score = PRIOR_PER_EDGE * len(mined.adjacency.target) + MIN_PRIOR * len(mined.degrees)
    for entry in range(implications.offsets[relation], implications.offsets[relation + 1]):
        other = implications.relation[entry]
        if other != inverse:
            head_count = stats[other, HEAD_COUNT]
            state.tail_fraction[other] = implications.confidence[entry] * head_count / (head_count + TYPE_PSEUDOCOUNT)
            total_type_score += state.tail_fraction[other] * head_count
    for entry in range(implications.offsets[inverse], implications.offsets[inverse + 1]):
        other = implications.relation[entry]
        state.head_count[other] = implications.confidence[entry] * stats[other, HEAD_COUNT]

    fact_count = stats[relation, FACT_COUNT]
    new_tail_probability = (stats[inverse, SINGLE_ANSWER_HEAD_COUNT] + 1) / (fact_count + 2)  # Good-Turing
    parameters.relation = relation
    parameters.inverse = inverse
    parameters.type_weight = new_tail_probability / total_type_score
    parameters.popularity_weight = (1 - new_tail_probability) / (fact_count + 1)
    parameters.total_prior = new_tail_probability + parameters.popularity_weight * fact_count
    parameters.self_loop_fraction = stats[relation, SELF_LOOP_COUNT] / (fact_count + 1)


@jit_inline
def get_entity_prior(adjacency: Adjacency, state: RelationPriorState, entity: int) -> EntityPrior:
    """Return `entity`'s prior for the query relation. It is inlined, so fields that a caller ignores cost nothing."""
    record = state.entity_records[entity]
    parameters = state.parameters[0]
    signature = state.signatures[record.signature]
    if signature.cache_tag != parameters.relation + 1:
        _update_signature(adjacency, state, entity, signature)
    answer_group = NO_GROUP if signature.relation_index == ABSENT else record.first_group + signature.relation_index
    head_group = NO_GROUP if signature.inverse_index == ABSENT else record.first_group + signature.inverse_index
    type_score = signature.sum_tail_fraction + PRIOR_PER_EDGE * record.degree + MIN_PRIOR
    prior = parameters.type_weight * type_score + parameters.popularity_weight * get_group_size(adjacency, head_group)
    return EntityPrior(answer_group, head_group, signature.max_tail_fraction, prior)


@jit_inline
def _update_signature(adjacency: Adjacency, state: RelationPriorState, entity: int, signature: np.record) -> None:
    """Recompute `signature`, the cache entry of `entity`, for the query relation."""
    parameters = state.parameters[0]
    max_fraction = 0.0
    sum_fraction = 0.0
    relation_index = inverse_index = ABSENT
    for index, group in enumerate(get_entity_groups(adjacency, entity)):
        relation = adjacency.relation[group]
        relation_index = index if relation == parameters.relation else relation_index
        inverse_index = index if relation == parameters.inverse else inverse_index
        max_fraction = max(max_fraction, state.tail_fraction[relation])
        sum_fraction += state.tail_fraction[relation]
    signature.cache_tag = parameters.relation + 1
    signature.relation_index = relation_index
    signature.inverse_index = inverse_index
    signature.max_tail_fraction = max_fraction
    signature.sum_tail_fraction = sum_fraction


@jit_kernel
def compute_all_priors(mined: MinedGraph, relation: int, state: RelationPriorState) -> ndarray:
    """Return the float32 priors `[N]` for `relation`. This scans every entity, so `PriorRankingCache` caches it."""
    set_query_relation(mined, relation, state)
    priors = np.empty(len(mined.degrees), np.float32)
    _fill_priors(mined.adjacency, state, priors)
    return priors


@jit_subroutine
def _fill_priors(adjacency: Adjacency, state: RelationPriorState, priors: ndarray) -> None:
    for entity in range(len(priors)):
        priors[entity] = get_entity_prior(adjacency, state, entity).prior
