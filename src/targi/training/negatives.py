"""The assignment of a step's negative samples to its queries, and the mask of those that enter the loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from targi.errors import TargiError, validate_integer
from targi.sampling.base import KnownFacts


@dataclass(frozen=True)
class NegativeLayout:
    """Maps between a batch of Q queries and the flat slots that a sampler fills, one for each negative.

    Attributes:
        count: K, the number of negatives that each query is scored against.
        shared: Draw K negatives for the batch. Otherwise draw K for each query.
        mask_known: Exclude every known answer from a query's negatives. Otherwise exclude only its positive.
    """

    count: int
    shared: bool
    mask_known: bool

    def __post_init__(self) -> None:
        validate_integer("negatives", self.count)
        for name, value in (("share_negatives", self.shared), ("mask_known_facts", self.mask_known)):
            if not isinstance(value, bool):
                raise TargiError(f"{name} must be true or false, not {value!r}")

    def assign_slots(self, query_values: Tensor) -> Tensor:
        """Repeat `query_values [Q]` in round-robin order, to `[K]` for shared negatives and else to `[K * Q]`."""
        if self.shared:
            repeat_count = -(-self.count // len(query_values))
            return query_values.repeat(repeat_count)[: self.count]
        return query_values.repeat(self.count)

    def group_by_query(self, slot_values: Tensor) -> Tensor:
        """Reshape `slot_values [K * Q]` to `[Q, K]`. Shared negatives stay `[K]`."""
        return slot_values if self.shared else slot_values.view(self.count, -1).T

    def get_mask(
        self, known: KnownFacts, heads: Tensor, relations: Tensor, tails: Tensor, negatives: Tensor | None
    ) -> Tensor:
        """Return which negatives enter the loss.

        Args:
            known: The true triples.
            heads: `[Q]`.
            relations: `[Q]` directed relations.
            tails: `[Q]` the positives.
            negatives: `[Q, K]`, or `[K]` if shared, or `None` for all N entities.

        Returns:
            A boolean mask, `[Q, K]` or `[Q, N]`.
        """
        if negatives is None:
            negatives = torch.arange(known.num_entities, device=heads.device)
        return ~known.among(heads, relations, negatives) if self.mask_known else negatives != tails[:, None]
