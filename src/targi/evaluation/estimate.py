"""Estimates filtered ranks on large graphs from a sample of well-typed candidates (Cornell et al. 2024)."""

import math

import numpy as np
import torch

from targi.evaluation.dense import DenseScorer, rank_against_competitors, validate_finite_scores
from targi.graph.graph import Graph
from targi.graph.statistics.lwd import compute_type_scores
from targi.sampling.base import KnownFacts

QUERIES_PER_CHUNK = 256  # bounds the memory of the scores [Q, candidate_count]
MIN_SAMPLING_WEIGHT = 1e-9  # lets entities whose L-WD score is 0 fill up a sample


class RankEstimator:
    """Ranks each true answer among one seeded sample for its relation, drawn without replacement by L-WD score.

    Competitors outside the sample are missed, so the estimate is optimistic. It is suited to comparing epochs.

    Args:
        graph: The facts from which the L-WD scores are computed.
        filter_graph: All true facts. Its answers do not compete.
        candidate_count: The size of each relation's sample.
        device: The model's device.
    """

    def __init__(self, graph: Graph, filter_graph: Graph, candidate_count: int, device: torch.device) -> None:
        self.candidate_count = candidate_count
        self._type_scores = compute_type_scores(graph)
        self._true_facts = KnownFacts.from_graph(filter_graph, device)
        self._candidates_by_relation: dict[int, np.ndarray] = {}

    def get_candidates(self, relation: int) -> np.ndarray:
        """Return the directed relation's sample of entities, which is drawn on first use."""
        if relation not in self._candidates_by_relation:
            weights = self._type_scores.score_tails(np.array([relation]))[0] + MIN_SAMPLING_WEIGHT
            # The smallest exponential keys are a weighted sample without replacement.
            keys = np.random.default_rng(relation).exponential(size=len(weights)) / weights
            count = min(self.candidate_count, len(weights))
            self._candidates_by_relation[relation] = np.argpartition(keys, count - 1)[:count].copy()
        return self._candidates_by_relation[relation]

    @torch.no_grad()
    def estimate_ranks(self, scorer: DenseScorer, queries: np.ndarray) -> np.ndarray:
        """Return `[Q]` the estimated rank of the true answer in the third column of the `queries` `[Q, 3]`."""
        ranks = []
        for chunk in np.array_split(queries, math.ceil(len(queries) / QUERIES_PER_CHUNK)):
            heads, relations, tails = scorer.to_tensor(chunk.T)
            samples = [self.get_candidates(relation) for relation in chunk[:, 1].tolist()]
            candidates = scorer.to_tensor(np.stack(samples))
            scores = scorer.model.score(scorer.encoded, heads, relations, torch.cat([tails[:, None], candidates], 1))
            validate_finite_scores(scores)
            is_irreflexive = scorer.to_tensor(~scorer.graph.has_self_loops[chunk[:, 1:2]])
            is_impossible = (candidates == heads[:, None]) & is_irreflexive
            is_filtered = self._true_facts.among(heads, relations, candidates) | is_impossible
            ranks.append(rank_against_competitors(scores[:, :1], scores[:, 1:].masked_fill(is_filtered, -torch.inf)))
        return torch.cat(ranks).cpu().numpy()
