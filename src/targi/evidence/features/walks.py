"""Random-walk features: the mass, after each step, at the candidate and at the entities that have it as an answer."""

from numpy import ndarray

from targi.evidence.entity_prior import get_entity_prior
from targi.evidence.features.block import FRACTION_SCALE, FeatureBlock, FeatureBuffers
from targi.evidence.mined_graph import MinedGraph
from targi.evidence.random_walks import ANSWER_STEPS, HEAD_STEPS, MIN_EDGE_MASS
from targi.evidence.retrieval import NO_INDEX, RetrievalState
from targi.kernels.adjacency import NO_GROUP, get_group_edges, get_group_size
from targi.kernels.jit import jit_subroutine


@jit_subroutine
def fill_walk_features(mined: MinedGraph, state: RetrievalState, buffers: FeatureBuffers, out: ndarray) -> None:
    """Fill the records `out` `[candidates]`. Masses are in units of `MIN_EDGE_MASS`."""
    adjacency = mined.adjacency
    head = state.query[0].head
    walk = state.head_walk
    for step in range(HEAD_STEPS):
        mass_at_all_heads = MIN_EDGE_MASS  # never 0, as it is a divisor
        for index in range(walk.reached_count[step + 1]):
            entity = walk.entity[step + 1, index]
            mass = walk.mass[step + 1, index] / MIN_EDGE_MASS
            row = state.shortlist_index[entity]
            if row != NO_INDEX:
                out[row].from_head[step] = mass
            answer_group = get_entity_prior(adjacency, state.prior_state, entity).answer_group
            if (
                answer_group != NO_GROUP
                and entity != head
                and get_group_size(adjacency, answer_group) <= mined.limits.fan_out
            ):
                mass_at_all_heads += mass
                for edge in get_group_edges(adjacency, answer_group):
                    answer_row = state.shortlist_index[adjacency.target[edge]]
                    if answer_row != NO_INDEX:
                        out[answer_row].at_its_heads[step] += mass
        for row in range(len(out)):
            out[row].fraction_at_its_heads[step] = FRACTION_SCALE * out[row].at_its_heads[step] / mass_at_all_heads

    walk = state.answer_walk
    for step in range(ANSWER_STEPS):
        for index in range(walk.reached_count[step + 1]):
            row = state.shortlist_index[walk.entity[step + 1, index]]
            if row != NO_INDEX:
                out[row].from_answers[step] = walk.mass[step + 1, index] / MIN_EDGE_MASS


# Each field has a column for each step.
FIELDS = {
    "at_its_heads": range(1, HEAD_STEPS + 1),  # the head's walk, at the other entities that have this answer
    "fraction_at_its_heads": range(1, HEAD_STEPS + 1),  # that mass, over the mass at those that have any answer
    "from_head": range(1, HEAD_STEPS + 1),  # the head's walk, at the candidate
    "from_answers": range(1, ANSWER_STEPS + 1),  # the known answers' walk, at the candidate
}
BLOCK = FeatureBlock("walks", fill_walk_features, FIELDS, group="walks")
