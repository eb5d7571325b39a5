"""Attributes of facts and entities in derived graphs and in hashes."""

import pickle
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from targi.data.splits.connected import hold_out_facts
from targi.graph.attributes import EntityAttribute, FactAttributes, format_values
from targi.graph.graph import Graph
from targi.graph.nodes import Node, NodeTable

NAN = np.nan
ENTITIES = ["4", "3", "2", "1", "0"]
TRIPLES = np.array([[head, (head + tail) % 2, tail] for head, tail in permutations(range(5), 2)])


def build_weighted_graph():
    """The weight of the fact from entity "1" to entity "2" is 12."""
    weights = np.array([float(ENTITIES[head] + ENTITIES[tail]) for head, _, tail in TRIPLES])
    return Graph.from_triples(TRIPLES, ENTITIES, ["s", "r"], FactAttributes(weights, start=-weights))


@pytest.mark.parametrize(
    "derive_graph",
    [
        lambda graph: graph,
        lambda graph: graph.with_facts(graph.facts[::-2]),
        lambda graph: graph.extract_subgraph(np.array([17, 6, 11])),
        lambda graph: graph.extract_subgraph((graph.facts[:, [0, 2]] > 1).all(axis=1)).with_isolated_entities(["0"]),
        lambda graph: graph.with_isolated_entities(["!"]).with_sorted_labels().drop_unused_labels(),
        lambda graph: graph.with_facts(graph.facts[:3]).with_added_facts(graph.facts[10:]),
        lambda graph: hold_out_facts(graph, 0.3, np.random.default_rng(0)).graph,
        lambda graph: pickle.loads(pickle.dumps(graph.with_facts(graph.facts[3:]))),
    ],
)
def test_derived_graph_keeps_attributes_aligned(derive_graph):
    graph = derive_graph(build_weighted_graph())
    expected = np.array([float(head + tail) for head, _, tail in graph.get_triple_labels(graph.facts)])
    np.testing.assert_array_equal(graph.fact_attributes.weight, expected)
    np.testing.assert_array_equal(graph.fact_attributes.start, -expected)
    assert graph.fact_attributes.end is None


def test_new_fact_has_missing_attributes_and_inverse_has_those_of_its_fact():
    graph = build_weighted_graph()
    assert np.isnan(graph.with_added_facts(np.array([[4, 1, 4]])).fact_attributes.weight[-1])
    inverse_weights = graph.find_attributes(graph.invert_triples(graph.facts)).weight
    np.testing.assert_array_equal(inverse_weights, graph.fact_attributes.weight)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(2, 10, 20), (5, 30, 40), (NAN, NAN, NAN)], (5, 10, 40)),
        ([(-1, 10, 20), (NAN, 30, NAN)], (-1, 10, NAN)),
        ([(NAN, NAN, 20), (NAN, 30, 40)], (NAN, NAN, 40)),
        ([(1, 30, NAN), (1, 10, NAN)], (1, 10, NAN)),
    ],
)
def test_repeated_fact_is_merged_independently_of_row_order(rows, expected):
    for ordered_rows in permutations(rows):
        attributes = FactAttributes(*np.array(ordered_rows, float).T)
        graph = Graph.from_triples(np.tile([0, 0, 1], (len(rows), 1)), ["a", "b"], ["r"], attributes)
        np.testing.assert_array_equal(np.concatenate(list(graph.fact_attributes.columns.values())), expected)


def test_attributes_are_hashed_separately():
    weighted = build_weighted_graph()
    plain = Graph.from_triples(TRIPLES, ENTITIES, ["s", "r"])
    reweighted = weighted.with_attributes(weighted.facts[:1], FactAttributes(np.array([99.0])))
    ages = NodeTable({"1": Node()}, {"age": EntityAttribute("number", {"1": 3.0})})
    graphs = [weighted, reweighted, replace(weighted, nodes=ages)]
    assert plain.attribute_table is None
    assert plain.compute_attributes_digest() == ""
    assert weighted.compute_digest() == plain.compute_digest()
    assert ages.compute_digest() == NodeTable(ages.rows).compute_digest()
    assert len({graph.compute_attributes_digest() for graph in graphs}) == len(graphs)
    assert weighted.with_facts(weighted.facts[::-1]).compute_attributes_digest() == weighted.compute_attributes_digest()


def test_merged_node_tables_keep_every_attribute():
    firms = NodeTable({"a": Node()}, {"size": EntityAttribute("number", {"a": 1.0})})
    towns = NodeTable({"a": Node("Ada"), "b": Node()}, {"size": EntityAttribute("number", {"a": 2.0, "b": 3.0})})
    products = NodeTable({"c": Node()}, {"size": EntityAttribute("category", {"c": "XL"})})
    merged = NodeTable.merge_tables([firms, towns, products])
    assert merged["a"].name == "Ada"
    assert merged.attributes == {"size": ("number", {"a": 1.0, "b": 3.0}), "size (category)": ("category", {"c": "XL"})}


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([4, NAN, -0.1], "number", ["4", "", "-0.1"]),
        ([-86400, NAN], "date", ["1969-12-31", ""]),
        ([0, 61], "date", ["1970-01-01T00:00:00Z", "1970-01-01T00:01:01Z"]),
        ([0.25], "date", ["1970-01-01T00:00:00.250000Z"]),
        ([NAN], "date", [""]),
    ],
)
def test_format_values(values, kind, expected):
    assert format_values(np.array(values, float), kind) == expected
