"""The `targi fit` command. Slow imports are deferred until the arguments are validated."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from targi.cli.options import DEFAULT_INPUT_OPTIONS, InputOptions
from targi.errors import validate_number
from targi.fitting.options import FitOptions
from targi.fitting.time_budget import DEFAULT_MINUTES, TimeBudget

if TYPE_CHECKING:
    import pandas as pd

STACK_TITLES = {"known": "Queries from an entity with facts", "isolated": "Queries from an entity with no facts"}


def fit(
    facts: str,
    model_directory: Path,
    /,
    *,
    minutes: float = DEFAULT_MINUTES,
    reviewed: Path | None = None,
    text_model: str | None = None,
    text_prompt: str | None = None,
    structure_only: Annotated[bool, Parameter(help="Use no names, types or descriptions.")] = False,
    device: str | None = None,
    files: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """Fit a model to one graph and its names, for better predictions.

    Args:
        facts: Any source of facts, a benchmark directory or a benchmark's name.
        model_directory: The directory to write. Pass it to any command as --model.
        minutes: The time limit. A small graph needs less.
        reviewed: A file of facts, each marked accepted or rejected.
        text_model: A sentence-transformers model's name or directory. Default: character n-grams, with no download.
        text_prompt: The prefix that the text model expects before each text, such as 'query: '.
        device: cpu, cuda or cuda:N. Default: a GPU if there is one.
    """
    budget = TimeBudget(60 * validate_number("--minutes", minutes, exclusive=True))
    options = FitOptions(
        text_model=text_model, text_prompt=text_prompt, structure_only=structure_only, device=device, caller="command"
    )

    from targi.fitting.destination import reserve_destination
    from targi.fitting.inputs import read_fit_dataset
    from targi.terminal import print_note

    with reserve_destination(model_directory) as destination:
        dataset = read_fit_dataset(facts, files.read_options, files.nodes, reviewed)
        for note in dataset.get_reading_notes():
            print_note(note)

        from targi.fitting.pipeline import fit_dataset

        report = fit_dataset(
            dataset,
            destination,
            budget,
            options,
            report_stage=lambda description: print_note(f"{budget.elapsed_seconds:4.0f} s  {description}"),
            report_partial_fit=_print_report,
        )
    _print_report(report)
    print_note(f"Wrote {model_directory} after {budget.elapsed_seconds:.0f} s. Use it with --model {model_directory}")


def _print_report(report: pd.DataFrame) -> None:
    from targi.terminal import print_note, print_table

    for stack_name, results in report.groupby("queries", sort=False):
        rows = [
            (result["source"], result["mrr"], _format_gain(result["gain"], result["error"]), result["verdict"])
            for result in results.to_dict("records")
        ]
        print_table(["source", "MRR", "gain", ""], rows, STACK_TITLES[str(stack_name)])
    for note in report.attrs["notes"]:
        print_note(note)


def _format_gain(gain: float, standard_error: float) -> str:
    return "" if math.isnan(gain) else f"{gain:+.3f} ± {standard_error:.3f}"
