"""Benchmark layouts, and the sources that a dataset is read from."""

import io
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import CLOSED_ADDRESS, capture_command_error, compose_overrides, run_command, write_facts, write_file

from targi.data.dataset import is_benchmark_directory, load_path, read_dataset
from targi.data.sources import make_source_absolute, reject_passwords
from targi.errors import TargiError
from targi.experiments.naming import build_job_directory_name, compute_digest, compute_setup_digest
from targi.experiments.run_directory import archive_if_code_changed, save_run_config
from targi.io.options import ReadOptions
from targi.training import LinkPredictionDataModule

KNOWN_FACTS = ["a r b", "b r c", "c r d", "d r a"]
URL_WITH_PASSWORD = f"postgresql://ada:hunter2@{CLOSED_ADDRESS}/firms"


@pytest.mark.parametrize(
    ("train", "known", "valid", "test"),
    [
        ("train.tsv", "train.tsv", "dev.tsv", "test.tsv"),
        ("Train.txt", "Train.txt", "Validation.txt", "Test.txt"),
        ("train.txt", "inference_graph.txt", "inference_valid.txt", "inference_test.txt"),
        ("transductive_train.txt", "inference_graph.txt", "inf_valid.txt", "inf_test.txt"),
    ],
)
def test_every_file_of_a_layout_is_read(train, known, valid, test):
    for name, facts in {train: ["x r y", "y r z"], known: KNOWN_FACTS, valid: ["a r c"], test: ["b r d"]}.items():
        write_facts(f"benchmark/{name}", facts)
    dataset = read_dataset("benchmark")
    assert len(dataset.train[0].facts) == (len(KNOWN_FACTS) if train == known else 2)
    assert dataset.known.get_triple_labels(dataset.valid) == [("a", "r", "c")]
    assert dataset.known.get_triple_labels(dataset.test) == [("b", "r", "d")]
    assert dataset.notes == []


def test_unread_data_files_are_named():
    write_facts("benchmark/train.txt", KNOWN_FACTS)
    for name in ("valid.txt", "dev.txt", "test.dat", "negatives.csv.gz", "README.txt", "convert.py", ".hidden.csv"):
        write_facts(f"benchmark/{name}", ["a r c"])
    nodes = write_file("id,name\na,Ada\nb,Bo\nc,Cy\nd,Di\n", "benchmark/names.csv")
    (note,) = read_dataset("benchmark", nodes=nodes).notes
    assert re.findall(r"\w+\.[\w.]+", note) == ["dev.txt", "negatives.csv.gz", "test.dat"]


def test_directory_is_a_benchmark_only_with_benchmark_files_and_no_mapping():
    write_file("id,name\n1,Ada\n", "tables/person.csv")
    assert not is_benchmark_directory("tables")
    write_file("id,name\n1,Express\n", "tables/train.csv")
    assert is_benchmark_directory("tables")
    assert not is_benchmark_directory("tables", ReadOptions(mapping="mapping.yaml"))


def test_inspect_and_split_read_standard_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"head,relation,tail\na,r,b\n")))
    run_command("inspect", "-", "--json")
    assert json.loads(capsys.readouterr().out)["first_facts"] == [["a", "r", "b"]]
    run_command("split", "-", "benchmark", "--valid", "0", "--test", "0")
    assert Path("benchmark/train.txt").read_text() == "a\tr\tb\n"


def test_database_url_is_a_dataset_and_inspect_prints_its_mapping(capsys):
    with closing(sqlite3.connect("staff.sqlite")) as connection:
        connection.executescript(
            "CREATE TABLE Person (id INTEGER PRIMARY KEY, manager_id INTEGER REFERENCES Person);"
            "INSERT INTO Person VALUES (1, 2), (2, 3), (3, 1);"
        )
    dataset = load_path("sqlite:///staff.sqlite", None, 0.1)
    assert dataset.name == "staff.sqlite"
    assert list(dataset.known.entities) == ["Person:1", "Person:2", "Person:3"]
    assert len(dataset.valid) == 1
    run_command("inspect", "sqlite:///staff.sqlite")
    assert "tables:\n  Person:\n" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["-", "postgresql:///firms?host=/nonexistent"])
def test_source_that_is_not_a_path_is_stored_unchanged(source):
    assert make_source_absolute(source) == source
    assert LinkPredictionDataModule(source).hparams["dataset"]["path"] == source


def test_sweep_over_urls_without_passwords_is_accepted():
    argument = "dataset.path=postgresql://ada@127.0.0.1:1/a,postgresql://ada@127.0.0.1:1/b"
    reject_passwords([argument])
    with pytest.raises(TargiError, match="PGPASSWORD"):
        reject_passwords([f"{argument}?password=hunter2"])


@pytest.mark.parametrize(
    "arguments",
    [
        [f"dataset.path={URL_WITH_PASSWORD}"],
        ["-m", f"dataset.path=facts.csv,'{URL_WITH_PASSWORD}'"],
        ["dataset.path=${oc.env:DATABASE_URL}"],
        ["-m", "--config-dir", "configs", "experiment=firms"],
    ],
)
def test_training_rejects_a_password_before_writing_it(arguments, monkeypatch, capsys):
    monkeypatch.setenv("DATABASE_URL", URL_WITH_PASSWORD)
    write_file(f"# @package _global_\ndataset:\n  path: {URL_WITH_PASSWORD}\n", "configs/experiment/firms.yaml")
    message = capture_command_error(capsys, "train", *arguments, "dataset=folder")
    assert "PGPASSWORD" in message
    assert "hunter2" not in message
    assert not [path for path in Path("outputs").rglob("*") if path.is_file()]


def test_datamodule_rejects_a_password():
    with pytest.raises(TargiError, match="PGPASSWORD"):
        LinkPredictionDataModule(URL_WITH_PASSWORD)


def test_unset_read_options_do_not_change_the_setup_digest():
    config = compose_overrides("dataset=folder", "dataset.path=facts.csv")
    released_keys = "_target_", "path", "nodes", "columns", "encoding", "separator", "skip_incomplete", "valid_share"
    settings = {"dataset": {key: config["dataset"][key] for key in released_keys}, "callbacks": {}, "optimizer": {}}
    assert compute_setup_digest(settings | {"dataset": config["dataset"]}) == compute_digest(settings)
    filtered_dataset = config["dataset"] | {"where": "weight > 1"}
    assert compute_setup_digest(settings | {"dataset": filtered_dataset}) != compute_digest(settings)


def test_sweep_recognizes_a_job_that_was_stored_without_an_attributes_hash():
    metadata = {"labels": {"dataset": "a.csv"}, "variant": "targi", "setup": "1", "data": "2", "code": {"targi": "3"}}
    stored_directory = Path("sweep", build_job_directory_name("a.csv", metadata, 0))
    save_run_config(stored_directory, {"seed": 0, "about": metadata}, exist_ok=False)
    metadata |= {"attributes": "4", "code": {"targi": "5"}}
    directory = Path("sweep", build_job_directory_name("a.csv", metadata, 0))
    archive_if_code_changed(directory, {"seed": 0, "about": metadata})
    assert directory != stored_directory
    assert Path("sweep/superseded", f"{stored_directory.name}_1").is_dir()
