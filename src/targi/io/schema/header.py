"""Header detection, and matching of column names to the head, the relation, the tail and the node id."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from targi.errors import TargiError
from targi.io.schema.entity_kinds import extract_kind, is_id_column_name, is_known_kind
from targi.io.table import InputTable, TextRow, format_row

# Each list of names is in order of preference, and is compared after `normalize_column_name`.
HEAD_TAIL_NAMES = [
    ("head", "tail"),
    ("subject", "object"),
    ("node1", "node2"),
    ("entity1", "entity2"),
    ("source", "target"),
    ("src", "dst"),
    ("src", "tgt"),
    ("source", "destination"),
    ("subj", "obj"),
    ("sub", "obj"),
    ("from", "to"),
    ("start", "end"),
    ("officialsymbolinteractora", "officialsymbolinteractorb"),  # BioGRID
    ("idsinteractora", "idsinteractorb"),  # PSI-MITAB
    ("interactora", "interactorb"),
]
HEAD_TAIL_INITIALS = [("h", "t"), ("s", "o"), ("x", "y")]  # these could be labels, so they need a suffix, as in x_id
ID_SUFFIXES = ["index", "id", "node", "nodeid", "entity", "entityid", "iri", "uri", "curie", "value", "name", "label"]
UNAMBIGUOUS_RELATION_NAMES = ["relation", "predicate", "relationship", "relationtype", "relationshiptype", "reltype"]
RELATION_NAMES = [
    *UNAMBIGUOUS_RELATION_NAMES,
    *("rel", "pred", "edgetype", "linktype", "metaedge", "interaction", "interactiontype", "property", "edge"),
    *("experimentalsystem", "interactiontypes"),
    *("type", "label", "labels", "kind", "p", "r"),
]
# If a header has two of these, either could be the relation.
SPECIFIC_RELATION_NAMES = [*UNAMBIGUOUS_RELATION_NAMES, "edgelabel", "edgetype", "linktype", "metaedge"]
# The relation columns that go with a head column, for tables that have several. Beside `relation`, which is an
# ontology term, KGX has `predicate`, or in older versions `edge_label`.
RELATION_NAMES_BY_HEAD_NAME = {"subject": ["predicate", "edgelabel"], "source": ["type"]}
NODE_ID_NAMES = ["id", "nodeid", "entityid", "identifier", "iri", "uri", "curie", "node", "entity", "key", "nodeindex"]
NODE_FIELD_NAMES = ["name", "nodename", "label", "type", "nodetype", "kind", "category", "description"]
HEADER_SEARCH_ROWS = 20  # a title and export metadata may precede the header

_NEO4J_FIELD = re.compile(
    r"[^:]*:(?P<field_type>ID|START_ID|END_ID|TYPE|LABEL)(?:\((?P<id_space>[^)]*)\))?(?:\{.*\})?", re.IGNORECASE
)
_APOC_FIELD_TYPES = {"_id": "ID", "_start": "START_ID", "_end": "END_ID", "_type": "TYPE", "_labels": "LABEL"}
# The prefix of a nested JSON field, Neo4j's type suffix, and all spaces and punctuation.
_IGNORED_IN_NAMES = re.compile(r"^(?:data|properties|attributes)\.|:(?:string|int|long|float)(?:\[\])?$|[\W_]")


class NamedColumns(NamedTuple):
    """The indices of the columns that a header identifies."""

    head: int | None = None
    tail: int | None = None
    relations: Sequence[int] = ()  # the candidates, most likely first
    conflicting: int | None = None  # another column whose name could make it the head or the tail
    conflicting_relation: int | None = None  # another column whose name is as specific as that of `relations[0]`

    @property
    def has_head_and_tail(self) -> bool:
        return self.head is not None and self.tail is not None

    @property
    def is_complete(self) -> bool:
        return self.has_head_and_tail and bool(self.relations)


class TableHeader(NamedTuple):
    """A table's column names, and the line at which its data starts."""

    names: list[str]
    first_line: int = 1


class Neo4jField(NamedTuple):
    """A parsed column name of a Neo4j export: `:START_ID(Person)` is `("START_ID", "Person")`."""

    field_type: str
    id_space: str


def normalize_column_name(name: str) -> str:
    """Normalize a name for comparison: `data.Source ID` and `source_id:string` both become `sourceid`."""
    return _IGNORED_IN_NAMES.sub("", name.casefold())


