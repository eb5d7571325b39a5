"""The rules and statistics that are computed once for a graph, and are read-only during queries."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.evidence.group_counts import GroupRelationCounts
from targi.evidence.path_enumeration import MAX_PATH_LENGTH, PathLimits
from targi.evidence.rule_mining import GROUNDINGS, HIT_SOURCES, SUPPORT, PathRules, mine_rules
from targi.graph.graph import Graph
from targi.graph.statistics.lwd import compute_type_scores
from targi.kernels.layout import Adjacency

# Added to a rule's grounding count, as in AnyBURL, so that a rule with few groundings has a low confidence.
PSEUDOCOUNT = 5.0

# The columns of `MinedGraph.relation_stats`. They are also names of query features, which models store.
RELATION_STATS = (
    "facts",
    "head_count",  # distinct heads
    "single_answer_head_count",
    "self_loops",
    "typical_degree",  # the geometric mean of the heads' degrees
    # The highest smoothed confidence among the rules of each length, in percent.
    *(f"best_confidence_{length}" for length in range(1, MAX_PATH_LENGTH + 1)),
    # The highest product of that confidence and the fraction of heads for which the rule finds an answer.
    *(f"best_coverage_{length}" for length in range(1, MAX_PATH_LENGTH + 1)),
)
FACT_COUNT, HEAD_COUNT, SINGLE_ANSWER_HEAD_COUNT, SELF_LOOP_COUNT = range(4)

# The fields that a query reads for every entity that it scores. They are adjacent, so they cost one cache miss.
ENTITY_DTYPE = np.dtype(
    [
        ("signature", np.int32),  # equal for entities that have the same set of directed relations
        ("first_group", np.int32),
        ("degree", np.int32),
    ]
)


class TypeImplications(NamedTuple):
    """L-WD's confidence matrix in CSR form. Row `r` lists the directed relations that the tails of `r` have."""

    offsets: ndarray  # [2R + 1] the entries of each row
    relation: ndarray  # [entries]
    confidence: ndarray  # [entries] among the entities that have `relation`, the fraction that are tails of `r`


class MinedGraph(NamedTuple):
    """Everything that the query kernels read about one graph."""

    adjacency: Adjacency
    degrees: ndarray  # [N]
    mean_degree: float  # over the entities that are not isolated
    entity_records: ndarray  # [N] of ENTITY_DTYPE
    limits: PathLimits
    rules: PathRules
    implications: TypeImplications
    group_counts: GroupRelationCounts
    relation_stats: ndarray  # [2R, len(RELATION_STATS)]


def mine_graph(
    graph: Graph, fan_out: int, budget: int, work: int, thread_count: int, rules: PathRules | None = None
) -> MinedGraph:
    """Mine the path rules of `graph` and compute its statistics.

    Args:
        graph: The known facts.
        fan_out: See `PathLimits`.
        budget: See `PathLimits`.
        work: The total work limit of `mine_rules`.
        thread_count: The number of threads that mine rules.
        rules: Rules that were mined earlier from the same graph with the same limits. If given, mining is skipped.
    """
    # This comes first, because it rejects a graph in which too many pairs of relations share an entity.
    confidence = compute_type_scores(graph).confidence
    implications = TypeImplications(
        offsets=confidence.indptr.astype(np.int64),
        relation=confidence.indices.astype(np.int32),
        confidence=confidence.data,
    )
    limits = PathLimits.from_graph(graph, fan_out, budget)
    if rules is None:
        rules = mine_rules(graph, limits, work, thread_count)
    return MinedGraph(
        adjacency=graph.adjacency,
        degrees=graph.degrees.astype(np.int32),
        mean_degree=2 * len(graph.facts) / int(np.count_nonzero(graph.degrees)),
        entity_records=_build_entity_records(graph),
        limits=limits,
        rules=rules,
        implications=implications,
        group_counts=GroupRelationCounts.from_graph(graph),
        relation_stats=_compute_relation_stats(graph, rules),
    )


def _build_entity_records(graph: Graph) -> ndarray:
    """Return `[N]` records of `ENTITY_DTYPE`."""
    adjacency = graph.adjacency
    # A set of relations is hashed as the sum, modulo 2**64, of a random number for each relation.
    relation_hashes = np.random.default_rng(0).integers(2**64, size=graph.num_directed_relations, dtype=np.uint64)
    cumulative_hashes = np.append(np.uint64(0), np.cumsum(relation_hashes[adjacency.relation]))
    entity_hashes = np.diff(cumulative_hashes[adjacency.group_offsets])

    records = np.empty(graph.num_entities, ENTITY_DTYPE)
    records["signature"] = np.unique(entity_hashes, return_inverse=True)[1]
    records["first_group"] = adjacency.group_offsets[:-1]
    records["degree"] = graph.degrees
    return records


def _compute_relation_stats(graph: Graph, rules: PathRules) -> ndarray:
    """Return the `[2R, len(RELATION_STATS)]` statistics of each directed relation."""
    adjacency = graph.adjacency
    relation_count = graph.num_directed_relations
    group_sizes = np.diff(adjacency.edge_offsets)
    fact_counts = np.bincount(adjacency.relation, group_sizes, relation_count)
    head_counts = np.bincount(adjacency.relation, minlength=relation_count)
    single_answer_counts = np.bincount(adjacency.relation, group_sizes == 1, relation_count)
    is_self_loop = graph.facts[:, 0] == graph.facts[:, 2]
    self_loop_counts = np.tile(np.bincount(graph.facts[:, 1], is_self_loop, graph.num_relations), 2)
    log_degree_sums = np.bincount(adjacency.relation, np.log(graph.degrees[adjacency.entity]), relation_count)
    typical_degrees = np.exp(log_degree_sums / np.maximum(head_counts, 1))

    base = relation_count + 1
    rule_relations = np.repeat(np.arange(relation_count), np.diff(rules.offsets))
    length_indices = (rules.path % base**2 > 0).astype(int) + (rules.path % base > 0)  # each path's length, less one
    confidence = rules.counts[:, SUPPORT].astype(np.float64) / (rules.counts[:, GROUNDINGS] + PSEUDOCOUNT)
    coverage = confidence * rules.counts[:, HIT_SOURCES] / head_counts[rule_relations]
    best_confidence, best_coverage = np.zeros((2, relation_count, MAX_PATH_LENGTH))
    np.maximum.at(best_confidence, (rule_relations, length_indices), 100 * confidence)
    np.maximum.at(best_coverage, (rule_relations, length_indices), 100 * coverage)
    return np.column_stack(
        [
            fact_counts,
            head_counts,
            single_answer_counts,
            self_loop_counts,
            typical_degrees,
            best_confidence,
            best_coverage,
        ]
    )
