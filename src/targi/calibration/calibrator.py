"""Logistic calibration of scores, fitted on positive and unlabelled data (Elkan and Noto, 2008).

The prior probability of a triple is its query's expected number of missing answers, distributed over the candidates by
the softmax of the model's scores. A logistic regression adds a correction to the prior's log-odds. It is fitted on a
hold-out split, where a true candidate is labelled positive only if it was held out: one that the full graph is also
missing looks like a negative. The likelihood accounts for that, given the fraction of true facts that are missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import expit, logit

from targi.graph.statistics.missing_counts import PROBABILITY_EPSILON, MissingCountEstimator

# These three bounds keep the log-odds finite.
MAX_PRIOR_PROBABILITY = 0.98
MIN_LOG_SOFTMAX = -30
MAX_LOG_SOFTMAX = -1e-3
# The log-softmax values at which `bound_probability` evaluates the calibrator. A finer grid is tighter but slower.
BOUND_GRID = np.array([MIN_LOG_SOFTMAX, -20, -12, -8, -5, -3, -2, -1, -0.3, -0.03, MAX_LOG_SOFTMAX])
# The initial weight and the lower bound of each input. The bounds keep a query's answers in order of score, and keep
# an entity from gaining probability by fitting the relation poorly. Mined files store these names.
CALIBRATION_INPUTS = {
    "intercept": (-0.3, None),
    "log_odds": (0.2, 0.0),
    "log_probability": (0.0, -0.9),
    "log_missing_count": (0.0, None),
    "log_missing_count_unanswered": (0.0, 0.0),
    "has_answers": (0.0, None),
    "log_answers": (0.0, None),
    "log_degree": (0.0, None),
    "best_fit": (0.0, None),
    "worst_fit": (0.0, None),
    "is_implied": (0.0, 0.0),
}
WEIGHT_L2_PENALTY = 4.0  # on the distance of each weight from its initial value
BIAS_L2_PENALTY = 1.0  # on each relation's biases
DEFAULT_MISSING_FRACTION = 0.1  # used when it cannot be estimated
# An estimate outside this range reflects the model's errors more than the graph's completeness.
MIN_MISSING_FRACTION = 0.01
MAX_MISSING_FRACTION = 0.3
# The estimate assumes that the top candidates are true, down to the rank that recalls this fraction of the positives,
RELIABLE_RECALL = 0.3
MIN_RELIABLE_POSITIVES = 20  # and at least this many.


class CalibrationFeatures(NamedTuple):
    """What the probability of a triple depends on. Each array has shape `[T]`.

    Attributes:
        relations: The query's directed relation.
        answer_counts: The number of known answers to the query.
        degrees: The degree of the query's entity.
        missing_count_factors: The query's expected number of missing answers, divided by the odds that a fact is
            missing.
        max_missing_counts: An upper bound on that expected number. Infinite if the query has a known answer.
        mean_fit: The compatibility of the query's entity with its relation, averaged over the entity's other relations.
        best_fit: The maximum over those relations.
        worst_fit: The minimum over those relations.
        log_softmax: The log-softmax of the triple's score.
        implication_confidence: The confidence with which a known inverse triple implies the triple, or 0.
    """

    relations: ndarray
    answer_counts: ndarray
    degrees: ndarray
    missing_count_factors: ndarray
    max_missing_counts: ndarray
    mean_fit: ndarray
    best_fit: ndarray
    worst_fit: ndarray
    log_softmax: ndarray
    implication_confidence: ndarray

    @classmethod
    def from_queries(cls, estimator: MissingCountEstimator, queries: ndarray) -> CalibrationFeatures:
        """Compute the features of `queries` `[T, 2+]`. The two that depend on the answer are 0."""
        query_features = estimator.compute_query_features(queries)
        zeros = np.zeros(len(queries))
        return cls(
            relations=queries[:, 1],
            answer_counts=query_features["answers"],
            degrees=query_features["degree"],
            missing_count_factors=query_features["missing_count"],
            max_missing_counts=query_features["max_missing_count"],
            mean_fit=query_features["fit"],
            best_fit=query_features["best_fit"],
            worst_fit=query_features["worst_fit"],
            log_softmax=zeros,
            implication_confidence=zeros,
        )


class CalibrationSamples(NamedTuple):
    """The training set of a calibrator: candidate triples that were scored on a hold-out split."""

    features: CalibrationFeatures
    is_positive: ndarray  # [T] whether the candidate is a held-out fact
    sample_weights: ndarray  # [T]
    holdout_fraction: float  # of the graph's facts

    @classmethod
    def from_parts(cls, parts: Sequence[CalibrationSamples]) -> CalibrationSamples:
        """Concatenate the samples of several splits, and average their hold-out fractions."""
        feature_columns = zip(*(part.features for part in parts), strict=True)
        return cls(
            CalibrationFeatures(*map(np.concatenate, feature_columns)),
            np.concatenate([part.is_positive for part in parts]),
            np.concatenate([part.sample_weights for part in parts]),
            float(np.mean([part.holdout_fraction for part in parts])),
        )


@dataclass(frozen=True)
class LogisticCalibrator:
    """A map from a triple's features to the probability that it is true. Mined files store these fields by name.

    Attributes:
        missing: The fraction of all true facts that the graph is missing.
        weights: The weight of each of `CALIBRATION_INPUTS`.
        by_relation: Two biases for each directed relation: for a query with no known answer, and for any other.
    """

    missing: float
    weights: dict[str, float]
    by_relation: list[float]

    @classmethod
    def from_initial_weights(cls, missing: float, directed_relation_count: int) -> LogisticCalibrator:
        """Return the calibrator for a graph that is too small to fit one on."""
        weights = {name: initial_weight for name, (initial_weight, _) in CALIBRATION_INPUTS.items()}
        return cls(missing, weights, [0.0] * 2 * directed_relation_count)

    @classmethod
    def fit(
        cls, samples: CalibrationSamples, missing: float, directed_relation_count: int, fit_biases: bool = True
    ) -> LogisticCalibrator:
        """Fit a calibrator by L2-penalized maximum likelihood.

        Args:
            samples: The training set.
            missing: The fraction of all true facts that the full graph is missing.
            directed_relation_count: The number of relations, including inverses.
            fit_biases: If false, the relations' biases stay 0.
        """
        from scipy.optimize import minimize  # slow to import, and not needed for a cached calibration

        features, is_positive, sample_weights, holdout_fraction = samples
        split_missing = 1 - (1 - missing) * (1 - holdout_fraction)  # the fraction that the split's graph is missing
        label_frequency = (1 - missing) * holdout_fraction / split_missing  # P(positive | true)
        inputs = _build_input_matrix(features)
        bias_indices = _get_bias_indices(features)
        prior_log_odds = _compute_prior_log_odds(features, split_missing)

        # The parameter vector is the weights, followed by the biases.
        weight_count = len(CALIBRATION_INPUTS)
        bias_count = 2 * directed_relation_count
        initial = np.append([weight for weight, _ in CALIBRATION_INPUTS.values()], np.zeros(bias_count))
        penalties = np.where(np.arange(len(initial)) < weight_count, WEIGHT_L2_PENALTY, BIAS_L2_PENALTY)

        def compute_loss_and_gradient(parameters: ndarray) -> tuple[float, ndarray]:
            log_odds = prior_log_odds + inputs @ parameters[:weight_count] + parameters[weight_count:][bias_indices]
            p_true = expit(log_odds).clip(1e-12, 1 - 1e-12)
            p_positive = label_frequency * p_true
            slopes = sample_weights * (1 - p_true) * np.where(is_positive, -1, p_positive / (1 - p_positive))
            gradient = np.append(slopes @ inputs, np.bincount(bias_indices, slopes, bias_count))
            log_loss = -sample_weights @ np.log(np.where(is_positive, p_positive, 1 - p_positive))
            deviations = parameters - initial
            return log_loss + penalties @ deviations**2 / 2, gradient + penalties * deviations

        weight_bounds = [(minimum, None) for _, minimum in CALIBRATION_INPUTS.values()]
        bias_bounds = [(None, None) if fit_biases else (0, 0)] * bias_count
        bounds = [*weight_bounds, *bias_bounds]
        fitted = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
        return cls(missing, dict(zip(CALIBRATION_INPUTS, fitted[:weight_count], strict=True)), fitted[weight_count:])

    def predict_probability(self, features: CalibrationFeatures) -> ndarray:
        """Return `[T]` the probability that each triple is true.

        A query from an isolated entity gets the uncorrected prior, because the training set has no such query.
        """
        biases = np.take(self.by_relation, _get_bias_indices(features))
        corrections = _build_input_matrix(features) @ list(self.weights.values()) + biases
        prior_log_odds = _compute_prior_log_odds(features, self.missing)
        probabilities: ndarray = expit(prior_log_odds + corrections * (features.degrees > 0))
        return probabilities

    def bound_probability(self, features: CalibrationFeatures) -> ndarray:
        """Return `[T]` an upper bound on `predict_probability` over every value of `features.log_softmax`.

        Every term of the log-odds increases with the log-softmax, except a linear one whose weight may be negative. So
        within an interval of the grid, the log-odds exceed those at its upper end by at most that term's change.
        """
        slack = max(0.0, -self.weights["log_probability"]) * np.diff(BOUND_GRID) + 1e-4  # the constant covers rounding
        grid_probabilities = [
            self.predict_probability(features._replace(log_softmax=np.full(len(features.relations), value)))
            for value in BOUND_GRID[1:]
        ]
        bounds: ndarray = expit(np.max(logit(grid_probabilities) + slack[:, None], axis=0))
        return bounds


def estimate_missing_fraction(samples: CalibrationSamples, directed_relation_count: int) -> float | None:
    """Estimate the fraction of all true facts that the graph is missing, or return None if positives are too few.

    The top-ranked candidates are assumed to be true, so their precision estimates the label frequency
    P(positive | true). The unlabelled ones among them are facts that the full graph is missing.
    """
    if samples.is_positive.sum() < MIN_RELIABLE_POSITIVES:
        return None
    # Biases would rank first the relations whose facts happened to be held out.
    ranker = LogisticCalibrator.fit(samples, DEFAULT_MISSING_FRACTION, directed_relation_count, fit_biases=False)
    order = np.argsort(-ranker.predict_probability(samples.features), kind="stable")
    cumulative_positives = np.cumsum((samples.sample_weights * samples.is_positive)[order])
    cumulative_candidates = np.cumsum(samples.sample_weights[order])
    cutoff = max(
        cumulative_positives.searchsorted(RELIABLE_RECALL * cumulative_positives[-1]),
        np.flatnonzero(samples.is_positive[order])[MIN_RELIABLE_POSITIVES - 1],
    )
    label_frequency = cumulative_positives[cutoff] / cumulative_candidates[cutoff]
    # This solves the equation for the label frequency in `LogisticCalibrator.fit` for `missing`.
    unlabelled_mass = samples.holdout_fraction * (1 - label_frequency)
    estimate = unlabelled_mass / (label_frequency + unlabelled_mass)
    return float(np.clip(estimate, MIN_MISSING_FRACTION, MAX_MISSING_FRACTION))


def estimate_missing_counts(features: CalibrationFeatures, missing: float) -> ndarray:
    """Return `[T]` each query's expected number of missing answers. An isolated entity is missing all of them."""
    connected_counts = np.minimum(missing / (1 - missing) * features.missing_count_factors, features.max_missing_counts)
    isolated_counts = features.mean_fit * np.nan_to_num(features.max_missing_counts)
    counts: ndarray = np.where(features.degrees > 0, connected_counts, isolated_counts)
    return counts


