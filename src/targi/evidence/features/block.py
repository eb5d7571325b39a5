"""A block of features: its named columns, and the subroutine that fills them.

Every feature is non-negative, is independent of entity and relation labels, and is scaled for the `log1p` transform
that the reranker applies.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.mined_graph import MinedGraph
from targi.evidence.retrieval import RetrievalState
from targi.kernels.jit import jit_inline, jit_subroutine

FRACTION_SCALE = 200.0  # multiplies a feature in [0, 1], so that fractions near 1% stay distinct after `log1p`
CACHE_SLOTS = 1 << 16  # a power of two, small enough for the processor's cache
SCALAR = ()  # no labels: a field with one column, or a block with one record a row

type ColumnLabels = Sequence[str | int]
type FillBlock = Callable[[MinedGraph, RetrievalState, FeatureBuffers, ndarray], None]
type FillBlocks = Callable[[MinedGraph, RetrievalState, FeatureBuffers, tuple[ndarray, ...], int], None]


class FeatureBuffers(NamedTuple):
    """Scratch memory that all blocks can use."""

    relation_counts: ndarray  # [2R] all zeros between uses
    cache_keys: ndarray  # [CACHE_SLOTS] a direct-mapped cache of counts, which persists between queries
    cache_values: ndarray  # [CACHE_SLOTS]

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph) -> Self:
        """Allocate zeroed counts and an empty cache."""
        return cls(
            relation_counts=np.zeros(len(mined.relation_stats), np.int64),
            cache_keys=np.full(CACHE_SLOTS, -1),
            cache_values=np.empty(CACHE_SLOTS, np.int32),
        )


@dataclass(frozen=True)
class FeatureBlock:
    """The layout of some feature columns, each named `name[.record_label].field[.label]`.

    Attributes:
        name: The prefix of the column names.
        fill_features: A subroutine `(mined, state, buffers, out)` that sets the fields of the zeroed records in `out`.
            A candidate block gets a row for each shortlisted entity, and a query block gets one row.
        fields: The labels of each field. A `SCALAR` field is one column. Any other is an array with a column for each
            label.
        record_labels: If given, a row has one record for each of these labels, and is indexed as `out[row, index]`.
        group: The name by which `model.without` excludes the block, or one such name for each record label.
    """

    name: str
    fill_features: FillBlock
    fields: Mapping[str, ColumnLabels]
    record_labels: Sequence[str] = SCALAR
    group: str | Sequence[str] | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns, in order."""
        return [
            f"{self.name}{record_suffix}.{field}{label_suffix}"
            for record_suffix in _format_suffixes(self.record_labels)
            for field, labels in self.fields.items()
            for label_suffix in _format_suffixes(labels)
        ]

    @property
    def column_groups(self) -> list[str | None]:
        """The feature group of each column."""
        groups = [self.group] if self.group is None or isinstance(self.group, str) else self.group
        columns_per_group = len(self.columns) // len(groups)
        return [group for group in groups for _ in range(columns_per_group)]

    def view_records(self, table: ndarray, start: int) -> ndarray:
        """Return this block's columns of the float32 `table`, which begin at column `start`, as a view of records."""
        dtype = np.dtype(
            [(field, np.float32, (len(labels),) if labels else ()) for field, labels in self.fields.items()]
        )
        records = table[:, start : start + len(self.columns)].view(dtype)
        return records if self.record_labels else records[:, 0]


def _format_suffixes(labels: ColumnLabels) -> list[str]:
    return [f".{label}" for label in labels] or [""]


def chain_blocks(blocks: Sequence[FeatureBlock]) -> FillBlocks:
    """Return a subroutine that calls each block `i` with `views[i][:row_count]`.

    The views have different record types, so Numba cannot loop over them. The loop is unrolled by recursion instead.
    """
    last_index = len(blocks) - 1
    fill_last_block = blocks[-1].fill_features
    fill_previous_blocks = chain_blocks(blocks[:-1]) if last_index else _fill_no_blocks

    @jit_subroutine
    def fill_blocks(
        mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, views: tuple[ndarray, ...], row_count: int
    ) -> None:
        fill_previous_blocks(mined, state, buffers, views, row_count)
        fill_last_block(mined, state, buffers, views[last_index][:row_count])

    return fill_blocks


@jit_inline
def _fill_no_blocks(
    mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, views: tuple[ndarray, ...], row_count: int
) -> None:
    pass
