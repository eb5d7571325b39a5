"""The `targi` entry point, which dispatches to a command and turns expected errors into one-line messages."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Callable
from pathlib import PurePath

from cyclopts import App, CycloptsError, Parameter

from targi.cli import apply, dashboard, evaluate, fit, inspect, mine, predict, report, rules, score, serve, split, trust
from targi.errors import TargiError, describe_out_of_memory, exit_with_error, is_out_of_memory

COMMANDS: list[Callable[..., None]] = [  # each is named after its module
    predict.predict,
    score.score,
    rules.rules,
    trust.trust,
    fit.fit,
    serve.serve,
    apply.apply_decisions,
    mine.mine,
    inspect.inspect,
    split.split,
    evaluate.evaluate,
    report.report,
    dashboard.dashboard,
]
HYDRA_COMMANDS = {  # Hydra parses their arguments; each has a module with a `run_hydra_command` function
    "train": "Train a model, or run a sweep. Takes Hydra overrides such as dataset=nl50 sampler=arns.",
    "shards": "Answer a file of queries in parallel Hydra jobs: facts=... queries=... out=... shards=8.",
}
USAGE_EXIT_CODE = 2
INTERRUPT_EXIT_CODE = 130  # 128 + SIGINT
GC_THRESHOLD = 100_000  # allocations between collections; imports create about a million long-lived objects
# Idle OpenMP threads otherwise spin for milliseconds, which slows a run over 10-fold on a busy machine.
OPENMP_SPIN_SETTING = "GOMP_SPINCOUNT", "1000"


def main(arguments: list[str] | None = None) -> None:
    """Run a command. With no `arguments`, read them from `sys.argv` and also apply process-wide settings."""
    if arguments is None:
        arguments = sys.argv[1:]
        _tune_process()
    os.environ.setdefault(*OPENMP_SPIN_SETTING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may not cover every label
    try:
        if arguments and arguments[0] in HYDRA_COMMANDS:
            importlib.import_module(f"targi.cli.{arguments[0]}").run_hydra_command(arguments[1:])
        else:
            _create_app()(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        exit_with_error(_redact_arguments(str(error), arguments), USAGE_EXIT_CODE)
    except TargiError as error:
        exit_with_error(_redact_arguments(str(error), arguments))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        exit_with_error(describe_out_of_memory(error))
    except BrokenPipeError:  # as in `targi predict ... | head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        exit_with_error(_redact_arguments(str(error), arguments))
    except KeyboardInterrupt:
        sys.exit(INTERRUPT_EXIT_CODE)


def _redact_arguments(message: str, arguments: list[str]) -> str:
    """Remove from `message` the password of any database URL among `arguments`, which errors may quote."""
    from targi.io.databases import redact_source

    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("-") else argument
        for spelling in (value, str(PurePath(value))):  # a parameter of type `Path` collapses slashes
            redacted = redact_source(spelling)
            message = message.replace(spelling, redacted).replace(repr(spelling), repr(redacted))
    return message


def _tune_process() -> None:
    """Apply the process-wide settings that speed up a command. A caller that embeds `main` keeps its settings."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # NumPy's and SciPy's idle threads spin against each other


def _skip_final_collection() -> None:
    """Skip the garbage collection at exit, which would visit every object of every library."""
    if "triton" not in sys.modules:  # torch's optimizers import it, and it reports uncollected objects as leaks
        gc.freeze()


def _create_app() -> App:
    app = App(
        name="targi",
        help="Predict missing facts in knowledge graphs.",
        help_format="plaintext",
        help_formatter="plain",
        default_parameter=Parameter(negative=()),
        result_action="return_none",
    )
    for index, command in enumerate(COMMANDS):
        app.command(command, name=command.__module__.rpartition(".")[2], sort_key=index)
    for name, summary in HYDRA_COMMANDS.items():
        app.command(App(name=name, help=summary, sort_key=len(COMMANDS)))
    return app