def _compute_prior_log_odds(features: CalibrationFeatures, missing: float) -> ndarray:
    """Return `[T]` the log-odds of the larger of two estimates: from the missing count, and from an inverse triple."""
    missing_counts = estimate_missing_counts(features, missing)
    softmax = np.exp(features.log_softmax)
    # 1 - (1 - softmax) ** count for a count of at least 1, and softmax * count below that.
    from_counts = -np.expm1(np.maximum(missing_counts, 1) * np.log1p(-softmax * np.minimum(missing_counts, 1)))
    confidence = features.implication_confidence
    from_inverse = missing / (1 - missing) * confidence / (1 - confidence)
    log_odds: ndarray = logit(np.maximum(from_counts, from_inverse).clip(1e-30, MAX_PRIOR_PROBABILITY))
    return log_odds


def _build_input_matrix(features: CalibrationFeatures) -> ndarray:
    """Return `[T, len(CALIBRATION_INPUTS)]` the inputs of the logistic regression."""
    has_answers = features.answer_counts > 0
    log_softmax = features.log_softmax
    log_missing_count = np.log(features.missing_count_factors)
    mean_fit, best_fit, worst_fit = (
        logit(fit.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)) * ~has_answers
        for fit in (features.mean_fit, features.best_fit, features.worst_fit)
    )
    columns = {
        "intercept": np.ones(len(log_softmax)),
        "log_odds": log_softmax - np.log1p(-np.exp(log_softmax)),
        "log_probability": log_softmax,
        "log_missing_count": log_missing_count * has_answers,
        "log_missing_count_unanswered": log_missing_count * ~has_answers,
        "has_answers": has_answers,
        "log_answers": np.log1p(features.answer_counts),
        "log_degree": np.log1p(features.degrees),
        "best_fit": best_fit - mean_fit,
        "worst_fit": worst_fit - mean_fit,
        "is_implied": features.implication_confidence > 0,
    }
    return np.column_stack([columns[name] for name in CALIBRATION_INPUTS])


def _get_bias_indices(features: CalibrationFeatures) -> ndarray:
    """Return `[T]` each triple's index in `LogisticCalibrator.by_relation`."""
    indices: ndarray = 2 * features.relations + (features.answer_counts > 0)
    return indices
