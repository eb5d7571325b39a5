"""The layout of a graph's edges that kernels read. This module imports neither Numba nor torch."""

from typing import NamedTuple

import numpy as np


class Adjacency(NamedTuple):
    """A graph's `E` directed edges in two-level compressed sparse row (CSR) form: by entity, then by relation.

    Each of the `G` groups holds the edges of one (entity, directed relation) pair.
    """

    group_offsets: np.ndarray  # [N + 1] the start of each entity's groups, which are sorted by relation
    entity: np.ndarray  # [G] each group's source entity
    relation: np.ndarray  # [G] each group's directed relation
    edge_offsets: np.ndarray  # [G + 1] the start of each group's edges, which are sorted by target
    target: np.ndarray  # [E] each edge's target entity
    reverse_group: np.ndarray  # [E] the group that contains each edge's inverse
