"""The `targi evaluate` command."""

import json
from typing import Annotated

from cyclopts import Parameter

from targi.cli.options import DEFAULT_INPUT_OPTIONS, DEFAULT_MODEL_OPTIONS, InputOptions, ModelOptions


def evaluate(
    benchmark: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    model_options: ModelOptions = DEFAULT_MODEL_OPTIONS,
) -> None:
    """Compute a model's filtered MR, MRR and Hits@k on a benchmark.

    Args:
        benchmark: A benchmark directory, or the name of a benchmark, such as nl50.
        as_json: Print JSON in the format of a run's results.json.
    """
    from targi.data.benchmarks import resolve_dataset_path
    from targi.data.dataset import read_dataset
    from targi.terminal import print_note

    dataset = read_dataset(resolve_dataset_path(benchmark), input_options.read_options, input_options.nodes)
    dataset = dataset.reject_leaks()

    # These import torch, so they follow the input's validation.
    from targi.evaluation.display import print_metrics
    from targi.experiments.evaluation import evaluate_dataset

    results = evaluate_dataset(dataset, model_options.load_model())
    if as_json:
        print(json.dumps(results, indent=2))
    else:
        print_metrics(results, f"{results['dataset']}: {model_options.model or 'pre-trained evidence model'}")
    for note in results["notes"]:
        print_note(note)
