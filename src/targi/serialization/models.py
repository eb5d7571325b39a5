"""The format of a model directory: safetensors weights, a JSON config and any labels. Loading runs no code from it."""

import hashlib
import importlib
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from targi.errors import TargiError
from targi.evidence.features import CANDIDATE_COLUMNS, QUERY_COLUMNS
from targi.files import PACKAGE_DIRECTORY, read_json, write_atomically, write_json
from targi.models.base import Model
from targi.models.directory import (
    CONFIG_FILENAME,
    LABELS_FILENAME,
    PRETRAINED_DIRECTORY,
    PRETRAINED_NAME,
    WEIGHTS_FILENAME,
    check_columns,
    verify_checksums,
    write_config,
)
from targi.models.protocols import FittedToGraph, ModelLabels
from targi.serialization.migrations import MODEL_VERSION, has_model_checksums, migrate_model_config, migrate_weights
from targi.serialization.ultra_checkpoint import ULTRA_CLASS_PATH, read_ultra_checkpoint

# The keyword arguments of a class that is chosen at run time, as JSON values. Its constructor validates them.
type ConstructorOptions = dict[str, Any]

IMPORTABLE_PACKAGES = ("targi.models.", "targi.ensemble.")  # the only ones that a stored class path may import
MAX_CAUSE_LENGTH = 200  # characters of a library's error message; torch's lists every mismatched weight


class StoredModel(NamedTuple):
    """A model on disk, after migration to the current format."""

    path: Path  # a model directory, or an ULTRA checkpoint
    class_path: str
    options: ConstructorOptions
    columns: list[str]  # the names of the features that its weights expect
    read_weights: Callable[[], dict[str, Tensor]]


class StoredModelMetadata(NamedTuple):
    """What identifies a stored model."""

    class_path: str
    options: ConstructorOptions
    weights_hash: str


def save_model(model: Model, options: ConstructorOptions, directory: Path) -> None:
    """Write `model`, which was constructed with `options`, to `directory`, replacing any model there."""
    config = {"format_version": MODEL_VERSION, "class": get_class_path(model), "options": options}
    if columns := model.input_columns():
        config["columns"] = columns
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        if isinstance(model, FittedToGraph):
            write_json(temporary_directory / LABELS_FILENAME, model.labels._asdict())
        (temporary_directory / WEIGHTS_FILENAME).write_bytes(safetensors.torch.save(model.state_dict()))
        write_config(temporary_directory, config)


def load_model(folder: str | Path | None = None, **overrides: object) -> Model:
    """Load a model, in evaluation mode.

    Args:
        folder: A model directory, a run directory or an ULTRA checkpoint. By default, the pre-trained model.
        **overrides: Constructor options that replace the stored ones.

    Raises:
        TargiError: If there is no model, or it is damaged, has a newer format, or is incompatible with `overrides`.
    """
    with _open_stored_model(folder) as stored:
        model = resolve_model_class(stored.class_path)(**stored.options | overrides)
        _restore_state(model, stored)
    return model.eval()


def load_weights(model: Model, path: str | Path | None) -> None:
    """Load the weights and any labels at `path` into `model`. `path` is as in `load_model`."""
    with _open_stored_model(path) as stored:
        _restore_state(model, stored)


def read_model_metadata(path: str | Path) -> StoredModelMetadata:
    """Describe the model at `path` without instantiating it. A class from outside this package is not verified.

    Raises:
        TargiError: If the options contain anything that Hydra would instantiate or interpolate.
    """
    with _open_stored_model(path) as stored:
        if stored.class_path.startswith("targi."):
            resolve_model_class(stored.class_path)
        options_json = json.dumps(stored.options)
        if "_target_" in options_json or "${" in options_json:
            raise TargiError(f"the options in {stored.path} are not plain values: they contain `_target_` or `${{`")
        weights_path = stored.path if stored.path.is_file() else stored.path / WEIGHTS_FILENAME
        weights_hash = hashlib.sha256(weights_path.read_bytes()).hexdigest()[:8]
        return StoredModelMetadata(stored.class_path, stored.options, weights_hash)


def get_class_path(model: Model) -> str:
    """Return the import path of the class of `model`."""
    return f"{type(model).__module__}.{type(model).__name__}"


def resolve_model_class(class_path: str) -> type[Model]:
    """Return the `Model` subclass at `class_path`. The user must already have imported one from another package."""
    module_name, _, class_name = class_path.rpartition(".")
    if module_name.startswith(IMPORTABLE_PACKAGES):
        module_path = PACKAGE_DIRECTORY.parent.joinpath(*module_name.split(".")).with_suffix(".py")
        if module_path.is_file():
            importlib.import_module(module_name)
    # `vars` does not trigger a module's `__getattr__`, which could import more.
    model_class = vars(sys.modules[module_name]).get(class_name) if module_name in sys.modules else None
    if not (isinstance(model_class, type) and issubclass(model_class, Model)):
        raise TargiError(
            f"{class_path} is not a model class that has been imported; if you trust its code, "
            f"pass --import {module_name}"
        )
    return model_class


def _restore_state(model: Model, stored: StoredModel) -> None:
    check_columns(model.input_columns(), stored.columns, stored.path)
    if isinstance(model, FittedToGraph):
        model.set_labels(ModelLabels(**read_json(stored.path / LABELS_FILENAME)))
    model.load_state_dict(stored.read_weights())


@contextmanager
def _open_stored_model(location: str | Path | None) -> Iterator[StoredModel]:
    """Yield the model at `location`. An error that invalid contents cause within the block becomes a `TargiError`."""
    path = PRETRAINED_DIRECTORY if location is None else Path(location).expanduser()
    if location == PRETRAINED_NAME and not path.is_dir():
        path = PRETRAINED_DIRECTORY
    try:
        if path.is_file():
            options, weights = read_ultra_checkpoint(path)
            yield StoredModel(path, ULTRA_CLASS_PATH, options, [], lambda: weights)
        else:
            is_run_directory = (path / "model").is_dir() and not (path / CONFIG_FILENAME).exists()
            yield _read_model_directory(path / "model" if is_run_directory else path)
    except (AttributeError, KeyError, TypeError, RuntimeError, OSError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
        raise TargiError(f"the model in {path} is damaged, or is incompatible with these options: {cause}") from error


def _read_model_directory(directory: Path) -> StoredModel:
    config_path = directory / CONFIG_FILENAME
    if not config_path.is_file():
        raise TargiError(
            f"{directory} holds no model: expected a model directory, a finished run's directory or an ULTRA checkpoint"
        )
    config = read_json(config_path)
    version = config["format_version"]
    if version not in range(1, MODEL_VERSION + 1):
        raise TargiError(f"{directory} has format {version!r}; this release reads up to {MODEL_VERSION}, so upgrade")
    if has_model_checksums(config):
        verify_checksums(directory, config)
    config = migrate_model_config(config, [*CANDIDATE_COLUMNS, *QUERY_COLUMNS])

    def read_weights() -> dict[str, Tensor]:
        return migrate_weights(safetensors.torch.load_file(directory / WEIGHTS_FILENAME), config)

    return StoredModel(directory, config["class"], config["options"], config.get("columns", []), read_weights)
