"""Features from the rule matches that predict the candidate, max-pooled and sum-pooled for each kind of rule."""

import numpy as np
from numpy import ndarray

from targi.evidence.features.block import FRACTION_SCALE, SCALAR, FeatureBlock, FeatureBuffers
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.path_enumeration import get_entries
from targi.evidence.retrieval import NO_INDEX, RetrievalState
from targi.evidence.rule_matches import FRACTION_PER_WEIGHT, MEASURES, NO_RULE, PCA_CONFIDENCE, PEERS, RULE_KINDS
from targi.kernels.jit import jit_inline, jit_subroutine

MEASURE_COUNT = len(MEASURES)


@jit_subroutine
def fill_rule_features(mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, out: ndarray) -> None:
    """Fill the records `out` `[candidates, len(RULE_KINDS)]`."""
    segments = state.matches.segments
    for segment in range(segments.segment_count[0]):
        record = state.matches.records[segment]
        if record.kind != NO_RULE:
            for entry in get_entries(segments, segment):
                row = state.shortlist_index[segments.entity[entry]]
                if row != NO_INDEX:
                    _pool_match(record, segments.weight[entry], out[row, record.kind])


@jit_inline
def _pool_match(record: np.record, weight: float, features: np.record) -> None:
    """Add the match `record`, whose entry for the candidate has `weight`, to the candidate's `features`."""
    vote_count = weight if record.kind == PEERS else 1.0
    confidence = np.float32(FRACTION_SCALE * vote_count * record.measures[PCA_CONFIDENCE])
    best_confidence = features.best[PCA_CONFIDENCE]
    support = np.float32(vote_count * record.support)
    grounding_count = np.float32(record.grounding_count)
    # Ties are broken by the counts, so that the result does not depend on the order of the matches.
    leading_match = (best_confidence, features.leading_support, features.leading_groundings)
    if (confidence, support, grounding_count) > leading_match:
        features.leading_support = support
        features.leading_groundings = grounding_count
    features.runner_up = max(features.runner_up, min(confidence, best_confidence))
    features.match_count += 1
    features.squares += confidence * confidence / FRACTION_SCALE
    for measure in range(MEASURE_COUNT):
        multiplier = weight if measure == FRACTION_PER_WEIGHT else vote_count
        value = np.float32(FRACTION_SCALE * multiplier * record.measures[measure])
        features.best[measure] = max(features.best[measure], value)
        features["sum"][measure] += value  # by key, as `sum` is also a method of `np.record`


FIELDS = {
    "best": MEASURES,
    "sum": MEASURES,
    "runner_up": SCALAR,  # the second highest PCA confidence
    "match_count": SCALAR,
    "leading_support": SCALAR,  # of the match with the highest PCA confidence
    "leading_groundings": SCALAR,
    "squares": SCALAR,  # the sum of the squared PCA confidences, which emphasises confident rules
}
BLOCK = FeatureBlock(
    "rules",
    fill_rule_features,
    FIELDS,
    record_labels=RULE_KINDS,
    group=["paths" if kind.startswith("path") else "constants" for kind in RULE_KINDS],
)
