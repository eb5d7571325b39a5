"""Type features: how often entities with the candidate's relations or neighbours are tails of the query relation."""

import numpy as np
from numpy import ndarray

from targi.evidence.entity_prior import get_entity_prior
from targi.evidence.features.block import CACHE_SLOTS, FRACTION_SCALE, SCALAR, FeatureBlock, FeatureBuffers
from targi.evidence.group_counts import count_members_with_relation
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.retrieval import RetrievalState
from targi.evidence.rule_matches import LAPLACE_PSEUDOCOUNT
from targi.kernels.adjacency import NO_GROUP, get_entity_edges, get_entity_groups, get_group_edges, get_group_size
from targi.kernels.jit import jit_inline, jit_subroutine

PRIOR_SCALE = 1e4  # priors are of the order of 1 / N
MAX_TYPED_DEGREE = 200  # bounds the work: a candidate of higher degree has no neighbour features


@jit_subroutine
def fill_type_features(mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, out: ndarray) -> None:
    """Fill the records `out` `[candidates]`."""
    adjacency = mined.adjacency
    prior_state = state.prior_state
    for row in range(len(out)):
        entity = state.shortlist[row]
        features = out[row]
        entity_prior = get_entity_prior(adjacency, prior_state, entity)
        sum_fit = 0.0
        min_fit = 1.0
        relation_count = 0
        for group in get_entity_groups(adjacency, entity):
            if group != entity_prior.head_group:
                tail_fraction = prior_state.tail_fraction[adjacency.relation[group]]
                sum_fit += tail_fraction
                min_fit = min(min_fit, tail_fraction)
                relation_count += 1
        features.max_relation_fit = FRACTION_SCALE * entity_prior.type_fit
        features.sum_relation_fit = FRACTION_SCALE * sum_fit
        features.mean_relation_fit = FRACTION_SCALE * sum_fit / max(1, relation_count)
        features.min_relation_fit = FRACTION_SCALE * min_fit
        features.prior = PRIOR_SCALE * entity_prior.prior
        if mined.degrees[entity] <= MAX_TYPED_DEGREE:
            inverse = prior_state.parameters[0].inverse
            _fill_neighbour_fields(mined, entity, entity_prior.head_group, inverse, buffers, features)


@jit_inline
def _fill_neighbour_fields(
    mined: MinedGraph, entity: int, head_group: int, inverse: int, buffers: FeatureBuffers, features: np.record
) -> None:
    """Count the tails, that is, the entities with the relation `inverse`, among the peers of `entity`.

    The counts exclude `entity` itself, and the edges in `head_group`, which are the facts that make it a tail.
    """
    adjacency = mined.adjacency
    excluded_edges = get_group_edges(adjacency, head_group)
    total_tail_count = total_peer_count = max_degree = 0
    max_fraction = inverse_degree_sum = 0.0
    for edge in get_entity_edges(adjacency, entity):
        neighbour_degree = mined.degrees[adjacency.target[edge]]
        max_degree = max(max_degree, neighbour_degree)
        inverse_degree_sum += 1 / neighbour_degree
        if not excluded_edges.start <= edge < excluded_edges.stop:
            shared_group = adjacency.reverse_group[edge]
            key = shared_group * len(mined.relation_stats) + inverse
            slot = shared_group & (CACHE_SLOTS - 1)
            if buffers.cache_keys[slot] != key:
                buffers.cache_keys[slot] = key
                buffers.cache_values[slot] = count_members_with_relation(
                    adjacency, mined.group_counts, shared_group, inverse
                )
            tail_count = max(0, buffers.cache_values[slot] - (head_group != NO_GROUP))
            peer_count = get_group_size(adjacency, shared_group) - 1
            max_fraction = max(max_fraction, tail_count / (peer_count + LAPLACE_PSEUDOCOUNT))
            total_tail_count += tail_count
            total_peer_count += peer_count
    features.best_neighbour = FRACTION_SCALE * max_fraction
    features.all_neighbours = FRACTION_SCALE * total_tail_count / (total_peer_count + LAPLACE_PSEUDOCOUNT)
    features.largest_neighbour_degree = max_degree
    features.harmonic_neighbour_degree = mined.degrees[entity] / inverse_degree_sum if inverse_degree_sum else 0


FIELDS = {
    # `RelationPriorState.tail_fraction`, pooled over the candidate's relations.
    "max_relation_fit": SCALAR,
    "sum_relation_fit": SCALAR,
    "mean_relation_fit": SCALAR,
    "min_relation_fit": SCALAR,
    "prior": SCALAR,
    "best_neighbour": SCALAR,  # the highest fraction of tails among the peers that share one neighbour
    "all_neighbours": SCALAR,  # the fraction of tails among the peers of all neighbours together
    "largest_neighbour_degree": SCALAR,
    "harmonic_neighbour_degree": SCALAR,  # the harmonic mean
}
BLOCK = FeatureBlock("types", fill_type_features, FIELDS, group="types")
