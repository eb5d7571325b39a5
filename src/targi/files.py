"""File utilities: atomic writes, overwrite protection, JSON, source hashes and escaping of spreadsheet formulas."""

import hashlib
import json
import os
import re
import shutil
import signal
import stat
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from targi.errors import TargiError

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# The directory that contains `conf`: the package itself in a wheel, or the repository root in a checkout.
PROJECT_ROOT = PACKAGE_DIRECTORY if (PACKAGE_DIRECTORY / "conf").is_dir() else PACKAGE_DIRECTORY.parents[1]

# A spreadsheet evaluates text that starts with one of the first six characters as a formula (CSV injection), and the
# table readers skip a row that starts with "# " or "% ". Leading apostrophes match too, so that escaping is reversible.
_NEEDS_ESCAPING = re.compile(r"'*([=+\-@\t\r]|[#%] )")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and move it to `path` if the block succeeds.

    The content and the directory entry are synced to disk. A symbolic link is followed, and a replaced file keeps its
    mode. An existing directory is updated in place: the new files replace those of the same names, and its other
    entries are kept. SIGINT and SIGTERM are deferred until all the files are moved.

    Raises:
        TargiError: If the block or the move raises an `OSError`.
    """
    target = Path(os.path.realpath(path))
    is_directory = target.is_dir()
    temporary_path = (target if is_directory else target.parent) / f".{uuid.uuid4().hex[:12]}.partial"
    with exit_cleanly_on_sigterm():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_file():  # a private file's content must never be world-readable
                temporary_path.touch(target.stat().st_mode | stat.S_IWUSR)
            yield temporary_path
            _sync_recursively(temporary_path)
            if is_directory and temporary_path.is_dir():
                _replace_entries({entry: target / entry.name for entry in temporary_path.iterdir()})
            else:
                _replace_entries({temporary_path: target})
            sync_directory(temporary_path.parent)
        except OSError as error:
            raise TargiError(f"cannot write {path}: {error.strerror or error}") from error
        finally:
            if os.path.isdir(temporary_path):
                shutil.rmtree(temporary_path)
            elif os.path.exists(temporary_path):
                temporary_path.unlink()


def sync_directory(path: Path) -> None:
    """Flush the entries of the directory `path` to disk, so that a new or renamed file survives a power failure."""
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_to_fallback_path(path: Path, tag: str, write: Callable[[Path], None], *, is_directory: bool = False) -> Path:
    """Save output that must not or cannot replace `path` under a new name, which only this user can read.

    Args:
        path: The intended path. The output is saved next to it or, if that fails, in the temporary directory.
        tag: A word to include in the new name.
        write: Writes the output to an existing empty file or directory.
        is_directory: Whether the output is a directory.

    Returns:
        The path that was written.
    """
    path = Path(os.path.abspath(path))
    stem, suffix = (path.name, "") if is_directory else (path.stem, path.suffix)
    name = f"{stem}-{tag}-{uuid.uuid4().hex[:6]}{suffix}"

    def write_into(directory: Path) -> Path:
        fallback_path = directory / name
        with ExitStack() as cleanup:
            if is_directory:
                fallback_path.mkdir(0o700)
                cleanup.callback(fallback_path.rmdir)
            else:
                fallback_path.touch(0o600, exist_ok=False)
                cleanup.callback(fallback_path.unlink)
            write(fallback_path)
            cleanup.pop_all()
        return fallback_path

    try:
        return write_into(path.parent)
    except OSError, TargiError:
        return write_into(Path(tempfile.gettempdir()))


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver any SIGINT or SIGTERM only after the block. Outside the main thread, which handles them, do nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with ExitStack() as pending_signals, ExitStack() as handlers:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if (previous_handler := signal.getsignal(signal_number)) is not None:  # None: not installed from Python
                signal.signal(signal_number, lambda number, _: pending_signals.callback(signal.raise_signal, number))
                handlers.callback(signal.signal, signal_number, previous_handler)
        yield


@contextmanager
def exit_cleanly_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit` within the block, so that `finally` clauses run.

    Does nothing outside the main thread, or if the program has installed its own handler.
    """
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def check_replaceable(path: Path, description: str, has_expected_content: Callable[[Path], bool]) -> None:
    """Raise `TargiError` unless `path` is absent, an empty file, or an earlier output of the same type.

    Args:
        path: The output path.
        description: The type of output, for the error message: "a report", for example.
        has_expected_content: Returns whether an existing, non-empty file is of that type.
    """
    if not path.exists():
        return
    if path.is_file() and (path.stat().st_size == 0 or has_expected_content(path)):
        return
    raise TargiError(f"{path} exists and is not {description}, so it is not replaced; move it or choose another path")


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, without translating newlines."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object) -> None:
    """Write `value` atomically as indented JSON."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    """Parse a JSON file, and raise `TargiError` if it is unreadable or invalid."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TargiError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


@cache
def hash_sources(path: Path) -> str:
    """Return a hash of a source file, or of all the Python files in a directory."""
    files = [path] if path.is_file() else sorted(path.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def escape_spreadsheet_cell[Value](value: Value) -> Value | str:
    """Prefix an apostrophe to a string that would be read as a formula or comment. Return other values unchanged."""
    return f"'{value}" if isinstance(value, str) and _NEEDS_ESCAPING.match(value) else value


def unescape_spreadsheet_cell(cell: str) -> str:
    """Invert `escape_spreadsheet_cell`."""
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPING.match(cell) else cell


def _sync_recursively(path: Path) -> None:
    if path.is_dir():
        for entry in path.iterdir():
            _sync_recursively(entry)
        sync_directory(path)
    else:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _replace_entries(targets_by_source: dict[Path, Path]) -> None:
    """Rename each source to its target, with the mode of any file that it replaces."""
    for source, target in targets_by_source.items():
        if target.is_file():
            shutil.copymode(target, source)
    with defer_signals():
        for source, target in targets_by_source.items():
            source.replace(target)
