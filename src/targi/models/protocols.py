"""The interface that inference needs of every model, and protocols for optional capabilities.

This module does not import torch, so that the default model can predict without it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast, runtime_checkable

from numpy import ndarray

from targi.graph.explanation import Explanation
from targi.graph.graph import Graph

if TYPE_CHECKING:
    from torch import Tensor


class GraphModel[PreparedT = Any, EncodedT = Any]:
    """The base class of `Model`, and of models that implement `SupportsSparseScoring` without torch.

    `PreparedT` and `EncodedT` are the result types of `prepare` and `encode`. Callers only pass those results back to
    the model, so they omit both parameters.

    Attributes:
        scores_isolated_entities: The model can score an entity that has no facts. Its graphs then include those.
    """

    scores_isolated_entities = False

    def attach_saved_nodes(self, graph: Graph) -> Graph:
        """Return `graph` with the node table that was saved with the model, if it has none and that table applies."""
        return graph

    def describe_graph_mismatch(self, graph: Graph) -> list[str]:
        """Return notes for the user about any parts of the model that are not used on `graph`."""
        return []

    def prepare(self, graph: Graph) -> PreparedT:
        """Return what the model derives from `graph` without its weights. Callers cache the result."""
        return cast(PreparedT, graph)

    def encode(self, prepared: PreparedT) -> EncodedT:
        """Return what the model computes from its weights once for all queries."""
        return cast(EncodedT, prepared)

    def enter_inference_mode(self) -> AbstractContextManager[None]:
        """Leave training mode, and return the context in which to call `prepare` and `encode`."""
        return nullcontext()

    def prepare_approximately(self, graph: Graph) -> PreparedT:
        """Return a cheaper approximation of `prepare(graph)`, which suffices for hold-out calibration."""
        return self.prepare(graph)

    def prepare_for_cross_validation(self, graph: Graph) -> PreparedT:
        """Return an approximation of `prepare(graph)` for the audit, which prepares each fold of several graphs."""
        return self.prepare_approximately(graph)

    def estimate_query_cost(self, graph: Graph) -> float:
        """Return the relative cost of one query on `graph`, at least 1. Callers divide their query counts by it."""
        return 1.0

    def input_columns(self) -> list[str]:
        """Return the names of the input features, if any. They are saved with the weights, and checked on loading."""
        return []


class ModelLabels(NamedTuple):
    """The labels that a model has weights for, in the order of its weight tables."""

    entities: list[str]
    relations: list[str]


@runtime_checkable
class FittedToGraph(Protocol):
    """A model with weights for the entities or relations of its training graphs. Its labels are saved with them."""

    labels: ModelLabels

    def set_labels(self, labels: ModelLabels) -> None:
        """Resize the weights to `labels`. Existing labels keep their weights, and new labels get initial weights."""

    def fit_labels(self, graphs: Sequence[Graph]) -> None:
        """Set the labels to those of the `graphs` that the model is about to be trained on."""

    def check_labels(self, graph: Graph) -> None:
        """Raise `IncompatibleModelError` if `graph` has labels that the model has no weights for."""

    def is_memorised(self, graph: Graph, triples: ndarray) -> ndarray:
        """Return a boolean mask `[T]` of the `triples` `[T, 3]` that the weights may have memorised.

        Holding such a triple out of the graph does not make it a valid test.
        """

    def is_used_for_fitting(self, graph: Graph, triples: ndarray) -> ndarray:
        """Return a boolean mask `[T]` of the `triples` `[T, 3]` used for training or model selection."""


@runtime_checkable
class SupportsEntityVectors[EncodedT = Any](Protocol):
    """A model with entity embeddings, in which entities with similar facts have similar vectors."""

    def get_entity_vectors(self, encoded: EncodedT) -> Tensor:
        """Return the embeddings `[N, D]`."""


@runtime_checkable
class SupportsInnerProductSearch[EncodedT = Any](SupportsEntityVectors[EncodedT], Protocol):
    """A model whose score is the inner product of a query vector and an entity vector, so an index can rank tails."""

    def compute_query_vectors(self, encoded: EncodedT, heads: Tensor, relations: Tensor) -> Tensor:
        """Return the vectors `[Q, D]` of the queries with `heads` `[Q]` and directed `relations` `[Q]`."""


class SparseScores(NamedTuple):
    """The scores of a subset of the entities for each of `Q` queries, as `S` entries in compressed sparse row form.

    A query's required entities come first. Its known answers are listed only if they are required.
    """

    offsets: ndarray  # [Q + 1] the start of each query's entries
    entity: ndarray  # [S]
    score: ndarray  # [S]
    default_score: ndarray  # [S] the score that the entity would have if it were not listed
    unlisted_logsumexp: ndarray  # [Q] over the scores of all unlisted entities except the known answers


@runtime_checkable
class SupportsSparseScoring[EncodedT = Any](Protocol):
    """A model in which most entities have a default score for the relation, so that a query need not visit them."""

    def score_sparse(
        self, encoded: EncodedT, queries: ndarray, required: tuple[ndarray, ndarray], top: int | None
    ) -> SparseScores:
        """Score a subset of the entities for each query, on the calling thread.

        Args:
            encoded: The result of `encode`.
            queries: `[Q, 2]` heads and directed relations.
            required: The entities that must be listed, as offsets `[Q + 1]` and each query's distinct entities.
            top: List at least this many of the best entities. With `None`, list all with a non-default score.

        Returns:
            The scores of those entities and of each query's head.
        """

    def get_default_scores(self, encoded: EncodedT, relation: int) -> ndarray:
        """Return all entities' default scores `[N]` for a directed `relation`, in ascending order."""


@runtime_checkable
class SupportsExplanation[EncodedT = Any](Protocol):
    """A model that can cite the facts that support a prediction."""

    def explain(self, encoded: EncodedT, triples: ndarray) -> list[Explanation]:
        """Explain the tail of each of the `triples` `[T, 3]`, whose directed relations give the query's direction."""


@runtime_checkable
class SupportsRuleMining[PreparedT = Any](Protocol):
    """A model whose `prepare` mines rules, which is slow enough that the result is saved and reused."""

    def compute_fingerprint(self, rename_key: Callable[[str], str] = str) -> dict[str, str]:
        """Return a value for each property of the model that saved rules, or a saved calibration, depend on.

        Args:
            rename_key: Maps each weight's key to the name under which it is hashed.
        """

    def get_mined_arrays(self, prepared: PreparedT) -> dict[str, ndarray]:
        """Return the arrays to save."""

    def prepare_from_arrays(self, graph: Graph, arrays: dict[str, ndarray]) -> PreparedT:
        """Return `prepare(graph)` without mining, given the `arrays` that `get_mined_arrays` returned for it."""
