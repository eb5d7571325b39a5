"""Membership tests on a sorted array of integer keys, with a single-hash Bloom filter in front of the binary search.

Most sampled negatives are not known facts, so the filter rejects most queries without a search.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from targi.kernels.jit import jit_inline, jit_kernel
from targi.kernels.primitives import binary_search, find_lower_bound

BITS_PER_KEY = 32  # gives a false positive rate of about 1 in 32
PROBES_PER_SEARCH = 16  # a binary search costs about as much as this many probes of the filter
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 over the golden ratio: Knuth's multiplicative hashing


class KeySet(NamedTuple):
    """An immutable set of integers."""

    keys: Tensor  # sorted
    bloom_filter: ndarray | None  # uint8; on the CPU only

    @classmethod
    def from_sorted_keys(cls, keys: ndarray, device: torch.device) -> Self:
        """Build the set on `device`."""
        return cls(torch.as_tensor(keys, device=device), _build_filter(keys) if device.type == "cpu" else None)

    def contains_keys(self, queries: Tensor) -> Tensor:
        """Return a boolean tensor with the shape of `queries`: whether each is in the set."""
        if self.bloom_filter is None:
            return self.contains_keys_reference(queries)
        is_member = _contains_keys(self.keys.numpy(), self.bloom_filter, queries.reshape(-1).numpy())
        return torch.from_numpy(is_member).view(queries.shape)

    def contains_sums(self, bases: Tensor, offsets: Tensor) -> Tensor:
        """Return `contains_keys(bases[:, None] + offsets)` `[B, K]`, for `bases` `[B]` and `offsets` `[K]` >= 0."""
        if not bases.is_cpu:
            return self.contains_keys_reference(bases[:, None] + offsets)
        sorted_offsets, columns = (tensor.numpy() for tensor in offsets.sort())
        offset_filter = _build_filter(sorted_offsets)
        is_member = _contains_sums(self.keys.numpy(), bases.numpy(), sorted_offsets, columns, offset_filter)
        return torch.from_numpy(is_member)

    def contains_keys_reference(self, queries: Tensor) -> Tensor:
        """The reference implementation of `contains_keys`, in plain torch. It is also the implementation for GPUs."""
        indices = torch.searchsorted(self.keys, queries.contiguous()).clamp(max=len(self.keys) - 1)
        return self.keys[indices] == queries


@jit_inline
def _locate_bit(key: int, bloom_filter: ndarray) -> tuple[np.uint64, np.uint64]:
    """Return the index of the key's byte in the filter, and the mask of its bit within that byte."""
    half_word = np.uint64(32)
    key_hash = np.uint64(key) * HASH_MULTIPLIER
    byte_index = ((key_hash >> half_word) * np.uint64(len(bloom_filter))) >> half_word
    bit_index = (key_hash >> np.uint64(29)) & np.uint64(7)
    return byte_index, np.uint64(1) << bit_index


@jit_kernel
def _build_filter(keys: ndarray) -> ndarray:
    bloom_filter = np.zeros(1 + len(keys) * BITS_PER_KEY // 8, np.uint8)
    for key in keys:
        byte_index, bit_mask = _locate_bit(key, bloom_filter)
        bloom_filter[byte_index] |= bit_mask
    return bloom_filter


@jit_kernel
def _contains_keys(keys: ndarray, bloom_filter: ndarray, queries: ndarray) -> ndarray:
    is_member = np.empty(len(queries), np.bool_)
    for index, query in enumerate(queries):
        byte_index, bit_mask = _locate_bit(query, bloom_filter)
        is_member[index] = bloom_filter[byte_index] & bit_mask
    for hit_index in np.flatnonzero(is_member):
        is_member[hit_index] = binary_search(keys, 0, len(keys), queries[hit_index]) >= 0
    return is_member


@jit_kernel
def _contains_sums(
    keys: ndarray, bases: ndarray, offsets: ndarray, columns: ndarray, offset_filter: ndarray
) -> ndarray:
    """Intersect the keys from each base onwards with the sorted `offsets`, whose output columns are `columns`."""
    is_member = np.zeros((len(bases), len(offsets)), np.bool_)
    for row, base in enumerate(bases):
        start = find_lower_bound(keys, 0, len(keys), base)
        stop = find_lower_bound(keys, start, len(keys), base + offsets[-1] + 1)
        if stop - start > PROBES_PER_SEARCH * len(offsets):  # a hub: searching for each offset is cheaper
            for index, offset in enumerate(offsets):
                is_member[row, columns[index]] = binary_search(keys, start, stop, base + offset) >= 0
            continue
        for key in keys[start:stop]:
            byte_index, bit_mask = _locate_bit(key - base, offset_filter)
            if offset_filter[byte_index] & bit_mask:
                index = find_lower_bound(offsets, 0, len(offsets), key - base)
                while index < len(offsets) and offsets[index] == key - base:
                    is_member[row, columns[index]] = True
                    index += 1
    return is_member
