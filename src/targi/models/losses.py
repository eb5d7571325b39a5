"""Losses over one positive and many negatives for each query."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from targi.errors import TargiError, validate_choice, validate_number


class Loss(nn.Module):
    """The base class of a loss. Its parameters are trained and checkpointed with the model's.

    Attributes:
        sampled: The negatives come from the sampler. Otherwise every entity is a negative.
        corrected: Subtract from each negative's score the log of its expected number of draws.
        margin: Optional; a number or a parameter. A negative within this of the positive counts as violating.
    """

    sampled: bool = True
    corrected: bool = False

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        """Initialize the `nn.Module`, so that a subclass's constructor need not call `super().__init__()`."""
        loss = super().__new__(cls)
        nn.Module.__init__(loss)
        return loss

    def forward(self, positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
        """Return the scalar loss.

        Args:
            positive: The scores `[Q, 1]` of the true answers.
            negative: The scores `[Q, K]` of the negatives.
            mask: `[Q, K]`, false where a negative is a known fact.
        """
        raise TargiError(f"{type(self).__name__} must define forward()")

    def weighted(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        """Return the scalar loss with `weights` `[Q, K]` on the negatives. A known fact has weight 0."""
        raise TargiError(f"{type(self).__name__} must define weighted() to be used with a sampler that gives weights")


class MarginLoss(Loss):
    """The margin ranking loss (TARGI, equation 10), averaged over all unmasked negatives."""

    def __init__(self, *, margin: float) -> None:
        super().__init__()
        self.margin = validate_number("loss.margin", margin)

    def forward(self, positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
        return (torch.relu(self.margin - positive + negative) * mask).sum() / mask.sum().clamp(min=1)

    def weighted(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        loss: Tensor = self(positive, negative, weights)
        return loss


class LogisticLoss(Loss):
    """The logistic loss of the positive plus the mean logistic loss of its negatives (Sun et al., 2019)."""

    def forward(self, positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
        negative_loss = (functional.softplus(negative) * mask).sum(1) / mask.sum(1).clamp(min=1)
        return (functional.softplus(-positive[:, 0]) + negative_loss).mean()

    def weighted(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        loss: Tensor = self(positive, negative, weights)
        return loss


class SoftmaxLoss(Loss):
    """The softmax cross-entropy of the positive.

    Args:
        over: `all` normalises over every entity. `sampled` normalises over the sampled negatives, with the log-Q
            correction.
    """

    def __init__(self, *, over: str) -> None:
        super().__init__()
        self.sampled = validate_choice("loss.over", over, ("all", "sampled")) == "sampled"
        self.corrected = self.sampled

    def forward(self, positive: Tensor, negative: Tensor, mask: Tensor) -> Tensor:
        scores = torch.cat([positive, negative.masked_fill(~mask, -torch.inf)], 1)
        return -scores.log_softmax(1)[:, 0].mean()

    def weighted(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        loss: Tensor = self(positive, negative + weights.log(), weights > 0)
        return loss
