"""Hold-out calibration: remove some of a graph's facts, predict from the rest, and fit a calibrator on the results."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray

from targi.arrays import index_within_groups
from targi.calibration.calibrator import (
    DEFAULT_MISSING_FRACTION,
    MAX_MISSING_FRACTION,
    CalibrationFeatures,
    CalibrationSamples,
    LogisticCalibrator,
    estimate_missing_counts,
    estimate_missing_fraction,
)
from targi.calibration.query_scorer import QueryScorer, find_scoring_directions
from targi.calibration.trust import HoldoutMetrics
from targi.data.splits.connected import find_removable_facts
from targi.data.splits.folds import select_disjoint_holdouts
from targi.data.splits.hashed import LabelHasher
from targi.data.splits.holdout import HoldoutSplit
from targi.evaluation.sparse import create_scorer
from targi.graph.graph import Graph
from targi.models.protocols import FittedToGraph, GraphModel

HOLDOUT_FRACTION = 0.1  # in each round; small, so that the remaining graph resembles the full one
TARGET_HOLDOUT_SIZE = 1500  # facts; a small graph reaches it over several rounds with disjoint hold-outs
MAX_ROUNDS = 6  # each one prepares the model again
MIN_HOLDOUT_SIZE = 30  # facts over all rounds; with fewer, the calibrator keeps its initial weights
MIN_UNSEEN_FACTS = 200  # that a fitted model was not trained on, for it to be calibrated
# The calibration samples one query for each held-out fact, within these bounds.
MIN_CALIBRATION_QUERIES = 2000
MAX_CALIBRATION_QUERIES = 5000
QUERY_POOL_SIZE = 200_000  # the approximate number of queries that those are sampled from, to bound the time
ANSWERS_PER_QUERY = 3  # the top candidates of a sampled query that become samples
# The numbers of held-out facts that are ranked for the metrics: in all, and for each directed relation.
MAX_METRIC_QUERIES = 3000
MAX_METRIC_QUERIES_PER_RELATION = 150
MIN_BUDGET_FRACTION = 0.1  # a slow model gets fewer queries in proportion to its cost, down to this fraction
NEARLY_COMPLETE_FRACTION = 0.02  # below this missing fraction, the note calls the graph nearly complete

MissingFractionBasis = Literal["stated", "estimated", "assumed"]


@dataclass(frozen=True)
class HoldoutCalibration:
    """The result of `fit_holdout_calibration`. Mined files store these fields by name.

    Attributes:
        calibration: The fitted calibrator.
        basis: Where its missing fraction came from.
        trust: The ranking metrics on the held-out facts.
    """

    calibration: LogisticCalibrator
    basis: MissingFractionBasis
    trust: HoldoutMetrics

    @property
    def probability_note(self) -> str:
        """A note that tells the user what a probability means, and which missing fraction it assumes."""
        meaning = "A probability is the chance that the fact is true"
        amount = f"{100 * self.calibration.missing:.2g}% of all true facts"
        if self.basis == "stated":
            return f"{meaning}, if {amount} are missing, as you stated."
        if self.basis == "assumed":
            assumption = f"The graph does not show how incomplete it is, so {amount} are assumed to be missing"
        else:
            quantity = "Few" if self.calibration.missing < NEARLY_COMPLETE_FRACTION else "Some"
            assumption = f"{quantity} facts seem to be missing: about {amount}"
        return f"{meaning}. {assumption}. If you know the fraction, state it with --missing."


def find_unseen_facts(model: GraphModel, graph: Graph) -> ndarray:
    """Return a boolean mask `[F]` of the facts that `model` was not trained on, which are valid to hold out."""
    if isinstance(model, FittedToGraph):
        return ~model.is_memorised(graph, graph.facts)
    return np.ones(len(graph.facts), bool)


def can_calibrate(model: GraphModel, graph: Graph) -> bool:
    """Return whether `graph` has enough facts that `model` was not trained on."""
    is_unseen = find_unseen_facts(model, graph)
    return bool(is_unseen.all() or is_unseen.sum() >= MIN_UNSEEN_FACTS)


def fit_holdout_calibration(model: GraphModel, graph: Graph, missing: float | None) -> HoldoutCalibration:
    """Fit a calibrator for `model` on `graph`, and measure the model on the same held-out facts.

    Sampling is by hashes of the labels, so the result does not depend on the order of the facts.

    Args:
        model: A model for which `can_calibrate` is true.
        graph: The full graph.
        missing: The fraction of all true facts that the graph is missing, or None to estimate it.
    """
    hasher = LabelHasher(graph)
    is_scoring_direction = find_scoring_directions(graph)
    holdout_masks = _select_holdout_masks(graph, hasher, find_unseen_facts(model, graph))
    sample_parts = []
    rank_parts = [np.empty((0, 2))]
    for holdout_mask in holdout_masks:
        split_graph, holdout_facts = HoldoutSplit.from_mask(graph, holdout_mask)
        model_scorer = create_scorer(model, split_graph, model.prepare_approximately(split_graph))
        scorer = QueryScorer(model_scorer, is_scoring_direction)
        targets = graph.both_ways(holdout_facts)
        # An entity that the split isolates can be neither queried nor predicted.
        targets = targets[split_graph.degrees[targets[:, [0, 2]]].all(axis=1)]
        budget_fraction = max(MIN_BUDGET_FRACTION, 1 / scorer.query_cost) / len(holdout_masks)
        holdout_fraction = float(holdout_mask.mean())
        sample_parts.append(_collect_samples(scorer, graph, targets, hasher, holdout_fraction, budget_fraction))
        rank_parts.append(_rank_targets(scorer, graph, targets, hasher, budget_fraction))

    relations, ranks = np.concatenate(rank_parts).T
    metrics = HoldoutMetrics.from_ranks(graph, relations.astype(int), ranks, _format_warning(graph, bool(sample_parts)))
    samples = CalibrationSamples.from_parts(sample_parts) if sample_parts else None
    missing, basis = _choose_missing_fraction(missing, samples, graph)
    if samples is None:
        calibrator = LogisticCalibrator.from_initial_weights(missing, graph.num_directed_relations)
    else:
        calibrator = LogisticCalibrator.fit(samples, missing, graph.num_directed_relations)
    return HoldoutCalibration(calibrator, basis, metrics)


def _select_holdout_masks(graph: Graph, hasher: LabelHasher, is_unseen: ndarray) -> list[ndarray]:
    """Return a boolean mask `[F]` for each round, or none if the graph is too small."""
    required_rounds = math.ceil(TARGET_HOLDOUT_SIZE / (HOLDOUT_FRACTION * len(graph.facts)))
    available_rounds = int(is_unseen.mean() / HOLDOUT_FRACTION)
    round_count = max(1, min(MAX_ROUNDS, required_rounds, available_rounds))
    masks = select_disjoint_holdouts(graph, hasher, is_unseen, HOLDOUT_FRACTION, round_count)
    return masks if sum(mask.sum() for mask in masks) >= MIN_HOLDOUT_SIZE else []


def _choose_missing_fraction(
    stated: float | None, samples: CalibrationSamples | None, graph: Graph
) -> tuple[float, MissingFractionBasis]:
    if stated is not None:
        return stated, "stated"
    estimate = None if samples is None else estimate_missing_fraction(samples, graph.num_directed_relations)
    if estimate is None:
        return DEFAULT_MISSING_FRACTION, "assumed"
    return estimate, "assumed" if estimate == MAX_MISSING_FRACTION else "estimated"


def _collect_samples(
    scorer: QueryScorer,
    graph: Graph,
    targets: ndarray,
    hasher: LabelHasher,
    holdout_fraction: float,
    budget_fraction: float,
) -> CalibrationSamples:
    """Sample queries on one split, and label their top answers.

    A query's sampling rate grows with its expected number of missing answers, and is higher in a small relation.
    Queries with a held-out answer may be rare, so they are oversampled and their samples are down-weighted to match.

    Args:
        scorer: The model on the split's graph.
        graph: The full graph.
        targets: `[T, 3]` the held-out facts, in both directions.
        hasher: The source of the pseudo-random numbers.
        holdout_fraction: The fraction of the facts that the split holds out.
        budget_fraction: This split's fraction of the usual number of queries.
    """
    estimator = scorer.missing_count_estimator
    pool_fraction = min(1, QUERY_POOL_SIZE / len(graph.adjacency.relation) / 2)
    pool_entities = np.flatnonzero(hasher.hash_entities() < pool_fraction)
    pool, _ = next(estimator.iterate_queries_by_priority(np.arange(graph.num_directed_relations), pool_entities))
    negative_queries = pool[graph.count_answers(pool) == scorer.graph.count_answers(pool)]
    positive_queries = np.unique(targets[:, :2], axis=0)
    queries = np.concatenate([negative_queries, positive_queries])
    has_target = np.arange(len(queries)) >= len(negative_queries)
    relations = queries[:, 1]

    missing_counts = estimate_missing_counts(CalibrationFeatures.from_queries(estimator, queries), 2 * HOLDOUT_FRACTION)
    represented_counts = np.where(has_target, 1, 1 / pool_fraction)  # a query in the pool represents others outside it
    importance = np.sqrt(np.minimum(missing_counts, 1))
    importance /= np.sqrt(np.bincount(relations, importance * represented_counts)[relations])
    # Outside the scoring direction, each answer costs another query.
    importance *= np.where(scorer.is_scoring_direction[relations], 1, 1 / ANSWERS_PER_QUERY)

    query_count = np.clip(HOLDOUT_FRACTION * len(graph.facts), MIN_CALIBRATION_QUERIES, MAX_CALIBRATION_QUERIES)
    rates = importance * query_count * budget_fraction / max(importance @ represented_counts, 1e-9)
    base_rates = np.minimum(rates, pool_fraction)
    oversampled_rates = np.minimum(rates * max(1, HOLDOUT_FRACTION / holdout_fraction), 1)
    is_sampled = hasher.hash_queries(queries) < np.where(has_target, oversampled_rates, base_rates / pool_fraction)

    candidates = scorer.find_top_answers(queries[is_sampled], ANSWERS_PER_QUERY)
    candidates = candidates.select_rows(scorer.graph.degrees[candidates.triples[:, 2]] > 0)
    is_positive = graph.contains_triples(candidates.triples)
    sample_weights = np.where(has_target, base_rates / oversampled_rates, 1)[is_sampled][candidates.query_indices]
    if is_positive.any():
        sample_weights /= sample_weights[is_positive].mean()
    features = scorer.compute_features(candidates.triples, candidates.log_softmax)
    return CalibrationSamples(features, is_positive, sample_weights, holdout_fraction)


def _rank_targets(
    scorer: QueryScorer, graph: Graph, targets: ndarray, hasher: LabelHasher, budget_fraction: float
) -> ndarray:
    """Return `[Q, 2]` the directed relation and filtered rank of a sample of `targets`, stratified by relation."""
    targets = targets[np.lexsort((hasher.hash_facts(graph.canonicalize_triples(targets)), targets[:, 1]))]
    index_in_relation = index_within_groups(targets[:, 1])
    rows = np.argsort(index_in_relation, kind="stable")[: round(MAX_METRIC_QUERIES * budget_fraction)]
    sample = targets[rows[index_in_relation[rows] < MAX_METRIC_QUERIES_PER_RELATION]]
    return np.column_stack([sample[:, 1], scorer.model_scorer.compute_ranks(sample, graph)])


def _format_warning(graph: Graph, has_holdout: bool) -> str:
    """Return why no prediction on `graph` is reliable, or an empty string."""
    if not has_holdout:
        return f"With {len(graph.facts):,} facts, this graph is too small to measure how well the model does on it."
    if len(graph.facts) < graph.num_entities and not len(find_removable_facts(graph, np.random.default_rng(0))):
        return (
            "This graph is a chain or a tree: no two of its entities are linked in more than one way, so there are no "
            "rules to learn. Its structure says little about which facts are missing."
        )
    return ""
