"""The stacking meta-learner, which maps the sources' features to a correction of each candidate's evidence score."""

from typing import TypedDict

import torch
from torch import Tensor, nn

MAX_Z_SCORE = 6.0  # standardized features are clipped, so that an out-of-distribution value cannot dominate a score


class RerankerConfig(TypedDict):
    """The `reranker` section of `conf/fit.yaml`, which is also saved with the model."""

    folds: int  # the number of networks
    width: int  # hidden units per network


class Reranker(nn.Module):
    """One small network per cross-validation fold, evaluated together. The initial correction is zero.

    Each network has one ReLU layer and a linear skip connection. The hidden layer reads a candidate's features and
    their maximum over the query's candidates, so it is permutation equivariant (Zaheer et al., "Deep Sets", 2017).
    A relation embedding adds to the hidden bias and to the skip weights. It has two rows per relation, one for each
    direction, and a last row for unseen relations, which stays zero.

    Args:
        column_count: The number of features `F`.
        relation_count: The number of relations `R`.
        fold_count: The number of networks. Each is trained without one fold of the queries.
        width: The number of hidden units in each network.
    """

    mean: Tensor  # [F]
    scale: Tensor  # [F] the reciprocal of the standard deviation

    def __init__(self, column_count: int, relation_count: int, fold_count: int, width: int) -> None:
        super().__init__()
        self.fold_count = fold_count
        self.register_buffer("mean", torch.zeros(column_count))
        self.register_buffer("scale", torch.ones(column_count))
        self.candidate_layer = nn.Linear(column_count, fold_count * width)
        self.max_pool_layer = nn.Linear(column_count, fold_count * width, bias=False)
        self.output_weight = nn.Parameter(torch.zeros(fold_count, width))
        self.skip_weight = nn.Parameter(torch.zeros(column_count, fold_count))
        relation_weights = torch.zeros(2 * relation_count + 1, fold_count * (width + column_count))
        self.relation_embedding = nn.Embedding.from_pretrained(relation_weights, freeze=False, padding_idx=-1)

    def forward(self, features: Tensor, is_padding: Tensor, relation_rows: Tensor) -> Tensor:
        """Compute each network's corrections.

        Args:
            features: `[Q, C, F]`.
            is_padding: `[Q, C]` true where there is no candidate.
            relation_rows: `[Q]` indices into `relation_embedding`.

        Returns:
            `[Q, C, fold_count]`. The values at padding are arbitrary.
        """
        z_scores = (features - self.mean).mul_(self.scale).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)
        z_scores.masked_fill_(is_padding[..., None], -MAX_Z_SCORE)
        hidden_bias, skip_weight = self.split_relation_weights(self.relation_embedding(relation_rows))
        context = self.max_pool_layer(z_scores.amax(1)) + hidden_bias
        hidden = self.candidate_layer(z_scores).add_(context[:, None]).relu_()
        corrections: Tensor = hidden @ torch.block_diag(*self.output_weight).T + z_scores @ skip_weight
        return corrections

    @torch.no_grad()
    def halve_corrections(self) -> None:
        """Shrink the output weights in place, so that every correction is halved."""
        relation_skip_weight = self.relation_embedding.weight[:, self.output_weight.numel() :]
        for weight in (self.output_weight, self.skip_weight, relation_skip_weight):
            weight /= 2

    def split_relation_weights(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Unpack `B` rows of `relation_embedding`.

        Returns:
            The hidden bias `[B, fold_count * width]`, and the skip weights `[B, F, fold_count]`, which include the
            part that all relations have in common.
        """
        hidden_bias, skip_weight = embeddings.split([self.output_weight.numel(), self.skip_weight.numel()], 1)
        return hidden_bias, self.skip_weight + skip_weight.unflatten(1, self.skip_weight.shape)
