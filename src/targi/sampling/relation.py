"""ARNS's relation-aware negatives (Ding et al. 2026, equations 2 to 5), based on InGram's relation graph."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from targi.errors import validate_integer
from targi.graph.graph import Graph
from targi.graph.statistics.affinity import find_nearest_relations
from targi.kernels.key_set import KeySet
from targi.sampling.base import Sampler
from targi.sampling.pools import SamplingPools


class RelationTables(NamedTuple):
    """The candidate pool of each directed relation."""

    pools: SamplingPools  # 2R + 1 pools; the last holds every entity
    pool_indices: Tensor  # [2R] the relation's own pool or, if that is empty, the last
    member_keys: KeySet  # `pool * N + member`
    num_entities: int


class RelationSampler(Sampler[RelationTables]):
    """Draws uniformly from the tails of the `neighbours` relations with the highest affinity to the query's."""

    def __init__(self, *, neighbours: int) -> None:
        self.neighbours = validate_integer("the sampler's neighbours", neighbours)

    def prepare(self, graph: Graph, device: torch.device) -> RelationTables:
        relations = np.arange(graph.num_directed_relations)
        is_tail = sparse.csr_array(graph.incidence.T.astype(bool))[graph.invert_relations(relations)]  # [2R, N]
        is_neighbour_tail = find_nearest_relations(graph, self.neighbours) @ is_tail
        all_entities = sparse.csr_array(np.ones((1, graph.num_entities), bool))
        membership = sparse.csr_array(sparse.vstack([is_neighbour_tail, all_entities]))
        pools = SamplingPools.from_rows(membership, device)
        pool_indices = torch.where(pools.sizes[:-1] > 0, torch.as_tensor(relations, device=device), len(relations))
        entries = membership.sorted_indices().tocoo()
        member_keys = KeySet.from_sorted_keys(entries.row.astype(np.int64) * graph.num_entities + entries.col, device)
        return RelationTables(pools, pool_indices, member_keys, graph.num_entities)

    def draw(self, tables: RelationTables, heads: Tensor, relations: Tensor) -> Tensor:
        return tables.pools.draw_members(tables.pool_indices.index_select(0, relations))

    def probability(self, tables: RelationTables, heads: Tensor, relations: Tensor, entities: Tensor) -> Tensor:
        pool_indices = tables.pool_indices[relations]
        is_member = tables.member_keys.contains_keys(pool_indices * tables.num_entities + entities)
        return is_member / tables.pools.sizes[pool_indices]
