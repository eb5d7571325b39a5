"""A run directory's `config.yaml`, and the checks of data and code against an earlier start of the same run."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, cast

from omegaconf import OmegaConf
from yaml import YAMLError

from targi.data.dataset import Dataset
from targi.errors import TargiError, join_truncated
from targi.experiments.code_hash import find_changed_modules
from targi.experiments.naming import (
    DIGEST_LENGTH,
    IDENTITY_KEYS,
    build_job_directory_name,
    compute_digest,
    compute_setup_digest,
)
from targi.files import write_text
from targi.reporting.names import SUPERSEDED_DIRECTORY
from targi.serialization.migrations import migrate_config
from targi.terminal import print_note
from targi.training.config import ConfigSection, ResolvedConfig, RunMetadata


def load_run_config(directory: Path) -> ResolvedConfig:
    """Return the config that the run in `directory` saved, migrated to the current format."""
    return cast(ResolvedConfig, migrate_config(_read_config_file(directory)))


def save_run_config(directory: Path, config: ResolvedConfig, exist_ok: bool) -> None:
    """Write `config.yaml`. Unless `exist_ok` is set, raise `TargiError` if `directory` already has one."""
    if (directory / "config.yaml").exists() and not exist_ok:
        raise TargiError(f"{directory} already contains a run; continue it with resume=, or choose another directory")
    write_text(directory / "config.yaml", OmegaConf.to_yaml(config))


def record_data_hashes(metadata: RunMetadata, dataset: Dataset, directory: Path) -> None:
    """Add the hashes of `dataset` to `metadata`. Raise `TargiError` if an earlier start recorded different ones."""
    hashes = dataset.compute_hashes()
    digests: dict[Literal["nodes", "unscored", "attributes", "data"], str] = {}
    for key in ("nodes", "unscored", "attributes"):
        if key in hashes:
            digests[key] = hashes.pop(key)[:DIGEST_LENGTH]
    digests["data"] = compute_digest(hashes)
    has_lost_attributes = "attributes" in metadata and "attributes" not in digests
    if has_lost_attributes or any(metadata.setdefault(key, digest) != digest for key, digest in digests.items()):
        raise TargiError(f"{dataset.name} has changed since {directory} started, so the run cannot be resumed")


def warn_if_code_changed(directory: Path, config: ResolvedConfig) -> None:
    """Print a note if `directory` has an earlier start of this run that used different code."""
    if change := _describe_code_change(directory, config):
        print_note(f"resuming {directory.name}, although {change}")


def archive_if_code_changed(directory: Path, config: ResolvedConfig) -> None:
    """Move a sweep job's earlier run to `SUPERSEDED_DIRECTORY` if it used different code, so that the job restarts."""
    if not directory.exists():
        directory = _find_legacy_run(directory.parent, config) or directory
    if change := _describe_code_change(directory, config):
        archive_directory = directory.parent / SUPERSEDED_DIRECTORY
        archive_directory.mkdir(exist_ok=True)
        archived_count = len(list(archive_directory.iterdir()))
        destination = archive_directory / f"{directory.name}_{archived_count + 1}"
        directory.rename(destination)
        print_note(f"{directory.name} runs again, as {change}. The earlier run was moved to {destination}")


def _read_config_file(directory: Path) -> ConfigSection:
    try:
        return cast(ConfigSection, OmegaConf.to_container(OmegaConf.load(directory / "config.yaml")))
    except (OSError, YAMLError) as error:
        raise TargiError(f"{directory} is not a run directory: its config.yaml is missing or damaged") from error


def _describe_code_change(directory: Path, config: ResolvedConfig) -> str | None:
    """Return how the code differs from that of the run in `directory`, or `None` if it is the same or has no run."""
    if not (directory / "config.yaml").exists():
        return None
    saved_hashes = _read_config_file(directory)["about"].get("code", {})
    changed_modules = find_changed_modules(saved_hashes, config["about"]["code"])
    if not changed_modules:
        return None
    return f"its code has changed: {join_truncated(changed_modules)}" if saved_hashes else "its code was not recorded"


def _find_legacy_run(sweep_directory: Path, config: ResolvedConfig) -> Path | None:
    """Find the same job under another directory name: in an earlier config format, or with no attributes hash."""
    metadata = config["about"].copy()
    if metadata.pop("attributes", None):
        name = build_job_directory_name(str(metadata["labels"]["dataset"]), metadata, config["seed"])
        if (sweep_directory / name).exists():
            return sweep_directory / name
    for path in sweep_directory.glob(f"*_seed{config['seed']}_*/config.yaml"):
        with suppress(OSError, TargiError):  # a parallel job may have moved it
            if "config_version" not in path.read_text("utf-8"):
                saved_config = load_run_config(path.parent)
                saved_config["about"]["setup"] = compute_setup_digest(saved_config)
                if all(saved_config["about"].get(key) == metadata.get(key) for key in IDENTITY_KEYS):
                    return path.parent
    return None
