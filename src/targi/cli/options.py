"""The option groups for reading a graph and choosing a model, which several commands share."""

import importlib
import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

from targi.errors import TargiError
from targi.io.options import ReadKeywords, ReadOptions

if TYPE_CHECKING:
    from targi.graph.graph import Graph
    from targi.models.base import Model

FactsArgument = Annotated[str, Parameter(help="A file of facts, an archive, or a quoted glob of several files.")]


@Parameter(name="*", group=Group("Reading", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """The flags that control how the facts are read."""

    nodes: Annotated[str | None, Parameter(help="A node table: ids, with names, types or descriptions.")] = None
    columns: Annotated[
        str | None, Parameter(help="HEAD,RELATION,TAIL or HEAD,TAIL: the columns, by name or by number from 1.")
    ] = None
    encoding: Annotated[str | None, Parameter(help="The encoding of text that is not UTF-8, such as cp1252.")] = None
    separator: Literal["tab", "comma", "semicolon", "bar", "space"] | None = None
    skip_incomplete: Annotated[bool, Parameter(help="Skip the rows with an empty head, relation or tail.")] = False
    id_spaces: Annotated[
        Literal["shared", "separate"] | None, Parameter(help="Whether head 1 and tail 1 are one entity or two.")
    ] = None
    node_id: Annotated[str | None, Parameter(help="The id column of the node table.")] = None
    weight_column: Annotated[str | None, Parameter(help="The column of the facts' weights.")] = None
    time_column: Annotated[str | None, Parameter(help="The column of the facts' times, or start times.")] = None
    end_time_column: Annotated[str | None, Parameter(help="The column of the facts' end times.")] = None
    where: Annotated[str | None, Parameter(help="A filter on the facts, such as 'weight >= 4 and time < 2020'.")] = None
    mapping: Annotated[str | None, Parameter(help="A YAML file that overrides how tables become facts.")] = None
    query: Annotated[str | None, Parameter(help="An SQL query whose result is the table of facts.")] = None
    keep_nulls: Annotated[bool, Parameter(help="Read NULL as a label, not as a missing value.")] = False

    @property
    def read_options(self) -> ReadOptions:
        """These flags, in the form that the readers take."""
        keywords = {name: getattr(self, name) for name in ReadKeywords.__annotations__}
        return ReadOptions(self.columns, **keywords, caller="command")

    def read_graph(self, facts: str) -> Graph:
        """Read the graph in `facts`, and print the reader's notes."""
        from targi.io.load import read_graph
        from targi.terminal import print_note

        result = read_graph(facts, self.read_options, self.nodes)
        for note in result.notes:
            print_note(note)
        return result.graph


@Parameter(name="*", group=Group("Model", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The flags that choose a model and its device."""

    model: Annotated[
        str | None, Parameter(help="A run or model directory, or ULTRA's .pth file. Default: the pre-trained model.")
    ] = None
    module: Annotated[str | None, Parameter(name="--import", help="The module that defines a custom model.")] = None
    device: Annotated[str, Parameter(help="cpu, cuda or cuda:N.")] = "cpu"

    @property
    def is_default(self) -> bool:
        """Whether this is the pre-trained model on the CPU, which a `Predictor` loads without importing torch."""
        return self == ModelOptions()

    def load_unless_default(self) -> Model | None:
        """Return the `model` argument of a `Predictor`. For the default model, compile its kernels and return None."""
        if not self.is_default:
            return self.load_model()
        precompile_with_progress()
        return None

    def load_model(self) -> Model:
        """Import `module` if it is set, and load the model onto `device`."""
        from targi.serialization.models import load_model

        if self.module:
            sys.path.append(os.getcwd())
            try:
                importlib.import_module(self.module)
            except ImportError as error:
                raise TargiError(f"cannot import {self.module}: {error}") from error
        model = load_model(self.model)
        if sys.stderr.isatty():
            _register_compilation_notice()
        try:
            return model.to(self.device)
        except (RuntimeError, AssertionError) as error:
            raise TargiError(f"cannot use --device {self.device}: {str(error).splitlines()[0]}") from error


DEFAULT_INPUT_OPTIONS = InputOptions()
DEFAULT_MODEL_OPTIONS = ModelOptions()


def precompile_with_progress() -> None:
    """Compile the default model's kernels with a progress bar, unless they are cached."""
    from targi.prediction.precompile import precompile_kernels
    from targi.terminal import show_progress_bar

    with show_progress_bar("Compiling kernels, once for this machine") as progress:
        precompile_kernels(progress)


def _register_compilation_notice() -> None:
    """Print a note when the first kernel is compiled. Numba sends this event only for a kernel that is not cached."""
    from numba.core import event

    from targi.terminal import print_note

    class CompilationNotifier(event.Listener):
        def on_start(self, _event: event.Event) -> None:
            event.unregister("numba:compile", self)
            print_note("Compiling kernels for this machine. That happens once, and takes up to a minute.")

        def on_end(self, _event: event.Event) -> None:
            pass

    event.register("numba:compile", CompilationNotifier())
