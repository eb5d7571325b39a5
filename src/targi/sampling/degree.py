"""Degree-based negative sampling, the analogue of word2vec's smoothed unigram distribution (Mikolov et al. 2013)."""

from typing import NamedTuple

import torch
from torch import Tensor

from targi.errors import validate_number
from targi.graph.graph import Graph
from targi.sampling.base import Sampler


class DegreeTables(NamedTuple):
    """The distribution over entities."""

    probabilities: Tensor  # [N]
    cumulative_probabilities: Tensor  # [N] in float64


class DegreeSampler(Sampler[DegreeTables]):
    """Draws entities in proportion to `degree ** power`. A `power` of 0 is uniform."""

    def __init__(self, *, power: float) -> None:
        self.power = validate_number("the sampler's power", power)

    def prepare(self, graph: Graph, device: torch.device) -> DegreeTables:
        weights = torch.as_tensor(graph.degrees, dtype=torch.float64) ** self.power
        probabilities = weights / weights.sum()
        return DegreeTables(probabilities.float().to(device), probabilities.cumsum(0).to(device))

    def draw(self, tables: DegreeTables, heads: Tensor, relations: Tensor) -> Tensor:
        quantiles = torch.rand(heads.shape, dtype=torch.float64, device=heads.device)
        return torch.searchsorted(tables.cumulative_probabilities, quantiles).clamp(max=len(tables.probabilities) - 1)

    def probability(self, tables: DegreeTables, heads: Tensor, relations: Tensor, entities: Tensor) -> Tensor:
        return tables.probabilities[entities]
