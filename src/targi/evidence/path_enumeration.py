"""Breadth-first enumeration of the simple paths of length 1 to 3 from one entity, for rule mining and retrieval.

A *path type* is the sequence of a path's directed relations. It is encoded as a three-digit integer in base `2R + 1`:
each step is the digit `relation + 1`, the first step is the most significant digit, and a shorter path is padded with
zeros. In sorted order, the extensions of a prefix are therefore contiguous.

Work at hubs is bounded by skipping the most expensive steps. Steps of equal cost are all kept or all skipped, so the
result does not depend on how the entities are numbered.

Kernels that write through named tuples use neither `inline="always"` nor comprehensions: either one starts a Numba
pass that eliminates such writes as dead code.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.graph.graph import Graph
from targi.kernels.adjacency import count_entity_groups, get_entity_groups, get_group_edges, get_group_size
from targi.kernels.jit import jit_inline, jit_subroutine
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import find_cost_ceiling, find_lower_bound

MAX_PATH_LENGTH = 3
# Each of a source's groups gets a whole budget, up to this many. With more groups, they divide this many budgets.
MAX_BUDGETS_PER_SOURCE = 8
NO_PREDECESSOR = -1  # in `EntitySegments.predecessor`: the entry has no unique predecessor

# The values of `StepBuffers.last_step` for a relation without steps.
UNSEEN = -3  # the relation has not been visited
PRUNED = -2  # no allowed path type continues with the relation
NO_STEP = -1  # the end of a linked list

# A step extends the paths that end at `entry` by the edges of `group`.
STEP_DTYPE = np.dtype(
    [
        ("group", np.int32),
        ("entry", np.int32),
        ("previous", np.int32),  # the previous step with the same relation, or NO_STEP
    ]
)


class PathLimits(NamedTuple):
    """The bounds on path enumeration in one graph."""

    fan_out: int  # after the first step, a group with more answers than this is not followed
    budget: int  # the number of edges that may be visited for each first step and path length
    base: int  # of the encoding of path types: 2R + 1
    expansion_cost: ndarray  # [N] the edges that leave each entity; a group above `fan_out` counts as one

    @classmethod
    def from_graph(cls, graph: Graph, fan_out: int, budget: int) -> Self:
        """Compute the expansion costs of the entities in `graph`."""
        group_sizes = np.diff(graph.adjacency.edge_offsets)
        group_costs = np.where(group_sizes > fan_out, 1, group_sizes)
        expansion_cost = np.bincount(graph.adjacency.entity, group_costs, graph.num_entities)
        return cls(fan_out, budget, graph.num_directed_relations + 1, expansion_cost.astype(np.int32))


class EntitySegments(NamedTuple):
    """An append-only CSR structure: each segment has a key and a list of entries for distinct entities.

    Path enumeration writes one segment for each path type, with an entry for each end entity. Entries are appended to
    the *open* segment with `add_entry`, and `close_segment` commits it.
    """

    segment_count: ndarray  # [1] the number of closed segments
    key: ndarray  # [capacity] by segment
    offsets: ndarray  # [capacity + 1] the entries of each segment
    entity: ndarray  # [capacity] by entry
    weight: ndarray  # [capacity] by entry; for a path type, the probability that a random walk of that type ends here
    predecessor: ndarray  # [capacity] by entry: the previous entity on the path, or NO_PREDECESSOR
    last_entry: ndarray  # [N] each entity's most recent entry; never cleared, so it may be stale

    @classmethod
    def allocate_buffers(cls, entity_count: int, capacity: int) -> Self:
        """Allocate an empty structure for up to `capacity` entries."""
        return cls(
            segment_count=np.zeros(1, np.int64),
            key=np.empty(capacity, np.int64),
            offsets=np.zeros(capacity + 1, np.int32),
            entity=np.empty(capacity, np.int32),
            weight=np.empty(capacity, np.float64),
            predecessor=np.empty(capacity, np.int32),
            last_entry=np.zeros(entity_count, np.int32),
        )


class StepBuffers(NamedTuple):
    """Scratch memory for the steps that extend one segment, with a linked list of steps for each relation."""

    steps: ndarray  # [budget] of STEP_DTYPE
    last_step: ndarray  # [2R + 1] the head of each relation's list; UNSEEN between segments
    relations: ndarray  # [2R + 1] the visited relations, in order of their first visit
    costs: ndarray  # [budget] the cost of extending each segment of the current length

    @classmethod
    def allocate_buffers(cls, limits: PathLimits) -> Self:
        """Allocate buffers that are large enough for `limits`."""
        return cls(
            steps=np.empty(limits.budget, STEP_DTYPE),
            last_step=np.full(limits.base, UNSEEN, np.int32),
            relations=np.empty(limits.base, np.int32),
            costs=np.empty(limits.budget, np.int64),
        )


@jit_inline
def get_entries(segments: EntitySegments, segment: int) -> range:
    """Return the indices of a closed segment's entries."""
    return range(segments.offsets[segment], segments.offsets[segment + 1])


