"""One pass of validation, testing or prediction."""

from typing import cast

import numpy as np
import pandas as pd
import torch

from targi.evaluation.dense import DenseScorer
from targi.evaluation.metrics import RankMetrics
from targi.evaluation.sparse import create_scorer
from targi.models.base import Model
from targi.training.batches import EvaluationBatch, EvaluationSplit


class Evaluator:
    """Encodes the inference graph once, and then ranks batches of queries.

    Autocast is disabled throughout, so the metrics are those of the saved float32 model.

    Args:
        model: The model to evaluate.
        split: The inference graph.
        split_name: `"valid"`, `"test"` or `"predict"`.
        is_global_zero: Whether this rank counts the targets that no model can score.
    """

    def __init__(self, model: Model, split: EvaluationSplit, split_name: str, is_global_zero: bool) -> None:
        self.split = split
        self.split_name = split_name
        self.is_global_zero = is_global_zero
        self.is_estimated = True  # until the last batch, which `limit_val_batches` may cut off
        self.metrics = RankMetrics(split.dataset).to(model.device)
        self._device_type = model.device.type
        with torch.autocast(self._device_type, enabled=False):
            self._scorer = create_scorer(model, split.dataset.known, split.model_inputs)

    def update(self, batch: EvaluationBatch) -> None:
        """Add the filtered ranks of the batch's true tails to `metrics`."""
        with torch.autocast(self._device_type, enabled=False):
            if self.split.rank_estimator is not None and len(batch.queries):
                ranks = self.split.rank_estimator.estimate_ranks(cast(DenseScorer, self._scorer), batch.queries)
            else:
                ranks = self._scorer.compute_ranks(batch.queries, self.split.filter_graph)
        self.metrics.update(
            *(torch.tensor(array, device=self.metrics.device) for array in (ranks, batch.queries[:, 1]))
        )
        if batch.is_last and not self.split.is_estimated:
            self.is_estimated = False
            if self.is_global_zero:
                self.metrics.add_unscored_targets(self.split_name, self.split.filter_graph)

    def predict(self, batch: EvaluationBatch, top_k: int) -> pd.DataFrame:
        """Return a row for each of the `top_k` best answers to each query, without the known facts."""
        with torch.autocast(self._device_type, enabled=False):
            answers = self._scorer.find_top_answers(batch.queries, top_k)
        triples = np.column_stack([batch.queries[answers.query_index], answers.entity])
        frame = pd.DataFrame(self.split.dataset.known.get_triple_labels(triples), columns=["head", "relation", "tail"])
        frame.insert(0, "query", batch.query_indices[answers.query_index] + 1)
        frame.insert(1, "rank", frame.groupby("query").cumcount() + 1)
        return frame.assign(score=answers.score)
