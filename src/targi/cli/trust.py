"""The `targi trust` command."""

from targi.cli.options import DEFAULT_INPUT_OPTIONS, DEFAULT_MODEL_OPTIONS, FactsArgument, InputOptions, ModelOptions
from targi.cli.predictor_loader import (
    DEFAULT_KNOWLEDGE_OPTIONS,
    KnowledgeOptions,
    MinedOption,
    PredictorLoader,
    read_input_graph,
)
from targi.cli.results import OutputOption, emit_results


def trust(
    facts: FactsArgument,
    /,
    *,
    out: OutputOption = None,
    mined: MinedOption = None,
    knowledge: KnowledgeOptions = DEFAULT_KNOWLEDGE_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    model_options: ModelOptions = DEFAULT_MODEL_OPTIONS,
) -> None:
    """Show how well the model predicts each relation's held-out facts."""
    graph = read_input_graph(facts, input_options, out, knowledge.suppose, knowledge.reviewed)
    predictor = PredictorLoader(graph, model_options, mined, knowledge).create_predictor()
    emit_results(predictor.trust(), predictor.graph, out)
