"""The file format of a mined graph: a model's mined arrays and its holdout calibration, as safetensors.

The metadata holds digests of the facts and of the model, so that a file is never used with different ones.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.numpy
from numpy import ndarray

from targi.cache import is_cacheable, locate_entry
from targi.calibration.calibrator import CALIBRATION_INPUTS, LogisticCalibrator
from targi.calibration.holdout import HoldoutCalibration
from targi.calibration.trust import HoldoutMetrics
from targi.errors import TargiError
from targi.files import check_replaceable, write_atomically
from targi.graph.graph import Graph
from targi.models.protocols import GraphModel, SupportsRuleMining
from targi.serialization.migrations import (
    MINED_VERSION,
    get_original_weight_key,
    list_checksummed_arrays,
    migrate_calibration_weights,
    migrate_mined_arrays,
    migrate_mined_metadata,
)


def check_mined_destination(path: Path) -> None:
    """Raise `TargiError` if writing `path` would replace anything but a mined graph."""
    check_replaceable(path, "a mined graph", _is_mined_graph)


def require_mining_model(model: GraphModel) -> SupportsRuleMining:
    """Return `model`, or raise `TargiError` if it does not mine rules."""
    if not isinstance(model, SupportsRuleMining):
        raise TargiError(
            f"{type(model).__name__} mines no rules, so it cannot use a mined graph; that requires an evidence model"
        )
    return model


def save_mined_graph(
    path: Path, graph: Graph, model: GraphModel, prepared: object, calibration: HoldoutCalibration
) -> None:
    """Write `prepared`, which is the result of `model.prepare(graph)`, and `calibration` to `path` atomically."""
    check_mined_destination(path)
    mining_model = require_mining_model(model)
    arrays = mining_model.get_mined_arrays(prepared)
    metadata = {
        "format": str(MINED_VERSION),
        **_compute_identity(graph, mining_model),
        "checksum": _compute_checksum(arrays, sorted(arrays)),
        "calibration": json.dumps(asdict(calibration)),
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(arrays, metadata))


def load_mined_graph(
    path: Path, graph: Graph, model: GraphModel, missing: float | None
) -> tuple[object, HoldoutCalibration | None]:
    """Read a mined graph.

    Args:
        path: The file.
        graph: The facts that it must have been mined from.
        model: The model that it must have been mined with.
        missing: The fraction of true facts that the user states are missing, if any.

    Returns:
        The equivalent of `model.prepare(graph)`, and the calibration, which is `None` if it must be fitted again.

    Raises:
        TargiError: If the file is damaged, has a newer format, or belongs to other facts or another model.
    """
    mining_model = require_mining_model(model)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = metadata["format"]
        if version not in map(str, range(1, MINED_VERSION + 1)):
            raise TargiError(f"{path} has format {version!r}; this release reads up to {MINED_VERSION}, so upgrade")
        rename_key = str if version == str(MINED_VERSION) else get_original_weight_key
        identity = _compute_identity(graph, mining_model, rename_key)
        metadata = migrate_mined_metadata(metadata, identity)
        for component, digest in identity.items():
            if metadata.get(component) != digest:
                raise TargiError(
                    f"{path} is out of date: the {component} changed since it was saved. Run `targi mine` again"
                )
        if metadata["checksum"] != _compute_checksum(arrays, list_checksummed_arrays(metadata, list(arrays))):
            raise ValueError("its checksum does not match its arrays")
        calibration = _parse_calibration(metadata["calibration"], missing)
    except (AttributeError, OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise TargiError(f"cannot read {path} as a mined graph: {error}") from error
    return mining_model.prepare_from_arrays(graph, migrate_mined_arrays(arrays)), calibration


def locate_cached_mined_graph(graph: Graph, model: GraphModel, missing: float | None) -> Path | None:
    """Return the path of this mined graph in the cache, or `None` if it is not cacheable."""
    if isinstance(model, SupportsRuleMining) and is_cacheable(len(graph.facts)):
        return locate_entry(graph.compute_digest(), type(model), model.compute_fingerprint(), missing)
    return None


def load_cached_mined_graph(
    path: Path | None, graph: Graph, model: GraphModel, missing: float | None
) -> tuple[object | None, HoldoutCalibration | None]:
    """Call `load_mined_graph`, but return `(None, None)` if the cache entry is absent or damaged."""
    if path is not None:
        with suppress(TargiError):
            return load_mined_graph(path, graph, model, missing)
    return None, None


def _parse_calibration(text: str, missing: float | None) -> HoldoutCalibration | None:
    """Parse the JSON `text`. Return `None` if it was fitted on other inputs, or with another value of `missing`."""
    stored = json.loads(text)
    weights = migrate_calibration_weights(stored.get("calibration", {}).get("weights", {}))
    if list(weights) != list(CALIBRATION_INPUTS):
        return None
    calibrator = LogisticCalibrator(**stored["calibration"] | {"weights": weights})
    calibration = HoldoutCalibration(calibrator, stored["basis"], HoldoutMetrics(**stored["trust"]))
    stated_missing = calibrator.missing if calibration.basis == "stated" else None
    return calibration if missing == stated_missing else None


def _is_mined_graph(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {"format", "facts", "calibration"} <= set(file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def _compute_identity(
    graph: Graph, model: SupportsRuleMining, rename_key: Callable[[str], str] = str
) -> dict[str, str]:
    """Return a digest of each thing that a mined graph depends on. Error messages quote the keys."""
    return {"facts": graph.compute_facts_digest(), **model.compute_fingerprint(rename_key)}


def _compute_checksum(arrays: dict[str, ndarray], names: list[str]) -> str:
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in names)).hexdigest()
