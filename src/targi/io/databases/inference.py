"""Inference of the mapping from tables to a graph. It follows the W3C's Direct Mapping, with junction tables as facts.

For each decision, the mapping file takes precedence over the declared schema, and that over names and values.
"""

from collections.abc import Mapping, Sequence

from targi.errors import TargiError
from targi.graph.labels import normalize_label
from targi.io.databases.catalog import Catalog, Columns, Reference, SourceTable
from targi.io.databases.column_names import (
    get_table_words,
    is_key_name,
    is_same_noun,
    is_secret_name,
    split_lower_words,
)
from targi.io.databases.keys import (
    ReferenceFinder,
    infer_primary_key,
    is_numeric,
    is_unique,
)
from targi.io.databases.mapping import FactMapping, TableMapping
from targi.io.databases.mapping_file import TableOverride, read_mapping_file
from targi.io.databases.strings import mask_matching, mask_nonempty
from targi.io.options import ReadOptions
from targi.io.schema.entity_kinds import AGENT_KINDS, OBJECT_KINDS
from targi.io.schema.extra_columns import (
    ATTRIBUTE_NAMES,
    FALSE_SPELLINGS,
    SIGN_NAMES,
    TRUE_SPELLINGS,
    TRUTH_NAMES,
    find_fact_attribute_columns,
)
from targi.io.schema.header import (
    UNAMBIGUOUS_RELATION_NAMES,
    find_column,
    has_columns,
    is_node_header,
    match_column_names,
    normalize_column_name,
    parse_neo4j_field,
)
from targi.io.schema.nodes import FIELD_COLUMN_NAMES

MIN_DISTINCT_NAME_FRACTION = 0.8  # of the rows, for a column that is not called `name` to give the names
MAX_RELATIONS_IN_TYPE_COLUMN = 1000  # a junction table's `type` or `label` with more values is not the relation
_NOT_A_NAME = r"^[^\pL]*$|^\d{4}-\d\d-\d\d|^.{200}|://|\S@\S|^(true|false)$|^[[:xdigit:]-]{16,}$"
_NAME_PAIRS = [("firstname", "lastname"), ("givenname", "familyname"), ("forename", "surname"), ("fname", "lname")]
_TYPE_NAMES = ["type", "types", "nodetype", "entitytype"]
_FLAG_NAMES = ["negated", "undirected", *TRUTH_NAMES, *SIGN_NAMES]
_BOOKKEEPING_NAMES = ["updatedat", "modifiedat", "lastupdate", "lastmodified", "modifieddate", "position", "sortorder"]


def infer_mapping(catalog: Catalog, options: ReadOptions) -> dict[str, TableMapping]:
    """Return the mapping of each table. The tables' keys, references and ignored columns are set accordingly."""
    if options.query is not None:
        return {name: TableMapping(table, "standalone") for name, table in catalog.tables.items()}
    overrides = read_mapping_file(options.mapping, catalog.tables)
    row_kinds = {name: override.texts["rows"] for name, override in overrides.items() if "rows" in override.texts}
    _select_columns(catalog.tables, overrides)
    for name, table in catalog.tables.items():
        if _is_self_describing(table, options):
            row_kinds.setdefault(name, "standalone")
    tables = {
        name: table for name, table in catalog.tables.items() if row_kinds.get(name) in (None, "entities", "facts")
    }
    if len(tables) > 1 or any(table.references or overrides[name].references for name, table in tables.items()):
        _resolve_keys(tables, overrides, catalog)
    is_file_set = not options.mapping and not any(table.declared_references for table in tables.values())
    if (is_file_set and _is_set_of_graph_files(list(tables.values()))) or not _has_references(tables, options):
        for name, table in tables.items():
            is_read = bool(table.files) or len(catalog.tables) == 1 or _has_standard_header(table)
            row_kinds.setdefault(name, "standalone" if is_read else "ignored")
            table.references = []

    referenced_names = {reference.target for table in tables.values() for reference in _list_table_references(table)}
    for name, table in tables.items():
        if name not in row_kinds:
            row_kinds[name] = _classify_table(table, overrides[name], name in referenced_names, options)
    mappings = {}
    for name, table in catalog.tables.items():
        table.references = [
            reference
            for reference in table.references
            if not reference.target_columns or row_kinds[reference.target] == "entities"
        ]
        if row_kinds[name] == "entities":
            mappings[name] = _map_entity_table(table, overrides)
        elif row_kinds[name] == "facts":
            mappings[name] = _map_junction_table(table, overrides[name], options)
        else:
            mappings[name] = TableMapping(table, row_kinds[name])
    return mappings


