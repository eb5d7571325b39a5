"""Tests of the formats other than delimited text, and of inputs with several files."""

import json
import lzma
import os
import tarfile
import threading
import zipfile
from pathlib import Path

import networkx as nx
import pandas as pd
import pyarrow as pa
import pyoxigraph
import pytest
import xlsxwriter
from pyarrow import parquet
from support import CLOSED_ADDRESS, read_facts, read_source, write_file

from targi import TargiError
from targi.graph.nodes import Node

FACTS = [("a", "knows", "b"), ("b", "knows", "c"), ("c", "visits", "a")]
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])
EDGES = [{"source": h, "target": t, "label": r} for h, r, t in FACTS]


def test_partitioned_parquet_directory_is_one_table():
    FRAME.to_parquet("facts.parquet", partition_cols=["relation"])
    write_file("", "facts.parquet/_SUCCESS")
    write_file("junk", "facts.parquet/.part-0.parquet.crc")
    assert read_facts("facts.parquet") == FACTS


def test_parquet_columns_are_cast_to_labels():
    columns = {"head": [b"alice", b"bob"], "relation": pa.array(["r", "r"]).dictionary_encode(), "tail": [[1, 2], [3]]}
    parquet.write_table(pa.table(columns), "facts.parquet")
    assert read_facts("facts.parquet") == [("alice", "r", "1"), ("alice", "r", "2"), ("bob", "r", "3")]


@pytest.mark.parametrize(
    ("tails", "message"), [([2.0**60], r"column tail .*1\.15292e\+18"), ([b"\xff"], "column tail .*UTF-8")]
)
def test_invalid_parquet_labels_are_rejected(tails, message):
    parquet.write_table(pa.table({"head": ["a"], "relation": ["r"], "tail": tails}), "facts.parquet")
    with pytest.raises(TargiError, match=message):
        read_source("facts.parquet")


@pytest.mark.parametrize(
    "document",
    [
        FACTS,
        {"count": 3, "data": {"triples": FACTS}},
        {"elements": {"nodes": [{"data": {"id": "a"}}], "edges": [{"data": edge} for edge in EDGES]}},
        {"graphs": [{"nodes": [{"id": "a"}], "edges": [{"sub": h, "pred": r, "obj": t} for h, r, t in FACTS]}]},
        {"results": {"bindings": [{"s": {"value": h}, "p": {"value": r}, "o": {"value": t}} for h, r, t in FACTS]}},
        *(json.loads(FRAME.to_json(orient=orient)) for orient in ("columns", "split", "table", "index")),
        FRAME.to_dict("list"),
    ],
    ids=lambda document: str(document)[:25],
)
def test_facts_are_extracted_from_json_documents(document):
    assert read_facts(write_file(json.dumps(document, indent=1), "facts.json")) == FACTS


def test_d3_links_refer_to_nodes_by_index():
    document = {"nodes": [{"name": "Ada"}, {"name": "Bo"}], "links": [{"source": 1, "target": 0, "value": 3}]}
    graph = read_source(write_file(json.dumps(document), "met.json")).graph
    assert graph.get_triple_names(graph.facts) == [("Bo", "met", "Ada")]


@pytest.mark.parametrize("extension", ["nt", "nq", "ttl", "trig", "n3", "rdf", "jsonld"])
def test_rdf_gives_facts_names_descriptions_and_types(extension):
    turtle = """@prefix e: <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        e:a.1 a e:Person ; rdfs:label "Anna"@de, "Ann"@en-GB ; rdfs:comment "First\\nof all" ; e:p e:b ; e:motto "Hi" .
        e:p rdfs:label "knows" . _:n e:p e:b ."""
    quads = pyoxigraph.parse(turtle, pyoxigraph.RdfFormat.TURTLE)
    pyoxigraph.serialize(quads, f"facts.{extension}", pyoxigraph.RdfFormat.from_extension(extension))
    result = read_source(f"facts.{extension}")
    assert set(result.graph.get_triple_names(result.graph.facts)) == {
        ("Ann", "type", "Person"),
        ("Ann", "knows", "b"),
    }
    assert result.graph.nodes["http://x.org/a.1"] == Node("Ann", ("http://x.org/Person",), "First of all")
    assert len(result.notes) == 2
    assert sum("literal" in note for note in result.notes) == 1
    assert sum("blank node" in note for note in result.notes) == 1


def test_n3_formulas_are_not_facts():
    assert read_facts(write_file("<a> <r> <b> . { <b> <r> <c> } => { <c> <r> <a> } .", "facts.n3")) == [("a", "r", "b")]