@jit_inline
def get_entry_count(segments: EntitySegments) -> int:
    """Return the number of entries in all closed segments, which is the index at which the open segment starts."""
    entry_count: int = segments.offsets[segments.segment_count[0]]
    return entry_count


@jit_inline
def add_entry(segments: EntitySegments, stop: int, entity: int, weight: float, predecessor: int) -> int:
    """Append `entity` to the open segment, or add `weight` to its entry if it already has one there.

    Returns:
        The new end of the open segment, which ended at `stop` before the call.
    """
    entry = segments.last_entry[entity]
    if get_entry_count(segments) <= entry < stop and segments.entity[entry] == entity:
        segments.weight[entry] += weight
        segments.predecessor[entry] = NO_PREDECESSOR
        return stop
    segments.entity[stop] = entity
    segments.weight[stop] = weight
    segments.predecessor[stop] = predecessor
    segments.last_entry[entity] = stop
    return stop + 1


@jit_inline
def close_segment(segments: EntitySegments, key: int, stop: int) -> None:
    """Commit the open segment, which ends at `stop`, under `key`. An empty segment is discarded."""
    segment = segments.segment_count[0]
    if stop > segments.offsets[segment]:
        segments.key[segment] = key
        segments.offsets[segment + 1] = stop
        segments.segment_count[0] = segment + 1


@jit_subroutine
def enumerate_paths(
    adjacency: Adjacency,
    limits: PathLimits,
    group: int,
    allowed_paths: ndarray,
    segments: EntitySegments,
    buffers: StepBuffers,
) -> None:
    """Append a segment for each type of path that starts with an edge of `group`.

    Args:
        adjacency: The graph's edges.
        limits: The bounds on the work. At most `limits.budget` entries are written for each path length.
        group: The source entity and the relation of the first step.
        allowed_paths: Sorted path types. Only these and their prefixes are enumerated; if it is empty, all types are.
        segments: The output. A segment's key is its path type.
        buffers: Scratch memory.
    """
    source = adjacency.entity[group]
    base = limits.base
    group_size = get_group_size(adjacency, group)
    group_count = count_entity_groups(adjacency, source)
    budget = limits.budget * MAX_BUDGETS_PER_SOURCE // max(MAX_BUDGETS_PER_SOURCE, group_count)
    path = (adjacency.relation[group] + 1) * base * base
    if group_size > budget or not _is_allowed_prefix(allowed_paths, path, base * base):
        return

    frontier_start = segments.segment_count[0]
    stop = get_entry_count(segments)
    for edge in get_group_edges(adjacency, group):
        if adjacency.target[edge] != source:
            stop = add_entry(segments, stop, adjacency.target[edge], 1 / group_size, source)
    close_segment(segments, path, stop)

    for digit_value in (base, 1):  # the second step, then the third
        frontier = range(frontier_start, segments.segment_count[0])
        frontier_start = segments.segment_count[0]
        for index, segment in enumerate(frontier):
            buffers.costs[index] = _sum_expansion_costs(limits, segments, segment)
        max_cost = find_cost_ceiling(buffers.costs[: len(frontier)], budget)
        for segment in frontier:
            if _sum_expansion_costs(limits, segments, segment) <= max_cost:
                relation_count = _bucket_steps(
                    adjacency, limits, segments, segment, digit_value, allowed_paths, buffers
                )
                for relation in buffers.relations[:relation_count]:
                    stop = _apply_steps(adjacency, source, relation, segments, buffers)
                    close_segment(segments, segments.key[segment] + (relation + 1) * digit_value, stop)


