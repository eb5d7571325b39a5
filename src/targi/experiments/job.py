"""One training job of `targi train`: a new run, a resumed run, or one job of a sweep."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import torch
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from lightning_fabric.utilities.exceptions import MisconfigurationException
from omegaconf import DictConfig
from pytorch_lightning.utilities.exceptions import SIGTERMException

from targi.errors import (
    IncompatibleModelError,
    TargiError,
    describe_out_of_memory,
    exit_with_error,
    is_out_of_memory,
    validate_integer,
)
from targi.evaluation.display import print_metrics
from targi.evaluation.results import EvaluationResults, MetricsBySplit
from targi.experiments.code_hash import hash_job_modules
from targi.experiments.job_config import record_run_names, resolve_new_config
from targi.experiments.naming import build_job_directory_name
from targi.experiments.run_directory import (
    archive_if_code_changed,
    load_run_config,
    record_data_hashes,
    save_run_config,
    warn_if_code_changed,
)
from targi.files import read_json
from targi.terminal import print_note
from targi.training import cluster
from targi.training.checkpoints import find_latest_checkpoint
from targi.training.config import ResolvedConfig
from targi.training.run import TrainingRun
from targi.training.trainer import silence_lightning

RUN_DIRECTORY_VARIABLE = "TARGI_DDP_DIRECTORY"  # passes the run directory from rank 0 to the DDP processes it starts
SIGNAL_EXIT_CODE_OFFSET = 128  # by shell convention, a process that signal N stopped exits with 128 + N


def run_job(composed_config: DictConfig) -> float | None:
    """Run the current Hydra job.

    Returns:
        The validation MRR, which a hyperparameter search maximizes. It is `None` for a skipped job, for a dataset with
        no validation targets, and on DDP ranks other than 0.
    """
    hydra_config = HydraConfig.get()
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    try:
        with silence_lightning():
            return _execute_job(composed_config, hydra_config, is_sweep)
    except Exception as error:
        overrides = " ".join(hydra_config.overrides.task)
        if is_sweep and isinstance(error, IncompatibleModelError):
            print_note(f"job skipped ({overrides}): {error}")
            return None
        if is_sweep:  # Hydra continues with the other jobs, and raises the first failure at the end
            print_note(f"job failed ({overrides}): {error}")
        elif isinstance(error, TargiError):  # if it propagated, Hydra would print lines of its own
            exit_with_error(str(error))
        elif is_out_of_memory(error):
            exit_with_error(f"{describe_out_of_memory(error)}; try a lower resplits.max_facts or resplits.count")
        raise
    finally:
        if not is_sweep:
            with suppress(OSError):  # removes the directory that Hydra created only if it is still empty
                os.rmdir(hydra_config.runtime.output_dir)


def _execute_job(composed_config: DictConfig, hydra_config: HydraConf, is_sweep: bool) -> float | None:
    directory, config = _resolve_job(composed_config, hydra_config)
    is_resumed = bool(composed_config.resume)
    is_multi_device = config["trainer"].get("devices", 1) != 1
    if is_sweep and is_multi_device:
        raise TargiError("a sweep requires trainer.devices=1; run its jobs in parallel with hydra/launcher=joblib")
    _configure_threads(config)

    run = TrainingRun(config, has_checkpoint=find_latest_checkpoint(directory / "checkpoints") is not None)
    dataset = run.datamodule.dataset
    metadata = config["about"]
    if "variant" not in metadata:
        record_run_names(run, hydra_config)
    metadata["labels"]["dataset"] = dataset.name
    record_data_hashes(metadata, dataset, directory)
    metadata["code"] = hash_job_modules(config)

    is_leader = cluster.is_leader(config["trainer"])
    if is_sweep and not is_resumed:
        directory /= build_job_directory_name(dataset.name, metadata, config["seed"])
        if is_leader:
            archive_if_code_changed(directory, config)
    elif is_leader:
        warn_if_code_changed(directory, config)
    is_slurm_restart = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    exist_ok = is_sweep or is_resumed or is_slurm_restart
    if exist_ok and (directory / "results.json").exists():
        print_note(f"already finished: {directory}")
        return _get_validation_mrr(read_json(directory / "results.json"))

    run.configure_trainer(directory, job_index=hydra_config.job.num if is_sweep else 0)
    if is_leader:
        save_run_config(directory, config, exist_ok)
        for note in dataset.notes:
            print_note(note)
        if is_multi_device:
            _prepare_ddp_launch(directory)
    results = _train_and_evaluate(run, is_leader, is_sweep)
    if results is None:
        return None
    print_metrics(results, f"{dataset.name}: {metadata['variant']}, seed {config['seed']}")
    for note in dataset.describe_shortcuts():
        print(note)
    print(f"\nRun directory: {directory}", flush=True)
    return _get_validation_mrr(results)


def _resolve_job(composed_config: DictConfig, hydra_config: HydraConf) -> tuple[Path, ResolvedConfig]:
    """Return the output directory and the config. A resumed run and a DDP child process use the saved ones."""
    if composed_config.resume and len(hydra_config.overrides.task) > 1:
        raise TargiError("resume= cannot be combined with other overrides: the run continues with its saved config")
    if existing_directory := os.environ.get(RUN_DIRECTORY_VARIABLE) or composed_config.resume:
        directory = Path(str(existing_directory)).expanduser().absolute()
        return directory, load_run_config(directory)
    return Path(hydra_config.runtime.output_dir), resolve_new_config(composed_config, hydra_config)


def _configure_threads(config: ResolvedConfig) -> None:
    """Apply `threads`. If it is null, set it to divide torch's default among the DDP processes."""
    if config["threads"] is None:
        devices = config["trainer"].get("devices", 1)
        process_count = devices if type(devices) is int and devices > 0 else 1
        config["threads"] = max(1, torch.get_num_threads() // process_count)
    torch.set_num_threads(validate_integer("threads", config["threads"]))


def _prepare_ddp_launch(directory: Path) -> None:
    """Set the environment and `sys.argv`, from which Lightning starts the other ranks."""
    os.environ[RUN_DIRECTORY_VARIABLE] = str(directory)
    if Path(sys.argv[0]).name != "run.py":
        sys.argv.insert(1, "train")  # `launch_jobs` removed the subcommand


def _train_and_evaluate(run: TrainingRun, is_leader: bool, is_sweep: bool) -> EvaluationResults | None:
    """Execute `run`. After Ctrl-C or SIGTERM, print how to continue it, and exit with the signal's code."""
    try:
        return run.train_and_evaluate(test=not run.config["about"].get("trial"))
    except (SystemExit, KeyboardInterrupt) as interruption:  # Lightning turns both signals into SystemExit
        if is_leader:
            command = "run the same sweep again" if is_sweep else f"targi train resume={run.run_directory}"
            print_note(f"Stopped. To continue: {command}")
        signal_number = signal.SIGTERM if isinstance(interruption, SIGTERMException) else signal.SIGINT
        raise SystemExit(SIGNAL_EXIT_CODE_OFFSET + signal_number) from interruption
    except MisconfigurationException as error:
        raise TargiError(" ".join(str(error).split())) from error


def _get_validation_mrr(results: MetricsBySplit) -> float | None:
    return results["valid"]["mrr"] if results["valid"] else None
