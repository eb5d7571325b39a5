"""The file names, checksums and feature columns of a model directory. This module does not import torch."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from targi.errors import TargiError, join_truncated
from targi.files import read_json, write_json

PRETRAINED_NAME = "pretrained"
PRETRAINED_DIRECTORY = Path(__file__).parent / PRETRAINED_NAME
CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "weights.safetensors"
LABELS_FILENAME = "labels.json"
CHECKSUMS_KEY = "checksums"  # in the config: the SHA-256 hash of each file, by name


def write_config(directory: Path, config: Mapping[str, object]) -> None:
    """Write `config` to `directory`, with checksums of itself and of the weights and any labels already there."""
    filenames = [name for name in (LABELS_FILENAME, WEIGHTS_FILENAME) if (directory / name).exists()]
    checksums = {name: _compute_checksum(directory / name, config) for name in (CONFIG_FILENAME, *filenames)}
    write_json(directory / CONFIG_FILENAME, {**config, CHECKSUMS_KEY: checksums})


def verify_checksums(directory: Path, config: Mapping[str, object]) -> None:
    """Raise `TargiError` unless the files in `directory` match the checksums in its parsed `config`."""
    checksums = config.get(CHECKSUMS_KEY)
    if not isinstance(checksums, dict):
        raise TargiError(f"the model in {directory} is damaged: {CONFIG_FILENAME} has no checksums")
    optional_filenames = [LABELS_FILENAME] if LABELS_FILENAME in checksums else []
    for name in (CONFIG_FILENAME, WEIGHTS_FILENAME, *optional_filenames):
        if _compute_checksum(directory / name, config) != checksums.get(name):
            raise TargiError(
                f"the model in {directory} is damaged or was edited: {name} does not match its checksum. "
                "Restore the directory from a copy, or create the model again"
            )


def check_columns(columns: list[str], saved_columns: list[str], directory: Path) -> None:
    """Raise `TargiError` unless the `saved_columns` of the model in `directory` are this release's `columns`."""
    if columns == saved_columns:
        return
    differing_columns = sorted(set(columns) ^ set(saved_columns)) if saved_columns else []
    difference = join_truncated(differing_columns) or "their names or order"
    raise TargiError(f"the model in {directory} was trained on other features than this release computes: {difference}")


def _compute_checksum(path: Path, config: Mapping[str, object]) -> str:
    """Hash a model file. JSON is hashed by value, so that a change of line endings, as by Git, does not matter."""
    if path.name == WEIGHTS_FILENAME:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if path.name == CONFIG_FILENAME:
        value = {key: item for key, item in config.items() if key != CHECKSUMS_KEY}
    else:
        value = read_json(path)
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
