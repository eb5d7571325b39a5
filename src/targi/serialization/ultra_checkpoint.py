"""Conversion of a checkpoint from ULTRA's reference implementation, such as `ultra_3g.pth`, for the `Ultra` model."""

import pickle
import warnings
from pathlib import Path

import torch
from torch import Tensor

from targi.errors import TargiError

ULTRA_CLASS_PATH = "targi.models.ultra.Ultra"
ULTRA_PATTERNS = ["H-H", "T-T", "H-T", "T-H"]  # in the order of the edge types in ULTRA's relation graph

_INVALID_CHECKPOINT_ERRORS = (
    pickle.UnpicklingError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def read_ultra_checkpoint(path: Path) -> tuple[dict[str, object], dict[str, Tensor]]:
    """Return the constructor options and the state dict of the equivalent `Ultra`. Only tensors are unpickled."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns about any pickle that it did not write
            state_dict = torch.load(path, map_location="cpu", weights_only=True)["model"]
        weights = _convert_state_dict(state_dict)
    except _INVALID_CHECKPOINT_ERRORS:
        raise TargiError(
            f"{path} is not a checkpoint of ULTRA's, or contains objects other than tensors. "
            "For any other model, give its directory"
        ) from None
    layer_count, width = weights["entity_network.bias"].shape
    return {"width": width, "layers": layer_count, "patterns": ULTRA_PATTERNS}, weights


def _convert_state_dict(state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename ULTRA's weights, and stack those of each network's layers along a new first dimension."""
    layer_count = sum(key.startswith("entity_model.") and key.endswith(".linear.bias") for key in state_dict)

    def stack_layers(network: str, key: str) -> Tensor:
        return torch.stack([state_dict[f"{network}_model.layers.{layer}.{key}"] for layer in range(layer_count)])

    weights = {"pattern_vectors": stack_layers("relation", "relation.weight")}
    for network in ("entity", "relation"):
        # ULTRA applies one linear layer to the concatenation of a node's state and its aggregated messages.
        self_weight, message_weight = stack_layers(network, "linear.weight").mT.chunk(2, 1)
        weights |= {
            f"{network}_network.self_weight": self_weight,
            f"{network}_network.incoming": message_weight,
            f"{network}_network.bias": stack_layers(network, "linear.bias"),
            f"{network}_network.gain": stack_layers(network, "layer_norm.weight"),
            f"{network}_network.shift": stack_layers(network, "layer_norm.bias"),
        }
    projections = ("relation_projection.0", "relation_projection.2")
    weights["projection"] = torch.stack([stack_layers("entity", f"{key}.weight").mT for key in projections])
    weights["projection_bias"] = torch.stack([stack_layers("entity", f"{key}.bias")[:, None] for key in projections])
    for layer, ultra_layer in (("hidden", "entity_model.mlp.0"), ("out", "entity_model.mlp.2")):
        weights[f"{layer}.weight"] = state_dict[f"{ultra_layer}.weight"]
        weights[f"{layer}.bias"] = state_dict[f"{ultra_layer}.bias"]
    return weights
