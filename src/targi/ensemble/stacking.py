"""A stack: the sources that score one class of queries, and the reranker that combines their features."""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray
from torch import nn

from targi.arrays import find_label_indices
from targi.ensemble.reranker import Reranker, RerankerConfig
from targi.ensemble.shortlist import EVIDENCE_COLUMNS
from targi.ensemble.sources.base import CandidateSource
from targi.graph.graph import Graph
from targi.models.fitted import get_directed_rows

EVIDENCE_SOURCE = "rules"  # the evidence model's name in tables and explanations
COUNT_SOURCE = "counts"
KNOWN_HEAD_STACK = "known"  # scores the queries whose head has facts
ISOLATED_HEAD_STACK = "isolated"  # scores the queries whose head has none


class SourceStack(nn.Module):
    """A reranker over the features of the evidence model and of `sources`.

    It holds only the sources' names. The ensemble owns their weights, since several stacks may use one source.

    Attributes:
        source_names: The keys of `sources`, in the order of their features.
        columns: `[F]` the feature names, as `source.column`.
        column_sources: `[F]` the name of each feature's source.
    """

    def __init__(self, sources: Mapping[str, CandidateSource], relation_count: int, config: RerankerConfig) -> None:
        super().__init__()
        self.source_names = list(sources)
        columns_by_source: dict[str, tuple[str, ...]] = {EVIDENCE_SOURCE: EVIDENCE_COLUMNS}
        columns_by_source |= {name: source.columns for name, source in sources.items()}
        self.columns = [f"{name}.{column}" for name, columns in columns_by_source.items() for column in columns]
        self.column_sources = np.array([name for name, columns in columns_by_source.items() for _ in columns])
        self.reranker = Reranker(len(self.columns), relation_count, config["folds"], config["width"])


def get_reranker_relation_rows(graph: Graph, relation_labels: list[str]) -> ndarray:
    """Map the directed relations `[2R]` of `graph` to rows of a reranker that was fitted on `relation_labels`.

    A relation that is not in `relation_labels` maps to the last row.
    """
    label_indices = find_label_indices(graph.relations, relation_labels)
    is_unseen = np.tile(label_indices, 2) < 0
    return np.where(is_unseen, 2 * len(relation_labels), get_directed_rows(label_indices))
