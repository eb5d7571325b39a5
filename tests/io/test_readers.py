"""Tests of what each reader passes on, and of the files that it rejects."""

import datetime
import gzip
import io
import json
import sys
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import networkx as nx
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet
from support import read_facts, read_source, write_file

from targi import TargiError
from targi.graph.nodes import Node
from targi.io.formats import open_tables
from targi.io.options import ReadOptions
from targi.io.table import TableSelection

FACTS = [("a", "knows", "b"), ("b", "knows", "c"), ("c", "visits", "a")]
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])
TURTLE = "@prefix e: <e:> .\ne:a e:knows e:b .\n"
RDF_XML = """<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="e:">
    <rdf:Description rdf:about="e:a"><e:knows rdf:resource="e:b"/></rdf:Description></rdf:RDF>"""
RDF_FACTS = [("e:a", "e:knows", "e:b")]
IDENTIFIERS = [uuid.UUID(int=2**127 + number) for number in range(4)]


def read_records(source, content="facts"):
    """Return the non-empty cells of each row by column name, from the tables that have `content`."""
    records = []
    for table in open_tables(source, ReadOptions()):
        if (table.content or "facts") == content:
            for batch in table.read_batches(TableSelection(list(range(len(table.column_names))), contains_ids=False)):
                for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    records.append({name: cell for name, cell in zip(table.column_names, row, strict=True) if cell})
    return records


def write_graphml(body, name="facts.graphml"):
    keys = '<key id="r" for="edge" attr.name="relation"><default>knows</default></key>'
    return write_file(f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{keys}{body}</graphml>', name)


def pipe_to_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(index=False).encode(),
        FRAME.to_json(orient="records", lines=True).encode(),
        FRAME.to_parquet(),
        "".join(f"<{head}> <{relation}> <{tail}> .\n" for head, relation, tail in FACTS).encode(),
        "\n".join(
            nx.generate_graphml(nx.DiGraph([(head, tail, {"relation": name}) for head, name, tail in FACTS]))
        ).encode(),
    ],
    ids=["csv", "jsonl", "parquet", "nt", "graphml"],
)
def test_standard_input_is_read_in_any_format_and_repeatedly(content, compress, monkeypatch):
    pipe_to_standard_input(monkeypatch, compress(content))
    assert read_facts("-") == FACTS
    assert read_facts(Path("-")) == FACTS


def test_edge_list_from_standard_input_has_default_relation(monkeypatch):
    pipe_to_standard_input(monkeypatch, b"source,target\na,b\n")
    assert read_facts("-") == [("a", "linked_to", "b")]


def test_deflate64_member_error_names_method():
    with zipfile.ZipFile("facts.zip", "w") as archive:
        archive.writestr("facts.csv", "a,r,b\n")
        archive.getinfo("facts.csv").compress_type = 9
    with pytest.raises(TargiError, match=r"facts\.zip: facts\.csv.*Deflate64"):
        read_source("facts.zip")


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"a,r,\x81\n", "cp1252", "CP1252.*0x81"),
        (b"\xef\xbb\xbfa,r,\xe9\n", "cp1252", "UTF-8.*0xE9"),
        (b"\x80\x04\x95\xff\x00\x00", None, "NUL"),
    ],
)
def test_decoding_error_does_not_give_useless_advice(content, encoding, message):
    with pytest.raises(TargiError, match=message) as error:
        read_source(write_file(content), encoding=encoding)
    assert "--encoding" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("#A\tB\tKind\tRemarks\na\tb\tr\tthe interaction moves from here to there\nb\tc\tr\t-\n", "\t"),
        ("a\tr\tb\tsee from, type, to, too\nb\tr\tc\t-\nc\tr\ta\t-\n", "\t"),
        ("Links from people to towns by type\nAda Baren,lives in,Elm\nBo,knows,Ada Baren\n", ","),
        ("id,type\nAda,Person|Author|Poet\nBo,Person|Author|Poet\n", ","),
        ("person;category\nAda;Person|Author|Poet\nBo;Person|Author|Poet\n", ";"),
        ("id|name\n1|Baren, Ada, Dr\n2|Lund, Bo, Dr\n", "|"),
    ],
)
def test_text_within_cells_does_not_select_separator(text, separator):
    (table,) = open_tables(write_file(text), ReadOptions())
    assert table.separator == separator


