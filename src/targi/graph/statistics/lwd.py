"""Linear WD (L-WD; Cornell et al. 2024): scores how well an entity's type suits a relation, without an ontology.

The scores are `X = B W`. `B` `[N, 2R]` records the directed relations that each entity is a head of, and `W` holds the
confidences of the rules "a head of `s` is a tail of `r`". `X` is dense, so only its two sparse factors are stored.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from targi.graph.graph import Graph
from targi.graph.statistics.cooccurrence import count_shared_entities


class TypeScores(NamedTuple):
    """The factors of the L-WD score matrix."""

    incidence: sparse.csr_array  # B, [N, 2R]: 1 if the entity is a head of the directed relation
    confidence: sparse.csr_array  # W', [2R, 2R]: entry [r, s] is the fraction of the heads of s that are tails of r

    def score_tails(self, relations: np.ndarray) -> np.ndarray:
        """Return `[Q, N]` every entity's score as the tail of each of the directed `relations` `[Q]`."""
        distinct_relations, rows = np.unique(relations, return_inverse=True)
        scores: np.ndarray = (self.incidence @ self.confidence[distinct_relations].toarray().T).T
        return scores[rows]


def compute_type_scores(graph: Graph) -> TypeScores:
    """Compute the L-WD factors. `W` is the co-occurrence matrix `B'B`, normalised by its diagonal."""
    incidence, cooccurrence = count_shared_entities(graph)
    head_confidence = cooccurrence @ sparse.diags_array(1 / np.maximum(cooccurrence.diagonal(), 1))
    inverses = graph.invert_relations(np.arange(graph.num_directed_relations))
    tail_confidence = sparse.csr_array(head_confidence[inverses])
    tail_confidence.sort_indices()
    return TypeScores(incidence, tail_confidence)
