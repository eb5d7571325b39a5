"""The `targi train` command."""

from pathlib import Path

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig

from targi.experiments.launch import CONFIG_DIRECTORY, launch_jobs


def run_hydra_command(arguments: list[str]) -> None:
    """Launch a training run or a sweep. `arguments` are Hydra's flags and overrides of `conf/config.yaml`."""
    launch_jobs("config", train_model, add_model_override(arguments))


def train_model(config: DictConfig) -> float | None:
    """Run one job. The deferred import keeps `--help` and `--cfg` from loading torch."""
    from targi.experiments.job import run_job

    return run_job(config)


def add_model_override(arguments: list[str]) -> list[str]:
    """Insert the `model=` option that matches `init=PATH`, as that option may also change training settings.

    `arguments` are returned unchanged if they set `model` or `multirun`, or if `init` sweeps over several classes.
    """
    values_by_key = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    if "init" not in values_by_key or {"model", "multirun"} & values_by_key.keys():
        return arguments
    model_paths = _parse_model_paths(values_by_key["init"])
    if not model_paths:
        return arguments
    from targi.serialization.models import read_model_metadata

    class_paths = {read_model_metadata(path)[0] for path in model_paths}
    if len(class_paths) > 1:
        return arguments
    option_paths = (CONFIG_DIRECTORY / "model").glob("*.yaml")
    model_overrides = [f"model={path.stem}" for path in option_paths if _read_model_target(path) in class_paths]
    init_index = next(index for index, argument in enumerate(arguments) if argument.startswith("init="))
    return [*arguments[:init_index], *model_overrides, *arguments[init_index:]]


def _parse_model_paths(init_value: str) -> list[str]:
    """Return the paths in the value of `init=`, which may be a sweep. Return none if it is invalid or has a null."""
    try:
        override = OverridesParser.create().parse_override(f"init={init_value}")
    except HydraException:  # Hydra reports the error when it parses the same argument
        return []
    values = list(override.sweep_iterator()) if override.is_discrete_sweep() else [override.value()]
    if None in values:
        return []
    return [value.text if isinstance(value, QuotedString) else str(value) for value in values]


def _read_model_target(option_path: Path) -> str | None:
    """Return the model's `_target_` in an option of the `model` group. A `_global_` option nests it under `model`."""
    option = yaml.safe_load(option_path.read_bytes())
    target: str | None = option.get("model", option).get("_target_")
    return target
