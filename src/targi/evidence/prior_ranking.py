"""Each relation's entities, ranked by their prior, which is the score of an entity that no rule or walk reaches."""

import numpy as np
from numpy import ndarray

from targi.evidence.entity_prior import RelationPriorState, compute_all_priors
from targi.evidence.mined_graph import MinedGraph
from targi.kernels.topk import select_top_k

MIN_CACHED_ENTITIES = 512  # for each relation; enough for a shortlist and the known answers of any head but a hub
MAX_CACHED_SCORES = 1 << 25  # for all relations together: 128 MB


class PriorRankingCache:
    """Rankings that are computed on first use. Threads may race to compute one, but they would store the same values.

    Each method takes the calling thread's `state` as scratch memory.
    """

    def __init__(self, mined: MinedGraph) -> None:
        self.mined = mined
        self._top_entities: dict[int, ndarray] = {}
        self._sorted_log_priors: dict[int, ndarray] = {}

    def get_top_entities(self, relation: int, count: int, state: RelationPriorState) -> ndarray:
        """Return the `count` entities with the highest prior, in descending order. Ties go to the lower index."""
        entity_count = len(self.mined.degrees)
        entities = self._top_entities.get(relation)
        if entities is None or len(entities) < min(count, entity_count):
            priors = compute_all_priors(self.mined, relation, state)
            cached_count = min(entity_count, max(MIN_CACHED_ENTITIES, 4 * count))
            _, selected = select_top_k(priors, np.array([0, entity_count]), cached_count, 0.0)
            entities = selected[np.argsort(-priors[selected], kind="stable")].astype(np.int32)
            self._top_entities[relation] = entities
        return entities[:count]

    def get_sorted_log_priors(self, relation: int, state: RelationPriorState) -> ndarray:
        """Return the log priors `[N]` of all entities, in ascending order."""
        log_priors = self._sorted_log_priors.get(relation)
        if log_priors is None:
            log_priors = np.sort(np.log(compute_all_priors(self.mined, relation, state)))
            if len(self._sorted_log_priors) * len(log_priors) > MAX_CACHED_SCORES:
                self._sorted_log_priors = {}
            self._sorted_log_priors[relation] = log_priors
        return log_priors
