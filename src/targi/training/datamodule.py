"""The LightningDataModule."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from omegaconf import DictConfig
from pytorch_lightning import LightningDataModule
from scipy import sparse

from targi.data.catalogue import load_catalogue
from targi.data.dataset import Dataset
from targi.data.sources import make_source_absolute, reject_passwords
from targi.errors import TargiError, validate_integer
from targi.evaluation.estimate import RankEstimator
from targi.graph.graph import Graph
from targi.graph.statistics.lwd import TypeScores, compute_type_scores
from targi.graph.statistics.topology import build_relation_graphs
from targi.training.batches import EvaluationSplit, GraphPreprocessor
from targi.training.config import (
    DEFAULTS,
    ConfigSection,
    ResplitsConfig,
    ValidationConfig,
    compose_config,
    create_benchmark_config,
    reject_unknown_keys,
    resolve_config,
)
from targi.training.instantiation import instantiate_component, resolve_component, to_hyperparameter
from targi.training.loaders import EvaluationLoader, TrainingLoader

MIN_STEPS_PER_EPOCH = 100  # if an epoch is one pass over the facts; a pass over a small graph is too short to learn

type LabelQuery = tuple[str | None, str, str | None]


class StructurePreprocessor:
    """The `GraphPreprocessor` of a loader that has no module: TARGI's relation graphs, and the L-WD scores."""

    device = torch.device("cpu")
    scores_sparsely = False

    def prepare_model_inputs(self, graph: Graph) -> Mapping[str, sparse.csr_array]:
        return build_relation_graphs(graph)

    def prepare_sampler_tables(self, graph: Graph) -> TypeScores:
        return compute_type_scores(graph)