def _select_columns(tables: Mapping[str, SourceTable], overrides: Mapping[str, TableOverride]) -> None:
    """Set each table's `ignored_columns`: those that the user lists, and binary data and secrets that are no keys."""
    key_columns = {name: {*table.primary_key, *overrides[name].named_columns} for name, table in tables.items()}
    for name, table in tables.items():
        ignored = set(overrides[name].columns.get("ignore", ()))
        table.references = [
            reference for reference in table.declared_references if ignored.isdisjoint(reference.columns)
        ]
        for reference in filter(None, [*table.references, *overrides[name].references.values()]):
            key_columns[name].update(reference.columns)
            key_columns.get(reference.target, set()).update(reference.target_columns)
    for name, table in tables.items():
        ignored = set(overrides[name].columns.get("ignore", ()))
        if conflicts := ignored & key_columns[name]:
            raise TargiError(f"the mapping cannot ignore {name}.{min(conflicts)}, which is a key or is mapped")
        for column, declaration in table.columns.items():
            is_unwanted = is_secret_name(column) or (declaration.kind == "opaque" and not is_key_name(column))
            if column in ignored or (is_unwanted and column not in key_columns[name]):
                table.ignored_columns.append(column)


def _is_self_describing(table: SourceTable, options: ReadOptions) -> bool:
    """Return whether a table has no header, a graph database's header, or the columns that `options` names."""
    names = table.column_names
    if not names or any(parse_neo4j_field(name).field_type or name.startswith("~") for name in names):
        return True
    return bool(options.requested_columns) and has_columns(names, options.requested_columns)


def _get_endpoint_columns(table: SourceTable) -> Columns:
    """Return the columns that are named as the head and the tail. Plain `start` and `end` are usually times."""
    names = table.column_names
    named = match_column_names(names)
    if named.head is None or named.tail is None or normalize_column_name(names[named.head]) in ("start", "xvalue"):
        return ()
    return names[named.head], names[named.tail]


def _has_standard_header(table: SourceTable) -> bool:
    names = table.column_names
    has_relation = len(names) in (3, 4) and find_column(names, [*UNAMBIGUOUS_RELATION_NAMES, "rel"]) is not None
    return has_relation or bool(_get_endpoint_columns(table)) or is_node_header(names)


def _list_table_references(table: SourceTable) -> list[Reference]:
    return [reference for reference in table.references if reference.target_columns]


def _has_references(tables: Mapping[str, SourceTable], options: ReadOptions) -> bool:
    """Return whether any table refers to another. An inferred reference to entities with no table does not count."""
    return any(
        table.references if options.mapping or table.declared_references else _list_table_references(table)
        for table in tables.values()
    )


def _is_set_of_graph_files(tables: Sequence[SourceTable]) -> bool:
    """Return whether the tables are only edge lists and their one node table, whose ids need no prefix."""
    node_tables = [table for table in tables if not _get_endpoint_columns(table)]
    if len(node_tables) > 1 or not all(is_node_header(table.column_names) for table in node_tables):
        return False
    return all(
        reference.columns[0] in _get_endpoint_columns(table)
        for table in tables
        for reference in _list_table_references(table)
    )


