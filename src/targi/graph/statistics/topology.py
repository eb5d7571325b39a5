"""TARGI's six relation graphs (Ding et al. 2025): one for each way in which two edges can touch."""

from typing import TypedDict

import numpy as np
from scipy import sparse

from targi.errors import TargiError, validate_choice
from targi.graph.graph import Graph
from targi.graph.statistics.cooccurrence import count_shared_entities, count_shared_pairs

PATTERNS = ("H-T", "T-T", "H-H", "T-H", "PARA", "LOOP")


class PatternCounts(TypedDict):
    """Counts of ordered pairs of different relations, without inverses."""

    pairs_by_pattern: dict[str, int]  # the pairs that show each pattern
    pairs_by_count: dict[str, int]  # the pairs that show exactly "1" to "6" patterns


def validate_patterns(patterns: object) -> list[str]:
    """Return the option `model.patterns` as a list, if it is a non-empty selection of `PATTERNS`."""
    if not isinstance(patterns, list | tuple) or not patterns:
        raise TargiError(f"model.patterns must be a list of some of {', '.join(PATTERNS)}, not {patterns!r}")
    return [validate_choice("each of model.patterns", pattern, PATTERNS) for pattern in patterns]


def build_relation_graphs(graph: Graph) -> dict[str, sparse.csr_array]:
    """Return a boolean adjacency matrix `[2R, 2R]` over the directed relations for each of `PATTERNS`.

    `H-T[a, b]` is true if some head of `a` is a tail of `b`, and likewise for `T-T`, `H-H` and `T-H`. `PARA[a, b]` is
    true if both link some pair of entities in the same direction, and `LOOP[a, b]` if in opposite directions.
    """
    # A relation's tails are its inverse's heads, so two matrix products give all six.
    inverses = graph.invert_relations(np.arange(graph.num_directed_relations))
    has_common_head = count_shared_entities(graph).counts.astype(bool)
    has_common_pair = count_shared_pairs(graph).astype(bool)
    return {
        "H-T": has_common_head[:, inverses],
        "T-T": has_common_head[inverses][:, inverses],
        "H-H": has_common_head,
        "T-H": has_common_head[inverses],
        "PARA": has_common_pair,
        "LOOP": has_common_pair[:, inverses],
    }


def count_patterns(graph: Graph) -> PatternCounts:
    """Count the pairs of relations that show each pattern, and each number of patterns."""
    size = graph.num_relations
    off_diagonals = {}
    for pattern, matrix in build_relation_graphs(graph).items():
        forward_block = matrix[:size, :size].astype(np.int8)
        off_diagonals[pattern] = sparse.triu(forward_block, 1) + sparse.tril(forward_block, -1)
    patterns_per_pair = sum(off_diagonals.values(), sparse.csr_array((size, size), dtype=np.int8))
    histogram = np.bincount(patterns_per_pair.data, minlength=len(PATTERNS) + 1)
    return {
        "pairs_by_pattern": {pattern: int(matrix.sum()) for pattern, matrix in off_diagonals.items()},
        "pairs_by_count": {str(count): int(histogram[count]) for count in range(1, len(PATTERNS) + 1)},
    }
