"""Accessors for a graph's `Adjacency`, for use within Numba kernels.

A *group* is the set of edges with one source entity and one directed relation, which are the answers to one query.
An entity has one group for each directed relation that leaves it. The targets of a group's edges are its *members*.
They have a neighbour in common, and are called each other's *peers*.
"""

from targi.kernels.jit import jit_inline
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import Index, binary_search

NO_GROUP = -1  # the index of an absent group, which the accessors treat as empty
GROUP_SAMPLE_SIZE = 2048  # a larger group is sampled with a stride, which estimates fractions to within 0.01


@jit_inline
def get_entity_groups(adjacency: Adjacency, entity: Index) -> range:
    """Return the indices of the entity's groups, in order of directed relation."""
    return range(adjacency.group_offsets[entity], adjacency.group_offsets[entity + 1])


@jit_inline
def count_entity_groups(adjacency: Adjacency, entity: Index) -> int:
    """Return the number of distinct directed relations that leave the entity."""
    group_count: int = adjacency.group_offsets[entity + 1] - adjacency.group_offsets[entity]
    return group_count


@jit_inline
def find_group(adjacency: Adjacency, entity: Index, directed_relation: int) -> int:
    """Return the index of the group of `(entity, directed_relation)`, or `NO_GROUP`."""
    start = adjacency.group_offsets[entity]
    stop = adjacency.group_offsets[entity + 1]
    return binary_search(adjacency.relation, start, stop, directed_relation)


@jit_inline
def get_group_edges(adjacency: Adjacency, group: int) -> range:
    """Return the indices of the group's edges, in order of target. `group` may be `NO_GROUP`."""
    return range(adjacency.edge_offsets[max(group, 0)], adjacency.edge_offsets[group + 1])


@jit_inline
def get_group_size(adjacency: Adjacency, group: int) -> int:
    """Return the number of edges in the group. `group` may be `NO_GROUP`."""
    edge_count: int = adjacency.edge_offsets[group + 1] - adjacency.edge_offsets[max(group, 0)]
    return edge_count


@jit_inline
def get_entity_edges(adjacency: Adjacency, entity: Index) -> range:
    """Return the indices of all edges that leave the entity."""
    start = adjacency.edge_offsets[adjacency.group_offsets[entity]]
    stop = adjacency.edge_offsets[adjacency.group_offsets[entity + 1]]
    return range(start, stop)


@jit_inline
def get_sample_stride(adjacency: Adjacency, group: int) -> int:
    """Return the stride that samples at most `GROUP_SAMPLE_SIZE` of the group's edges."""
    return 1 + get_group_size(adjacency, group) // GROUP_SAMPLE_SIZE
