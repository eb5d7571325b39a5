"""Lazy re-exports (PEP 562), so that importing a package does not import the modules that define its public names."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def create_export_hooks(
    package: str, defining_modules: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`.

    Args:
        package: The package's `__name__`.
        defining_modules: For each lazy name, the module that defines it, relative to `package`.
    """

    def get_attribute(name: str) -> object:
        if name not in defining_modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{defining_modules[name]}"), name)

    def list_attributes() -> list[str]:
        return sorted({*vars(sys.modules[package]), *defining_modules})

    return get_attribute, list_attributes
