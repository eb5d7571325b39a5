"""The output directory of a fit: its validation, its lock, and saving. It imports no torch, so that it fails early."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from targi.errors import TargiError
from targi.files import exit_cleanly_on_sigterm, write_to_fallback_path
from targi.models.directory import CONFIG_FILENAME, LABELS_FILENAME, WEIGHTS_FILENAME

ENSEMBLE_FILENAMES = (CONFIG_FILENAME, LABELS_FILENAME, WEIGHTS_FILENAME)
ENSEMBLE_CLASS_JSON = b'"targi.ensemble.model.Ensemble"'
LOCK_FILENAME = ".fit.lock"
FILE_MANAGER_FILENAMES = ("thumbs.db", "desktop.ini")  # Windows' equivalents of `.DS_Store`, in lower case

type ModelWriter = Callable[[Path], None]  # saves the model to the given directory


class ModelDestination:
    """An output directory that `reserve_destination` has locked."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._initial_files = self._stat_model_files()

    def save_finished_model(self, write: ModelWriter) -> None:
        """Save a model, replacing the earlier fit, if any.

        Raises:
            TargiError: If that fails, or another program has written a model file since the fit began. The message
                names the directory to which the model was saved instead.
        """
        try:
            if not self._stat_model_files() <= self._initial_files:
                raise TargiError(f"another program changed the model files in {self.directory}, so they are kept")
            write(self.directory)
        except TargiError as error:
            fallback_directory = write_to_fallback_path(self.directory, "recovered", write, is_directory=True)
            raise TargiError(f"{error}. The new model was saved to {fallback_directory} instead") from error

    def save_partial_model(self, write: ModelWriter) -> Path:
        """Save the model of an interrupted fit where it replaces nothing, and return that directory."""
        if not self._stat_model_files():
            with suppress(TargiError):
                write(self.directory)
                return self.directory
        return write_to_fallback_path(self.directory, "partial", write, is_directory=True)

    def _stat_model_files(self) -> set[tuple[str, int, int]]:
        """Return the name, size and modification time of each model file that exists."""
        paths = [self.directory / name for name in ENSEMBLE_FILENAMES]
        return {(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()}


@contextmanager
def reserve_destination(directory: Path) -> Iterator[ModelDestination]:
    """Create and lock `directory` for one fit. Within the block, SIGTERM raises `SystemExit`.

    The directories that this creates are removed again if nothing is saved to them.

    Raises:
        TargiError: Unless `directory` is writable, is not in use by another fit, and is new, empty or an earlier fit.
    """
    new_directories = [path for path in (directory, *directory.parents) if not os.path.lexists(path)]
    lock_path = directory / LOCK_FILENAME
    with exit_cleanly_on_sigterm(), ExitStack() as cleanup:
        try:
            _check_replaceable(directory)
            for path in reversed(new_directories):
                cleanup.callback(_remove_if_possible, path.rmdir)
            directory.resolve().mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(FileLock(lock_path, blocking=False))
        except Timeout as error:
            raise TargiError(f"another fit is writing to {directory}; wait, or choose another directory") from error
        except OSError as error:
            raise TargiError(f"cannot write {directory}: {error.strerror or error}") from error
        cleanup.callback(_remove_if_possible, lock_path.unlink)
        yield ModelDestination(directory)


def _check_replaceable(directory: Path) -> None:
    """Raise `TargiError` unless `directory` is absent, holds an earlier fit, or has only hidden files."""
    config_path = directory / CONFIG_FILENAME
    if not directory.exists() or (config_path.is_file() and ENSEMBLE_CLASS_JSON in config_path.read_bytes()):
        return
    if not directory.is_dir() or not all(map(_is_hidden, directory.iterdir())):
        raise TargiError(
            f"{directory} exists and is not a model from `targi fit`, so it is not replaced; choose another directory"
        )


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name.lower() in FILE_MANAGER_FILENAMES


def _remove_if_possible(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()
