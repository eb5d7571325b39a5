"""Degree and answer-count features, from which the reranker learns one graph's biases. They propose no candidates."""

import numpy as np
from numpy import ndarray

from targi.ensemble.sources.base import CandidateProposal, CandidateSource, PreparedSource, create_empty_proposals
from targi.graph.explanation import EMPTY_EXPLANATION, Explanation
from targi.graph.graph import Graph
from targi.kernels.adjacency import find_group, get_group_size
from targi.kernels.jit import jit_inline, jit_kernel
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import binary_search


class CountSource(CandidateSource):
    """Counts of the facts of the candidate and of the query's head. Each logarithm is `log(1 + count)`."""

    kind = "counts"
    columns = (
        "already_linked",  # a fact of any relation links the head and the candidate
        "is_isolated",
        "log_degree",
        "log_heads",  # the heads that have the candidate as an answer to the query's relation
        "is_tail",  # there is at least one such head
        "log_answers",  # the candidate's answers to the query's relation
        "head_is_isolated",
        "head_log_degree",
        "head_log_answers",
    )

    def prepare(self, graph: Graph) -> PreparedCountSource:
        return PreparedCountSource(graph)


class PreparedCountSource(PreparedSource):
    """A `CountSource` with one graph's adjacency matrix."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        matrix = graph.build_adjacency_matrix()
        self.neighbor_lists = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)

    def propose_candidates(self, queries: ndarray) -> CandidateProposal:
        graph = self.graph

        def compute_features(candidates: ndarray) -> ndarray:
            features = np.zeros((*candidates.shape, len(CountSource.columns)), np.float32)
            inverses = graph.invert_relations(queries[:, 1])
            _fill_features(graph.adjacency, graph.degrees, self.neighbor_lists, queries, inverses, candidates, features)
            return features

        return CandidateProposal(create_empty_proposals(len(queries)), compute_features)

    def explain_triple(self, head: int, relation: int, tail: int) -> Explanation:
        return EMPTY_EXPLANATION


@jit_kernel
def _fill_features(
    adjacency: Adjacency,
    degrees: ndarray,
    neighbor_lists: tuple[ndarray, ndarray],
    queries: ndarray,
    inverse_relations: ndarray,
    candidates: ndarray,
    features: ndarray,
) -> None:
    """Write `CountSource.columns` to `features` `[Q, C, 9]`. `neighbor_lists` is in CSR form, with sorted rows."""
    offsets, neighbors = neighbor_lists
    for row in range(len(queries)):
        head = queries[row, 0]
        relation = queries[row, 1]
        head_features = (
            np.float32(degrees[head] == 0),
            np.log1p(np.float32(degrees[head])),
            _get_log_answer_count(adjacency, head, relation),
        )
        for index, candidate in enumerate(candidates[row]):
            if candidate >= 0:
                log_head_count = _get_log_answer_count(adjacency, candidate, inverse_relations[row])
                candidate_features = (
                    np.float32(binary_search(neighbors, offsets[head], offsets[head + 1], candidate) >= 0),
                    np.float32(degrees[candidate] == 0),
                    np.log1p(np.float32(degrees[candidate])),
                    log_head_count,
                    np.float32(log_head_count > 0),
                    _get_log_answer_count(adjacency, candidate, relation),
                )
                for column, value in enumerate(candidate_features + head_features):
                    features[row, index, column] = value


@jit_inline
def _get_log_answer_count(adjacency: Adjacency, entity: int, relation: int) -> np.float32:
    answer_count = get_group_size(adjacency, find_group(adjacency, entity, relation))
    log_count: np.float32 = np.log1p(np.float32(answer_count))
    return log_count