def parse_neo4j_field(name: str) -> Neo4jField:
    """Parse a column name of neo4j-admin or APOC. For any other name, both parts are empty."""
    if match := _NEO4J_FIELD.fullmatch(name.strip()):
        return Neo4jField(match["field_type"].upper(), match["id_space"] or "")
    return Neo4jField(_APOC_FIELD_TYPES.get(name.strip(), ""), "")


def find_column(names: Sequence[str], synonyms: Iterable[str]) -> int | None:
    """Return the index in `names` of the first of the normalized `synonyms` that occurs there, or None."""
    normalized_names = [normalize_column_name(name) for name in names]
    return next((normalized_names.index(synonym) for synonym in synonyms if synonym in normalized_names), None)


def find_neo4j_column(names: Sequence[str], field_type: str) -> int | None:
    """Return the index of the first column with a Neo4j `field_type` such as "START_ID", or None."""
    return next((column for column, name in enumerate(names) if parse_neo4j_field(name).field_type == field_type), None)


def find_node_id_column(names: Sequence[str]) -> int | None:
    """Return the index of a node table's id column, or None."""
    neo4j_column = find_neo4j_column(names, "ID")
    return find_column(names, NODE_ID_NAMES) if neo4j_column is None else neo4j_column


def find_requested_column(names: Sequence[str], width: int, requested: str | int | None) -> int | None:
    """Return the index of the column that an option gives by name or by 1-based number, or None if there is none."""
    if requested is None:
        return None
    text = str(requested).strip()
    if text.isdecimal() and 0 < int(text) <= width:
        return int(text) - 1
    return names.index(text) if text in names else find_column(names, [normalize_column_name(text)])


def has_columns(names: Sequence[str], required_names: Iterable[str]) -> bool:
    """Return whether `names` includes all of `required_names`, after normalization."""
    return all(find_column(names, [normalize_column_name(name)]) is not None for name in required_names)


def match_column_names(names: Sequence[str]) -> NamedColumns:
    """Identify the head, relation and tail columns from their names."""
    normalized_names = [normalize_column_name(name) for name in names]
    first_columns: dict[str, int] = {}
    for column, name in enumerate(normalized_names):
        first_columns.setdefault(name, column)

    def find_with_suffix(stem: str) -> int | None:
        return next((first_columns[stem + suffix] for suffix in ID_SUFFIXES if stem + suffix in first_columns), None)

    def find_with_optional_suffix(stem: str) -> int | None:
        return first_columns[stem] if stem in first_columns else find_with_suffix(stem)

    def find_relations(preferred_names: Sequence[str] = ("relation",)) -> list[int]:
        preferred = [find_neo4j_column(names, "TYPE"), *map(first_columns.get, preferred_names)]
        return _deduplicate_columns([*preferred, *map(find_with_optional_suffix, RELATION_NAMES)])

    neo4j_start = find_neo4j_column(names, "START_ID")
    neo4j_end = find_neo4j_column(names, "END_ID")
    if neo4j_start is not None and neo4j_end is not None:
        return NamedColumns(neo4j_start, neo4j_end, find_relations())
    if sorted(normalized_names) in (["h", "r", "t"], ["o", "p", "s"]):
        return NamedColumns(find_column(names, ["h", "s"]), find_column(names, ["t", "o"]), find_relations())

    pairs = [(find_with_optional_suffix(head), find_with_optional_suffix(tail)) for head, tail in HEAD_TAIL_NAMES]
    pairs += [(find_with_suffix(head), find_with_suffix(tail)) for head, tail in HEAD_TAIL_INITIALS]
    heads = _deduplicate_columns(head for head, _ in pairs)
    tails = _deduplicate_columns(tail for _, tail in pairs)
    if not heads or not tails:
        return NamedColumns(relations=find_relations())
    selected = (heads[0], tails[0])

    conventional_names = RELATION_NAMES_BY_HEAD_NAME.get(normalized_names[heads[0]], [])
    relations = find_relations(conventional_names or ["relation"])
    top_names = [normalized_names[column] for column in relations[:2]]
    if len(top_names) == 2 and top_names[0] == "type" and top_names[1] in UNAMBIGUOUS_RELATION_NAMES:
        relations[0], relations[1] = relations[1], relations[0]

    # A column conflicts if it repeats the head's or tail's name, or if those two names are not a conventional pair.
    conflicting = [
        column
        for column, name in enumerate(normalized_names)
        if column not in selected and first_columns[name] in selected
    ]
    if selected not in pairs:
        conflicting += heads[1:] + tails[1:]
    specific = [column for column, name in enumerate(normalized_names) if name in SPECIFIC_RELATION_NAMES]
    is_open = bool(relations) and relations[0] in specific and normalized_names[relations[0]] not in conventional_names
    conflicting_relation = next((column for column in specific if is_open and column != relations[0]), None)
    return NamedColumns(*selected, relations, conflicting[0] if conflicting else None, conflicting_relation)


