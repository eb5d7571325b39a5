"""Tests of schema inference: it gives the correct graph, or an error that suggests the correct option."""

import csv
import json
import re
import shlex
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    capture_command_error,
    get_benchmark_directory,
    read_facts,
    read_source,
    run_command,
    write_facts,
    write_file,
)

from targi import TargiError, load_graph
from targi.data.dataset import read_dataset
from targi.data.schemas import generate_schema_graph
from targi.data.synthetic import generate_synthetic_graph

FIXTURE_DIRECTORY = Path(__file__).with_name("files")  # synthetic files in the formats of real exports
EXPECTED_COUNTS = list(
    csv.DictReader((FIXTURE_DIRECTORY / "expected.tsv").read_text("utf-8").splitlines(), delimiter="\t")
)
FACTS = [("a", "knows", "b"), ("a", "visits", "d"), ("b", "knows", "c"), ("c", "visits", "d")]


def parse_suggested_option(message):
    """Return the arguments of the only command-line option in an error message."""
    (option,) = re.findall(r"--[\w-]+(?: '[^']*'| [\w,]+)?", message)
    return shlex.split(option)


def reorder_columns(facts, order):
    return [[fact[column] for column in order] for fact in facts]


def format_csv(header, rows):
    return "\n".join([header, *map(",".join, rows)])


@pytest.mark.parametrize("expected", EXPECTED_COUNTS, ids=lambda row: row["file"])
def test_fixture_gives_expected_counts_directly_or_with_suggested_option(expected, capsys):
    path = FIXTURE_DIRECTORY / expected["file"]
    options = []
    try:
        read_source(path)
    except TargiError as error:
        assert expected["may_need_option"] == "yes"
        options = parse_suggested_option(str(error))
    run_command("inspect", path, "--json", *options)
    summary = json.loads(capsys.readouterr().out)["graphs"]["graph"]
    for name in ("facts", "entities", "relations"):
        assert summary[name] == int(expected[name])


def generate_facts(seed):
    """Return random facts with text or integer labels. The graph may be bipartite, and may have many relations."""
    rng = np.random.default_rng(seed)
    if seed % 4 == 0:
        triples = generate_synthetic_graph(int(rng.integers(20, 100)), rng).facts
    elif seed % 4 == 1:
        triples = generate_schema_graph(rng).facts[:3000]
    else:
        entity_count = int(rng.integers(25, 300))
        triples = rng.integers([entity_count, rng.integers(1, 12), entity_count], size=(rng.integers(30, 600), 3))
        if seed % 4 == 2:  # bipartite
            triples[:, 2] += entity_count
    entity_prefix, relation_prefix = ("", "") if seed % 3 == 0 else ("e", "r")
    return [
        (f"{entity_prefix}{head}", f"{relation_prefix}{relation}", f"{entity_prefix}{tail}")
        for head, relation, tail in rng.permutation(triples)
    ]


@pytest.mark.parametrize("seed", range(48))
def test_permuted_columns_are_never_silently_misread(seed):
    """Nothing in a file distinguishes heads from tails, so the left entity column is the head."""
    facts = generate_facts(seed)
    for order in permutations(range(3)):
        write_facts("facts.txt", reorder_columns(facts, order))
        expected = sorted({fact if order.index(0) < order.index(2) else fact[::-1] for fact in facts})
        try:
            assert read_facts("facts.txt") == expected
        except TargiError as error:
            assert order[1] != 1, error
            suggestions = re.findall(r"columns (\d[\d,]+\d)", str(error))
            assert expected in [read_facts("facts.txt", columns=columns) for columns in suggestions]


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2)])
def test_non_default_order_is_inferred_and_reported(order, world, capsys):
    facts = world.get_triple_labels(world.facts)
    write_facts("facts.txt", reorder_columns(facts, order))
    run_command("split", "facts.txt", "bench")
    assert f"relation is column {order.index(1) + 1}" in capsys.readouterr().err
    assert read_facts("facts.txt") == sorted(facts)
    assert read_source("bench/train.txt").notes == []


def test_benchmark_with_relation_last_is_read():
    dataset = read_dataset(get_benchmark_directory("NELL23k"))
    assert dataset.known.num_relations == 200
    assert len(dataset.test) > 4900


