"""Result writers and atomic writes: formats, standard output, and the protection of the user's files."""

import io
import os
import signal
import stat
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from pyoxigraph import BlankNode, RdfFormat, Store
from support import read_facts, run_command, write_facts

from targi import TargiError
from targi.files import write_atomically, write_text
from targi.io.writers import OUTPUT_EXTENSIONS, STANDARD_OUTPUT, check_output_path, write_frame

TRIPLES = [("http://example.org/é", "likes", 'a "b"\tc> .'), ("=1", "likes", "x y")]


@pytest.fixture
def frame():
    return pd.DataFrame(TRIPLES, columns=["head", "relation", "tail"]).assign(score=1.5, probability=[0.25, 3e-11])


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_tsv_round_trips(frame):
    write_frame(frame, Path("out.tsv"))
    assert list(pd.read_csv("out.tsv", sep="\t")["probability"]) == [0.25, 3e-11]
    assert read_facts("out.tsv") == sorted(TRIPLES)


@pytest.mark.parametrize("extension", ["ttl", "nt"])
def test_rdf_describes_predictions_without_asserting_them(extension, frame):
    invalid_row = pd.DataFrame([{"head": "nobody", "relation": "likes", "tail": "?", "error": "unknown entity"}])
    write_frame(pd.concat([frame, invalid_row]), Path(f"out.{extension}"))
    store = Store()
    store.load(path=f"out.{extension}", format=RdfFormat.from_extension(extension))
    solutions = store.query("""
        PREFIX rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#>
        SELECT ?head ?tail ?probability {
            [] a rdf:Statement; rdf:subject ?head; rdf:object ?tail; <urn:targi:column:probability> ?probability
        } ORDER BY ?probability
    """)
    assert [(head.value, tail.value, float(probability.value)) for head, tail, probability in solutions] == [
        ("urn:targi:label:%3D1", "urn:targi:label:x%20y", 3e-11),
        ("http://example.org/é", "urn:targi:label:a%20%22b%22%09c%3E%20.", 0.25),
    ]
    assert {type(quad.subject) for quad in store} == {BlankNode}


@pytest.mark.parametrize("extension", OUTPUT_EXTENSIONS)
def test_earlier_result_is_replaced(extension, frame):
    path = Path(f"out{extension}")
    for row_count in (0, 1, 2):
        check_output_path(path)
        write_frame(frame[:row_count], path)
    assert list(Path().iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "addition"),
    [
        ("out.csv", None),
        ("out.tsv", "a\tr\tb\t1\t1\trejected\n"),
        ("out.jsonl", '{"head": "a", "decision": "rejected"}\n'),
        ("out.ttl", "<urn:a> <urn:r> <urn:b> .\n"),
    ],
)
def test_file_edited_during_run_is_kept_and_results_are_recovered(name, addition, frame):
    path = Path(name)
    write_frame(frame, path)
    check_output_path(path)
    if addition is None:
        frame.assign(decision="rejected").to_csv(path, index=False)
    else:
        path.write_text(path.read_text() + addition)
    edited_content = path.read_bytes()
    with pytest.raises(TargiError) as error_info:
        write_frame(frame.assign(score=77.25), path)
    (recovered_path,) = set(Path().iterdir()) - {path}
    assert path.read_bytes() == edited_content
    assert recovered_path.name in str(error_info.value)
    assert "77.25" in recovered_path.read_text()


@pytest.mark.parametrize("extension", OUTPUT_EXTENSIONS)
def test_result_with_columns_of_input_is_replaced(extension, frame):
    path = Path(f"out{extension}")
    frame["my notes"] = ["first", None]
    write_frame(frame[:1], path)
    check_output_path(path, input_columns=["my notes"])
    write_frame(frame, path)
    assert list(Path().iterdir()) == [path]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_value_entered_in_column_of_input_is_kept(name, frame):
    write_frame(frame.assign(notes=["checked", "checked"]), Path(name))
    expected_content = Path(name).read_bytes()
    with pytest.raises(TargiError, match="'notes'"):
        write_frame(frame.assign(notes=["checked", None]), Path(name))
    assert Path(name).read_bytes() == expected_content


def test_result_with_decision_column_of_input_is_not_replaced(frame):
    write_frame(frame.assign(Decision="accepted"), Path("out.csv"))
    with pytest.raises(TargiError, match="not replaced"):
        check_output_path(Path("out.csv"), input_columns=["Decision"])


def test_results_go_to_temporary_directory_if_output_directory_is_unusable(frame, monkeypatch):
    Path("temporary").mkdir()
    Path("results").touch()
    monkeypatch.setattr(tempfile, "tempdir", "temporary")
    with pytest.raises(TargiError, match="temporary"):
        write_frame(frame, Path("results/out.csv"))
    (recovered_path,) = Path("temporary").iterdir()
    assert read_facts(recovered_path) == sorted(TRIPLES)
    assert get_mode(recovered_path) == 0o600


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("data/*.csv", "data/links.csv"),
        ("data/**/*.csv", "data/new/links.csv"),
        ("*/*.csv", "data/../data/links.csv"),
        ("data/*.csv", "link/links.csv"),
        ("link/*.csv", "data/links.csv"),
        ("data/*.parquet", "data/table.parquet/links.parquet"),
        ("data", "data/links.csv"),
    ],
)
def test_output_within_input_is_rejected(source, output):
    Path("data").mkdir()
    Path("link").symlink_to("data")
    with pytest.raises(TargiError, match="within the input"):
        check_output_path(Path(output), source)


@pytest.mark.parametrize("output", ["links.csv", "data/links.tsv", "data/results/links.csv"])
def test_output_outside_glob_is_written(output, frame):
    check_output_path(Path(output), "data/*.csv", None)
    write_frame(frame, Path(output))
    assert read_facts(output) == sorted(TRIPLES)


def test_standard_output_is_csv_without_byte_order_mark(frame, capsys):
    write_frame(frame, STANDARD_OUTPUT)
    assert capsys.readouterr().out.startswith("head,relation,tail,score,probability\nhttp://example.org/é,")
    assert os.listdir() == []


def test_command_writes_only_results_to_standard_output(capsys):
    facts_path = write_facts("facts.tsv", ["a r b", "b r c", "c r d"])
    run_command("predict", facts_path, "--head", "a", "--relation", "r", "--out", "-")
    assert set(pd.read_csv(io.StringIO(capsys.readouterr().out))["tail"]) == {"c", "d"}


def test_closed_pipe_ends_command_without_error(monkeypatch, capsys):
    facts_path = write_facts("facts.tsv", ["a r b", "b r c", "c r d"])
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        run_command("predict", facts_path, "--head", "a", "--relation", "r", "--out", "-")
    assert "error" not in capsys.readouterr().err


def test_atomic_write_syncs_file_and_then_directory(monkeypatch):
    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.append(os.fstat(descriptor).st_ino))
    write_text(Path("out.txt"), "text")
    assert synced_inodes == [Path("out.txt").stat().st_ino, Path().stat().st_ino]


def test_signal_between_renames_does_not_leave_directory_half_replaced(monkeypatch):
    original_replace = Path.replace

    def replace_and_interrupt(source, target):
        original_replace(source, target)
        signal.raise_signal(signal.SIGINT)

    def write_directory(content):
        with write_atomically(Path("directory")) as temporary_directory:
            temporary_directory.mkdir()
            for name in "ab":
                (temporary_directory / name).write_text(content)

    write_directory("old")
    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_directory("new")
    assert [path.read_text() for path in Path("directory").iterdir()] == ["new", "new"]
