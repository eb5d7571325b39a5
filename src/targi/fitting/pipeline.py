"""The stages of a fit. It is an anytime algorithm: cheap sources come first, and there is always a model to save."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from targi.data.dataset import NO_TRIPLES, Dataset
from targi.data.splits.holdout import HoldoutSplit
from targi.data.splits.random_holdout import (
    build_isolated_entity_split,
    build_known_entity_split,
    hold_out_random_facts,
)
from targi.ensemble.model import Ensemble
from targi.ensemble.sources.base import CandidateSource
from targi.ensemble.sources.entity_types import TypeSource
from targi.ensemble.sources.language_model import EmbeddingTimeoutError, TextEncoder, load_language_model
from targi.ensemble.sources.model_scores import ModelSource
from targi.ensemble.sources.text import TextSource
from targi.ensemble.sources.text_features import estimate_indexing_seconds
from targi.ensemble.stacking import COUNT_SOURCE, ISOLATED_HEAD_STACK, KNOWN_HEAD_STACK
from targi.errors import TargiError, validate_choice, validate_number
from targi.files import defer_signals
from targi.fitting.destination import ModelDestination, reserve_destination
from targi.fitting.inputs import read_fit_dataset
from targi.fitting.options import FitOptions
from targi.fitting.settings import SourceRecipe, load_fit_config
from targi.fitting.source_selection import MIN_QUERY_COUNT, SelectionResult, SourceSelector
from targi.fitting.source_training import is_recipe_applicable, train_source
from targi.fitting.time_budget import DEFAULT_MINUTES, TimeBudget
from targi.graph.graph import Graph
from targi.io.amendments import DecisionSource
from targi.io.formats import TableSource
from targi.io.options import ReadOptions
from targi.models.directory import PRETRAINED_DIRECTORY
from targi.models.evidence import EvidenceModel
from targi.models.protocols import ModelLabels
from targi.serialization.models import load_weights, read_model_metadata, save_model

type StageCallback = Callable[[str], None]  # receives a description of the stage that is about to start

# Fractions of the total time budget.
STAGE_FRACTION = 0.04  # for one source's candidate table, and again for its reranker
MAX_EVALUATION_FRACTION = 4 * STAGE_FRACTION  # any more of a source's evaluation was spent compiling kernels
ISOLATED_STAGE_FRACTION = 0.02  # as STAGE_FRACTION, for the stack of isolated heads
SAVING_FRACTION = 0.02

ISOLATED_STAGE_COUNT = 8  # a candidate table and a reranker for each of four sources
EVALUATION_GROWTH_FACTOR = 1.3  # an evaluation takes this many times as long with one more source
TEXT_FRACTION = 0.6  # of the remaining time, as the limit for indexing the texts
MIN_TRAINING_SECONDS = 1.0

# The gain, in standard errors, that selects a source. Texts and types may be pure noise, so their threshold is higher.
STRUCTURAL_SOURCE_Z_SCORE = 0.5
NODE_SOURCE_Z_SCORE = 2.5


class FitPipeline:
    """The state of one fit. `build_model` and `build_report` are valid even if `select_sources` is interrupted.

    The constructor creates the holdout split and evaluates the evidence model on it.

    Args:
        dataset: The facts and any validation targets. Its test targets are never read.
        budget: The time limit of the entire fit.
        options: The user's options.
        report_stage: Is called before each stage.
    """

    def __init__(self, dataset: Dataset, budget: TimeBudget, options: FitOptions, report_stage: StageCallback) -> None:
        self.budget = budget
        self.options = options
        self.report_stage = report_stage
        self.config = load_fit_config()
        self.rng = np.random.default_rng(0)
        self.notes: list[str] = []

        (self.graph, self.holdout_facts), self.holdout_description = _create_holdout(dataset, self.rng)
        split = build_known_entity_split(self.graph, self.holdout_facts)
        if len(split.targets) < MIN_QUERY_COUNT:
            raise TargiError(
                f"{dataset.name} is too small to fit: holding out {len(self.holdout_facts)} of its "
                f"{len(dataset.known.facts):,} facts gives {len(split.targets)} queries, and selecting sources "
                f"requires {MIN_QUERY_COUNT}. The default model needs no fitting"
            )

        report_stage("Counting rules")
        start_seconds = budget.elapsed_seconds
        self.evidence_options = read_model_metadata(PRETRAINED_DIRECTORY).options
        self.evidence = EvidenceModel(**self.evidence_options).eval()
        load_weights(self.evidence, PRETRAINED_DIRECTORY)
        self.selectors = {KNOWN_HEAD_STACK: self._create_selector(split, STAGE_FRACTION)}
        self._mining_seconds = budget.elapsed_seconds - start_seconds
        self._evaluation_seconds = self._mining_seconds  # of the last source, as an estimate for the next

    def select_sources(self, text_model: str | None, encoder: TextEncoder | None) -> None:
        """Evaluate the counts, the types, the texts and then each trained model, as far as the time budget allows.

        Args:
            text_model: The name or absolute path of a language model, or `None` for character n-grams.
            encoder: The loaded `text_model`.
        """
        selector = self.selectors[KNOWN_HEAD_STACK]
        with self._time_evaluation(COUNT_SOURCE):
            selector.evaluate_counts(STRUCTURAL_SOURCE_Z_SCORE)

        node_sources = {} if self.options.structure_only else self._create_node_sources(text_model, encoder)
        for name, source in node_sources.items():
            with self._time_evaluation(name):
                selector.evaluate_source(name, source, NODE_SOURCE_Z_SCORE)
        if node_sources:
            self._select_for_isolated_heads(node_sources)

        for name, recipe in self.config["trained"].items():
            if is_recipe_applicable(recipe, self.graph):
                self._train_and_evaluate(name, recipe)

    def build_model(self) -> Ensemble:
        """Assemble the ensemble of the sources that are selected so far."""
        sources = {name: source for selector in self.selectors.values() for name, source in selector.sources.items()}
        stacks = {name: selector.stack for name, selector in self.selectors.items()}
        model = Ensemble(
            evidence=self.evidence_options,
            sources={name: source.get_config() for name, source in sources.items()},
            stacks={ISOLATED_HEAD_STACK: [], **{name: stack.source_names for name, stack in stacks.items()}},
            reranker=self.config["reranker"],
        )
        label_lists = [fitted.labels.entities for source in sources.values() for fitted in source.get_fitted_models()]
        entity_labels = max(label_lists, key=len, default=[])
        model.set_labels(ModelLabels(entity_labels, self.graph.relations.tolist()))

        # Replace the newly initialized modules with the trained ones.
        model.evidence = self.evidence
        model.sources.update(sources)
        model.stacks.update(stacks)
        model.fitted_facts.add_triples(self.graph, np.concatenate([self.graph.facts, self.holdout_facts]))
        if self.graph.nodes and not self.options.structure_only:
            model.node_table.set_nodes(self.graph.nodes)
        return model.eval()

    def build_report(self) -> pd.DataFrame:
        """Return the table that `fit` documents."""
        rows = [(name, *result) for name, selector in self.selectors.items() for result in selector.summarize_results()]
        report = pd.DataFrame(rows, columns=["queries", *SelectionResult._fields])
        query_count = self.selectors[KNOWN_HEAD_STACK].metrics.answer_counts.sum()
        report.attrs["notes"] = [
            f"MRR is cross-validated over {query_count:,} queries from {len(self.holdout_facts):,} "
            f"{self.holdout_description}.",
            *self.notes,
        ]
        return report

    def _create_selector(self, split: HoldoutSplit, stage_fraction: float) -> SourceSelector:
        return SourceSelector(split, self.evidence, self.config, stage_fraction * self.budget.total_seconds)

    def _create_node_sources(self, text_model: str | None, encoder: TextEncoder | None) -> dict[str, CandidateSource]:
        sources: dict[str, CandidateSource] = {}
        if self.graph.type_set_indices.any():
            sources[TypeSource.kind] = TypeSource()
        text_source = self._create_text_source(text_model, encoder)
        if text_source is None:
            self.selectors[KNOWN_HEAD_STACK].skip_source(TextSource.kind)
        else:
            sources[TextSource.kind] = text_source
        return sources

    def _create_text_source(self, text_model: str | None, encoder: TextEncoder | None) -> TextSource | None:
        """Index the texts with `text_model`, or with n-grams if that is too slow. Return `None` if they are too."""
        self.report_stage("Indexing names and descriptions")
        budget = TimeBudget(TEXT_FRACTION * self.budget.remaining_seconds)
        for language_model in dict.fromkeys([text_model, None]):
            if estimate_indexing_seconds(self.graph) > budget.remaining_seconds:
                break
            source = TextSource(language_model, self.options.text_prompt if language_model else None)
            try:
                source.build_index(self.graph, encoder, budget.deadline)
            except EmbeddingTimeoutError as error:
                self.notes.append(
                    f"The language model would take {error.estimated_seconds / 60:.1f} minutes, so character n-grams "
                    "are used instead. To use it, increase --minutes."
                )
            else:
                return source
        return None

    def _select_for_isolated_heads(self, sources: dict[str, CandidateSource]) -> None:
        """Fit the second stack, on a split that holds out all the facts of some entities."""
        stages_fraction = ISOLATED_STAGE_COUNT * ISOLATED_STAGE_FRACTION
        if self.budget.remaining_seconds < self._mining_seconds + stages_fraction * self.budget.total_seconds:
            self.notes.append("There was no time to evaluate the sources for entities with no facts.")
            return
        split = build_isolated_entity_split(self.graph, self.rng)
        if len(split.targets) < MIN_QUERY_COUNT:
            return
        self.report_stage("Evaluating the sources for entities with no facts")
        selector = self._create_selector(split, ISOLATED_STAGE_FRACTION)
        self.selectors[ISOLATED_HEAD_STACK] = selector
        selector.evaluate_counts(STRUCTURAL_SOURCE_Z_SCORE)
        for name, source in sources.items():
            selector.evaluate_source(name, source, NODE_SOURCE_Z_SCORE)

    def _train_and_evaluate(self, name: str, recipe: SourceRecipe) -> None:
        """Train a model for all the time that is not reserved for evaluating it and saving the ensemble."""
        selector = self.selectors[KNOWN_HEAD_STACK]
        saving_seconds = SAVING_FRACTION * self.budget.total_seconds
        evaluation_seconds = EVALUATION_GROWTH_FACTOR * self._evaluation_seconds
        training_seconds = self.budget.remaining_seconds - saving_seconds - evaluation_seconds
        if training_seconds < MIN_TRAINING_SECONDS:
            selector.skip_source(name)
            return
        self.report_stage(f"Training {name}, for up to {training_seconds:.0f} s")
        model, options = train_source(selector.split, recipe, training_seconds, self.options.device)
        with self._time_evaluation(name):
            selector.evaluate_source(name, ModelSource(model, options), STRUCTURAL_SOURCE_Z_SCORE)

    @contextmanager
    def _time_evaluation(self, source_name: str) -> Iterator[None]:
        self.report_stage(f"Evaluating {source_name}")
        start_seconds = self.budget.elapsed_seconds
        yield
        duration = self.budget.elapsed_seconds - start_seconds
        self._evaluation_seconds = min(duration, MAX_EVALUATION_FRACTION * self.budget.total_seconds)


def fit(
    facts: Graph | TableSource,
    folder: str | Path,
    minutes: float = DEFAULT_MINUTES,
    *,
    nodes: TableSource | None = None,
    reviewed: DecisionSource | None = None,
    text_model: str | None = None,
    text_prompt: str | None = None,
    structure_only: bool = False,
    device: str | None = None,
) -> pd.DataFrame:
    """Fit an ensemble to one graph and save it.

    On Ctrl-C or SIGTERM, the best model so far is saved, and `KeyboardInterrupt` or `SystemExit` is raised again with
    a note that names its directory. That is a new one if `folder` holds an earlier fit.

    Args:
        facts: A `Graph`, any source that `load_graph` accepts, a benchmark directory or a benchmark's name.
        folder: The output directory. It must be new, empty, or an earlier fit.
        minutes: The time limit. Reading the graph and counting its rules always finish.
        nodes: A node table with names, types and descriptions, as `load_graph` accepts it.
        reviewed: A file or DataFrame of decisions, as for `Predictor`. The model learns no rejected fact.
        text_model: The name or directory of a sentence-transformers model, which is downloaded if necessary. By
            default the texts are compared by character n-grams.
        text_prompt: The prefix that `text_model` expects before each text, such as `"query: "`.
        structure_only: Whether to ignore names, types and descriptions.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`, for training and for `text_model`. By default, a GPU if there is one.

    Returns:
        One row for each source that was considered, with the columns `queries` (`"known"` or `"isolated"`, by whether
        the query's entity has facts), `source`, `mrr`, `gain`, `error` (the standard error of the gain) and `verdict`.
        Its `attrs["notes"]` is a list of messages about the fit.
    """
    budget = TimeBudget(60 * validate_number("minutes", minutes, exclusive=True))
    options = FitOptions(text_model=text_model, text_prompt=text_prompt, structure_only=structure_only, device=device)
    with reserve_destination(Path(folder).expanduser()) as destination:
        dataset = read_fit_dataset(facts, ReadOptions(), nodes, reviewed)
        for note in dataset.get_reading_notes():
            warnings.warn(note, stacklevel=2)
        return fit_dataset(dataset, destination, budget, options)


def fit_dataset(
    dataset: Dataset,
    destination: ModelDestination,
    budget: TimeBudget,
    options: FitOptions,
    report_stage: StageCallback = lambda description: None,
    report_partial_fit: Callable[[pd.DataFrame], None] = lambda report: None,
) -> pd.DataFrame:
    """Run `fit` on a `dataset` that is already read, within a `budget` that is already running.

    After a signal, `report_partial_fit` receives the table of the sources so far, before the exception propagates.
    """
    _check_device(options)
    text_model = options.text_model or None
    if text_model and os.path.isdir(text_model):
        text_model = os.path.abspath(text_model)
    encoder = load_language_model(text_model, options.device, may_download=True) if text_model else None
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        pipeline = FitPipeline(dataset, budget, options, report_stage)
        try:
            pipeline.select_sources(text_model, encoder)
        except (KeyboardInterrupt, SystemExit) as interruption:
            with defer_signals():
                model = pipeline.build_model()
                directory = destination.save_partial_model(partial(save_model, model, model.options))
                note = f"Stopped early. The best model so far is in {directory}"
                if directory != destination.directory:
                    note += f", and {destination.directory} is unchanged"
                interruption.add_note(note)
                pipeline.notes.append(note)
                report_partial_fit(pipeline.build_report())
            raise
    with defer_signals():
        model = pipeline.build_model()
        destination.save_finished_model(partial(save_model, model, model.options))
    return pipeline.build_report()


def _check_device(options: FitOptions) -> None:
    if options.device is None:
        return
    try:
        validate_choice("its type", torch.device(options.device).type, ("cpu", "cuda"))
        torch.empty(0, device=options.device)
    except (TargiError, RuntimeError, AssertionError) as error:
        raise TargiError(f"cannot use {options.format_option('device')}: {str(error).splitlines()[0]}") from error


def _create_holdout(dataset: Dataset, rng: np.random.Generator) -> tuple[HoldoutSplit, str]:
    """Use the validation targets if there are enough, and otherwise hold out random facts.

    Returns:
        The split, whose graph includes the isolated entities, and a description of its targets for messages.
    """
    unscored = {"valid": dataset.unscored.get("valid", ())}
    without_test = Dataset(dataset.name, [], dataset.known, dataset.valid, NO_TRIPLES, unscored=unscored)
    without_test = without_test.with_isolated_entities()
    if 2 * len(without_test.valid) >= MIN_QUERY_COUNT:  # a target gives a query in each direction
        return HoldoutSplit(without_test.known, without_test.valid), "validation targets"
    return hold_out_random_facts(dataset.known.with_isolated_entities(), rng), "held-out facts"
