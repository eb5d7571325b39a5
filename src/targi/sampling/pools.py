"""Batched uniform sampling from sets of different sizes."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor


class SamplingPools(NamedTuple):
    """`P` sets of integers, called pools, in compressed sparse row form on a device."""

    offsets: Tensor  # [P] the start of each pool in `members`
    sizes: Tensor  # [P]
    members: Tensor  # sorted within each pool

    @classmethod
    def from_rows(cls, matrix: sparse.sparray, device: torch.device) -> SamplingPools:
        """Build a pool of the stored column indices of each row of `matrix`."""
        rows = sparse.csr_array(matrix).sorted_indices()
        members = np.append(rows.indices, 0)  # the padding keeps a draw from an empty last pool in bounds
        arrays = rows.indptr[:-1], np.diff(rows.indptr), members
        return cls(*(torch.as_tensor(array, dtype=torch.int64, device=device) for array in arrays))

    def draw_member_indices(self, pools: Tensor) -> Tensor:
        """Return `[n]` the index in `members` of a uniform draw from each of the `pools` `[n]`."""
        indices_in_pool = torch.rand(pools.shape, device=pools.device) * self.sizes.index_select(0, pools)
        return self.offsets.index_select(0, pools) + indices_in_pool.long()

    def draw_members(self, pools: Tensor) -> Tensor:
        """Return `[n]` a uniform draw from each of the `pools` `[n]`. An empty pool gives an arbitrary value."""
        return self.members.index_select(0, self.draw_member_indices(pools))

    def list_members(self, pools: Tensor) -> tuple[Tensor, Tensor]:
        """Concatenate the members of the `pools` `[n]`.

        Returns:
            For each member, the index of its pool in `pools`, and its value.
        """
        sizes = self.sizes[pools]
        rows = torch.repeat_interleave(sizes)
        shifts = self.offsets[pools] + sizes - sizes.cumsum(0)  # from an index in the result to one in `members`
        return rows, self.members[torch.arange(len(rows), device=pools.device) + shifts[rows]]
