"""The interface of a trainable model. `protocols` has the parts that need no torch."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from targi.models.protocols import GraphModel


class TrainingScores(NamedTuple):
    """A model's output for one training step."""

    positive: Tensor  # [Q, 1]
    negative: Tensor  # [Q, K]
    penalty: Tensor | float = 0.0  # regularisation and auxiliary objectives, which are added to the loss


class Model[PreparedT = Any, EncodedT = Any](GraphModel[PreparedT, EncodedT], nn.Module, ABC):
    """The base class of a model that scores the tails of queries `(head, relation, ?)`.

    A head query uses the inverse relation. Scoring has three stages: `prepare` runs once for each graph, `encode` once
    for each update of the weights, and `score_all` or `score` once for each batch of queries.

    A model is independent of entity and relation labels, and so runs on any graph, unless it is `FittedToGraph`.
    """

    dummy_buffer: Tensor  # empty; tracks the module's device and dtype even if it has no parameters

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("dummy_buffer", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.dummy_buffer.device

    @abstractmethod
    def score_all(self, encoded: EncodedT, heads: Tensor, relations: Tensor) -> Tensor:
        """Score every entity as the tail of each query. A higher score is better.

        Args:
            encoded: The result of `encode`.
            heads: `[Q]` entity indices.
            relations: `[Q]` directed relation indices.

        Returns:
            `[Q, N]` scores, in a new tensor that the caller may modify.
        """

    def score(self, encoded: EncodedT, heads: Tensor, relations: Tensor, candidates: Tensor) -> Tensor:
        """Return the scores `[Q, K]` of `candidates` `[Q, K]`. Override it if that is cheaper than `score_all`."""
        return self.score_all(encoded, heads, relations).gather(1, candidates)

    def compute_training_scores(
        self, encoded: EncodedT, heads: Tensor, relations: Tensor, tails: Tensor, negatives: Tensor | None
    ) -> TrainingScores:
        """Score a batch of positive triples and their negatives.

        Args:
            encoded: The result of `encode`.
            heads: `[Q]` entity indices.
            relations: `[Q]` directed relation indices.
            tails: `[Q]` the true tails.
            negatives: Entity indices `[Q, K]`, or `[K]` if the queries share them, or `None` for every entity.
        """
        if negatives is None:
            scores = self.score_all(encoded, heads, relations)
            return TrainingScores(scores.gather(1, tails[:, None]), scores)
        candidates = torch.cat([tails[:, None], negatives.expand(len(heads), -1)], 1)
        scores = self.score(encoded, heads, relations, candidates)
        return TrainingScores(*scores.split([1, negatives.shape[-1]], 1))

    def enter_inference_mode(self) -> torch.no_grad:
        self.eval()
        return torch.no_grad()

    def diagnostics(self) -> dict[str, float]:
        """Return values to log after each validation."""
        return {}
