"""Loading of graphs, auxiliary triples and node tables. Every command and format goes through this module."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from targi.errors import TargiError, join_truncated
from targi.graph.graph import Graph
from targi.graph.nodes import NodeTable
from targi.io.databases import is_relational_source, redact_source
from targi.io.fact_filter import filter_triples, parse_conditions
from targi.io.formats import TableSource, open_tables
from targi.io.node_tables import build_nodes, build_typed_nodes, merge_node_tables, read_node_columns
from targi.io.options import ReadKeywords, ReadOptions
from targi.io.schema.extra_columns import ATTRIBUTE_NAMES, get_requested_column
from targi.io.schema.graph_id_spaces import GraphIdSpaces
from targi.io.schema.id_spaces import misses_id_space
from targi.io.schema.inference import DEFAULT_COLUMN_ORDER, ReferenceLayout
from targi.io.schema.layout import TableLayout
from targi.io.schema.nodes import NodeIdMatcher, find_node_header, has_fact_header, suggest_fact_columns
from targi.io.source_reader import SourceReader
from targi.io.table import InputTable
from targi.io.triples import ParsedTriples, concatenate_triples, format_skipped_note, qualify_bare_ids

_PREVIEW_FACT_COUNT = 5  # enough for `targi inspect` to reveal a wrong column order


@dataclass(frozen=True)
class GraphReadResult:
    """A graph, with a record of how it was read."""

    graph: Graph
    layouts: list[TableLayout]  # one for each non-empty table of facts
    first_facts: list[tuple[str, str, str]]  # in file order
    notes: list[str]  # for the user: what was inferred or skipped


def load_graph(
    source: TableSource,
    columns: Sequence[str | int] | None = None,
    *,
    nodes: TableSource | None = None,
    **options: Unpack[ReadKeywords],
) -> Graph:
    """Load a knowledge graph. An inferred column order and any skipped rows are reported as warnings.

    Args:
        source: A file, an archive, a glob, a database, a directory of tables, a pandas DataFrame, a NetworkX graph, or
            a list of those.
        columns: The head, relation and tail columns, by name or by 1-based number. Two columns make an edge list.
            By default they are inferred from the header or the data.
        nodes: A node table, which gives entities names, types and descriptions.
        **options: The other [reading options](files.md#options): `encoding`, `separator`, `skip_incomplete`,
            `keep_nulls`, `id_spaces`, `node_id`, `weight_column`, `time_column`, `end_time_column`, `where`, `mapping`
            and `query`.

    Raises:
        TargiError: If the input is unreadable, ambiguous or too large.
    """
    result = read_graph(source, ReadOptions(columns, **options), nodes)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result.graph


def ensure_graph(facts: Graph | TableSource, nodes: TableSource | None = None) -> Graph:
    """Return `facts` as a `Graph`, loading it if necessary, with the node table `nodes` attached."""
    if not isinstance(facts, Graph):
        return load_graph(facts, nodes=nodes)
    if nodes is None:
        return facts
    return attach_nodes(facts, read_nodes(nodes, ReadOptions(), facts.entity_to_index, []))


def read_graph(source: TableSource, options: ReadOptions, nodes: TableSource | None = None) -> GraphReadResult:
    """Read all the tables in `source` into one graph. Unlike `load_graph`, return the notes instead of warning."""
    _check_options(source, options)
    reader, all_tables = _read_with_common_id_spaces(source, options)
    notes = [note for table in all_tables for note in table.notes]
    fact_tables = [table for table in all_tables if len(table.triples)]
    source_name = _get_source_name(source)
    if not fact_tables:
        if reader.node_tables and not notes:
            option = options.format_option("columns", suggest_fact_columns(reader.node_tables[0].schema.names))
            notes = [f"Its header is that of a node table; to read it as facts, pass {option}"]
        raise TargiError(" ".join([f"{source_name} contains no facts.", *notes]))
    layouts = [table.layout for table in fact_tables]
    _check_edge_lists_have_headers(layouts)
    _check_attribute_columns_exist(layouts, options, source_name)

    combined = concatenate_triples(fact_tables)
    name = layouts[0].source_name if len(layouts) == 1 else source_name
    node_notes: list[str] = []
    node_table = _read_all_nodes(combined, reader, nodes, node_notes)
    if options.where is not None:
        combined = _apply_filter(combined, options.where, layouts, node_table, name, notes)
        if not len(combined.triples):
            raise TargiError(f"no fact of {source_name} satisfies where={options.where!r}")
    graph = replace(
        Graph.from_triples(combined.triples, combined.entities, combined.relations, combined.attributes),
        nodes=node_table,
        layout=replace(layouts[0], options=reader.options),
        undirected_relations=combined.undirected_relations,
    )
    if duplicate_count := len(combined.triples) - len(graph.facts):
        notes.append(format_skipped_note(name, duplicate_count, "repeats of a fact"))
    first_facts = [combined.get_labels(row) for row in range(min(_PREVIEW_FACT_COUNT, len(combined.triples)))]
    return GraphReadResult(graph, layouts, first_facts, notes + node_notes)


def iterate_fact_tables(source: TableSource, options: ReadOptions) -> Iterator[tuple[InputTable, ParsedTriples]]:
    """Yield each table of facts in `source` with its triples. A table is readable until the next one is requested.

    `options.where` is ignored. For the labels of a graph with several tables, pass its `layout.options`.
    """
    return SourceReader(options).iterate_fact_tables(source)


def read_triples(
    graph: Graph,
    source: TableSource | ParsedTriples,
    as_facts: bool,
    visit_table: Callable[[InputTable, ParsedTriples], None] | None = None,
) -> ParsedTriples:
    """Read queries, candidates or targets for `graph`, in its id spaces and, if they have no header, its file's layout.

    Args:
        graph: The graph that the triples refer to.
        source: The input. `ParsedTriples` are returned unchanged, so that a pipe is read only once.
        as_facts: Whether to skip false rows and those that fail the graph's filter, and to add the reverse of
            undirected ones. False for queries.
        visit_table: A function that is called with each table and its triples, while the table is readable.
    """
    if isinstance(source, ParsedTriples):
        return source
    id_spaces = GraphIdSpaces(graph)
    options = graph.layout.options if graph.layout else ReadOptions()
    options = replace(options, known_id_spaces=id_spaces.names, mapping=None, query=None)
    reader = SourceReader(options, ReferenceLayout(graph.layout, graph.relation_to_index, is_binding=True), as_facts)
    fact_tables = []
    for table, parsed in reader.iterate_fact_tables(source):
        fact_tables.append(qualify_bare_ids(parsed, id_spaces))
        if visit_table:
            visit_table(table, fact_tables[-1])
    source_name = _get_source_name(source)
    if fact_tables:
        combined = concatenate_triples(fact_tables)
        if as_facts and options.where is not None:
            layouts = [table.layout for table in fact_tables] + ([graph.layout] if graph.layout else [])
            return _apply_filter(combined, options.where, layouts, graph.nodes, source_name, combined.notes, False)
        return combined
    if reader.node_tables:
        raise TargiError(
            f"{source_name} has the header of a node table; if it contains triples, use the header head,relation,tail"
        )
    layout = TableLayout(
        source_name=source_name,
        format_name="empty",
        encoding=None,
        separator=None,
        header=None,
        order=DEFAULT_COLUMN_ORDER,
        order_origin="the first file",
        default_relation="",
        options=options,
        needs_note=False,
    )
    return ParsedTriples(
        layout, np.empty((0, 3), np.int32), np.empty(0, object), np.empty(0, object), [], np.empty(0, np.int32)
    )


def read_nodes(source: TableSource, options: ReadOptions, entities: Collection[str], notes: list[str]) -> NodeTable:
    """Read a node table that the user specified. Tables of facts in `source` are ignored.

    Args:
        source: The input.
        options: How to read it.
        entities: The graph's entity ids, at least one of which must have a row.
        notes: A list to which messages for the user are appended.
    """
    options = replace(options, mapping=None, query=None)
    matcher = NodeIdMatcher(entities)
    node_tables = []
    table_names = []
    for table in open_tables(source, options):
        table_names.append(table.name)
        header = find_node_header(table, options)
        if table.content == "nodes" or (table.content is None and not has_fact_header(header)):
            node_tables.append(
                build_nodes(read_node_columns(table, header, options, is_specified=True), matcher, notes)
            )
    nodes = merge_node_tables(node_tables)
    source_name = join_truncated(list(dict.fromkeys(table_names))) or _get_source_name(source)
    if not nodes:
        raise TargiError(
            f"{source_name} contains no node table; expected an id column and any of name, type and description"
        )
    matched_count = sum(label in entities for label in nodes.rows)
    if not matched_count:
        raise TargiError(
            f"{source_name}: no id matches an entity of the graph. It has ids such as {next(iter(nodes.rows))!r}, "
            f"but the facts have ids such as {next(iter(entities))!r}. "
            f"If another column has those, pass {options.format_option('node_id', 'COLUMN')}"
        )
    if matched_count < len(entities):
        missing_count = len(entities) - matched_count
        notes.append(f"{source_name} has no row for {missing_count:,} of the {len(entities):,} entities.")
    return nodes


def attach_nodes(graph: Graph, nodes: NodeTable) -> Graph:
    """Return `graph` with `nodes` merged into its node table. Names and descriptions in `nodes` take precedence."""
    return replace(graph, nodes=merge_node_tables([nodes, graph.nodes]))


def _get_source_name(source: TableSource) -> str:
    return redact_source(str(source)) if isinstance(source, str | os.PathLike) else "the input"


def _check_options(source: TableSource, options: ReadOptions) -> None:
    """Reject a malformed `where`, and options for relational sources if there is none, before anything is read."""
    if options.where is not None:
        parse_conditions(options.where)
    items = source if isinstance(source, list | tuple) else [source]
    paths = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    for name, value in (("query", options.query), ("mapping", options.mapping)):
        if value is not None and not any(is_relational_source(path, options) for path in paths):
            raise TargiError(
                f"{name} applies to a database or a directory of tables, not to {_get_source_name(source)}"
            )


def _read_with_common_id_spaces(source: TableSource, options: ReadOptions) -> tuple[SourceReader, list[ParsedTriples]]:
    """Read `source`, and read it again if a later table introduced the id space of a column of an earlier one."""
    reader = SourceReader(options)
    tables = reader.read_fact_tables(source)
    id_space_names = reader.options.known_id_spaces
    if id_space_names and any(
        layout.header and misses_id_space(layout.header, layout.order, layout.id_spaces, id_space_names)
        for layout in (table.layout for table in tables[:-1])
    ):
        reader = SourceReader(reader.options)
        tables = reader.read_fact_tables(source)
    return reader, tables


def _read_all_nodes(
    parsed: ParsedTriples, reader: SourceReader, nodes: TableSource | None, notes: list[str]
) -> NodeTable:
    """Merge the user's table `nodes`, the node tables that `reader` found among the facts, and the id spaces' types."""
    tables = [build_typed_nodes(parsed.entity_types)]
    if reader.node_tables or nodes is not None:
        entities = dict.fromkeys(sorted(parsed.entities))
        matcher = NodeIdMatcher(entities)
        tables[:0] = [build_nodes(table, matcher, notes) for table in reader.node_tables]
        if nodes is not None:
            tables.insert(0, read_nodes(nodes, reader.options, entities, notes))
    return merge_node_tables(tables)


def _apply_filter(
    parsed: ParsedTriples,
    where: str,
    layouts: list[TableLayout],
    nodes: NodeTable,
    source_name: str,
    notes: list[str],
    requires_fields: bool = True,
) -> ParsedTriples:
    """Call `filter_triples`, and append the number of triples that it drops to `notes`."""
    filtered = filter_triples(parsed, where, layouts, nodes, requires_fields)
    if dropped_count := len(parsed.triples) - len(filtered.triples):
        notes.append(format_skipped_note(source_name, dropped_count, f"facts that do not satisfy {where!r}"))
    return filtered


def _check_attribute_columns_exist(layouts: list[TableLayout], options: ReadOptions, source_name: str) -> None:
    """Raise `TargiError` if no table has a column that an option names as an attribute."""
    for field in ATTRIBUTE_NAMES:
        requested = get_requested_column(options, field)
        if requested is not None and not any(field in layout.attribute_columns for layout in layouts):
            header = layouts[0].header
            raise TargiError(
                f"{source_name} has no column {requested!r} for {field}_column, apart from the head, relation and tail"
                + (f"; its columns are {join_truncated(header, 12)}" if header else "")
            )


def _check_edge_lists_have_headers(layouts: list[TableLayout]) -> None:
    """Reject a two-column table without a header among tables of triples: it is probably a list of ids or names."""
    headerless = [layout for layout in layouts if layout.order.relation is None and not layout.header]
    if headerless and any(layout.order.relation is not None for layout in layouts):
        raise TargiError(
            f"{headerless[0].source_name} has no header and no relation column, but other input files contain "
            "triples. Add the header source,target if it lists edges or id,name if it lists names, or exclude it"
        )
