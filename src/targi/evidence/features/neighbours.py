"""Nearest-neighbour features: each peer of the query's head votes for its own answers, weighted by its similarity.

The similarity is the Adamic-Adar index, normalised like a cosine by the geometric mean of the two degrees.
"""

import numpy as np
from numpy import ndarray

from targi.evidence.features.block import FRACTION_SCALE, SCALAR, FeatureBlock, FeatureBuffers
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.retrieval import NO_INDEX, RetrievalState
from targi.kernels.adjacency import get_group_edges
from targi.kernels.jit import jit_subroutine

VOTE_SMOOTHING = 1e-3  # added to the total weight, so that a single dissimilar peer does not give a fraction of 1


@jit_subroutine
def fill_neighbour_features(mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, out: ndarray) -> None:
    """Fill the records `out` `[candidates]`."""
    adjacency = mined.adjacency
    peers = state.peers
    head_degree = mined.degrees[state.query[0].head]
    total_weight = VOTE_SMOOTHING
    for index, peer in enumerate(peers.entity[: peers.peer_count[0]]):
        cosine = peers.similarity[peer] / np.sqrt(np.float64(mined.degrees[peer]) * head_degree)
        total_weight += cosine**2
        for edge in get_group_edges(adjacency, peers.answer_group[index]):
            row = state.shortlist_index[adjacency.target[edge]]
            if row != NO_INDEX:
                out[row].nearest = max(out[row].nearest, FRACTION_SCALE * cosine)
                out[row].votes += FRACTION_SCALE * cosine**2
    for row in range(len(out)):
        out[row].vote_fraction = out[row].votes / total_weight


FIELDS = {
    "nearest": SCALAR,  # the highest similarity among the peers that vote for the candidate
    "votes": SCALAR,  # the sum of their squared similarities
    "vote_fraction": SCALAR,  # that sum, over the same sum for all peers
}
BLOCK = FeatureBlock("neighbours", fill_neighbour_features, FIELDS, group="walks")
