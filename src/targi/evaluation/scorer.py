"""The interface through which evaluation and prediction get a model's scores. It imports no torch.

A query is a row `(head, directed relation)`; further columns are ignored unless a method says otherwise.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from targi.graph.graph import Graph
from targi.models.protocols import GraphModel

MIN_CHUNK_SIZE = 32  # queries; a smaller chunk does not amortise a model's setup cost
IMPOSSIBLE_SCORE = float(np.finfo(np.float32).min) / 2  # below any model score, and above a filtered entity's -inf
NOT_FINITE_MESSAGE = "the model gave a NaN or infinite score; if it was training, try a lower optimizer.lr"


class TopAnswers(NamedTuple):
    """The highest-scoring new answers to some queries: one entry each, sorted by query and then by descending score."""

    query_index: np.ndarray
    entity: np.ndarray
    score: np.ndarray
    log_normalizer: np.ndarray  # the log-sum-exp of the scores of all the query's candidates that are not known answers

    @classmethod
    def from_parts(cls, parts: Sequence[TopAnswers]) -> TopAnswers:
        """Concatenate and sort `parts`, of which there may be none. Ties are broken by entity index."""
        empty = cls(np.empty(0, int), np.empty(0, int), np.empty(0, np.float32), np.empty(0, np.float32))
        merged = cls(*map(np.concatenate, zip(empty, *parts, strict=True)))
        order = np.lexsort((merged.entity, -merged.score, merged.query_index))
        return cls(*(column[order] for column in merged))


class BaseScorer(ABC):
    """Scores queries with a model that has encoded one graph. `create_scorer` chooses the subclass.

    A query's head gets `IMPOSSIBLE_SCORE` as its own answer, unless the relation has self-loops in the graph.

    Args:
        model: The model, which is put in inference mode.
        graph: The facts that the model sees.
        prepared: The result of `model.prepare(graph)`, if the caller already has it.
    """

    def __init__(self, model: GraphModel, graph: Graph, prepared: object = None) -> None:
        self.model = model
        self.graph = graph
        with model.enter_inference_mode():
            self.prepared: object = model.prepare(graph) if prepared is None else prepared
            self.encoded: object = model.encode(self.prepared)

    @abstractmethod
    def compute_ranks(self, queries: np.ndarray, filter_graph: Graph) -> np.ndarray:
        """Return `[Q]` the filtered rank (Bordes et al. 2013) of each query's true answer.

        Args:
            queries: `[Q, 3]` head, directed relation and true answer.
            filter_graph: All true facts, including `queries`. Its answers do not compete.
        """

    @abstractmethod
    def find_top_answers(self, queries: np.ndarray, top: int) -> TopAnswers:
        """Return up to `top` answers to each of the `queries` `[Q, 2+]`, excluding the graph's known answers."""

    @abstractmethod
    def score_triples(self, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Score `triples` `[T, 3]` that are not facts of the graph.

        Returns:
            The scores `[T]`, and the `log_normalizer` `[T]` of each triple's query, as in `TopAnswers`.
        """
