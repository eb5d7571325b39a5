"""The `targi score` command."""

from pathlib import Path

from targi.cli.options import DEFAULT_INPUT_OPTIONS, DEFAULT_MODEL_OPTIONS, FactsArgument, InputOptions, ModelOptions
from targi.cli.predictor_loader import (
    DEFAULT_KNOWLEDGE_OPTIONS,
    KnowledgeOptions,
    MinedOption,
    PredictorLoader,
    read_input_graph,
)
from targi.cli.results import OutputOption, emit_results_and_exit
from targi.errors import validate_integer

DEFAULT_PRINTED_SUSPECTS = 20  # about one screen


def score(
    facts: FactsArgument,
    candidates: Path | None = None,
    /,
    *,
    relation: str | None = None,
    top: int | None = None,
    explain: bool = False,
    out: OutputOption = None,
    mined: MinedOption = None,
    knowledge: KnowledgeOptions = DEFAULT_KNOWLEDGE_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    model_options: ModelOptions = DEFAULT_MODEL_OPTIONS,
) -> None:
    """Check candidate facts, or audit the known ones.

    Args:
        candidates: The triples to check, whose other columns are kept. Default: the known facts.
        relation: Check only this relation.
        explain: Give the evidence for each row.
        top: Keep this many rows. Default: all, or 20 suspects on screen.
    """
    from targi.io.writers import check_output_path
    from targi.prediction.requests import ScoringRequest
    from targi.terminal import show_progress_bar

    if top is not None:
        validate_integer("--top", top)
    elif not candidates and not out:
        top = DEFAULT_PRINTED_SUSPECTS
    other_inputs = candidates, knowledge.suppose, knowledge.reviewed
    original = read_input_graph(facts, input_options, None if candidates else out, *other_inputs)
    loader = PredictorLoader(original, model_options, mined, knowledge)
    graph = loader.build_request_graph()
    request = ScoringRequest.from_options(graph, candidates, relation=relation, top=top, explain=explain)
    if out and candidates:  # an earlier result has the candidates' columns too, so this check needs them
        check_output_path(out, facts, input_options.nodes, *other_inputs, input_columns=request.list_input_columns())
    predictor = loader.create_predictor()
    with show_progress_bar("Scoring") as progress:
        frame = predictor.run_request(request, progress)
    emit_results_and_exit(frame, predictor.graph, out, "Nothing to check.")
