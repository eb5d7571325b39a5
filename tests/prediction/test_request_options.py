"""The `among`, `type`, `suppose` and `reviewed` options, structured explanations, and the table of rules."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
from support import build_graph, capture_command_error, run_command, write_file

from targi import Predictor, load_graph, rules
from targi.files import PROJECT_ROOT
from targi.io import amendments
from targi.prediction import filtered_answers, requests

FACTS_PATH = PROJECT_ROOT / "examples/facts.csv"
TRIPLE_COLUMNS = ["head", "relation", "tail"]
CITIZENSHIP_RULE = "born_in(X, A) & city_of(A, Y) => citizen_of(X, Y)"


def infer_entity_type(label):
    if label.endswith("Ltd"):
        return "firm"
    return "person" if " " in label else "location"


def write_pipe(text):
    """Return a path that can be read only once, as a shell's `<(...)` gives."""
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, text.encode())
    os.close(write_descriptor)
    return f"/dev/fd/{read_descriptor}"


@pytest.fixture(scope="module")
def predictor():
    labels = load_graph(FACTS_PATH).entities
    return Predictor(FACTS_PATH, nodes=pd.DataFrame({"id": labels, "type": map(infer_entity_type, labels)}))


@pytest.mark.parametrize("overfetch_count", [3, 1000])
@pytest.mark.parametrize("entity_type", ["Firm", "person"])
def test_type_option_equals_filtering_all_answers(predictor, entity_type, overfetch_count, monkeypatch):
    monkeypatch.setattr(filtered_answers, "OVERFETCH_COUNT", overfetch_count)
    unfiltered = predictor.predict("Ada Baren", "colleague_of", top=999)
    expected = unfiltered[unfiltered["tail"].map(infer_entity_type) == entity_type.lower()][:4]
    frame = predictor.predict("Ada Baren", "colleague_of", top=4, type=entity_type)
    assert list(frame["tail"]) == list(expected["tail"])
    assert list(frame["rank"]) == [1, 2, 3, 4]
    assert list(frame["probability"]) == pytest.approx(list(expected["probability"]), rel=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "Kofi Mido\nUma Orren\nNo, body\n",
        "\ufeffid\r\nKofi Mido\r\nUma Orren\r\nNo",
        "n;id\n1;Kofi Mido\n2;Uma Orren\n3;No\n",
    ],
)
def test_among_reads_common_list_formats(predictor, text):
    candidates = {"Kofi Mido", "Uma Orren"}
    frame = predictor.predict("Ada Baren", "colleague_of", among=write_file(text, "among.csv"))
    assert set(frame["tail"]) == candidates
    assert ": 'No" in " ".join(frame.attrs["notes"])
    results = predictor.predict(among="among.csv", top=20)
    assert len(results) == 20
    assert (results["head"].isin(candidates) | results["tail"].isin(candidates)).all()


@pytest.mark.parametrize(
    ("command", "request_files", "expected_tails"),
    [
        (
            "predict",
            {"--queries": "Zed,colleague_of,?\n", "--among": "n,id\n1,Kofi Mido\n2,Uma Orren\n"},
            ["Kofi Mido"],
        ),
        ("score", {"": "Zed,colleague_of,Kofi Mido\nZed,colleague_of,Uma Orren\n"}, ["Kofi Mido", "Uma Orren"]),
    ],
)
def test_request_files_may_be_pipes(command, request_files, expected_tails):
    contents_by_flag = {  # the empty flag is the positional argument
        "--suppose": "Zed,works_at,Baren Ltd\n",
        "--reviewed": "head,relation,tail,decision\nZed,colleague_of,Uma Orren,yes\n",
        **request_files,
    }
    file_arguments = []
    pipe_arguments = []
    for index, (flag, text) in enumerate(contents_by_flag.items()):
        file_arguments += [*flag.split(), write_file(text, f"{index}.csv")]
        pipe_arguments += [*flag.split(), write_pipe(text)]
    run_command(command, FACTS_PATH, *file_arguments, "--out", "files.csv")
    run_command(command, FACTS_PATH, *pipe_arguments, "--out", "pipes.csv")
    assert Path("pipes.csv").read_text() == Path("files.csv").read_text()
    assert list(pd.read_csv("pipes.csv")["tail"]) == expected_tails


@pytest.mark.parametrize(("command", "row"), [("predict --queries", "a,r,?"), ("score", "a,r,c")])
def test_command_resolves_its_request_and_amends_the_graph_once(command, row, monkeypatch):
    calls = []

    def record_calls(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: calls.append(name) or function(*arguments))

    record_calls(requests, "build_request_batch")
    record_calls(amendments, "_apply_changes")
    name, *flags = command.split()
    suppose_path = write_file("c,r,d\n", "suppose.csv")
    run_command(name, write_file("a,r,b\nb,r,c\n"), *flags, write_file(row, "rows.csv"), "--suppose", suppose_path)
    assert calls == ["_apply_changes", "build_request_batch"]