def is_node_header(names: Sequence[str]) -> bool:
    """Return whether `names` is the header of a node table.

    An id column with a name such as `entity` could be a label, so it counts only together with a node field. One
    such as `movieId` counts if it is the first column and the only key, and another column has the names.
    """
    if match_column_names(names).has_head_and_tail:
        return False
    id_column = find_node_id_column(names)
    if id_column is None:
        keys = [column for column, name in enumerate(names) if is_id_column_name(name)]
        return keys == [0] and find_column(names, ["name", "title"]) is not None
    id_name = names[id_column]
    if normalize_column_name(id_name).endswith("id") or parse_neo4j_field(id_name).field_type:
        return True
    return find_column(names, NODE_FIELD_NAMES) is not None


def find_header(table: InputTable, requested_groups: Sequence[Sequence[str]] = ()) -> TableHeader | None:
    """Return the names that the format declares, or else search the first rows for a header.

    A row is the header if it has all the names of one of `requested_groups`, or standard names for facts or nodes.

    Raises:
        TargiError: If an unmistakable header follows rows of data.
    """
    if table.column_names is not None:
        return TableHeader(table.column_names)
    width = find_modal_width(table)
    rows_above: list[TextRow] = []
    for row in table.preview_rows:
        names = _parse_comment_header(row, table) if row.is_comment else row.cells[: row.width]
        if row.is_comment and len(names) != width:
            continue
        named = match_column_names(names)
        is_certain = named.is_complete or any(has_columns(names, group) for group in requested_groups)
        follows_data = any(other.nonempty_count >= min(3, len(names)) for other in rows_above)
        if is_certain and follows_data:
            raise TargiError(
                f"{table.name}, line {row.line_number}: {format_row(names)} looks like a header, but the rows above it "
                "look like facts. Move the header above them, or delete them"
            )
        keys = list(filter(is_id_column_name, names))
        has_keys = len(keys) >= 2 and any(is_known_kind(extract_kind(key)) for key in keys)
        is_plausible = named.has_head_and_tail or ((has_keys or is_node_header(names)) and len(names) >= width)
        if is_certain or (is_plausible and not follows_data and not _has_recurring_cell(row, table)):
            return TableHeader([name.strip() for name in names], row.line_number + 1)
        if not row.is_comment:
            rows_above.append(row)
        if len(rows_above) == HEADER_SEARCH_ROWS:
            break
    return None


def find_modal_width(table: InputTable) -> int:
    """Return the most common width of the preview rows. A tie goes to three, and then to the larger width."""
    width_counts = Counter(row.width for row in table.preview_rows if not row.is_comment)
    return max(width_counts, key=lambda width: (width_counts[width], width == 3, width), default=0)


def _deduplicate_columns(columns: Iterable[int | None]) -> list[int]:
    """Return the distinct indices in their original order, without None."""
    return [column for column in dict.fromkeys(columns) if column is not None]


def _parse_comment_header(row: TextRow, table: InputTable) -> list[str]:
    """Return the names in a commented header such as `# FromNodeId ToNodeId`, which SNAP and NumPy write."""
    cells = row.cells[0].split(" ") if table.separator == " " else row.cells
    return [name for cell in cells if (name := cell.strip("#% "))]


def _has_recurring_cell(row: TextRow, table: InputTable) -> bool:
    """Return whether a cell of `row` recurs below it in its column, which makes `start,leads_to,end` a fact."""
    for other in table.preview_rows:
        is_distinct_later_row = other.line_number > row.line_number and other.cells != row.cells
        cell_pairs = zip(row.cells, other.cells, strict=False)
        if is_distinct_later_row and any(cell.strip() and cell == other_cell for cell, other_cell in cell_pairs):
            return True
    return False