class LinkPredictionDataModule(LightningDataModule):
    """Loads a dataset, splits its training graphs, and builds the relation graphs and L-WD scores of each split.

    It holds no model. Each loader builds those structures in the form that its `module` argument needs, which is by
    default the module of the attached Trainer. With neither, they are SciPy matrices.

    Args:
        dataset: A benchmark's name, `"synthetic"`, a benchmark directory, a path or URL that `load_graph` accepts, a
            `Dataset`, or a `_target_` config that builds one. Checkpoints store a URL, so it cannot have a password.
        steps_per_epoch: The training batches in an epoch. `None` is one pass over the facts.
        resplits: Overrides of the config's `resplits` section.
        validation: Overrides of the config's `validation` section.
        seed: Seeds the splits and each training step. By default it is the seed of `seed_everything`, or else 0.
        evaluation_batch_size: The queries in a validation, test or prediction batch.
        predict_queries: The queries for `Trainer.predict`, as `(head, relation, None)` or `(None, relation, tail)`.
            By default they are both queries of each test target.
    """

    def __init__(
        self,
        dataset: str | os.PathLike[str] | Dataset | Mapping[str, object] = "synthetic",
        *,
        steps_per_epoch: int | None = DEFAULTS["steps_per_epoch"],
        resplits: Mapping[str, object] | None = None,
        validation: Mapping[str, object] | None = None,
        seed: int | None = None,
        evaluation_batch_size: int = 8192,
        predict_queries: Sequence[LabelQuery] | None = None,
    ) -> None:
        super().__init__()
        self._dataset_source = _resolve_dataset(dataset)
        reject_passwords(self._dataset_source)
        self._steps_per_epoch = (
            None if steps_per_epoch is None else validate_integer("steps_per_epoch", steps_per_epoch)
        )
        resplits = _merge_with_defaults("resplits", resplits)
        validation = _merge_with_defaults("validation", validation)
        split_function = resolve_component("resplits", resplits["hide"])
        self.resplits = ResplitsConfig(**resplits | {"hide": instantiate_component("resplits.hide", split_function)})
        self.validation = ValidationConfig(**validation)
        self.seed = validate_integer("seed", int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed, 0)
        self.evaluation_batch_size = validate_integer("evaluation_batch_size", evaluation_batch_size)
        self.predict_queries = predict_queries
        self.save_hyperparameters(
            {
                "dataset": to_hyperparameter(self._dataset_source),
                "steps_per_epoch": steps_per_epoch,
                "resplits": resplits | {"hide": to_hyperparameter(split_function)},
                "validation": validation,
                "seed": self.seed,
                "evaluation_batch_size": evaluation_batch_size,
            }
        )

    @classmethod
    def from_config(cls, config: Mapping[str, object] | DictConfig, **overrides: object) -> Self:
        """Build it from a run's whole config. `overrides` replace constructor arguments."""
        resolved: ConfigSection = dict(resolve_config(config))
        names = "dataset", "steps_per_epoch", "resplits", "validation", "seed"
        arguments: ConfigSection = {name: resolved[name] for name in names} | overrides
        return cls(**arguments)

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset, which is read, and downloaded if necessary, on first use."""
        dataset: Dataset = instantiate_component("dataset", self._dataset_source)
        return dataset

    @property
    def steps_per_epoch(self) -> int:
        if self._steps_per_epoch is not None:
            return self._steps_per_epoch
        query_count = 2 * sum(len(graph.facts) for graph in self.dataset.train)
        return max(MIN_STEPS_PER_EPOCH, query_count // self.resplits.max_queries)

    def setup(self, stage: str) -> None:
        _ = self.dataset  # a download takes a file lock, so every rank can do this

    def train_dataloader(self, module: GraphPreprocessor | None = None) -> TrainingLoader:
        """Return a sized iterable of `TrainingBatch`."""
        trainer = self.trainer
        return TrainingLoader(
            self.dataset,
            self._get_preprocessor(module),
            self.resplits,
            self.steps_per_epoch,
            self.seed,
            rank=trainer.global_rank if trainer else 0,
            # The Trainer's count of batches, unlike its count of optimizer steps, advances during accumulation.
            get_batch_index=(lambda: trainer.fit_loop.total_batch_idx + 1) if trainer and module is None else None,
        )

    def val_dataloader(self, module: GraphPreprocessor | None = None) -> EvaluationLoader:
        """Return both queries of each validation target, or a sample of `validation.max_queries` of them."""
        dataset = self.dataset
        preprocessor = self._get_preprocessor(module)
        queries = np.random.default_rng(0).permutation(dataset.known.both_ways(dataset.valid))
        split = _build_evaluation_split(dataset, preprocessor)
        if dataset.known.num_entities > self.validation.exact_up_to and not preprocessor.scores_sparsely:
            estimator = RankEstimator(
                dataset.known, split.filter_graph, self.validation.candidates, preprocessor.device
            )
            split = split._replace(rank_estimator=estimator, is_estimated=True)
        if len(queries) > self.validation.max_queries:
            split = split._replace(is_estimated=True)
        return self._build_loader(split, queries[: self.validation.max_queries])

    def test_dataloader(self, module: GraphPreprocessor | None = None) -> EvaluationLoader:
        """Return both queries of every test target."""
        if not self.dataset.has_targets("test"):
            raise TargiError(f"{self.dataset.name} has no test targets; `targi split` creates a test split")
        dataset = self.dataset.restore_held_out_facts()
        split = _build_evaluation_split(dataset, self._get_preprocessor(module))
        return self._build_loader(split, dataset.known.both_ways(dataset.test))

    def predict_dataloader(self, module: GraphPreprocessor | None = None) -> EvaluationLoader:
        """Return `predict_queries`, or else both queries of every test target."""
        dataset = self.dataset
        graph = dataset.known.with_added_facts(dataset.valid) if dataset.is_valid_held_out else dataset.known
        if self.predict_queries is not None:
            queries = np.array([_encode_query(graph, query) for query in self.predict_queries], np.int64).reshape(-1, 2)
        elif len(dataset.test):
            queries = graph.both_ways(dataset.test)[:, :2]
        else:
            raise TargiError(f"{dataset.name} has no test targets to predict; pass predict_queries")
        split = _build_evaluation_split(replace(dataset, known=graph), self._get_preprocessor(module))
        return self._build_loader(split, queries)

    def _get_preprocessor(self, module: GraphPreprocessor | None) -> GraphPreprocessor:
        if module is not None:
            return module
        return cast(GraphPreprocessor, self.trainer.lightning_module) if self.trainer else StructurePreprocessor()

    def _build_loader(self, split: EvaluationSplit, queries: np.ndarray) -> EvaluationLoader:
        rank = self.trainer.global_rank if self.trainer else 0
        world_size = self.trainer.world_size if self.trainer else 1
        return EvaluationLoader(split, queries, self.evaluation_batch_size, rank, world_size)


def _resolve_dataset(dataset: str | os.PathLike[str] | Dataset | Mapping[str, object]) -> ConfigSection | Dataset:
    """A path that exists takes precedence over a dataset of the same name."""
    if not isinstance(dataset, str | os.PathLike):
        return cast("ConfigSection | Dataset", resolve_component("dataset", dataset))
    path = Path(dataset)
    if dataset in load_catalogue() and not path.exists():
        return create_benchmark_config(str(dataset))
    if dataset in ("synthetic", "several") and not path.exists():
        return cast("ConfigSection | Dataset", resolve_component("dataset", dataset))
    return compose_config(["dataset=folder", "dataset.path=null"])["dataset"] | {
        "path": make_source_absolute(os.fspath(dataset))
    }


def _merge_with_defaults(section: str, overrides: Mapping[str, object] | None) -> ConfigSection:
    reject_unknown_keys(overrides or {}, list(DEFAULTS[section]), section)
    return {**DEFAULTS[section], **(overrides or {})}


def _build_evaluation_split(dataset: Dataset, preprocessor: GraphPreprocessor) -> EvaluationSplit:
    model_inputs = preprocessor.prepare_model_inputs(dataset.known)
    return EvaluationSplit(dataset, model_inputs, dataset.build_filter_graph(), rank_estimator=None, is_estimated=False)


def _encode_query(graph: Graph, query: LabelQuery) -> tuple[int, int]:
    """Return the index of the given entity and of the directed relation."""
    match query:
        case (str(head), str(relation), None):
            directed_relation = graph.relation_names.find_index(relation)
            return graph.find_entity(head, [directed_relation]), directed_relation
        case (None, str(relation), str(tail)):
            directed_relation = graph.invert_relations(graph.relation_names.find_index(relation))
            return graph.find_entity(tail, [directed_relation]), directed_relation
    raise TargiError(f"a query must be (head, relation, None) or (None, relation, tail), not {query!r}")
