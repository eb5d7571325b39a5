"""Tests of the columns that qualify facts and entities: attributes, flags, and the `where` filter."""

import datetime

import numpy as np
import pandas as pd
import pytest
from support import read_facts, read_source, write_file

from targi import TargiError
from targi.graph.attributes import EntityAttribute
from targi.graph.nodes import Node

JOBS = (
    "head,relation,tail,rating,start_date,end_date\n"
    "a,r,x,1,2019-05-01,2020-03-01\nb,r,x,4,2020-06-15,\nc,r,y,,2021-01-01,2022-01-01\nd,s,y,,,\n"
)
PEOPLE = "id,name,age,born,tags\na,A,30,1990-01-02,p|q\nb,B,41,1980-03-04,q\nc,C,,,p\n"


def to_seconds(text):
    return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).timestamp()


def read_attributes(header, cells, **options):
    rows = "".join(f"a{index}\tb\t{cell}\n" for index, cell in enumerate(cells))
    return read_source(write_file(f"source\ttarget\t{header}\n{rows}"), **options).graph.fact_attributes


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4.5", "-1e2", "", "NULL"], [4.5, -100, np.nan, np.nan]),
        (["0,5", " 2 ", "1,250"], [0.5, 2, 1.25]),
        (["1,250", "12"], [1250, 12]),
        (["1", "high", "inf", "2"], [1, np.nan, np.nan, 2]),
    ],
)
def test_weights_are_parsed(cells, expected):
    np.testing.assert_array_equal(read_attributes("weight", cells).weight, expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2020-01-31", "2020-01-31T12:00:00.250Z"], ["2020-01-31", "2020-01-31T12:00:00.250"]),
        (["2020-01-31 13:00+01:00", "2020-02"], ["2020-01-31T12:00", "2020-02-01"]),
        (["1999", "1990-##-##"], ["1999-01-01", "1990-01-01"]),
        (["20200131"], ["2020-01-31"]),
        (["1580428800"], ["2020-01-31"]),
        (["1580428800000"], ["2020-01-31"]),
        (["31/01/2020", "1/2/2020 8:30"], ["2020-01-31", "2020-02-01T08:30"]),
        (["01/31/2020", "1/2/2020"], ["2020-01-31", "2020-01-02"]),
    ],
)
def test_times_are_parsed(cells, expected):
    assert read_attributes("time", cells).start.tolist() == list(map(to_seconds, expected))


@pytest.mark.parametrize("cells", [["soon", "later"], ["01/02/2020", "03/04/2020"], ["2020-13-45", "x"]])
def test_invalid_column_stops_only_if_an_option_names_it(cells):
    assert read_attributes("date", cells).start is None
    with pytest.raises(TargiError, match=r"column 3 \(date\).*line 2"):
        read_attributes("date", cells, time_column="date")


def test_options_select_attribute_columns():
    assert read_source(write_file("1 2 5\n2 3 7\n1 3 5\n"), weight_column=3).graph.fact_attributes.weight.sum() == 17
    assert read_attributes("trust", ["3", "4"], weight_column="trust").weight.tolist() == [3, 4]
    with pytest.raises(TargiError, match="'stars'"):
        read_attributes("weight", ["1"], weight_column="stars")


def test_attributes_follow_skipped_exploded_and_reversed_rows():
    write_file("source,target,type,weight\n# note\n,,,\na,b,Undirected,1\nc,,Directed,2\nc,d,Directed,3\n", "x/a.csv")
    write_file('{"source": "e", "target": ["f", "g"], "weight": 4}\n', "x/b.jsonl")
    write_file("source,target\ny,z\n", "x/c.csv")
    graph = read_source("x/*", skip_incomplete=True).graph
    np.testing.assert_array_equal(graph.fact_attributes.weight, [1, 1, 3, 4, 4, np.nan])


def test_large_floats_and_binary_cells_do_not_stop_a_table():
    facts = pd.DataFrame({"source": ["a"], "target": ["b"], "weight": [1e20]})
    graph = read_source(facts, pd.DataFrame({"id": ["a"], "name": ["A"], "shape": [b"\xff"]})).graph
    assert graph.fact_attributes.weight.tolist() == [1e20]
    assert graph.nodes.attributes == {}


def test_dates_under_from_and_to_are_an_interval():
    graph = read_source(
        write_file("person,role,firm,from,to\na,boss,x,2001-02-03,\nb,boss,y,2002-01-01,2003-01-01\n")
    ).graph
    assert graph.get_triple_labels(graph.facts) == [("a", "boss", "x"), ("b", "boss", "y")]
    np.testing.assert_array_equal(graph.fact_attributes.end, [np.nan, to_seconds("2003-01-01")])


def test_year_in_a_table_of_three_columns_is_the_tail():
    assert read_facts(write_file("person,relation,year\na,born,1990\nb,born,1991\n"))[0] == ("a", "born", "1990")


