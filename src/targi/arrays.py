"""NumPy operations on ragged and grouped data."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy import ndarray

NOT_FOUND = -1


def expand_ranges(starts: ndarray, stops: ndarray) -> tuple[ndarray, ndarray]:
    """Concatenate the ranges `starts[i]:stops[i]`.

    Returns:
        For each element, the index `i` of its range, and its value.
    """
    sizes = stops - starts
    range_indices = np.repeat(np.arange(len(sizes)), sizes)
    return range_indices, np.arange(len(range_indices)) + (stops - np.cumsum(sizes))[range_indices]


def index_within_groups(sorted_keys: ndarray) -> ndarray:
    """Return each element's index among those with the same key: `[4, 4, 7]` gives `[0, 1, 0]`."""
    return np.arange(len(sorted_keys)) - sorted_keys.searchsorted(sorted_keys)


def build_label_index[Label: Hashable](labels: Iterable[Label]) -> dict[Label, int]:
    """Return the index of each label."""
    return {label: index for index, label in enumerate(labels)}


def find_label_indices[Label: Hashable](
    labels: Iterable[Label], vocabulary: dict[Label, int] | Iterable[Label]
) -> ndarray:
    """Return the index of each of `labels` in `vocabulary`, or `NOT_FOUND`.

    Args:
        labels: The labels to look up.
        vocabulary: Labels in index order, or the result of `build_label_index`.
    """
    indices = vocabulary if isinstance(vocabulary, dict) else build_label_index(vocabulary)
    return np.array([indices.get(label, NOT_FOUND) for label in labels], np.int64)
