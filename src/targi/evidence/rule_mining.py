"""Mining of closed path rules, such as `r1(h, a) & r2(a, t) => r(h, t)`, by counting their groundings in the graph.

A *grounding* is a distinct pair `(h, t)` that a path of the rule's type connects, and its *source* is `h`. A grounding
is a *hit* if `(h, r, t)` is a fact. Paths are simple and have distinct ends, so none contains the fact that it
predicts, except the one-step path along `r` itself. That trivial rule is excluded.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.evidence.path_enumeration import (
    MAX_PATH_LENGTH,
    EntitySegments,
    PathLimits,
    StepBuffers,
    enumerate_paths,
    get_entries,
    get_entry_count,
)
from targi.graph.graph import Graph
from targi.kernels.adjacency import get_entity_edges, get_entity_groups, get_group_edges
from targi.kernels.jit import jit_inline, jit_kernel
from targi.kernels.layout import Adjacency
from targi.kernels.primitives import Index
from targi.threads import map_in_threads

# The columns of `PathRules.counts`.
SUPPORT = 0  # hits
GROUNDINGS = 1
PCA_GROUNDINGS = 2  # groundings whose source has the relation r: the denominator of AMIE's PCA confidence
PCA_SOURCES = 3  # sources that have the relation r
HIT_SOURCES = 4  # sources with at least one hit
PRECISION_SUM = 5  # the sum, over sources, of the fraction of their groundings that are hits
COUNT_COLUMNS = 6

# One unit of work is one enumerated path end.
RULE_COST = 100  # the work charged for a new rule, which bounds the number of rules and so the memory
UPDATE_COST = 10  # the work charged for a table update, which takes about as long as ten path ends
# Mining of one first relation stops early once both of these are exceeded.
EARLY_STOP_SOURCES = 2000  # enough to estimate a confidence to within 0.01
EARLY_STOP_WORK = 5_000_000  # about a tenth of a second

NO_EDGE = -1


class PathRules(NamedTuple):
    """The mined rules, in CSR form by the directed relation that they predict. Mined files store these field names."""

    offsets: ndarray  # [2R + 1] the rules of each directed relation
    path: ndarray  # [rules] the encoded path type of the body, sorted within a relation
    counts: ndarray  # [rules, COUNT_COLUMNS] float32
    mirror: ndarray  # [rules] the index of the same rule in the inverse direction; its own, if sampling missed that


class SourceEdgeIndex(NamedTuple):
    """Scratch memory for the edges of one source entity, with a linked list of edges for each target."""

    last_edge: ndarray  # [N] the head of each target's list; NO_EDGE between sources
    relation: ndarray  # [max degree] by edge
    previous_edge: ndarray  # [max degree] by edge: the previous edge with the same target, or NO_EDGE
    hit_counts: ndarray  # [2R] how many ends of one path type are answers of (source, relation); 0 between types
    hit_relations: ndarray  # [2R] the relations whose count is not 0


type _MiningBuffers = tuple[EntitySegments, StepBuffers, SourceEdgeIndex]


def mine_rules(graph: Graph, limits: PathLimits, work: int, thread_count: int) -> PathRules:
    """Mine every path rule that has support, with one task for each relation of the first step.

    Args:
        graph: The known facts.
        limits: The bounds on the paths from one source.
        work: The total work, which is divided among the tasks. A task that exhausts its part returns the counts of a
            seeded random sample of its sources.
        thread_count: The number of threads. It does not affect the result.
    """
    adjacency = graph.adjacency
    relation_count = graph.num_directed_relations
    max_degree = int(graph.degrees.max())
    buffer_pool: list[_MiningBuffers] = []

    def run_task(start_groups: ndarray) -> tuple[ndarray, ndarray]:
        # Half of the work is divided evenly, and half in proportion to the number of sources.
        work_fraction = (1 / relation_count + len(start_groups) / len(adjacency.relation)) / 2
        try:
            buffers = buffer_pool.pop()
        except IndexError:
            buffers = _allocate_mining_buffers(graph, limits, max_degree)
        result = _mine_from_groups(adjacency, limits, start_groups, int(work * work_fraction), *buffers)
        buffer_pool.append(buffers)
        return result

    tasks = sorted(graph.shuffle_groups_by_relation(np.random.default_rng(0)), key=len, reverse=True)
    task_keys, task_counts = zip(*map_in_threads(run_task, tasks, thread_count), strict=True)
    return _index_rules(graph, np.concatenate(task_keys), np.concatenate(task_counts))


def _allocate_mining_buffers(graph: Graph, limits: PathLimits, max_degree: int) -> _MiningBuffers:
    segments = EntitySegments.allocate_buffers(graph.num_entities, MAX_PATH_LENGTH * limits.budget)
    edge_index = SourceEdgeIndex(
        last_edge=np.full(graph.num_entities, NO_EDGE, np.int32),
        relation=np.empty(max_degree, np.int32),
        previous_edge=np.empty(max_degree, np.int32),
        hit_counts=np.zeros(graph.num_directed_relations, np.int64),
        hit_relations=np.empty(graph.num_directed_relations, np.int64),
    )
    return segments, StepBuffers.allocate_buffers(limits), edge_index


def _index_rules(graph: Graph, rule_keys: ndarray, counts: ndarray) -> PathRules:
    """Sort the output of `_mine_from_groups` by relation and path type, and find each rule's mirror."""
    relation_count = graph.num_directed_relations
    path_type_count = (relation_count + 1) ** MAX_PATH_LENGTH
    sort_keys = rule_keys % relation_count * path_type_count + rule_keys // relation_count
    order = np.argsort(sort_keys)
    sort_keys = sort_keys[order]
    relations, paths = np.divmod(sort_keys, path_type_count)

    mirror_keys = graph.invert_relations(relations) * path_type_count + _reverse_paths(graph, paths)
    mirror = np.minimum(np.searchsorted(sort_keys, mirror_keys), len(sort_keys) - 1)
    mirror = np.where(sort_keys[mirror] == mirror_keys, mirror, np.arange(len(sort_keys)))
    offsets = np.searchsorted(relations, np.arange(relation_count + 1))
    return PathRules(offsets, paths, counts[order], mirror.astype(np.int32))


