"""A fit obeys decisions, never loses a model, and saves files whose damage is detected."""

import json
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import build_graph, capture_command_error, run_command, write_facts

from targi import TargiError, fit, load_model
from targi.data.splits.holdout import HoldoutSplit
from targi.ensemble.sources.model_scores import ModelSource
from targi.fitting import pipeline, source_training
from targi.fitting.destination import reserve_destination
from targi.fitting.inputs import read_fit_dataset
from targi.io.options import ReadOptions
from targi.models import evidence_inference
from targi.models.directory import PRETRAINED_DIRECTORY
from targi.models.embeddings import ComplEx
from targi.serialization.models import save_model
from targi.training import LinkPredictionModule

FACTS = [(f"e{index}", "next", f"e{(index + step) % 60}") for index in range(60) for step in (1, 2, 3, 4)]
MODEL_FILENAMES = ["config.json", "labels.json", "weights.safetensors"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def replace_source_selection(monkeypatch, action=lambda: None):
    monkeypatch.setattr(pipeline.FitPipeline, "select_sources", lambda *_: action())


def count_fitted_facts(directory):
    return len(load_model(directory).fitted_facts.array)


@pytest.fixture(scope="module")
def finished_fit(tmp_path_factory):
    """A fit of all but one of `FACTS`."""
    directory = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as monkeypatch:
        replace_source_selection(monkeypatch)
        fit(pd.DataFrame(FACTS[1:], columns=["head", "relation", "tail"]), directory)
    return directory


@pytest.fixture
def model_directory(finished_fit):
    write_facts("facts.tsv", FACTS)
    return shutil.copytree(finished_fit, Path("model"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_finished_fit_and_saves_partial_one_apart(signal_number, model_directory, monkeypatch, capsys):
    expected_files = read_files(model_directory)
    replace_source_selection(monkeypatch, lambda: signal.raise_signal(signal_number))
    with pytest.raises(SystemExit) as exit_info:
        run_command("fit", "facts.tsv", model_directory)
    (partial_directory,) = Path().glob("model-partial-*")
    assert exit_info.value.code == 128 + signal_number
    assert read_files(model_directory) == expected_files
    assert count_fitted_facts(partial_directory) == len(FACTS)
    assert get_mode(partial_directory) == 0o700
    assert partial_directory.name in capsys.readouterr().err


@pytest.mark.parametrize(
    ("signal_number", "expected"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_signal_during_training_keeps_its_identity(signal_number, expected, monkeypatch):
    monkeypatch.setattr(LinkPredictionModule, "on_train_batch_start", lambda *_: signal.raise_signal(signal_number))
    graph = build_graph(*map(" ".join, FACTS))
    recipe = {"overrides": ["model=complex", "negatives=4"], "choices": ["model.dim=4"], "passes": 1}
    with reserve_destination(Path("model")), pytest.raises(expected) as error_info:
        source_training.train_source(HoldoutSplit(graph, graph.facts[:5]), recipe, 60, "cpu")
    assert error_info.value.args in [(), (128 + signal.SIGTERM,)]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_refit_keeps_modes_and_other_files(model_directory, monkeypatch):
    model_directory.chmod(0o700)
    (model_directory / "labels.json").chmod(0o600)
    (model_directory / "notes.txt").write_text("mine")
    inode = model_directory.stat().st_ino
    replace_source_selection(monkeypatch, (model_directory / ".DS_Store").touch)
    fit("facts.tsv", model_directory)
    assert count_fitted_facts(model_directory) == len(FACTS)
    assert sorted(os.listdir(model_directory)) == sorted([".DS_Store", "notes.txt", *MODEL_FILENAMES])
    assert get_mode(model_directory) == 0o700
    assert get_mode(model_directory / "labels.json") == 0o600
    assert model_directory.stat().st_ino == inode


def test_refit_does_not_write_to_parent_directory(model_directory, monkeypatch):
    """Permissions do not restrict root, so this checks the parent's modification time instead."""
    parent = Path("parent")
    parent.mkdir()
    model_directory.rename(parent / "model")
    os.utime(parent, (0, 0))
    replace_source_selection(monkeypatch)
    fit("facts.tsv", parent / "model")
    assert count_fitted_facts(parent / "model") == len(FACTS)
    assert parent.stat().st_mtime == 0


def test_second_fit_into_same_directory_is_rejected_at_start(capsys):
    with reserve_destination(Path("model")):
        assert "another fit" in capture_command_error(capsys, "fit", "unread.tsv", "model")
        assert "another fit" in capture_command_error(capsys, "fit", "unread.tsv", "model")
    assert os.listdir() == []


def test_killed_fit_does_not_block_directory():
    code = """
import os, pathlib
from targi.fitting.destination import reserve_destination
with reserve_destination(pathlib.Path("model")):
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    with reserve_destination(Path("model")) as destination:
        destination.save_finished_model(lambda directory: (directory / "config.json").touch())
    assert os.listdir("model") == ["config.json"]


def test_finished_fit_is_saved_apart_if_model_files_changed(model_directory, monkeypatch):
    config_path = model_directory / "config.json"
    replace_source_selection(monkeypatch, lambda: config_path.write_text("mine"))
    with pytest.raises(TargiError, match="model-recovered-"):
        fit("facts.tsv", model_directory)
    (recovered_directory,) = Path().glob("model-recovered-*")
    assert config_path.read_text() == "mine"
    assert count_fitted_facts(recovered_directory) == len(FACTS)


def zero_second_half(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


@pytest.mark.parametrize(
    ("filename", "damage"),
    [
        ("weights.safetensors", zero_second_half),
        ("labels.json", lambda content: json.dumps(json.loads(content) | {"entities": ["b", "a"]}).encode()),
        ("config.json", lambda content: content.replace(b'"n3": 0.25', b'"n3": 0.75')),
        ("config.json", lambda content: content.replace(b'"checksums"', b'"checksum"')),
        ("config.json", lambda content: content.replace(b'"format_version": 2', b'"format_version": 1')),
    ],
)
def test_damaged_model_file_is_rejected(filename, damage):
    options = {"dim": 512, "n3": 0.25, "relation_prediction": 0.0}
    model = ComplEx(**options)
    model.fit_labels([build_graph("a r b")])
    save_model(model, options, Path("saved"))
    path = Path("saved", filename)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TargiError, match=filename):
        load_model("saved")


def test_changed_line_endings_are_not_damage(model_directory):
    for path in model_directory.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert count_fitted_facts(model_directory) == len(FACTS) - 1


def test_damaged_pretrained_weights_are_rejected(monkeypatch):
    weights_path = shutil.copytree(PRETRAINED_DIRECTORY, Path("pretrained")) / "weights.safetensors"
    weights_path.write_bytes(zero_second_half(weights_path.read_bytes()))
    monkeypatch.setattr(evidence_inference, "PRETRAINED_DIRECTORY", weights_path.parent)
    with pytest.raises(TargiError, match="checksum"):
        evidence_inference.PretrainedModel()


@pytest.mark.parametrize(("group_shift", "expected"), [(0, True), (1, False)])
def test_embeddings_recognize_new_facts_of_same_entities(group_shift, expected):
    """Entities of one group have one vector. The model was trained on none of the facts."""
    labels = [f"e{index:03}" for index in range(200)]
    groups = np.arange(200) % 10
    model = ComplEx(dim=10, n3=0.0, relation_prediction=0.0)
    model.fit_labels([build_graph(*(f"{label} r {label}" for label in labels))])
    with torch.no_grad():
        model.entities.weight.copy_(torch.eye(model.entities.embedding_dim)[groups])
        model.relations.weight.fill_(1)
    graph = build_graph(*(f"{labels[index]} r {labels[index - 10 - 5 * group_shift]}" for index in range(200)))
    assert ModelSource(model, {}).recognizes_entities(graph) is expected


def test_fit_from_database_with_reading_options_obeys_decisions(monkeypatch):
    with closing(sqlite3.connect("facts.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE facts (a, b, c)")
        connection.executemany("INSERT INTO facts VALUES (?, ?, ?)", FACTS)
    Path("reviewed.csv").write_text("head,relation,tail,decision\ne0,next,e1,rejected\ne0,next,e9,accepted\n")
    replace_source_selection(monkeypatch)
    query = "SELECT a AS head, b AS relation, c AS tail FROM facts"
    run_command("fit", "sqlite:///facts.sqlite", "model", "--query", query, "--reviewed", "reviewed.csv")
    graph = build_graph("e0 next e1", "e0 next e2", "e0 next e9")
    assert load_model("model").is_used_for_fitting(graph, graph.facts).tolist() == [False, True, True]
    assert not any(b"facts.sqlite" in content for content in read_files("model").values())


def test_decided_facts_are_not_validation_targets():
    write_facts("benchmark/train.txt", ["a r b", "b r c", "c r d", "d r e"])
    write_facts("benchmark/valid.txt", ["a r c", "b r d", "c r e", "a r d", "e r new"])
    decisions = {("a", "r", "b"): "rejected", ("b", "r", "d"): "rejected", ("c", "r", "e"): "accepted"}
    decisions[("a", "r", "d")] = "rejected"
    dataset = read_fit_dataset("benchmark", ReadOptions(), None, decisions).with_isolated_entities()
    graph = dataset.known
    assert {" ".join(fact) for fact in graph.get_triple_labels(graph.facts)} == {"b r c", "c r d", "d r e", "c r e"}
    assert graph.get_triple_labels(dataset.valid) == [("a", "r", "c"), ("e", "r", "new")]
