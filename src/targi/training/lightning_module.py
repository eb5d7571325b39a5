"""The LightningModule: one training step and one evaluation for every model, sampler and loss."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities import GradClipAlgorithmType
from torch import Tensor
from torch.optim import Optimizer

from targi.data.dataset import Dataset
from targi.errors import TargiError, validate_choice, validate_integer
from targi.evaluation.metrics import METRIC_NAMES, flatten_metrics, reject_memorised_targets
from targi.evaluation.results import SplitMetrics
from targi.graph.graph import Graph
from targi.models.base import Model
from targi.models.losses import Loss
from targi.models.protocols import FittedToGraph, ModelLabels, SupportsSparseScoring
from targi.sampling.base import Sampler, Step
from targi.sampling.state import relocate_tensors
from targi.serialization.migrations import CHECKPOINT_VERSION
from targi.training.batches import EvaluationBatch, TrainingBatch
from targi.training.callbacks import ARNSCallback, get_curriculum
from targi.training.checkpoints import Checkpoint
from targi.training.config import DEFAULTS, ConfigSection, resolve_config
from targi.training.cuda_graph import CudaGraphCache
from targi.training.datamodule import LinkPredictionDataModule
from targi.training.evaluator import Evaluator
from targi.training.instantiation import instantiate_component, resolve_component, to_hyperparameter
from targi.training.model_checks import fit_model_labels, reject_index_bound_weights
from targi.training.negatives import NegativeLayout
from targi.training.openmp import throttle_openmp_spinning
from targi.training.optimizer import (
    OptimizerFactory,
    SchedulerFactory,
    create_optimizer_factory,
    create_scheduler,
    supports_sparse_gradients,
    validate_scheduler_config,
)

DIAGNOSTICS_INTERVAL = 10  # batches; each diagnostic is still a mean over thousands of negatives
MAX_HEAP_BLOCK_BYTES = 31 << 20  # glibc's limit is 32 MiB
PROGRESS_BAR_METRICS = "loss", "valid/mrr"
SUPPORTED_PRECISIONS = "32-true", "bf16-mixed", "16-mixed"

type Config = Mapping[str, object] | DictConfig


class LossOutput(NamedTuple):
    """The result of `LinkPredictionModule.compute_loss`."""

    loss: Tensor  # scalar
    diagnostics: dict[str, Tensor]  # by metric name: [2] the numerator and the denominator of a fraction


class LinkPredictionModule(LightningModule):
    """Trains and evaluates a model with a loss and a negative sampler.

    Each of the first five arguments is the name of an option of its config group, a config, an object, or `None` for
    the group's default. Names and configs are saved as hyperparameters. An object must be passed again to
    `load_from_checkpoint`.

    Args:
        model: By default, TARGI.
        loss: By default, the margin ranking loss. Its parameters are trained too.
        sampler: By default, ARNS's mixture, which needs `ARNSCallback`. A loss over all entities takes no sampler.
        optimizer: By default, AdamW. An object is a function from the parameters to an optimizer.
        scheduler: By default, cosine decay. An object is a function from the optimizer to a scheduler.
        negatives: The negatives for each query, or for each batch if `share_negatives`.
        share_negatives: Score every query of a batch against the same negatives.
        mask_known_facts: Exclude all known answers from a query's negatives. Otherwise only its positive is excluded.
        bfloat16: In training, let float32 matrix products round their inputs, where the hardware is faster so.
        use_cuda_graphs: On a GPU, replay each step's forward and backward passes as a CUDA graph where possible.
        top_k: The answers that `predict_step` returns for each query.

    Attributes:
        evaluation_results: The latest metrics of `"valid"` and `"test"`, in the format of `results.json`.
    """

    def __init__(
        self,
        model: str | Config | Model | None = None,
        loss: str | Config | Loss | None = None,
        sampler: str | Config | Sampler | None = None,
        optimizer: str | Config | OptimizerFactory | None = None,
        scheduler: str | Config | SchedulerFactory | None = None,
        *,
        negatives: int = DEFAULTS["negatives"],
        share_negatives: bool = DEFAULTS["share_negatives"],
        mask_known_facts: bool = DEFAULTS["mask_known_facts"],
        bfloat16: bool = DEFAULTS["optimizer"]["bfloat16"],
        use_cuda_graphs: bool = DEFAULTS["use_cuda_graphs"],
        top_k: int = 10,
    ) -> None:
        super().__init__()
        arguments = {"model": model, "loss": loss, "optimizer": optimizer, "scheduler": scheduler}
        components = {group: resolve_component(group, argument) for group, argument in arguments.items()}
        self.model: Model = instantiate_component("model", components["model"])
        self.loss: Loss = instantiate_component("loss", components["loss"])
        if sampler is not None and not self.loss.sampled:
            raise TargiError(
                f"{type(self.loss).__name__} is computed over all entities and never calls the sampler; "
                "omit sampler=, or pass loss='sampled_softmax'"
            )
        components["sampler"] = resolve_component("sampler", sampler) if self.loss.sampled else None
        self.sampler: Sampler | None = instantiate_component("sampler", components["sampler"])
        self.negatives = NegativeLayout(negatives, share_negatives, mask_known_facts)
        self.matmul_precision = "medium" if bfloat16 else "highest"
        self.use_cuda_graphs = use_cuda_graphs
        self.cuda_graphs: CudaGraphCache | None = None  # during training on a GPU
        self._openmp_throttle: object = None
        self.top_k = validate_integer("top_k", top_k)
        self.evaluation_results: dict[str, SplitMetrics] = {}
        self.total_batches = 1  # of the run, once training has started
        self._optimizer_factory = create_optimizer_factory(components["optimizer"])
        self._scheduler_config: ConfigSection | SchedulerFactory = components["scheduler"]
        validate_scheduler_config(self._scheduler_config)
        self._adapted_dataset: Dataset | None = None
        self._evaluator: Evaluator | None = None
        self._loss_sum: Tensor | float = 0.0
        self._loss_count = 0
        self._diagnostic_sums: dict[str, Tensor] = {}
        self.save_hyperparameters(
            {group: to_hyperparameter(component) for group, component in components.items()}
            | {"negatives": negatives, "share_negatives": share_negatives, "mask_known_facts": mask_known_facts}
            | {"bfloat16": bfloat16, "use_cuda_graphs": use_cuda_graphs, "top_k": top_k}
        )

    @classmethod
    def from_config(cls, config: Config, **overrides: object) -> Self:
        """Build it from a run's whole config, whose `seed` seeds the initial weights.

        Args:
            config: The result of `compose_config` or `hydra.compose`, or a run's `config.yaml`.
            **overrides: Replacements for constructor arguments.
        """
        resolved: ConfigSection = dict(resolve_config(config))
        names = "model", "loss", "sampler", "optimizer", "negatives", "share_negatives", "mask_known_facts"
        arguments = {name: resolved[name] for name in names}
        arguments["use_cuda_graphs"] = resolved["use_cuda_graphs"]
        arguments["scheduler"] = resolved["scheduler"] or "constant"
        arguments["bfloat16"] = resolved["optimizer"]["bfloat16"]
        loss = instantiate_component("loss", resolve_component("loss", overrides.get("loss", resolved["loss"])))
        if not loss.sampled:
            arguments["sampler"] = None
        torch.manual_seed(validate_integer("seed", resolved["seed"], 0) % 2**63)
        arguments |= overrides
        return cls(**arguments)

    # Data

    @property
    def scores_sparsely(self) -> bool:
        return isinstance(self.model, SupportsSparseScoring)

    def prepare_model_inputs(self, graph: Graph) -> object:
        return self.model.prepare(graph)

    def prepare_sampler_tables(self, graph: Graph) -> object:
        return None if self.sampler is None else self.sampler.prepare(graph, self.device)

    def transfer_batch_to_device[Batch](self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """The loaders build each batch on the device."""
        return batch

    def adapt_to_data(self, datamodule: LinkPredictionDataModule, will_train: bool = True) -> None:
        """Check that the model applies to the dataset, and give a `Fitted` model weights for its labels.

        `Trainer.fit` calls this. It is idempotent, so calling it earlier only raises its errors earlier.
        """
        if datamodule.dataset is self._adapted_dataset:
            return
        if isinstance(self.model, FittedToGraph):
            datamodule.dataset = fit_model_labels(self.model, datamodule.dataset, will_train)
        elif will_train:
            reject_index_bound_weights(self.model, datamodule.dataset, datamodule.resplits.max_facts)
        if will_train:
            self._adapted_dataset = datamodule.dataset

    def setup(self, stage: str) -> None:
        trainer: Any = self.trainer
        validate_trainer(trainer)
        if stage != TrainerFn.FITTING:
            return
        has_arns_callback = any(isinstance(callback, ARNSCallback) for callback in trainer.callbacks)
        if get_curriculum(self) is not None and not has_arns_callback:
            raise TargiError(
                "the ARNS sampler needs ARNSCallback to update its mix; pass callbacks=[ARNSCallback()] to the "
                "Trainer, or choose a fixed sampler, as in LinkPredictionModule(sampler='uniform')"
            )
        if trainer.datamodule is not None:
            self.adapt_to_data(trainer.datamodule)

    # Training

    def compute_loss(self, batch: TrainingBatch, with_diagnostics: bool = False) -> LossOutput:
        """Compute the loss from the batch, the weights, the sampler's mix and torch's default generator.

        It does not log, seed or read a value from the device.

        Args:
            batch: Its `queries` are `[3, Q]`.
            with_diagnostics: Also count, for each source of negatives, those that violate the margin and those
                that are validation facts.
        """
        split = batch.split
        heads, relations, tails = batch.queries
        encoded = self.model.encode(split.model_inputs)
        if self.sampler is None:
            positive, negative, penalty = self.model.compute_training_scores(encoded, heads, relations, tails, None)
            mask = self.negatives.get_mask(split.known_facts, heads, relations, tails, None)
            return LossOutput(self.loss(positive.float(), negative.float(), mask) + penalty, {})

        step = Step(
            heads=self.negatives.assign_slots(heads),
            relations=self.negatives.assign_slots(relations),
            tails=self.negatives.assign_slots(tails),
            number=batch.batch_index,
            total=self.total_batches,
            score=partial(self._score_candidates, encoded),
            known=split.known_facts,
        )
        samples = self.sampler.sample(split.sampler_tables, step)
        candidates = self.negatives.group_by_query(samples)
        positive, negative, penalty = self.model.compute_training_scores(encoded, heads, relations, tails, candidates)
        positive = positive.float()
        negative = negative.float()
        mask = self.negatives.get_mask(split.known_facts, heads, relations, tails, candidates)
        weights = self.sampler.weigh(negative.detach(), mask)
        diagnostics: dict[str, Tensor] = {}
        if with_diagnostics:
            is_violating = negative.detach() > positive.detach() - getattr(self.loss, "margin", 0.0)
            diagnostics |= _count_by_source(self.sampler, "violating", is_violating, mask)
            if split.validation_facts:
                is_validation_fact = split.validation_facts.among(heads, relations, candidates)
                diagnostics |= _count_by_source(self.sampler, "false_negatives", is_validation_fact, mask)
        if self.loss.corrected:  # a shared negative keeps its probability under the query that it was drawn for
            probability = self.sampler.probability(split.sampler_tables, step.heads, step.relations, samples)
            negative = negative - self.negatives.group_by_query((self.negatives.count * probability).log())
        if weights is None:
            return LossOutput(self.loss(positive, negative, mask) + penalty, diagnostics)
        return LossOutput(self.loss.weighted(positive, negative, weights.detach() * mask) + penalty, diagnostics)

    def training_step(self, batch: TrainingBatch, batch_idx: int) -> Tensor:
        # Each step continues its batch's random stream, so a checkpoint needs no generator state.
        _get_default_generator(batch.queries.device).set_state(batch.generator.get_state())
        with _use_matmul_precision(self.matmul_precision):
            with_diagnostics = batch_idx % DIAGNOSTICS_INTERVAL == 0
            loss, diagnostics = self._replay_loss(batch, with_diagnostics) or self.compute_loss(batch, with_diagnostics)
        self._loss_sum = loss.detach() + self._loss_sum
        self._loss_count += 1
        for name, counts in diagnostics.items():
            self._diagnostic_sums[name] = counts + self._diagnostic_sums.get(name, 0)
        if self._is_logging_step():
            self.log("train/loss", loss, batch_size=batch.queries.shape[1])
        return loss

    def _replay_loss(self, batch: TrainingBatch, with_diagnostics: bool) -> tuple[Tensor, dict[str, Tensor]] | None:
        """Return the result of `compute_loss` from a CUDA graph, if there is one for this batch's shapes."""
        if self.cuda_graphs is None:
            return None
        components = [self.model, self.loss, self.negatives, *([self.sampler] if self.sampler else [])]
        # Capturable components read none of these fields, which differ between batches of the same shapes.
        unread_fields: dict[str, Any] = dict.fromkeys(("split_index", "batch_index", "generator"))
        batch = batch._replace(split=batch.split._replace(queries=batch.queries), **unread_fields)
        return self.cuda_graphs.try_replay(components, batch, with_diagnostics)

    def backward(self, loss: Tensor, *args: object, **kwargs: object) -> None:
        with _use_matmul_precision(self.matmul_precision):
            super().backward(loss, *args, **kwargs)

    def configure_optimizers(self) -> Any:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if not parameters:
            raise TargiError(f"{type(self.model).__name__} has no weights to train; call Trainer.test without fit")
        optimizer = self._optimizer_factory(parameters)
        scheduler = create_scheduler(self._scheduler_config, optimizer, self.trainer)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip the gradients, and log their norm before clipping.

        Lightning's own implementation rejects a fused optimizer under mixed precision, and sparse gradients.
        """
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        if gradient_clip_val or not supports_sparse_gradients(optimizer):
            for parameter in parameters:
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.to_dense()
        if (scaler := self.trainer.scaler) is not None and getattr(optimizer, "_step_supports_amp_scaling", False):
            scaler.unscale_(optimizer)  # Lightning has done so for any other optimizer
        if self._is_logging_step():
            self.log("train/gradient_norm", _compute_gradient_norm(parameters), batch_size=1)
        if gradient_clip_val and gradient_clip_algorithm == GradClipAlgorithmType.VALUE:
            torch.nn.utils.clip_grad_value_(parameters, gradient_clip_val)
        elif gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(parameters, gradient_clip_val)

    def on_fit_start(self) -> None:
        # After freeing one large block, glibc keeps a step's tensors on its heap and stops faulting in new pages.
        np.empty(MAX_HEAP_BLOCK_BYTES, np.uint8)
        if not self.model.training:  # as `load_model` returns it
            self.model.train()

    def on_train_start(self) -> None:
        trainer = self.trainer
        batches_per_epoch = trainer.num_training_batches
        steps_per_epoch = math.ceil(batches_per_epoch / trainer.accumulate_grad_batches)
        total_batches = trainer.estimated_stepping_batches * batches_per_epoch / steps_per_epoch
        self.total_batches = math.ceil(min(total_batches, 2**62))
        self._reset_training_means()
        if self.device.type == "cpu":
            self._openmp_throttle = throttle_openmp_spinning()
        elif self.use_cuda_graphs and type(self).compute_loss is LinkPredictionModule.compute_loss:
            self.cuda_graphs = CudaGraphCache(self.compute_loss, self)

    def on_train_end(self) -> None:
        self.cuda_graphs = None
        self._openmp_throttle = None

    def __getstate__(self) -> dict[str, object]:
        """Omit the resources of a running fit, which cannot be copied or pickled."""
        return super().__getstate__() | {"cuda_graphs": None, "_openmp_throttle": None}

    def on_train_epoch_end(self) -> None:
        self._log_training_means()

    # Evaluation

    def validation_step(self, batch: EvaluationBatch, batch_idx: int) -> None:
        self._get_evaluator("valid", batch, batch_idx).update(batch)

    def on_validation_epoch_end(self) -> None:
        metrics = self._log_evaluation("valid")
        if self.trainer.sanity_checking:
            return
        self._log_training_means()
        if self.sampler is not None and self.trainer.state.fn == TrainerFn.FITTING:
            sampler_metrics = self.sampler.after_validation(
                self.global_step, {name: metrics[name] for name in METRIC_NAMES}
            )
            self._log_values(sampler_metrics or {}, is_reduced=False)

    def test_step(self, batch: EvaluationBatch, batch_idx: int) -> None:
        self._get_evaluator("test", batch, batch_idx).update(batch)

    def on_test_epoch_end(self) -> None:
        self._log_evaluation("test")

    def predict_step(self, batch: EvaluationBatch, batch_idx: int) -> pd.DataFrame:
        """Return each query's `top_k` answers that are not known facts.

        Returns:
            The columns `query` (counted from 1), `rank`, `head`, `relation`, `tail` and `score`.
        """
        return self._get_evaluator("predict", batch, batch_idx).predict(batch, self.top_k)

    def on_predict_end(self) -> None:
        self._evaluator = None

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint["format_version"] = CHECKPOINT_VERSION
        if isinstance(self.model, FittedToGraph):
            checkpoint["labels"] = self.model.labels._asdict()
        if self.sampler is not None:  # each rank's sampler has its own state
            state = relocate_tensors(self.sampler.state_dict(), source=str(self.device), target=None)
            checkpoint["samplers"] = [state] * self.trainer.world_size
            if self.trainer.world_size > 1:
                torch.distributed.all_gather_object(checkpoint["samplers"], state)

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        if isinstance(self.model, FittedToGraph) and "labels" in checkpoint:
            self.model.set_labels(ModelLabels(**checkpoint["labels"]))
        if self.sampler is not None and (states := checkpoint.get("samplers")):
            state = states[self.global_rank % len(states)]
            self.sampler.load_state_dict(relocate_tensors(state, source=None, target=str(self.device)))

    @torch.no_grad()
    def _score_candidates(self, encoded: object, heads: Tensor, relations: Tensor, candidates: Tensor) -> Tensor:
        return self.model.score(encoded, heads, relations, candidates).float()

    def _get_evaluator(self, split_name: str, batch: EvaluationBatch, batch_index: int) -> Evaluator:
        if batch_index == 0 or self._evaluator is None:
            if isinstance(self.model, FittedToGraph) and self.trainer.state.fn in (
                TrainerFn.VALIDATING,
                TrainerFn.TESTING,
            ):
                reject_memorised_targets(self.model, batch.split.dataset, (split_name,))
            self._evaluator = Evaluator(self.model, batch.split, split_name, self.trainer.is_global_zero)
        return self._evaluator

    def _log_evaluation(self, split_name: str) -> SplitMetrics:
        evaluator = self._evaluator
        assert evaluator is not None
        self._evaluator = None
        metrics = evaluator.metrics.compute()
        self.evaluation_results[split_name] = metrics
        values = flatten_metrics(metrics, split_name)
        if split_name == "valid":
            values |= {"valid/estimated": evaluator.is_estimated} | self.model.diagnostics()
        self._log_values(values, is_reduced=True)
        return metrics

    def _log_training_means(self) -> None:
        """Log the means over the batches since the last call. The diagnostics are those of this rank."""
        if not self._loss_count:
            return
        mean_loss = float(self.trainer.strategy.reduce(self._loss_sum / self._loss_count))
        if not math.isfinite(mean_loss):
            raise TargiError("the loss is NaN or infinite; try a lower optimizer.lr")
        fractions = {name: (count / total).item() for name, (count, total) in self._diagnostic_sums.items() if total}
        self._reset_training_means()
        self._log_values({"loss": mean_loss}, is_reduced=True)
        self._log_values(fractions, is_reduced=False)

    def _reset_training_means(self) -> None:
        self._loss_sum = 0.0
        self._loss_count = 0
        self._diagnostic_sums.clear()

    def _log_values(self, values: Mapping[str, float], is_reduced: bool) -> None:
        """Log at the end of an epoch, in float64: Lightning would round a Python float to float32.

        Args:
            values: The metrics, by name.
            is_reduced: Whether every rank has the same names and values, so that their maximum is that value.
        """
        for name, value in values.items():
            tensor = torch.as_tensor(value, dtype=torch.float64, device=self.device)
            is_displayed = name in PROGRESS_BAR_METRICS
            self.log(name, tensor, prog_bar=is_displayed, reduce_fx="max", sync_dist=is_reduced, batch_size=1)

    def _is_logging_step(self) -> bool:
        """`self.log` is too slow to call at every step, so it is called only when the loggers will write."""
        interval: int = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return interval > 0 and (self.global_step + 1) % interval == 0


def validate_trainer(trainer: Trainer) -> None:
    """Raise `TargiError` for a device or a precision that the module does not support."""
    if trainer.strategy.root_device.type == "mps":
        raise TargiError("ranking needs float64, which the MPS device lacks; set the accelerator to 'cpu'")
    validate_choice("trainer.precision", trainer.precision, SUPPORTED_PRECISIONS)


def _count_by_source(sampler: Sampler, prefix: str, is_counted: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """For each source of negatives, count `is_counted [Q, K]` within `mask [Q, K]`, and count `mask`."""
    counts = torch.stack([(is_counted & mask).T.flatten(), mask.T.flatten()])
    return {
        f"{prefix}/{name}": counts[:, slots].sum(1) for name, slots in sampler.get_source_slices(mask.numel()).items()
    }


def _compute_gradient_norm(parameters: list[Tensor]) -> Tensor:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    return torch.nn.utils.get_total_norm(
        [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients]
    )


def _get_default_generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def _use_matmul_precision(precision: str) -> Iterator[None]:
    previous_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(previous_precision)