def test_node_types_are_split_at_bars():
    nodes = write_file("id,type\nAda,Person|Author|Poet\n", "nodes.csv")
    assert read_source(write_file("Ada,knows,Bo\n"), nodes).graph.nodes["Ada"].types == ("Person", "Author", "Poet")


def test_ragged_lists_without_header_make_separator_ambiguous():
    with pytest.raises(TargiError, match="--separator comma or --separator bar"):
        read_source(write_file("Ada,Person|Author|Poet\nBo,Person\nCy,Person|Author|Poet\n"))


@pytest.mark.parametrize("name", ["knows.parquet.gzip", "knows.parquet.gz", "knows.parquet.snappy"])
def test_parquet_codec_extension_is_ignored(name):
    FRAME[["head", "tail"]].to_parquet(name, compression="gzip")
    assert read_facts(name) == [(head, "knows", tail) for head, _, tail in FACTS]


def test_gzipped_parquet_file_is_decompressed():
    assert read_facts(write_file(gzip.compress(FRAME.to_parquet()), "facts.parquet.gzip")) == FACTS


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            pa.array(map(Decimal, ["0", "10", "-1.50", "100.01"]), pa.decimal128(38, 10)),
            ["0", "10", "-1.5", "100.01"],
        ),
        (pa.array([Decimal(100), None], pa.decimal128(5, 0)), ["100", ""]),
        (pa.array([IDENTIFIERS[0].bytes, None], pa.uuid()), [str(IDENTIFIERS[0]), ""]),
        (pa.array([IDENTIFIERS[0].bytes], pa.binary(16)), [str(IDENTIFIERS[0])]),
        (pa.array([2.0, 0.25, 1e12, 1e20, float("nan"), None]), ["2", "0.25", "1000000000000", "1e+20", "", ""]),
        (pa.array([0.1, 2e7], pa.float32()), ["0.1", "20000000"]),
        (pa.array([datetime.date(2020, 1, 2)]), ["2020-01-02"]),
        (
            pa.array([0, 1000, 1500, None], pa.timestamp("ms")),
            ["1970-01-01", "1970-01-01T00:00:01", "1970-01-01T00:00:01.500", ""],
        ),
        (pa.array([0, 60], pa.timestamp("s", "UTC")), ["1970-01-01", "1970-01-01T00:01:00+00:00"]),
        (pa.array([-3600], pa.timestamp("s", "+01:00")), ["1970-01-01T00:00:00+01:00"]),
        (pa.array([True, None]), ["True", ""]),
        (pa.array([b"\xff"]), [""]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_typed_parquet_values_become_text(values, expected):
    parquet.write_table(pa.table({"value": values}), "values.parquet")
    assert [record.get("value", "") for record in read_records("values.parquet")] == expected


def test_typed_data_frame_values_become_text():
    frame = pd.DataFrame({"time": pd.to_datetime(["2020-01-02 03:04", None]), "weight": [1e20, None]})
    frame["month"] = pd.PeriodIndex(["2020-01", None], freq="M")
    assert read_records(frame) == [{"time": "2020-01-02T03:04:00", "weight": "1e+20", "month": "2020-01"}, {}]


def write_workbook(rows, library):
    if library == "openpyxl":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save("facts.xlsx")
    else:
        with xlsxwriter.Workbook("facts.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return "facts.xlsx"


@pytest.mark.parametrize("library", ["openpyxl", "xlsxwriter"])
@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("=UPPER(A2)", r"row 2, column 3: .*=UPPER\(A2\).*calculated"),
        (4100200300400500001, "row 2, column 3: .*as text"),
    ],
)
def test_workbook_with_unreliable_id_is_rejected(tail, message, library):
    with pytest.raises(TargiError, match=message):
        read_source(write_workbook([FRAME.columns.tolist(), ["a", "r", tail]], library))