@jit_inline
def _is_allowed_prefix(allowed_paths: ndarray, prefix: int, digit_value: int) -> bool:
    """Return whether an allowed type starts with `prefix`, whose last digit has the value `digit_value`."""
    index = find_lower_bound(allowed_paths, 0, len(allowed_paths), prefix)
    return not len(allowed_paths) or (index < len(allowed_paths) and allowed_paths[index] < prefix + digit_value)


@jit_inline
def _sum_expansion_costs(limits: PathLimits, segments: EntitySegments, segment: int) -> int:
    cost = 0
    for entry in get_entries(segments, segment):
        cost += limits.expansion_cost[segments.entity[entry]]
    return cost


@jit_inline
def _bucket_steps(
    adjacency: Adjacency,
    limits: PathLimits,
    segments: EntitySegments,
    segment: int,
    digit_value: int,
    allowed_paths: ndarray,
    buffers: StepBuffers,
) -> int:
    """Link the steps that extend `segment` into one list for each relation. Return the number of visited relations."""
    last_step = buffers.last_step
    relation_count = 0
    step_count = 0
    for entry in get_entries(segments, segment):
        for group in get_entity_groups(adjacency, segments.entity[entry]):
            relation = adjacency.relation[group]
            if last_step[relation] == UNSEEN:
                extended_path = segments.key[segment] + (relation + 1) * digit_value
                is_allowed = _is_allowed_prefix(allowed_paths, extended_path, digit_value)
                last_step[relation] = NO_STEP if is_allowed else PRUNED
                buffers.relations[relation_count] = relation
                relation_count += 1
            if last_step[relation] != PRUNED and get_group_size(adjacency, group) <= limits.fan_out:
                step = buffers.steps[step_count]
                step.group = group
                step.entry = entry
                step.previous = last_step[relation]
                last_step[relation] = step_count
                step_count += 1
    return relation_count


@jit_inline
def _apply_steps(
    adjacency: Adjacency, source: int, relation: int, segments: EntitySegments, buffers: StepBuffers
) -> int:
    """Write the targets of `relation`'s steps to the open segment and reset its list. Return the segment's end."""
    index = buffers.last_step[relation]
    stop = get_entry_count(segments)
    buffers.last_step[relation] = UNSEEN
    while index >= 0:
        step = buffers.steps[index]
        current = segments.entity[step.entry]
        predecessor = segments.predecessor[step.entry]
        weight = segments.weight[step.entry] / get_group_size(adjacency, step.group)
        for edge in get_group_edges(adjacency, step.group):
            target = adjacency.target[edge]
            if target != source and target != current and target != predecessor:  # the path stays simple
                stop = add_entry(segments, stop, target, weight, current)
        index = step.previous
    return stop


def decode_path(path: int, base: int) -> list[int]:
    """Return the directed relations of an encoded path type, in order."""
    digits = (path // base**2, path // base % base, path % base)
    return [digit - 1 for digit in digits if digit]


@jit_inline
def get_path_length(path: int, base: int) -> int:
    """Return the number of steps in an encoded path type."""
    return 3 if path % base else 2 if path % (base * base) else 1
