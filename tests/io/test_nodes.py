"""Tests of node tables, and of entity names in queries and output."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from support import get_benchmark_directory, read_results, read_source, run_command, write_facts, write_file

from targi import Predictor, TargiError, evaluate, load_graph
from targi.data.dataset import read_dataset
from targi.graph.nodes import Node

FACTS = "p1,knows,p2\np2,knows,p3\np3,knows,p1\n"
ADA = Node("Ada", ("Person",), "Counts")


class GraphFiles(NamedTuple):
    facts: Path
    nodes: Path


@pytest.fixture(scope="module")
def files(world, tmp_path_factory):
    """`world` with opaque ids, and a node table that has its names and one isolated entity."""
    directory = tmp_path_factory.mktemp("opaque_ids")
    ids = {name: f"Q{index:04}" for index, name in enumerate(world.entities)}
    facts = [(ids[head], relation, ids[tail]) for head, relation, tail in world.get_triple_labels(world.facts)]
    node_rows = [("id", "name", "type"), *((ids[name], name, "Thing") for name in ids), ("A0", "=Nobody", "Thing")]
    return GraphFiles(write_facts(directory / "facts.tsv", facts), write_facts(directory / "nodes.tsv", node_rows))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("ID;Description;Kind;Name\np1;Counts;Person;Ada\n", ADA),
        ('id,label,category,definition\np1,Ada,Person,"Counts\n"\n', ADA),
        ("personId:ID,name,:LABEL\np1,Ada,Person;Admin\n", Node("Ada", ("Person", "Admin"))),
        ("id,name,label\np1,Ada,Person\np1,Ada L.,Admin\n", Node("Ada", ("Person", "Admin"))),
        ("person,name\np1,Ada\n", Node("Ada")),
        ("id,name,type\n7,p1,Person\n", Node("p1", ("Person",))),
        ("p1\tAda\tCounts\np2\tBo\tSings\n", Node("Ada", (), "Counts")),
        ("Ada\tp1\nBo\tp2\n", Node("Ada")),
    ],
)
def test_node_table_columns_are_identified(table, expected):
    assert read_source(write_file(FACTS), write_file(table, "nodes.txt")).graph.nodes["p1"] == expected


@pytest.mark.parametrize(
    ("table", "message"), [("id,name\nx1,Ada\n", r"nodes\.txt.*'x1'.*'p1'"), ("", r"nodes\.txt.*node table")]
)
def test_unmatched_or_empty_node_table_is_rejected(table, message):
    with pytest.raises(TargiError, match=message):
        read_source(write_file(FACTS), write_file(table, "nodes.txt"))


def test_neo4j_id_spaces_apply_across_files():
    write_file(":START_ID(Person),:END_ID(Town),:TYPE\n1,1,VISITS\n", "export/visits.csv")
    write_file("id:ID(Person),name\n1,Ada\n", "export/people.csv")
    write_file(":ID(Town),name\n1,Rome\n", "export/towns.csv")
    graph = read_source("export/*.csv").graph
    assert graph.get_triple_names(graph.facts) == [("Ada", "VISITS", "Rome")]
    assert graph.nodes["Town:1"].types == ("Town",)


def test_spaces_in_node_ids_match_underscores_in_facts():
    result = read_source(write_file("Cell_Type::1 r x\n"), write_file("id\tname\nCell Type::1\tneuron\n", "nodes.tsv"))
    assert result.graph.nodes["Cell_Type::1"].name == "neuron"
    underscore_note, coverage_note = result.notes
    assert "underscores" in underscore_note
    assert re.findall(r"\d+", coverage_note) == ["1", "2"]


def test_entities_are_looked_up_by_id_or_name():
    nodes = write_file("id,name,type\np1,Ada,Person\np2,Ada,Ship\np3,Bo Mido,Person\np4,Cy,Person\n", "nodes.csv")
    names = read_source(write_file(FACTS), nodes).graph.entity_names
    assert [names.find_index(text) for text in ("p1", "Ada (p2)", "Bo Mido", "bo mido")] == [0, 1, 2, 2]
    assert [names.get_display_name(label) for label in ("p1", "p3")] == ["Ada (p1)", "Bo Mido"]
    for text, message in (("Ada", r"p1 \(Person\), p2 \(Ship\)"), ("Cy", "node table"), ("Bo Mid", "'Bo Mido'")):
        with pytest.raises(TargiError, match=message):
            names.find_index(text)


def test_displayed_iris_are_shortened_unless_ambiguous(capsys):
    write_file("@prefix e: <http://e.org/> . e:a e:r e:b . e:b e:r <http://f.org/x#c> . e:c e:r e:a .", "facts.ttl")
    run_command("predict", "facts.ttl", "--head", "a", "--relation", "r")
    rows = {tuple(line.split()[1:4]) for line in capsys.readouterr().out.splitlines()[1:]}
    assert rows == {("a", "r", "http://f.org/x#c"), ("a", "r", "http://e.org/c")}


def test_node_table_changes_neither_scores_nor_candidates(files, world):
    options = {"relation": "lives_in", "top": 10**6, "explain": False}
    with_nodes = Predictor(files.facts, nodes=files.nodes).predict(head=world.entities[5], **options)
    without_nodes = Predictor(files.facts).predict(head="Q0005", **options)
    assert with_nodes.drop(columns=["head_name", "tail_name"]).equals(without_nodes)
    assert "A0" not in set(with_nodes["tail"])
    assert list(with_nodes["tail_name"]) == [world.entities[int(label[1:])] for label in with_nodes["tail"]]


def test_terminal_shows_names_and_output_file_also_has_ids(files, world, capsys):
    name = world.entities[5]
    command = ["predict", files.facts, "--nodes", files.nodes, "--head", name, "--relation", "speaks", "--explain"]
    run_command(*command)
    captured = capsys.readouterr()
    assert name in captured.out
    assert not re.search(r"Q\d{4}", captured.out + captured.err)
    run_command(*command, "--out", "out.csv")
    assert pd.read_csv("out.csv")[["head", "head_name"]].iloc[0].tolist() == ["Q0005", name]


def test_subgraph_keeps_node_table(files):
    graph = load_graph(files.facts, nodes=files.nodes)
    assert graph.nodes["Q0000"] != Node()
    assert graph.extract_subgraph(np.arange(3)).nodes["Q0000"] == graph.nodes["Q0000"]


def test_node_table_changes_graph_digest_but_not_facts_digest(files):
    with_nodes = load_graph(files.facts, nodes=files.nodes)
    without_nodes = load_graph(files.facts)
    assert with_nodes.compute_digest() != without_nodes.compute_digest()
    assert with_nodes.compute_facts_digest() == without_nodes.compute_facts_digest()


def test_split_keeps_node_table_without_changing_metrics(files):
    expected_digest = load_graph(files.facts, nodes=files.nodes).nodes.compute_digest()
    run_command("split", files.facts, "bench", "--nodes", files.nodes, "--kind", "new-entities")
    dataset = read_dataset(Path("bench"))
    assert dataset.known.nodes.compute_digest() == expected_digest
    assert dataset.train[0].nodes.compute_digest() == expected_digest
    results_with_nodes = evaluate("bench")
    assert "nodes" in results_with_nodes["data_hashes"]
    Path("bench/nodes.tsv").unlink()
    assert evaluate("bench")["test"] == results_with_nodes["test"]


def test_training_accepts_node_table(files):
    dataset_overrides = ["dataset=folder", f"dataset.path={files.facts}", f"dataset.nodes={files.nodes}"]
    run_command("train", *dataset_overrides, "model=popularity", "hydra.run.dir=run")
    assert "nodes" in read_results("run")["data_hashes"]


def test_isolated_entity_gets_commonest_answers_of_its_type():
    nodes = write_file("id,name,type\na,A,Dog\nb,B,Dog\nc,C,Cat\nn,N,Dog\n", "nodes.csv")
    predictor = Predictor(write_file("a,eats,bone\nb,eats,bone\nb,eats,rice\nc,eats,fish\nc,eats,a\n"), nodes=nodes)
    frame = predictor.predict("N", "eats", explain=True)
    assert frame[["head", "tail", "probability"]].to_numpy().tolist() == [["n", "bone", 2 / 3], ["n", "rice", 1 / 3]]
    assert re.search(r"2 of 2 .*Dog.*eats\(X, bone\)", frame["why"][0])
    assert "node table" in frame.attrs["notes"][0]
    answers = predictor.answer(pd.DataFrame([("?", "eats", "N"), ("a", "eats", "?")]), top=1)
    assert list(answers["query"]) == [1, 2]
    assert answers[["head", "tail"]].iloc[0].tolist() == ["c", "n"]


# NPM1 is an isolated entity in this sample.
@pytest.mark.parametrize("gene", [pytest.param("TP53", marks=pytest.mark.slow), "NPM1"])
def test_hetionet_predictions_show_names_instead_of_ids(gene, capsys):
    directory = get_benchmark_directory("hetionet-sample")
    query = ["--head", gene, "--relation", "GpBP", "--explain"]
    run_command("predict", directory / "train.txt", "--nodes", directory / "nodes.tsv", *query)
    output = capsys.readouterr().out
    assert gene in output
    assert re.search("chromatin|DNA", output)
    assert "::" not in output


@pytest.mark.parametrize(
    ("table", "node_id"),
    [("id,name,city,country,code\np2,Ada,X,Y,p1\n", "code"), ("7,Ada,,,p1\n8,Bo,,,\\N\n", 5)],
)
def test_option_selects_id_column(table, node_id):
    nodes = read_source(write_file(FACTS), write_file(table, "nodes.csv"), node_id=node_id).graph.nodes
    assert {label: node.name for label, node in nodes.rows.items()} == {"p1": "Ada"}
    with pytest.raises(TargiError, match="'iata'"):
        read_source("facts.csv", "nodes.csv", node_id="iata")


def test_bars_in_type_cells_are_not_the_separator():
    table = write_file("id,type\np1,Person|Author|Poet\np2,Person|Author|Critic\n", "nodes.csv")
    assert read_source(write_file(FACTS), table).graph.nodes["p1"].types == ("Person", "Author", "Poet")
