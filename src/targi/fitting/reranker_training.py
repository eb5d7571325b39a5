"""Training and k-fold cross-validation of a reranker. Query `i` belongs to fold `i % fold_count`."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from targi.ensemble.reranker import Reranker
from targi.ensemble.stacking import SourceStack
from targi.evaluation.ranks import compute_mean_rank
from targi.fitting.candidate_table import PADDING_LOG_PROBABILITY, CandidateTable
from targi.fitting.settings import RerankerTrainingConfig
from targi.fitting.time_budget import TimeBudget

EVALUATION_BATCH_SIZE = 256  # queries
STANDARDIZATION_SAMPLE_SIZE = 2000  # queries that give each feature's mean and standard deviation
MIN_FEATURE_STD = 0.1  # keeps standardization from amplifying a nearly constant feature
ABSTENTION_RATE = 0.03  # of queries, and of candidates, for which a source that may abstain is zeroed in training


class QueryMetrics(NamedTuple):
    """Out-of-fold metrics `[Q]` of each query, summed over its answers."""

    reciprocal_ranks: ndarray  # an answer that is not a candidate contributes 0
    answer_counts: ndarray
    relative_losses: ndarray  # minus the evidence model's loss, which makes different shortlists comparable

    @property
    def mrr(self) -> float:
        return float(self.reciprocal_ranks.sum() / self.answer_counts.sum())

    def compute_mrr_gain(self, baseline: QueryMetrics) -> tuple[float, float]:
        """Return the paired difference in MRR from `baseline`, and its standard error, clustered by query."""
        gain = self.mrr - baseline.mrr
        residuals = self.reciprocal_ranks - baseline.reciprocal_ranks - gain * self.answer_counts
        return gain, float(np.linalg.norm(residuals) / self.answer_counts.sum())

    def is_significantly_better(self, baseline: QueryMetrics, min_z_score: float) -> bool:
        """Return whether both MRR and loss improve, and one of them by more than `min_z_score` standard errors.

        The loss is the more powerful test when many true answers are unlabelled, since those add noise to MRR.
        """
        mrr_gain, mrr_error = self.compute_mrr_gain(baseline)
        loss_reductions = baseline.relative_losses - self.relative_losses
        loss_gain = loss_reductions.mean()
        loss_error = loss_reductions.std() / np.sqrt(len(loss_reductions))
        is_significant = mrr_gain > min_z_score * mrr_error or loss_gain > min_z_score * loss_error
        return bool(mrr_gain > 0 and loss_gain > 0 and is_significant)


def fit_reranker(
    stack: SourceStack,
    table: CandidateTable,
    abstaining_sources: list[str],
    config: RerankerTrainingConfig,
    max_seconds: float,
) -> None:
    """Train `stack.reranker` in place. Each of its networks receives no gradient from its held-out fold.

    Args:
        stack: The stack whose reranker is trained.
        table: The queries, in random order.
        abstaining_sources: The names of the sources that may abstain. Their features are randomly zeroed, so that the
            reranker learns to do without them.
        config: The optimizer's settings.
        max_seconds: The time limit. The cosine schedule follows the elapsed time when that is ahead of the steps.
    """
    budget = TimeBudget(max_seconds)
    generator = torch.Generator().manual_seed(0)
    reranker = stack.reranker.requires_grad_(True)
    _fit_standardization(reranker, table)
    optimizer = _create_optimizer(reranker, config)
    step_count = min(config["steps"], math.ceil(config["passes"] * table.query_count / config["batch"]))
    may_abstain = torch.as_tensor(np.isin(stack.column_sources, abstaining_sources))
    for step in range(step_count):
        progress = max(step / step_count, budget.elapsed_seconds / max_seconds)
        if progress >= 1:
            break
        for group in optimizer.param_groups:
            group["lr"] = config["lr"] * (1 + math.cos(math.pi * progress)) / 2
        rows = torch.randint(table.query_count, (config["batch"],), generator=generator)
        batch = table.select_rows(rows)
        if abstaining_sources:
            _simulate_abstention(batch.features, may_abstain, generator)
        losses = _compute_losses(batch, reranker(batch.features, batch.is_padding, batch.relation_rows))
        is_training_fold = rows[:, None] % reranker.fold_count != torch.arange(reranker.fold_count)
        (losses * is_training_fold).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    reranker.requires_grad_(False)


def evaluate_out_of_fold(reranker: Reranker, table: CandidateTable) -> QueryMetrics:
    """Evaluate each query with the network that was trained without it.

    An untrained `reranker` makes no corrections, and so gives the evidence model's metrics.
    """
    reciprocal_ranks = []
    relative_losses = []
    for rows in torch.arange(table.query_count).split(EVALUATION_BATCH_SIZE):
        batch = table.select_rows(rows)
        fold_corrections = reranker(batch.features, batch.is_padding, batch.relation_rows)
        corrections = fold_corrections[torch.arange(len(rows)), :, rows % reranker.fold_count]
        losses = _compute_losses(batch, torch.stack([torch.zeros_like(corrections), corrections], 2))
        relative_losses.append(losses[:, 1] - losses[:, 0])
        reciprocal_ranks.append(_sum_reciprocal_ranks(batch, batch.log_probabilities + corrections))
    return QueryMetrics(
        reciprocal_ranks=torch.cat(reciprocal_ranks).double().numpy(),
        answer_counts=table.answer_counts.numpy(),
        relative_losses=torch.cat(relative_losses).numpy(),
    )


def _fit_standardization(reranker: Reranker, table: CandidateTable) -> None:
    sample = table.select_rows(torch.arange(min(STANDARDIZATION_SAMPLE_SIZE, table.query_count)))
    std, mean = torch.std_mean(sample.features[~sample.is_padding], 0, correction=0)
    reranker.mean = mean
    reranker.scale = 1 / std.clamp(min=MIN_FEATURE_STD)


def _create_optimizer(reranker: Reranker, config: RerankerTrainingConfig) -> torch.optim.AdamW:
    relation_weight = reranker.relation_embedding.weight
    common_weights = [weight for weight in reranker.parameters() if weight is not relation_weight]
    optimizer = torch.optim.AdamW(common_weights, config["lr"], weight_decay=config["weight_decay"], fused=True)
    optimizer.add_param_group({"params": [relation_weight], "weight_decay": config["relation_decay"]})
    return optimizer


def _simulate_abstention(features: Tensor, may_abstain: Tensor, generator: torch.Generator) -> None:
    """Zero the columns `may_abstain` `[F]` of `features` in place, for random queries and random candidates."""
    query_count, candidate_count, _ = features.shape
    query_draws = torch.rand(query_count, 1, 1, generator=generator)
    candidate_draws = torch.rand(query_count, candidate_count, 1, generator=generator)
    abstains = torch.minimum(query_draws, candidate_draws) < ABSTENTION_RATE
    features.masked_fill_(abstains & may_abstain, 0)


def _sum_reciprocal_ranks(batch: CandidateTable, scores: Tensor) -> Tensor:
    """Return `[Q]` the sum of the reciprocal filtered ranks of each query's answers, given `scores` `[Q, C]`."""
    width = scores.shape[1]
    negative_scores = scores.masked_fill(batch.is_answer | batch.is_padding, -torch.inf).sort().values
    lower_counts = torch.searchsorted(negative_scores, scores)
    higher_counts = width - torch.searchsorted(negative_scores, scores, right=True)
    reciprocal_ranks: Tensor = batch.is_answer / compute_mean_rank(width, higher_counts - lower_counts)
    return reciprocal_ranks.sum(1)


def _compute_losses(batch: CandidateTable, corrections: Tensor) -> Tensor:
    """Compute the softmax cross-entropy of each answer against the negative candidates and all non-candidates.

    An answer that is not a candidate contributes the only part of its loss that depends on the corrections. A query's
    weight is the square root of its number of answers, so that a few hubs do not dominate.

    Args:
        batch: `Q` queries.
        corrections: `[Q, C, K]` from each of `K` networks.

    Returns:
        `[Q, K]`.
    """
    scores = batch.log_probabilities[..., None] + corrections
    is_answer = batch.is_answer[..., None]
    log_residual_mass = batch.log_residual_mass[:, None]
    negative_scores = scores.masked_fill(is_answer, PADDING_LOG_PROBABILITY)
    log_negative_mass = torch.logaddexp(negative_scores.logsumexp(1), log_residual_mass)
    candidate_losses = (functional.softplus(log_negative_mass[:, None] - scores) * is_answer).sum(1)
    answer_counts = batch.answer_counts[:, None]
    missed_counts = answer_counts - is_answer.sum(1)
    return (candidate_losses + missed_counts * (log_negative_mass - log_residual_mass)) / answer_counts.sqrt()
