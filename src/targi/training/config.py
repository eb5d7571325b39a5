"""The structured config of a run. The default values are in `conf/`, whose search path imports this module."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from difflib import get_close_matches
from typing import Any, NotRequired, TypedDict, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from targi.data.catalogue import load_catalogue
from targi.errors import TargiError, validate_integer, validate_number
from targi.files import PROJECT_ROOT
from targi.serialization.migrations import migrate_config

DEFAULTS = yaml.safe_load((PROJECT_ROOT / "conf/config.yaml").read_bytes())


# A section of a resolved config. Its keys and their types are the parameters of its `_target_`.
type ConfigSection = dict[str, Any]


class RunMetadata(TypedDict, total=False):
    """The `about` section that `targi train` adds to a run's config. Its keys are filled in as the run is set up."""

    config_version: int
    labels: dict[str, str | None]  # the chosen option of each config group, and the sweep's name
    variant: str  # names the config apart from its dataset and seed
    setup: str  # hashes the config apart from its seed
    data: str  # hashes the dataset's facts
    nodes: str  # hashes its node table
    attributes: str  # hashes the attributes of its facts and entities
    unscored: str  # hashes the targets that no model can score
    weights: str  # hashes the weights of `init`
    code: dict[str, str]  # the hash of each module that affects the result
    trial: bool  # the run is a trial of a search, so it is not tested
    overrides: list[str]  # a trial's command line


class ResolvedConfig(TypedDict):
    """A `RunConfig` as plain containers, with its interpolations resolved."""

    seed: int
    steps_per_epoch: int | None
    negatives: int
    share_negatives: bool
    mask_known_facts: bool
    use_cuda_graphs: bool
    threads: int | None
    resume: str | None
    init: str | None
    dataset: ConfigSection
    model: ConfigSection
    sampler: ConfigSection | None
    loss: ConfigSection
    optimizer: ConfigSection
    scheduler: ConfigSection | None
    resplits: ConfigSection
    validation: ConfigSection
    trainer: ConfigSection
    callbacks: ConfigSection | None
    logger: ConfigSection | None
    about: NotRequired[RunMetadata]


@dataclass
class ResplitsConfig:
    """How a training graph is split into message-passing facts and targets."""

    count: int
    target_share: float
    max_facts: int
    max_queries: int
    hide: Any  # a function `(graph, fraction, rng) -> (graph of facts, targets [T, 3])`; in a config, its `_target_`

    def __post_init__(self) -> None:
        validate_integer("resplits.count", self.count)
        validate_number("resplits.target_share", self.target_share, 0, 1, exclusive=True)
        validate_integer("resplits.max_facts", self.max_facts, 100)
        validate_integer("resplits.max_queries", self.max_queries)


@dataclass
class ValidationConfig:
    """The limits above which validation metrics are estimated."""

    exact_up_to: int
    candidates: int
    max_queries: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            validate_integer(f"validation.{name}", value)


@dataclass
class TrainerConfig:
    """The arguments of Lightning's `Trainer` that a config may set. `None` leaves an argument at its default."""

    accelerator: str | None = None
    strategy: Any = None
    devices: Any = None
    num_nodes: int | None = None
    precision: int | str | None = None
    max_epochs: int | None = None
    min_epochs: int | None = None
    max_steps: int | None = None
    min_steps: int | None = None
    max_time: Any = None
    accumulate_grad_batches: int | None = None
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str | None = None
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    val_check_interval: Any = None
    check_val_every_n_epoch: int | None = None
    num_sanity_val_steps: int | None = None
    log_every_n_steps: int | None = None
    enable_progress_bar: bool | None = None
    enable_model_summary: bool | None = None
    fast_dev_run: bool | int | None = None
    overfit_batches: int | float | None = None
    deterministic: bool | str | None = None
    benchmark: bool | None = None
    inference_mode: bool | None = None
    detect_anomaly: bool | None = None
    sync_batchnorm: bool | None = None
    reload_dataloaders_every_n_epochs: int | None = None
    profiler: Any = None


