"""Features of the candidate itself: its degree, its facts for the query relation, and its first-stage score."""

import numpy as np
from numpy import ndarray

from targi.evidence.entity_prior import RelationPriorState, get_entity_prior
from targi.evidence.features.block import FRACTION_SCALE, SCALAR, FeatureBlock, FeatureBuffers
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.retrieval import RetrievalState
from targi.kernels.adjacency import NO_GROUP, count_entity_groups, get_group_size
from targi.kernels.jit import jit_inline, jit_subroutine

FLAG_VALUE = 10.0  # encodes true, so that it is well separated from 0 after `log1p`
FIRST_STAGE_SCALE = 1e3  # the first-stage scores in a shortlist go down to about 0.001

# The fields that the query block also has, for the query's head.
ENTITY_FIELDS = {
    "degree": SCALAR,
    "relation_count": SCALAR,  # the entity's distinct directed relations
    "answers": SCALAR,  # the number of facts (entity, r, ?)
    "heads": SCALAR,  # the number of facts (?, r, entity)
    "is_head": SCALAR,
    "is_tail": SCALAR,
}


@jit_inline
def fill_entity_fields(mined: MinedGraph, prior_state: RelationPriorState, entity: int, features: np.record) -> None:
    """Set the `ENTITY_FIELDS` of the record `features`."""
    entity_prior = get_entity_prior(mined.adjacency, prior_state, entity)
    features.degree = mined.degrees[entity]
    features.relation_count = count_entity_groups(mined.adjacency, entity)
    features.answers = get_group_size(mined.adjacency, entity_prior.answer_group)
    features.heads = get_group_size(mined.adjacency, entity_prior.head_group)
    features.is_head = FLAG_VALUE * (entity_prior.answer_group != NO_GROUP)
    features.is_tail = FLAG_VALUE * (entity_prior.head_group != NO_GROUP)


@jit_subroutine
def fill_entity_features(mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, out: ndarray) -> None:
    """Fill the records `out` `[candidates]`."""
    parameters = state.prior_state.parameters[0]
    for row in range(len(out)):
        entity = state.shortlist[row]
        features = out[row]
        fill_entity_fields(mined, state.prior_state, entity, features)
        features.first_stage_score = FIRST_STAGE_SCALE * state.scored[state.scored_index[entity]].score
        features.self_loop = FRACTION_SCALE * parameters.self_loop_fraction * (entity == state.query[0].head)
        features.similarity = FRACTION_SCALE * state.peers.similarity[entity]


FIELDS = {
    **ENTITY_FIELDS,
    "first_stage_score": SCALAR,
    "self_loop": SCALAR,  # the relation's fraction of self-loops if the candidate is the query's head, and otherwise 0
    "similarity": SCALAR,  # to the query's head, if the candidate is a voting peer
}
BLOCK = FeatureBlock("entity", fill_entity_features, FIELDS)
