"""The `targi predict` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter, validators

from targi.cli.options import DEFAULT_INPUT_OPTIONS, DEFAULT_MODEL_OPTIONS, FactsArgument, InputOptions, ModelOptions
from targi.cli.predictor_loader import (
    DEFAULT_KNOWLEDGE_OPTIONS,
    KnowledgeOptions,
    MinedOption,
    PredictorLoader,
    read_input_graph,
)
from targi.cli.results import OutputOption, emit_results_and_exit
from targi.errors import TargiError, validate_integer

if TYPE_CHECKING:
    from targi.graph.graph import Graph
    from targi.prediction.requests import PredictorRequest

MIN_FACTS_TO_SUGGEST_FIT = 2000  # a smaller graph's hold-out is too small to show a gain
DENSE_FACTS_PER_ENTITY = 4  # from this density, embeddings learn what rules do not
QUERY_GROUP = Parameter(group=Group("Query (at most one)", sort_key=0, validator=validators.mutually_exclusive))


def predict(
    facts: FactsArgument,
    /,
    *,
    head: Annotated[str | None, QUERY_GROUP] = None,
    tail: Annotated[str | None, QUERY_GROUP] = None,
    entity: Annotated[str | None, QUERY_GROUP] = None,
    queries: Annotated[Path | None, QUERY_GROUP] = None,
    relation: str | None = None,
    top: int = 10,
    explain: bool = False,
    among: Path | None = None,
    entity_type: Annotated[str | None, Parameter(name="--type")] = None,
    implied: bool = False,
    search: int | None = None,
    shard: str = "1/1",
    out: OutputOption = None,
    mined: MinedOption = None,
    knowledge: KnowledgeOptions = DEFAULT_KNOWLEDGE_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
    model_options: ModelOptions = DEFAULT_MODEL_OPTIONS,
) -> None:
    """Rank missing facts, with probabilities and explanations.

    Args:
        head: The name or id of the head.
        tail: The name or id of the tail.
        entity: The name or id of an entity at either end.
        queries: A file of three columns, with ? for the missing head or tail.
        relation: Predict only this relation.
        top: The number of predictions for each query, or in total for a search.
        explain: Explain each prediction.
        among: A file with one entity in each row. Only these may be answers.
        entity_type: Only entities of this type may be answers.
        implied: Search only for facts that a symmetric or inverse relation implies. By default they are left out.
        search: The number of queries in a search of the graph. Default: all, for two minutes at most.
        shard: I/N: answer the Ith of N parts of --queries.
    """
    parsed_shard = _parse_shard(shard)
    if queries and relation is not None:
        raise TargiError("--relation cannot be combined with --queries, where each row has its own relation")
    if shard != "1/1" and not queries:
        raise TargiError("--shard needs --queries")
    is_single_query = relation is not None and (head is not None or tail is not None)
    if implied and (queries or is_single_query):
        raise TargiError("--implied applies only to a search; the answers to a query already include implied facts")
    if search is not None:
        validate_integer("search", search)
    from targi.prediction.requests import BatchPredictionRequest, PredictionRequest
    from targi.terminal import show_progress_bar

    original = read_input_graph(facts, input_options, out, queries, among, knowledge.suppose, knowledge.reviewed)
    loader = PredictorLoader(original, model_options, mined, knowledge)
    graph = loader.build_request_graph()
    request: PredictorRequest
    if queries:
        request = BatchPredictionRequest.from_options(
            graph, queries, top=top, explain=explain, among=among, entity_type=entity_type, shard=parsed_shard
        )
    else:
        request = PredictionRequest.from_options(
            graph,
            head=head,
            relation=relation,
            tail=tail,
            entity=entity,
            top=top,
            explain=explain,
            among=among,
            entity_type=entity_type,
            implied=implied,
            search=search,
        )
    predictor = loader.create_predictor()
    with show_progress_bar("Predicting") as progress:
        frame = predictor.run_request(request, progress)
    if model_options.model is None:
        frame.attrs["notes"] += _suggest_fitting(graph)
    emit_results_and_exit(frame if queries or out else frame.drop(columns="query"), predictor.graph, out)


def _parse_shard(shard: str) -> tuple[int, int]:
    index, _, count = shard.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise TargiError(f"--shard takes I/N, such as 2/8, not {shard!r}")
    return int(index), int(count)


def _suggest_fitting(graph: Graph) -> list[str]:
    """Return a note if `targi fit` is likely to improve on the default model for `graph`."""
    is_dense = len(graph.facts) >= DENSE_FACTS_PER_ENTITY * graph.num_entities
    if len(graph.facts) < MIN_FACTS_TO_SUGGEST_FIT or not (graph.nodes.has_names or is_dense):
        return []
    cause = "has names" if graph.nodes.has_names else "is dense"
    return [f"This graph {cause}, so `targi fit` will probably give better answers."]
