"""The interface of a negative sampler, and the view of a training step that it receives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from targi.errors import TargiError
from targi.graph.graph import Graph
from targi.kernels.key_set import KeySet
from targi.sampling.state import SamplerState, restore_attributes, serialize_attributes


class KnownFacts(NamedTuple):
    """A graph's facts and their inverses, on a device, for membership tests."""

    edges: KeySet  # of the keys `(head * 2R + relation) * N + tail`
    num_entities: int
    num_directed_relations: int

    @classmethod
    def from_graph(cls, graph: Graph, device: torch.device) -> KnownFacts:
        """Index the edges of `graph` on `device`."""
        return cls(KeySet.from_sorted_keys(graph.edge_keys, device), graph.num_entities, graph.num_directed_relations)

    def among(self, heads: Tensor, relations: Tensor, candidates: Tensor) -> Tensor:
        """Return a boolean mask `[Q, K]` of the candidates that are known answers to their query.

        Args:
            heads: `[Q]` entity indices.
            relations: `[Q]` directed relation indices.
            candidates: `[Q, K]` entity indices, or `[K]` if all queries have the same candidates.
        """
        base_keys = (heads * self.num_directed_relations + relations) * self.num_entities
        if candidates.dim() == 1:
            return self.edges.contains_sums(base_keys, candidates)
        return self.edges.contains_keys(base_keys[:, None] + candidates)


@dataclass(frozen=True)
class Step:
    """The `n` slots that a sampler must fill in one training step, with one negative tail each.

    A query appears once for each of its negatives.

    Attributes:
        heads: `[n]` the head entity of each slot's query.
        relations: `[n]` its directed relation. An index of `num_relations` or more is an inverse relation.
        tails: `[n]` its true tail.
        number: The number of steps completed so far.
        total: The number of steps in the run.
        score: `score(heads[m], relations[m], candidates[m, K])` returns the model's current scores `[m, K]`, without
            gradients.
        known: The training graph's facts. `known.among(heads[m], relations[m], candidates[m, K])` returns a boolean
            mask `[m, K]` of the candidates that are true answers.
    """

    heads: Tensor
    relations: Tensor
    tails: Tensor
    number: int
    total: int
    score: Callable[[Tensor, Tensor, Tensor], Tensor]
    known: KnownFacts

    def select_slots(self, slots: slice) -> Step:
        """Return the same step, restricted to a range of its `slots`."""
        return replace(self, heads=self.heads[slots], relations=self.relations[slots], tails=self.tails[slots])


class Sampler[TablesT = Any](ABC):
    """The base class of negative samplers, which propose wrong tails for training queries.

    A subclass defines `prepare`, and either `draw` or `sample`. It need not avoid true answers, because the training
    step masks known facts afterwards. `TablesT` is the type that `prepare` returns.
    """

    @abstractmethod
    def prepare(self, graph: Graph, device: torch.device) -> TablesT:
        """Precompute the tables that are needed to sample from one graph.

        The tables are rebuilt when a run resumes, so they must hold no mutable state.

        Args:
            graph: A training graph, including the targets that a step holds out.
            device: The training device.

        Returns:
            Any object. The other methods receive it as `tables`.
        """

    def draw(self, tables: TablesT, heads: Tensor, relations: Tensor) -> Tensor:
        """Draw one negative tail for each query. Use torch's global generator, so that runs are reproducible.

        Args:
            tables: The result of `prepare`.
            heads: `[n]` entity indices.
            relations: `[n]` directed relation indices.

        Returns:
            `[n]` entity indices.
        """
        raise TargiError(f"{type(self).__name__} must define draw() or sample()")

    def sample(self, tables: TablesT, step: Step) -> Tensor:
        """Draw one negative tail for each slot. Override this instead of `draw` to use more than the queries.

        Args:
            tables: The result of `prepare`.
            step: The queries, their true tails, the run's progress and the model's scores.

        Returns:
            `[n]` entity indices.
        """
        return self.draw(tables, step.heads, step.relations)

    def weigh(self, scores: Tensor, mask: Tensor) -> Tensor | None:
        """Compute the weights of the negatives in the loss.

        Args:
            scores: `[Q, K]` the model's scores for each query's negatives.
            mask: `[Q, K]` false for the negatives that the loss ignores, such as known facts.

        Returns:
            Weights `[Q, K]`, where an unweighted negative has 1; or `None`, the default, for equal weights.
        """
        return None

    def probability(self, tables: TablesT, heads: Tensor, relations: Tensor, entities: Tensor) -> Tensor:
        """Compute the probability of drawing each entity for its query. Only the sampled softmax loss needs this.

        Args:
            tables: The result of `prepare`.
            heads: `[n]` entity indices.
            relations: `[n]` directed relation indices.
            entities: `[n]` the entity of interest for each query.

        Returns:
            `[n]` probabilities.
        """
        raise TargiError(f"{type(self).__name__} defines no probability(), which loss.over=sampled needs")

    def get_source_slices(self, slot_count: int) -> dict[str, slice]:
        """Return the range of the `slot_count` slots that each named component fills, for the metrics by component."""
        return {"all": slice(0, slot_count)}

    def after_validation(self, step: int, metrics: Mapping[str, float]) -> Mapping[str, float] | None:
        """React to a validation. The default does nothing.

        Args:
            step: The number of training steps completed.
            metrics: The validation metrics: `mr`, `mrr`, `hits_at_1`, `hits_at_3` and `hits_at_10`.

        Returns:
            Values to log by name, or `None`.
        """
        return None

    def state_dict(self) -> SamplerState:
        """Return the state to checkpoint, which must load with `torch.load(weights_only=True)`.

        The default saves every attribute that holds numbers, strings, arrays, tensors, random generators or containers
        of those.
        """
        return serialize_attributes(self)

    def load_state_dict(self, state: SamplerState) -> None:
        """Restore a `state` from `state_dict`, on a sampler that was constructed with the same options."""
        restore_attributes(self, state)
