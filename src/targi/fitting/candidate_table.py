"""The reranker's dataset: the shortlists of holdout queries, with their features and labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from targi.data.splits.holdout import HoldoutSplit
from targi.ensemble.shortlist import EvidenceScoreFunction, build_shortlist, create_empty_request
from targi.ensemble.sources.base import PreparedSource
from targi.evaluation.sparse import QUERIES_PER_TASK
from targi.kernels.topk import PADDING
from targi.threads import map_in_threads

PADDING_LOG_PROBABILITY = -1e4  # effectively minus infinity, but finite so that losses and gradients are not NaN


class CandidateTable(NamedTuple):
    """The candidates of `Q` queries, padded to a common width `C`."""

    features: Tensor  # [Q, C, F]
    log_probabilities: Tensor  # [Q, C] from the evidence model
    is_answer: Tensor  # [Q, C]
    log_residual_mass: Tensor  # [Q] the log of the total probability of the entities that are not candidates
    answer_counts: Tensor  # [Q] including the answers that are not candidates
    relation_rows: Tensor  # [Q] indices into the reranker's relation embedding

    @property
    def query_count(self) -> int:
        return len(self.answer_counts)

    @property
    def is_padding(self) -> Tensor:
        return self.log_probabilities == PADDING_LOG_PROBABILITY

    def select_rows(self, rows: Tensor) -> CandidateTable:
        """Return a copy of the queries with the indices `rows`."""
        return CandidateTable(*(field[rows] for field in self))


class _LabelledShortlist(NamedTuple):
    """The first fields of `CandidateTable` for one batch of queries, at that batch's width."""

    features: ndarray
    log_probabilities: ndarray
    is_answer: ndarray
    log_residual_mass: ndarray


def build_candidate_table(
    split: HoldoutSplit,
    queries: ndarray,
    score_evidence: EvidenceScoreFunction,
    sources: Sequence[PreparedSource],
    relation_rows: ndarray,
) -> CandidateTable:
    """Build the shortlists of `queries`, and only then label them, so that no source sees a target.

    Args:
        split: The facts that the sources see, and the directed targets that give the labels.
        queries: `[Q, 2]` heads and directed relations.
        score_evidence: Scores queries with the evidence model.
        sources: The sources, prepared on `split.graph`.
        relation_rows: `[2R]` each directed relation's row in the reranker's relation embedding.
    """
    graph = split.graph
    target_graph = graph.with_facts(graph.canonicalize_triples(split.targets)).with_added_facts()  # removes duplicates

    def build_batch(rows: ndarray) -> _LabelledShortlist:
        shortlist = build_shortlist(graph, score_evidence, sources, queries[rows], create_empty_request(len(rows)), 0)
        is_candidate = shortlist.entities != PADDING
        width = shortlist.entities.shape[1]
        triples = np.column_stack([queries[rows].repeat(width, 0), shortlist.entities.ravel()])
        return _LabelledShortlist(
            features=shortlist.features,
            log_probabilities=np.where(is_candidate, shortlist.log_probabilities, np.float32(PADDING_LOG_PROBABILITY)),
            is_answer=target_graph.contains_triples(triples).reshape(-1, width) & is_candidate,
            log_residual_mass=shortlist.log_residual_mass,
        )

    relation_order = np.lexsort(queries.T)
    batch_rows = np.split(relation_order, range(QUERIES_PER_TASK, len(queries), QUERIES_PER_TASK))
    batches = list(map_in_threads(build_batch, batch_rows, torch.get_num_threads()))

    shape = len(queries), max(batch.features.shape[1] for batch in batches)
    features = np.zeros((*shape, batches[0].features.shape[2]), np.float32)
    log_probabilities = np.full(shape, PADDING_LOG_PROBABILITY, np.float32)
    is_answer = np.zeros(shape, bool)
    log_residual_mass = np.empty(len(queries), np.float32)
    for rows, batch in zip(batch_rows, batches, strict=True):
        batch_width = batch.features.shape[1]
        features[rows, :batch_width] = batch.features
        log_probabilities[rows, :batch_width] = batch.log_probabilities
        is_answer[rows, :batch_width] = batch.is_answer
        log_residual_mass[rows] = batch.log_residual_mass
    return CandidateTable(
        features=torch.from_numpy(features),
        log_probabilities=torch.from_numpy(log_probabilities),
        is_answer=torch.from_numpy(is_answer),
        log_residual_mass=torch.from_numpy(log_residual_mass),
        answer_counts=torch.from_numpy(target_graph.count_answers(queries)),
        relation_rows=torch.from_numpy(relation_rows[queries[:, 1]]),
    )
