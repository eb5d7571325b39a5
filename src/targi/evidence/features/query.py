"""Features of the query: its head, the statistics of its relation in both directions, and the graph's density."""

from numpy import ndarray

from targi.evidence.entity_prior import get_entity_prior
from targi.evidence.features.block import FRACTION_SCALE, SCALAR, FeatureBlock, FeatureBuffers
from targi.evidence.features.entities import ENTITY_FIELDS, fill_entity_fields
from targi.evidence.mined_graph import RELATION_STATS, MinedGraph
from targi.evidence.retrieval import RetrievalState
from targi.kernels.jit import jit_subroutine


@jit_subroutine
def fill_query_features(mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, out: ndarray) -> None:
    """Fill the record `out` `[1]`."""
    features = out[0]
    head = state.query[0].head
    parameters = state.prior_state.parameters[0]
    fill_entity_fields(mined, state.prior_state, head, features)
    features.type_fit = FRACTION_SCALE * get_entity_prior(mined.adjacency, state.prior_state, head).type_fit
    features.peers = state.peers.peer_count[0]
    features.mean_degree = mined.mean_degree
    for column in range(mined.relation_stats.shape[1]):
        features.relation[column] = mined.relation_stats[parameters.relation, column]
        features.inverse[column] = mined.relation_stats[parameters.inverse, column]


FIELDS = {
    **ENTITY_FIELDS,
    "type_fit": SCALAR,  # of the head, as a tail of the relation
    "peers": SCALAR,  # the number of voting peers
    "mean_degree": SCALAR,
    "relation": RELATION_STATS,
    "inverse": RELATION_STATS,
}
BLOCK = FeatureBlock("query", fill_query_features, FIELDS)
