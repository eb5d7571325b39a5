"""Translation of added and removed facts into edits of the foreign keys and junction tables in a directory."""

from collections import defaultdict

from targi.errors import TargiError
from targi.export.edits import Cells, TableEdit, plan_edits
from targi.io.amendments import AmendedGraph
from targi.io.databases import plan_table_changes
from targi.io.databases.catalog import ArrowTable
from targi.io.databases.row_changes import RowChange
from targi.io.load import iterate_fact_tables
from targi.io.options import ReadOptions
from targi.io.table import InputTable


def plan_directory_edits(source: str, options: ReadOptions, amended: AmendedGraph) -> list[TableEdit]:
    """Return the edits of the files in the directory `source`, including any that are plain tables of facts."""
    plan = plan_table_changes(source, options, sorted(amended.changes.added), sorted(amended.changes.removed))
    changes_by_file: dict[InputTable, list[RowChange]] = defaultdict(list)
    for change in plan.changes:
        if not change.table.row_count:
            raise TargiError(f"{change.table.name} has no row whose layout a new one could follow; add one yourself")
        rows = change.rows or [change.table.row_count - 1]
        for file in dict.fromkeys(change.table.locate_row(row)[0] for row in rows):
            changes_by_file[file].append(change)
    plain_tables = [item for item in iterate_fact_tables(source, options) if not isinstance(item[0], ArrowTable)]
    edits = [_convert_changes(file, changes, options) for file, changes in changes_by_file.items()]
    return edits + plan_edits(plain_tables, amended, set(plan.unmapped_added))


def _convert_changes(file: InputTable, changes: list[RowChange], options: ReadOptions) -> TableEdit:
    source_table = changes[0].table
    names = list(source_table.columns)
    replaced_rows: dict[int, list[Cells]] = {}
    added_rows = []
    for change in changes:
        cells = {names.index(name): value or "" for name, value in (change.values or {}).items()}
        if not change.rows:
            added_rows.append(cells)
        for row_file, line_number in map(source_table.locate_row, change.rows):
            if row_file is file:
                earlier_rows = replaced_rows.get(line_number, [{}])
                replaced_rows[line_number] = [] if change.values is None else [row | cells for row in earlier_rows]
    template_line = int(source_table.line_numbers[source_table.files.index(file)][-1])
    return TableEdit(file, options, tuple(names), [], replaced_rows, added_rows, template_line, {}, set())
