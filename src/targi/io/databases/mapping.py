"""`TableMapping`, which states how one table's rows become entities and facts."""

from dataclasses import dataclass, field
from typing import NamedTuple

from targi.io.databases.catalog import Columns, Reference, SourceTable


class FactMapping(NamedTuple):
    """The facts of one foreign key, or of one junction table.

    Attributes:
        table: The table, each of whose rows states at most one fact.
        head: The foreign key of a junction table that gives the head. None if the row itself is the head.
        relation: The relation of the rows that have none in `relation_column`.
        tail: The foreign key that gives the tail.
        relation_column: The column of a junction table that gives each row's relation.
        relation_reference: The foreign key in `relation_column`, if another table lists the relations.
    """

    table: SourceTable
    head: Reference | None
    relation: str
    tail: Reference
    relation_column: str | None = None
    relation_reference: Reference | None = None


@dataclass
class TableMapping:
    """How one table is read.

    Attributes:
        table: The table.
        rows: One of `mapping_file.ROW_KINDS`. A standalone table is read as a file with its columns would be.
        type_name: The type of its entities, and the prefix of their labels.
        name_columns: The columns that, joined with spaces, are an entity's name.
        description_column: The column of an entity's description.
        type_column: The column of an entity's further types.
        attribute_columns: The columns of an entity's attributes.
        facts: The facts that it states.
        fact_columns: The columns of a junction table's `weight`, `time` and `end_time`.
        flag_columns: The columns of a junction table that may negate, sign or reverse its facts.
    """

    table: SourceTable
    rows: str
    type_name: str = ""
    name_columns: Columns = ()
    description_column: str | None = None
    type_column: str | None = None
    attribute_columns: Columns = ()
    facts: list[FactMapping] = field(default_factory=list)
    fact_columns: dict[str, str] = field(default_factory=dict)
    flag_columns: Columns = ()

    def to_summary(self) -> dict[str, object]:
        """Return the mapping in the syntax of the mapping file."""
        summary: dict[str, object] = {"rows": self.rows}
        references = {}
        unused_columns = []
        if self.rows == "entities":
            summary |= {
                "type": self.type_name,
                "key": list(self.table.primary_key),
                "name": list(self.name_columns),
                "description": self.description_column,
                "type_column": self.type_column,
                "attributes": list(self.attribute_columns),
            }
            for fact in self.facts:
                references[",".join(fact.tail.columns)] = _summarize_reference(fact.tail) | {"relation": fact.relation}
        elif self.rows == "facts":
            (fact,) = self.facts
            assert fact.head is not None
            summary |= {"head": list(fact.head.columns), "relation": fact.relation}
            summary |= {"relation_column": fact.relation_column, **self.fact_columns}
            for reference in filter(None, (fact.head, fact.tail, fact.relation_reference)):
                references[",".join(reference.columns)] = _summarize_reference(reference)
            used_columns = {
                *self.table.primary_key,
                fact.relation_column,
                *self.fact_columns.values(),
                *self.flag_columns,
            }
            used_columns.update(column for reference in self.table.references for column in reference.columns)
            unused_columns = [column for column in self.table.column_names if column not in used_columns]
        summary |= {"references": references, "ignore": [*self.table.ignored_columns, *unused_columns]}
        return {key: value for key, value in summary.items() if value}


def _summarize_reference(reference: Reference) -> dict[str, object]:
    if not reference.target_columns:
        return {"type": reference.target}
    return {"table": reference.target, "columns": list(reference.target_columns)}
