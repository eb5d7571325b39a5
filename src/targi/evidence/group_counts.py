"""The number of a group's members that have each directed relation.

The counts of large groups are precomputed, so that a query's cost does not grow with their size. Small groups are
counted on demand. In both cases, a very large group is counted from an evenly spaced sample of its members.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph
from targi.kernels.adjacency import (
    NO_GROUP,
    find_group,
    get_entity_groups,
    get_group_edges,
    get_group_size,
    get_sample_stride,
)
from targi.kernels.jit import jit_inline, jit_kernel
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import binary_search

MIN_GROUP_SIZE = 8  # a smaller group is as fast to count as to look up
MAX_ENTRIES_PER_EDGE = 8  # bounds the memory: the minimum group size is doubled until the table fits


class GroupRelationCounts(NamedTuple):
    """The precomputed counts, as a `[G, 2R]` matrix in CSR form."""

    offsets: ndarray  # [G + 1] the entries of each group; a group that is counted on demand has none
    relation: ndarray  # [entries] sorted within a group
    member_count: ndarray  # [entries]

    @classmethod
    def from_graph(cls, graph: Graph) -> GroupRelationCounts:
        """Count the large groups of `graph`."""
        adjacency = graph.adjacency
        group_sizes = np.diff(adjacency.edge_offsets)
        target_relation_counts = np.diff(adjacency.group_offsets)[adjacency.target]
        member_relation_counts = np.add.reduceat(target_relation_counts, adjacency.edge_offsets[:-1], dtype=int)
        max_entries = np.minimum(member_relation_counts, graph.num_directed_relations)  # [G]

        min_size = MIN_GROUP_SIZE
        max_capacity = MAX_ENTRIES_PER_EDGE * len(adjacency.target)
        while (capacity := int(max_entries[group_sizes >= min_size].sum())) > max_capacity:
            min_size *= 2

        table = cls(
            offsets=np.zeros(len(group_sizes) + 1, np.int32),
            relation=np.empty(capacity, np.int16),
            member_count=np.empty(capacity, np.int32),
        )
        _count_large_groups(adjacency, min_size, table, np.zeros(graph.num_directed_relations, np.int64))
        entry_count = table.offsets[-1]
        return cls(table.offsets, table.relation[:entry_count].copy(), table.member_count[:entry_count].copy())


@jit_kernel
def _count_large_groups(
    adjacency: Adjacency, min_size: int, table: GroupRelationCounts, relation_counts: ndarray
) -> None:
    """Fill `table` for the groups of at least `min_size` members. `relation_counts` `[2R]` is zeroed scratch memory."""
    entry = 0
    for group in range(len(adjacency.relation)):
        if get_group_size(adjacency, group) >= min_size:
            _count_members(adjacency, group, relation_counts, 1)
            for relation in range(len(relation_counts)):
                if relation_counts[relation]:
                    table.relation[entry] = relation
                    table.member_count[entry] = relation_counts[relation]
                    relation_counts[relation] = 0
                    entry += 1
        table.offsets[group + 1] = entry


@jit_inline
def _count_members(adjacency: Adjacency, group: int, relation_counts: ndarray, sign: int) -> None:
    edges = get_group_edges(adjacency, group)
    stride = get_sample_stride(adjacency, group)
    for edge in range(edges.start, edges.stop, stride):
        for member_group in get_entity_groups(adjacency, adjacency.target[edge]):
            relation_counts[adjacency.relation[member_group]] += sign * stride


@jit_inline
def add_group_counts(
    adjacency: Adjacency, table: GroupRelationCounts, group: int, relation_counts: ndarray, sign: int
) -> None:
    """Add the counts of `group` to `relation_counts` `[2R]` if `sign` is 1, or subtract them if it is -1."""
    if group == NO_GROUP or table.offsets[group] == table.offsets[group + 1]:
        _count_members(adjacency, group, relation_counts, sign)
    else:
        for entry in range(table.offsets[group], table.offsets[group + 1]):
            relation_counts[table.relation[entry]] += sign * table.member_count[entry]


@jit_inline
def count_members_with_relation(adjacency: Adjacency, table: GroupRelationCounts, group: int, relation: int) -> int:
    """Return the number of members of `group` that have the directed `relation`."""
    if table.offsets[group] < table.offsets[group + 1]:
        entry = binary_search(table.relation, table.offsets[group], table.offsets[group + 1], relation)
        return table.member_count[entry] if entry >= 0 else 0
    edges = get_group_edges(adjacency, group)
    stride = get_sample_stride(adjacency, group)
    member_count = 0
    for edge in range(edges.start, edges.stop, stride):
        member_count += stride * (find_group(adjacency, adjacency.target[edge], relation) != NO_GROUP)
    return member_count