@pytest.mark.parametrize(
    ("header", "order"), [("who,whom,how", (0, 2, 1)), ("how,who,whom", (1, 0, 2)), ("a b,c's,z", (0, 1, 2))]
)
def test_unrecognized_header_suggests_order_from_data(header, order, capsys):
    write_file(format_csv(header, reorder_columns(FACTS, order)))
    message = capture_command_error(capsys, "inspect", "facts.csv")
    _, column_names = shlex.split(re.search(r"(--columns .*?)\. ", message)[1])
    assert read_facts("facts.csv", columns=column_names) == FACTS
    column_numbers = re.search(r"\((\d,\d,\d)\)", message)[1]
    assert set(read_facts("facts.csv", columns=column_numbers)) > set(FACTS)


def test_suggested_option_uses_syntax_of_caller(capsys):
    write_file(format_csv("drug,side effect,gene", [*FACTS, ("a", "knows", "c"), ("b", "visits", "d")]))
    with pytest.raises(TargiError, match=re.escape("columns=['drug', 'side effect', 'gene']")):
        load_graph("facts.csv")
    command = ["train", "dataset=folder", "dataset.path=facts.csv", "model=popularity", "hydra.run.dir=run"]
    message = capture_command_error(capsys, *command)
    (override,) = shlex.split(re.search(r"('dataset\.columns=.*?)\. ", message)[1])
    assert override == "dataset.columns=[drug,'side effect',gene]"
    run_command(*command, override)
    assert Path("run/results.json").is_file()


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("subject_id,predicate_id,object_id,subject_label", "{h},{r},{t},x"),
        ("id,subject,predicate,object,relation,category", "1,{h},{r},{t},RO:1,Association"),
        ("source,metaedge,target", "{h},{r},{t}"),
        ("relation,display_relation,x_index,x_id,y_index,y_id", "{r},x,{h},9,{t},9"),
        ("Source,Target,Type,Kind,Id,Label,timeset,Weight", "{h},{t},Directed,{r},1,,,1"),
        ("source,target,verb", "{h},{t},{r}"),
        ("source,target,type,start,end", "{h},{t},{r},2020,2021"),
        ("since:int,:END_ID,:TYPE,:START_ID", "1,{t},{r},{h}"),
        ("s,p,o", "{h},{r},{t}"),
        ("a.name,b.name,relationship", "{h},{t},{r}"),
    ],
)
def test_headers_of_common_exports_are_recognized(header, row_template):
    rows = [row_template.format(h=head, r=relation, t=tail) for head, relation, tail in FACTS]
    assert read_facts(write_file("\n".join([header, *rows]))) == FACTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 5\n2 3 7\n1 4 5\n3 4 9\n", r"column 3 .*--columns 1,2\."),
        ("u1,film1,4.5\nu2,film1,3\nu2,film2,4.5\n", r"column 3 .*--columns 1,2\."),
        ("a,x,likes\nb,y,likes\nc,x,likes\n", "column 3 .*--columns 1,3,2.* 1,2,3"),
        ("a,r,b,1\nb,r,c,-1\nc,r,a,1\n", "column 4 .*-1.*--columns 1,2,3"),
        ("a,r,b,web\nb,r,c,web\nc,s,a,book\n", "4 columns.*--columns 1,2,3"),
        (
            "person,role,firm,from,to\na,boss,x,2001,2002\nb,boss,y,2002,2003\n",
            "--columns person,role,firm.*person, role, firm, from, to",
        ),
        ("head,relation,tail,tail\na,r,b,c\n", r"column 4 \('tail'\).*--columns 1,2,3"),
        ("userId,movieId,tag,time\n1,1,dark,7\n1,2,long,8\n2,1,dark,9\n", r"--columns userId,movieId\..*columns 1,3,2"),
        ("196 242 3 881\n186 302 3 891\n22 377 2 878\n", "4 columns.*columns 1,2 "),
        ("3\n0 1 0\n1 2 0\n", "count 3, .* 2 rows"),
    ],
)
def test_ambiguous_layout_is_rejected_with_suggestion(text, message):
    with pytest.raises(TargiError, match=message):
        read_source(write_file(text))


@pytest.mark.parametrize(
    "text",
    [
        "a,b\nb,c\nc,a\n",
        "From,To\na,b\nb,c\nc,a\n",
        "a b 3\nb c 1\nc a 3\n",
        "a;b;0,5\nb;c;1\nc;a;2,5\n",
        "protein1 protein2 combined_score\na b 150\nb c 900\nc a 150\n",
        "Source,Target,Type,Id,Label,Weight\na,b,Directed,0,,1\nb,c,Directed,1,,1\nc,a,Directed,2,,1\n",
        "# source target weight\na b 0.1 1700000000\nb c 0.2 1700000001\nc a 0.1 1700000001\n",
    ],
)
def test_edge_list_relation_is_named_after_file(text):
    assert read_facts(write_file(text, "cites.txt")) == [("a", "cites", "b"), ("b", "cites", "c"), ("c", "cites", "a")]