def _resolve_keys(tables: Mapping[str, SourceTable], overrides: Mapping[str, TableOverride], catalog: Catalog) -> None:
    """Set the tables' `primary_key` and `references`. Foreign keys are inferred only if the source declares none."""
    referenced_keys = {
        reference.target: reference.target_columns
        for table in tables.values()
        for reference in _list_table_references(table)
    }
    declares_references = any(table.declared_references for table in catalog.tables.values())
    for name, table in tables.items():
        if "key" in overrides[name].columns:
            table.primary_key = overrides[name].columns["key"]
        elif not table.primary_key:
            table.primary_key = referenced_keys.get(name) or _infer_table_key(table, declares_references)
    for name, table in tables.items():
        override = overrides[name]
        table.references = [reference for reference in table.references if reference.columns not in override.references]
        for columns, reference in override.references.items():
            if reference is None:
                continue
            if columns in override.keyless_targets:
                reference = reference._replace(target_columns=catalog.tables[reference.target].primary_key)
            refers_to_table = columns in override.keyless_targets or reference.target_columns
            if refers_to_table and len(reference.target_columns) != len(columns):
                raise TargiError(
                    f"the mapping refers from {name} ({', '.join(columns)}) to {reference.target}, which has no key "
                    f"of {len(columns)} columns; set its `key`"
                )
            table.references.append(reference)
    if not declares_references:
        _infer_references(tables, overrides)
    for name, table in tables.items():
        column_indices = {column: index for index, column in enumerate(table.columns)}
        table.references = sorted(
            set(table.references),
            key=lambda reference: ([column_indices[name] for name in reference.columns], reference),
        )
        if unknown := overrides[name].relations.keys() - {reference.columns for reference in table.references}:
            raise TargiError(f"the mapping names a relation for {name}.{min(unknown)[0]}, but no `table` or `type`")


def _infer_table_key(table: SourceTable, declares_references: bool) -> Columns:
    """Infer a primary key, unless the names show that the table is a junction table or an edge list."""
    names = table.column_names
    if declares_references and set(names) <= {column for reference in table.references for column in reference.columns}:
        return tuple(names)
    if _get_endpoint_columns(table)[:1] == (names[0],):
        return ()
    return infer_primary_key(table)


def _infer_references(tables: Mapping[str, SourceTable], overrides: Mapping[str, TableOverride]) -> None:
    finder = ReferenceFinder(tables)

    def list_free_columns(table: SourceTable) -> list[str]:
        override = overrides[table.name]
        used_columns = [*override.references, *(reference.columns for reference in table.references)]
        used_columns += [override.columns.get(key, ()) for key in ("name", "attributes", *ATTRIBUTE_NAMES)]
        return [name for name in table.column_names if not any(name in columns for columns in used_columns)]

    free_columns = {name: list_free_columns(table) for name, table in tables.items()}
    for name, table in tables.items():
        table.references += finder.find_named_references(table, free_columns[name])
    for name, table in tables.items():
        for composite in finder.find_composite_references(table, free_columns[name]):
            table.references = [other for other in table.references if other.columns[0] not in composite.columns]
            table.references.append(composite)
    for table in tables.values():
        endpoints = _get_endpoint_columns(table)
        for column in list_free_columns(table):
            if reference := finder.find_unnamed_reference(table, column, is_endpoint=column in endpoints):
                table.references.append(reference)
        resolved_endpoints = [column for column in endpoints if column not in list_free_columns(table)]
        for column in list_free_columns(table):
            if column in endpoints and resolved_endpoints and not table.primary_key:
                table.references.append(Reference((column,), column, ()))
            elif column not in endpoints and (reference := finder.find_implicit_reference(table, column)):
                table.references.append(reference)
        # A table such as `movieId,genre` gives each entity several values.
        values = list_free_columns(table)
        is_list = len(table.column_names) == 2 and len(table.primary_key) != 1 and len(table.references) == 1
        if is_list and len(values) == 1 and not is_numeric(table, values[0]):
            table.references.append(Reference((values[0],), values[0], ()))


