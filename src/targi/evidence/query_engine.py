"""The Python interface to the query kernels of one graph."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy import ndarray

from targi.evidence.batch_scoring import (
    ALL_SCORED,
    CandidateScores,
    QueryWorkspace,
    RerankerInputs,
    RetrievalBatch,
    fill_reranker_inputs,
    score_queries,
)
from targi.evidence.entity_prior import RelationPriorState
from targi.evidence.features import CANDIDATE_COLUMNS, QUERY_COLUMNS
from targi.evidence.mined_graph import FACT_COUNT, MinedGraph
from targi.evidence.prior_ranking import PriorRankingCache
from targi.evidence.reranker_cpu import PackedRerankerWeights, RerankerActivations
from targi.evidence.retrieval import NO_INDEX, find_rule_matches
from targi.evidence.rule_matches import RuleMatches
from targi.graph.graph import Graph
from targi.threads import map_in_threads

PRESORTED_RELATION_COUNT = 64  # the priors of the largest relations are ranked in advance, and the others on first use
OUTPUT_BUFFER_SLACK = 1 << 18  # the capacity of an output buffer beyond N entries, the worst case of one query


class EvidenceEngine:
    """Runs queries on one mined graph. It is thread-safe: each call takes a workspace from a pool."""

    def __init__(self, graph: Graph, mined: MinedGraph, shortlist_size: int) -> None:
        self.graph = graph
        self.mined = mined
        self.prior_rankings = PriorRankingCache(mined)
        self.shortlist_size = min(shortlist_size, graph.num_entities)
        self._workspace_pool: list[tuple[QueryWorkspace, CandidateScores]] = []

    def presort_priors(self, thread_count: int) -> None:
        """Rank the priors of the largest relations, so that their first queries do not scan the graph."""

        def rank_priors(relations: ndarray) -> None:
            with self._acquire_workspace() as (workspace, _):
                for relation in relations.tolist():
                    self.prior_rankings.get_top_entities(relation, 1, workspace.retrieval.prior_state)

        fact_counts = self.mined.relation_stats[:, FACT_COUNT]
        largest_relations = np.argsort(-fact_counts, kind="stable")[:PRESORTED_RELATION_COUNT]
        list(map_in_threads(rank_priors, np.array_split(largest_relations, thread_count), thread_count))

    def compute_reranker_inputs(self, queries: ndarray, thread_count: int) -> RerankerInputs:
        """Return the first-stage scores, shortlists and features of `queries` `[Q, 2+]`, for the torch reranker.

        Training keeps many engines alive, so this method's workspaces are not pooled.
        """
        query_count = len(queries)
        inputs = RerankerInputs(
            first_stage_scores=np.empty((query_count, self.graph.num_entities), np.float32),
            shortlist=np.full((query_count, self.shortlist_size), NO_INDEX),
            candidate_features=np.zeros((query_count, self.shortlist_size, len(CANDIDATE_COLUMNS)), np.float32),
            query_features=np.empty((query_count, len(QUERY_COLUMNS)), np.float32),
        )

        def fill_rows(rows: ndarray) -> None:
            workspace = QueryWorkspace.allocate_buffers(self.mined, self.shortlist_size)
            batch = self._build_batch(queries[rows], 0, workspace.retrieval.prior_state)
            fill_reranker_inputs(self.mined, batch, rows, workspace, inputs)

        # Consecutive queries with the same relation reuse its cached priors.
        row_chunks = np.array_split(np.argsort(queries[:, 1], kind="stable"), thread_count)
        list(map_in_threads(fill_rows, [rows for rows in row_chunks if len(rows)], thread_count))
        return inputs

    def score_candidates(
        self,
        weights: PackedRerankerWeights,
        queries: ndarray,
        required: tuple[ndarray, ndarray],
        extra_count: int | None,
    ) -> CandidateScores:
        """Retrieve and rerank on the calling thread. `score_queries` describes the order of the entries.

        Args:
            weights: The reranker's weights.
            queries: `[Q, 2+]` heads and directed relations.
            required: The entities that each query must list, in CSR form: offsets `[Q + 1]` and entities.
            extra_count: The number of entities to list beyond the shortlist. If None, it lists every entity that a
                rule or a walk reaches, and enough of those with the highest priors to fill two shortlists.
        """
        query_count = len(queries)
        extra_prior_count = self.shortlist_size if extra_count is None else extra_count
        if extra_count is None:
            extra_count = ALL_SCORED
        entry_counts = [np.zeros(1, int)]
        chunks = []
        with self._acquire_workspace() as (workspace, output_buffer):
            batch = self._build_batch(queries, extra_prior_count, workspace.retrieval.prior_state)
            activations = RerankerActivations.allocate_buffers(weights, self.shortlist_size)
            out = output_buffer._replace(
                offsets=np.zeros(query_count + 1, np.int64), unlisted_mass=np.empty(query_count)
            )
            entry_columns = (out.entity, out.first_stage_score, out.prior, out.correction)
            start = 0
            while start < query_count:  # each pass fills the buffer and copies its content out
                out.offsets[start] = 0
                stop = score_queries(
                    self.mined, weights, batch, required, extra_count, workspace, activations, out, start
                )
                entry_counts.append(np.diff(out.offsets[start : stop + 1]))
                chunks.append([column[: out.offsets[stop]].copy() for column in entry_columns])
                start = stop
        columns = chunks[0] if len(chunks) == 1 else map(np.concatenate, zip(*chunks, strict=True))
        return CandidateScores(np.cumsum(np.concatenate(entry_counts)), out.unlisted_mass, *columns)

    def get_sorted_log_priors(self, relation: int) -> ndarray:
        """Return the log priors `[N]` of all entities as tails of `relation`, in ascending order."""
        with self._acquire_workspace() as (workspace, _):
            return self.prior_rankings.get_sorted_log_priors(relation, workspace.retrieval.prior_state)

    @contextmanager
    def match_rules(self, head: int, relation: int) -> Iterator[RuleMatches]:
        """Yield the rule matches of `(head, relation, ?)`. They are valid only inside the `with` block."""
        with self._acquire_workspace() as (workspace, _):
            find_rule_matches(self.mined, head, relation, workspace.retrieval, workspace.buffers)
            yield workspace.retrieval.matches

    def _build_batch(self, queries: ndarray, extra_count: int, prior_state: RelationPriorState) -> RetrievalBatch:
        """Give each query enough top-prior entities to fill its output without its head and its known answers."""
        heads, relations = np.ascontiguousarray(queries[:, :2].T, np.int64)
        top_counts = self.shortlist_size + extra_count + 2 + self.graph.count_answers(queries)
        unique_relations, relation_indices = np.unique(relations, return_inverse=True)
        max_counts = np.zeros(len(unique_relations), np.int64)
        np.maximum.at(max_counts, relation_indices, top_counts)
        top_entities = [
            self.prior_rankings.get_top_entities(relation, count, prior_state)
            for relation, count in zip(unique_relations.tolist(), max_counts.tolist(), strict=True)
        ]
        starts = np.cumsum([0, *map(len, top_entities)])[relation_indices]
        stops = starts + np.minimum(top_counts, self.graph.num_entities)
        return RetrievalBatch(heads, relations, starts, stops, np.concatenate(top_entities))

    @contextmanager
    def _acquire_workspace(self) -> Iterator[tuple[QueryWorkspace, CandidateScores]]:
        """Yield a workspace and an output buffer. They return to the pool unless the block raises."""
        try:
            workspace, output_buffer = self._workspace_pool.pop()
        except IndexError:
            workspace = QueryWorkspace.allocate_buffers(self.mined, self.shortlist_size)
            output_buffer = CandidateScores.allocate_buffers(0, self.graph.num_entities + OUTPUT_BUFFER_SLACK)
        yield workspace, output_buffer
        self._workspace_pool.append((workspace, output_buffer))

    def __getstate__(self) -> dict[str, object]:
        """Omit the workspaces: a copy's feature views would no longer share memory with their tables."""
        return self.__dict__ | {"_workspace_pool": []}
