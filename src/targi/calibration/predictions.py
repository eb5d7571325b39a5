"""The record in which scored triples pass through calibration, search, the audit and output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.arrays import index_within_groups


class Predictions(NamedTuple):
    """Scored triples, as parallel arrays. A value that has not been computed is NaN.

    Attributes:
        query_indices: `[P]` the index of the query or input triple that each row belongs to.
        triples: `[P, 3]` the triples in their query's direction, so the answer is always in the last column.
        scores: `[P]` the model's scores. NaN for a self-loop in a relation that has none.
        log_softmax: `[P]` the log-softmax of each score over its query's candidates, excluding known answers.
        probabilities: `[P]` the calibrated probabilities that the triples are true.
    """

    query_indices: ndarray
    triples: ndarray
    scores: ndarray
    log_softmax: ndarray
    probabilities: ndarray

    @classmethod
    def from_triples(cls, triples: ndarray) -> Predictions:
        """Return one row for each of `triples` `[P, 3]`, with every value NaN."""
        scores, log_softmax, probabilities = np.full((3, len(triples)), np.nan)
        return cls(np.arange(len(triples)), triples, scores, log_softmax, probabilities)

    @classmethod
    def from_parts(cls, parts: Sequence[Predictions]) -> Predictions:
        """Concatenate the rows of `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_rows(self, rows: ndarray | slice) -> Predictions:
        """Return the rows that a boolean mask, an array of indices or a slice selects."""
        return Predictions(*(column[rows] for column in self))

    def limit_per_query(self, max_count: int) -> Predictions:
        """Return the first `max_count` rows of each query. `query_indices` must be sorted."""
        return self.select_rows(index_within_groups(self.query_indices) < max_count)
