"""A run's `metrics.csv` and its best weights."""

import csv
import io
import time
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor

from targi.errors import TargiError
from targi.files import write_text
from targi.terminal import print_note

SELECTION_METRIC = "valid/mrr"


class History(Checkpoint):
    """Records a row of logged metrics for each epoch and validation, and the model's weights at the best validation.

    Both are stored inside every checkpoint, so one file restores a consistent run after a crash or a move, which a
    logger's file and a separate best checkpoint would not. As a `Checkpoint`, it runs after the module has logged.

    Args:
        path: The CSV file, which is replaced atomically after each row.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[dict[str, float]] = []
        self.best_weights: dict[str, Tensor] = {}
        self.stopped_early = False
        self._start_time = 0.0

    @property
    def best_row(self) -> dict[str, float] | None:
        """The first row with the highest validation MRR, or `None` before any validation."""
        validated_rows = [row for row in self.rows if SELECTION_METRIC in row]
        return max(validated_rows, key=lambda row: row[SELECTION_METRIC], default=None)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning does not checkpoint `should_stop`, and would train on from the checkpoint of an early stop.
        trainer.should_stop = trainer.should_stop or self.stopped_early

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_time = time.perf_counter() - (self.rows[-1]["seconds"] if self.rows else 0)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        row = self._update_row(trainer, excluded_prefixes=("train/",))
        if self.best_row is row:
            weights = pl_module.get_submodule("model").state_dict()
            self.best_weights = {name: weight.cpu().clone() for name, weight in weights.items()}
        if trainer.state.fn != TrainerFn.FITTING:
            self._write_rows(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.stopped_early = trainer.should_stop
        self._update_row(trainer, excluded_prefixes=("train/", "valid/"))  # those of an earlier epoch would persist
        self._write_rows(trainer)

    def state_dict(self) -> dict[str, object]:
        return {"rows": self.rows, "best_weights": self.best_weights, "stopped_early": self.stopped_early}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
        self.best_weights = state_dict["best_weights"]
        self.stopped_early = state_dict["stopped_early"]

    def _update_row(self, trainer: Trainer, excluded_prefixes: tuple[str, ...]) -> dict[str, float]:
        """Add the logged metrics to the row of the current step. A validation before training is epoch 0."""
        is_fitting = trainer.state.fn == TrainerFn.FITTING
        if not self.rows or self.rows[-1]["step"] != trainer.global_step:
            epoch = trainer.current_epoch + 1 if is_fitting else trainer.current_epoch
            self.rows.append({"epoch": epoch, "step": trainer.global_step, "seconds": 0.0})
        row = self.rows[-1]
        for name, value in trainer.callback_metrics.items():
            if not name.startswith(excluded_prefixes):
                row[name] = int(value) if name == "valid/estimated" else float(value)
        if is_fitting:
            row["seconds"] = time.perf_counter() - self._start_time
        return row

    def _write_rows(self, trainer: Trainer) -> None:
        if not trainer.is_global_zero:
            return
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(name for row in self.rows for name in row)))
        writer.writeheader()
        writer.writerows(self.rows)
        try:
            write_text(self.path, text.getvalue())
        except TargiError as error:
            if not isinstance(error.__cause__, PermissionError):  # Windows raises it for a file that Excel has open
                raise
            print_note(f"{error}. Training continues, and the whole file is written again after the next epoch.")
