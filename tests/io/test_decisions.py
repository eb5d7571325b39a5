"""Decision files: the order of their rows, the matching of their names, and their detection among facts."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from support import build_graph, read_facts, write_file

from targi import TargiError
from targi.graph.attributes import FactAttributes
from targi.graph.nodes import Node, NodeTable
from targi.io.amendments import AmendedGraph, GraphAmendments

GRAPH = build_graph("a r b", "b r c", "c r d")
HEADER = "head,relation,tail,decision,time"
PREDICTIONS = "query,rank,head,relation,tail,score,probability\n1,1,a,r,c,2.5,0.9\n"


def write_decisions(*rows):
    return write_file("\n".join([HEADER, *rows]), "reviewed.csv")


def read_outcome(*rows):
    """Return the decision on (a, r, b). Each row is a tail, a decision and a time."""
    amendments = GraphAmendments.read(GRAPH, reviewed=write_decisions(*(f"a,r,{row}" for row in rows)))
    outcomes = dict.fromkeys(amendments.accepted, "accepted") | dict.fromkeys(amendments.rejected, "rejected")
    return outcomes.get(("a", "r", "b"), "undecided")


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2025-01-08T10:34:00+00:00", "2025-01-08T10:34:00.001000+00:00"),
        ("2025-01-08T12:00:00+02:00", "2025-01-08T11:00:00Z"),
        ("2025-01-08 9:34", "2025-01-08 10:34:00"),
        ("1/8/2025 9:34", "1/8/2025 10:34"),
        ("1/8/25 11:05 AM", "1/8/25 1:05 PM"),
        ("12/31/2024 10:34", "1/2/2025 10:34"),
        ("31/01/2025 10:34", "01/02/2025 10:34"),
        ("02.01.2025 10:34", "01.02.2025 10:34"),
        ("2025/01/02 10:34", "2025/02/01 10:34"),
        ("08-Jan-25", "01-Feb-25"),
        ("45665.25", '"45665,5"'),
        ("1/13/2025 10:34", "2025-01-13T10:34:07+00:00"),
    ],
)
def test_latest_time_applies_in_either_order(earlier, later):
    rows = [f"b,accepted,{earlier}", f"b,rejected,{later}"]
    assert read_outcome(*rows) == "rejected"
    assert read_outcome(*reversed(rows)) == "rejected"


def test_workbook_with_date_cells_is_ordered_by_time():
    times = [datetime(2025, 1, day, tzinfo=UTC).replace(tzinfo=None) for day in (9, 8)]
    columns = {"head": "a", "relation": "r", "tail": "b", "decision": ["rejected", "accepted"], "time": times}
    pd.DataFrame(columns).to_excel("reviewed.xlsx", index=False)
    assert GraphAmendments.read(GRAPH, reviewed="reviewed.xlsx").rejected == [("a", "r", "b")]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["b,yes,2025-01-01", "b,no,2025-01-01", "c,yes,2025-01-02"], "rejected"),
        (["b,yes,2025-01-01", "b,no,"], "rejected"),
        (["b,yes,", "b,no,2025-01-01"], "rejected"),
        (["b,no,", "b,,"], "rejected"),
        (["b,no,", "b,undecided,"], "undecided"),
        (["c,yes,2025-01-02", "b,undecided,2025-01-01", "b,no,2025-01-01"], "undecided"),
        (["c,yes,2025-01-02", "b,no,2025-01-01", "b,undecided,2025-01-01"], "undecided"),
        (["b,no,2025-01-02", "b,yes,2025-01-01", "b,no,2025-01-01"], "rejected"),
        (["c,yes,2025-01-02", "d,yes,2025-01-01", "b,yes,", "b,no,2025-01-03"], "rejected"),
        (["b,no,last week"], "rejected"),
    ],
)
def test_equal_or_missing_times(rows, expected):
    assert read_outcome(*rows) == expected


@pytest.mark.parametrize(
    "rows",
    [
        ["b,yes,2025-01-02", "b,no,2025-01-02", "c,yes,2025-01-01"],
        ["b,yes,2025-01-02", "c,yes,2025-01-01", "b,no,"],
        ["b,yes,1/2/2025", "b,no,2/1/2025"],
        ["b,yes,34:10.5", "b,no,34:02.0"],
    ],
)
def test_undeterminable_order_is_an_error_that_names_the_rows(rows):
    with pytest.raises(TargiError, match=r"accepted in reviewed\.csv, line 2"):
        read_outcome(*rows)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("orvel,KNOWS,QUESSA", ("Orvel", "knows", "Quessa")),
        ("1,knows,1.5", ("0001", "knows", "1.50")),
        ("Ada,knows,ADA", ("Ada", "knows", "ADA")),
    ],
)
def test_names_match_despite_case_and_stripped_zeros(row, expected):
    graph = build_graph("Orvel knows Quessa", "0001 knows 1.50", "Ada knows ADA")
    amended = AmendedGraph.read(graph, reviewed=write_decisions(f"{row},rejected,"))
    assert amended.changes.removed == {expected}


def test_rows_with_different_spellings_are_one_history():
    assert read_outcome("b,no,2025-01-01", "B,undecided,2025-01-02") == "undecided"


def test_name_that_resembles_several_labels_is_an_error():
    with pytest.raises(TargiError, match=r"line 2.*'001', '01'"):
        GraphAmendments.read(build_graph("01 r 001"), reviewed=write_decisions("1,r,001,rejected,"))


@pytest.mark.parametrize("user", ["User:1", "User:001"])
def test_bare_ids_match_in_the_id_space_of_their_column(user):
    graph = build_graph(f"{user} rated Movie:2", "User:2 rated Movie:1")
    nodes = NodeTable({label: Node(types=(label.partition(":")[0],)) for label in graph.entities})
    amendments = GraphAmendments.read(replace(graph, nodes=nodes), reviewed=write_decisions("1,rated,2,rejected,"))
    assert amendments.rejected == [(user, "rated", "Movie:2")]


def test_unmatched_rows_are_counted_and_named():
    rows = "a,r,typo,rejected,", "x,r,y,accepted,", "a,r,new,accepted,", "b,r,new,rejected,", "a,r,b,rejected,"
    amended = AmendedGraph.read(GRAPH, reviewed=write_decisions(*rows))
    new_names_note, unmatched_note = amended.format_notes()
    assert amended.changes == ({("a", "r", "new")}, {("a", "r", "b")})
    assert ("b", "r", "new") in amended.amendments.rejected
    assert "'new'" in new_names_note
    assert unmatched_note.startswith("2 of the 5 ")
    assert "line 2 ('a', 'r', 'typo')" in unmatched_note
    assert "line 3 ('x', 'r', 'y')" in unmatched_note


def test_rejection_overrides_a_supposed_fact():
    suppose = write_file("a,r,z\na,r,c\n", "suppose.csv")
    amended = AmendedGraph.read(GRAPH, suppose, write_decisions("a,r,z,rejected,"))
    assert amended.changes.added == {("a", "r", "c")}


def test_decision_on_an_undirected_edge_applies_to_both_directions():
    graph = replace(build_graph("a r b", "b r a", "b r c", "c r b"), undirected_relations=frozenset("r"))
    reviewed = write_decisions("a,r,b,accepted,", "b,r,a,rejected,", "c,r,a,accepted,")
    amended = AmendedGraph.read(graph, reviewed=reviewed)
    assert amended.changes == ({("a", "r", "c"), ("c", "r", "a")}, {("a", "r", "b"), ("b", "r", "a")})
    assert amended.graph.undirected_relations == {"r"}


def test_amended_graph_keeps_the_attributes_of_its_facts():
    graph = GRAPH.with_attributes(GRAPH.facts, FactAttributes(weight=np.array([1.0, 2.0, 3.0])))
    amended = AmendedGraph.read(graph, reviewed=write_decisions("a,r,b,rejected,", "0,r,d,accepted,")).graph
    assert amended.get_triple_labels(amended.facts) == [("0", "r", "d"), ("b", "r", "c"), ("c", "r", "d")]
    np.testing.assert_array_equal(amended.fact_attributes.weight, [np.nan, 2, 3])


@pytest.mark.parametrize(
    "content",
    [PREDICTIONS, f"{HEADER}\na,r,c,rejected,\n", "head,relation,tail,status\na,r,c,Rejected\n"],
)
def test_predictions_and_decisions_are_not_read_as_facts(content):
    write_file("head,relation,tail\na,r,b\n", "data/facts.csv")
    write_file(content, "data/links.csv")
    with pytest.raises(TargiError, match=r"links\.csv"):
        read_facts("data/*.csv")
    with pytest.raises(TargiError, match=r"links\.csv"):
        GraphAmendments.read(GRAPH, suppose="data/links.csv")


@pytest.mark.parametrize(("column", "value"), [("status", "yes"), ("decision", "upheld"), ("probability", "0.5")])
def test_facts_with_a_similar_column_are_read(column, value):
    assert read_facts(write_file(f"head,relation,tail,{column}\na,r,b,{value}\n")) == [("a", "r", "b")]
