"""Single runs of `targi train`: their outputs, ablations, errors, and resumption."""

import errno
import math
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import (
    TARGI_EXECUTABLE,
    TINY_RUN_OVERRIDES,
    capture_command_error,
    compose_overrides,
    read_results,
    read_weights,
    requires_gpu,
    run_command,
    run_subprocess,
    run_training,
    write_facts,
)

from targi import TargiError, evaluate
from targi.files import PROJECT_ROOT
from targi.sampling.mixture import MixtureSampler
from targi.training import LinkPredictionDataModule, LinkPredictionModule, checkpoints
from targi.training.trainer import build_trainer

LONG_RUN_OVERRIDES = ["trainer.max_epochs=25", "model.draws=2"]
ABLATIONS = {path.stem for path in (PROJECT_ROOT / "conf/ablation").iterdir()}


def read_history(run_directory):
    return pd.read_csv(Path(run_directory) / "metrics.csv").drop(columns="seconds")


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("unbroken") / "run", *LONG_RUN_OVERRIDES)


@pytest.fixture(scope="module")
def full_run(tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("full") / "run")


def test_run_outperforms_popularity_and_writes_its_files(capsys):
    run_directory = run_training(
        "run", "dataset.people=300", "steps_per_epoch=200", "trainer.max_epochs=2", "resplits.count=32"
    )
    assert str(run_directory.absolute()) in capsys.readouterr().out
    assert {path.name for path in run_directory.iterdir()} == {
        "config.yaml",
        "metrics.csv",
        "checkpoints",
        "csv",
        "results.json",
        "model",
    }
    results = read_results(run_directory)
    baseline = read_results(run_training("baseline", "dataset.people=300", "model=popularity"))
    assert results["steps"] == 400
    assert results["test"]["mr"] < baseline["test"]["mr"] / 1.5
    assert {"mix/uniform", "mix/lwd", "mix/relation", "mix/beta", "violating/lwd", "pattern/2/LOOP"} <= set(
        read_history(run_directory)
    )
    assert torch.load(run_directory / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 400


def test_weights_are_determined_by_the_seed():
    first_run, repeated, other_seed = (
        run_training(name, f"seed={seed}", "threads=2") for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert read_weights(first_run) == read_weights(repeated) != read_weights(other_seed)


def test_best_epoch_is_tested_and_exported(world_file):
    run_command("split", world_file, "bench")
    run_directory = "run"
    overshooting = ["optimizer.lr=0.2", "trainer.max_epochs=6", "model.draws=2"]
    run_command(
        "train", *TINY_RUN_OVERRIDES[1:], *overshooting, "dataset=folder", "dataset.path=bench", "hydra.run.dir=run"
    )
    curve = read_history(run_directory)["valid/mrr"]
    assert curve.idxmax() < len(curve) - 1, "this rate should overshoot"
    assert read_results(run_directory)["valid"]["mrr"] == pytest.approx(curve.max())
    assert evaluate("bench", run_directory)["test"]["mrr"] == pytest.approx(read_results(run_directory)["test"]["mrr"])


def test_sampler_uses_the_mix_that_the_callback_logged(monkeypatch):
    used_fractions = []
    original_sample = MixtureSampler.sample

    def record_sample(self, tables, step):
        used_fractions.append(
            [(part.stop - part.start) / len(step.heads) for part in self.get_source_slices(len(step.heads)).values()]
        )
        return original_sample(self, tables, step)

    monkeypatch.setattr(MixtureSampler, "sample", record_sample)
    logged = read_history(run_training("run", "sampler.curriculum.ramp_steps=5"))[
        ["mix/uniform", "mix/lwd", "mix/relation"]
    ]
    expected = [[1, 0, 0], *logged.to_numpy().tolist()[:-1]]
    assert len(used_fractions) == 12
    assert expected[1] != expected[2]
    assert all(
        fractions == pytest.approx(expected[step // 4], abs=0.002) for step, fractions in enumerate(used_fractions)
    )


def test_known_facts_are_masked_out_of_the_negatives():
    config = compose_overrides(*TINY_RUN_OVERRIDES, "sampler=lwd")
    module = LinkPredictionModule.from_config(config)
    datamodule = LinkPredictionDataModule.from_config(config)
    graph = datamodule.dataset.train[0]
    score = module.model.score
    loss = module.loss
    scored_triples = []

    def record_score(encoded, heads, relations, candidates):
        scored_triples.append(
            torch.stack(torch.broadcast_tensors(heads[:, None], relations[:, None], candidates[:, 1:]), 2)
        )
        return score(encoded, heads, relations, candidates)

    class MaskCheckingLoss(type(loss)):
        def __call__(self, positive, negative, mask):
            assert not graph.contains_triples(scored_triples[-1][mask].numpy()).any()
            assert graph.contains_triples(scored_triples[-1][~mask].numpy()).all()
            return loss(positive, negative, mask)

    module.model.score = record_score
    module.loss = MaskCheckingLoss(margin=1)
    build_trainer(config["trainer"], module).fit(module, datamodule)
    assert len(scored_triples) == 12
    assert graph.contains_triples(scored_triples[0].reshape(-1, 3).numpy()).any()


@pytest.mark.parametrize("ablation", sorted(ABLATIONS - {"full", "one_draw"}))
def test_ablation_changes_the_training_loss(ablation, full_run):
    loss = read_history(run_training("run", f"ablation={ablation}"))["loss"].iloc[-1]
    assert math.isfinite(loss)
    assert loss != read_history(full_run)["loss"].iloc[-1]


def test_one_draw_ablation_changes_only_the_evaluation(full_run):
    first_epoch = read_history(run_training("run", "ablation=one_draw")).iloc[0]
    assert first_epoch["loss"] == read_history(full_run)["loss"][0]
    assert first_epoch["valid/mrr"] != read_history(full_run)["valid/mrr"][0]


@pytest.mark.parametrize(
    "overrides",
    [
        "model=ingram sampler=relation",
        "model=evidence loss=margin sampler=cache",
        "sampler=self_adversarial ablation=softmax_sampled",
        "+width=16 model.dim=${width}",
    ],
)
def test_component_combination_updates_the_weights(overrides):
    checkpoint_directory = run_training("run", "trainer.max_epochs=2", *overrides.split()) / "checkpoints"
    previous, last = (torch.load(checkpoint_directory / name)["state_dict"] for name in ("previous.ckpt", "last.ckpt"))
    assert all(weight.isfinite().all() for weight in last.values())
    assert any(not weight.equal(previous[name]) for name, weight in last.items())


def test_model_without_weights_is_evaluated_without_training():
    results = read_results(run_training("run", "model=lwd", "sampler=lwd"))
    assert results["steps"] == 0
    assert results["test"]["mrr"] > 0.15  # a random ranking gives about 0.06


def test_validation_is_estimated_above_exact_up_to():
    overrides = "resplits.max_facts=150", "validation.exact_up_to=10", "validation.candidates=9"
    assert read_history(run_training("run", *overrides))["valid/estimated"].all()


@pytest.mark.parametrize("group", ["dataset", "experiment"])
def test_every_config_composes(group):
    for path in (PROJECT_ROOT / "conf" / group).iterdir():
        assert compose_overrides(f"{group}={path.stem}", "++dataset.path=x")["dataset"]["_target_"].startswith(
            "targi.data."
        )


def test_single_file_dataset_trains_and_resumes_from_a_relative_path(world, monkeypatch):
    write_facts("data/facts.tsv", world.get_triple_labels(world.facts))
    run_command("train", *TINY_RUN_OVERRIDES[1:], "dataset=folder", "dataset.path=data/facts.tsv")
    run_command("train", *TINY_RUN_OVERRIDES[1:], "dataset=folder", "dataset.path=data/facts.tsv", "model=popularity")
    run_directories = [path.resolve() for path in Path("outputs").iterdir()]
    assert len(run_directories) == 2
    assert all(read_results(run_directory)["test"] is None for run_directory in run_directories)
    monkeypatch.chdir("data")
    (run_directories[0] / "results.json").unlink()
    run_command("train", f"resume={run_directories[0]}")
    assert read_results(run_directories[0])["valid"]["mrr"] > 0


def test_simultaneous_runs_get_distinct_directories():
    for _ in range(2):
        run_command("train", *TINY_RUN_OVERRIDES, "model=popularity", "hydra.run.dir=outputs/same-second_${unique:}")
    assert len(list(Path("outputs").iterdir())) == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dataset=nl55", "'nl55'"),
        ("dataset=folder", "dataset.path"),
        ("negatives=0", "negatives"),
        ("optimizer.lr=-1", "optimizer.lr"),
        ("model.heads=7", "model.heads"),
        ("model.patterns=[X]", "H-T"),
        ("trainer.max_epochs=many", "trainer.max_epochs"),
        ("trainer.accelerator=abacus", "trainer"),
        ("sampler.curriculum.lwd_max=0.9", "lwd_max"),
        ("modle.dim=3", "Could not override 'modle.dim'"),
        ("seed=0,1", "--multirun"),
        ("+init_from=run", "init_from"),
        ("+optimizer.weight_dekay=1", "optimizer.weight_decay"),
        ("+model.entity_layer=1", "model.entity_layers"),
        ("+sampler.curriculum.moment=1", "sampler.curriculum.momentum"),
        ("trainer.precision=bf16-true", "bf16-mixed"),
        ("init=nowhere", "nowhere"),
        ("resume=nowhere", "config.yaml"),
    ],
)
def test_invalid_override_gives_one_error_line_and_no_directory(override, message, capsys):
    assert message in capture_command_error(capsys, "train", override)
    assert not list(Path().glob("outputs/*"))


def test_diverged_run_fails_and_exports_no_model(capsys):
    with pytest.raises(SystemExit, match="1"):
        run_training("run", "optimizer.lr=1e30")
    assert "optimizer.lr" in capsys.readouterr().err
    assert not Path("run/model").exists()


@pytest.mark.parametrize(
    "stop_signal",
    [signal.SIGKILL, *(pytest.param(number, marks=pytest.mark.slow) for number in (signal.SIGINT, signal.SIGTERM))],
)
def test_interrupted_run_resumes_to_the_same_weights_and_mix(stop_signal, uninterrupted_run):
    command = [TARGI_EXECUTABLE, "train", *TINY_RUN_OVERRIDES, *LONG_RUN_OVERRIDES, "hydra.run.dir=run"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not Path("run/checkpoints/previous.ckpt").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop_signal)
        stderr = process.communicate()[1]
    assert process.returncode != 0
    assert "Traceback" not in stderr
    assert not Path("run/results.json").exists()
    assert stop_signal == signal.SIGKILL or "resume=" in stderr
    run_command("train", "resume=run")
    assert read_weights("run") == read_weights(uninterrupted_run)
    assert read_history("run").equals(read_history(uninterrupted_run))


def test_corrupt_checkpoint_is_reported_and_the_previous_one_resumes(uninterrupted_run, capsys):
    shutil.copytree(uninterrupted_run, "run", ignore=shutil.ignore_patterns("results.json", "model"))
    checkpoint_path = Path("run/checkpoints/last.ckpt")
    content = bytearray(checkpoint_path.read_bytes())
    content[len(content) // 2] ^= 1
    checkpoint_path.write_bytes(content)
    assert "last.ckpt" in capture_command_error(capsys, "train", "resume=run")
    checkpoint_path.unlink()
    run_command("train", "resume=run")
    assert read_weights("run") == read_weights(uninterrupted_run)
    assert read_history("run").equals(read_history(uninterrupted_run))


def test_run_interrupted_after_the_last_epoch_resumes(uninterrupted_run):
    shutil.copytree(uninterrupted_run, "run", ignore=shutil.ignore_patterns("results.json"))
    run_command("train", "resume=run")
    assert read_weights("run") == read_weights(uninterrupted_run)
    assert read_results("run") == read_results(uninterrupted_run)


def test_full_disk_preserves_the_previous_checkpoint(monkeypatch):
    def write_to_full_disk(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    checkpoint_io = checkpoints.AtomicCheckpointIO()
    checkpoint_io.save_checkpoint({"step": 1}, "last.ckpt")
    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    with pytest.raises(TargiError, match=r"last\.ckpt.*No space left"):
        checkpoint_io.save_checkpoint({"step": 2}, "last.ckpt")
    assert checkpoint_io.load_checkpoint("last.ckpt") == {"step": 1}
    assert len(list(Path().iterdir())) == 1


DDP_RECORDER_SOURCE = """
import os

import torch
from pytorch_lightning import Callback


class RankRecorder(Callback):
    records = []

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.records.append({"query_sum": batch.queries.sum().item(), "mix": list(pl_module.sampler.shares.values())})

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        gradients = [weight.grad.flatten() for weight in pl_module.parameters() if weight.grad is not None]
        self.records[-1]["gradient"] = torch.cat(gradients)

    def on_train_end(self, trainer, pl_module):
        torch.save(self.records, f"rank_{os.environ['LOCAL_RANK']}.pt")
"""


def test_ddp_ranks_have_different_batches_and_equal_gradients_and_mix():
    Path("recorder.py").write_text(DDP_RECORDER_SOURCE)
    recorder = "+callbacks.recorder._target_=recorder.RankRecorder"
    run_subprocess("train", *TINY_RUN_OVERRIDES, "trainer=ddp", "trainer.accelerator=cpu", recorder)
    steps = list(zip(torch.load("rank_0.pt"), torch.load("rank_1.pt"), strict=True))
    assert len(steps) == 12
    assert len({tuple(rank_0["mix"]) for rank_0, _ in steps}) == 3
    for rank_0, rank_1 in steps:
        assert rank_0["query_sum"] != rank_1["query_sum"]
        assert rank_0["mix"] == rank_1["mix"]
        assert rank_0["gradient"].any()
        assert rank_0["gradient"].equal(rank_1["gradient"])
    (run_directory,) = Path("outputs").iterdir()
    assert read_results(run_directory)["valid"]["mrr"] == pytest.approx(read_history(run_directory)["valid/mrr"].max())


@requires_gpu
def test_training_on_a_gpu_reaches_the_mrr_of_the_cpu():
    longer = "dataset.people=600", "steps_per_epoch=100"
    gpu, cpu = (
        read_results(run_training(device, *longer, f"trainer.accelerator={device}")) for device in ("cuda", "cpu")
    )
    assert gpu["valid"]["mrr"] == pytest.approx(cpu["valid"]["mrr"], abs=0.06)
