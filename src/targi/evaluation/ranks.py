"""The rank of a true answer among its competitors, with ties at their mean rank (Sun et al. 2020)."""

from typing import TYPE_CHECKING

from numpy import ndarray

if TYPE_CHECKING:
    from torch import Tensor


def compute_mean_rank[Count: (float, ndarray, Tensor)](competitor_count: Count | int, sign_sum: Count) -> Count:
    """Return the 1-based rank. A competitor adds 1 if its score is higher, 1/2 if it is equal and 0 if it is lower.

    Args:
        competitor_count: The number of competitors. Those with lower scores may be omitted from both arguments.
        sign_sum: The number of competitors with a higher score, minus the number with a lower one.
    """
    rank: Count = 1 + (sign_sum + competitor_count) / 2
    return rank
