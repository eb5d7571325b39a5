"""Files that users stored with earlier releases still open. They are in `released`, beside $TARGI_DATA."""

import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from safetensors.numpy import load_file
from serving import ApiClient
from support import TARGI_EXECUTABLE, read_results, run_command

from targi import load_graph, load_model
from targi.serialization.migrations import get_original_weight_key
from targi.training import LinkPredictionModule
from targi.training.checkpoints import AtomicCheckpointIO

RUNS = {
    "0.1.0": ["evidence_run", "targi_run"],
    "6570d29": ["complex_run", "nbfnet_run", "rotate_run", "ultra_run"],
}


def copy_release(release):
    """Copy one release's read-only files into the working directory, as writable files."""
    source = Path(os.environ.get("TARGI_DATA", "no-data")).parent / "released" / release
    if not source.is_dir():
        report_missing = pytest.fail if os.environ.get("CI") else pytest.skip
        report_missing(f"needs released/{release} beside $TARGI_DATA")
    shutil.copytree(source, release, copy_function=shutil.copyfile)
    for directory in [Path(release), *Path(release).rglob("*/")]:
        directory.chmod(0o755)
    return Path(release).absolute()


def assert_predictions_match(expected_file, arguments):
    """Compare the score at each rank and of each triple. Rounding decides the order of entities whose scores tie."""
    run_command("predict", *arguments.split(), "--top", 10, "--out", "out.csv")
    actual = pd.read_csv("out.csv")
    expected = pd.read_csv(expected_file)
    for key_columns in (["query", "rank"], ["query", "head", "relation", "tail"]):
        matched = expected[key_columns].merge(actual, on=key_columns, how="left")
        assert matched["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-3)


@pytest.mark.parametrize(("release", "run"), [(release, run) for release, runs in RUNS.items() for run in runs])
def test_run_directory_reproduces_its_predictions(release, run, monkeypatch):
    monkeypatch.chdir(copy_release(release))
    assert_predictions_match(f"{run}.answers.csv", f"facts.csv --queries queries.csv --model {run}")


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        ("fitted_text", "facts.csv --nodes nodes.csv --queries queries_new_entity.csv"),
        ("fitted_embeddings", "dense.csv --queries dense_queries.csv"),
    ],
)
def test_fitted_model_reproduces_its_predictions(model, arguments, monkeypatch):
    monkeypatch.chdir(copy_release("6570d29"))
    assert_predictions_match(f"{model}.answers.csv", f"{arguments} --model {model}")


@pytest.mark.parametrize("model", ["evidence_model", "fitted_text", "fitted_embeddings"])
def test_weight_key_migration_is_reversible(model):
    """The fingerprints in stored mined graphs are computed from the original keys."""
    directory = copy_release("6570d29") / model
    original_keys = set(load_file(directory / "weights.safetensors"))
    assert set(map(get_original_weight_key, load_model(directory).state_dict())) == original_keys


@pytest.mark.parametrize("mined_option", ["", "--mined 0.1.0/facts.mined", "--mined 6570d29/facts.mined"])
def test_evidence_model_and_mined_graphs_reproduce_the_shipped_scores(mined_option):
    copy_release("0.1.0")
    copy_release("6570d29")
    release = "6570d29" if "6570d29" in mined_option else "0.1.0"
    arguments = f"{release}/facts.csv --queries 0.1.0/queries.csv --model 6570d29/evidence_model {mined_option}"
    assert_predictions_match("0.1.0/pretrained.answers.csv", arguments)


@pytest.mark.parametrize("release", RUNS)
def test_mined_graph_is_accepted_with_the_default_model(release, monkeypatch):
    monkeypatch.chdir(copy_release(release))
    run_command("predict", "facts.csv", "--queries", "queries.csv", "--top", 5, "--out", "expected.csv")
    assert_predictions_match("expected.csv", "facts.csv --queries queries.csv --mined facts.mined")


@pytest.mark.parametrize("release", RUNS)
def test_runs_appear_in_a_report(release):
    directory = copy_release(release)
    run_command("report", directory)
    run_results = [read_results(directory / run) for run in RUNS[release]]
    expected_mrr = sorted((result["test"] or result["valid"])["mrr"] for result in run_results)
    assert sorted(pd.read_csv(directory / "report.csv")["mrr"]) == pytest.approx(expected_mrr)