@pytest.mark.parametrize("library", ["openpyxl", "xlsxwriter"])
def test_unreliable_cells_outside_ids_are_accepted(library):
    rows = [["=TODAY()"], [*FRAME.columns, "weight", "note"], ["a", "r", 0, 1e18, "=A3"]]
    assert read_facts(write_workbook(rows, library)) == [("a", "r", "0")]


def test_stored_formula_result_is_read():
    with xlsxwriter.Workbook("facts.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["a", "r"])
        sheet.write_formula(0, 2, "=UPPER(A1)", value="A")
    assert read_facts("facts.xlsx") == [("a", "r", "A")]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TURTLE.encode("utf-8-sig"), "facts.ttl"),
        (TURTLE.encode("utf-16"), "facts.ttl"),
        (RDF_XML.encode("utf-8-sig"), "facts.rdf"),
        ('{"@id": "e:a", "e:knows": {"@id": "e:b"}}'.encode("utf-8-sig"), "facts.jsonld"),
        (f"# An ontology\n\n{TURTLE}", "facts.owl"),
        ("<e:a> <e:knows> <e:b> .", "facts.owl"),
        ("<e:a>\n  <e:knows> <e:b> .", "facts.rdf"),
        ('[{"@id": "e:a", "e:knows": {"@id": "e:b"}}]', "facts.owl"),
        ('<!DOCTYPE rdf:RDF [<!ENTITY e "e:">]>' + RDF_XML.replace('"e:a"', '"&e;a"'), "facts.owl"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rdf_is_read_as_it_is_saved(content, name):
    assert read_facts(write_file(content, name)) == RDF_FACTS


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (RDF_XML.removesuffix("</rdf:RDF>"), "facts.rdf", "incomplete"),
        ('<graphml><graph><edge source="a" target="b"/>', "facts.graphml", "incomplete"),
        ('<?xml version="1.0"?><Ontology xmlns="http://www.w3.org/2002/07/owl#"/>', "facts.owl", "OWL/XML"),
        ("Prefix(:=<e:>)\nOntology()", "facts.owl", "functional syntax"),
        ("<graphml><graph><hyperedge/></graph></graphml>", "facts.graphml", "hyperedge"),
        ("<html/>", "facts.gexf", "<html>"),
        (TURTLE.encode("utf-8-sig") + b"e:a e:knows e:\xe9 .", "facts.ttl", "UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_document_error_names_cause(content, name, message):
    with pytest.raises(TargiError, match=f"{name}.*{message}"):
        read_source(write_file(content, name))


def test_oversized_rdf_literal_is_rejected():
    with pytest.raises(TargiError, match="16 MiB"):
        read_source(write_file(f'{TURTLE}e:a e:text "{"x" * (1 << 24)}" .', "facts.ttl"))


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (
            '<graphml><graph><edge source="a" target="b"><data key="relation">&x;</data></edge></graph></graphml>',
            "x.graphml",
        ),
        ("<gexf><meta>&x;</meta></gexf>", "x.gexf"),
        (RDF_XML.replace("</rdf:Description>", "<e:note>&x;</e:note></rdf:Description>"), "x.rdf"),
    ],
    ids=["graphml", "gexf", "rdf"],
)
def test_external_xml_entity_is_not_expanded(body, name):
    uri = Path(write_file("private", "other.txt")).resolve().as_uri()
    with pytest.raises(TargiError, match=name) as error:
        read_source(write_file(f'<!DOCTYPE x [<!ENTITY x SYSTEM "{uri}">]>{body}', name))
    assert "private" not in str(error.value)


