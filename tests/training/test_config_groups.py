"""The config's schema, and its optimizer, scheduler, callbacks, logger and trainer groups, through `targi train`."""

import inspect
import logging
import math
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch
import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import ConfigCompositionException
from omegaconf import OmegaConf
from pytorch_lightning import Trainer
from support import (
    TINY_RUN_OVERRIDES,
    capture_command_error,
    compose_overrides,
    read_results,
    read_tensorboard_scalars,
    read_weights,
    run_command,
    run_training,
    write_file,
)

from targi import TargiError
from targi.data.pretraining import load_combined_dataset
from targi.data.synthetic import load_synthetic_dataset
from targi.files import PROJECT_ROOT
from targi.fitting.source_training import _train_model
from targi.training import LinkPredictionModule
from targi.training.config import TrainerConfig, get_field_names

SMALL = "model.entity_width=16", "model.relation_width=16", "model.draws=2"


def train_small(*overrides, directory="run"):
    return run_training(directory, *SMALL, "trainer.log_every_n_steps=1", *overrides)


def load_last_checkpoint(directory="run"):
    return torch.load(Path(directory) / "checkpoints/last.ckpt", weights_only=True)


def read_learning_rates(directory="run"):
    return pd.read_csv(Path(directory) / "csv/version_0/metrics.csv")["train/learning_rate"].dropna().tolist()


def assert_resumes_exactly(directory="run"):
    """Resume from the checkpoint before the last, in a copy of the run directory."""
    shutil.copytree(directory, "resumed", ignore=shutil.ignore_patterns("results.json", "model", "last.ckpt"))
    run_command("train", "resume=resumed")
    expected = load_last_checkpoint(directory)
    actual = load_last_checkpoint("resumed")
    torch.testing.assert_close(actual["state_dict"], expected["state_dict"], rtol=0, atol=0)
    assert actual["lr_schedulers"] == expected["lr_schedulers"]
    assert read_weights("resumed") == read_weights(directory)


