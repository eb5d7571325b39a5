"""Training of a model as a source under a time limit, with the same module, samplers and config as `targi train`."""

import signal
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from targi.arrays import find_label_indices
from targi.data.dataset import NO_TRIPLES, Dataset
from targi.data.splits.holdout import HoldoutSplit
from targi.evaluation.sparse import create_scorer
from targi.fitting.settings import SourceRecipe
from targi.fitting.time_budget import TimeBudget
from targi.graph.graph import Graph
from targi.models.base import Model
from targi.serialization.models import ConstructorOptions
from targi.training import LinkPredictionDataModule, LinkPredictionModule, compose_config
from targi.training.trainer import build_trainer, silence_lightning

TRIAL_FRACTION = 0.1  # of the time and of the epochs, for each hyperparameter trial
MIN_TRIAL_STEPS = 80  # if time allows; shorter trials would favor the weakest regularization
MIN_FINAL_STEPS = 300
TRIAL_SCORE_COUNT = 4e7  # queries times entities in the evaluation of one trial, which takes about half a second


class TrainedModel(NamedTuple):
    """A model and the keyword arguments that constructed it."""

    model: Model
    options: ConstructorOptions


def is_recipe_applicable(recipe: SourceRecipe, graph: Graph) -> bool:
    """Return whether `graph` is within the density and size limits of `recipe`. Isolated entities do not count."""
    entity_count = int(np.count_nonzero(graph.degrees))
    is_dense_enough = len(graph.facts) >= recipe.get("least_density", 0) * entity_count
    return is_dense_enough and entity_count <= recipe.get("most_entities", entity_count)


def train_source(
    split: HoldoutSplit, recipe: SourceRecipe, max_seconds: float, device: str | None = None
) -> TrainedModel:
    """Select one of the `recipe`'s choices with short trials, and continue training from the best trial.

    The models train on `split.graph`. `split.targets` are used only to compare the trials. If `device` is
    `None`, the trainer's config selects it.
    """
    budget = TimeBudget(max_seconds)
    graph = split.graph.drop_unused_labels()
    targets = _reindex_targets(split, graph)
    filter_graph = graph.with_added_facts(graph.canonicalize_triples(targets))
    validation_count = 1 + round(TRIAL_SCORE_COUNT / graph.num_entities)
    validation_targets = np.random.default_rng(0).permutation(targets)[:validation_count]
    trial_overrides = [[*recipe["overrides"], choice] for choice in recipe["choices"]]

    @cache
    def run_trial(index: int) -> tuple[float, Model]:
        """Return the validation MRR and the model."""
        passes = TRIAL_FRACTION * recipe["passes"]
        seconds = TRIAL_FRACTION * max_seconds
        model, _ = _train_model(graph, trial_overrides[index], passes, MIN_TRIAL_STEPS, seconds, device)
        ranks = create_scorer(model, graph).compute_ranks(validation_targets, filter_graph)
        return (1 / ranks).mean().item(), model

    best_index = _find_local_maximum(lambda index: run_trial(index)[0], len(trial_overrides))
    _, trial_model = run_trial(best_index)
    overrides = trial_overrides[best_index]
    return _train_model(
        graph, overrides, recipe["passes"], MIN_FINAL_STEPS, budget.remaining_seconds, device, trial_model
    )


def _find_local_maximum(objective: Callable[[int], float], count: int) -> int:
    """Hill-climb over `range(count)` from the middle: upwards, or downwards if the first step up does not improve."""
    middle = count // 2
    index = middle
    while index + 1 < count and objective(index + 1) > objective(index):
        index += 1
    if index == middle:
        while index > 0 and objective(index - 1) > objective(index):
            index -= 1
    return index


def _train_model(
    graph: Graph,
    overrides: list[str],
    passes: float,
    min_steps: int,
    seconds: float,
    device: str | None,
    initial_model: Model | None = None,
) -> TrainedModel:
    """Train for `passes` epochs over the facts or for `min_steps`, whichever is longer, but for at most `seconds`."""
    budget = TimeBudget(seconds)
    config = compose_config(overrides)
    step_count = max(min_steps, round(passes * 2 * len(graph.facts) / config["resplits"]["max_queries"]))
    dataset = Dataset("the graph", [graph], graph, NO_TRIPLES, NO_TRIPLES)
    datamodule = LinkPredictionDataModule.from_config(config, dataset=dataset, steps_per_epoch=step_count)
    interrupt_handler = signal.getsignal(signal.SIGINT)
    with silence_lightning():
        module = LinkPredictionModule.from_config(config)
        module.adapt_to_data(datamodule)
        if initial_model is not None:
            module.model.load_state_dict(initial_model.state_dict())
        limits = {"max_epochs": 1, "limit_val_batches": 0, "max_time": {"seconds": max(budget.remaining_seconds, 0.01)}}
        trainer_options = config["trainer"] | limits
        device_index = 0
        if device is not None:
            trainer_options["accelerator"] = torch.device(device).type
            device_index = torch.device(device).index or 0
        trainer = build_trainer(trainer_options, module, job_index=device_index)
        try:
            trainer.fit(module, datamodule)
        except SystemExit as error:  # Lightning raises it for Ctrl-C and SIGTERM, with a status that shows neither
            signal.signal(signal.SIGINT, interrupt_handler)  # Lightning leaves SIGINT ignored
            if isinstance(error.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from error
            raise SystemExit(128 + signal.SIGTERM) from error
    module.zero_grad()
    options = {key: value for key, value in config["model"].items() if key != "_target_"}
    return TrainedModel(module.model.cpu().eval(), options)


def _reindex_targets(split: HoldoutSplit, graph: Graph) -> ndarray:
    """Return the targets whose entities are in `graph`, in its numbering. Its relations must be those of `split`."""
    entity_indices = find_label_indices(split.graph.entities, graph.entities.tolist())
    heads, relations, tails = split.targets.T
    targets = np.column_stack([entity_indices[heads], relations, entity_indices[tails]])
    retained_targets: ndarray = targets[(targets >= 0).all(axis=1)]
    return retained_targets
