"""The files that commands write: they read back unchanged, and they replace only earlier results."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import capture_command_error, read_facts, run_command, run_subprocess, write_facts, write_file

from targi import Predictor
from targi.data.dataset import read_dataset
from targi.io.writers import write_frame

SPECIAL_LABELS = ["@bob", "-5", "+44", "=1", "# 1 fan", "'plain", "it's"]  # like formulas, comments or escapes
TRIPLE_COLUMNS = ["head", "relation", "tail"]


@pytest.fixture
def facts_path():
    rows = [(label, "likes", "hub") for label in SPECIAL_LABELS] + [("hub", "likes", "x")]
    pd.DataFrame(rows, columns=TRIPLE_COLUMNS).to_parquet("facts.parquet")
    return "facts.parquet"


def test_csv_output_escapes_formulas_and_round_trips(facts_path):
    run_command("predict", facts_path, "--tail", "x", "--relation", "likes", "--out", "links.csv")
    assert read_facts("links.csv") == sorted((label, "likes", "x") for label in SPECIAL_LABELS)
    assert [cell for cell in pd.read_csv("links.csv")["head"] if cell[0] in "=+-@"] == []
    run_command("score", facts_path, "links.csv", "--out", "scores.parquet")
    assert set(pd.read_parquet("scores.parquet")["head"]) == set(SPECIAL_LABELS)


def test_label_with_escape_prefix_round_trips():
    write_frame(pd.DataFrame([("'@bob", "r", "''-1")], columns=TRIPLE_COLUMNS), Path("out.csv"))
    assert read_facts("out.csv") == [("'@bob", "r", "''-1")]


def test_split_with_more_relations_than_entities_round_trips():
    rows = [(head, f"r{index}", tail) for index in range(9) for head in ("# a", "'@b") for tail in "xy"]
    pd.DataFrame(rows, columns=TRIPLE_COLUMNS).to_parquet("facts.parquet")
    run_command("split", "facts.parquet", "bench")
    dataset = read_dataset(Path("bench"))
    assert sorted(dataset.known.get_triple_labels(dataset.build_filter_graph().facts)) == sorted(rows)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_output_follows_symlink_and_keeps_file_mode(name, facts_path):
    target = Path(name)
    link = Path(f"link-{name}")
    command = "predict", facts_path, "--head", "x", "--relation", "likes"
    run_command(*command, "--out", target, "--top", 1)
    previous_content = target.read_bytes()
    target.chmod(0o600)
    link.symlink_to(target)
    run_command(*command, "--out", link)
    assert link.is_symlink()
    assert target.read_bytes() != previous_content
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        ("predict facts.parquet --out links.csv", "links.csv", "head,relation,tail,score,probability,verdict\n"),
        ("report .", "report.md", "# My MRR notes"),
    ],
)
def test_file_edited_by_user_is_not_replaced(command, name, content, facts_path, capsys):
    write_file(content, name)
    assert name in capture_command_error(capsys, *command.split())
    assert Path(name).read_text() == content


def test_split_into_working_directory_keeps_its_inode(world_file):
    inode = Path().stat().st_ino
    run_command("split", world_file, ".")
    assert Path().absolute().stat().st_ino == inode
    assert sorted(os.listdir()) == ["test.txt", "train.txt", "valid.txt"]


@pytest.mark.parametrize("method_call", ["write_text('x')", "mkdir()"])
def test_sigterm_leaves_no_partial_file(method_call):
    code = f"""
import os, pathlib, signal, time
from targi.files import write_atomically
with write_atomically(pathlib.Path("out")) as temporary_path:
    temporary_path.{method_call}
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 128 + signal.SIGTERM
    assert os.listdir() == []


def test_json_is_valid_in_an_ascii_locale():
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = run_subprocess("inspect", write_file("é,r,😀\n"), "--json", env=os.environ | ascii_locale)
    assert list(json.loads(process.stdout)["graphs"]["graph"]["hubs"]) == ["é", "😀"]


def test_jsonl_keeps_tiny_probability():
    write_frame(pd.DataFrame({"probability": [3e-11, None]}), Path("out.jsonl"))
    assert Path("out.jsonl").read_text() == '{"probability": 3e-11}\n{"probability": null}\n'


@pytest.mark.parametrize(("command", "tail"), [("predict --top 1 --queries", "?"), ("score", "x")])
def test_invalid_row_does_not_stop_other_rows(command, tail, facts_path, capsys):
    heads = ["@bob", "@bobby", "-5"]
    rows_path = write_facts("rows.tsv", [(head, "likes", tail) for head in heads])
    name, *options = command.split()
    for output_options in (["--out", "out.parquet"], []):
        with pytest.raises(SystemExit) as exit_info:
            run_command(name, facts_path, *options, rows_path, *output_options)
        assert exit_info.value.code == 3
    frame = pd.read_parquet("out.parquet")
    assert list(frame["head"]) == heads
    assert list(frame["score"].isna()) == [False, True, False]
    assert "'@bob'" in frame["error"][1]
    assert frame["error"][1] in capsys.readouterr().out


def test_every_shard_has_error_column_if_any_query_is_invalid(facts_path):
    predictor = Predictor(facts_path)
    queries = pd.DataFrame([("nobody", "likes", "?"), ("-5", "likes", "?")])
    invalid_shard = predictor.answer(queries, shard=(1, 2))
    valid_shard = predictor.answer(queries, shard=(2, 2))
    pd.testing.assert_series_equal(invalid_shard.dtypes, valid_shard.dtypes)
    assert len(invalid_shard) == 1
    assert valid_shard["error"].isna().all()


@pytest.mark.parametrize("seed", range(6))
def test_split_is_stratified_and_reports_untested_relations(seed, world, capsys):
    facts = world.get_triple_labels(world.facts)
    people = [head for head, relation, _ in facts if relation == "works_at"]
    facts += [(people[index], "mentors", people[index + 9]) for index in range(6)]
    facts.append((people[0], "owns", "boat"))
    run_command("split", write_facts("facts.tsv", facts), "bench", "--seed", seed)
    test_relations = [relation for _, relation, _ in read_facts("bench/test.txt")]
    assert set(test_relations) == {*world.relations, "mentors"}
    assert test_relations.count("works_at") == pytest.approx(len(people) / 10, abs=2)
    assert capsys.readouterr().err.endswith(": owns\n")
