"""ARNS's type-aware negatives: entities in proportion to their L-WD score (Cornell et al. 2024).

The score matrix `X = B W` is never built. A column of `X` is a mixture whose *components* are the columns of `B`: the
heads of each directed relation. A draw selects a component with Walker's alias method, and then one of its heads
uniformly. An *entry* is one component of one query relation's mixture.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from targi.graph.graph import Graph
from targi.graph.statistics.lwd import compute_type_scores
from targi.kernels.jit import jit_kernel
from targi.sampling.base import Sampler
from targi.sampling.pools import SamplingPools

MIN_NORMALIZER = 1e-30  # avoids a division by zero for a relation with no facts


class LwdTables(NamedTuple):
    """The mixture of each query relation. The tensors have one element for each entry."""

    heads_by_component: SamplingPools
    components_by_entity: SamplingPools
    components_by_relation: SamplingPools  # its members are the entries
    keep_probabilities: Tensor  # the alias method keeps the entry's component with this probability
    alias_components: Tensor  # and otherwise takes this one
    entry_keys: Tensor  # sorted `relation * 2R + component`
    head_probabilities: Tensor  # the probability of drawing any one given head through the entry


class LwdSampler(Sampler[LwdTables]):
    """Draws entities whose type is plausible for the tail of the query's relation."""

    def prepare(self, graph: Graph, device: torch.device) -> LwdTables:
        incidence, confidence = compute_type_scores(graph)
        head_counts = incidence.sum(axis=0)
        normalization = sparse.diags_array(1 / np.maximum(confidence @ head_counts, MIN_NORMALIZER))
        head_probabilities = sparse.csr_array(normalization @ confidence).sorted_indices()  # [relation, component]
        offsets = head_probabilities.indptr
        components = head_probabilities.indices
        relations = np.repeat(np.arange(graph.num_directed_relations), np.diff(offsets))
        keep_probabilities, aliases = _build_alias_tables(offsets, head_probabilities.data * head_counts[components])
        return LwdTables(
            heads_by_component=SamplingPools.from_rows(incidence.T, device),
            components_by_entity=SamplingPools.from_rows(incidence, device),
            components_by_relation=SamplingPools.from_rows(head_probabilities, device),
            keep_probabilities=torch.as_tensor(keep_probabilities, dtype=torch.float32, device=device),
            alias_components=torch.as_tensor(components[aliases], dtype=torch.int64, device=device),
            entry_keys=torch.as_tensor(relations * graph.num_directed_relations + components, device=device),
            head_probabilities=torch.as_tensor(head_probabilities.data, dtype=torch.float32, device=device),
        )

    def draw(self, tables: LwdTables, heads: Tensor, relations: Tensor) -> Tensor:
        entries = tables.components_by_relation.draw_member_indices(relations)
        is_kept = torch.rand(entries.shape, device=entries.device) < tables.keep_probabilities.index_select(0, entries)
        components = torch.where(
            is_kept,
            tables.components_by_relation.members.index_select(0, entries),
            tables.alias_components.index_select(0, entries),
        )
        return tables.heads_by_component.draw_members(components)

    def probability(self, tables: LwdTables, heads: Tensor, relations: Tensor, entities: Tensor) -> Tensor:
        rows, components = tables.components_by_entity.list_members(entities)
        keys = relations[rows] * len(tables.components_by_relation.sizes) + components
        entries = torch.searchsorted(tables.entry_keys, keys).clamp(max=len(tables.entry_keys) - 1)
        terms = tables.head_probabilities[entries] * (tables.entry_keys[entries] == keys)
        return terms.new_zeros(len(entities)).index_add(0, rows, terms)


@jit_kernel
def _build_alias_tables(offsets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build Walker's alias tables for the distributions `probabilities[offsets[i]:offsets[i + 1]]`.

    Returns:
        For each entry, the probability of keeping it, and the index of the entry to take instead.
    """
    keep_probabilities = probabilities.copy()
    aliases = np.arange(len(probabilities))
    for row in range(len(offsets) - 1):
        start = offsets[row]
        stop = offsets[row + 1]
        keep_probabilities[start:stop] *= stop - start
        underfull = [entry for entry in range(start, stop) if keep_probabilities[entry] < 1]
        overfull = [entry for entry in range(start, stop) if keep_probabilities[entry] >= 1]
        while underfull and overfull:
            entry = underfull.pop()
            aliases[entry] = overfull[-1]
            keep_probabilities[overfull[-1]] -= 1 - keep_probabilities[entry]
            if keep_probabilities[overfull[-1]] < 1:
                underfull.append(overfull.pop())
    return keep_probabilities, aliases