def _reverse_paths(graph: Graph, paths: ndarray) -> ndarray:
    """Return the encoded types of the same paths, traversed from end to start."""
    base = graph.num_directed_relations + 1
    inverse_digits = np.append(0, graph.invert_relations(np.arange(graph.num_directed_relations)) + 1)
    reversed_paths = np.zeros_like(paths)
    for digit_value in (base**2, base, 1):
        digits = inverse_digits[paths // digit_value % base]
        reversed_paths = np.where(digits > 0, reversed_paths // base + digits * base**2, reversed_paths)
    return reversed_paths


@jit_kernel
def _mine_from_groups(
    adjacency: Adjacency,
    limits: PathLimits,
    start_groups: ndarray,
    max_work: int,
    segments: EntitySegments,
    step_buffers: StepBuffers,
    edge_index: SourceEdgeIndex,
) -> tuple[ndarray, ndarray]:
    """Mine the rules whose paths start with an edge of `start_groups`, which all have the same relation.

    Returns:
        The rules' keys `[rules]`, each `path * 2R + relation`, and their counts `[rules, COUNT_COLUMNS]`.
    """
    relation_count = limits.base - 1
    all_paths = np.empty(0, np.int64)
    work = 0
    # Numba infers the containers' types from these placeholder items.
    hit_stats = {-1: (0, 0, 0.0)}  # rule key -> (support, hit sources, precision sum)
    path_ends = [(np.int64(-1), np.int64(-1), np.int64(0))]  # (source, path type, number of ends)
    del hit_stats[-1]
    path_ends.pop()
    for source_index, start_group in enumerate(start_groups):
        source = np.int64(adjacency.entity[start_group])
        _index_edges(adjacency, source, edge_index)
        segments.segment_count[0] = 0
        enumerate_paths(adjacency, limits, start_group, all_paths, segments, step_buffers)
        for segment in range(segments.segment_count[0]):
            end_count = np.int64(segments.offsets[segment + 1] - segments.offsets[segment])
            path_ends.append((source, segments.key[segment], end_count))
            hit_relation_count = _count_hits(segments, segment, edge_index)
            for index in range(hit_relation_count):
                relation = edge_index.hit_relations[index]
                hit_count = edge_index.hit_counts[relation]
                edge_index.hit_counts[relation] = 0
                if segment or relation != adjacency.relation[start_group]:  # segment 0 is the one-step path
                    key = segments.key[segment] * relation_count + relation
                    support, hit_sources, precision_sum = hit_stats.get(key, (0, 0, 0.0))
                    work += 0 if support else RULE_COST
                    hit_stats[key] = support + hit_count, hit_sources + 1, precision_sum + hit_count / end_count
            work += UPDATE_COST * (1 + hit_relation_count)
        work += get_entry_count(segments) + _clear_edges(adjacency, source, edge_index)
        if work > max_work or (source_index >= EARLY_STOP_SOURCES and work > EARLY_STOP_WORK):
            break
    return _count_groundings(adjacency, relation_count, hit_stats, path_ends)


@jit_inline
def _index_edges(adjacency: Adjacency, source: np.int64, edge_index: SourceEdgeIndex) -> None:
    """Insert the edges of `source` into the empty `edge_index`."""
    index = 0
    for group in get_entity_groups(adjacency, source):
        for edge in get_group_edges(adjacency, group):
            edge_index.relation[index] = adjacency.relation[group]
            edge_index.previous_edge[index] = edge_index.last_edge[adjacency.target[edge]]
            edge_index.last_edge[adjacency.target[edge]] = index
            index += 1


@jit_inline
def _clear_edges(adjacency: Adjacency, source: np.int64, edge_index: SourceEdgeIndex) -> int:
    """Remove the edges of `source` from `edge_index`, and return their number."""
    for edge in get_entity_edges(adjacency, source):
        edge_index.last_edge[adjacency.target[edge]] = NO_EDGE
    return len(get_entity_edges(adjacency, source))


@jit_inline
def _count_hits(segments: EntitySegments, segment: int, edge_index: SourceEdgeIndex) -> int:
    """Fill `hit_counts` and `hit_relations` for one path type, and return the number of relations with a hit."""
    hit_relation_count = 0
    for entry in get_entries(segments, segment):
        index = edge_index.last_edge[segments.entity[entry]]
        while index != NO_EDGE:
            relation = edge_index.relation[index]
            if edge_index.hit_counts[relation] == 0:
                edge_index.hit_relations[hit_relation_count] = relation
                hit_relation_count += 1
            edge_index.hit_counts[relation] += 1
            index = edge_index.previous_edge[index]
    return hit_relation_count


@jit_kernel
def _count_groundings(
    adjacency: Adjacency,
    relation_count: int,
    hit_stats: dict[int, tuple[int, int, float]],
    path_ends: list[tuple[np.int64, np.int64, np.int64]],
) -> tuple[ndarray, ndarray]:
    """Complete the counts of the rules in `hit_stats`, in a second pass now that the rules with support are known.

    The arguments and the result are described in `_mine_from_groups`.
    """
    keys = np.empty(len(hit_stats), np.int64)
    counts = np.zeros((len(hit_stats), COUNT_COLUMNS))
    last_rule: dict[Index, int] = {-1: -1}  # path type -> the head of a linked list of its rules
    previous_rule = np.empty(len(hit_stats), np.int64)
    relations = np.empty(len(hit_stats), np.int64)
    for rule, (key, (support, hit_sources, precision_sum)) in enumerate(hit_stats.items()):
        keys[rule] = key
        relations[rule] = key % relation_count
        previous_rule[rule] = last_rule.setdefault(key // relation_count, -1)
        last_rule[key // relation_count] = rule
        counts[rule, SUPPORT] = support
        counts[rule, HIT_SOURCES] = hit_sources
        counts[rule, PRECISION_SUM] = precision_sum

    last_source = np.full(relation_count, -1, np.int64)  # by relation: the most recent source that has it
    current_source: Index = -1
    for source, path, end_count in path_ends:
        if source != current_source:
            current_source = source
            for group in get_entity_groups(adjacency, source):
                last_source[adjacency.relation[group]] = source
        rule = last_rule[path] if path in last_rule else -1  # noqa: SIM401
        while rule >= 0:
            counts[rule, GROUNDINGS] += end_count
            if last_source[relations[rule]] == source:
                counts[rule, PCA_GROUNDINGS] += end_count
                counts[rule, PCA_SOURCES] += 1
            rule = previous_rule[rule]
    return keys, counts.astype(np.float32)
