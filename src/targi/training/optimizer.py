"""Optimizers and learning-rate schedulers from their configs."""

import math
from collections.abc import Callable

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Timer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from targi.errors import TargiError, validate_choice, validate_number
from targi.training.config import ConfigSection
from targi.training.instantiation import instantiate_component, reject_unknown_arguments

LEARNING_RATE_METRIC = "train/learning_rate"
METHODS: dict[str, ConfigSection] = {  # the values of `optimizer.method`
    "adamw": {"_target_": "torch.optim.AdamW", "fused": True},
    "adam": {"_target_": "torch.optim.Adam", "fused": True},
    "adagrad": {"_target_": "torch.optim.Adagrad"},
    "sgd": {"_target_": "torch.optim.SGD"},
}
LIGHTNING_SCHEDULER_KEYS = "interval", "frequency", "monitor"

type OptimizerFactory = Callable[[list[torch.nn.Parameter]], Optimizer]
type SchedulerFactory = Callable[[Optimizer], LRScheduler]


def create_optimizer_factory(config: ConfigSection | OptimizerFactory) -> OptimizerFactory:
    """Validate an `optimizer` config, in which `_target_` takes precedence over `method`.

    Returns:
        A function from the parameters to the optimizer. If `config` is such a function, it is returned unchanged.
    """
    if not isinstance(config, dict):
        return config
    arguments = {name: value for name, value in config.items() if name not in ("_target_", "method", "bfloat16")}
    if config.get("_target_"):
        arguments["_target_"] = config["_target_"]
    else:
        arguments = METHODS[validate_choice("optimizer.method", config.get("method"), METHODS)] | arguments
    if "lr" in arguments:
        validate_number("optimizer.lr", arguments["lr"], exclusive=True)
    validate_number("optimizer.weight_decay", arguments.get("weight_decay", 0))
    reject_unknown_arguments("optimizer", arguments)
    factory: OptimizerFactory = instantiate_component("optimizer", arguments | {"_partial_": True})
    return factory


def validate_scheduler_config(config: ConfigSection | SchedulerFactory) -> None:
    """Raise `TargiError` for an invalid `scheduler` config, before there is an optimizer to build it with."""
    if isinstance(config, dict):
        if not config.get("_target_"):
            raise TargiError(f"the scheduler config needs a _target_, but is {config!r}")
        validate_choice("scheduler.interval", config.get("interval", "step"), ("step", "epoch"))
        reject_unknown_arguments("scheduler", _get_scheduler_arguments(config))


def create_scheduler(config: ConfigSection | SchedulerFactory, optimizer: Optimizer, trainer: Trainer) -> ConfigSection:
    """Build a scheduler. A `_target_` also receives `trainer` and `total_steps`, if it has such parameters.

    Returns:
        The `lr_scheduler` entry of `configure_optimizers`.
    """
    options: ConfigSection = {"interval": "step", "monitor": "valid/mrr", "name": LEARNING_RATE_METRIC}
    total_steps = trainer.estimated_stepping_batches
    if isinstance(config, dict):
        options |= {name: config[name] for name in LIGHTNING_SCHEDULER_KEYS if name in config}
        arguments = _get_scheduler_arguments(config)
        scheduler = instantiate_component(
            "scheduler", arguments, optimizer=optimizer, trainer=trainer, total_steps=total_steps
        )
    else:
        scheduler = config(optimizer)
    if isinstance(scheduler, ReduceLROnPlateau):
        if options["monitor"] == "valid/mrr" and scheduler.mode != "max":
            raise TargiError("ReduceLROnPlateau monitors valid/mrr, so it needs mode=max")
        # Lightning would apply an epoch interval after writing the checkpoint, and a resumed run would miss it.
        trainer.fit_loop.setup_data()
        validation_interval = trainer.val_check_batch or trainer.num_training_batches
        options |= {"interval": "step", "frequency": validation_interval * options.get("frequency", 1), "strict": False}
    return options | {"scheduler": scheduler}


def create_cosine_scheduler(optimizer: Optimizer, trainer: Trainer, total_steps: float) -> LambdaLR:
    """Decay the learning rate to zero over `total_steps`, or over the Trainer's `max_time` if that ends sooner."""
    timers = [callback for callback in trainer.callbacks if isinstance(callback, Timer)]  # type: ignore[attr-defined]

    def get_factor(step: int) -> float:
        angle = math.pi * step / max(1, total_steps)
        for timer in timers:
            if (remaining := timer.time_remaining()) is not None:
                elapsed_fraction = timer.time_elapsed() / (timer.time_elapsed() + max(remaining, 1e-9))
                angle = max(angle, math.pi * trainer.strategy.broadcast(elapsed_fraction))  # equal on all ranks
        return (1 + math.cos(min(angle, math.pi))) / 2

    return LambdaLR(optimizer, get_factor)


def supports_sparse_gradients(optimizer: Optimizer) -> bool:
    """Return whether `optimizer` can take an embedding's gradient without making it dense."""
    return isinstance(optimizer, torch.optim.Adagrad) and not optimizer.defaults["weight_decay"]


def _get_scheduler_arguments(config: ConfigSection) -> ConfigSection:
    return {name: value for name, value in config.items() if name not in LIGHTNING_SCHEDULER_KEYS}