def _classify_table(table: SourceTable, override: TableOverride, is_referenced: bool, options: ReadOptions) -> str:
    """Return what the rows of `table` are.

    A junction table has two foreign keys, and nothing refers to it. If it has a surrogate key, a fact must also be
    able to keep all of each row: no foreign key is empty, and no other column has data.
    """
    if is_referenced or "name" in override.columns or "type" in override.texts:
        return "entities"
    endpoints = _get_endpoint_columns(table)
    referencing_columns = {column for reference in table.references for column in reference.columns}
    if endpoints and referencing_columns.isdisjoint(endpoints) and not _list_table_references(table):
        return "standalone"
    relation_column = _find_relation_column(table, override)
    if len(_list_endpoint_references(table, relation_column)) != 2:
        return "entities"
    key = table.primary_key
    if len(key) != 1:
        return "facts"
    if referencing_columns.intersection(endpoints):
        return "facts"
    kept_columns = {*key, *referencing_columns, relation_column, *_find_fact_columns(table, override, options).values()}
    other_columns = [name for name in table.column_names if name not in kept_columns]
    is_entity_table = (
        any(find_column([name], [*_BOOKKEEPING_NAMES, *_FLAG_NAMES]) is None for name in other_columns)
        or any(is_same_noun([kind], get_table_words(table.name)) for kind in AGENT_KINDS | OBJECT_KINDS)
        or not (key[0] in referencing_columns or is_key_name(key[0]) or is_numeric(table, key[0]))
        or not all(mask_nonempty(table.values[column]).all() for column in referencing_columns)
    )
    return "entities" if is_entity_table else "facts"


def _list_endpoint_references(table: SourceTable, relation_column: str | None) -> list[Reference]:
    """Return the foreign keys other than the relation's. Of more than two, a composite primary key selects two."""
    references = [reference for reference in table.references if reference.columns != (relation_column,)]
    if len(references) > 2 and len(_list_table_references(table)) <= 2:
        in_key = [reference for reference in references if set(reference.columns) <= set(table.primary_key)]
        return in_key if len(in_key) == 2 and not table.declared_references else references
    return references


def _find_relation_column(table: SourceTable, override: TableOverride) -> str | None:
    if "relation_column" in override.columns or "relation" in override.texts:
        return next(iter(override.columns.get("relation_column", ())), None)
    names = table.column_names
    for column in (names[index] for index in match_column_names(names).relations):
        if any(column in reference.columns for reference in table.references):
            is_relation = len(table.references) == 3 and not normalize_column_name(column).startswith("label")
        elif (column,) == table.primary_key:
            is_relation = False
        elif normalize_column_name(column).startswith(tuple(UNAMBIGUOUS_RELATION_NAMES)):
            is_relation = True
        else:
            values = table.get_distinct_values(column)
            is_relation = 0 < len(values) <= MAX_RELATIONS_IN_TYPE_COLUMN and not is_numeric(table, column)
            is_relation = is_relation and not {*map(str.lower, values.to_pylist())} <= {
                *TRUE_SPELLINGS,
                *FALSE_SPELLINGS,
            }
        if is_relation:
            return column
    return None


def _find_fact_columns(table: SourceTable, override: TableOverride, options: ReadOptions) -> dict[str, str]:
    names = table.column_names
    used_columns = {names.index(column) for reference in table.references for column in reference.columns}
    columns = {
        field: names[index] for field, index in find_fact_attribute_columns(names, 0, options, used_columns).items()
    }
    overridden = {
        field: next(iter(override.columns.get(field, [columns.get(field, "")])), "") for field in ATTRIBUTE_NAMES
    }
    return {field: column for field, column in overridden.items() if column}


def _map_junction_table(table: SourceTable, override: TableOverride, options: ReadOptions) -> TableMapping:
    relation_column = _find_relation_column(table, override)
    references = _list_endpoint_references(table, relation_column)
    if len(references) != 2:
        raise TargiError(
            f"the rows of {table.name} can be facts only if it has two foreign keys to tables of entities, but it has "
            f"{len(references)}; set its `references` or `rows` in the mapping"
        )
    head_columns = override.columns.get("head", _get_endpoint_columns(table)[:1])
    if "head" in override.columns and all(reference.columns != head_columns for reference in references):
        raise TargiError(f"the mapping's {table.name}.head must be the columns of one of its two foreign keys")
    head, tail = sorted(references, key=lambda reference: reference.columns != head_columns)
    relation_reference = next(
        (reference for reference in _list_table_references(table) if reference.columns == (relation_column,)), None
    )
    relation = normalize_label(override.texts.get("relation", table.name))
    flag_columns = [name for name in table.column_names if find_column([name], _FLAG_NAMES) is not None]
    return TableMapping(
        table,
        "facts",
        facts=[FactMapping(table, head, relation, tail, relation_column, relation_reference)],
        fact_columns=_find_fact_columns(table, override, options),
        flag_columns=tuple(
            name for name in flag_columns if name not in (relation_column, *head.columns, *tail.columns)
        ),
    )


