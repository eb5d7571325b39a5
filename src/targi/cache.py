"""A per-user LRU disk cache for data that is slow to derive from a large graph. Cache failures are never errors."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from targi.errors import TargiError
from targi.files import PACKAGE_DIRECTORY, hash_sources, write_atomically

MIN_CACHED_SIZE = 20_000  # facts or texts; fewer are prepared in a few seconds
MAX_CACHE_BYTES = 1 << 30
DISABLING_VARIABLE = "TARGI_NO_CACHE"

type Arrays = dict[str, np.ndarray]


def is_cacheable(size: int) -> bool:
    """Return whether the cache is enabled and an input of `size` facts or texts is large enough to use it."""
    return size >= MIN_CACHED_SIZE and not os.environ.get(DISABLING_VARIABLE)


def locate_entry(*key: object) -> Path:
    """Return the path for `key` and this release's code, and mark any entry there as recently used."""
    name = hashlib.sha256(repr((key, hash_sources(PACKAGE_DIRECTORY))).encode()).hexdigest()
    path = user_cache_path("targi") / "prepared" / f"{name}.entry"
    with suppress(OSError):
        os.utime(path)
    return path


def store_entry(path: Path, write: Callable[[Path], None]) -> None:
    """Call `write(path)`, and then evict the least recently used entries beyond `MAX_CACHE_BYTES`."""
    with suppress(OSError, TargiError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # an existing entry is corrupt, or it would have been loaded
        write(path)
        total_bytes = 0
        for entry in sorted(path.parent.glob("*.entry"), key=os.path.getmtime, reverse=True):
            size = entry.stat().st_size
            if total_bytes + size > MAX_CACHE_BYTES:
                entry.unlink()
            else:
                total_bytes += size


def load_or_compute_arrays(name: str, inputs: np.ndarray, compute: Callable[[], Arrays]) -> Arrays:
    """Return `compute()`, which must depend only on `name` and `inputs`, from the cache if `inputs` has many rows."""
    if not is_cacheable(len(inputs)):
        return compute()
    path = locate_entry(name, inputs.shape, hashlib.sha256(inputs.tobytes()).hexdigest())
    with suppress(OSError, EOFError, ValueError, BadZipFile), np.load(path) as archive:  # verifies checksums
        return dict(archive)
    arrays = compute()

    def write_arrays(path: Path) -> None:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    store_entry(path, write_arrays)
    return arrays
