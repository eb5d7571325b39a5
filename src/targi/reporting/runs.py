"""Finished runs, read from their directories and grouped by dataset and variant."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd
import yaml

from targi.errors import TargiError
from targi.files import read_json
from targi.reporting.names import SUPERSEDED_DIRECTORY
from targi.serialization.migrations import migrate_config

if TYPE_CHECKING:  # these import torch and Hydra, which a report does not need
    from targi.evaluation.results import EvaluationResults, SplitMetrics
    from targi.training.config import RunMetadata


@dataclass(frozen=True)
class FinishedRun:
    """A run directory that has a `results.json`."""

    directory: Path
    metadata: RunMetadata  # the `about` section of its config
    results: EvaluationResults

    @property
    def is_trained(self) -> bool:
        return self.results["steps"] > 0

    @property
    def variant(self) -> str:
        """The variant name. That of an untrained run omits the training options, which had no effect."""
        if self.is_trained:
            return self.metadata["variant"]
        model_name, *words = self.metadata["variant"].split()
        labels = self.metadata["labels"]
        unused_words = (labels["sampler"], labels["loss"], "trainer.max_epochs=0")
        return " ".join([model_name, *(word for word in words if word not in unused_words)])

    @property
    def split(self) -> Literal["valid", "test"]:
        """The reported split. The best trial of a search reports validation metrics, as the others were not tested."""
        return "test" if self.results["test"] and not self.metadata.get("trial") else "valid"

    @property
    def metrics(self) -> SplitMetrics:
        """The metrics of the reported split."""
        metrics = self.results[self.split]
        if metrics is None:
            raise TargiError(f"{self.directory} has no validation or test metrics to report")
        return metrics

    def read_history(self) -> pd.DataFrame:
        """Return `metrics.csv`, with one row per epoch, indexed by step. It is empty for a model with no weights."""
        path = self.directory / "metrics.csv"
        return pd.read_csv(path).set_index("step") if path.exists() else pd.DataFrame()


type RunsByVariant = dict[str, list[FinishedRun]]  # the runs in one list differ only in their seed


def collect_runs(root: Path) -> tuple[dict[str, RunsByVariant], list[Path]]:
    """Find the runs in or below `root`, except superseded ones.

    Returns:
        The finished runs by dataset name and variant name, and the directories of the unfinished runs.
    """
    runs = []
    unfinished_directories = []
    for config_path in sorted(root.rglob("config.yaml")):
        if SUPERSEDED_DIRECTORY in config_path.relative_to(root).parts:
            continue
        try:
            metadata = migrate_config(yaml.safe_load(config_path.read_bytes()))["about"]
        except yaml.YAMLError, KeyError, TypeError:
            continue  # another program's config
        results_path = config_path.with_name("results.json")
        if results_path.exists():
            runs.append(FinishedRun(config_path.parent, metadata, read_json(results_path)))
        else:
            unfinished_directories.append(config_path.parent)
    if not runs:
        raise TargiError(f"{root} contains no finished run")
    runs_by_dataset = _group_runs(runs, [(run.results["dataset"], run.metadata["data"]) for run in runs])
    return {name: _group_by_variant(group) for name, group in runs_by_dataset.items()}, unfinished_directories


def _group_by_variant(runs: list[FinishedRun]) -> RunsByVariant:
    """Group one dataset's `runs`. Of several runs with the same config and seed, only the last is kept."""
    unique_runs = {
        (run.variant, run.metadata["setup"] + run.metadata.get("weights", ""), run.results["seed"]): run for run in runs
    }
    keys = sorted(unique_runs)
    return _group_runs([unique_runs[key] for key in keys], [(variant, digest) for variant, digest, _ in keys])


def _group_runs(runs: Sequence[FinishedRun], keys: Sequence[tuple[str, str]]) -> dict[str, list[FinishedRun]]:
    """Group `runs` by their (name, digest) `keys`. A group's name includes its digest only if the name is ambiguous."""
    group_counts = Counter(name for name, _ in set(keys))
    groups: dict[str, list[FinishedRun]] = {}
    for run, (name, digest) in zip(runs, keys, strict=True):
        group_name = name if group_counts[name] == 1 else f"{name} ({digest})"
        groups.setdefault(group_name, []).append(run)
    return groups
