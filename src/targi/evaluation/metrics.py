"""Mean rank, mean reciprocal rank and Hits@k in the filtered setting (Bordes et al. 2013)."""

import platform
from collections.abc import Iterable
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from targi.arrays import find_label_indices
from targi.data.dataset import Dataset
from targi.errors import TargiError
from targi.evaluation.results import MetricName, MetricValues, Provenance, SplitMetrics
from targi.evaluation.scorer import BaseScorer
from targi.evaluation.unscored import compute_unscored_ranks
from targi.graph.graph import Graph
from targi.models.protocols import FittedToGraph

RESULTS_VERSION = 1  # `format_version` in `results.json`
METRIC_NAMES: tuple[MetricName, ...] = ("mr", "mrr", "hits_at_1", "hits_at_3", "hits_at_10")
GROUP_METRIC_NAMES: tuple[MetricName, ...] = ("mrr", "hits_at_10")  # logged for each direction and novelty
RECORDED_PACKAGES = ("targi", "torch", "pytorch-lightning", "numba", "numpy", "scipy")


class RankMetrics(Metric):
    """Accumulates ranks as sums by directed relation, from which `compute` derives every breakdown.

    Args:
        dataset: Supplies the relations, which of them were seen in training, and the unscored targets.
        sync_on_compute: Whether `compute` adds up the sums of all distributed processes.
    """

    full_state_update = False
    sums: Tensor  # [2 * len(relation_labels), 6] a column for each of `METRIC_NAMES`, and the query count

    def __init__(self, dataset: Dataset, *, sync_on_compute: bool = True) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        graph_relations = dataset.known.relations.tolist()
        unscored_relations = {relation for triples in dataset.unscored.values() for _, relation, _ in triples}
        self.unscored = dataset.unscored
        self.relation_labels = graph_relations + sorted(unscored_relations.difference(graph_relations))
        self.graph_relation_count = len(graph_relations)
        self.is_seen = dataset.find_seen_relations(self.relation_labels)
        shape = 2 * len(self.relation_labels), len(METRIC_NAMES) + 1
        self.add_state("sums", torch.zeros(shape, dtype=torch.float64), "sum")

    def update(self, ranks: Tensor, relations: Tensor) -> None:
        """Add the `ranks` `[Q]` of queries whose directed `relations` `[Q]` are indexed as in the inference graph."""
        is_inverse = relations >= self.graph_relation_count
        extra_relation_count = len(self.relation_labels) - self.graph_relation_count
        self._add_ranks(ranks, relations + is_inverse * extra_relation_count)

    def add_unscored_targets(self, split: str, filter_graph: Graph) -> None:
        """Add the targets of `split` that no model can score, at the ranks from `compute_unscored_ranks`."""
        if split not in self.unscored:
            return
        ranks = compute_unscored_ranks(self.unscored, split, filter_graph).ravel()
        relations = find_label_indices((relation for _, relation, _ in self.unscored[split]), self.relation_labels)
        rows = np.append(relations, relations + len(self.relation_labels))
        self._add_ranks(torch.as_tensor(ranks, device=self.device), torch.as_tensor(rows, device=self.device))

    def _add_ranks(self, ranks: Tensor, rows: Tensor) -> None:
        columns = ranks, 1 / ranks, ranks <= 1, ranks <= 3, ranks <= 10, torch.ones_like(ranks)
        self.sums.index_add_(0, rows, torch.stack(columns, 1).to(self.sums))

    def compute(self) -> SplitMetrics:
        """Return the metrics of all the ranks added so far."""
        sums = self.sums.cpu().numpy().reshape(2, len(self.relation_labels), -1)  # [direction, relation, column]
        relation_sums = sums.sum(0)
        seen_sums = relation_sums[self.is_seen].sum(0)
        unseen_sums = relation_sums[~self.is_seen].sum(0)
        return {
            **_compute_means(relation_sums.sum(0)),
            "by_direction": _compute_group_means([("tail", sums[0].sum(0)), ("head", sums[1].sum(0))]),
            "by_novelty": _compute_group_means([("seen", seen_sums), ("unseen", unseen_sums)]),
            "by_relation": _compute_group_means(zip(self.relation_labels, relation_sums, strict=True)),
        }


def evaluate_splits(
    scorer: BaseScorer, dataset: Dataset, splits: tuple[str, ...] = ("valid", "test")
) -> dict[str, SplitMetrics | None]:
    """Return the exact metrics of each of `splits`, or `None` for a split with no targets."""
    filter_graph = dataset.build_filter_graph()
    results: dict[str, SplitMetrics | None] = dict.fromkeys(splits)
    for split in filter(dataset.has_targets, splits):
        queries = dataset.known.both_ways(dataset.get_targets(split))
        ranks = scorer.compute_ranks(queries, filter_graph)
        metrics = RankMetrics(dataset, sync_on_compute=False)
        metrics.update(torch.from_numpy(ranks), torch.as_tensor(queries[:, 1]))
        metrics.add_unscored_targets(split, filter_graph)
        results[split] = metrics.compute()
    return results


def flatten_metrics(metrics: SplitMetrics, prefix: str) -> dict[str, float]:
    """Name one split's metrics for a logger, as `PREFIX/mrr`, `PREFIX/head/mrr`, `PREFIX/unseen/mrr` and so on."""
    values = {f"{prefix}/{name}": metrics[name] for name in METRIC_NAMES}
    for group, group_metrics in (metrics["by_direction"] | metrics["by_novelty"]).items():
        values |= {f"{prefix}/{group}/{name}": group_metrics[name] for name in GROUP_METRIC_NAMES}
    return values


def pool_metrics(*parts: MetricValues) -> MetricValues:
    """Return the metrics over the queries of all `parts` together."""
    sums = [[*(part["queries"] * part[name] for name in METRIC_NAMES), part["queries"]] for part in parts]
    return _compute_means(np.sum(sums, 0))


def reject_memorised_targets(
    model: FittedToGraph, dataset: Dataset, splits: tuple[str, ...] = ("valid", "test")
) -> None:
    """Raise a `TargiError` if any target of `splits` was used to train or select `model`."""
    targets = np.concatenate([dataset.get_targets(split) for split in splits])
    leaked = targets[model.is_used_for_fitting(dataset.known, targets)]
    if len(leaked):
        raise TargiError(
            f"the model was trained on {len(leaked):,} of the {len(targets):,} targets of {dataset.name}, such as "
            f"{dataset.known.get_triple_names(leaked[:1])[0]}. That would inflate every metric; train it without them"
        )


def collect_provenance(dataset: Dataset, device: torch.device) -> Provenance:
    """Describe the dataset, device and package versions of an evaluation."""
    return {
        "format_version": RESULTS_VERSION,
        "dataset": dataset.name,
        "notes": dataset.notes + dataset.describe_shortcuts(),
        "data_hashes": dataset.compute_hashes(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in RECORDED_PACKAGES},
    }


def _compute_means(sums: np.ndarray) -> MetricValues:
    """Convert one row of `RankMetrics.sums` to metrics."""
    query_count = sums[-1]
    mr, mrr, hits_at_1, hits_at_3, hits_at_10 = (sums[:-1] / query_count).tolist()
    return MetricValues(
        mr=mr, mrr=mrr, hits_at_1=hits_at_1, hits_at_3=hits_at_3, hits_at_10=hits_at_10, queries=int(query_count)
    )


def _compute_group_means(groups: Iterable[tuple[str, np.ndarray]]) -> dict[str, MetricValues]:
    """Convert named rows of sums to metrics, omitting those with no queries."""
    return {name: _compute_means(sums) for name, sums in groups if sums[-1]}
