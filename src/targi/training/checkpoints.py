"""Checkpoints that survive a crash or a full disk, and load with `weights_only=True`."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from targi.errors import TargiError
from targi.files import write_atomically
from targi.serialization.migrations import migrate_checkpoint

LAST_CHECKPOINT = "last.ckpt"
PREVIOUS_CHECKPOINT = "previous.ckpt"

type Checkpoint = dict[str, Any]  # Lightning's format, to which each component adds its entries


def find_latest_checkpoint(directory: Path) -> Path | None:
    """Return `last.ckpt`, or else `previous.ckpt`, or `None` if `directory` has neither."""
    paths = directory / LAST_CHECKPOINT, directory / PREVIOUS_CHECKPOINT
    return next(filter(Path.exists, paths), None)


def create_resume_checkpoint_callback(directory: Path) -> ModelCheckpoint:
    """Return the callback that writes `last.ckpt` after every epoch."""
    filename = Path(LAST_CHECKPOINT).stem
    return ModelCheckpoint(directory, filename, save_on_train_epoch_end=True, enable_version_counter=False)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes atomically, keeps the replaced `last.ckpt` as `previous.ckpt`, and verifies checksums on loading."""

    def save_checkpoint(self, checkpoint: Checkpoint, path: str | Path, storage_options: object = None) -> None:
        path = Path(path)
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())
            if path.name == LAST_CHECKPOINT and path.exists():
                path.replace(path.with_name(PREVIOUS_CHECKPOINT))

    def load_checkpoint(
        self, path: str | Path, map_location: object = None, weights_only: bool | None = None
    ) -> Checkpoint:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, OSError, ValueError, EOFError) as error:
            raise TargiError(f"{path} is damaged. Delete it and resume again, from the previous checkpoint") from error
        return migrate_checkpoint(checkpoint)
