"""Names and hashes that identify a run, and that group runs in reports and loggers."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from targi.training.config import ResolvedConfig, RunMetadata

DIGEST_LENGTH = 8  # hexadecimal digits
MAX_DIRECTORY_PREFIX_LENGTH = 120  # keeps a directory name well within the usual limit of 255 bytes
INCIDENTAL_SECTIONS = ("logger", "threads", "resume", "about")  # these do not affect what a run learns
DISPLAY_CALLBACKS = ("progress_bar", "learning_rate_monitor")  # nor do these
NAMED_GROUPS = ("model", "sampler", "loss", "ablation")  # a variant name starts with these groups' options
NO_ABLATION = "full"  # the `ablation` label of a run that has none
UNNAMED_KEYS = ("seed", "trainer", "experiment", "multirun")  # overrides that a variant name omits
# The hashes in `about` that identify a job.
IDENTITY_KEYS = ("setup", "data", "nodes", "unscored", "weights", "attributes")
PATH_DATASET_TARGET = "targi.data.dataset.load_path"
# Its keys that are hashed even if null. The others are not, so that adding an option changes no job's identity.
ALWAYS_HASHED_DATASET_KEYS = ("nodes", "columns", "encoding", "separator")


def compute_digest(value: object) -> str:
    """Return a short SHA-256 hash of a JSON-serializable `value`, independent of its key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def build_variant_name(labels: Mapping[str, str | None], overrides: list[str]) -> str:
    """Name a config apart from its dataset and seed, as in `targi arns margin optimizer.lr=0.01`.

    Args:
        labels: The chosen option of each of `NAMED_GROUPS`, or `None` for a group that the run does not use.
        overrides: The command line's overrides.
    """
    option_names = [str(labels[group]) for group in NAMED_GROUPS if labels[group] not in (None, NO_ABLATION)]
    return " ".join([*option_names, *sorted(filter(_is_part_of_variant, overrides))])


def compute_setup_digest(config: ResolvedConfig) -> str:
    """Hash the settings that affect what a run learns, apart from its seed."""
    settings = {name: value for name, value in config.items() if name not in (*INCIDENTAL_SECTIONS, "seed")}
    callbacks = config["callbacks"] or {}
    settings["callbacks"] = {name: value for name, value in callbacks.items() if name not in DISPLAY_CALLBACKS}
    settings["optimizer"] = {name: value for name, value in config["optimizer"].items() if value is not None}
    settings["dataset"] = _drop_unset_read_options(config["dataset"])
    return compute_digest(settings)


def build_job_directory_name(dataset_name: str, metadata: RunMetadata, seed: int) -> str:
    """Return a sweep job's directory name, which is the same exactly when the config, data and seed are."""
    prefix = re.sub(r"[^\w.=-]+", "_", f"{dataset_name} {metadata['variant']}", flags=re.ASCII)
    identity_digest = compute_digest([metadata.get(key) for key in IDENTITY_KEYS if key in metadata])
    return f"{prefix[:MAX_DIRECTORY_PREFIX_LENGTH]}_seed{seed}_{identity_digest}"


def get_override_key(override: str) -> str:
    """Return the dotted key or the group that an override sets, without its `+` or `~`."""
    return override.lstrip("+~").partition("=")[0]


def _is_part_of_variant(override: str) -> bool:
    key = get_override_key(override)
    section, _, subkey = key.partition(".")
    if key in (*NAMED_GROUPS, *UNNAMED_KEYS) or section.partition("@")[0] in (*INCIDENTAL_SECTIONS, "dataset"):
        return False
    return section != "callbacks" or subkey.partition(".")[0] not in DISPLAY_CALLBACKS


def _drop_unset_read_options(config: object) -> object:
    """Return a dataset's config without the null keys of `dataset=folder`, which may be nested in its `parts`."""
    if not isinstance(config, dict):
        return config
    is_path_dataset = config.get("_target_") == PATH_DATASET_TARGET
    return {
        name: _drop_unset_read_options(value)
        for name, value in config.items()
        if not is_path_dataset or value is not None or name in ALWAYS_HASHED_DATASET_KEYS
    }
