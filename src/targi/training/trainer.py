"""The Trainer, its callbacks and its loggers, built from a run's config."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, LearningRateMonitor, ProgressBar
from pytorch_lightning.loggers import Logger

from targi.errors import TargiError
from targi.training import cluster
from targi.training.callbacks import ARNSCallback, get_curriculum
from targi.training.checkpoints import AtomicCheckpointIO
from targi.training.config import ConfigSection, ResolvedConfig
from targi.training.instantiation import instantiate_component, locate_target
from targi.training.lightning_module import LinkPredictionModule, validate_trainer

LIGHTNING_PACKAGES = "pytorch_lightning", "lightning_fabric"
TRAINER_DEFAULTS = {"num_sanity_val_steps": 0, "enable_model_summary": False}


@contextmanager
def silence_lightning() -> Iterator[None]:
    """Suppress Lightning's tips and warnings within the block, and then restore the caller's settings."""
    levels = {name: logging.getLogger(name).level for name in LIGHTNING_PACKAGES}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="|".join(LIGHTNING_PACKAGES))
        warnings.filterwarnings("ignore", "Sparse invariant checks")  # raised inside torch's Adagrad
        try:
            for name in levels:
                logging.getLogger(name).setLevel(logging.WARNING)
            yield
        finally:
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)


def build_loggers(config: ResolvedConfig, run_directory: Path) -> list[Logger]:
    """Instantiate the `logger` section. A `save_dir` that the config does not set is the run directory."""
    defaults = {"save_dir": str(run_directory), "run_config": config}
    return _instantiate_section("logger", config["logger"], Logger, **defaults)  # type: ignore[type-abstract]


def build_callbacks(config: ResolvedConfig, run_directory: Path) -> list[Callback]:
    """Instantiate the `callbacks` section. A `dirpath` that the config does not set is the run's `checkpoints`."""
    return _instantiate_section("callbacks", config["callbacks"], Callback, dirpath=str(run_directory / "checkpoints"))


def build_trainer(
    options: ConfigSection,
    module: LinkPredictionModule,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    run_directory: Path | None = None,
    job_index: int = 0,
) -> Trainer:
    """Build a Trainer that has only the given callbacks and loggers, and `ARNSCallback` if `module` needs it.

    Args:
        options: The config's `trainer` section.
        module: The module that it will train.
        callbacks: Without a checkpoint callback or a progress bar among them, the Trainer has none.
        loggers: The loggers.
        run_directory: The Trainer's `default_root_dir`.
        job_index: The job's index in its sweep. Jobs are assigned to the GPUs in round-robin order.
    """
    options = TRAINER_DEFAULTS | instantiate_component("trainer", options)
    if options.get("accelerator", "auto") == "auto":
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if options["accelerator"] in ("cuda", "gpu") and torch.cuda.is_available() and not cluster.is_distributed(options):
        options["devices"] = [job_index % torch.cuda.device_count()]
    callbacks = list(callbacks)
    if get_curriculum(module) is not None and not any(isinstance(callback, ARNSCallback) for callback in callbacks):
        callbacks.insert(0, ARNSCallback())
    if cluster.is_distributed(options):
        callbacks.append(cluster.SynchronizedStopCallback())
    if not loggers:
        callbacks = [callback for callback in callbacks if not isinstance(callback, LearningRateMonitor)]
    if not options.get("enable_progress_bar", True):
        callbacks = [callback for callback in callbacks if not isinstance(callback, ProgressBar)]
    options["enable_progress_bar"] = any(isinstance(callback, ProgressBar) for callback in callbacks)
    try:
        trainer = Trainer(
            **options,
            callbacks=callbacks,
            logger=list(loggers),
            plugins=[AtomicCheckpointIO(), *cluster.create_cluster_environments(options)],
            default_root_dir=run_directory,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_autolog_hparams=False,
        )
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise TargiError(f"trainer: {error}") from error
    validate_trainer(trainer)
    return trainer


def _instantiate_section[T](
    key: str, section: ConfigSection | None, base_class: type[T], **defaults: object
) -> list[T]:
    """Instantiate a section that holds named configs, a config of its own, or both. Null entries are skipped."""
    section = section or {}
    named_configs = {
        name: value
        for name, value in section.items()
        if isinstance(value, dict) and value.get("_target_")
        if not section.get("_target_") or _is_subclass(locate_target(f"{key}.{name}", value), base_class)
    }
    configs = {f"{key}.{name}": value for name, value in named_configs.items()}
    remainder = {name: value for name, value in section.items() if name not in named_configs}
    if section.get("_target_"):
        configs[key] = remainder
    elif unused_names := [name for name, value in remainder.items() if value is not None]:
        raise TargiError(f"{key}.{unused_names[0]} is neither a config with a _target_ nor an argument of one")
    instances = {name: instantiate_component(name, value, **defaults) for name, value in configs.items()}
    for name, instance in instances.items():
        if not isinstance(instance, base_class):
            raise TargiError(f"{name} must be a pytorch_lightning {base_class.__name__}, not {type(instance)}")
    return list(instances.values())


def _is_subclass(target: object, base_class: type) -> bool:
    return isinstance(target, type) and issubclass(target, base_class)
