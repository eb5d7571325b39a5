"""The `targi inspect` command."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, TypedDict

from cyclopts import Parameter

from targi.cli.options import DEFAULT_INPUT_OPTIONS, InputOptions

if TYPE_CHECKING:
    from targi.data.summary import AttributeSummary, GraphSummary
    from targi.graph.explanation import Triple
    from targi.graph.graph import Graph
    from targi.io.schema.layout import TableLayout

MAX_TABLE_ROWS = 25  # in the terminal; the JSON output is complete
NODE_TABLE_COUNTS = ("entities_without_facts", "entities_with_facts_and_a_name")  # printed only if nonzero

type LayoutSummary = Mapping[str, object]


class InspectionReport(TypedDict):
    """The output of `targi inspect --json`."""

    layouts: list[LayoutSummary]
    first_facts: list[Triple]
    graphs: dict[str, GraphSummary]
    targets: dict[str, dict[str, int]]
    notes: list[str]
    leaks: list[str]


def inspect(
    source: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """Show how the input is parsed, and print statistics of the graph.

    Args:
        source: A file, archive, quoted glob, database, directory of tables or benchmark, or - for standard input.
        as_json: Print JSON instead of tables.
    """
    from targi.data.dataset import is_benchmark_directory, read_dataset
    from targi.data.summary import summarise_graph, summarise_targets

    dataset = read_dataset(source, input_options.read_options, input_options.nodes)
    if dataset.train and dataset.train[0] is not dataset.known:
        graphs = {"training graph": dataset.train[0], "inference graph": dataset.known}
    else:
        graphs = {"graph": dataset.known}
    # A benchmark's entities are its candidates, so other rows of its node table are not counted.
    is_benchmark = is_benchmark_directory(source, input_options.read_options)
    isolated_entity_count = 0 if is_benchmark else len(dataset.known.list_isolated_entities())
    layouts = [layout for read_result in dataset.readings for layout in read_result.layouts]
    report: InspectionReport = {
        "layouts": [layout.to_summary() for layout in layouts],
        "first_facts": dataset.readings[-1].first_facts,
        "graphs": {name: summarise_graph(graph, isolated_entity_count) for name, graph in graphs.items()},
        "targets": summarise_targets(dataset),
        "notes": dataset.notes,
        "leaks": dataset.leaks,
    }
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_layouts(layouts)
        _print_report(report, graphs, dataset.known)


def _print_report(report: InspectionReport, graphs: dict[str, Graph], inference_graph: Graph) -> None:
    from targi.terminal import create_console, make_plain_text, print_table

    get_entity_name = inference_graph.entity_names.get_display_name
    get_relation_name = inference_graph.relation_names.get_display_name
    first_facts = [
        [get_entity_name(head), get_relation_name(relation), get_entity_name(tail)]
        for head, relation, tail in report["first_facts"]
    ]
    print_table(["head", "relation", "tail"], first_facts, "First facts")
    summaries = report["graphs"]
    _print_counts("Size", summaries)
    pattern_counts = {name: summary["pairs_by_pattern"] for name, summary in summaries.items()}
    _print_counts("Relation pairs in each pattern", pattern_counts)
    for name, graph in graphs.items():
        _print_graph_details(name, graph, summaries[name])
    if report["targets"]:
        _print_counts("Targets", report["targets"])
    for line in [*report["notes"], *(f"Leak: {leak}" for leak in report["leaks"])]:
        create_console().print(make_plain_text(line), soft_wrap=True)


def _print_layouts(layouts: list[TableLayout]) -> None:
    """Print each table's settings, and then its details as YAML, which for a database is a valid `--mapping` file."""
    import yaml

    from targi.terminal import create_console, make_plain_text, print_table

    for layout in layouts[:MAX_TABLE_ROWS]:
        settings = {**layout.to_summary(), "header": ", ".join(layout.header or []) or "none"}
        rows = [
            [key.replace("_", " "), ", ".join(value) if isinstance(value, list) else value]
            for key, value in settings.items()
            if value and key not in ("source", "details", *layout.details)
        ]
        print_table(["", "as read"], rows, f"Layout of {layout.source_name}")
        if layout.details:
            text = yaml.safe_dump(dict(layout.details), sort_keys=False, allow_unicode=True, default_flow_style=None)
            for line in ["", *text.splitlines()]:
                create_console().print(make_plain_text(line), soft_wrap=True)
    if len(layouts) > MAX_TABLE_ROWS:
        print(f"\nThose are {MAX_TABLE_ROWS} of {len(layouts):,} tables (--json lists all).")


