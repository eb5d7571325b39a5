"""Baselines with no weights. If one of them scores well, the benchmark has a shortcut."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from targi.errors import validate_integer, validate_number
from targi.graph.graph import Graph
from targi.graph.statistics.lwd import TypeScores, compute_type_scores
from targi.models.base import Model


class Popularity(Model[sparse.csr_array, sparse.csr_array]):
    """Scores a candidate by the number of facts in which it is already a tail of the query's relation."""

    def prepare(self, graph: Graph) -> sparse.csr_array:
        """Return the tail counts `[2R, N]`."""
        inverse_relations = graph.invert_relations(np.arange(graph.num_directed_relations))
        return sparse.csr_array(graph.incidence.T)[inverse_relations]

    def score_all(self, encoded: sparse.csr_array, heads: Tensor, relations: Tensor) -> Tensor:
        return torch.as_tensor(encoded[relations.cpu().numpy()].toarray()).to(self.dummy_buffer)


class TypeFit(Model[TypeScores, TypeScores]):
    """Scores a candidate by its L-WD type score as a tail of the query's relation."""

    def prepare(self, graph: Graph) -> TypeScores:
        return compute_type_scores(graph)

    def score_all(self, encoded: TypeScores, heads: Tensor, relations: Tensor) -> Tensor:
        return torch.as_tensor(encoded.score_tails(relations.cpu().numpy())).to(self.dummy_buffer)


class PageRank(Model[sparse.csr_array, sparse.csr_array]):
    """Scores a candidate by personalised PageRank from the query's head. The relation is ignored.

    Args:
        restart: The probability of returning to the head at each step.
        steps: The number of power iterations.
    """

    def __init__(self, *, restart: float, steps: int) -> None:
        super().__init__()
        self.restart = validate_number("model.restart", restart, 0, 1, exclusive=True)
        self.steps = validate_integer("model.steps", steps)

    def prepare(self, graph: Graph) -> sparse.csr_array:
        """Return the transition matrix `[N, N]`, indexed by target and then source."""
        return graph.build_adjacency_matrix() @ sparse.diags_array(1 / np.maximum(graph.degrees, 1))

    def score_all(self, encoded: sparse.csr_array, heads: Tensor, relations: Tensor) -> Tensor:
        head_entries = heads.cpu().numpy(), np.arange(len(heads))
        probabilities = np.zeros((encoded.shape[0], len(heads)))  # [N, Q]
        probabilities[head_entries] = 1
        for _ in range(self.steps):
            probabilities = (1 - self.restart) * (encoded @ probabilities)
            probabilities[head_entries] += self.restart
        return torch.as_tensor(probabilities.T.copy()).to(self.dummy_buffer)
