"""What the files of `targi split` preserve, and what `targi inspect` reports about attributes."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from support import build_graph, run_command, write_file

from targi.data.dataset import load_path, read_dataset
from targi.data.splits.benchmark import split_graph
from targi.data.splits.benchmark_files import write_benchmark
from targi.errors import TargiError
from targi.experiments.run_directory import record_data_hashes
from targi.graph.attributes import EntityAttribute, FactAttributes
from targi.graph.nodes import Node, NodeTable

RATINGS = "head,relation,tail,weight,time\na,r,b,4.5,2020-01-31\nb,r,c,,2021-06-01\nc,r,a,-1,\n"


def build_attributed_graph():
    graph = build_graph(*(f"user:{user} rated movie:{movie}" for user, movie in product(range(5), repeat=2)))
    weights = np.append(np.linspace(-1, 1, 24), np.nan)
    starts = np.append(np.nan, np.arange(24) * 1e8 - 1e9 + 0.25)
    graph = graph.with_attributes(graph.facts, FactAttributes(weights, starts, starts[::-1].round() + 4e9))
    attributes = {
        "age": EntityAttribute("number", {"user:0": 31.0, "user:1": -1e-9}),
        "name": EntityAttribute("date", {"movie:0": -86400.0}),
        "postal code": EntityAttribute("category", {"user:0": "01", "user:1": "=1+1", "movie:9": "7"}),
    }
    rows = {label: Node(types=(label.partition(":")[0],)) for label in [*graph.entities, "movie:9"]}
    return replace(graph, nodes=NodeTable(rows | {"movie:1": Node("Toy Story", ("movie",))}, attributes))


def test_split_files_keep_attributes_id_spaces_and_the_node_table():
    graph = build_attributed_graph()
    write_benchmark(split_graph(graph, "transductive", 0.2, 0.2, 0.4, 0.5, seed=0), Path("benchmark"))
    restored = read_dataset("benchmark").build_filter_graph()
    assert restored.nodes.rows == graph.nodes.rows
    assert restored.nodes.attributes == graph.nodes.attributes
    assert restored.compute_digest() == graph.compute_digest()
    np.testing.assert_equal(restored.fact_attributes.columns, graph.fact_attributes.columns)


def test_undirected_file_leaks_no_target_through_split_or_validation():
    nx.write_graphml(nx.gnm_random_graph(14, 40, seed=0), "friends.graphml")
    run_command("split", "friends.graphml", "benchmark")
    for dataset in (read_dataset("benchmark"), load_path("friends.graphml", None, 0.1)):
        assert len(dataset.valid) == 8
        assert dataset.train[0].is_undirected.all()
        assert dataset.count_reversed_targets(np.concatenate([dataset.valid, dataset.test])) == 0


def test_invalid_list_of_undirected_relations_is_rejected():
    write_file(RATINGS, "benchmark/train.csv")
    write_file('{"r": true}', "benchmark/undirected_relations.json")
    with pytest.raises(TargiError, match="JSON list"):
        read_dataset("benchmark")


@pytest.mark.parametrize("edit", [("4.5", "3.5"), ("weight,time", "note,remark")])
def test_run_cannot_resume_after_its_attributes_change(edit):
    metadata = {}
    record_data_hashes(metadata, read_dataset(write_file(RATINGS)), Path("run"))
    edited_dataset = read_dataset(write_file(RATINGS.replace(*edit)))
    record_data_hashes({"data": metadata["data"]}, edited_dataset, Path("run"))  # stored with no attributes hash
    with pytest.raises(TargiError, match="changed"):
        record_data_hashes(metadata, edited_dataset, Path("run"))


def test_inspect_summarises_attributes(capsys):
    nodes = write_file("id,name,age:number,team:category\na,Ada,31,red\nb,Bo,,red\nc,Cy,7,blue\n", "nodes.csv")
    run_command("inspect", write_file(RATINGS), "--nodes", nodes, "--json")
    summary = json.loads(capsys.readouterr().out)["graphs"]["graph"]
    assert summary["fact_attributes"] == {
        "weight": {"kind": "number", "count": 2, "distinct": 2, "min": -1, "max": 4.5},
        "time": {"kind": "date", "count": 2, "distinct": 2, "min": "2020-01-31", "max": "2021-06-01"},
    }
    assert summary["entity_attributes"]["age"]["max"] == 31
    assert summary["entity_attributes"]["team"]["most_common"] == {"red": 2, "blue": 1}
    run_command("inspect", "facts.csv", "--nodes", nodes)
    assert "2020-01-31" in capsys.readouterr().out
