"""The audit of known facts, as a cascade of two error detectors.

The first detector uses count features, and checks every fact. The *full check* adds the model's out-of-fold scores.
In a large graph, it runs only on the facts that the first detector finds most suspect.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.audit.cross_validation import MEAN_SCORE_COLUMN, cross_validate_scores
from targi.audit.detector import DETECTOR_FOLD_COUNT, MIN_ERROR_RATE, ErrorDetector
from targi.audit.error_injection import ERROR_TYPES, NO_ERROR, SCHEMA_ERROR_TYPES, inject_errors
from targi.audit.features import MIN_LIFT_COLUMN, AuditFeatureExtractor
from targi.calibration.predictions import Predictions
from targi.calibration.query_scorer import ProgressCallback
from targi.data.splits.folds import FOLD_COUNT, assign_folds
from targi.data.splits.hashed import LabelHasher
from targi.graph.statistics.missing_counts import MissingCountEstimator
from targi.models.protocols import GraphModel

INJECTED_FRACTION = 0.03  # more errors would distort the statistics that they are detected against
# The size of the training set, over all the corrupted copies of the graph.
TARGET_ERROR_COUNT = 1000
TARGET_ORIGINAL_COUNT = 4000
MIN_BUDGET_FRACTION = 0.1  # a slow model gets a smaller training set in proportion to its cost, down to this fraction
MAX_GRAPH_COPIES = 6  # a small graph needs several copies, with different errors, to reach the target
MIN_ERROR_COUNT = 15  # schema errors, and as many original facts; fewer cannot train a detector
# The suspects are this fraction of the facts, and any others up to this probability.
SUSPECT_FRACTION = 0.02
SUSPECT_PROBABILITY = 0.5
IMPLAUSIBLE_LIFT = 0.03  # an end with a lower lift is evidence of an error without any training example
MAX_FULL_CHECKS = 60_000  # facts, for a model whose query cost is 1


class AuditTrainingSet(NamedTuple):
    """Injected errors and original facts, from corrupted copies of the graph."""

    count_features: ndarray  # [T, D]
    model_features: ndarray  # [T, 6] from `cross_validate_scores`
    folds: ndarray  # [T] for the detectors' cross-fitting
    error_types: ndarray  # [T]


class FactAuditor:
    """Estimates the probability that each known fact is true. Call `fit` before the other methods.

    Args:
        model: A model that was not fitted on the graph's facts.
        extractor: The source of count features, on the graph to audit.

    Attributes:
        is_fitted: False if the graph is too small to train the detectors on. Every probability is then NaN.
        suspect_threshold: The highest probability at which a fact is a suspect.
    """

    def __init__(self, model: GraphModel, extractor: AuditFeatureExtractor) -> None:
        self.model = model
        self.extractor = extractor
        self.graph = extractor.graph
        self.is_fitted = False
        self.suspect_threshold = SUSPECT_PROBABILITY
        self._hasher = LabelHasher(self.graph)
        # A fact is in the fold of its worse-fitting entity, so that the errors of one entity cannot mask each other.
        self._entity_folds = (self._hasher.hash_entities() * DETECTOR_FOLD_COUNT).astype(int)
        self._budget_fraction = 1 / model.estimate_query_cost(self.graph)
        self._count_detector = ErrorDetector()
        self._full_detector = ErrorDetector()
        self._training_notes: list[str] = []

    def fit(self) -> Self:
        """Train the detectors on copies of the graph with injected errors, and choose `suspect_threshold`."""
        count_features, model_features, folds, error_types = self._build_training_set()
        is_original = error_types == NO_ERROR
        is_schema_error = np.isin(error_types, SCHEMA_ERROR_TYPES)
        if min(is_schema_error.sum(), is_original.sum()) < MIN_ERROR_COUNT:
            return self
        rows = is_schema_error | is_original
        self._count_detector.fit(count_features[rows], error_types[rows], folds[rows])
        self._full_detector.fit(np.hstack([count_features, model_features]), error_types, folds)
        probabilities = self._predict_from_all_features(count_features, model_features, folds)
        quantile = float(np.quantile(probabilities[is_original], SUSPECT_FRACTION))
        self.suspect_threshold = max(SUSPECT_PROBABILITY, quantile)
        self._training_notes = self._format_training_notes(error_types, probabilities)
        self.is_fitted = True
        return self

    def score_facts(
        self, facts: ndarray, progress: ProgressCallback, check_all_fully: bool
    ) -> tuple[Predictions, list[str]]:
        """Audit known facts.

        Args:
            facts: `[T, 3]` facts of the graph.
            progress: Receives the progress of the full check.
            check_all_fully: Run the full check on every fact, even beyond `MAX_FULL_CHECKS`.

        Returns:
            A row for each fact, and notes for the user. A score is the mean of the fact's two directions, or NaN
            without the full check.
        """
        predictions = Predictions.from_triples(facts)
        count_features, worse_entities = self.extractor.compute_feature_matrix(facts)
        folds = self._entity_folds[worse_entities]
        max_full_checks = round(MAX_FULL_CHECKS * self._budget_fraction)
        rows = np.arange(len(facts))
        if self.is_fitted and len(facts) > max_full_checks and not check_all_fully:
            predictions.probabilities[:] = self._predict_from_counts(count_features, folds)
            # The count detector is not trained on extra answers, so rank every cardinality violation as a suspect.
            caps = np.where(self.extractor.find_cardinality_violations(facts), self.suspect_threshold, 1)
            rows = np.argsort(np.minimum(predictions.probabilities, caps), kind="stable")[:max_full_checks]
        model_features = cross_validate_scores(self.model, self.graph, self._hasher, facts[rows], progress)
        predictions.scores[rows] = model_features[:, MEAN_SCORE_COLUMN]
        if self.is_fitted:
            predictions.probabilities[rows] = self._predict_from_all_features(
                count_features[rows], model_features, folds[rows]
            )
        return predictions, self._format_notes(len(rows), len(facts))

    def _predict_from_counts(self, count_features: ndarray, folds: ndarray) -> ndarray:
        """Return `[T]` the count detector's probabilities, capped where an end is implausible.

        The cap is Bayes' rule, with the lift as the likelihood ratio against a random entity.
        """
        lifts = count_features[:, MIN_LIFT_COLUMN]
        caps = np.where(lifts < IMPLAUSIBLE_LIFT, lifts / (lifts + MIN_ERROR_RATE), 1)
        probabilities: ndarray = np.minimum(self._count_detector.predict_probability(count_features, folds), caps)
        return probabilities

    def _predict_from_all_features(self, count_features: ndarray, model_features: ndarray, folds: ndarray) -> ndarray:
        """Return `[T]` the lower of the two detectors' probabilities, because similar errors raise a model's scores."""
        from_all = self._full_detector.predict_probability(np.hstack([count_features, model_features]), folds)
        probabilities: ndarray = np.minimum(self._predict_from_counts(count_features, folds), from_all)
        return probabilities

    def _build_training_set(self) -> AuditTrainingSet:
        rng = np.random.default_rng(0)
        error_count = TARGET_ERROR_COUNT * max(self._budget_fraction, MIN_BUDGET_FRACTION)
        required_copies = error_count / (INJECTED_FRACTION * len(self.graph.facts))
        copy_count = min(MAX_GRAPH_COPIES, math.ceil(required_copies))
        originals_per_copy = round(TARGET_ORIGINAL_COUNT * error_count / TARGET_ERROR_COUNT / copy_count)
        # Each fold prepares the model again, so a graph with more errors than are needed uses only the first few.
        fold_count = math.ceil(min(1, required_copies) * FOLD_COUNT)
        parts = [
            self._sample_corrupted_copy(round(error_count), originals_per_copy, fold_count, rng)
            for _ in range(copy_count)
        ]
        return AuditTrainingSet(*map(np.concatenate, zip(*parts, strict=True)))

    def _sample_corrupted_copy(
        self, max_errors: int, max_originals: int, fold_count: int, rng: np.random.Generator
    ) -> AuditTrainingSet:
        """Corrupt a copy of the graph, and sample from its first `fold_count` cross-validation folds."""
        corrupted, errors, error_types = inject_errors(self.graph, INJECTED_FRACTION, rng)
        error_rows = rng.permutation(np.flatnonzero(assign_folds(self._hasher, errors) < fold_count))[:max_errors]
        is_original = self.graph.contains_triples(corrupted.facts)
        in_used_folds = assign_folds(self._hasher, corrupted.facts) < fold_count
        originals = rng.permutation(corrupted.facts[is_original & in_used_folds])[:max_originals]
        facts = np.concatenate([errors[error_rows], originals])
        model_features = cross_validate_scores(self.model, corrupted, self._hasher, facts)
        extractor = AuditFeatureExtractor(MissingCountEstimator(corrupted))
        count_features, worse_entities = extractor.compute_feature_matrix(facts)
        labels = np.append(error_types[error_rows], [NO_ERROR] * len(originals))
        return AuditTrainingSet(count_features, model_features, self._entity_folds[worse_entities], labels)

    def _format_training_notes(self, error_types: ndarray, probabilities: ndarray) -> list[str]:
        """Return notes with the recall of each error type on the training set, and the estimated error rate."""
        detected_types = error_types[probabilities <= self.suspect_threshold]
        recalls = [
            f"{(detected_types == error_type).sum():,} of {(error_types == error_type).sum():,} {error_type}"
            for error_type in ERROR_TYPES
            if error_type in error_types
        ]
        error_rate = 1 - probabilities[error_types == NO_ERROR].mean()
        return [
            f"In a test with errors added to a copy of this graph, the {SUSPECT_FRACTION:.0%} most suspect facts "
            f"included {', '.join(recalls)}.",
            f"A known fact's probability is the chance that it is true, assuming that about {error_rate:.1%} of the "
            "known facts are wrong.",
        ]

    def _format_notes(self, full_check_count: int, fact_count: int) -> list[str]:
        if not self.is_fitted:
            return [
                f"With {len(self.graph.facts):,} facts, this graph is too small to learn what its errors look like."
            ]
        coverage = f"{full_check_count:,} of the {fact_count:,} known facts got the full check."
        if full_check_count < fact_count:
            coverage += " The others were the least suspect by their counts, and have no score."
        return [coverage, *self._training_notes]