def test_remote_json_ld_context_is_rejected():
    document = {"@context": f"http://{CLOSED_ADDRESS}/context", "@id": "a", "knows": {"@id": "b"}}
    with pytest.raises(TargiError, match="@context"):
        read_source(write_file(json.dumps(document), "facts.json"))


@pytest.mark.parametrize("file_format", [None, "graphml", "gexf", "gml"])
def test_networkx_graphs_and_files_are_read(file_format):
    network = nx.MultiDiGraph([(h, t, {"relation": r, "weight": 1.0}) for h, r, t in [*FACTS, ("a", "visits", "b")]])
    network.add_node("alone", name="Lone Ranger", type="Person")
    if file_format:
        getattr(nx, f"write_{file_format}")(network, f"facts.{file_format}")
    graph = read_source(f"facts.{file_format}" if file_format else network).graph
    assert set(graph.get_triple_labels(graph.facts)) == {*FACTS, ("a", "visits", "b")}
    assert graph.list_isolated_entities() == ["alone"]
    assert graph.nodes["alone"] == Node("Lone Ranger", ("Person",))


def test_multigraph_keys_are_relations():
    assert read_facts(nx.MultiDiGraph([(h, t, r, {}) for h, r, t in FACTS])) == FACTS


def test_undirected_edges_give_facts_in_both_directions():
    assert read_facts(nx.Graph([(1, 2)])) == [("1", "linked_to", "2"), ("2", "linked_to", "1")]
    gephi_path = write_file("Source,Target,Type,Label\na,b,Undirected,met\nb,c,Directed,met\n")
    assert read_facts(gephi_path) == [("a", "met", "b"), ("b", "met", "a"), ("b", "met", "c")]


def test_workbook_applies_number_formats_and_reads_node_sheet():
    with xlsxwriter.Workbook("facts.xlsx") as workbook:
        nodes = workbook.add_worksheet("nodes")
        nodes.write_row(0, 0, ["id", "name"])
        nodes.write_row(1, 0, ["P007", "Bond"])
        edges = workbook.add_worksheet("edges")
        edges.write_row(0, 0, ["head", "relation", "tail"])
        edges.write(1, 1, "r")
        edges.write(1, 0, 7, workbook.add_format({"num_format": '"P"000'}))
        edges.write(1, 2, 1234, workbook.add_format({"num_format": r"000\-00"}))
    graph = read_source("facts.xlsx").graph
    assert graph.get_triple_names(graph.facts) == [("Bond", "r", "012-34")]


def test_workbook_with_two_fact_sheets_is_rejected():
    with pd.ExcelWriter("facts.xlsx") as workbook:
        FRAME.to_excel(workbook, sheet_name="old")
        FRAME.to_excel(workbook, sheet_name="new")
    with pytest.raises(TargiError, match=r"\(old, new\)"):
        read_source("facts.xlsx")


@pytest.mark.parametrize("source", ["kg/*", "kg.zip", "kg.tar.xz"])
def test_multiple_files_are_merged_into_one_graph(source):
    write_file("id\tcategory\tname\na\tbiolink:Gene|biolink:Thing\tAda\n", "kg/kg_nodes.tsv")
    write_file("source,target\na,b\nb,c\n", "kg/knows.csv")
    write_file(lzma.compress(b"subject\tpredicate\tobject\nc\tvisits\ta\n"), "kg/kg_edges.tsv.xz")
    ignored_paths = [write_file("Some words here", "README.txt"), write_file("\0", "__MACOSX/._a.csv")]
    with zipfile.ZipFile("kg.zip", "w") as zip_archive, tarfile.open("kg.tar.xz", "w:xz") as tar_archive:
        for path in [*Path("kg").iterdir(), *ignored_paths]:
            zip_archive.write(path)
            tar_archive.add(path)
    graph = read_source(source).graph
    assert graph.get_triple_labels(graph.facts) == FACTS
    assert graph.nodes["a"] == Node("Ada", ("biolink:Gene", "biolink:Thing"))


def test_headerless_id_list_among_triples_is_rejected():
    write_file("a\t0\nb\t1\n", "entity2id.txt")
    write_file("a\tr\tb\n", "train.txt")
    with pytest.raises(TargiError, match=r"entity2id\.txt .*source,target"):
        read_source("*.txt")


def test_named_pipe_is_read():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[FRAME.to_csv(index=False)]).start()
    assert read_facts("pipe") == FACTS
