"""Evaluation of a saved model on a benchmark, in the filtered ranking protocol."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from targi.data.benchmarks import resolve_dataset_path
from targi.data.dataset import Dataset, read_dataset
from targi.errors import TargiError
from targi.evaluation.metrics import collect_provenance, evaluate_splits, pool_metrics, reject_memorised_targets
from targi.evaluation.results import EvaluationResults
from targi.evaluation.sparse import create_scorer
from targi.io.formats import TableSource
from targi.io.options import ReadKeywords, ReadOptions
from targi.models.base import Model
from targi.models.protocols import FittedToGraph
from targi.serialization.models import load_model


def evaluate(
    folder: str | Path,
    model: Model | str | Path | None = None,
    columns: Sequence[str | int] | None = None,
    *,
    nodes: TableSource | None = None,
    **options: Unpack[ReadKeywords],
) -> EvaluationResults:
    """Compute a model's filtered MR, MRR and Hits@k on a benchmark's validation and test targets.

    Args:
        folder: A benchmark directory, or the name of a benchmark, such as `"nl50"`.
        model: A model, or a path that `load_model` accepts. Default: the pre-trained evidence model.
        columns: As in `load_graph`.
        nodes: A node table. Default: the benchmark's, if it has one.
        **options: The further keywords of `load_graph`.

    Returns:
        A dict in the format of a run's `results.json`, with the metrics under `valid`, `test` and `valid_and_test`.
    """
    read_options = ReadOptions(columns, **options)
    dataset = read_dataset(resolve_dataset_path(folder), read_options, nodes).reject_leaks()
    return evaluate_dataset(dataset, model)


def evaluate_dataset(dataset: Dataset, model: Model | str | Path | None) -> EvaluationResults:
    """Evaluate `model` with only the known facts of `dataset` as its input.

    Raises:
        TargiError: `dataset` has no targets, or `model` was fitted on some of them. A model that was fitted on all
            validation targets is not an error: it is evaluated on the test targets only.
    """
    if not len(dataset.valid) + len(dataset.test):
        notes = " ".join(dataset.notes)
        raise TargiError(
            f"{dataset.name} has no targets to rank. A benchmark has valid.txt or test.txt beside train.txt or "
            f"msg.txt; create one with `targi split`. {notes}"
        )
    model = model if isinstance(model, Model) else load_model(model)
    provenance = collect_provenance(dataset, model.device)
    splits: tuple[str, ...] = ("valid", "test")
    if model.scores_isolated_entities:
        dataset = dataset.with_isolated_entities()
        provenance["notes"] = dataset.notes + dataset.describe_shortcuts()
    if isinstance(model, FittedToGraph):
        if len(dataset.test) and len(dataset.valid) and model.is_used_for_fitting(dataset.known, dataset.valid).all():
            splits = ("test",)
            provenance["notes"].append("The model was fitted on the validation targets, so they are not scored.")
        reject_memorised_targets(model, dataset, splits)
    metrics_by_split = evaluate_splits(create_scorer(model, dataset.known), dataset, splits)
    valid_metrics = metrics_by_split.get("valid")
    test_metrics = metrics_by_split["test"]
    return {
        "valid": valid_metrics,
        "test": test_metrics,
        "valid_and_test": pool_metrics(valid_metrics, test_metrics) if valid_metrics and test_metrics else None,
        "steps": 0,
        "train_seconds": 0.0,
        **provenance,  # type: ignore[typeddict-item]  # mypy requires the optional keys too in a `**` item
    }
