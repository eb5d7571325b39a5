"""The types of the metrics in `results.json` and in the output of `targi evaluate --json`."""

from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

if TYPE_CHECKING:  # imports SciPy
    from targi.graph.statistics.topology import PatternCounts

type MetricName = Literal["mr", "mrr", "hits_at_1", "hits_at_3", "hits_at_10"]


class MetricValues(TypedDict):
    """Mean rank, mean reciprocal rank and Hits@k over a set of queries."""

    mr: float
    mrr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    queries: int  # two for each target: a tail query and a head query


class SplitMetrics(MetricValues):
    """The metrics of one split, with breakdowns. A group with no queries is omitted."""

    by_direction: dict[str, MetricValues]  # "tail" and "head"
    by_novelty: dict[str, MetricValues]  # "seen" and "unseen": whether a training graph has the relation
    by_relation: dict[str, MetricValues]  # by the relation's label


class MetricsBySplit(TypedDict):
    """The metrics of each split, or `None` for a split that was not evaluated."""

    valid: SplitMetrics | None
    test: SplitMetrics | None
    valid_and_test: NotRequired[MetricValues | None]  # from `evaluate` only
    test_one_draw: NotRequired[SplitMetrics | None]  # an encoder's, with one draw of its random features


class Provenance(TypedDict):
    """The data, hardware and software that produced a result."""

    format_version: int
    dataset: str
    notes: list[str]
    data_hashes: dict[str, str]
    device: str
    threads: int
    versions: dict[str, str]


class EvaluationResults(MetricsBySplit, Provenance):
    """The contents of `results.json`. The optional keys below come from training runs only."""

    steps: int
    train_seconds: float
    best_epoch: NotRequired[int]
    seed: NotRequired[int]
    popularity_mrr: NotRequired[dict[str, float]]  # the popularity baseline's MRR, by split
    topology: NotRequired[PatternCounts]