def _format_attribute_values(summary: AttributeSummary) -> str:
    if "most_common" in summary:
        return ", ".join(f"{value} ({count:,})" for value, count in summary["most_common"].items())
    return f"{summary['min']} to {summary['max']}" if "min" in summary else ""


def _print_graph_details(name: str, graph: Graph, summary: GraphSummary) -> None:
    from targi.graph.labels import shorten_iri
    from targi.terminal import print_note

    get_entity_name = graph.entity_names.get_display_name
    get_relation_name = graph.relation_names.get_display_name
    relation_rows = [[get_relation_name(label), f"{count:,}"] for label, count in summary["facts_by_relation"].items()]
    type_rows = [[shorten_iri(label), f"{count:,}"] for label, count in summary["entities_by_type"].items()]
    hub_rows = [[get_entity_name(label), f"{count:,}"] for label, count in summary["hubs"].items()]
    overlap_rows = [
        [
            overlap["kind"],
            get_relation_name(overlap["relation"]),
            get_relation_name(overlap["other"]),
            f"{overlap['shared']:,} of {overlap['facts']:,}",
        ]
        for overlap in summary["overlaps"]
    ]
    resolvers = {"entity": graph.entity_names, "relation": graph.relation_names}
    duplicate_rows = [
        [group["kind"], ", ".join(repr(resolvers[group["kind"]].get_display_name(label)) for label in group["labels"])]
        for group in summary["probable_duplicates"]
    ]
    attribute_rows = [
        [owner, column, entry["kind"], f"{entry['count']:,}", f"{entry['distinct']:,}", _format_attribute_values(entry)]
        for owner, entries in (("facts", summary["fact_attributes"]), ("entities", summary["entity_attributes"]))
        for column, entry in entries.items()
    ]
    undirected_rows = [[get_relation_name(label)] for label in summary["undirected_relations"]]
    if "refusal" in summary:
        print_note(f"No model can use the {name}: {summary['refusal']}")
    _print_truncated_table(f"Relations of the {name}", ["relation", "facts"], relation_rows)
    _print_truncated_table(f"Undirected relations of the {name}", ["relation"], undirected_rows)
    attribute_header = ["of", "attribute", "kind", "count", "distinct", "values"]
    _print_truncated_table(f"Attributes of the {name}", attribute_header, attribute_rows)
    _print_truncated_table(f"Types of the {name}", ["type", "entities"], type_rows)
    _print_truncated_table(f"Hubs of the {name}", ["entity", "facts"], hub_rows)
    overlap_header = ["kind", "relation", "other relation", "facts"]
    _print_truncated_table(f"Overlapping relations of the {name}", overlap_header, overlap_rows)
    _print_truncated_table(f"Probable duplicates in the {name}", ["kind", "labels"], duplicate_rows)


def _print_truncated_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    """Print up to `MAX_TABLE_ROWS` of `rows`, or nothing if there are none."""
    from targi.terminal import print_table

    if len(rows) > MAX_TABLE_ROWS:
        title += f": {MAX_TABLE_ROWS} of {len(rows):,} (--json lists all)"
    if rows:
        print_table(header, rows[:MAX_TABLE_ROWS], title)


def _print_counts(title: str, columns: Mapping[str, Mapping[str, object]]) -> None:
    """Print the numeric entries of several mappings with the same keys, with one column for each mapping."""
    from targi.terminal import print_table

    rows = []
    for key in next(iter(columns.values())):
        values = [column[key] for column in columns.values()]
        if isinstance(values[0], int | float) and (key not in NODE_TABLE_COUNTS or any(values)):
            rows.append([key.replace("_", " "), *(f"{value:,.0f}" for value in values)])
    print_table(["", *columns], rows, title)
