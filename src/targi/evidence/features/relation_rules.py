"""Features from rules whose body is only that an entity has a relation `s`, for both ends of the predicted fact.

For the query `(h, r, ?)` and the candidate `t`, there is one rule for each relation of each end:

- The candidate's: entities that have `s`, as `t` does, are answers of `h`.
- The head's: entities that have `s`, as `h` does, have the answer `t`.

The entities that satisfy a rule's conclusion are the *partners* of the other end.
"""

import numpy as np
from numpy import ndarray

from targi.evidence.entity_prior import TYPE_PSEUDOCOUNT, RelationPriorState, get_entity_prior
from targi.evidence.features.block import FRACTION_SCALE, SCALAR, FeatureBlock, FeatureBuffers
from targi.evidence.group_counts import add_group_counts
from targi.evidence.mined_graph import HEAD_COUNT, PSEUDOCOUNT, MinedGraph
from targi.evidence.retrieval import RetrievalState
from targi.evidence.rule_matches import LAPLACE_PSEUDOCOUNT
from targi.kernels.adjacency import NO_GROUP, count_entity_groups, get_entity_groups, get_group_size
from targi.kernels.jit import jit_inline, jit_subroutine

ENDS = ("candidate", "head")  # the end whose relations are the rules' bodies
CANDIDATE, HEAD = range(2)
CONFIDENCE_SCALE = 5 * FRACTION_SCALE  # one entity's partners are a small fraction of the entities that have `s`


@jit_subroutine
def fill_relation_rule_features(
    mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, out: ndarray
) -> None:
    """Fill the records `out` `[candidates, len(ENDS)]`."""
    adjacency = mined.adjacency
    table = mined.group_counts
    prior_state = state.prior_state
    query = state.query[0]
    supports = buffers.relation_counts

    add_group_counts(adjacency, table, query.answer_group, supports, 1)
    for row in range(len(out)):
        candidate = state.shortlist[row]
        _pool_rules(mined, prior_state, CANDIDATE, candidate, query.answer_group, supports, out[row, CANDIDATE])
    add_group_counts(adjacency, table, query.answer_group, supports, -1)

    for row in range(len(out)):
        head_group = get_entity_prior(adjacency, prior_state, state.shortlist[row]).head_group
        if head_group != NO_GROUP:
            add_group_counts(adjacency, table, head_group, supports, 1)
            _pool_rules(mined, prior_state, HEAD, query.head, head_group, supports, out[row, HEAD])
            add_group_counts(adjacency, table, head_group, supports, -1)


@jit_inline
def _pool_rules(
    mined: MinedGraph,
    prior_state: RelationPriorState,
    end: int,
    entity: int,
    partner_group: int,
    supports: ndarray,
    features: np.record,
) -> None:
    """Pool the rules of all the relations of `entity` into the record `features`.

    Args:
        mined: The graph's rules and statistics.
        prior_state: The state for the query relation.
        end: `CANDIDATE` or `HEAD`, whichever `entity` is.
        entity: The entity whose relations are the rules' bodies.
        partner_group: The partners of the other end.
        supports: `[2R]` the number of those partners that have each relation.
        features: The output.
    """
    adjacency = mined.adjacency
    min_fraction = 1.0
    relation_count = count_entity_groups(adjacency, entity)
    for group in get_entity_groups(adjacency, entity):
        relation = adjacency.relation[group]
        support = supports[relation]
        if not support:
            features.unmatched += 1
            min_fraction = 0.0
            continue
        grounding_count = mined.relation_stats[relation, HEAD_COUNT]
        # The PCA groundings are the entities with `relation` that are at this end of any fact of the query relation.
        if end == HEAD:
            pca_grounding_count = prior_state.head_count[relation]
        else:
            pca_grounding_count = prior_state.tail_fraction[relation] * (grounding_count + TYPE_PSEUDOCOUNT)
        confidence = support / (grounding_count + PSEUDOCOUNT)
        pca_confidence = support / (max(pca_grounding_count, support) + LAPLACE_PSEUDOCOUNT)
        partner_fraction = support / (get_group_size(adjacency, partner_group) + 1)
        features.best_confidence = max(features.best_confidence, CONFIDENCE_SCALE * confidence)
        features.mean_confidence += CONFIDENCE_SCALE * confidence / relation_count
        features.best_pca_confidence = max(features.best_pca_confidence, FRACTION_SCALE * pca_confidence)
        features.mean_pca_confidence += FRACTION_SCALE * pca_confidence / relation_count
        features.mean_fraction += FRACTION_SCALE * partner_fraction / relation_count
        features.matched += 1
        min_fraction = min(min_fraction, partner_fraction)
    features.min_fraction = FRACTION_SCALE * min_fraction


FIELDS = {
    "best_confidence": SCALAR,
    "mean_confidence": SCALAR,
    "best_pca_confidence": SCALAR,
    "mean_pca_confidence": SCALAR,
    "mean_fraction": SCALAR,  # of the partners that have `s`
    "matched": SCALAR,  # the number of rules with support
    "unmatched": SCALAR,  # the number without
    "min_fraction": SCALAR,
}
BLOCK = FeatureBlock("relation_rules", fill_relation_rule_features, FIELDS, record_labels=ENDS, group="types")
