"""Tests of id spaces: their inference, and their use by node tables, queries and targets."""

import re
from pathlib import Path

import pandas as pd
import pytest
from support import read_facts, read_source, write_file

from targi import Predictor, TargiError, load_graph
from targi.data.dataset import read_dataset
from targi.graph.nodes import Node
from targi.io.load import iterate_fact_tables, read_triples

INPUT_DIRECTORY = Path(__file__).with_name("inputs")
ROWS = "1,2\n2,1\n2,3\n3,3\n"
MOVIES = "1,Alpha\n2,Beta\n3,Gamma\n9,300\n"


def write_edges(header, name="likes.csv"):
    return write_file(f"{header}\n{ROWS}", name)


def read_queries(graph, text):
    parsed = read_triples(graph, write_file(text, "queries.csv"), as_facts=False)
    return [parsed.get_labels(row) for row in range(len(parsed.triples))]


@pytest.mark.parametrize(
    ("header", "head_type", "tail_type"),
    [
        ("userId,movieId", "user", "movie"),
        ("userid,itemid", "user", "item"),
        ("user,item", "user", "item"),
        ("User-ID,Book-ID", "User", "Book"),
        ("from_customer_id,to_product_id", "customer", "product"),
        ("Vessel.id,Harbour.id", "Vessel", "Harbour"),
        (":START_ID(A),:END_ID(B)", "A", "B"),
    ],
)
def test_columns_of_different_kinds_get_id_spaces(header, head_type, tail_type):
    graph = read_source(write_edges(header)).graph
    assert graph.num_entities == 6
    assert (f"{head_type}:1", "likes", f"{tail_type}:2") in graph.get_triple_labels(graph.facts)
    assert graph.nodes[f"{tail_type}:2"].types == (tail_type,)


@pytest.mark.parametrize(
    "header",
    [
        *("source,target", "user1,user2", "u,v", "id1,id2", "FromNodeId,ToNodeId", "source_id,target_id", "V1,V2"),
        *("user_id,friend_id", "follower,followee", "parent_id,child_id", "paper_id,cited_paper_id", "userA,userB"),
        *("employee_id,manager_id", "sender,receiver", "n.id,m.id", "node_1,node_2", "protein1,protein2"),
    ],
)
def test_plain_edge_list_has_one_id_space(header):
    assert list(read_source(write_edges(header)).graph.entities) == ["1", "2", "3"]


@pytest.mark.parametrize("header", ["buyer_id,seller_id", "student_id,teacher_id", "voter,bill"])
def test_overlapping_ids_of_unknown_kinds_offer_both_readings(header):
    with pytest.raises(TargiError, match=r"--id-spaces separate.*--id-spaces shared"):
        read_source(write_edges(header))
    assert read_source("likes.csv", id_spaces="separate").graph.num_entities == 6
    assert read_source("likes.csv", id_spaces="shared").graph.num_entities == 3


def test_unknown_kinds_need_no_option_if_the_data_decides():
    assert read_source(write_file("voter,bill\n1,7\n2,7\n2,8\n")).graph.num_entities == 4
    rows = "".join(f"{head},{tail}\n" for head in range(9) for tail in range(9) if head != tail)
    assert read_source(write_file(f"mentor,pupil\n{rows}")).graph.num_entities == 9


def test_option_overrides_header():
    assert read_source(write_edges("userId,movieId"), id_spaces="shared").graph.num_entities == 3
    assert read_facts(write_file(ROWS), id_spaces="separate")[0] == ("head:1", "facts", "tail:2")


def test_distinct_text_ids_keep_their_labels_and_get_types():
    graph = read_source(write_file("user_id,item_id\nada,pen\nbo,pen\n")).graph
    assert graph.nodes.rows == {"ada": Node(types=("user",)), "bo": Node(types=("user",)), "pen": Node(types=("item",))}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("Paris,Person,r,Paris,City\nAda,PERSON,r,Paris,City", ["City:Paris", "Person:Ada", "Person:Paris"]),
        ("Ada,Person,r,Paris,City", ["Ada", "Paris"]),
        ("x:1,Gene,r,x:1,Protein", ["x:1"]),
        ("1,drug,r,2,gene", ["drug:1", "gene:2"]),
    ],
)
def test_type_columns_qualify_ids_that_are_not_global(rows, expected):
    assert list(read_source(write_file(f"src,src_type,rel,dst,dst_type\n{rows}\n")).graph.entities) == expected


