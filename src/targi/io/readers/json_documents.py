"""Readers for JSON Lines, and for JSON documents that contain lists of edges and nodes at any depth."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from targi.errors import TargiError, join_truncated
from targi.graph import limits
from targi.io.input_files import InputFile
from targi.io.options import ReadOptions
from targi.io.readers.rdf import open_rdf
from targi.io.readers.stix import (
    convert_stix_entity,
    convert_stix_relationship,
    get_stix_skip_reason,
    get_stix_type,
    is_stix_object,
)
from targi.io.readers.text_file import TextFile
from targi.io.table import InputTable, RecordTable

type JsonObject = dict[str, object]

NODE_LIST_KEYS = ("nodes", "vertices", "entities")
FACT_LIST_KEYS = (  # in order of preference
    "edges",
    "links",
    "relationships",
    "rels",
    "triples",
    "triplets",
    "facts",
    "relations",
    "bindings",
    "data",
)
_JSON_LD_KEYS = {"@context", "@graph", "@id"}
_APOC_NODE_KEYS = {"type", "id", "labels", "properties"}
# Numbers are labels, so they are kept as written. NaN and Infinity are missing values.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)
_NON_WHITESPACE = re.compile(r"\S")


class RecordList(NamedTuple):
    """A list of objects or arrays within a document."""

    key: str
    records: list[object]
    parent: JsonObject  # the object that has `key`


class JsonRecordCollector:
    """Collects the records of one file into a table of facts and a table of nodes."""

    def __init__(self, file: InputFile, format_name: str) -> None:
        self.name = file.name
        self.facts = RecordTable(file.name, file.stem, format_name)
        self.nodes = RecordTable(file.name, file.stem, format_name, "nodes")

    def add_record(self, record: object, line_number: int | None = None) -> None:
        """Add an object or array as a fact, or as a node if it is a node of Neo4j's APOC export or a STIX entity."""
        if type(record) is list:
            self.facts.add_record({f"item {number}": cell for number, cell in enumerate(record, 1)}, line_number)
            return
        if type(record) is not dict:
            location = f"line {line_number}" if line_number else f"item {self.facts.row_count + 1}"
            raise TargiError(f"{self.name}, {location}: expected a JSON object or array, found {str(record)[:80]!r}")
        apoc_type = record.get("type")
        if apoc_type == "node" and "id" in record and record.keys() <= _APOC_NODE_KEYS:
            node = _get_object(record, "properties") | {"_id": record["id"], "_labels": record.get("labels")}
            self.nodes.add_record(node, line_number)
        elif apoc_type == "relationship" and type(record.get("start")) is type(record.get("end")) is dict:
            fact = {"_start": record["start"].get("id"), "_end": record["end"].get("id"), "_type": record.get("label")}
            self.facts.add_record(fact | {"properties": _get_object(record, "properties")}, line_number)
        elif apoc_type is not None and is_stix_object(record):
            self._add_stix_object(record, line_number)
        else:
            self.facts.add_record(record, line_number)

    def _add_stix_object(self, record: JsonObject, line_number: int | None) -> None:
        if skip_reason := get_stix_skip_reason(record):
            self.facts.skipped_counts[skip_reason] += 1
        elif get_stix_type(record) == "relationship":
            self.facts.has_final_labels = True
            self.facts.add_record(convert_stix_relationship(record), line_number)
        elif get_stix_type(record) == "bundle":
            objects = record.get("objects")
            for stix_object in objects if type(objects) is list else []:
                self.add_record(stix_object, line_number)
        else:
            self.nodes.add_record(convert_stix_entity(record), line_number)

    def get_tables(self) -> list[InputTable]:
        """Flush and return the non-empty tables."""
        return [table.flush() for table in (self.facts, self.nodes) if table.row_count]


