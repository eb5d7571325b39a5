"""A vectorised counter for integer keys whose range is too large for a dense array of counts."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray


class KeyCounter(NamedTuple):
    """Distinct keys, in ascending order, and the count of each."""

    keys: ndarray
    counts: ndarray

    @classmethod
    def from_keys(cls, keys: ndarray, weights: ndarray | None = None) -> KeyCounter:
        """Count the occurrences of each of `keys`, or add up their integer `weights`."""
        distinct_keys, indices = np.unique(keys, return_inverse=True)
        return cls(distinct_keys, np.bincount(indices, weights).astype(np.int64))

    def get_counts(self, keys: ndarray) -> ndarray:
        """Return the count of each of `keys`, which is 0 for an absent key. The counter must not be empty."""
        indices = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        counts: ndarray = self.counts[indices] * (self.keys[indices] == keys)
        return counts
