"""NSCaching (Zhang et al. 2019, algorithms 2 and 3): a cache of hard negatives for each query."""

from typing import NamedTuple

import torch
from torch import Tensor

from targi.errors import validate_integer
from targi.graph.graph import Graph
from targi.sampling.base import Sampler, Step


class CacheTables(NamedTuple):
    """Identifies a graph's cache and its rows."""

    graph_digest: str  # the key in `CacheSampler.caches`
    query_keys: Tensor  # [G] the sorted `head * 2R + relation` of every query that has an answer


class CacheSampler(Sampler[CacheTables]):
    """Draws uniformly from a query's cache, and then refills it by importance sampling with the model's scores.

    Args:
        size: The number of entities in each query's cache (the paper's N1).
        fresh: The number of random entities that compete with the cached ones at each refill (N2).
    """

    def __init__(self, *, size: int, fresh: int) -> None:
        self.size = validate_integer("the sampler's size", size)
        self.fresh = validate_integer("the sampler's fresh", fresh)
        self.caches: dict[str, Tensor] = {}  # [G, size] for each graph digest

    def prepare(self, graph: Graph, device: torch.device) -> CacheTables:
        adjacency = graph.adjacency
        query_keys = adjacency.entity.astype("int64") * graph.num_directed_relations + adjacency.relation
        return CacheTables(graph.compute_facts_digest(), torch.as_tensor(query_keys, device=device))

    def sample(self, tables: CacheTables, step: Step) -> Tensor:
        device = step.heads.device
        if tables.graph_digest not in self.caches:
            shape = len(tables.query_keys), self.size
            entities = torch.randint(step.known.num_entities, shape, dtype=torch.int32, device=device)
            self.caches[tables.graph_digest] = entities
        cache = self.caches[tables.graph_digest]
        rows = torch.searchsorted(tables.query_keys, step.heads * step.known.num_directed_relations + step.relations)
        negatives = cache[rows, torch.randint(self.size, rows.shape, device=device)].long()
        self._refill_cache(cache, rows.unique(), tables, step)
        return negatives

    def _refill_cache(self, cache: Tensor, rows: Tensor, tables: CacheTables, step: Step) -> None:
        """Resample the distinct `rows` of `cache` from their entities and fresh ones, by a softmax of the scores."""
        query_keys = tables.query_keys[rows]
        heads = query_keys // step.known.num_directed_relations
        relations = query_keys % step.known.num_directed_relations
        fresh_entities = torch.randint(step.known.num_entities, (len(rows), self.fresh), device=step.heads.device)
        candidates = torch.cat([cache[rows], fresh_entities], 1)
        scores = step.score(heads, relations, candidates)
        scores = scores.masked_fill(step.known.among(heads, relations, candidates), -torch.inf)
        # Gumbel-top-k: the highest perturbed scores are a sample from the softmax, without replacement.
        gumbel_noise = -torch.rand_like(scores).log_().neg_().log_()
        selected = (scores + gumbel_noise).topk(self.size, 1, sorted=False).indices
        cache[rows] = candidates.gather(1, selected).int()

    def probability(self, tables: CacheTables, heads: Tensor, relations: Tensor, entities: Tensor) -> Tensor:
        """Return a constant. There is no closed form, so the sampled softmax uses these negatives uncorrected."""
        return torch.full(entities.shape, 1 / self.size, device=entities.device)
