"""Hashes of the source modules that a job imports, by which a sweep detects results of outdated code."""

import ast
import hashlib
import importlib.util
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from targi.experiments.naming import DIGEST_LENGTH

TRAINING_ENTRY_MODULE = "targi.training.run"
# These modules either cannot affect results, or affect them only through the data, which is hashed separately.
UNHASHED_MODULES = ("targi.io", "targi.terminal", "targi.errors", "targi.files")
# The package of a `_target_` in these sections is hashed even if it is installed. That of an optimizer is not.
METHOD_SECTIONS = ("dataset", "model", "sampler", "loss", "resplits")
LIBRARY_DIRECTORIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def hash_job_modules(config: Mapping[str, object]) -> dict[str, str]:
    """Hash the modules that training and the config's `_target_` entries import, directly or transitively.

    Imports are found statically, and installed libraries are excluded. The hashes cover the syntax tree, so comments
    and formatting do not affect them.

    Returns:
        Each module's hash, sorted by module name.
    """
    targets = _find_targets([section for name, section in config.items() if name != "logger"])
    pending_modules = [TRAINING_ENTRY_MODULE, *(target.rpartition(".")[0] for target in targets)]
    method_targets = _find_targets([config[name] for name in METHOD_SECTIONS])
    method_packages = {name.partition(".")[0] for name in (TRAINING_ENTRY_MODULE, *method_targets)}
    hashes: dict[str, str] = {}
    while pending_modules:
        module = pending_modules.pop()
        if module in hashes or module.startswith(UNHASHED_MODULES):
            continue
        path = _find_source_file(module, method_packages)
        if path is not None:
            package = module if path.stem == "__init__" else module.rpartition(".")[0]
            hashes[module], imported_names = _parse_module(path.read_bytes(), package)
            pending_modules += imported_names
    return dict(sorted(hashes.items()))


def find_changed_modules(old_hashes: Mapping[str, str], new_hashes: Mapping[str, str]) -> list[str]:
    """Return the sorted names of the modules that were added, removed or modified."""
    return sorted(module for module in {*old_hashes, *new_hashes} if old_hashes.get(module) != new_hashes.get(module))


def _find_targets(node: object) -> Iterator[str]:
    """Yield every `_target_` in nested dicts and lists."""
    if isinstance(node, dict):
        if isinstance(node.get("_target_"), str):
            yield node["_target_"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _find_targets(child)


def _find_source_file(module: str, method_packages: set[str]) -> Path | None:
    """Locate `module` without importing it. Return `None` for a library module outside `method_packages`."""
    top_level_name, *submodule_names = module.split(".")
    if not top_level_name or module == "targi":  # `targi/__init__.py` only re-exports, and would pull in every module
        return None
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top_level_name)
        if spec is None:
            return None
        for location in spec.submodule_search_locations or [str(spec.origin).removesuffix(".py")]:
            stem = Path(location, *submodule_names)
            is_library = any(directory in stem.parents for directory in LIBRARY_DIRECTORIES)
            if top_level_name in method_packages or not is_library:
                return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)
    return None


@cache
def _parse_module(source: bytes, package: str) -> tuple[str, list[str]]:
    """Return the hash of `source`, and its imported names. Some of those name attributes and not modules."""
    tree = ast.parse(source)
    imported_names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                imported_names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:DIGEST_LENGTH], imported_names