def test_star_graph_keeps_default_order():
    assert len(read_source(write_file("Ada,born_in,Rome\nAda,born_in,Oslo\nAda,speaks,Urdu\n")).graph.relations) == 2


def test_fact_with_header_like_labels_is_kept():
    assert len(read_facts(write_file("start,leads_to,end\nend,leads_to,done\n"))) == 2
    assert len(read_facts(write_file("cell,isa,entity\nvirus,affects,cell\n"))) == 2


def test_header_is_skipped_when_columns_are_numbered():
    assert len(read_facts(FIXTURE_DIRECTORY / "id_columns.csv", columns="1,2,3")) == 4


@pytest.mark.parametrize(
    ("facts_header", "options", "candidates"),
    [
        ("", "--columns 3,2,1", "b,knows,a"),
        ("to_whom,how,who\n", "--columns who,how,to_whom", "b,knows,a"),
        ("to_whom,how,who\n", "--columns who,how,to_whom", "to_whom,how,who\nb,knows,a"),
        ("", "--columns 3,2,1", "head,relation,tail\na,knows,b"),
        ("tail,relation,head\n", "", "b,knows,a"),
        ("", "--columns 3,2,1", "a,b,knows"),
    ],
)
def test_candidates_follow_reference_layout_unless_they_have_header(facts_header, options, candidates):
    write_file(facts_header + "\n".join(",".join(fact[::-1]) for fact in FACTS))
    run_command("score", "facts.csv", write_file(candidates, "more.csv"), *options.split(), "--out", "out.csv")
    scored = pd.read_csv("out.csv")[["head", "relation", "tail", "known"]]
    assert scored.to_numpy().tolist() == [["a", "knows", "b", True]]


def test_edge_list_benchmark_has_one_relation_across_formats():
    write_file("a,b\nb,c\nc,d\n", "cites/train.csv")
    write_file('{"source": "a", "target": "c"}', "cites/test.ndjson")
    dataset = read_dataset(Path("cites"))
    assert dataset.known.get_triple_labels(dataset.test) == [("a", "cites", "c")]


def test_inspect_reports_layout_relations_and_probable_duplicates(capsys):
    write_file("Tail;Head;Relation\nNew York;a;born_in\nnew-york;b;Born In\n1.5;a;born_in\n15;b;born_in\n")
    run_command("inspect", "facts.csv", "--json")
    report = json.loads(capsys.readouterr().out)
    (layout,) = report["layouts"]
    graph = report["graphs"]["graph"]
    assert [layout[name] for name in ("encoding", "separator", "head")] == ["UTF-8", "semicolon", "column 2 (Head)"]
    assert report["first_facts"][0] == ["a", "born_in", "New York"]
    assert graph["facts_by_relation"] == {"born_in": 3, "Born In": 1}
    assert [row["labels"] for row in graph["probable_duplicates"]] == [["Born In", "born_in"], ["New York", "new-york"]]
    run_command("inspect", "facts.csv")
    assert re.search(
        r"(?s)semicolon.*a +born_in +New York.*born_in +3.*'New York', 'new-york'", capsys.readouterr().out
    )


def test_two_relation_columns_follow_the_format_or_stop():
    rows = "a,knows,b,RO:1\nb,knows,c,RO:2\nc,visits,a,RO:2\n"
    assert read_facts(write_file(f"subject,edge_label,object,relation\n{rows}"))[0] == ("a", "knows", "b")
    with pytest.raises(TargiError, match=r"--columns head,relation,tail.*columns 1,2,3"):
        read_source(write_file(f"head,edge_label,tail,relation\n{rows}"))


def test_integer_triples_with_more_relations_than_entities_offer_every_reading():
    triples = np.random.default_rng(0).integers([14, 55, 14], size=(500, 3))
    with pytest.raises(TargiError, match=r"--columns 1,2,3.*columns 1,3,2.*columns 1,2 "):
        read_source(write_facts("facts.txt", triples.astype(str).tolist()))


def test_requested_names_must_occur_in_one_table():
    write_file("head,relation,tail\na,r,b\n", "export/a.csv")
    write_file("who,how,whom\nb,r,c\n", "export/b.csv")
    assert read_facts("export/*.csv", columns="who,how,whom") == [("a", "r", "b"), ("b", "r", "c")]
    with pytest.raises(TargiError, match="x, y, z"):
        read_source("export/*.csv", columns="x,y,z")


def test_query_option_is_rejected_for_a_file():
    with pytest.raises(TargiError, match="query"):
        read_source(write_file("a,r,b\n"), query="select 1")