@dataclass
class RunConfig:
    """The root of the config. The keys of a section typed `Any` are the parameters of its `_target_`."""

    seed: int = MISSING
    steps_per_epoch: int | None = MISSING
    negatives: int = MISSING
    share_negatives: bool = MISSING
    mask_known_facts: bool = MISSING
    use_cuda_graphs: bool = MISSING
    threads: int | None = MISSING
    resume: str | None = MISSING
    init: str | None = MISSING
    dataset: Any = MISSING
    model: Any = MISSING
    sampler: Any = MISSING
    loss: Any = MISSING
    optimizer: Any = MISSING
    scheduler: Any = None
    resplits: ResplitsConfig = MISSING
    validation: ValidationConfig = MISSING
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    callbacks: Any = None
    logger: Any = None


def compose_config(overrides: Sequence[str] = ()) -> ResolvedConfig:
    """Compose the config as `targi train` does. A Hydra application that calls this keeps its own Hydra state.

    Args:
        overrides: Hydra overrides, such as `["model=complex", "optimizer.lr=0.1"]`.

    Returns:
        The resolved config, as plain containers.
    """
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(PROJECT_ROOT / "conf"), version_base="1.3"):
            config = compose("config", list(overrides))
    finally:
        GlobalHydra.instance().hydra = callers_hydra
    reject_appended_keys(config)
    return resolve_config(config)


def resolve_config(config: Mapping[str, object] | DictConfig) -> ResolvedConfig:
    """Resolve a run's config into plain containers, without the `trainer` keys that are null."""
    config = config if isinstance(config, DictConfig) else OmegaConf.create(dict(config))
    try:
        resolved = cast(ConfigSection, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise TargiError(f"give a value for {error.full_key}") from error
    resolved["trainer"] = {name: value for name, value in resolved["trainer"].items() if value is not None}
    is_saved = "about" in resolved
    return cast(ResolvedConfig, migrate_config(resolved) if is_saved else resolved)


def reject_appended_keys(config: DictConfig) -> None:
    """Reject a key outside the schema that `+key=value` has forced past Hydra's own check.

    A top-level key is accepted if an interpolation reads it, as in `+width=16 model.dim=${width}`.
    """
    unresolved = cast(ConfigSection, OmegaConf.to_container(config))
    text = json.dumps(unresolved, default=str)
    reject_unknown_keys([key for key in unresolved if f"${{{key}" not in text], get_field_names(RunConfig))
    for section in fields(RunConfig):
        if is_dataclass(section.type):
            reject_unknown_keys(unresolved[section.name], get_field_names(section.type), section.name)


def get_logged_hyperparameters(config: ResolvedConfig) -> dict[str, object]:
    """Return a run's config for the loggers, with plain fields to group by.

    `dataset`, `model`, `sampler`, `loss`, `ablation`, `variant` and `sweep_name` are names. The sections that the
    first four replace become `dataset_config` and so on.
    """
    metadata = config["about"]
    names = metadata["labels"] | {"variant": metadata["variant"], "setup": metadata["setup"]}
    sections = {f"{key}_config" if key in names else key: value for key, value in config.items() if key != "about"}
    return names | sections


def get_field_names(schema: Any) -> list[str]:
    """Return the field names of a dataclass."""
    return [schema_field.name for schema_field in fields(schema)]


def reject_unknown_keys(keys: Iterable[str], valid_keys: Sequence[str], section: str = "") -> None:
    """Raise `TargiError` for the first of `keys` that is not in `valid_keys`, naming the nearest valid key."""
    prefix = f"{section}." if section else ""
    for key in keys:
        if key not in valid_keys:
            nearest_keys = get_close_matches(str(key), valid_keys, 1, cutoff=0)
            hint = f"; the nearest is {prefix}{nearest_keys[0]}" if nearest_keys else ""
            raise TargiError(f"unknown config key {prefix}{key}{hint}")


def create_benchmark_config(name: str) -> ConfigSection:
    """Return the option of the `dataset` group that loads the benchmark `name`."""
    return {"_target_": "targi.data.benchmarks.load_benchmark", "folder": load_catalogue()[name].directory}


def _register_configs() -> None:
    store = ConfigStore.instance()
    store.store("run_schema", RunConfig)
    for name in load_catalogue():
        store.store(name, create_benchmark_config(name), group="dataset")


_register_configs()
