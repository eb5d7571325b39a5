"""Migration of files from earlier releases at load time. No other module contains a stored name that has changed."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

# A parsed config or checkpoint. Its schema depends on the release that wrote it.
type StoredDocument = dict[str, Any]

CONFIG_VERSION = 2  # `about.config_version`; earlier configs have none
CHECKPOINT_VERSION = 2  # `format_version`; earlier checkpoints have none
MODEL_VERSION = 2  # `format_version` in a model directory's `config.json`
MINED_VERSION = 3  # `format` in a mined graph's metadata

_RENAMED_TARGETS = {
    "targi.data.resplit.hold_out": "targi.data.splits.connected.hold_out_facts",
    "targi.data.resplit.keep_all": "targi.data.splits.connected.use_all_facts",
    "targi.data.world.load_world": "targi.data.synthetic.load_synthetic_dataset",
    "targi.data.pretraining.load_several": "targi.data.pretraining.load_combined_dataset",
    "targi.data.pretraining.varied_resplit": "targi.data.pretraining.split_augmented_graph",
    "targi.data.pretraining.varied_unless_dense": "targi.data.pretraining.split_augmented_unless_dense",
}
# Parts of the dotted names of feature columns.
_RENAMED_COLUMN_PARTS = {
    "clues": "match_count",
    "leading_held": "leading_support",
    "leading_cases": "leading_groundings",
    "bold_confidence": "lightly_smoothed_confidence",
    "wary_confidence": "heavily_smoothed_confidence",
    "share_per_answer": "fraction_per_answer",
    "share_per_weight": "fraction_per_weight",
    "best_role": "max_relation_fit",
    "summed_roles": "sum_relation_fit",
    "mean_role": "mean_relation_fit",
    "worst_role": "min_relation_fit",
    "mean_share": "mean_fraction",
    "least_share": "min_fraction",
    "share_of_votes": "vote_fraction",
    "share_at_its_heads": "fraction_at_its_heads",
    "rough_score": "first_stage_score",
    "likeness": "similarity",
    "holders": "head_count",
    "single_answer_holders": "single_answer_head_count",
    "log_share": "log_probability",
    "share": "probability",
    "is_newcomer": "is_isolated",
    "head_is_newcomer": "head_is_isolated",
    "knows": "has_weights",
    "same_kind": "same_types",
    "log_kind_share": "log_type_fraction",
    "log_answer_share": "log_answer_fraction",
    "like_as_usual": "similarity_z_score",
    "usual_likeness": "mean_similarity",
    "roles": "relation_count",
    "name_and_name": "name_name_overlap",
    "text_and_its_name": "text_name_overlap",
    "name_and_its_text": "name_text_overlap",
    "text_and_text": "text_text_overlap",
}
# Substrings of weight keys, which are replaced in this order. No new name may occur in an unrelated key, because
# `get_original_weight_key` reverses the mapping.
_RENAMED_WEIGHT_PARTS = {
    "_network.own": "_network.self_weight",
    "own.weight": "candidate_projection.weight",
    "own.bias": "candidate_projection.bias",
    "rivals.": "context_projection.",
    "panels.": "stacks.",
    "newcomers.": "isolated.",
    "weigher.candidate.": "reranker.candidate_layer.",
    "weigher.strongest.": "reranker.max_pool_layer.",
    "weigher.out": "reranker.output_weight",
    "weigher.direct": "reranker.skip_weight",
    "weigher.by_relation.": "reranker.relation_embedding.",
    "weigher.": "reranker.",
    "sources.text.keys.": "sources.text.text_hashes.",
    "sources.text.near.": "sources.text.neighbors.",
    "shown.": "fitted_facts.",
}
_RENAMED_CALIBRATION_INPUTS = {
    "log_share": "log_probability",
    "log_lack": "log_missing_count",
    "log_first_lack": "log_missing_count_unanswered",
}
_CLASSES_WITH_RENAMED_WEIGHTS = (
    "targi.models.evidence.EvidenceModel",
    "targi.models.nbfnet.NBFNet",
    "targi.models.ultra.Ultra",
    "targi.ensemble.model.Ensemble",
)
_RELEASE_0_1_COLUMNS_HASH = "40ea35120dfcced8"  # of that release's evidence features, under their current names
_ORIGINAL_LOGGERS: dict[str, dict[str, str | None]] = {
    "targi.training.run.Tracker": {"_target_": None},
    "targi.training.tracking.WandbTracker": {"_target_": "targi.training.wandb_logger.WandbRunLogger"},
}


def migrate_config(config: StoredDocument) -> StoredDocument:
    """Return a run's `config.yaml` in the current format."""
    if "config_version" in config["about"]:
        return config
    config = {"init": None, "share_negatives": False, "mask_known_facts": True} | config
    config = {key: _rename_targets(value) for key, value in config.items()}
    config["use_cuda_graphs"] = True
    config["optimizer"].setdefault("method", "adamw")
    config["scheduler"] = {"_target_": "targi.training.optimizer.create_cosine_scheduler"}
    config["logger"] |= _ORIGINAL_LOGGERS.get(config["logger"]["_target_"], {})
    config["callbacks"] = {
        "progress_bar": {
            "_target_": "targi.training.callbacks.TrainingProgressBar",
            "refresh_rate": 2,
            "console_kwargs": {"stderr": True},
        },
        "learning_rate_monitor": {"_target_": "pytorch_lightning.callbacks.LearningRateMonitor"},
    }
    config["trainer"] = {name: value for name, value in config["trainer"].items() if value is not None}
    metadata = config["about"]
    group_choices = [word for word in metadata["variant"].split() if "=" not in word]
    metadata["labels"] = dict.fromkeys(("dataset", "model", "sampler", "loss", "ablation", "sweep_name"))
    metadata["labels"] |= dict(zip(("model", "sampler", "loss", "ablation"), group_choices, strict=False))
    metadata["variant"] = _migrate_variant(metadata["variant"], config)
    if _has_unused_sampler(config):
        config["sampler"] = None
        metadata["labels"]["sampler"] = None
    metadata["config_version"] = CONFIG_VERSION
    return config


