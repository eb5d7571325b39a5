"""Checks that a model's weights mean the same on the training graphs as on the inference graph."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from targi.data.dataset import Dataset
from targi.errors import TargiError
from targi.evaluation.metrics import reject_memorised_targets
from targi.graph.graph import Graph
from targi.models.base import Model
from targi.models.protocols import FittedToGraph

MAX_PROBE_ENTITIES = 23
MAX_PROBE_RELATIONS = 5
BASE_CLASSES = {
    "entities": "targi.models.embeddings.EmbeddingModel",
    "relations": "targi.models.relation_weights.RelationWeightModel",
}


def fit_model_labels(model: FittedToGraph, dataset: Dataset, will_train: bool) -> Dataset:
    """Give `model` weights for the training labels, and reject targets that it has been trained on.

    Returns:
        `dataset`. If its validation targets were held out of the known facts, those that the model has already been
        trained on are known facts again.
    """
    if dataset.is_valid_held_out:
        is_memorized = model.is_memorised(dataset.known, dataset.valid)
        if is_memorized.any() and not is_memorized.all():
            dataset = dataset.with_fewer_validation_targets(~is_memorized)
    if will_train and dataset.train:
        model.fit_labels(dataset.train)
    model.check_labels(dataset.known)
    reject_memorised_targets(model, dataset)
    return dataset


def reject_index_bound_weights(model: Model, dataset: Dataset, max_facts: int) -> None:
    """Reject a user's model that looks up weights by entity or relation index, if the graphs differ in those indices.

    Args:
        model: A model that is not `Fitted`.
        dataset: Each of its graphs numbers its own labels.
        max_facts: A larger training graph is subsampled, which renumbers it.
    """
    has_weights = any(parameter.requires_grad for parameter in model.parameters())
    if type(model).__module__.startswith("targi.") or not has_weights:
        return
    renumbered_kinds = {
        kind
        for kind in BASE_CLASSES
        for graph in dataset.train
        if len(graph.facts) > max_facts or not np.array_equal(getattr(graph, kind), getattr(dataset.known, kind))
    }
    if not renumbered_kinds:
        return
    tables = find_index_bound_weights(model, dataset.train[0], vary_relations="relations" in renumbered_kinds)
    for name, kind in tables.items():
        if kind in renumbered_kinds:
            raise TargiError(
                f"{type(model).__name__}.{name} has weights for each of the {kind}, looked up by index, but the graphs "
                f"of {dataset.name} number their {kind} differently. Subclass {BASE_CLASSES[kind]}, which looks "
                "weights up by label"
            )


def find_index_bound_weights(model: Model, graph: Graph, vary_relations: bool = True) -> dict[str, str]:
    """Find lookup tables by backpropagating through a copy of `model` on two small graphs of different sizes.

    In a lookup table, the number of slices with a gradient follows the number of entities or relations.

    Args:
        model: It is left unchanged.
        graph: Supplies the labels and the maximum size of the two graphs.
        vary_relations: With `False`, both graphs have all the relations of `graph`.

    Returns:
        `"entities"` or `"relations"`, by the name of each such parameter.
    """
    entity_count = min(MAX_PROBE_ENTITIES, graph.num_entities)
    relation_count = min(MAX_PROBE_RELATIONS, graph.num_relations) if vary_relations else graph.num_relations
    entity_step = min(6, entity_count - 2)
    relation_step = min(1, relation_count - 1) if vary_relations else 0
    large_counts = _count_used_slices(model, graph, entity_count, relation_count)
    small_counts = _count_used_slices(model, graph, entity_count - entity_step, relation_count - relation_step)
    kinds = {(entity_count, entity_step): "entities"}
    for directions in (1, 2):
        for self_loop_rows in (0, 1):
            kinds[directions * relation_count + self_loop_rows, directions * relation_step] = "relations"
    tables = {}
    for (name, axis), count in large_counts.items():
        growth = count - small_counts.get((name, axis), count)
        if growth and (count, growth) in kinds:
            tables[name] = kinds[count, growth]
    return tables


def _count_used_slices(
    model: Model, graph: Graph, entity_count: int, relation_count: int
) -> dict[tuple[str, int], int]:
    """Return the number of slices with a nonzero gradient, for each parameter name and axis."""
    heads, relations = np.divmod(np.arange(entity_count * relation_count), relation_count)
    tails = np.random.default_rng(0).integers(entity_count, size=len(heads))
    probe_graph = replace(
        graph,
        facts=np.column_stack([heads, relations, tails]),
        entities=graph.entities[:entity_count],
        relations=graph.relations[:relation_count],
    )
    probe_model = deepcopy(model).cpu().train()
    probe_model.zero_grad()
    query_heads, query_relations, _ = torch.as_tensor(probe_graph.both_ways(probe_graph.facts).T.copy())
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        encoded = probe_model.encode(probe_model.prepare(probe_graph))
        scores = probe_model.score_all(encoded, query_heads, query_relations)
        if scores.requires_grad:
            scores.backward(torch.randn_like(scores))
    counts = {}
    for name, parameter in probe_model.named_parameters():
        if parameter.grad is not None:
            for axis, indices in enumerate(parameter.grad.to_dense().nonzero().T):
                counts[name, axis] = len(indices.unique())
    return counts