def test_rdf_numbers_and_dates_are_node_columns():
    turtle = f"""{TURTLE} @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
        e:a e:age 36 ; e:born "1815"^^xsd:gYear ; e:id 7 ; e:motto "text" .
        e:b e:born "1900-02-03+01:00"^^xsd:date ; e:height 1.8 ."""
    assert read_records(write_file(turtle, "facts.ttl"), "nodes") == [
        {"id": "e:a", "born": "1815-01-01", "age": "36", "e:id": "7"},
        {"id": "e:b", "born": "1900-02-03", "height": "1.8"},
    ]


@pytest.mark.parametrize("name", ["facts.graphml", "facts.xml"])
def test_graphml_merges_graphs_with_defaults_and_mixed_directions(name):
    body = """<graph edgedefault="directed">
        <node id="a"><graph edgedefault="undirected"><edge id="e0" source="x" target="y"/></graph></node>
        <edge id="e0" source="a" target="b"/>
        <edge id="e1" source="b" target="c" directed="false"><data key="r">met</data></edge>
        </graph><graph edgedefault="undirected"><edge id="e0" source="c" target="d" directed="true"/></graph>"""
    expected = ["a knows b", "b met c", "c knows d", "c met b", "x knows y", "y knows x"]
    assert read_facts(write_graphml(body, name)) == [tuple(fact.split()) for fact in expected]


def test_yed_labels_are_names_and_relations():
    text = """<graphml xmlns:y="y"><key id="n" for="node" yfiles.type="nodegraphics"/><graph edgedefault="directed">
        <node id="n0"><data key="n"><y:ShapeNode><y:NodeLabel>Ada</y:NodeLabel></y:ShapeNode></data></node>
        <edge source="n0" target="n1"><data key="e"><y:ArcEdge><y:EdgeLabel>met</y:EdgeLabel></y:ArcEdge></data></edge>
        </graph></graphml>"""
    graph = read_source(write_file(text, "facts.graphml")).graph
    assert graph.get_triple_names(graph.facts) == [("Ada", "met", "n1")]


@pytest.mark.parametrize("file_format", [None, "graphml", "gexf", "gml"])
def test_multigraph_keys_and_attributes_are_columns(file_format):
    source = nx.MultiDiGraph([(head, tail, relation, {"weight": 0.5}) for head, relation, tail in FACTS])
    source.add_node("a", age=36)
    if file_format:
        getattr(nx, f"write_{file_format}")(source, f"facts.{file_format}")
        source = f"facts.{file_format}"
    assert read_facts(source) == FACTS
    assert [record["weight"] for record in read_records(source)] == ["0.5"] * 3
    assert read_records(source, "nodes")[0]["age"] == "36"


def test_unique_edge_ids_are_not_relations():
    edges = '<edge id="e0" source="a" target="b"/><edge id="e1" source="a" target="b"/>'
    path = write_file(f'<graphml><graph edgedefault="directed">{edges}</graph></graphml>', "met.graphml")
    assert read_facts(path) == [("a", "met", "b")]


def test_gexf_gives_defaults_directions_and_intervals():
    text = """<gexf xmlns="http://gexf.net/1.3"><graph defaultedgetype="directed" timeformat="date">
        <attributes class="edge"><attribute id="0" title="relation" type="string"><default>knows</default></attribute>
        </attributes><edges><edge source="a" target="b" start="2020-01-01" end="2021-01-01"/>
        <edge source="b" target="c" type="undirected"><attvalues><attvalue for="0" value="met"/></attvalues>
        <spells><spell start="2001-01-01"/><spell start="2002-01-01"/></spells></edge></edges></graph></gexf>"""
    path = write_file(text, "facts.gexf")
    assert read_facts(path) == [("a", "knows", "b"), ("b", "met", "c"), ("c", "met", "b")]
    intervals = [(record["time"], record.get("end_time")) for record in read_records(path)]
    assert intervals == [("2020-01-01", "2021-01-01"), ("2001-01-01", None), ("2002-01-01", None)]