def test_entity_attributes_are_inferred_or_declared():
    text = "id,name,age:Int,born,zip,type:category,rank:category\na,A,30,1990-01-02,01234,u,1\nb,B,NA,,99999,v,2\n"
    nodes = read_source(write_file(JOBS), write_file(text, "nodes.csv")).graph.nodes
    assert nodes["a"] == Node("A")
    assert nodes.attributes == {
        "age": EntityAttribute("number", {"a": 30}),
        "born": EntityAttribute("date", {"a": to_seconds("1990-01-02")}),
        "zip": EntityAttribute("category", {"a": "01234", "b": "99999"}),
        "type": EntityAttribute("category", {"a": "u", "b": "v"}),
        "rank": EntityAttribute("category", {"a": "1", "b": "2"}),
    }


@pytest.mark.parametrize(
    ("where", "heads"),
    [
        ("weight >= 4", "bd"),
        ("Rating<4", "ad"),
        ("time <= 2020", "abd"),
        ("time = 2020-06", "bd"),
        ("time < 2021 and end_time > 2020-12-31", "bd"),
        ("head.age > 35", "bd"),
        ("head.born >= 1990", "ad"),
        ("head.tags == 'p' AND head.tags != q", "cd"),
    ],
)
def test_where_filters_the_relations_that_have_the_attribute(where, heads):
    graph = read_source(write_file(JOBS), write_file(PEOPLE, "nodes.csv"), where=where).graph
    assert "".join(head for head, _, _ in graph.get_triple_labels(graph.facts)) == heads
    assert graph.degrees.all()


@pytest.mark.parametrize(
    "where", ["", "weight", "weight > 1 or time > 2", "weight > 1 and", "size > 1", "time > x", "head.tags > 1"]
)
def test_invalid_filter_is_rejected(where):
    with pytest.raises(TargiError, match="where"):
        read_source(write_file(JOBS), write_file(PEOPLE, "nodes.csv"), where=where)


@pytest.mark.parametrize(
    "text",
    [
        "# FromNodeId\tToNodeId\tSign\n0\t1\t1\n1\t2\t-1\n2\t0\t1\n",
        "source,target,weight\n0,1,1\n1,2,-1\n2,0,1\n",
        "0 1 1\n1 2 -1\n2 0 1\n",
    ],
)
def test_signed_edge_list_has_two_relations(text):
    expected = [("0", "trust_positive", "1"), ("1", "trust_negative", "2"), ("2", "trust_positive", "0")]
    assert read_facts(write_file(text, "trust.txt"), columns="1,2") == expected
    if not text[0].isdecimal():
        assert read_facts("trust.txt") == expected


def test_false_rows_are_left_out():
    assert read_facts(write_file("source,target,label\na,b,true\nb,c,False\n")) == [("a", "facts", "b")]
    with pytest.raises(TargiError, match=r"'label'.*--columns source,target"):
        read_source(write_file("source,target,label\na,b,1\nb,c,0\n"))
    assert read_facts("facts.csv", columns="source,target") == [("a", "facts", "b")]
    with pytest.raises(TargiError, match="--weight-column 4 and --where 'weight > 0'"):
        read_source(write_file("a,r,b,1\nb,r,c,-1\nc,r,a,1\n"))
    assert len(read_facts("facts.csv", columns="1,2,3", weight_column="4", where="weight > 0")) == 2


def test_relation_is_undirected_only_if_all_its_rows_are():
    write_file(
        "source,target,type,label\na,b,Undirected,r\na,b,Undirected,s\nb,c,Directed,s\nc,d,Undirected,t\n", "x/a.csv"
    )
    write_file("head,relation,tail\na,t,d\n", "x/b.csv")
    assert read_source("x/a.csv").graph.undirected_relations == {"r", "t"}
    assert read_source("x/*.csv").graph.undirected_relations == {"r"}


def test_null_marker_is_a_label_on_request_or_in_a_typed_format():
    assert read_facts(write_file("head,relation,tail\na,r,NULL\n"), keep_nulls=True) == [("a", "r", "NULL")]
    assert read_facts(write_file('[["a", "r", "NULL"]]', "facts.json")) == [("a", "r", "NULL")]


@pytest.mark.parametrize("name", ["purchased_at", "order_date", "OrderDate", "ratedAt"])
def test_time_column_is_recognized_by_its_suffix(name):
    graph = read_source(write_file(f"head,relation,tail,{name}\na,r,b,1970-01-02\n")).graph
    assert graph.fact_attributes.start.tolist() == [86_400]


def test_column_with_a_time_suffix_and_other_values_is_not_a_time():
    graph = read_source(write_file("head,relation,tail,located_at\na,r,b,Paris\n")).graph
    assert graph.fact_attributes.start is None