def test_tables_have_common_id_spaces_in_any_order():
    write_edges("user1,user2", "data/friends.csv")
    write_file(f"movieId,title\n{MOVIES}", "data/movies.csv")
    write_edges("userId,movieId", "data/ratings.csv")
    write_file("movie_id,genre\n1,comedy\n2,comedy\n", "data/tags.csv")
    graph = read_source("data/*.csv").graph
    assert list(graph.entities) == ["comedy", "movie:1", "movie:2", "movie:3", "user:1", "user:2", "user:3"]
    assert graph.nodes["movie:1"] == Node("Alpha", ("movie",))
    _, friends = next(iterate_fact_tables("data/*.csv", graph.layout.options))
    assert friends.get_labels(0) == ("user:1", "friends", "user:2")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("nodes.csv", f"movieId,title\n{MOVIES}"),
        ("movies.csv", f"id,title\n{MOVIES}"),
        ("movies.dat", MOVIES),
        ("nodes.csv", "id,name,type\n1,Ada,User\n1,Alpha,Movie\n"),
        ("nodes.csv", "id,name\nmovie:1,Alpha\n"),
    ],
)
def test_node_table_joins_its_id_space(name, text):
    nodes = read_source(write_edges("userId,movieId"), write_file(text, name)).graph.nodes
    assert nodes["movie:1"].name == "Alpha"
    assert "movie" in nodes["movie:1"].types
    assert nodes["user:1"].name != "Alpha"


def test_unnamed_node_table_joins_an_id_space_only_if_its_ids_decide():
    write_file("id,name\n1,Alpha\n7,Eta\n8,Theta\n", "nodes.csv")
    assert (
        read_source(write_file("userId,movieId\n1,1\n2,7\n3,8\n"), "nodes.csv").graph.nodes["movie:1"].name == "Alpha"
    )
    with pytest.raises(TargiError, match=r"movie, user|user, movie"):
        read_source(write_edges("userId,movieId"), "nodes.csv")


@pytest.mark.parametrize(
    "text",
    [
        "1,3\n",
        "userId,movieId\n1,3\n",
        "movieId,userId\n3,1\n",
        "head,relation,tail\n1,likes,3\n",
        "head,relation,tail\nuser:1,likes,movie:3\n",
    ],
)
def test_candidates_use_the_id_spaces_of_the_graph(text):
    graph = read_source(write_file("userId,movieId,rating\n1,2,4\n2,1,3\n2,3,5\n", "likes.csv")).graph
    assert read_queries(graph, text) == [("user:1", "likes", "movie:3")]


def test_queries_keep_placeholders_and_names():
    graph = read_source(write_edges("userId,movieId"), write_file(f"movieId,title\n{MOVIES}", "nodes.csv")).graph
    pairs = [(head, tail) for head, _, tail in read_queries(graph, "1,?\n?,Beta\n?,300\n77,9\n")]
    assert pairs == [("user:1", "?"), ("?", "Beta"), ("?", "300"), ("user:77", "movie:9")]


def test_relation_selects_the_id_space_of_a_query():
    graph = read_source(INPUT_DIRECTORY / "typed_ids.csv").graph
    expected = [("drug:0", "treats", "disease:1"), ("gene:0", "linked_to", "?")]
    assert read_queries(graph, "head,relation,tail\n0,treats,1\n0,linked_to,?\n") == expected


def test_benchmark_targets_use_the_id_spaces_and_the_filter():
    write_file("userId,movieId,rating\n1,2,5\n2,1,5\n2,3,4\n1,1,1\n", "likes/train.csv")
    write_file("userId,movieId,rating\n1,3,5\n2,2,1\n", "likes/test.csv")
    options = read_source("likes/train.csv", where="rating > 3").graph.layout.options
    dataset = read_dataset(Path("likes"), options)
    assert dataset.known.get_triple_labels(dataset.test) == [("user:1", "likes", "movie:3")]


def test_layout_converts_labels_to_cells():
    typed = read_source(INPUT_DIRECTORY / "typed_ids.csv").layouts[0]
    assert typed.to_cells(("drug:2", "binds", "gene:0")) == {0: "2", 1: "drug", 2: "binds", 3: "0", 4: "gene"}
    ratings = read_source(write_edges("userId,movieId")).layouts[0]
    assert ratings.to_cells(("user:1", "likes", "movie:3")) == {0: "1", 1: "3"}
    assert ratings.to_cells(("movie:1", "likes", "movie:3")) is None
    signed = read_source(write_file("source,target,sign\na,b,1\nb,c,-1\n")).layouts[0]
    assert signed.to_cells(("a", "facts_negative", "c")) == {0: "a", 1: "c", 2: "-1"}


def test_data_frame_offers_keywords():
    frame = pd.DataFrame({"voter": [1, 2, 2], "bill": [1, 1, 2]})
    with pytest.raises(TargiError, match=re.escape("id_spaces='separate'")):
        load_graph(frame)
    with pytest.warns(UserWarning, match=r"linked_to|voter:1"):
        assert load_graph(frame, id_spaces="separate").num_entities == 4


def test_ratings_recommend_movies_by_title():
    titles = "".join(f"{movie},Film {movie}\n" for movie in range(1, 11))
    graph = read_source(INPUT_DIRECTORY / "user_movie_ratings.csv", write_file(f"movieId,title\n{titles}")).graph
    frame = Predictor(graph).predict("user:2", "user_movie_ratings", top=2, explain=False)
    assert [name.split()[0] for name in frame["tail_name"]] == ["Film", "Film"]
