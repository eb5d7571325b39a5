"""Weights & Biases. Nothing imports this module unless the user chooses `logger=wandb`."""

import os
import shlex
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import wandb
from pytorch_lightning.loggers import WandbLogger
from wandb.sdk import wandb_setup
from wandb.sdk.lib import wbauth

from targi.errors import TargiError
from targi.evaluation.metrics import METRIC_NAMES, flatten_metrics
from targi.evaluation.results import EvaluationResults
from targi.files import write_text
from targi.terminal import print_note
from targi.training.config import ConfigSection, ResolvedConfig, get_logged_hyperparameters

MAX_NAME_LENGTH = 128
MAX_TAG_LENGTH = 64


class WandbRunLogger(WandbLogger):
    """Lightning's W&B logger, with one W&B run for each run directory, so that a resumed job continues its run.

    Args:
        save_dir: The run directory. It keeps the W&B run's id.
        run_config: The run's config, which gives the W&B run its name, group and tags.
        project: The W&B project.
        entity: The W&B user or team, or `None` for the default.
        offline: Record locally. It also does so without credentials, or if wandb's own settings say so.
        tags: Tags besides `dataset:NAME`, `model:NAME` and the like.
        **options: Other arguments of `WandbLogger` or `wandb.init`, such as `name` and `notes`.
    """

    def __init__(
        self,
        save_dir: str,
        run_config: ResolvedConfig,
        project: str,
        entity: str | None = None,
        offline: bool = False,
        tags: Sequence[str] = (),
        **options: Any,
    ) -> None:
        metadata = run_config["about"]
        group = f"{metadata['labels']['dataset']} {metadata['variant']} {metadata['setup']}"
        label_tags = [f"{name}:{value}" for name, value in metadata["labels"].items() if value is not None]
        self._id_path = Path(save_dir) / "wandb_id"
        self._run_id = self._id_path.read_text() if self._id_path.exists() else uuid.uuid4().hex[:12]
        defaults: ConfigSection = {
            "id": self._run_id,
            "name": _truncate_text(f"{group} seed={run_config['seed']}", MAX_NAME_LENGTH),
            "group": _truncate_text(group, MAX_NAME_LENGTH),
            "tags": [_truncate_text(tag, MAX_TAG_LENGTH) for tag in (*label_tags, *tags)],
            "config": get_logged_hyperparameters(run_config),
            "settings": {"silent": True, "console": "off"} | options.pop("settings", {}),
        }
        self.is_offline = offline or _is_offline_by_default()
        if self.is_offline:  # `offline=True` would make Lightning set WANDB_MODE for the whole process
            defaults |= {"mode": "offline", "resume": None}
        super().__init__(save_dir=save_dir, project=project, entity=entity, **defaults | options)

    def start_run(self) -> None:
        write_text(self._id_path, self._run_id)
        if self.is_offline:
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        try:
            run = self.experiment
        except (wandb.Error, TypeError) as error:
            raise TargiError(f"W&B could not start ({error}); logger.offline=true needs no connection") from error
        if run.disabled:
            print_note("W&B is disabled by its own settings; nothing is recorded.")
        else:
            print_note("W&B records offline; nothing is sent." if run.offline else f"W&B records online: {run.url}")

    def log_results(self, results: EvaluationResults, model_directory: Path) -> None:
        """Log the best epoch's metrics as `best/...`, its table of metrics by relation, and the model."""
        splits = ("valid", results["valid"]), ("test", results["test"])
        split_results = {name: metrics for name, metrics in splits if metrics}
        rows = [
            [split_name, relation, metrics["queries"], *(metrics[name] for name in METRIC_NAMES)]
            for split_name, split_metrics in split_results.items()
            for relation, metrics in split_metrics["by_relation"].items()
        ]
        self.log_table("by_relation", columns=["split", "relation", "queries", *METRIC_NAMES], data=rows)
        for split_name, metrics in split_results.items():
            self.experiment.summary.update(flatten_metrics(metrics, f"best/{split_name}"))
        self.experiment.summary.update({"best_epoch": results["best_epoch"], "train_seconds": results["train_seconds"]})
        self.experiment.log_artifact(str(model_directory), name=f"model-{self.experiment.id}", type="model")

    def finish_run(self, exit_code: int) -> None:
        run = self.experiment
        if run.offline:
            directories = sorted(Path(run.dir).parents[1].glob("offline-run-*"))  # one for each start of the job
            print_note(f"W&B recorded offline. To upload: {shlex.join(['wandb', 'sync', *map(str, directories)])}")
        elif not run.disabled:
            print_note(f"W&B run: {run.url}")
        run.finish(exit_code)


def has_credentials() -> bool:
    """Whether wandb has credentials, wherever it keeps them, for its configured server. It contacts no server."""
    try:
        host = wandb_setup.singleton().settings.base_url
        return bool(wbauth.authenticate_session(host=host, source="targi", prompt=False, update_session=False))
    except wandb.Error as error:
        raise TargiError(f"W&B's credentials cannot be used ({error}); logger.offline=true needs none") from error


def _is_offline_by_default() -> bool:
    """The mode comes from WANDB_MODE or from the settings file that `wandb offline` writes."""
    mode = wandb_setup.singleton().settings.mode
    return mode in ("offline", "dryrun") or (mode != "disabled" and not has_credentials())


def _truncate_text(text: str, max_length: int) -> str:
    """Remove the middle of a long text: its start names the dataset, and its end distinguishes runs."""
    return text if len(text) <= max_length else f"{text[: max_length // 2 - 3]}...{text[-max_length // 2 :]}"
