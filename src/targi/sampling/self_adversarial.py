"""Self-adversarial negative sampling (RotatE; Sun et al. 2019)."""

import torch
from torch import Tensor

from targi.errors import validate_number
from targi.sampling.uniform import UniformSampler


class SelfAdversarialSampler(UniformSampler):
    """Draws uniform negatives, and weights each query's by a softmax of their scores.

    Args:
        temperature: The factor by which the scores are multiplied (the paper's alpha). With 0, the weights are equal.
    """

    def __init__(self, *, temperature: float) -> None:
        self.temperature = validate_number("the sampler's temperature", temperature)

    def weigh(self, scores: Tensor, mask: Tensor) -> Tensor:
        """Return the softmax weights `[Q, K]`, scaled to a mean of 1 over each query's unmasked negatives."""
        logits = (self.temperature * scores).masked_fill(~mask, torch.finfo(scores.dtype).min)
        return logits.softmax(1) * mask.sum(1, keepdim=True)