def _migrate_variant(variant: str, config: StoredDocument) -> str:
    """Remove the name of a sampler that the loss never called from a stored `about.variant`."""
    words = variant.split()
    if "config_version" not in config["about"] and _has_unused_sampler(config) and words[2:3] == ["softmax"]:
        del words[1]
    return " ".join(words)


def migrate_checkpoint(checkpoint: StoredDocument) -> StoredDocument:
    """Upgrade a checkpoint in place, and return it."""
    if "format_version" in checkpoint or "History" not in checkpoint.get("callbacks", {}):
        return checkpoint
    callbacks = checkpoint["callbacks"]
    callbacks["History"]["stopped_early"] = False
    if "CurriculumCallback" in callbacks:  # release 0.1.0 stored no other state of a sampler
        state = callbacks.pop("CurriculumCallback")
        uniform_fraction = max(0.0, 1 - state["lwd"] - state["relation"])
        fractions = {"uniform": uniform_fraction, "lwd": state["lwd"], "relation": state["relation"]}
        stage = {"shares": fractions, "beta": state["beta"], "mrr": state["mrr"]}
        checkpoint["samplers"] = [{"stage": stage, "samplers": {}}]
    states = checkpoint.get("samplers", [])
    if states and _is_mixture_state(states[0]) and states[0]["stage"]["mrr"] is not None:
        callbacks["ARNSCallback"] = states[0]["stage"]
    checkpoint["samplers"] = _migrate_sampler_state(states)
    checkpoint["state_dict"] = _migrate_checkpoint_weights(checkpoint["state_dict"])
    callbacks["History"]["best_weights"] = _migrate_checkpoint_weights(callbacks["History"]["best_weights"])
    checkpoint["format_version"] = CHECKPOINT_VERSION
    return checkpoint


def migrate_model_config(config: StoredDocument, current_columns: list[str]) -> StoredDocument:
    """Return a model directory's `config.json` with the current names, and its `format_version` unchanged.

    Args:
        config: The stored config.
        current_columns: The evidence model's columns. Release 0.1.0 stored none, so these are assumed as long as they
            hash to `_RELEASE_0_1_COLUMNS_HASH`.
    """
    if config["format_version"] != 1 or config["class"] not in _CLASSES_WITH_RENAMED_WEIGHTS:
        return config
    config = dict(config)
    if "columns" in config:
        config["columns"] = list(map(_rename_column, config["columns"]))
    elif config["class"].endswith("EvidenceModel"):
        columns_hash = hashlib.sha256(" ".join(current_columns).encode()).hexdigest()[:16]
        config["columns"] = current_columns if columns_hash == _RELEASE_0_1_COLUMNS_HASH else []
    if config["class"].endswith("Ensemble"):
        options = dict(config["options"])
        stacks = options.pop("panels")
        options["stacks"] = {name.replace("newcomers", "isolated"): sources for name, sources in stacks.items()}
        options["reranker"] = options.pop("weigher")
        config["options"] = options
    return config


