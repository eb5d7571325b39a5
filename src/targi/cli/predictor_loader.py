"""The steps from a command's options to a `Predictor`, ordered so that bad input is reported before any slow step."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from targi.cli.options import InputOptions, ModelOptions
from targi.cli.results import MissingOption
from targi.errors import TargiError, validate_number

if TYPE_CHECKING:
    from targi.graph.graph import Graph
    from targi.io.amendments import AmendedGraph
    from targi.models.base import Model
    from targi.prediction.predictor import Predictor

MinedOption = Annotated[Path | None, Parameter(help="A file that `targi mine` saved for these facts.")]


KNOWLEDGE_GROUP = Group("What you know", sort_key=1)


@Parameter(name="*", group=KNOWLEDGE_GROUP)
@dataclass(frozen=True, kw_only=True)
class AmendmentOptions:
    """The flags that add facts to the graph, or remove them."""

    suppose: Annotated[Path | None, Parameter(help="A file of further facts to treat as known.")] = None
    reviewed: Annotated[Path | None, Parameter(help="A file of facts, each marked accepted or rejected.")] = None

    def apply_to(self, graph: Graph) -> AmendedGraph:
        """Read the files, and amend `graph` with them."""
        from targi.io.amendments import AmendedGraph

        return AmendedGraph.read(graph, self.suppose, self.reviewed)


@Parameter(name="*", group=KNOWLEDGE_GROUP)
@dataclass(frozen=True, kw_only=True)
class KnowledgeOptions(AmendmentOptions):
    """The flags that add the user's own knowledge to the graph."""

    missing: MissingOption = None


DEFAULT_AMENDMENT_OPTIONS = AmendmentOptions()
DEFAULT_KNOWLEDGE_OPTIONS = KnowledgeOptions()


def read_input_graph(facts: str, input_options: InputOptions, out: Path | None, *other_inputs: Path | None) -> Graph:
    """Check that `out` can be written and is not an input, and then read the graph in `facts`."""
    from targi.io.input_files import STANDARD_INPUT
    from targi.io.writers import check_output_path

    if [str(source) for source in (facts, input_options.nodes, *other_inputs)].count(STANDARD_INPUT) > 1:
        raise TargiError(f"only one input can be {STANDARD_INPUT}, because standard input can be read only once")
    if out:
        check_output_path(out, facts, input_options.nodes, *other_inputs)
    return input_options.read_graph(facts)


class PredictorLoader:
    """Reads the inputs of a `Predictor` at once, and creates it later. In between, a command builds its request.

    Args:
        graph: The graph as it was read.
        model_options: The model to load.
        mined: A file from `targi mine`, or None.
        knowledge: The user's amendments to the graph, and its missing fraction.
    """

    def __init__(
        self,
        graph: Graph,
        model_options: ModelOptions,
        mined: Path | None = None,
        knowledge: KnowledgeOptions = DEFAULT_KNOWLEDGE_OPTIONS,
    ) -> None:
        if knowledge.missing is not None:
            validate_number("--missing", knowledge.missing, 0, 1, exclusive=True)
        self._model_options = model_options
        if not graph.nodes and model_options.model is not None and self._model is not None:
            graph = self._model.attach_saved_nodes(graph)
        self._amended = knowledge.apply_to(graph)
        self._mined = mined
        self._missing = knowledge.missing

    def build_request_graph(self) -> Graph:
        """Return a graph with the indices that the `Predictor` will use.

        They depend on the model only if there are isolated entities, so only then is a model loaded here.
        """
        graph = self._amended.graph
        if self._model_options.is_default or not graph.list_isolated_entities() or self._model is None:
            return graph
        return self._amended.build_model_graph(self._model.scores_isolated_entities)

    def create_predictor(self) -> Predictor:
        """Load the model, create the `Predictor` with a progress bar, and print its notes."""
        from targi.terminal import print_note, show_progress_bar

        model = self._model  # may show its own progress bar, so it cannot load under the next one
        with show_progress_bar("Learning the graph"):
            from targi.prediction.predictor import Predictor

            predictor = Predictor(self._amended, model, self._mined, missing=self._missing)
        for note in predictor.notes:
            print_note(note)
        return predictor

    @cached_property
    def _model(self) -> Model | None:
        return self._model_options.load_unless_default()
