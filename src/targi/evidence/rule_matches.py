"""The table of rule matches for one query `(h, r, ?)`, and the matching of path rules.

A *match* is a rule whose body holds for `h`, together with the entities that it predicts. `constant_rules` adds the
matches of rules with a constant. Retrieval, features and explanations all read this table.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.mined_graph import PSEUDOCOUNT, MinedGraph
from targi.evidence.path_enumeration import (
    MAX_BUDGETS_PER_SOURCE,
    MAX_PATH_LENGTH,
    EntitySegments,
    StepBuffers,
    enumerate_paths,
    get_entries,
    get_path_length,
)
from targi.evidence.rule_mining import GROUNDINGS, HIT_SOURCES, PCA_GROUNDINGS, PCA_SOURCES, PRECISION_SUM, SUPPORT
from targi.kernels.adjacency import get_entity_groups
from targi.kernels.jit import jit_subroutine
from targi.kernels.primitives import binary_search

# The names of kinds and measures are parts of the feature names that models store.
RULE_KINDS = ("path_1", "path_2", "path_3", "peers", "siblings")  # a path rule's kind is its length less one
PEERS = RULE_KINDS.index("peers")
SIBLINGS = RULE_KINDS.index("siblings")
NO_RULE = -1  # the kind of a segment whose path type is only the prefix of a rule

# The quality measures of a match.
MEASURES = (
    # Support over groundings, smoothed.
    "confidence",
    # The same over the groundings whose entity has the relation: the partial completeness assumption (PCA) of AMIE
    # (Galarraga et al. 2013).
    "pca_confidence",
    # For a constant rule, the PCA confidence with a small pseudocount. For a path rule, that of its mirror.
    "lightly_smoothed_confidence",
    # For a constant rule, the PCA confidence with a large pseudocount. For a path rule, its precision for this head.
    "heavily_smoothed_confidence",
    # The probability that the rule predicts the answer, divided evenly among the entities that it predicts.
    "fraction_per_answer",
    # The same probability, to be multiplied by an entry's weight.
    "fraction_per_weight",
)
(
    CONFIDENCE,
    PCA_CONFIDENCE,
    LIGHTLY_SMOOTHED_CONFIDENCE,
    HEAVILY_SMOOTHED_CONFIDENCE,
    FRACTION_PER_ANSWER,
    FRACTION_PER_WEIGHT,
) = range(len(MEASURES))

# For a peer rule, `support` and `measures` are those of one vote, and an entry's weight is its number of votes.
MATCH_DTYPE = np.dtype(
    [
        ("kind", np.int64),  # an index into RULE_KINDS, or NO_RULE
        ("support", np.float64),
        ("grounding_count", np.float64),
        ("measures", np.float64, (len(MEASURES),)),
    ]
)

# The number of entries that each kind of constant rule may write, in multiples of `PathLimits.budget`.
PEER_BUDGETS = 4
SIBLING_BUDGETS = 2
LAPLACE_PSEUDOCOUNT = 2.0  # one observation of each outcome
PRECISION_PRIOR_WEIGHT = 3  # a rule's mean precision counts as this many groundings of the query's head


class RuleMatches(NamedTuple):
    """The rule matches of one query."""

    # One segment of predicted entities for each match. Its key is the path type, or a constant rule's shared group.
    segments: EntitySegments
    records: ndarray  # [capacity] of MATCH_DTYPE, by segment

    @classmethod
    def allocate_buffers(cls, mined: MinedGraph) -> Self:
        """Allocate an empty table that is large enough for any query on `mined`."""
        budget_count = MAX_PATH_LENGTH * MAX_BUDGETS_PER_SOURCE + PEER_BUDGETS + SIBLING_BUDGETS
        capacity = budget_count * mined.limits.budget
        return cls(EntitySegments.allocate_buffers(len(mined.degrees), capacity), np.empty(capacity, MATCH_DTYPE))


@jit_subroutine
def add_path_matches(
    mined: MinedGraph, head: int, relation: int, is_known: ndarray, matches: RuleMatches, buffers: StepBuffers
) -> None:
    """Fill `matches`, which must be empty, with the path rules of `relation` that match `head`.

    `is_known` `[N]` is the mask of the query's known answers.
    """
    segments = matches.segments
    rules = mined.rules
    counts = rules.counts
    rule_start = rules.offsets[relation]
    rule_stop = rules.offsets[relation + 1]
    if rule_start == rule_stop:
        return
    for group in get_entity_groups(mined.adjacency, head):
        enumerate_paths(mined.adjacency, mined.limits, group, rules.path[rule_start:rule_stop], segments, buffers)

    for segment in range(segments.segment_count[0]):
        record = matches.records[segment]
        rule = binary_search(rules.path, rule_start, rule_stop, segments.key[segment])
        if rule < 0:
            record.kind = NO_RULE
            continue
        end_count = len(get_entries(segments, segment))
        hit_count = 0
        for entry in get_entries(segments, segment):
            hit_count += is_known[segments.entity[entry]]
        mirror = rules.mirror[rule]
        source_count = counts[rule, PCA_SOURCES] + LAPLACE_PSEUDOCOUNT
        mean_precision = counts[rule, PRECISION_SUM] / source_count
        hit_rate = counts[rule, HIT_SOURCES] / source_count
        mirror_confidence = counts[mirror, SUPPORT] / (counts[mirror, PCA_GROUNDINGS] + PSEUDOCOUNT)
        head_precision = (hit_count + PRECISION_PRIOR_WEIGHT * mean_precision) / (end_count + PRECISION_PRIOR_WEIGHT)

        record.kind = get_path_length(segments.key[segment], mined.limits.base) - 1
        record.support = counts[rule, SUPPORT]
        record.grounding_count = counts[rule, GROUNDINGS]
        record.measures[CONFIDENCE] = record.support / (record.grounding_count + PSEUDOCOUNT)
        record.measures[PCA_CONFIDENCE] = record.support / (counts[rule, PCA_GROUNDINGS] + PSEUDOCOUNT)
        record.measures[LIGHTLY_SMOOTHED_CONFIDENCE] = mirror_confidence
        record.measures[HEAVILY_SMOOTHED_CONFIDENCE] = head_precision
        record.measures[FRACTION_PER_ANSWER] = hit_rate / max(1, end_count - hit_count)
        record.measures[FRACTION_PER_WEIGHT] = hit_rate
