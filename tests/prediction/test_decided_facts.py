"""Review decisions in every kind of result, undirected graphs, and results that fit the caller's tables and pipes."""

import io
import json
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support import build_graph, build_random_graph, capture_command_error, run_command, write_file

from targi import Predictor, rules
from targi.graph.nodes import Node, NodeTable

TRIPLE_COLUMNS = ["head", "relation", "tail"]
FACTS = [
    *((f"p{index}", "works_at", f"f{index}") for index in range(9)),
    *((f"f{index}", "based_in", f"c{index}") for index in range(9)),
    *((f"p{index}", "lives_in", f"c{index}") for index in range(8)),
]
FACTS_TEXT = "head,relation,tail\n" + "".join(",".join(fact) + "\n" for fact in FACTS)
LIKELY_FACT = ("p8", "lives_in", "c8")
FALSE_FACT = ("c8", "lives_in", "p8")


def list_triples(frame):
    return list(frame[TRIPLE_COLUMNS].itertuples(index=False, name=None))


def set_standard_input(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


@pytest.fixture(scope="module")
def predictor():
    labels = [*(f"p{index}" for index in range(9)), "isolated"]
    return Predictor(build_graph(*FACTS), nodes=pd.DataFrame({"id": labels, "type": "person"}))


def test_rejected_fact_is_not_predicted_for_an_isolated_entity(predictor):
    best, *others = list_triples(predictor.predict("isolated", "lives_in", top=3))
    reviewed = predictor.with_review({best: "rejected"})
    assert list_triples(reviewed.predict("isolated", "lives_in", top=2)) == others
    assert list_triples(reviewed.answer(pd.DataFrame([("isolated", "lives_in", "?")]), top=2)) == others


@pytest.mark.parametrize("suspect", [FALSE_FACT, ("p8", "lives_in", "f0")])
def test_rejected_fact_is_not_suggested(predictor, suspect):
    candidates = pd.DataFrame([suspect])
    suggested_fact = tuple(predictor.score(candidates)["suggested_fact"][0].values())
    frame = predictor.with_review({suggested_fact: "rejected"}).score(candidates)
    assert frame["suggested_fact"][0] is None
    assert frame["suggestion"][0] == "reject"


def test_score_reports_decisions(predictor):
    reviewed = predictor.with_review(
        {LIKELY_FACT: "rejected", FACTS[0]: "accepted", ("isolated", *FACTS[0][1:]): "rejected"}
    )
    frame = reviewed.score(pd.DataFrame([LIKELY_FACT, FACTS[0], ("isolated", *FACTS[0][1:])]))
    assert list(frame["probability"]) == [0, 1, 0]
    assert list(frame["problem"]) == ["rejected", "", "rejected"]
    assert frame["error"].isna().all()


def test_rules_trust_and_mine_obey_decisions(capsys):
    write_file(FACTS_TEXT)
    review = "--reviewed", write_file("head,relation,tail,decision\np0,lives_in,c0,no\np0,typo,c0,no\n", "review.csv")
    run_command("rules", "facts.csv", "--relation", "lives_in", *review, "--out", "rules.csv")
    assert "'typo'" in capsys.readouterr().err
    assert pd.read_csv("rules.csv")["support"][0] == 7
    assert rules("facts.csv", "lives_in", reviewed="review.csv")["support"][0] == 7
    run_command("mine", "facts.csv", "facts.mined", *review)
    run_command("trust", "facts.csv", *review, "--mined", "facts.mined", "--out", "trust.csv")
    assert "is not used" not in capsys.readouterr().err
    assert set(pd.read_csv("trust.csv").query("relation == 'lives_in'")["facts"]) == {7}


def test_score_keeps_the_index_and_columns_of_a_data_frame(predictor):
    rows = [LIKELY_FACT, ("nobody", "lives_in", "c0"), FALSE_FACT]
    candidates = pd.DataFrame(rows, columns=["subject", "predicate", "object"], index=[7, 7, 2])
    candidates["seen"] = pd.to_datetime(["2025-01-01", None, "2025-01-03"])
    candidates["score"] = [3, 2, 1]
    frame = predictor.score(candidates)
    expected = candidates.rename(columns={"score": "input_score"})
    pd.testing.assert_frame_equal(frame[expected.columns], expected)
    assert list_triples(frame) == rows
    assert frame["probability"].iloc[0] > frame["probability"].iloc[2]
    assert frame.attrs["notes"]


def test_score_keeps_the_index_of_the_selected_rows(predictor):
    candidates = pd.DataFrame([FACTS[0], LIKELY_FACT, FALSE_FACT], index=["x", "y", "z"])
    frame = predictor.score(candidates, relation="lives_in", top=1)
    assert list(frame.index) == ["y"]
    assert list(frame)[:4] == [*TRIPLE_COLUMNS, "known"]


def test_score_keeps_the_column_types_of_a_parquet_file(predictor):
    candidates = pd.DataFrame([LIKELY_FACT], columns=TRIPLE_COLUMNS).assign(mass=1e30, digest=b"\xff")
    candidates.to_parquet("candidates.parquet")
    frame = predictor.score("candidates.parquet")
    assert frame[["mass", "digest"]].to_numpy().tolist() == [[1e30, b"\xff"]]


def test_score_command_keeps_the_columns_of_a_piped_file(monkeypatch):
    text = "code;head;relation;tail;change;note\n007;p8;lives_in;c8;-0.5;a, b\n# comment\n1.10;c8;lives_in;p8;;'=x\n"
    write_file(FACTS_TEXT)
    for _ in range(2):  # the second run replaces the file
        set_standard_input(monkeypatch, text)
        run_command("score", "facts.csv", "-", "--out", "scores.csv")
    frame = pd.read_csv("scores.csv", dtype=str, keep_default_na=False)
    assert frame[["code", "change", "note"]].to_numpy().tolist() == [["007", "-0.5", "a, b"], ["1.10", "", "'=x"]]
    assert list_triples(frame) == [LIKELY_FACT, FALSE_FACT]


@pytest.mark.parametrize(("command", "column"), [("predict", "probability"), ("rules", "rule"), ("trust", "mrr")])
def test_command_works_in_a_pipe(command, column, monkeypatch, capsys):
    set_standard_input(monkeypatch, FACTS_TEXT)
    run_command(command, "-", "--out", "-")
    assert column in pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert not Path("-").exists()


def test_mine_works_in_a_pipe(monkeypatch, capsysbinary):
    set_standard_input(monkeypatch, FACTS_TEXT)
    run_command("mine", "-", "-")
    mined_path = write_file(capsysbinary.readouterr().out, "facts.mined")
    assert list_triples(Predictor(build_graph(*FACTS), mined=mined_path).predict(*LIKELY_FACT[:2], top=1)) == [
        LIKELY_FACT
    ]


def test_standard_input_cannot_be_two_inputs(capsys):
    assert "standard input" in capture_command_error(capsys, "score", "-", "-")


def test_structured_columns_are_stored_in_sqlite_as_json(predictor):
    links = predictor.predict(top=3, explain=True)
    scores = predictor.score(pd.DataFrame([FALSE_FACT, LIKELY_FACT]), explain=True)
    with closing(sqlite3.connect(":memory:")) as connection:
        links.to_sql("links", connection)
        scores.to_sql("scores", connection)
        reasons = [json.loads(text) for (text,) in connection.execute("SELECT reason FROM links")]
        (suggested_head,) = connection.execute("SELECT suggested_fact ->> 'head' FROM scores").fetchone()
    assert reasons == list(links["reason"])
    assert links["reason"][0]["grounds"][0]["claim"]
    assert suggested_head == "p8"


def test_undirected_edge_is_listed_once_with_one_probability():
    graph = build_random_graph(0, entities=20, relations=1, facts=50)
    graph = replace(graph.with_added_facts(graph.facts[:, ::-1]), undirected_relations=frozenset(graph.relations))
    predictor = Predictor(graph)
    for frame in (predictor.predict(top=30), predictor.predict(entity="e0", top=10), predictor.score()):
        edges = [frozenset((head, tail)) for head, _, tail in list_triples(frame)]
        assert len(set(edges)) == len(edges)
    links = predictor.predict(top=30)
    head, relation, tail = list_triples(links)[0]
    probabilities = [
        predictor.predict(head, relation, among=[tail])["probability"][0],
        predictor.predict(tail, relation, among=[head])["probability"][0],
        predictor.predict(relation=relation, tail=head, among=[tail])["probability"][0],
        *predictor.score(pd.DataFrame([(head, relation, tail), (tail, relation, head)]))["probability"],
    ]
    assert len(links) == 30
    assert probabilities == pytest.approx([links["probability"][0]] * 5, rel=1e-4)


def test_bare_id_is_resolved_in_the_id_space_of_its_position():
    graph = build_graph("User:1 rated Movie:2", "User:2 rated Movie:1", "User:2 rated Movie:2")
    nodes = NodeTable({label: Node(types=(label.partition(":")[0],)) for label in graph.entities})
    predictor = Predictor(replace(graph, nodes=nodes))
    expected = [("User:1", "rated", "Movie:1")]
    assert list_triples(predictor.predict("1", among=["1"])) == expected
    assert list_triples(predictor.answer(pd.DataFrame([("?", "rated", "1")]), among=["1"])) == expected
    assert list_triples(predictor.score(pd.DataFrame([("1", "rated", "1")]))) == expected
