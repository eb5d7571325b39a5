"""What a study of samplers relies on: sampler state, job identity, initial weights, and signal handling."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import (
    TARGI_EXECUTABLE,
    TINY_RUN_OVERRIDES,
    compose_overrides,
    get_benchmark_directory,
    read_results,
    read_weights,
    run_command,
    run_training,
    write_facts,
    write_file,
)

from targi import evaluate
from targi.training import LinkPredictionDataModule

STATEFUL_SAMPLER_SOURCE = """
import numpy as np, torch
from helper import SHIFT
from targi.sampling.uniform import UniformSampler

class Counting(UniformSampler):
    def __init__(self):
        self.calls, self.seen, self.rng = 0, np.zeros(3), np.random.default_rng(0)

    def draw(self, tables, heads, relations):
        self.calls += 1
        self.seen += self.rng.integers(9, size=3)
        return (super().draw(tables, heads, relations) + self.calls + int(self.seen[0]) + SHIFT) % tables
"""
CUSTOM_SAMPLER_OVERRIDES = "sampler=uniform", "sampler._target_=counting.Counting"


@pytest.fixture
def custom_sampler(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("counting", "helper"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    write_file(STATEFUL_SAMPLER_SOURCE, "counting.py")
    write_file("SHIFT = 1", "helper.py")


def test_stateful_sampler_resumes_to_the_same_weights(custom_sampler):
    expected_weights = read_weights(run_training("run", *CUSTOM_SAMPLER_OVERRIDES, "optimizer.lr=0.001"))
    expected_state = torch.load("run/checkpoints/last.ckpt")["state_dict"]
    Path("run/results.json").unlink()
    Path("run/checkpoints/last.ckpt").unlink()
    run_command("train", "resume=run")
    torch.testing.assert_close(torch.load("run/checkpoints/last.ckpt")["state_dict"], expected_state, rtol=0, atol=0)
    assert read_weights("run") == expected_weights


def test_sweep_reruns_a_job_only_if_its_code_changed(custom_sampler, capsys):
    def run_sweep():
        run_command("train", "-m", *TINY_RUN_OVERRIDES, *CUSTOM_SAMPLER_OVERRIDES, "hydra.sweep.dir=sweep")
        return capsys.readouterr().err

    run_sweep()
    write_file("SHIFT = 1  # only a comment", "helper.py")
    run_sweep()
    assert len(list(Path("sweep").rglob("results.json"))) == 1
    write_file("SHIFT = 2", "helper.py")
    assert "helper" in run_sweep()
    run_command("report", "sweep")
    assert len(list(Path("sweep").rglob("results.json"))) == 2
    assert len(pd.read_csv("sweep/report.csv")) == 1


def test_arns_applies_the_ceiling_of_an_added_sampler():
    overrides = "+sampler@sampler.samplers.hard=self_adversarial", "+sampler.curriculum.ceilings.hard=0.1"
    log = pd.read_csv(run_training("run", *overrides, "sampler.curriculum.ramp_steps=1") / "metrics.csv")
    assert log["mix/hard"][0] == pytest.approx(0.07, abs=1e-3)
    assert log["violating/hard"][1:].notna().all()


def test_false_negative_fraction_is_logged_by_sampler(world_file):
    run_command(
        "train",
        *TINY_RUN_OVERRIDES[1:],
        "dataset=folder",
        f"dataset.path={world_file}",
        "sampler=mixture",
        "hydra.run.dir=run",
    )
    fractions = pd.read_csv("run/metrics.csv").mean()
    assert 0 < fractions["false_negatives/uniform"] < fractions["false_negatives/lwd"] < 0.1


def test_fine_tuning_never_returns_a_worse_model():
    start = run_training("start", "model.entity_width=32", "model.draws=2")
    tuned = run_training("tuned", "init=start", "optimizer.lr=5")
    assert read_results(tuned)["best_epoch"] == 0
    assert read_weights(tuned) == read_weights(start)
    assert pd.read_csv("tuned/metrics.csv")["valid/mrr"][0] == pytest.approx(read_results(start)["valid"]["mrr"])


def test_pretrained_run_matches_evaluate():
    get_benchmark_directory("NL-0")
    run_command(
        "train", "-m", "init=pretrained", "trainer.max_epochs=0", "dataset=nl0,synthetic", "hydra.sweep.dir=sweep"
    )
    run_command("report", "sweep")
    rows = pd.read_csv("sweep/report.csv").set_index("dataset")
    assert set(rows["variant"]) == {"evidence init=pretrained"}
    assert rows["mrr"]["NL-0"] == pytest.approx(evaluate("nl0")["test"]["mrr"])


def test_every_training_graph_gets_a_resplit():
    config = compose_overrides(*TINY_RUN_OVERRIDES, "dataset=synthetic")
    synthetic_config = config["dataset"]
    target = "targi.data.pretraining.load_combined_dataset"
    config["dataset"] = {"_target_": target, "parts": {"a": synthetic_config}, "repeats": {"a": 7}, "synthetic": 0}
    assert LinkPredictionDataModule.from_config(config).train_dataloader().split_count == 7


def test_unscorable_targets_are_ranked_and_leakage_is_reported(capsys):
    write_facts("d/train.txt", ["a r b", "b r c", "c r d", "d r a", "a r c"])
    write_facts("d/valid.txt", ["b r a"])
    write_facts("d/test.txt", ["b r a", "a r new", "x other y"])
    run_training("popular", "model=popularity")
    metrics = evaluate("d", "popular")["test"]
    # Seven candidates. For (a, r, ?), a and d are ahead and x and y tie. From an unknown name, all seven tie.
    assert metrics["queries"] == 6
    assert metrics["by_relation"]["other"]["mr"] == 4
    # For b r a: as a tail, a ties with d; as a head, b ties with c.
    assert metrics["by_relation"]["r"]["mr"] == (1.5 + 1.5 + 4 + 4) / 4
    run_command("evaluate", "d")
    assert re.search(r"\b1 .*reverse.*\b1 .*validation", capsys.readouterr().err)


def test_training_continues_while_metrics_csv_is_locked(monkeypatch, capsys):
    def replace_unless_locked(self, target):
        if Path(target).name == "metrics.csv":
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    replace = Path.replace
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    assert read_results(run_training("run"))["steps"] == 12
    assert "metrics.csv" in capsys.readouterr().err


def wait_for_file(pattern, *jobs):
    while not list(Path().glob(pattern)):
        assert all(job.poll() is None for job in jobs)
        time.sleep(0.02)


@pytest.mark.parametrize("options", ["trainer=ddp trainer.accelerator=cpu", "-m seed=0,1 hydra/launcher=joblib"])
@pytest.mark.slow
def test_sigterm_stops_every_process(options):
    command = [
        TARGI_EXECUTABLE,
        "train",
        *options.split(),
        *TINY_RUN_OVERRIDES,
        "trainer.max_epochs=5000",
        "model.draws=1",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        wait_for_file("outputs/**/previous.ckpt", job)
        job.send_signal(signal.SIGTERM)
        stderr = job.communicate(timeout=60)[1]  # its pipe closes only when every process that shares it has ended
    assert job.returncode == 143
    assert "Traceback" not in stderr


@pytest.mark.slow
def test_srun_tasks_form_one_run_that_resumes_after_a_requeue():
    def run_srun_tasks(restart_count):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            slurm = {
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": listener.getsockname()[1],
                "SLURM_NODELIST": "localhost",
            }
        slurm |= {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2, "SLURM_NODEID": 0}
        command = [
            TARGI_EXECUTABLE,
            "train",
            *TINY_RUN_OVERRIDES,
            "trainer=ddp",
            "trainer.accelerator=cpu",
            "sampler=cache",
        ]
        tasks = [
            slurm | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_RESTART_COUNT": restart_count}
            for rank in (0, 1)
        ]
        jobs = [
            subprocess.Popen(command, env=os.environ | {name: str(value) for name, value in task.items()})
            for task in tasks
        ]
        assert [job.wait(120) for job in jobs] == [0, 0]
        (run_directory,) = Path("outputs").iterdir()
        return run_directory

    run_directory = run_srun_tasks(0)
    uninterrupted = pd.read_csv(run_directory / "metrics.csv")
    (run_directory / "results.json").unlink()
    (run_directory / "checkpoints/last.ckpt").unlink()
    resumed = pd.read_csv(run_srun_tasks(1) / "metrics.csv")
    assert resumed[:2].equals(uninterrupted[:2])
    assert resumed["loss"].equals(uninterrupted["loss"])


def test_held_out_validation_facts_are_restored_for_the_test(world_file):
    run_command("split", world_file, "dataset")
    Path("dataset/valid.txt").unlink()
    run_command("train", "model=pretrained", "dataset=folder", "dataset.path=dataset", "hydra.run.dir=run")
    assert read_results("run")["valid"]["queries"]
    assert read_results("run")["test"] == evaluate("dataset")["test"]