@pytest.mark.parametrize(("release", "epoch_count", "expected_mrr"), [("0.1.0", 30, 0.355), ("6570d29", 12, 0.341)])
def test_stopped_run_resumes_with_its_history(release, epoch_count, expected_mrr):
    directory = copy_release(release) / "stopped_run"
    stored_history = pd.read_csv(directory / "metrics.csv").head(2)
    run_command("train", f"resume={directory}")
    history = pd.read_csv(directory / "metrics.csv")
    assert history["epoch"].tolist() == list(range(1, epoch_count + 1))
    pd.testing.assert_frame_equal(history.head(2)[stored_history.columns], stored_history)
    assert read_results(directory)["test"]["mrr"] == pytest.approx(expected_mrr, abs=0.02)


def test_decisions_file_is_read_by_predict(monkeypatch):
    monkeypatch.chdir(copy_release("6570d29"))
    query = ["facts.csv", "--head", "Ada Baren", "--relation", "citizen_of"]
    decided_tails = {"Dorenland", "Renrenland"}
    run_command("predict", *query, "--out", "before.csv")
    run_command("predict", *query, "--out", "after.csv", "--reviewed", "facts.reviewed.csv")
    assert decided_tails <= set(pd.read_csv("before.csv")["tail"])
    assert decided_tails.isdisjoint(pd.read_csv("after.csv")["tail"])


def test_decisions_file_is_read_by_serve():
    directory = copy_release("6570d29")
    command = [TARGI_EXECUTABLE, "serve", "facts.csv", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, _, token = server.stdout.readline().strip().partition("/?token=")
            client = ApiClient(address, token)
            client.get("/api/predict", params={"head": "Ada Baren", "relation": "citizen_of"})  # waits until ready
            Path("corrected.csv").write_bytes(client.get("/corrected.csv").content)
            conflict = client.post_decision(("Ada Baren", "citizen_of", "Renrenland"), "accepted", was="undecided")
        finally:
            server.kill()
    original = load_graph(directory / "facts.csv")
    corrected = load_graph("corrected.csv")
    original_facts = set(original.get_triple_labels(original.facts))
    corrected_facts = set(corrected.get_triple_labels(corrected.facts))
    assert corrected_facts - original_facts == {("Ada Baren", "citizen_of", "Dorenland")}
    assert original_facts - corrected_facts == {("Ada Baren", "works_at", "Baren Ltd")}
    assert conflict.status_code == 409


def test_report_does_not_name_a_stored_run_after_its_unused_sampler():
    directory = copy_release("6570d29")
    run_command("report", directory / "ultra_run")
    (variant,) = pd.read_csv(directory / "ultra_run/report.csv")["variant"]
    assert variant.startswith("ultra softmax")


def test_sweep_recognizes_a_stored_job_and_supersedes_it():
    stored_run = copy_release("6570d29") / "stopped_run"
    overrides = yaml.safe_load((stored_run / "config.yaml").read_text())["about"]["variant"].split()[3:]
    shutil.copytree(stored_run, "sweep/synthetic_seed0_00000000")
    run_command("train", "-m", "sampler=cache", "dataset.people=150", "threads=1", *overrides, "hydra.sweep.dir=sweep")
    assert [path.name for path in Path("sweep/superseded").iterdir()] == ["synthetic_seed0_00000000_1"]
    assert len(list(Path("sweep").glob("*/config.yaml"))) == 1


def test_sampler_state_stored_on_a_gpu_loads_on_the_cpu():
    path = copy_release("6570d29") / "stopped_run/checkpoints/last.ckpt"
    checkpoint = torch.load(path, weights_only=True)
    ((graph_key, (_, (expected_cache, _))),) = checkpoint["samplers"][0]["caches"][1]
    checkpoint["samplers"][0]["caches"] = "dict", [(graph_key, ("tensor", (expected_cache, "cuda:0")))]
    torch.save(checkpoint, path)
    module = LinkPredictionModule(sampler="cache")
    module.on_load_checkpoint(AtomicCheckpointIO().load_checkpoint(path))
    (cache,) = module.sampler.caches.values()
    assert torch.equal(cache, expected_cache)
