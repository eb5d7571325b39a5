"""The `targi rules` command."""

from targi.cli.options import DEFAULT_INPUT_OPTIONS, FactsArgument, InputOptions
from targi.cli.predictor_loader import DEFAULT_AMENDMENT_OPTIONS, AmendmentOptions, read_input_graph
from targi.cli.results import OutputOption, emit_results
from targi.errors import validate_integer

DEFAULT_RULE_COUNT = 20  # for each relation
DEFAULT_OVERVIEW_RULE_COUNT = 3  # when every relation is printed, to keep the output short


def rules(
    facts: FactsArgument,
    /,
    *,
    relation: str | None = None,
    top: int | None = None,
    out: OutputOption = None,
    amendments: AmendmentOptions = DEFAULT_AMENDMENT_OPTIONS,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """List a graph's rules, with their support and confidence.

    Args:
        relation: List only the rules that predict this relation.
        top: The number of rules for each relation. Default: 20, or 3 if all relations are shown on screen.
    """
    if top is None:
        top = DEFAULT_RULE_COUNT if out or relation else DEFAULT_OVERVIEW_RULE_COUNT
    validate_integer("--top", top)
    amended = amendments.apply_to(read_input_graph(facts, input_options, out, amendments.suppose, amendments.reviewed))
    graph = amended.graph
    if relation is not None:
        graph.relation_names.find_index(relation)  # reports an unknown name before the slow import and the mining
    from targi.prediction.rules import rules as mine_rule_table

    table = mine_rule_table(graph, relation, top=top)
    table.attrs["notes"] += amended.format_notes()
    if not out:  # a rule is long, so it goes last, and it already names its relation
        sampled_columns = ["sampled"] if table["sampled"].any() else []
        table = table[["support", "cases", "confidence", *sampled_columns, "rule"]]
    emit_results(table, graph, out, "No rule holds in more than one case.")
