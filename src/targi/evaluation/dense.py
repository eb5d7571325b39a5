"""Filtered ranking against all entities with torch, in chunks of bounded memory."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from targi.errors import TargiError
from targi.evaluation.ranks import compute_mean_rank
from targi.evaluation.scorer import IMPOSSIBLE_SCORE, MIN_CHUNK_SIZE, NOT_FINITE_MESSAGE, BaseScorer, TopAnswers
from targi.graph.graph import Graph
from targi.kernels.dispatch import get_buffer_floats
from targi.models.base import Model

SCORES_PER_CHUNK = 1 << 22  # on the CPU: 16 MB of float32
MAX_EXACT_FLOAT32_SUM = 1 << 24  # float32 represents every integer up to this


class DenseScorer(BaseScorer):
    """Scores every entity for each query, on the model's device."""

    model: Model

    def __init__(self, model: Model, graph: Graph, prepared: object = None) -> None:
        score_count = get_buffer_floats(model.device) // 4 if model.device.type == "cuda" else SCORES_PER_CHUNK
        self.chunk_size = max(MIN_CHUNK_SIZE, score_count // graph.num_entities)
        super().__init__(model, graph, prepared)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` as a contiguous tensor on the model's device."""
        return torch.as_tensor(np.ascontiguousarray(array), device=self.model.device)

    @torch.no_grad()
    def score_queries(self, queries: np.ndarray) -> Tensor:
        """Return `[Q, N]` every entity's score for the `queries` `[Q, 2+]`. Known answers are not filtered."""
        scores = self.model.score_all(self.encoded, self.to_tensor(queries[:, 0]), self.to_tensor(queries[:, 1]))
        validate_finite_scores(scores)
        irreflexive_rows = np.flatnonzero(~self.graph.has_self_loops[queries[:, 1]])
        scores[self.to_tensor(irreflexive_rows), self.to_tensor(queries[irreflexive_rows, 0])] = IMPOSSIBLE_SCORE
        return scores

    def iterate_score_chunks(
        self, queries: np.ndarray, filter_graph: Graph
    ) -> Iterator[tuple[np.ndarray, Tensor, Tensor | None]]:
        """Score the `queries` `[Q, 2+]` in chunks of at most `chunk_size`.

        Yields:
            The chunk's rows `[C]` of `queries`; its scores `[C, N]`, with the answers in `filter_graph` at `-inf`; and
            the unfiltered scores `[C, 1]` of the entities in the queries' third column, or `None` if they have none.
        """
        order = np.lexsort((queries[:, 0], queries[:, 1]))  # models share work among a chunk's similar queries
        for start in range(0, len(order), self.chunk_size):
            rows = order[start : start + self.chunk_size]
            scores = self.score_queries(queries[rows])
            target_scores = scores.gather(1, self.to_tensor(queries[rows, 2:])) if queries.shape[1] > 2 else None
            answer_rows, answers = filter_graph.find_answers(queries[rows])
            scores[self.to_tensor(answer_rows), self.to_tensor(answers)] = -torch.inf
            yield rows, scores, target_scores

    def compute_ranks(self, queries: np.ndarray, filter_graph: Graph) -> np.ndarray:
        ranks = torch.empty(len(queries), dtype=torch.float64, device=self.model.device)
        for rows, scores, target_scores in self.iterate_score_chunks(queries, filter_graph):
            assert target_scores is not None
            ranks[self.to_tensor(rows)] = rank_against_competitors(target_scores, scores)
        return ranks.cpu().numpy()

    def find_top_answers(self, queries: np.ndarray, top: int) -> TopAnswers:
        parts = []
        for rows, scores, _ in self.iterate_score_chunks(queries[:, :2], self.graph):
            top_scores, entities = scores.topk(min(top, scores.shape[1]), dim=1)
            is_possible = top_scores > IMPOSSIBLE_SCORE
            columns = self.to_tensor(rows)[:, None], entities, top_scores, scores.logsumexp(1, keepdim=True)
            parts.append(TopAnswers(*(column.expand_as(top_scores)[is_possible].cpu().numpy() for column in columns)))
        return TopAnswers.from_parts(parts)

    def score_triples(self, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        triple_scores, log_normalizers = np.empty((2, len(triples)), np.float32)
        for rows, scores, target_scores in self.iterate_score_chunks(triples, self.graph):
            assert target_scores is not None
            triple_scores[rows] = target_scores[:, 0].cpu().numpy()
            log_normalizers[rows] = scores.logsumexp(1).cpu().numpy()
        return triple_scores, log_normalizers


def rank_against_competitors(target_scores: Tensor, competitor_scores: Tensor) -> Tensor:
    """Return `[Q]` the rank of `target_scores` `[Q, 1]` among `competitor_scores` `[Q, K]`, which it overwrites."""
    comparisons = competitor_scores.sub_(target_scores).sign_()
    block_sums = [block.sum(1).double() for block in comparisons.split(MAX_EXACT_FLOAT32_SUM, dim=1)]
    return compute_mean_rank(competitor_scores.shape[1], torch.stack(block_sums).sum(0))


def validate_finite_scores(scores: Tensor) -> None:
    """Raise a `TargiError` if any score is NaN or infinite."""
    if not torch.stack(scores.aminmax()).isfinite().all():
        raise TargiError(NOT_FINITE_MESSAGE)