def test_hydra_composes_the_config_without_importing_targi_or_torch():
    script = f"""
import sys
from hydra import compose, initialize_config_dir
with initialize_config_dir({str(PROJECT_ROOT / "conf")!r}, version_base="1.3"):
    print(compose("config", ["dataset=nl50"]).dataset.folder, "torch" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], capture_output=True, text=True)
    assert output.stdout.split() == ["NL-50", "False"], output.stderr


def test_module_is_built_from_a_composed_config():
    with initialize_config_dir(str(PROJECT_ROOT / "conf"), version_base="1.3"):
        composed = compose("config", ["loss.margin=2", "negatives=3"])
    module = LinkPredictionModule.from_config(composed)
    assert module.loss.margin == 2
    assert module.negatives.count == 3


@pytest.mark.parametrize("content", ["negativs: 3", "resplits: {cuont: 3}", "trainer: {max_epoch: 3}", "seed: first"])
def test_hydra_rejects_an_unknown_key_or_wrong_type_in_a_file(content):
    shutil.copytree(PROJECT_ROOT / "conf", "conf")
    write_file(f"# @package _global_\n{content}\n", "conf/experiment/typo.yaml")
    with (
        initialize_config_dir(str(Path("conf").absolute()), version_base="1.3"),
        pytest.raises(ConfigCompositionException, match="experiment/typo"),
    ):
        compose("config", ["experiment=typo"])


def test_trainer_schema_lists_every_argument_that_the_run_does_not_set():
    reserved_names = {"logger", "callbacks", "plugins", "default_root_dir", "enable_checkpointing"}
    reserved_names |= {"enable_autolog_hparams", "use_distributed_sampler", "barebones", "model_registry"}
    reserved_names |= {"limit_test_batches", "limit_predict_batches"}  # results.json is always exact
    assert set(get_field_names(TrainerConfig)) == inspect.signature(Trainer).parameters.keys() - reserved_names


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+trainer.max_epoch=1", "the nearest is trainer.max_epochs"),
        ("+resplits.cuont=1", "the nearest is resplits.count"),
        ("optimizer=sgd +optimizer.momentun=1", "the nearest is optimizer.momentum"),
        ("optimizer._target_=torch.optim.Nothing", "cannot import optimizer._target_"),
        ("scheduler=constant +scheduler.facter=1", "the nearest is scheduler.factor"),
        ("callbacks=early_stopping +callbacks.early_stopping.patiense=1", "callbacks.early_stopping.patience"),
        ("+logger.project=x", "logger.project"),
        ("logger._target_=collections.Counter ~logger.csv", "must be a pytorch_lightning Logger"),
    ],
)
def test_invalid_config_is_rejected_before_a_run_directory_exists(overrides, message, capsys):
    assert message in capture_command_error(capsys, "train", *TINY_RUN_OVERRIDES, *overrides.split())
    assert not list(Path().glob("outputs/*"))


def test_repeats_of_an_unknown_dataset_part_are_rejected():
    with pytest.raises(TargiError, match=r"dataset\.repeats must be one of world, not 'fb15k'"):
        load_combined_dataset({"world": load_synthetic_dataset(60, 0)}, {"fb15k": 50}, synthetic=0)


def test_all_groups_combine_in_one_command():
    overrides = "logger=tensorboard callbacks=early_stopping optimizer=sgd scheduler=constant"
    directory = train_small(*overrides.split(), "trainer.precision=bf16-mixed")
    checkpoint = load_last_checkpoint()
    scalars = read_tensorboard_scalars(directory / "tensorboard")
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["momentum"] == 0.9
    assert any(key.startswith("EarlyStopping") for key in checkpoint["callbacks"])
    assert list(scalars["train/learning_rate"].values()) == pytest.approx([0.1] * 12)
    assert scalars["test/mrr"][12] == pytest.approx(read_results(directory)["test"]["mrr"])
    assert list(scalars["mix/lwd"].values()) == pytest.approx(pd.read_csv("run/metrics.csv")["mix/lwd"].tolist())
    assert "optimizer=sgd" in OmegaConf.load("run/config.yaml").about.variant


def test_optimizer_and_scheduler_take_any_target():
    scheduler = "scheduler._target_=torch.optim.lr_scheduler.StepLR +scheduler.step_size=1 +scheduler.interval=epoch"
    train_small("+optimizer._target_=torch.optim.SGD", "+optimizer.momentum=0.5", *scheduler.split())
    assert load_last_checkpoint()["optimizer_states"][0]["param_groups"][0]["momentum"] == 0.5
    assert read_learning_rates() == pytest.approx([5e-3, 5e-4, 5e-5])
    assert_resumes_exactly()


def test_scheduler_receives_the_total_number_of_steps():
    train_small("scheduler=one_cycle", "scheduler.pct_start=0.25")
    learning_rates = read_learning_rates()
    assert learning_rates[2] == pytest.approx(0.005)
    assert learning_rates[-1] == pytest.approx(0.005 / 25 / 1e4)


def test_plateau_scheduler_follows_validation_and_resumes_exactly():
    train_small("scheduler=plateau", "scheduler.patience=0", "+scheduler.threshold=10")  # no later epoch improves
    assert read_learning_rates() == pytest.approx([0.005] * 8 + [0.0025] * 4)
    assert_resumes_exactly()


def test_optimizer_option_takes_precedence_over_the_models():
    assert compose_overrides("model=complex")["optimizer"]["method"] == "adagrad"
    assert compose_overrides("model=complex", "optimizer=sgd")["optimizer"]["method"] == "sgd"


def test_several_loggers_and_callbacks_at_once():
    directory = train_small("logger=[csv,tensorboard]", "callbacks=[early_stopping,model_checkpoint]")
    expected_mrr = pd.read_csv("run/metrics.csv")["valid/mrr"].tolist()
    assert pd.read_csv("run/csv/version_0/metrics.csv")["valid/mrr"].dropna().tolist() == pytest.approx(expected_mrr)
    assert list(read_tensorboard_scalars("run/tensorboard")["valid/mrr"].values()) == pytest.approx(expected_mrr)
    expected_names = {"last.ckpt", "previous.ckpt", f"best-epoch={read_results(directory)['best_epoch'] - 1}.ckpt"}
    assert {path.name for path in (directory / "checkpoints").iterdir()} == expected_names
    assert LinkPredictionModule.load_from_checkpoint("run/checkpoints/last.ckpt").model.draws == 2


def test_logger_and_callbacks_take_any_target():
    train_small(
        "logger._target_=pytorch_lightning.loggers.CSVLogger",
        "+logger.name=other",
        "+callbacks.timer._target_=pytorch_lightning.callbacks.Timer",
    )
    assert yaml.safe_load(Path("run/other/version_0/hparams.yaml").read_text())["sampler"] == "arns"
    assert "Timer" in load_last_checkpoint()["callbacks"]


def test_run_without_loggers_or_progress_bar(capsys):
    directory = train_small("~logger", "trainer.enable_progress_bar=false")
    assert capsys.readouterr().err == ""
    assert read_results(directory)["steps"] == 12
    assert not (directory / "csv").exists()


def test_early_stopped_run_does_not_train_further_on_resume():
    stopping = "callbacks.early_stopping.patience=1", "callbacks.early_stopping.min_delta=1"
    directory = train_small("callbacks=early_stopping", *stopping, "trainer.max_epochs=9")
    expected = read_results(directory)
    assert expected["steps"] == 8
    (directory / "results.json").unlink()
    run_command("train", "resume=run")
    assert read_results(directory) == expected


def test_steps_after_the_last_complete_epoch_are_validated():
    directory = train_small("steps_per_epoch=5", "+trainer.max_steps=8")
    history = pd.read_csv("run/metrics.csv")
    assert history["step"].tolist() == [5, 8]
    assert history[["loss", "valid/mrr"]].notna().all(axis=None)
    assert read_results(directory)["steps"] == 8
    assert read_results(directory)["valid"]["mrr"] == pytest.approx(history["valid/mrr"].max())
    assert read_learning_rates() == pytest.approx([0.0025 * (1 + math.cos(math.pi * step / 8)) for step in range(8)])
    assert_resumes_exactly()


def test_epochs_after_the_last_scheduled_validation_are_validated():
    train_small("trainer.check_val_every_n_epoch=2")
    assert pd.read_csv("run/metrics.csv")["valid/mrr"].notna().tolist() == [False, True, True]


def test_last_weights_are_kept_without_validation():
    directory = train_small("+trainer.limit_val_batches=0")
    last_weights = load_last_checkpoint()["state_dict"]
    saved_weights = safetensors.torch.load(read_weights(directory))
    torch.testing.assert_close({f"model.{name}": weight for name, weight in saved_weights.items()}, last_weights)
    assert read_results(directory)["best_epoch"] == 3
    assert pd.read_csv("run/metrics.csv")["mix/lwd"].is_monotonic_increasing


def test_accumulated_run_resumes_exactly():
    assert read_results(train_small("trainer.accumulate_grad_batches=3"))["steps"] == 6
    assert_resumes_exactly()


def test_sampler_state_resumes_on_another_device():
    train_small("sampler=cache")
    module = LinkPredictionModule.load_from_checkpoint("run/checkpoints/last.ckpt")
    (cache,) = module.sampler.caches.values()
    module.to("meta").on_load_checkpoint(load_last_checkpoint())
    (moved_cache,) = module.sampler.caches.values()
    assert moved_cache.is_meta
    assert moved_cache.shape == cache.shape


@pytest.mark.parametrize(
    "overrides",
    [
        "model=ultra sampler=arns",
        "model=nbfnet sampler=uniform",
        "model=evidence sampler=cache",
        "loss=softmax sampler.curriculum.feedback=0",
        "model=ultra ablation=only_random",
        "loss=softmax ablation=without_lwd",
    ],
)
def test_chosen_sampler_that_would_be_unused_is_rejected(overrides, capsys):
    assert "Add loss=sampled_softmax" in capture_command_error(capsys, "train", *TINY_RUN_OVERRIDES, *overrides.split())


def test_suggested_loss_makes_the_samplers_differ_and_an_unused_one_is_not_named():
    ultra = *TINY_RUN_OVERRIDES, "model=ultra", "model.width=4", "model.layers=2", "hydra.sweep.dir=sweep"
    run_command("train", "-m", *ultra, "loss=sampled_softmax", "sampler=uniform,mixture")
    run_command("train", "-m", *ultra)
    assert len({read_weights(path.parent) for path in Path("sweep").glob("*/results.json")}) == 3
    run_command("report", "sweep")
    names = {variant.partition(" model.")[0] for variant in pd.read_csv("sweep/report.csv")["variant"]}
    assert names == {"ultra softmax", "ultra uniform sampled_softmax", "ultra mixture sampled_softmax"}


def test_fit_restores_the_callers_warning_filters_and_log_levels(world, caplog):
    caplog.set_level(logging.DEBUG, logger="pytorch_lightning")
    expected_filters = list(warnings.filters)
    _train_model(world, ["model=complex", "model.dim=2", "negatives=2"], passes=0, min_steps=1, seconds=60, device=None)
    assert warnings.filters == expected_filters
    assert logging.getLogger("pytorch_lightning").level == logging.DEBUG
    assert not caplog.records
