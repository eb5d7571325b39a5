"""Uniform negative sampling (Bordes et al. 2013)."""

import torch
from torch import Tensor

from targi.graph.graph import Graph
from targi.sampling.base import Sampler


class UniformSampler(Sampler[int]):
    """Draws every entity with equal probability. Its `tables` value is the number of entities."""

    def prepare(self, graph: Graph, device: torch.device) -> int:
        return graph.num_entities

    def draw(self, tables: int, heads: Tensor, relations: Tensor) -> Tensor:
        return torch.randint(tables, heads.shape, device=heads.device)

    def probability(self, tables: int, heads: Tensor, relations: Tensor, entities: Tensor) -> Tensor:
        return torch.full(entities.shape, 1 / tables, device=entities.device)
