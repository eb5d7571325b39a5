"""Gradient-boosted classifiers that separate injected errors from original facts, with sigmoid calibration."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy.special import expit

from targi.audit.error_injection import NO_ERROR, SCHEMA_ERROR_TYPES

if TYPE_CHECKING:  # scikit-learn is imported where it is used, as only an audit needs it
    from sklearn.ensemble import HistGradientBoostingClassifier

DETECTOR_FOLD_COUNT = 3  # for cross-fitting
# Bounds on the estimated fraction of the graph's own facts that are wrong.
MIN_ERROR_RATE = 0.01
MAX_ERROR_RATE = 0.03
SEPARABLE_ERROR_FRACTION = 0.5  # this fraction of the errors is assumed to score above nearly every true fact
MISSING_VALUE = -1e9  # replaces NaN, and is below every feature's range


class ErrorSigmoid(NamedTuple):
    """A linear map from a decision value to the log-odds that one of the graph's own facts is wrong."""

    slope: float
    intercept: float


class ErrorDetector:
    """Estimates the probability that a known fact is true, assuming that real errors resemble the injected ones.

    The classifiers are cross-fitted: a fact is scored by the one that was fitted without the fact's fold.
    """

    def __init__(self) -> None:
        self._classifiers: list[HistGradientBoostingClassifier] = []
        self._sigmoids: list[ErrorSigmoid] = []

    def fit(self, features: ndarray, error_types: ndarray, folds: ndarray) -> Self:
        """Fit the classifiers and their calibration.

        Args:
            features: `[T, D]`, with NaN for an undefined value.
            error_types: `[T]` the type of each injected error, and `NO_ERROR` for each original fact.
            folds: `[T]` integers below `DETECTOR_FOLD_COUNT`.
        """
        is_error = error_types != NO_ERROR
        self._classifiers = [
            _create_classifier().fit(_fill_missing(features[folds != fold]), is_error[folds != fold])
            for fold in range(DETECTOR_FOLD_COUNT)
        ]
        decision_values = self._compute_decision_values(features, folds)
        # A real graph may have either class of error without the other, so each class gets its own sigmoid.
        is_schema_error = np.isin(error_types, SCHEMA_ERROR_TYPES)
        self._sigmoids = [
            _fit_sigmoid(decision_values[in_class], decision_values[~is_error])
            for in_class in (is_schema_error, is_error & ~is_schema_error)
            if in_class.any()
        ]
        return self

    def predict_probability(self, features: ndarray, folds: ndarray) -> ndarray:
        """Return `[T]` the probability that each fact is true. The arguments are as for `fit`."""
        decision_values = self._compute_decision_values(features, folds)
        by_class = [expit(-slope * decision_values - intercept) for slope, intercept in self._sigmoids]
        probabilities: ndarray = np.min(by_class, axis=0)
        return probabilities

    def _compute_decision_values(self, features: ndarray, folds: ndarray) -> ndarray:
        decision_values = np.empty(len(features))
        for fold in np.unique(folds):
            in_fold = folds == fold
            decision_values[in_fold] = self._classifiers[fold].decision_function(_fill_missing(features[in_fold]))
        return decision_values


def _create_classifier() -> HistGradientBoostingClassifier:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        learning_rate=0.1,
        max_iter=80,
        max_leaf_nodes=10,
        l2_regularization=3.0,
        max_features=0.3,
        min_samples_leaf=10,
        early_stopping=False,
        random_state=0,
    )


def _fit_sigmoid(error_values: ndarray, original_values: ndarray) -> ErrorSigmoid:
    """Calibrate the decision values of injected errors and of original facts.

    The slope comes from a logistic regression between the two, as in Platt scaling. The intercept makes the mean error
    probability of the original facts equal their estimated error rate.
    """
    from scipy.optimize import brentq
    from sklearn.linear_model import LogisticRegression

    values = np.append(error_values, original_values)[:, None]
    is_error = np.arange(len(values)) < len(error_values)
    slope = max(LogisticRegression().fit(values, is_error).coef_.item(), 1.0)
    threshold = np.quantile(error_values, 1 - SEPARABLE_ERROR_FRACTION)
    fraction_above_threshold = np.mean(original_values > threshold)
    error_rate = np.clip(fraction_above_threshold / SEPARABLE_ERROR_FRACTION, MIN_ERROR_RATE, MAX_ERROR_RATE)
    intercept = brentq(lambda value: expit(slope * original_values + value).mean() - error_rate, -200, 200)
    return ErrorSigmoid(slope, intercept)


def _fill_missing(features: ndarray) -> ndarray:
    filled: ndarray = np.nan_to_num(features, nan=MISSING_VALUE)
    return filled
