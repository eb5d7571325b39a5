"""Names in id spaces, relations' names, and the detection of duplicate entities."""

from dataclasses import replace

import pytest
from support import build_graph

from targi.errors import TargiError
from targi.graph.names import IsolatedEntityError
from targi.graph.nodes import Node, NodeTable
from targi.graph.statistics.duplicates import WINDOW_SIZE, find_duplicate_entities

RATINGS = replace(
    build_graph("user:1 rated movie:1", "user:2 rated movie:7", "user:ada rated movie:1", "user:300 rated movie:7"),
    nodes=NodeTable(
        {f"user:{user_id}": Node(types=("user",)) for user_id in (1, 2, "ada", 300)}
        | {f"movie:{key}": Node(title, ("movie",)) for key, title in {1: "Toy Story", 2: "Heat", 7: "300"}.items()}
    ),
)
RATED = 0
RATED_BY = 1


@pytest.mark.parametrize(
    ("text", "directed_relations", "expected"),
    [
        ("7", [RATED], "movie:7"),
        ("1", [RATED], "user:1"),
        ("1", [RATED_BY], "movie:1"),
        ("movie:1", [RATED], "movie:1"),
        ("2", [RATED], "user:2"),
        ("300", [RATED], "user:300"),
        ("300", [RATED_BY], "movie:7"),
        ("ADA", [RATED], "user:ada"),
    ],
)
def test_id_resolves_to_the_only_id_space_that_has_it_or_fits(text, directed_relations, expected):
    assert RATINGS.entities[RATINGS.find_entity(text, directed_relations)] == expected


def test_id_that_fits_two_id_spaces_lists_both():
    with pytest.raises(TargiError, match=r"movie:1 \(Toy Story.*user:1"):
        RATINGS.find_entity("1", [RATED, RATED_BY])


def test_id_of_isolated_entity_does_not_resolve_to_another_id_space():
    with pytest.raises(IsolatedEntityError) as error:
        RATINGS.find_entity("2", [RATED_BY])
    assert error.value.label == "movie:2"


def test_display_names_in_id_spaces_resolve_to_their_entities():
    names = [RATINGS.get_entity_name(entity) for entity in range(RATINGS.num_entities)]
    assert names == ["Toy Story", "300 (movie:7)", "user:1", "user:2", "user:300", "ada"]
    assert [RATINGS.entity_names.find_index(name) for name in names] == list(range(RATINGS.num_entities))


def test_relation_never_takes_the_name_of_an_entity():
    graph = build_graph("0 3 3", "0 9 3", "0 b b", "0 P1 3", "0 schema:name schema:name")
    names = {"3": "Quessa", "9": "Estmark", "b": "Bo", "P1": "knows", "schema:name": "name"}
    graph = replace(graph, nodes=NodeTable({label: Node(name) for label, name in names.items()}))
    assert list(map(graph.get_relation_name, range(graph.num_relations))) == ["3", "9", "knows", "b", "name"]
    assert graph.entity_names.get_display_name("3") == "Quessa"
    assert graph.list_isolated_entities() == ["9"]


def test_entities_with_equal_names_are_duplicates_only_with_shared_neighbours():
    facts = [f"{firm} {edge}" for firm in ("f1", "f2", "f3", "f5") for edge in ("in town", "makes tool")]
    names = {"f1": "Quorvex Ltd", "f2": "Quorvex Ltd", "f3": "QUORVEX LTD.", "f4": "Quorvex Ltd", "f5": "Nettico"}
    nodes = NodeTable({label: Node(name) for label, name in names.items()})
    assert find_duplicate_entities(replace(build_graph(*facts, "f4 in port"), nodes=nodes)) == [["f1", "f2", "f3"]]


@pytest.mark.parametrize(
    ("facts", "types", "expected_count"),
    [
        (["Brand r a", "brand s b"], {}, 1),
        (["Brand r a", "brand range Brand"], {}, 0),
        (["Brand r a", "brand r a"], {"Brand": "Class", "brand": "Property"}, 0),
        (["https://schema.org/Brand r a", "https://schema.org/brand r b"], {}, 0),
        (["https://schema.org/Brand r a", "https://schema.org/brand r a"], {}, 1),
    ],
)
def test_label_variants_are_duplicates_unless_the_graph_distinguishes_them(facts, types, expected_count):
    nodes = NodeTable({label: Node(types=(type_name,)) for label, type_name in types.items()})
    assert len(find_duplicate_entities(replace(build_graph(*facts), nodes=nodes))) == expected_count


def test_duplicates_are_detected_in_a_block_larger_than_the_window():
    pair_count = 3 * WINDOW_SIZE
    facts = [(f"{prefix}{index}", "in", f"town{index}") for prefix in "ab" for index in range(pair_count)]
    graph = replace(build_graph(*facts), nodes=NodeTable({head: Node("Unknown") for head, _, _ in facts}))
    assert sorted(find_duplicate_entities(graph)) == sorted([f"a{index}", f"b{index}"] for index in range(pair_count))