def open_json_lines(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read a JSON Lines file. Each line is a record or a list of records."""
    text = TextFile(file, options)
    collector = JsonRecordCollector(file, "JSON Lines")
    first_line = 1
    with text.open() as stream:
        for block in text.read_blocks(stream):
            for line_number, value in parse_values(block, file.name, first_line):
                for record in value if type(value) is list and is_record_list(value) else [value]:
                    collector.add_record(record, line_number)
            first_line += block.count("\n")
            row_count = collector.facts.row_count + collector.nodes.row_count
            collector.facts.check_row_limits(row_count, first_line - 1 - row_count)
    return collector.get_tables()


def open_json(file: InputFile, options: ReadOptions) -> list[InputTable]:
    """Read a `.json` file, which may be one document, JSON Lines or JSON-LD."""
    with TextFile(file, options).open() as stream:
        content = stream.read(limits.MAX_DOCUMENT_LENGTH + 1)
    if len(content) > limits.MAX_DOCUMENT_LENGTH:
        raise TargiError(
            f"{file.name} exceeds the limit of {limits.MAX_DOCUMENT_LENGTH:,} characters for a JSON document; "
            "convert it to JSON Lines (.jsonl)"
        )
    collector = JsonRecordCollector(file, "JSON")
    for line_number, value in parse_values(content, file.name, 1):
        if _is_json_ld(value):
            return open_rdf(file, options)
        if is_record_list(value):
            for record in value:
                collector.add_record(record)
        elif not (type(value) is dict and _collect_document(value, collector)):
            collector.add_record(value, line_number)
    return collector.get_tables()


def _is_json_ld(value: object) -> bool:
    first_item = value[0] if type(value) is list and value else value
    return type(first_item) is dict and not _JSON_LD_KEYS.isdisjoint(first_item)


def _collect_document(document: JsonObject, collector: JsonRecordCollector) -> bool:
    """Add the facts and nodes in `document` to `collector`. Return False if it has none, and so is itself a record."""
    record_lists = list(find_record_lists(document))
    if not record_lists:
        rows = _extract_pandas_rows(document)
        for row in rows:
            collector.add_record(row)
        return bool(rows)

    for _, records, parent in select_fact_lists(record_lists, collector.name):
        collector.facts.is_undirected = parent.get("directed") is False
        column_names = parent.get("columns")  # written by pandas with orient="split"
        for record in records:
            if type(column_names) is list and type(record) is list:
                collector.add_record(dict(zip(map(str, column_names), record, strict=False)))
            else:
                collector.add_record(record)

    nodes = [node for key, records, _ in record_lists if key.lower() in NODE_LIST_KEYS for node in records]
    for index, node in enumerate(nodes):
        if type(node) is dict:
            # In D3's format, links refer to nodes without an id by their index.
            outer_fields = {key: value for key, value in node.items() if key not in ("data", "properties")}
            fields = {"index": index, **_get_object(node, "data"), **_get_object(node, "properties"), **outer_fields}
            collector.nodes.add_record(fields)
    return True


def select_fact_lists(record_lists: list[RecordList], file_name: str) -> list[RecordList]:
    """Return the lists with the most preferred of `FACT_LIST_KEYS`, or else with the only key that is not for nodes."""
    candidates = [record_list for record_list in record_lists if record_list.key.lower() not in NODE_LIST_KEYS]
    for key in FACT_LIST_KEYS:
        if matches := [candidate for candidate in candidates if candidate.key.lower() == key]:
            return matches
    keys = list(dict.fromkeys(candidate.key for candidate in candidates))
    if len(keys) > 1:
        raise TargiError(
            f"{file_name} contains several lists ({join_truncated(keys)}); rename the list of facts to 'edges'"
        )
    return candidates


def _extract_pandas_rows(document: JsonObject) -> list[JsonObject]:
    """Return the rows of a DataFrame that was saved with `orient` "columns", "list" or "index", or else no rows."""
    members: dict[str, JsonObject] = {}
    for key, member in document.items():
        if type(member) is list:
            members[key] = {str(index): cell for index, cell in enumerate(member)}
        elif type(member) is dict:
            members[key] = member
        else:
            return []
    if not members:
        return []
    inner_keys = next(iter(members.values())).keys()
    if all(key.isdecimal() for key in inner_keys):  # the members are columns
        return [{name: column.get(row_key) for name, column in members.items()} for row_key in inner_keys]
    if all(key.isdecimal() for key in members):  # the members are rows
        return list(members.values())
    return []


def find_record_lists(document: JsonObject) -> Iterator[RecordList]:
    """Yield the lists of records in `document`, searching nested objects and lists of graphs."""
    for key, value in document.items():
        if type(value) is dict:
            yield from find_record_lists(value)
        elif is_record_list(value):
            if key.lower() not in (*NODE_LIST_KEYS, *FACT_LIST_KEYS) and any(map(_is_graph_object, value)):
                for graph_object in filter(_is_graph_object, value):
                    yield from find_record_lists(graph_object)
            else:
                yield RecordList(key, value, document)


def _is_graph_object(value: object) -> TypeGuard[JsonObject]:
    return type(value) is dict and any(is_record_list(value.get(key)) for key in FACT_LIST_KEYS)


def is_record_list(value: object) -> TypeGuard[list[object]]:
    """Return whether `value` is a list that starts with an object or an array."""
    return type(value) is list and bool(value) and type(value[0]) in (dict, list)


def _get_object(parent: JsonObject, key: str) -> JsonObject:
    """Return `parent[key]` if it is an object, and otherwise an empty one."""
    value = parent.get(key)
    return value if type(value) is dict else {}


def parse_values(content: str, file_name: str, first_line: int) -> Iterator[tuple[int, object]]:
    """Yield the line number and the value of each of the concatenated JSON values in `content`."""
    line_number = first_line
    previous_start = 0
    end = 0
    while match := _NON_WHITESPACE.search(content, end):
        start = match.start()
        line_number += content.count("\n", previous_start, start)
        previous_start = start
        try:
            value, end = _DECODER.raw_decode(content, start)
        except json.JSONDecodeError as error:
            error_line = first_line + error.lineno - 1
            raise TargiError(f"{file_name}, line {error_line}: invalid JSON ({error.msg})") from error
        except RecursionError as error:
            raise TargiError(f"{file_name}, line {line_number}: the JSON is nested too deeply") from error
        yield line_number, value
