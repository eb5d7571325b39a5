"""The interface of a source, which proposes candidates for a query and computes named features of every candidate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy import ndarray
from torch import nn

from targi.arrays import index_within_groups
from targi.graph.explanation import Explanation
from targi.graph.graph import Graph
from targi.kernels.topk import PADDING
from targi.models.protocols import FittedToGraph
from targi.serialization.models import ConstructorOptions

# A source's entry in `config.json`: either the `kind` of a built-in source, or the import path of a model's `class`.
SourceConfig = TypedDict(
    "SourceConfig", {"kind": NotRequired[str], "class": NotRequired[str], "options": ConstructorOptions}
)


class CandidateProposal(NamedTuple):
    """One source's response to `Q` queries.

    Attributes:
        entities: `[Q, P]` the proposed candidates, padded with `PADDING`.
        compute_features: Maps the candidates of all sources `[Q, C]` to this source's features `[Q, C, len(columns)]`.
            Its values at padding are ignored.
    """

    entities: ndarray
    compute_features: Callable[[ndarray], ndarray]


class PreparedSource(ABC):
    """A source that is bound to one graph. Its methods must be thread-safe."""

    @abstractmethod
    def propose_candidates(self, queries: ndarray) -> CandidateProposal:
        """Propose candidates for `queries` `[Q, 2]`, which are sorted by relation."""

    @abstractmethod
    def explain_triple(self, head: int, relation: int, tail: int) -> Explanation:
        """Return this source's evidence for the triple, or `EMPTY_EXPLANATION` if it has none to cite."""


class CandidateSource(nn.Module, ABC):
    """The part of a source that is saved with the ensemble: its options and any weights."""

    kind: ClassVar[str]  # identifies the class in a `SourceConfig`
    columns: ClassVar[tuple[str, ...]]  # the feature names
    may_abstain: ClassVar[bool] = False  # whether its features are all zero for labels that it was not fitted on

    @abstractmethod
    def prepare(self, graph: Graph) -> PreparedSource:
        """Compute what the source needs to answer queries on `graph`."""

    def get_config(self) -> SourceConfig:
        """Return the config from which `build_source` instantiates this source."""
        return {"kind": self.kind, "options": {}}

    def get_fitted_models(self) -> list[FittedToGraph]:
        """Return the source's models that have weights for the labels of one graph."""
        return []

    def estimate_query_cost(self, graph: Graph) -> float:
        """Return the relative cost of a query, as `GraphModel.estimate_query_cost` does."""
        return 1.0


def create_empty_proposals(query_count: int) -> ndarray:
    """Return `CandidateProposal.entities` of shape `[query_count, 0]`."""
    return np.empty((query_count, 0), np.int64)


def scatter_to_padded_rows(row_indices: ndarray, values: ndarray, shape: tuple[int, int]) -> ndarray:
    """Arrange `values` in a matrix of `shape`, truncating each row or padding it with `PADDING`.

    Args:
        row_indices: `[V]` the row of each value, ascending.
        values: `[V]` integers.
        shape: The shape of the result.
    """
    column_indices = index_within_groups(row_indices)
    is_kept = column_indices < shape[1]
    matrix = np.full(shape, PADDING)
    matrix[row_indices[is_kept], column_indices[is_kept]] = values[is_kept]
    return matrix
