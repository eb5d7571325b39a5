"""Greedy forward selection of the sources of one stack, by a paired test on cross-validated metrics."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray

from targi.data.splits.holdout import HoldoutSplit
from targi.ensemble.sources.base import CandidateSource, PreparedSource
from targi.ensemble.sources.counts import CountSource
from targi.ensemble.stacking import COUNT_SOURCE, EVIDENCE_SOURCE, SourceStack, get_reranker_relation_rows
from targi.evaluation.sparse import QUERIES_PER_TASK
from targi.fitting.candidate_table import CandidateTable, build_candidate_table
from targi.fitting.reranker_training import evaluate_out_of_fold, fit_reranker
from targi.fitting.settings import FitConfig
from targi.fitting.time_budget import TimeBudget
from targi.models.evidence import EvidenceModel

MAX_QUERY_COUNT = 12_000  # more improve a reranker little, and their table would exceed half a gigabyte
MIN_QUERY_COUNT = 40  # with fewer, no gain can be significant
TIMING_QUERY_COUNT = 4 * QUERIES_PER_TASK  # enough to occupy several threads
SOURCE_COST_FACTOR = 2  # the time for a shortlist with sources, relative to the evidence model alone
MAX_HALVINGS = 2  # of corrections that fail the test, since a reranker that is trained on few queries is overconfident


class SelectionResult(NamedTuple):
    """A row of the table that `fit` returns. The field names are its columns."""

    source: str
    mrr: float  # with this source and those that were selected before it
    gain: float  # in MRR
    error: float  # the standard error of `gain`
    verdict: Literal["zero-shot", "kept", "dropped", "no time", ""]


class SourceSelector:
    """Adds sources to a stack one at a time, and keeps each one that significantly improves the holdout metrics.

    Args:
        split: The facts that the sources see, and the directed targets.
        evidence: The evidence model, which is always in the stack.
        config: The settings of the fit.
        stage_seconds: The time limit for building one candidate table, and again for training one reranker.

    Attributes:
        sources: The sources that are selected so far, by name.
        stack: Their trained stack.
        metrics: Its out-of-fold metrics.
        zero_shot_metrics: The metrics of the evidence model alone.
        results: The evidence model's row, and then one for each source that was evaluated or skipped.
    """

    def __init__(self, split: HoldoutSplit, evidence: EvidenceModel, config: FitConfig, stage_seconds: float) -> None:
        self.split = split
        self._config = config
        self._stage_seconds = stage_seconds
        self._score_evidence = partial(evidence.score_sparse, evidence.encode(evidence.prepare(split.graph)))
        self._relation_rows = get_reranker_relation_rows(split.graph, split.graph.relations.tolist())
        self._count_source = CountSource()
        self._prepared_sources: dict[str, PreparedSource] = {COUNT_SOURCE: self._count_source.prepare(split.graph)}

        self.sources: dict[str, CandidateSource] = {}
        self.stack = self._create_stack({})
        self._queries = self._sample_queries()
        self.zero_shot_metrics = evaluate_out_of_fold(self.stack.reranker, self._build_table(self._queries, []))
        self.metrics = self.zero_shot_metrics
        self.results = [SelectionResult(EVIDENCE_SOURCE, self.metrics.mrr, np.nan, np.nan, "zero-shot")]

    def evaluate_counts(self, min_z_score: float) -> None:
        """Evaluate the count features alone. Even if they are dropped, they accompany every later source."""
        self._evaluate_stack(COUNT_SOURCE, {}, {}, min_z_score)

    def evaluate_source(self, name: str, source: CandidateSource, min_z_score: float) -> None:
        """Add `source` to the stack if its gain exceeds `min_z_score` standard errors."""
        self._evaluate_stack(name, {name: source}, {name: source.prepare(self.split.graph)}, min_z_score)

    def skip_source(self, name: str) -> None:
        """Record that the time budget left no time to evaluate a source."""
        self.results.append(SelectionResult(name, np.nan, np.nan, np.nan, "no time"))

    def summarize_results(self) -> list[SelectionResult]:
        """Return `results`, and a last row that compares the selected stack with the evidence model."""
        gain, error = self.metrics.compute_mrr_gain(self.zero_shot_metrics)
        return [*self.results, SelectionResult("result", self.metrics.mrr, gain, error, "")]

    def _evaluate_stack(
        self,
        name: str,
        new_sources: dict[str, CandidateSource],
        new_prepared_sources: dict[str, PreparedSource],
        min_z_score: float,
    ) -> None:
        """Train a stack of the selected sources, the counts and `new_sources`, and record its result under `name`."""
        sources = {COUNT_SOURCE: self._count_source, **self.sources, **new_sources}
        prepared_sources = self._prepared_sources | new_prepared_sources
        stack = self._create_stack(sources)
        table = self._build_table(self._queries, [prepared_sources[key] for key in sources])
        abstaining_sources = [key for key, source in sources.items() if source.may_abstain]
        fit_reranker(stack, table, abstaining_sources, self._config["weighing"], self._stage_seconds)

        unshrunk_metrics = evaluate_out_of_fold(stack.reranker, table)
        metrics = unshrunk_metrics
        for _ in range(MAX_HALVINGS):
            if metrics.is_significantly_better(self.metrics, min_z_score):
                break
            stack.reranker.halve_corrections()
            metrics = evaluate_out_of_fold(stack.reranker, table)

        if metrics.is_significantly_better(self.metrics, min_z_score):
            gain, error = metrics.compute_mrr_gain(self.metrics)
            # Nothing is computed between these assignments, so that Ctrl-C leaves them consistent.
            self.sources = sources
            self.stack = stack
            self.metrics = metrics
            self._prepared_sources = prepared_sources
            self.results.append(SelectionResult(name, metrics.mrr, gain, error, "kept"))
        else:
            gain, error = unshrunk_metrics.compute_mrr_gain(self.metrics)
            self.results.append(SelectionResult(name, unshrunk_metrics.mrr, gain, error, "dropped"))

    def _sample_queries(self) -> ndarray:
        """Return the distinct holdout queries in random order, truncated so that a table fits in `stage_seconds`."""
        queries: ndarray = np.random.default_rng(0).permutation(np.unique(self.split.targets[:, :2], axis=0))
        self._build_table(queries[:1], [])  # loads the kernels, untimed
        timed_queries = queries[:TIMING_QUERY_COUNT]
        budget = TimeBudget(self._stage_seconds)
        self._build_table(timed_queries, [])
        feasible_count = round(len(timed_queries) * self._stage_seconds / (SOURCE_COST_FACTOR * budget.elapsed_seconds))
        return queries[: min(MAX_QUERY_COUNT, max(len(timed_queries), feasible_count))]

    def _create_stack(self, sources: dict[str, CandidateSource]) -> SourceStack:
        return SourceStack(sources, self.split.graph.num_relations, self._config["reranker"]).requires_grad_(False)

    def _build_table(self, queries: ndarray, sources: list[PreparedSource]) -> CandidateTable:
        return build_candidate_table(self.split, queries, self._score_evidence, sources, self._relation_rows)