def has_model_checksums(config: StoredDocument) -> bool:
    """Return whether the model directory with this `config` must match checksums, which format 1 did not store."""
    return config["format_version"] != 1 or "checksums" in config


def migrate_weights[Weight](weights: dict[str, Weight], config: StoredDocument) -> dict[str, Weight]:
    """Return the `weights` of the model directory with this `config` under their current keys."""
    if config["format_version"] != 1 or config["class"] not in _CLASSES_WITH_RENAMED_WEIGHTS:
        return weights
    return {_replace_parts(key, _RENAMED_WEIGHT_PARTS): weight for key, weight in weights.items()}


def get_original_weight_key(key: str) -> str:
    """Return a weight's key in model format 1, which the fingerprints in mined graphs before format 3 cover."""
    return _replace_parts(key, {new: old for old, new in _RENAMED_WEIGHT_PARTS.items()})


def migrate_mined_metadata(metadata: Mapping[str, str], identity: Mapping[str, str]) -> dict[str, str]:
    """Return a mined graph's metadata. Format 1 lacks parts of the `identity`, which its rules do not depend on."""
    return {**identity, **metadata, "calibration": "{}"} if metadata["format"] == "1" else dict(metadata)


def list_checksummed_arrays(metadata: Mapping[str, str], names: list[str]) -> list[str]:
    """Return the stored `names` of a mined graph's arrays, in the order that its checksum covers them."""
    return ["first", "path", "counts", "mirror"] if metadata["format"] == "1" else sorted(names)


def migrate_mined_arrays[Array](arrays: dict[str, Array]) -> dict[str, Array]:
    """Return a mined graph's `arrays` under their current names."""
    return {"offsets" if name == "first" else name: array for name, array in arrays.items()}


def migrate_calibration_weights(weights: dict[str, float]) -> dict[str, float]:
    """Return a stored calibrator's `weights` under the current names of its inputs."""
    return {_RENAMED_CALIBRATION_INPUTS.get(name, name): weight for name, weight in weights.items()}


def _rename_targets(value: object) -> object:
    """Return a copy of a config, with the current import paths."""
    match value:
        case dict():
            return {key: _rename_targets(item) for key, item in value.items()}
        case list():
            return list(map(_rename_targets, value))
        case str():
            return _RENAMED_TARGETS.get(value, value)
    return value


def _rename_column(column: str) -> str:
    column = re.sub(r"^roles\.", "relation_rules.", column)
    column = ".".join(_RENAMED_COLUMN_PARTS.get(part, part) for part in column.split("."))
    return column.replace(".like_", ".similarity_to_")


def _replace_parts(key: str, replacements: Mapping[str, str]) -> str:
    for old, new in replacements.items():
        key = key.replace(old, new)
    return key


def _migrate_checkpoint_weights[Weight](weights: dict[str, Weight]) -> dict[str, Weight]:
    """A checkpoint does not name its model's class, so built-in models are recognized by distinctive weight keys."""
    if not any(key.endswith(("entity_network.own", "blocks.0.rivals.weight")) for key in weights):
        return weights
    return {_replace_parts(key, _RENAMED_WEIGHT_PARTS): weight for key, weight in weights.items()}


def _has_unused_sampler(config: StoredDocument) -> bool:
    loss = config.get("loss", {})
    return bool(loss.get("_target_") == "targi.models.losses.SoftmaxLoss" and loss.get("over") == "all")


def _is_mixture_state(state: object) -> bool:
    return isinstance(state, dict) and state.keys() == {"stage", "samplers"}


def _migrate_sampler_state(state: object) -> object:
    """Remove the curriculum's state from each mixture, and reset each tensor's device to the training device."""
    match state:
        case ("tensor", (tensor, str())):
            return "tensor", (tensor, None)
        case dict() if _is_mixture_state(state):
            return {"shares": state["stage"]["shares"], "samplers": _migrate_sampler_state(state["samplers"])}
        case dict():
            return {key: _migrate_sampler_state(value) for key, value in state.items()}
        case list() | tuple():
            return type(state)(map(_migrate_sampler_state, state))
    return state
