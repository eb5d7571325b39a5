"""Building objects from `_target_` configs, with errors that name the config key."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig, OmegaConf

from targi.errors import TargiError, is_out_of_memory
from targi.training.config import ConfigSection, compose_config, reject_unknown_keys

INSTANCE_KEY = "instance_of"  # marks a hyperparameter that was given as an object, which a checkpoint cannot hold


def resolve_component(group: str, component: object) -> Any:
    """Normalize a constructor argument that selects an option of a config group.

    Args:
        group: The group's name, such as `"sampler"`.
        component: `None` for the group's default, an option's name, a config mapping, or an object.

    Returns:
        The config as a plain `dict`, or the object unchanged.
    """
    match component:
        case None:
            return deepcopy(_compose_cached()[group])
        case str():
            return deepcopy(_compose_cached(f"{group}={component}")[group])
        case DictConfig():
            return OmegaConf.to_container(component, resolve=True)
        case Mapping() if INSTANCE_KEY in component:
            raise TargiError(
                f"the checkpoint cannot rebuild its {group}, which was given as an instance of "
                f"{component[INSTANCE_KEY]}; pass {group}=... to load_from_checkpoint"
            )
        case Mapping():
            return OmegaConf.to_container(OmegaConf.create(dict(component)))
    return component


def to_hyperparameter(component: object) -> ConfigSection | None:
    """Return what a checkpoint stores for a resolved component, such that it loads with `weights_only=True`."""
    if component is None or isinstance(component, dict):
        return component
    return {INSTANCE_KEY: f"{type(component).__module__}.{type(component).__qualname__}"}


def instantiate_component(key: str, config: object, **defaults: object) -> Any:
    """Call the `_target_` of `config`. Anything but a `dict` is returned unchanged.

    Args:
        key: The config's dotted key, for error messages.
        config: The config.
        **defaults: Arguments to pass if the target has such a parameter and `config` does not set it.
    """
    if not isinstance(config, dict):
        return config
    try:
        if not defaults:
            return instantiate(config, _convert_="all")
        # Bound after Hydra has built the partial, since Hydra would copy them and instantiate any `_target_` in them.
        factory = instantiate(config, _convert_="all", _partial_=True)
        parameters = inspect.signature(factory.func).parameters
        return factory(**{name: defaults[name] for name in defaults if name in parameters and config.get(name) is None})
    except (InstantiationException, TypeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
        if isinstance(cause, TargiError) or is_out_of_memory(cause):
            raise cause from None
        if isinstance(cause, TypeError):
            reject_unknown_arguments(key, config, follow_kwargs=True)
        raise TargiError(f"cannot instantiate {key}: {' '.join(str(cause).split())}") from error


def reject_unknown_arguments(key: str, config: ConfigSection, follow_kwargs: bool = False) -> None:
    """Raise `TargiError` for a key of `config`, at any depth, that is not a parameter of its `_target_`.

    Args:
        key: The config's dotted key, for error messages.
        config: The config.
        follow_kwargs: Assume that a class passes its `**kwargs` to its base class.
    """
    arguments = {name: value for name, value in config.items() if not str(name).startswith("_")}
    for name, value in arguments.items():
        if isinstance(value, dict):
            reject_unknown_arguments(f"{key}.{name}", value, follow_kwargs)
    if config.get("_target_"):
        parameter_names = _get_parameter_names(locate_target(key, config), follow_kwargs)
        if parameter_names is not None:
            reject_unknown_keys(arguments, parameter_names, key)


def locate_target(key: str, config: ConfigSection) -> Callable[..., object]:
    """Import and return the `_target_` of `config`."""
    try:
        return cast(Callable[..., object], get_object(config["_target_"]))
    except (ImportError, ValueError) as error:
        raise TargiError(f"cannot import {key}._target_={config['_target_']}: {error.__cause__ or error}") from error


def _get_parameter_names(target: Callable[..., object], follow_kwargs: bool) -> list[str] | None:
    """Return `None` if `target` accepts any keyword."""
    names: list[str] = []
    for function in target.__mro__ if follow_kwargs and isinstance(target, type) else [target]:
        parameters = inspect.signature(function).parameters.values()
        names += [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            return names
    return None


@cache
def _compose_cached(*overrides: str) -> ConfigSection:
    return dict(compose_config(overrides))
