"""Serialises a sampler's attributes as tensors and built-in values, which `torch.load(weights_only=True)` accepts.

Each value is stored as a pair of a type tag and a payload. The tags are part of the checkpoint format.
"""

import random
from collections import deque
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

type SamplerState = dict[str, Any]  # as torch's state dicts, its values depend on the class that wrote it
type TaggedValue = tuple[str, Any]  # the payload's type depends on the tag


class NotSerializableError(Exception):
    """A value is not, or contains something other than, plain data, an array or a random generator."""


def serialize_attributes(instance: object) -> dict[str, TaggedValue]:
    """Return the serialisable attributes of `instance`. Its constructor must recreate the others, such as functions."""
    state = {}
    for name, value in vars(instance).items():
        try:
            state[name] = _serialize_value(value)
        except NotSerializableError:
            continue
    return state


def restore_attributes(instance: object, state: dict[str, TaggedValue]) -> None:
    """Set the attributes of `instance` from a result of `serialize_attributes`."""
    for name, tagged_value in state.items():
        setattr(instance, name, _deserialize_value(tagged_value, getattr(instance, name, None)))


def relocate_tensors[State](state: State, source: str | None, target: str | None) -> State:
    """Return a copy of a sampler's state in which the tensors recorded on device `source` are recorded on `target`.

    A checkpoint records the training device as `None`, so that a run can resume on another device.
    """

    def relocate_value(value: object) -> object:
        match value:
            case ("tensor", (Tensor() as tensor, device)) if device == source:
                return "tensor", (tensor, target)
            case dict() if type(value) is dict:
                return {key: relocate_value(item) for key, item in value.items()}
            case list() | tuple() if type(value) in (list, tuple):
                return type(value)(map(relocate_value, value))
        return value

    return cast(State, relocate_value(state))


def _serialize_value(value: object) -> TaggedValue:
    match value:
        case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
            return "array", torch.tensor(value)
        case None | bool() | int() | float() | str():
            return "plain", value
        case Tensor():
            return "tensor", (value.detach().cpu().clone(), str(value.device))
        case dict():
            return "dict", [(_serialize_value(key), _serialize_value(item)) for key, item in value.items()]
        case list() | tuple() | set() | deque() if type(value) in (list, tuple, set, deque):
            return type(value).__name__, [_serialize_value(item) for item in value]
        case torch.Generator():
            return "torch generator", value.get_state()
        case np.random.Generator():
            return "numpy generator", _serialize_value(value.bit_generator.state)
        case random.Random():
            return "python generator", value.getstate()
    raise NotSerializableError


def _deserialize_value(tagged_value: TaggedValue, initial: Any = None) -> Any:
    """Invert `_serialize_value`.

    Args:
        tagged_value: The stored value.
        initial: The value that the constructor made. It supplies what is not stored: a `defaultdict`'s factory, a
            `deque`'s `maxlen`, or a generator's device and algorithm.
    """
    tag, payload = tagged_value
    match tag:
        case "plain":
            return payload
        case "array":
            return payload.numpy()[()]  # a scalar, if it has no dimensions
        case "tensor":
            tensor, device = payload
            return tensor.to(device)
        case "dict":
            mapping = initial if isinstance(initial, dict) else {}
            items = []
            for tagged_key, tagged_item in payload:
                key = _deserialize_value(tagged_key)
                items.append((key, _deserialize_value(tagged_item, mapping.get(key))))
            mapping.clear()
            dict.update(mapping, items)  # `Counter.update` would count the pairs
            return mapping
        case "deque":
            return deque(map(_deserialize_value, payload), getattr(initial, "maxlen", None))
        case "torch generator":
            return (initial or torch.Generator()).set_state(payload)
        case "numpy generator":
            numpy_generator = initial or np.random.default_rng()
            numpy_generator.bit_generator.state = _deserialize_value(payload)
            return numpy_generator
        case "python generator":
            python_generator = random.Random()
            python_generator.setstate(payload)
            return python_generator
    return {"list": list, "tuple": tuple, "set": set}[tag](map(_deserialize_value, payload))