def test_supposed_and_reviewed_facts_equal_an_edited_file(predictor):
    rejected_prediction = predictor.predict("Raj Turen", "born_in")[TRIPLE_COLUMNS].iloc[0].tolist()
    rejected_fact = ["Kofi Mido", "married_to", "Gita Lindo"]
    supposed = ["Zed", "works_at", "Baren Ltd"]
    accepted = ["Ada Baren", "citizen_of", "Dorenland"]
    decisions = [
        [*accepted, "no"],
        [*rejected_prediction, "Rejected"],
        [*rejected_fact, "n"],
        [*accepted, "yes"],  # overrides the first row
        ["a", "b", "c", ""],
    ]
    pd.DataFrame(decisions, columns=[*TRIPLE_COLUMNS, "Verdict"]).to_excel("reviewed.xlsx", index=False)
    amended = Predictor(FACTS_PATH, suppose=write_file(",".join(supposed), "suppose.csv"), reviewed="reviewed.xlsx")
    facts = [fact for fact in pd.read_csv(FACTS_PATH).to_numpy().tolist() if fact != rejected_fact]
    edited = Predictor(pd.DataFrame([*facts, supposed, accepted]))

    pd.testing.assert_frame_equal(amended.predict("Zed"), edited.predict("Zed"), check_exact=True)
    assert "'Zed'" in amended.notes[0]
    query = rejected_prediction[:2]
    assert list(amended.predict(*query, top=3)["tail"]) == list(edited.predict(*query, top=4)["tail"][1:])
    assert rejected_prediction not in amended.predict(top=500)[TRIPLE_COLUMNS].to_numpy().tolist()
    assert len(amended.score(relation="citizen_of")) == sum(fact[1] == "citizen_of" for fact in facts)


def test_jsonl_output_has_structured_explanation():
    suppose_path = write_file("Zed,born_in,Dorenton\n", "suppose.csv")
    options = "--head", "Zed", "--relation", "citizen_of", "--suppose", suppose_path, "--top", 1, "--explain"
    run_command("predict", FACTS_PATH, *options, "--out", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["reason"]["grounds"][0] == {
        "claim": CITIZENSHIP_RULE,
        "facts": [
            {"head": "Zed", "relation": "born_in", "tail": "Dorenton"},
            {"head": "Dorenton", "relation": "city_of", "tail": "Dorenland"},
        ],
        "held": 102,
        "cases": 134,
        "sampled": False,
    }


def test_explanation_leads_with_a_well_supported_path_rule(predictor):
    explanations = predictor.predict(top=100, explain=True)["reason"]
    for explanation in explanations:
        grounding_counts = [ground["cases"] for ground in explanation["grounds"] if ground["cases"]]
        if max(grounding_counts, default=0) >= 5:
            assert grounding_counts[0] >= 5
    assert sum(" & " in explanation["grounds"][0]["claim"] for explanation in explanations) > 90


def test_rule_table_has_exact_counts():
    facts = [f"p{index} works_at f{index}" for index in range(9)]
    facts += [f"f{index} based_in c{index}" for index in range(9)]
    facts += [f"p{index} lives_in c{index}" for index in range(8)]
    (row,) = rules(build_graph(*facts), "lives_in").to_numpy().tolist()
    assert row == ["lives_in", "works_at(X, A) & based_in(A, Y) => lives_in(X, Y)", 8, 9, 8 / 9, False]


def test_rules_command_prints_and_writes_the_table(capsys):
    for _ in range(2):  # the second run replaces the file
        run_command("rules", FACTS_PATH, "--out", "rules.csv")
    assert list(pd.read_csv("rules.csv")["rule"]) == list(rules(FACTS_PATH)["rule"])
    run_command("rules", FACTS_PATH, "--relation", "citizen_of")
    assert CITIZENSHIP_RULE in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "content", "expected"),
    [
        ("predict --type firm", "", "--nodes"),
        ("predict --among x.csv", "nobody\n", "'nobody'"),
        ("predict --among x.csv", "", "`among`"),
        ("predict --reviewed x.csv", "a,b,c\n", "header"),
        ("predict --reviewed x.csv", "head,relation,tail,decision\na,b,c,maybe\n", "'maybe'"),
        ("predict --reviewed x.csv --out x.csv", "head,relation,tail,decision\n", "input"),
        ("predict --queries x.csv --shard 2/2", "Ada Baren,born_in,?\n", "2/2"),
        ("score --missing 20", "", "--missing"),
        ("score --relation born", "", "'born_in'"),
        ("rules --top 0", "", "--top"),
    ],
)
def test_invalid_request_is_rejected_before_the_predictor_is_created(arguments, content, expected, capsys, monkeypatch):
    monkeypatch.delattr("targi.cli.predictor_loader.PredictorLoader.create_predictor")
    command, *options = arguments.split()
    write_file(content, "x.csv")
    assert expected in capture_command_error(capsys, command, FACTS_PATH, *options)
