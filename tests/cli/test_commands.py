"""Input validation, escaping and imports of all commands, and the outputs of those for benchmarks and shards."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import capture_command_error, get_benchmark_directory, run_command, run_subprocess, write_facts

from targi.data.dataset import read_dataset

SPECIAL_LABELS = ["=SUM(A1)", "<b>", "[red]", "007", "7", "NA", "東京", '5" disk', "\x1b[31m", "@x", "a,b"]
PREDICT_ALL_TAILS = ["--head", "start", "--relation", "[/r]", "--top", "99", "--explain"]


@pytest.fixture
def special_labels_file():
    return write_facts("facts.tsv", [("start", "other", "hub"), *((label, "[/r]", "hub") for label in SPECIAL_LABELS)])


def read_directory(directory):
    """Return each file's content. `cache` is skipped, as Matplotlib writes to it when it is first imported."""
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.name != "cache"}


def list_all_triples(dataset):
    return dataset.known.get_triple_labels(dataset.build_filter_graph().facts)


def test_terminal_output_escapes_labels(special_labels_file, capsys):
    run_command("predict", special_labels_file, *PREDICT_ALL_TAILS)
    run_command("inspect", special_labels_file)
    stdout = capsys.readouterr().out
    assert "\x1b" not in stdout
    assert [label for label in SPECIAL_LABELS if label.replace("\x1b", r"\x1b") not in stdout] == []


def test_output_files_preserve_labels(special_labels_file):
    for filename in ("out.csv", "out.parquet", "out.jsonl"):
        run_command("predict", special_labels_file, *PREDICT_ALL_TAILS, "--out", filename)
    frame = pd.read_parquet("out.parquet")
    assert list(frame) == ["query", "rank", "head", "relation", "tail", "score", "probability", "why", "reason"]
    assert set(frame["tail"]) == {"hub", *SPECIAL_LABELS}
    assert [json.loads(line)["tail"] for line in Path("out.jsonl").read_text().splitlines()] == list(frame["tail"])
    csv_rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["tail"] for row in csv_rows] == [f"'{tail}" if tail[0] in "=@" else tail for tail in frame["tail"]]
    assert not any(row["why"].startswith(("=", "@")) for row in csv_rows)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("predict missing.csv", "missing.csv"),
        ("predict facts.csv --out facts.csv", "input"),
        ("mine facts.csv facts.csv", "mined graph"),
        ("mine facts.csv existing.csv", "mined graph"),
        ("predict facts.csv --out existing.csv", "existing.csv"),
        ("predict facts.csv --out x.doc", "--out"),
        ("predict facts.csv --top 0", "top must"),
        ("predict facts.csv --head a --search 0", "search must"),
        ("predict facts.csv --search -5", "search must"),
        ("predict facts.csv --model .", "model"),
        ("predict facts.csv --head zz --out new.csv", "'zz'"),
        ("predict facts.csv --device abacus", "--device abacus"),
        ("evaluate facts.csv", "targets"),
        ("evaluate .", "msg.txt"),
        ("split facts.csv out --test 0.5", "0.333"),
        ("split facts.csv out --kind transductive --new-relations 0.5", "--new-relations"),
        ("split facts.csv . --valid 0", "error: . "),
        ("report .", "finished run"),
    ],
)
def test_invalid_input_prints_one_error_line_and_changes_no_file(arguments, expected_text, capsys):
    write_facts("facts.csv", ["a r b", "b r c", "c r a"])
    write_facts("existing.csv", ["x y z"])
    original_files = read_directory(".")
    assert expected_text in capture_command_error(capsys, *arguments.split())
    assert read_directory(".") == original_files


@pytest.mark.parametrize(
    ("options", "expected_fraction"),
    [("--kind new-entities", 0), ("--new-relations 0.5", 0.5), ("--kind new-relations --new-relations 1", 1)],
)
def test_inductive_split_has_disjoint_entities_and_requested_new_relation_fraction(
    options, expected_fraction, world_file, world
):
    run_command("split", world_file, "benchmark", *options.split())
    dataset = read_dataset(Path("benchmark"))
    assert dataset.notes == []
    assert dataset.leaks == []
    assert set(dataset.train[0].entities).isdisjoint(dataset.known.entities)
    assert 1 - dataset.find_seen_relations().mean() == pytest.approx(expected_fraction, abs=0.08)
    assert set(list_all_triples(dataset)) < set(world.get_triple_labels(world.facts))


