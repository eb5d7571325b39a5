"""The ARNS controller, and the progress bar of `targi train`."""

from dataclasses import replace
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import RichProgressBar
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities.types import STEP_OUTPUT
from rich.progress import ProgressColumn

from targi.errors import TargiError
from targi.sampling.curriculum import Curriculum, CurriculumState
from targi.sampling.mixture import MixtureSampler
from targi.training.config import get_field_names, reject_unknown_keys

PROGRESS_INTERVAL = 10  # batches between updates of the progress bar

type ProgressMetrics = dict[str, int | str | float | dict[str, float]]


def get_curriculum(module: LightningModule) -> Curriculum | None:
    """Return the curriculum of the module's sampler, which has one only if it needs `ARNSCallback`."""
    sampler = getattr(module, "sampler", None)
    return sampler.curriculum if isinstance(sampler, MixtureSampler) else None


def _get_mixture(module: LightningModule) -> MixtureSampler:
    """Return the sampler of a module that has a curriculum."""
    return cast(MixtureSampler, module.sampler)


class ARNSCallback(Callback):
    """After each validation, updates the mix of negative samplers from the validation MRR (ARNS, equations 7 and 8).

    It logs `mix/beta` and each sampler's fraction as `mix/NAME`, and its state is part of a checkpoint. If validation
    is disabled, it follows the schedule after each epoch without feedback.

    Args:
        monitor: The logged metric that gives the feedback. Higher must be better.
        **curriculum_options: Replacements for fields of the sampler's curriculum, such as `ramp_steps=200`.

    Attributes:
        stage: The current mix, beta and monitored value. It is `None` before the first update.
    """

    def __init__(self, monitor: str = "valid/mrr", **curriculum_options: Any) -> None:
        reject_unknown_keys(curriculum_options, get_field_names(Curriculum))
        self.monitor = monitor
        self.curriculum_options = curriculum_options
        self.stage: CurriculumState | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != TrainerFn.FITTING:
            return
        curriculum = get_curriculum(pl_module)
        if curriculum is None:
            raise TargiError(
                "ARNSCallback needs a mixture sampler with a curriculum; use sampler='arns', or remove the callback"
            )
        self._curriculum = replace(curriculum, **self.curriculum_options)
        _get_mixture(pl_module).validate_names(self._curriculum.ceilings)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:  # a callback that is reused for a new run starts afresh
            self.stage = None
        elif self.stage is not None:
            _get_mixture(pl_module).set_fractions(self.stage.shares)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        metrics = trainer.callback_metrics
        if self.monitor not in metrics:
            raise TargiError(f"ARNSCallback monitors {self.monitor!r}, but only these are logged: {', '.join(metrics)}")
        self._update_mix(trainer, _get_mixture(pl_module), metrics[self.monitor].item())

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self._update_mix(trainer, _get_mixture(pl_module), None)

    def state_dict(self) -> dict[str, object]:
        return {} if self.stage is None else self.stage._asdict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stage = CurriculumState(**state_dict)

    def _update_mix(self, trainer: Trainer, sampler: MixtureSampler, mrr: float | None) -> None:
        previous_stage = CurriculumState(sampler.shares, mrr=None if self.stage is None else self.stage.mrr)
        self.stage = self._curriculum.advance_state(previous_stage, trainer.global_step, mrr)
        sampler.set_fractions(self.stage.shares)
        # Lightning does not allow `self.log` in `on_validation_end`, the first hook that sees the epoch's metrics.
        values = {"mix/beta": self.stage.beta} | sampler.get_mix_metrics()
        for logger in trainer.loggers:
            logger.log_metrics(values, step=trainer.global_step - 1)  # Lightning's index of the step just taken
        for name, value in values.items():
            trainer.callback_metrics[name] = torch.tensor(value, dtype=torch.float64)


class TrainingProgressBar(RichProgressBar):
    """Lightning's progress bar with the ARNS mix, updated less often, as an update takes a tenth of a GPU step."""

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> ProgressMetrics:
        metrics: ProgressMetrics = dict(trainer.progress_bar_metrics)
        if "valid/mrr" in metrics and trainer.callback_metrics.get("valid/estimated"):
            metrics["estimated valid/mrr"] = metrics.pop("valid/mrr")
        if get_curriculum(pl_module) is not None:
            metrics["mix"] = "/".join(f"{100 * fraction:.0f}" for fraction in _get_mixture(pl_module).shares.values())
        return metrics

    def configure_columns(self, trainer: Trainer) -> list[ProgressColumn]:
        description, bar, _, elapsed_time, _ = super().configure_columns(trainer)
        bar.bar_width = 8  # with these three columns, the metrics fit on a line of 80
        return [description, bar, elapsed_time]

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: STEP_OUTPUT, batch: object, batch_idx: int
    ) -> None:
        if batch_idx % PROGRESS_INTERVAL == 0 or trainer.is_last_batch:
            super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)
