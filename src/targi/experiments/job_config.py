"""The resolved config of a new job, including its `about` section."""

from pathlib import Path

from hydra.conf import HydraConf
from hydra.types import RunMode
from omegaconf import DictConfig

from targi.data.sources import make_source_absolute, reject_passwords
from targi.errors import TargiError
from targi.experiments.best_trial import is_search
from targi.experiments.naming import NAMED_GROUPS, NO_ABLATION, build_variant_name, compute_setup_digest
from targi.experiments.sampler_choice import find_sampler_choice
from targi.models.directory import PRETRAINED_NAME
from targi.serialization.migrations import CONFIG_VERSION
from targi.serialization.models import read_model_metadata
from targi.training.config import ResolvedConfig, reject_appended_keys, resolve_config
from targi.training.run import TrainingRun


def resolve_new_config(composed_config: DictConfig, hydra_config: HydraConf) -> ResolvedConfig:
    """Resolve a new job's config. Paths become absolute, so that the run can be resumed from any directory."""
    reject_appended_keys(composed_config)
    config = resolve_config(composed_config)
    reject_passwords(config)
    for key in ("path", "nodes", "mapping"):
        if config["dataset"].get(key) is not None:
            config["dataset"][key] = make_source_absolute(config["dataset"][key])
    labels = {group: hydra_config.runtime.choices.get(group) for group in NAMED_GROUPS}
    config["about"] = {"config_version": CONFIG_VERSION, "labels": labels}
    if config["init"]:
        _apply_initial_model(config, config["init"], list(hydra_config.overrides.task))
    return config


def record_run_names(run: TrainingRun, hydra_config: HydraConf) -> None:
    """Complete the labels, `variant` and `setup` in a new run's `about`. They omit an unused sampler or loss.

    Raises:
        TargiError: The user chose a sampler that the loss never calls.
    """
    config = run.config
    metadata = config["about"]
    labels = metadata["labels"]
    overrides = list(hydra_config.overrides.task)
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    if run.module.sampler is None:
        if run.will_train and (sampler_choice := find_sampler_choice(hydra_config)):
            raise TargiError(
                f"{sampler_choice} would have no effect: loss={labels['loss']} is computed over all entities and never "
                "calls the sampler. Add loss=sampled_softmax to use the sampler"
            )
        config["sampler"] = None
        labels["sampler"] = None
    if not run.will_train:
        labels |= {"sampler": None, "loss": None}
        overrides = [override for override in overrides if override != "trainer.max_epochs=0"]
    labels["ablation"] = labels["ablation"] or NO_ABLATION
    labels["sweep_name"] = Path(hydra_config.sweep.dir).resolve().name if is_sweep else None
    metadata["variant"] = build_variant_name(labels, overrides)
    metadata["setup"] = compute_setup_digest(config)
    if is_sweep and is_search(hydra_config):
        metadata["trial"] = True
        metadata["overrides"] = [
            override for override in hydra_config.overrides.task if not override.startswith("multirun=")
        ]


def _apply_initial_model(config: ResolvedConfig, model_path: str, overrides: list[str]) -> None:
    """Replace `config["model"]` with the saved model's class and options, except for options that `overrides` set."""
    if model_path != PRETRAINED_NAME:
        model_path = make_source_absolute(model_path)
    class_path, saved_options, weights_digest = read_model_metadata(model_path)
    labels = config["about"]["labels"]
    overridden_keys = [override.lstrip("+").partition("=")[0] for override in overrides]
    if class_path != config["model"]["_target_"]:
        # A model directory is untrusted, so it cannot by itself cause a class outside this package to be imported.
        if "model" in overridden_keys or not class_path.startswith("targi."):
            raise TargiError(f"init={model_path} contains a {class_path}, which does not match model={labels['model']}")
        labels["model"] = class_path.rpartition(".")[2].lower().removesuffix("model")
    overridden_names = [key.split(".")[1] for key in overridden_keys if key.startswith("model.")]
    overridden_options = {name: config["model"][name] for name in overridden_names}
    config["init"] = model_path
    config["model"] = {"_target_": class_path, **saved_options, **overridden_options}
    config["about"]["weights"] = weights_digest