def test_transductive_split_preserves_all_facts_and_labels(world):
    facts = world.get_triple_labels(world.facts) + [(label, "r", "hub") for label in [*SPECIAL_LABELS, '"quoted" name']]
    run_command("split", write_facts("facts.tsv", facts), "benchmark")
    dataset = read_dataset(Path("benchmark"))
    assert sorted(list_all_triples(dataset)) == sorted(facts)
    assert len(dataset.valid) == round(len(facts) / 10)
    assert len(dataset.test) == round(len(facts) / 10)
    assert dataset.leaks == []


def test_split_depends_on_its_seed_and_not_on_the_hash_seed(world_file):
    def split_in_subprocess(directory, seed, hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        run_subprocess("split", world_file, directory, "--seed", seed, "--new-relations", 0.5, env=environment)
        return read_directory(directory)

    reference_files = split_in_subprocess("reference", seed=1, hash_seed=1)
    assert split_in_subprocess("same_seed", seed=1, hash_seed=2) == reference_files
    assert split_in_subprocess("other_seed", seed=2, hash_seed=1) != reference_files


def test_inspect_reports_exact_statistics(capsys):
    couples = [("a", "b"), ("c", "d"), ("e", "a"), ("f", "g"), ("h", "i")]  # five, the minimum support of an inverse
    facts = [fact for x, y in couples for fact in (f"{x} wed {y}", f"{y} wed {x}", f"{x} has {y}1", f"{y}1 of {x}")]
    write_facts("benchmark/train.txt", [*facts, facts[0]])
    write_facts("benchmark/test.txt", ["a wed b", "b1 has a", "a wed c"])
    write_facts("benchmark/valid.txt", ["a wed c"])
    run_command("inspect", "benchmark", "--json")
    report = json.loads(capsys.readouterr().out)
    summary = report["graphs"]["graph"]
    assert [summary[key] for key in ("facts", "entities", "relations", "components")] == [20, 14, 3, 4]
    assert next(iter(summary["hubs"].items())) == ("a", 6)
    (duplicate_note,) = report["notes"]
    assert duplicate_note.startswith("train.txt")
    assert re.findall(r"\d+", duplicate_note) == ["1"]
    overlaps = [(row["kind"], row["relation"], row["other"]) for row in summary["overlaps"]]
    assert overlaps == [("inverse", "has", "of"), ("inverse", "of", "has"), ("symmetric", "wed", "wed")]
    assert list(report["targets"]["test"].values()) == [3, 0, 1, 2, 2, 1]
    assert len(report["leaks"]) == 1


def test_inspect_counts_reversed_targets_in_nell(capsys):
    run_command("inspect", get_benchmark_directory("NELL-995-v1"), "--json")
    assert json.loads(capsys.readouterr().out)["targets"]["test"]["whose reverse is a known fact"] == 68


def test_evaluate_json_has_the_keys_of_results_json(world_file, capsys):
    run_command("split", world_file, "benchmark")
    capsys.readouterr()
    run_command("evaluate", "benchmark", "--json")
    results = json.loads(capsys.readouterr().out)
    assert {"steps", "train_seconds", "data_hashes", "versions"} <= results.keys()
    for split in ("valid", "test", "valid_and_test"):
        assert {"mr", "mrr", "hits_at_1", "hits_at_3", "hits_at_10"} <= results[split].keys()
    assert results["test"]["mrr"] > 0.5


def test_shards_answer_every_query(world_file, world):
    queries = [(head, relation, "?") for head, relation, _ in world.get_triple_labels(world.facts[:5])]
    write_facts("queries.tsv", queries)
    overrides = [f"facts={world_file}", "queries=queries.tsv", "out=answers", "shards=2", "top=1"]
    run_subprocess("shards", *overrides, "hydra/launcher=joblib")
    assert list(pd.read_parquet("answers")["query"]) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], {"numpy", "torch", "hydra"}),
        (["predict", "facts.tsv", "--head", "hub"], {"pytorch_lightning", "wandb", "hydra"}),
    ],
)
@pytest.mark.usefixtures("special_labels_file")
def test_command_does_not_import_unused_libraries(arguments, forbidden_modules):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    code += f"from targi.cli.main import main; main({arguments})"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    imported_modules = set(process.stdout.splitlines()[-1].split())
    assert "targi.cli.main" in imported_modules
    assert forbidden_modules & imported_modules == set()


@pytest.mark.parametrize(
    ("command", "patched_name"),
    [
        ("train", "targi.experiments.job.TrainingRun"),
        ("predict facts.tsv", "targi.prediction.predictor.Predictor.__init__"),
    ],
)
def test_out_of_memory_prints_one_error_line(command, patched_name, capsys, monkeypatch):
    def allocate_too_much(*_, **__):
        torch.empty(2**50)

    write_facts("facts.tsv", ["a r b"])
    monkeypatch.setattr(patched_name, allocate_too_much)
    assert "memory" in capture_command_error(capsys, *command.split())