def _map_entity_table(table: SourceTable, overrides: Mapping[str, TableOverride]) -> TableMapping:
    override = overrides[table.name]
    references = table.references
    type_name = table.name
    # With inferred keys, a table such as MovieLens's `links` only adds columns to the entities of another.
    parent = next((other for other in _list_table_references(table) if other.columns == table.primary_key), None)
    if parent and not table.declared_references and parent.columns not in override.references:
        type_name = overrides[parent.target].texts.get("type", parent.target)
        references = [reference for reference in references if reference != parent]
    type_name = normalize_label(override.texts.get("type", type_name))
    referencing_columns = {column for reference in table.references for column in reference.columns}
    key = table.primary_key
    if "key" not in override.columns and len(key) == 2 and key not in table.unique_keys and len(references) > 2:
        wider_key = tuple(name for name in table.column_names if name in {*referencing_columns, *key})
        table.primary_key = wider_key if is_unique(table, wider_key) else key
    free_columns = [name for name in table.column_names if name not in referencing_columns]

    def select_column(key: str, synonyms: Sequence[str]) -> str | None:
        index = find_column(free_columns, synonyms)
        default = [] if index is None or is_numeric(table, free_columns[index]) else [free_columns[index]]
        return next(iter(override.columns.get(key, default)), None)

    description = select_column("description", [*FIELD_COLUMN_NAMES["description"], "overview", "bio", "notes"])
    type_column = select_column("type_column", _TYPE_NAMES)
    name_candidates = [name for name in free_columns if name not in (description, type_column)]
    name_columns = override.columns.get("name")
    if name_columns is None:
        name_columns = _find_name_columns(table, name_candidates, can_guess=type_name == table.name or not parent)
    attributes = tuple(name for name in name_candidates if name not in (*name_columns, *table.primary_key))
    facts = []
    for reference in references:
        relation = override.relations.get(reference.columns, f"{table.name}.{'+'.join(reference.columns)}")
        facts.append(FactMapping(table, None, normalize_label(relation), reference))
    attributes = override.columns.get("attributes", attributes)
    return TableMapping(table, "entities", type_name, name_columns, description, type_column, attributes, facts)


def _find_name_columns(table: SourceTable, columns: list[str], can_guess: bool) -> Columns:
    """Return the columns that name a row: by their names, or else the first whose values are distinct words."""
    for column in columns:
        words = split_lower_words(column)
        noun = ["".join(words).removesuffix("name")]
        is_table_name = noun != ["".join(words)] and is_same_noun(noun, get_table_words(table.name))
        if is_table_name or find_column([column], ["name", "fullname", "displayname"]) is not None:
            return (column,)
    for synonyms in [*_NAME_PAIRS, *((synonym,) for synonym in FIELD_COLUMN_NAMES["name"])]:
        indices = [index for synonym in synonyms if (index := find_column(columns, [synonym])) is not None]
        if len(indices) == len(synonyms):
            return tuple(columns[index] for index in indices)
    candidates = [column for column in columns if not is_key_name(column)] if can_guess else []
    for column in sorted(candidates, key=lambda name: not name.lower().endswith(("name", "title", "description"))):
        values = table.get_distinct_values(column)
        present_count = int(mask_nonempty(table.values[column]).sum())
        is_distinct = len(values) >= MIN_DISTINCT_NAME_FRACTION * present_count and 2 * present_count > table.row_count
        if is_distinct and len(values) and mask_matching(values, _NOT_A_NAME).mean() <= 1 - MIN_DISTINCT_NAME_FRACTION:
            return (column,)
    return ()
