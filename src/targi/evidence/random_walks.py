"""The step-by-step distributions of a uniform random walk that ignores relations, truncated to stay sparse.

The distributions are propagated, not sampled. Walks reach further than path rules do, and need no support.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from targi.evidence.mined_graph import MinedGraph
from targi.kernels.adjacency import get_entity_edges
from targi.kernels.jit import jit_subroutine

HEAD_STEPS = 6  # the length of the walk from the query's head
ANSWER_STEPS = 4  # the length of the walk from its known answers
# Less mass than this is not sent along an edge. It is irrational, so that rounding never decides a comparison with it.
MIN_EDGE_MASS = np.pi * 1e-4
MAX_REACHED = int(1 / MIN_EDGE_MASS) + 2  # bounds the entities that one step reaches, as the total mass is 1


class RandomWalk(NamedTuple):
    """A sparse distribution over entities after each step. Row 0 is the start distribution."""

    reached_count: ndarray  # [steps + 1] the number of valid items in each row
    entity: ndarray  # [steps + 1, MAX_REACHED]
    mass: ndarray  # [steps + 1, MAX_REACHED]

    @classmethod
    def allocate_buffers(cls, step_count: int) -> Self:
        """Allocate an empty walk of `step_count` steps."""
        shape = (step_count + 1, MAX_REACHED)
        return cls(np.zeros(step_count + 1, np.int64), np.empty(shape, np.int32), np.empty(shape))


@jit_subroutine
def run_random_walk(mined: MinedGraph, start_entities: ndarray, walk: RandomWalk, incoming_mass: ndarray) -> None:
    """Overwrite `walk` with a walk that starts from the uniform distribution over the distinct `start_entities`.

    `incoming_mass` `[N]` is scratch memory, which is all zeros before and after the call.
    """
    adjacency = mined.adjacency
    walk.reached_count[0] = len(start_entities) if len(start_entities) < MAX_REACHED else 0
    for index in range(walk.reached_count[0]):
        walk.entity[0, index] = start_entities[index]
        walk.mass[0, index] = 1 / len(start_entities)
    for step in range(1, len(walk.reached_count)):
        reached = walk.entity[step]
        reached_count = 0
        for index in range(walk.reached_count[step - 1]):
            entity = walk.entity[step - 1, index]
            edge_mass = walk.mass[step - 1, index] / mined.degrees[entity]
            if edge_mass > MIN_EDGE_MASS:
                for edge in get_entity_edges(adjacency, entity):
                    target = adjacency.target[edge]
                    reached[reached_count] = target
                    reached_count += incoming_mass[target] == 0  # branchless: keep it only the first time
                    incoming_mass[target] += edge_mass
        for index in range(reached_count):
            walk.mass[step, index] = incoming_mass[reached[index]]
            incoming_mass[reached[index]] = 0
        walk.reached_count[step] = reached_count
