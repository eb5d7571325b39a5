"""The reranker's input features, which are assembled from blocks.

To add a block, write a module like `neighbours.py`, list it in `CANDIDATE_BLOCKS` or `QUERY_BLOCKS`, and retrain.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.features import entities, neighbours, query, relation_rules, rules, types, walks
from targi.evidence.features.block import FeatureBlock, FeatureBuffers, chain_blocks
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.retrieval import RetrievalState
from targi.kernels.jit import jit_subroutine

CANDIDATE_BLOCKS = (rules.BLOCK, types.BLOCK, relation_rules.BLOCK, neighbours.BLOCK, walks.BLOCK, entities.BLOCK)
QUERY_BLOCKS = (query.BLOCK,)

# A saved model lists these names, and they are checked when it is loaded.
CANDIDATE_COLUMNS = [column for block in CANDIDATE_BLOCKS for column in block.columns]
QUERY_COLUMNS = [column for block in QUERY_BLOCKS for column in block.columns]
COLUMN_GROUPS = [group for block in CANDIDATE_BLOCKS for group in block.column_groups]  # by candidate column
FEATURE_GROUPS = [group for group in dict.fromkeys(COLUMN_GROUPS) if group]  # the choices for `model.without`
ROW_MULTIPLE = 64  # rows are zero-padded to whole SIMD vectors for the reranker's kernel

_fill_candidate_blocks = chain_blocks(CANDIDATE_BLOCKS)
_fill_query_blocks = chain_blocks(QUERY_BLOCKS)


class FeatureTables(NamedTuple):
    """The float32 features of one query and its shortlist."""

    candidates: ndarray  # [at least C, padded candidate columns]
    query: ndarray  # [2, padded query columns]; only row 0 is used
    candidate_views: tuple[ndarray, ...]  # by block: its columns of `candidates`, viewed as records
    query_views: tuple[ndarray, ...]  # by block: its columns of `query`, viewed as records
    buffers: FeatureBuffers

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph, shortlist_size: int) -> Self:
        """Allocate tables for up to `shortlist_size` candidates."""
        candidate_table, candidate_views = _allocate_table(CANDIDATE_BLOCKS, shortlist_size)
        query_table, query_views = _allocate_table(QUERY_BLOCKS, 1)
        return cls(candidate_table, query_table, candidate_views, query_views, FeatureBuffers.allocate_buffers(mined))


@jit_subroutine
def compute_features(mined: MinedGraph, state: RetrievalState, features: FeatureTables) -> None:
    """Fill the query's row of `features`, and one row for each entity in `state.shortlist`."""
    candidate_count = state.query[0].shortlist_count
    features.candidates[:candidate_count] = 0
    features.query[:] = 0
    _fill_candidate_blocks(mined, state, features.buffers, features.candidate_views, candidate_count)
    _fill_query_blocks(mined, state, features.buffers, features.query_views, 1)


def make_column_mask(excluded_groups: Sequence[str]) -> ndarray:
    """Return 1 for each candidate column, or 0 if its group is among `excluded_groups`."""
    return np.array([group not in excluded_groups for group in COLUMN_GROUPS], np.float32)


def round_up(value: int, multiple: int = ROW_MULTIPLE) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple


def _allocate_table(blocks: Sequence[FeatureBlock], row_count: int) -> tuple[ndarray, tuple[ndarray, ...]]:
    """Return a table with the columns of all `blocks`, and each block's view of it."""
    *starts, column_count = accumulate((len(block.columns) for block in blocks), initial=0)
    # The views of a single row would be contiguous, which is another Numba type and would be compiled separately.
    table = np.zeros((max(row_count, 2), round_up(column_count)), np.float32)
    return table, tuple(block.view_records(table, start) for block, start in zip(blocks, starts, strict=True))