@pytest.mark.parametrize(("encoding", "option"), [("utf-8", None), ("utf-8-sig", None), ("cp1252", "cp1252")])
@pytest.mark.parametrize(("second_label", "ids"), [("Jos&#233;", ("Zoë", "José")), ("Zoë", ("1", "2"))])
def test_gml_allows_non_ascii_text_parallel_edges_and_repeated_labels(second_label, ids, encoding, option):
    text = f"""graph\n[ directed 1 node [ id 1 label "Zoë" ] node [ id 2 label "{second_label}" ]
        edge [ source 1 target 2 label "knows" ] edge [ source 1 target 2 label "met" ] ]"""
    facts = read_facts(write_file(text.encode(encoding), "facts.gml"), encoding=option)
    assert facts == [(ids[0], "knows", ids[1]), (ids[0], "met", ids[1])]


def test_obo_gives_facts_and_describes_terms():
    text = r"""[Term]
        id: X:1
        name: frond
        namespace: anatomy
        def: "A \"large\" leaf." [PMID:1]

        is_a: X:2 {source="x"} ! leaf
        relationship: part_of  X:3 ! fern
        ! a comment
        [Term]
        id: X:4
        is_a: X:2
        is_obsolete: true
        [Typedef]
        id: part_of
        name: part of
        is_a: overlaps
        [Typedef]
        id: overlaps"""
    graph = read_source(write_file(text, "plants.obo")).graph
    assert graph.get_triple_names(graph.facts) == [("frond", "is_a", "X:2"), ("frond", "part of", "X:3")]
    assert graph.nodes["X:1"] == Node("frond", ("anatomy",), 'A "large" leaf.')
    assert graph.list_isolated_entities() == []


@pytest.mark.parametrize("name", ["bundle.json", "bundle.jsonl", "objects.jsonl"])
def test_stix_relationships_are_facts_and_other_objects_are_nodes(name):
    malware = {"type": "Malware", "spec_version": "2.1", "id": "malware--1", "name": "Moth", "labels": ["trojan"]}
    address = {"type": "domain-name", "id": f"domain-name--{IDENTIFIERS[1]}", "value": "example.org"}
    link = {"type": "relationship", "id": f"relationship--{IDENTIFIERS[2]}", "relationship_type": "uses"}
    link |= {"source_ref": malware["id"], "target_ref": address["id"], "start_time": "2020-01-01T00:00:00Z"}
    objects = [malware, address, link, link | {"relationship_type": "targets", "revoked": True}]
    bundle = {"type": "bundle", "id": f"bundle--{IDENTIFIERS[3]}", "objects": objects}
    path = write_file("\n".join(map(json.dumps, [bundle] if name.startswith("bundle") else objects)), name)
    graph = read_source(path).graph
    assert graph.get_triple_names(graph.facts) == [("Moth", "uses", "example.org")]
    assert graph.nodes[malware["id"]].types == ("malware",)
    assert read_records(path)[0]["time"] == "2020-01-01T00:00:00Z"


def test_edge_with_stix_like_id_is_fact():
    record = {"id": "knows--1", "type": "knows", "source": "a", "target": "b"}
    assert read_facts(write_file(json.dumps(record), "facts.jsonl")) == [("a", "knows", "b")]


def test_apoc_relationship_properties_are_columns():
    record = {"type": "relationship", "label": "knows", "start": {"id": "a"}, "end": {"id": "b"}}
    path = write_file(json.dumps(record | {"properties": {"weight": 2, "relation": "other"}}), "facts.jsonl")
    assert read_facts(path) == [("a", "knows", "b")]
    assert read_records(path)[0]["properties.weight"] == "2"
