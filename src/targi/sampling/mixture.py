"""A mixture of samplers, each of which draws a fraction of the negatives (ARNS; Ding et al. 2026, equation 6)."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from targi.errors import TargiError, validate_choice, validate_number
from targi.graph.graph import Graph
from targi.sampling.base import Sampler, Step
from targi.sampling.curriculum import Curriculum
from targi.sampling.state import SamplerState

type MixtureTables = dict[str, object]  # each sampler's tables, by name


class MixtureSampler(Sampler[MixtureTables]):
    """Each sampler fills a contiguous fraction of the slots, so callers pass the queries in random order.

    Args:
        samplers: The samplers, by name.
        shares: Each sampler's fraction of the negatives. They add up to 1.
        curriculum: The schedule by which `ARNSCallback` changes `shares`, or `None` for a fixed mix.
    """

    def __init__(
        self, *, samplers: dict[str, Sampler], shares: dict[str, float], curriculum: Curriculum | None
    ) -> None:
        self.samplers = samplers
        self.curriculum = curriculum
        for name, sampler in samplers.items():
            if isinstance(sampler, MixtureSampler) and sampler.curriculum:
                raise TargiError(f"sampler.samplers.{name} has a curriculum, but only the outermost mixture can")
        self.validate_names(curriculum.ceilings if curriculum else ())
        self.set_fractions(shares)

    def validate_names(self, names: Iterable[str]) -> None:
        """Raise a `TargiError` unless each of `names` is a key of `samplers`."""
        for name in names:
            validate_choice("each name in sampler.shares and sampler.curriculum.ceilings", name, self.samplers)

    def set_fractions(self, shares: Mapping[str, float]) -> None:
        """Set the mix of the following steps. A sampler that `shares` omits gets no negatives."""
        self.validate_names(name for name, fraction in shares.items() if fraction)
        fractions = {name: validate_number(f"sampler.shares.{name}", shares.get(name, 0)) for name in self.samplers}
        total = sum(fractions.values())
        if not math.isclose(total, 1):
            raise TargiError(f"sampler.shares must add up to 1, not {total:g}")
        self.shares = fractions

    def get_mix_metrics(self) -> dict[str, float]:
        """Return each sampler's current fraction, as the metric `mix/NAME`."""
        return {f"mix/{name}": fraction for name, fraction in self.shares.items()}

    def prepare(self, graph: Graph, device: torch.device) -> MixtureTables:
        return {name: sampler.prepare(graph, device) for name, sampler in self.samplers.items()}

    def get_source_slices(self, slot_count: int) -> dict[str, slice]:
        cumulative_fractions = accumulate(self.shares[name] for name in self.samplers)
        offsets = [0, *(round(fraction * slot_count) for fraction in cumulative_fractions)]
        return {name: slice(*bounds) for name, bounds in zip(self.samplers, pairwise(offsets), strict=True)}

    def sample(self, tables: MixtureTables, step: Step) -> Tensor:
        negatives = [
            self.samplers[name].sample(tables[name], step.select_slots(slots))
            for name, slots in self.get_source_slices(len(step.heads)).items()
            if slots.stop > slots.start
        ]
        return torch.cat(negatives)

    def weigh(self, scores: Tensor, mask: Tensor) -> Tensor | None:
        """Let each sampler that overrides `weigh` set the weights of the negatives that it drew."""
        weights = None
        for name, slots in self.get_source_slices(scores.numel()).items():
            sampler = self.samplers[name]
            if type(sampler).weigh is Sampler.weigh:
                continue
            # Slots are in column-major order: every query's first negative, then every query's second.
            slot_indices = torch.arange(scores.numel(), device=scores.device).view(scores.shape[::-1]).T
            is_from_sampler = (slot_indices >= slots.start) & (slot_indices < slots.stop)
            sampler_weights = sampler.weigh(scores, mask & is_from_sampler)
            if sampler_weights is not None:
                weights = torch.where(is_from_sampler, sampler_weights, 1.0 if weights is None else weights)
        return weights

    def probability(self, tables: MixtureTables, heads: Tensor, relations: Tensor, entities: Tensor) -> Tensor:
        terms = [
            self.shares[name] * sampler.probability(tables[name], heads, relations, entities)
            for name, sampler in self.samplers.items()
        ]
        return torch.stack(terms).sum(0)

    def after_validation(self, step: int, metrics: Mapping[str, float]) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, sampler in self.samplers.items():
            sampler_values = sampler.after_validation(step, metrics) or {}
            values |= {f"{name}/{key}": value for key, value in sampler_values.items()}
        return values if self.curriculum else values | self.get_mix_metrics()  # `ARNSCallback` logs an adaptive mix

    def state_dict(self) -> SamplerState:
        states = {name: sampler.state_dict() for name, sampler in self.samplers.items()}
        return {"shares": self.shares, "samplers": states}

    def load_state_dict(self, state: SamplerState) -> None:
        self.set_fractions(state["shares"])
        for name, sampler_state in state["samplers"].items():
            self.samplers[name].load_state_dict(sampler_state)
