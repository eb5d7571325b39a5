"""Ranking metrics on held-out facts for each directed relation, which `targi trust` prints."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray

from targi.graph.graph import Graph

MIN_QUERY_COUNT = 10  # a metric over fewer queries is too noisy to report
METRIC_COLUMNS = ("hits_at_1", "hits_at_10", "mrr")


@dataclass(frozen=True)
class HoldoutMetrics:
    """Hits@1, Hits@10 and MRR by directed relation. Mined files store these fields by name.

    Attributes:
        sums: `[2R, 4]` the number of queries, and then the sum over them of each of `METRIC_COLUMNS`.
        warning: Why no prediction on this graph is reliable, or an empty string.
    """

    sums: list[list[float]]
    warning: str

    @classmethod
    def from_ranks(cls, graph: Graph, relations: ndarray, ranks: ndarray, warning: str) -> HoldoutMetrics:
        """Aggregate the `ranks` `[Q]` of held-out answers by their queries' directed `relations` `[Q]`."""
        sums = [
            np.bincount(relations, weights, graph.num_directed_relations)
            for weights in (None, ranks <= 1, ranks <= 10, 1 / ranks)
        ]
        return cls(np.column_stack(sums).astype(float).tolist(), warning)

    def to_frame(self, graph: Graph) -> pd.DataFrame:
        """Return a row for each directed relation, by descending MRR. Those with too few queries are NaN, and last."""
        sums = np.array(self.sums)
        query_counts = sums[:, :1]
        means = np.where(query_counts >= MIN_QUERY_COUNT, sums[:, 1:] / np.maximum(query_counts, 1), np.nan)
        columns = {
            "relation": np.tile(graph.relations, 2),
            "asked_for": np.repeat(["tail", "head"], graph.num_relations),
            "facts": np.tile(graph.relation_sizes, 2),
            "queries": query_counts[:, 0].astype(int),
            **dict(zip(METRIC_COLUMNS, means.T, strict=True)),
        }
        return pd.DataFrame(columns).sort_values("mrr", ascending=False, kind="stable", ignore_index=True)

    def format_summary(self, graph: Graph, directed_relations: ndarray) -> str:
        """Return a note with the mean metrics of distinct `directed_relations`, weighted by their numbers of facts."""
        if self.warning or not len(directed_relations):
            return self.warning
        relations = directed_relations % graph.num_relations
        subject = graph.get_relation_name(relations[0]) if len(np.unique(relations)) == 1 else "these relations"
        if len(directed_relations) == 1:
            subject = f"{'tails' if directed_relations[0] < graph.num_relations else 'heads'} of {subject}"
        sums = np.array([self.sums[relation] for relation in directed_relations])
        query_count = sums[:, 0].sum()
        if query_count < MIN_QUERY_COUNT:
            return (
                f"There are too few facts to measure how well the model predicts {subject}: "
                f"{query_count:.0f} could be tested."
            )
        weights = graph.relation_sizes[relations] * (sums[:, 0] > 0)
        _, hits_at_1, hits_at_10, _ = np.average(sums / np.maximum(sums[:, :1], 1), axis=0, weights=weights)
        return (
            f"Predicting {subject} on {query_count:,.0f} of your facts that were held out, the model ranked the answer "
            f"first for {hits_at_1:.0%}, and in its top ten for {hits_at_10:.0%}."
        )
