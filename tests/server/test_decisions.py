"""The append-only decision file, and the graph that it belongs to."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support import build_graph, write_file

from targi import TargiError
from targi.server.decision_paths import SourceIdentity, claim_decision_path
from targi.server.decisions import DecisionConflictError, DecisionFile, DecisionUpdate

SPECIAL_LABELS = ["=1+1", "# a", 'say "hi", twice', "東京;\tx", "two\nlines", "'=x", "007"]
FACTS = [(label, "r", "hub") for label in SPECIAL_LABELS]


def read_decisions(path):
    return DecisionFile(Path(path), build_graph(*FACTS)).get_decisions()


def claim_path(source, *facts, query=None):
    return str(claim_decision_path(SourceIdentity.from_source(source, query), build_graph(*facts)))


@pytest.fixture
def writers():
    graph = build_graph(*FACTS)
    return DecisionFile(Path("reviewed.csv"), graph), DecisionFile(Path("reviewed.csv"), graph)


def test_concurrent_writers_preserve_all_decisions_and_labels(writers):
    with ThreadPoolExecutor(4) as executor:
        futures = [
            executor.submit(writers[i % 2].append_decisions, [DecisionUpdate(fact, "accepted")])
            for i, fact in enumerate(FACTS)
        ]
    for future in futures:
        future.result()
    expected = dict.fromkeys(FACTS, "accepted")
    assert writers[0].get_decisions() == expected
    assert writers[1].get_decisions() == expected
    assert read_decisions("reviewed.csv") == expected
    assert "\n'=1+1," in Path("reviewed.csv").read_text("utf-8")  # escaped for spreadsheets


def test_conflict_discards_the_entire_batch(writers):
    writers[0].append_decisions([DecisionUpdate(FACTS[0], "accepted")])
    updates = [
        DecisionUpdate(FACTS[1], "accepted"),
        DecisionUpdate(FACTS[0], "rejected", expected_decision="undecided"),
    ]
    with pytest.raises(DecisionConflictError, match="accepted"):
        writers[1].append_decisions(updates)
    assert read_decisions("reviewed.csv") == {FACTS[0]: "accepted"}


def test_undecided_reverts_a_decision_of_another_writer(writers):
    writers[0].append_decisions([DecisionUpdate(fact, "accepted") for fact in FACTS[:2]])
    writers[1].append_decisions([DecisionUpdate(FACTS[0], "undecided", expected_decision="accepted")])
    assert writers[0].get_decisions() == {FACTS[1]: "accepted"}


def test_existing_file_keeps_its_columns_and_separator():
    write_file("note;tail;relation;head;Verdict\nmine;b;r;a;no", "custom.csv")
    decision_file = DecisionFile(Path("custom.csv"), build_graph("a r b", "b r c"))
    decision_file.append_decisions([DecisionUpdate(("b", "r", "c"), "accepted")])
    rows = pd.read_csv("custom.csv", sep=";", keep_default_na=False).to_numpy().tolist()
    assert rows == [["mine", "b", "r", "a", "no"], ["", "c", "r", "b", "accepted"]]


def test_file_sorted_newest_first_gives_the_same_decisions(writers):
    for decision in ("accepted", "undecided", "rejected"):
        writers[0].append_decisions([DecisionUpdate(fact, decision) for fact in FACTS[:2]])
    pd.read_csv("reviewed.csv").sort_values("time", ascending=False).to_csv("reviewed.csv", index=False)
    assert read_decisions("reviewed.csv") == dict.fromkeys(FACTS[:2], "rejected")


def test_new_decision_overrides_a_row_with_a_future_time(writers):
    write_file("head,relation,tail,decision,time\n007,r,hub,accepted,2999-01-01T00:00:00+00:00\n", "reviewed.csv")
    writers[0].append_decisions([DecisionUpdate(FACTS[-1], "rejected")])
    assert read_decisions("reviewed.csv") == {FACTS[-1]: "rejected"}


@pytest.mark.parametrize("trigger", ["poll", "close", "append"])
def test_stale_copy_loses_no_decision_and_keeps_its_edits(writers, trigger):
    decision_file = writers[0]
    decision_file.append_decisions([DecisionUpdate(fact, "accepted") for fact in FACTS[:3]])
    stale_copy = Path("reviewed.csv").read_bytes().replace(b"accepted", b"rejected", 1)
    updates = [(FACTS[1], "rejected"), (FACTS[2], "undecided"), (FACTS[3], "accepted")]
    decision_file.append_decisions([DecisionUpdate(*update) for update in updates])
    write_file(stale_copy, "reviewed.csv")
    expected = {FACTS[0]: "rejected", FACTS[1]: "rejected", FACTS[3]: "accepted"}
    assert decision_file.get_decisions() == expected
    if trigger == "poll":
        decision_file.restore_lost_decisions()
        assert Path("reviewed.csv").read_bytes() == stale_copy  # the editor may still be writing
        decision_file.restore_lost_decisions()
    elif trigger == "close":
        decision_file.close()
    else:
        decision_file.append_decisions([DecisionUpdate(FACTS[3], "accepted")])
    assert read_decisions("reviewed.csv") == expected


def test_decisions_are_copied_if_their_file_is_unreadable_at_shutdown(writers):
    writers[0].append_decisions([DecisionUpdate(fact, "accepted") for fact in FACTS])
    write_file(b"head,relation,tail,decision\n\xe9,r,hub,no\n", "reviewed.csv")
    with pytest.raises(TargiError, match="recovered"):
        writers[0].close()
    (copy_path,) = Path().glob("reviewed-recovered-*.csv")
    assert read_decisions(copy_path) == dict.fromkeys(FACTS, "accepted")


def test_directions_of_an_undirected_edge_have_one_decision():
    graph = replace(build_graph("a r b", "b r a"), undirected_relations=frozenset("r"))
    decision_file = DecisionFile(Path("reviewed.csv"), graph)
    decision_file.append_decisions([DecisionUpdate(("b", "r", "a"), "rejected")])
    with pytest.raises(DecisionConflictError):
        decision_file.append_decisions([DecisionUpdate(("a", "r", "b"), "accepted", expected_decision="undecided")])


def test_graphs_with_one_name_and_the_same_labels_get_separate_files():
    sources = [write_file("", f"{directory}/train.txt") for directory in "ab"]
    expected = ["train.reviewed.csv", "train.2.reviewed.csv"]
    assert [claim_path(source, "a r b") for source in sources] == expected
    assert [claim_path(str(Path(source).absolute()), "edited r facts") for source in sources] == expected


def test_file_without_an_owner_is_claimed_only_by_a_graph_that_it_matches():
    write_file("head,relation,tail,decision\na,r,b,rejected\n", "train.reviewed.csv")
    assert claim_path(write_file("", "other/train.txt"), "x r y") == "train.2.reviewed.csv"
    assert claim_path(write_file("", "data/train.txt"), "a r b") == "train.reviewed.csv"
    Path("data").rename("moved")
    assert claim_path("moved/train.txt", "a r b") == "train.reviewed.csv"


def test_database_is_identified_without_its_password():
    url = "postgresql://ada:{}@127.0.0.1/shop?password={}"
    assert claim_path(url.format("secret/1", "secret2"), "a r b") == "shop.reviewed.csv"
    assert claim_path(url.format("secret3", "secret4"), "a r b") == "shop.reviewed.csv"
    assert claim_path(url.format("secret3", "secret4"), "a r b", query="SELECT 1") == "shop.2.reviewed.csv"
    assert not [path for path in Path().iterdir() if "secret" in path.name + path.read_text()]
