"""`SourceReader`, which reads the tables of one source in turn, each in the context of the earlier ones."""

from collections.abc import Iterator
from dataclasses import replace

from targi.errors import TargiError, join_truncated
from targi.graph import limits
from targi.io.fact_check import check_contains_facts
from targi.io.formats import TableSource, open_tables
from targi.io.node_tables import NodeColumns, read_node_columns
from targi.io.options import ReadOptions
from targi.io.readers.workbook import WorksheetTable
from targi.io.schema.errors import AmbiguousColumnsError, build_missing_columns_error, combine_ambiguity_errors
from targi.io.schema.header import find_neo4j_column
from targi.io.schema.inference import LayoutResolver, ReferenceLayout, find_fact_header, find_requested_names
from targi.io.schema.nodes import is_node_table
from targi.io.table import InputTable
from targi.io.triples import ParsedTriples, extract_triples


class SourceReader:
    """Reads one source.

    Args:
        options: The user's options.
        reference: The layout to follow. By default, the first table of facts is the reference of the others.
        as_facts: Whether to skip negated rows and add the reverse of undirected ones. False for queries.

    Attributes:
        options: The options, with the id spaces of the tables that have been read.
        node_tables: The node tables that have been read.
    """

    def __init__(self, options: ReadOptions, reference: ReferenceLayout | None = None, as_facts: bool = True) -> None:
        self.options = options
        self.node_tables: list[NodeColumns] = []
        self._reference = reference
        self._as_facts = as_facts
        self._fact_count = 0
        self._relations: set[str] = set()
        self._worksheets: list[WorksheetTable] = []
        # Columns that are requested by name must occur in at least one table.
        self._needs_requested_names = reference is None and bool(options.columns) and not options.requested_indices
        self._missing_columns_error: TargiError | None = None

    def read_fact_tables(self, source: TableSource) -> list[ParsedTriples]:
        """Return the triples of each table of facts."""
        return [parsed for _, parsed in self.iterate_fact_tables(source)]

    def iterate_fact_tables(self, source: TableSource) -> Iterator[tuple[InputTable, ParsedTriples]]:
        """Yield each table of facts with its triples.

        Raises:
            TargiError: If a table is invalid. The option that it suggests covers all tables with unknown headers.
        """
        errors: list[TargiError] = []
        graph_source = source if self._reference is None else None
        for table in open_tables(source, self.options):
            try:
                parsed = None if table.is_empty else self._read_table(table, graph_source)
            except TargiError as error:
                errors.append(error)
                if isinstance(error, AmbiguousColumnsError) or self._needs_requested_names:
                    continue
                break
            if parsed is not None and not errors:
                yield table, parsed
        if self._needs_requested_names and self._missing_columns_error:
            raise self._missing_columns_error
        if errors:
            raise combine_ambiguity_errors(errors, self.options)

    def _read_table(self, table: InputTable, graph_source: TableSource | None) -> ParsedTriples | None:
        """Return the triples of `table`, or None if it has only nodes. `check_contains_facts` takes `graph_source`."""
        header = find_fact_header(table, self.options, self._reference)
        names = header.names if header else []
        if is_node_table(table, names, self.options):
            self.node_tables.append(read_node_columns(table, header, self.options))
            return None
        if self._as_facts:
            check_contains_facts(table, header, graph_source)
        if find_requested_names(names, self.options):
            self._needs_requested_names = False
        elif self._needs_requested_names and self._missing_columns_error is None:
            self._missing_columns_error = build_missing_columns_error(table, names, self.options)
        if isinstance(table, WorksheetTable):
            self._add_worksheet(table)
        if find_neo4j_column(names, "ID") is not None and find_neo4j_column(names, "LABEL") is not None:
            self.node_tables.append(read_node_columns(table, header, self.options))  # APOC exports both in one table

        layout, encoded = LayoutResolver(table, header, self.options, self._reference).resolve_layout()
        parsed = extract_triples(table, layout, encoded, self._as_facts)
        self._fact_count += len(parsed.triples)
        if self._fact_count > limits.MAX_FACTS:
            raise TargiError(f"with {table.name}, the input exceeds the limit of {limits.MAX_FACTS:,} facts")
        self._relations.update(parsed.relations)
        self._reference = self._reference or ReferenceLayout(layout, self._relations, is_binding=False)
        self.options = replace(self.options, known_id_spaces=self.options.known_id_spaces | layout.id_space_names)
        return parsed

    def _add_worksheet(self, worksheet: WorksheetTable) -> None:
        self._worksheets.append(worksheet)
        titles = [sheet.title for sheet in self._worksheets if sheet.name == worksheet.name]
        if len(titles) > 1:
            raise TargiError(
                f"{worksheet.name} has tables on several sheets ({join_truncated(titles)}); "
                "hide or delete all except the sheet of facts"
            )
