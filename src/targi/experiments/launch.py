"""The Hydra entry point, with this package's resolvers and search path, and one-line messages for Hydra's errors."""

import argparse
import difflib
import os
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from targi.data.sources import reject_passwords
from targi.errors import TargiError
from targi.experiments.naming import compute_digest
from targi.files import PROJECT_ROOT, exit_cleanly_on_sigterm

CONFIG_DIRECTORY = PROJECT_ROOT / "conf"
EXTRA_BY_PLUGIN = {"optuna": "search", "submitit_slurm": "slurm", "ray": "ray"}  # the pip extra that installs each
# Arguments that select how jobs are launched, and that may change when a sweep is restarted.
LAUNCH_ARGUMENT_PATTERN = re.compile(r"-m$|--multirun|\+*hydra[./]launcher|threads=")

type ConfigNames = list[str]  # `SweepConfigSource.list` shadows the builtin inside its class


class SweepConfigSource(FileConfigSource):
    """A config directory that lists only `multirun/`. Otherwise `--help` would list a checkout's `.venv` as groups."""

    @staticmethod
    def scheme() -> str:
        return "targi-sweeps"

    def list(self, config_path: str, results_filter: ObjectType | None) -> ConfigNames:
        names = super().list(config_path, results_filter)
        return names if config_path else [name for name in names if name == "multirun"]


class TargiSearchPath(SearchPathPlugin):
    """Add the parent of `multirun/` to the search path, and give `--config-dir` precedence over `conf/`."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        main_paths = [entry.path for entry in search_path.get_path() if entry.provider == "main"]
        if not any(str(CONFIG_DIRECTORY) in path for path in main_paths):
            return  # another Hydra application in this process
        search_path.append("targi", f"{SweepConfigSource.scheme()}://{PROJECT_ROOT}")
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--config-dir", "-cd", type=Path)
        parser.add_argument("-c", nargs="?")  # Hydra's `--cfg`, which argparse would take for an abbreviation of -cd
        user_directory = parser.parse_known_args()[0].config_dir
        if user_directory and user_directory.is_dir() and not (user_directory / "config.yaml").exists():
            search_path.prepend("user", f"file://{user_directory.absolute()}", anchor="main")


def launch_jobs(config_name: str, job: Callable[[DictConfig], object], arguments: list[str]) -> None:
    """Run Hydra, which calls `job` once for each config that the command line describes.

    Args:
        config_name: The primary config in `conf/`, without its extension.
        job: Takes a composed config. A hyperparameter search maximizes its return value.
        arguments: Hydra's flags and overrides. They replace `sys.argv[1:]`.

    Raises:
        TargiError: Hydra rejected the arguments or the config, or an argument contains a database password.
    """
    reject_passwords(arguments)
    if {"-m", "--multirun"} & set(arguments) and {"-c", "--cfg", "-i", "--info"} & set(arguments):
        raise TargiError("--cfg and --info show one job's config, so they cannot be combined with -m")
    sys.argv[1:] = arguments
    sys.path.append(os.getcwd())  # lets a `_target_` name a module in the working directory
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors instead of printing them
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    uses_joblib = any("joblib" in argument for argument in arguments)
    try:
        with (
            # joblib stops its workers only if an exception propagates through it.
            exit_cleanly_on_sigterm() if uses_joblib else nullcontext(),
            # Python 3.14's argparse rejects the lazily built help string of Hydra 1.3's --shell-completion.
            patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None),
        ):
            hydra.main(str(CONFIG_DIRECTORY), config_name, version_base="1.3")(job)()
    except MissingConfigException as error:
        raise TargiError(_describe_missing_config(error)) from error
    except (HydraException, OmegaConfBaseException) as error:
        message_without_link = str(error).split("See https")[0]
        raise TargiError(re.sub(r"\s+", " ", message_without_link)) from error


def _describe_missing_config(error: MissingConfigException) -> str:
    group, _, option = (error.missing_cfg_file or "").rpartition("/")
    if option == "ray" and sys.version_info >= (3, 15):
        return (
            "the Ray launcher needs Python 3.14, because Ray has no build for Python 3.15. "
            "Install the `ray` extra on 3.14, or use hydra/launcher=joblib or slurm"
        )
    if option in EXTRA_BY_PLUGIN:
        return f"{option} is an extra; install it in the clone with pip install '.[{EXTRA_BY_PLUGIN[option]}]'"
    if not error.options:
        return str(error).splitlines()[0]
    close_matches = difflib.get_close_matches(option, error.options, 1)
    hint = f"Did you mean {close_matches[0]}? " if close_matches else ""
    return f"there is no {group} {option!r}. {hint}Choose from: {', '.join(error.options)}"


def _compute_command_digest() -> str:
    """Hash the command line, ignoring the order of its arguments and those that match `LAUNCH_ARGUMENT_PATTERN`."""
    return compute_digest(sorted(argument for argument in sys.argv[1:] if not LAUNCH_ARGUMENT_PATTERN.match(argument)))


def _resolve_run_name(default_name: str) -> str:
    """Return a name that all tasks and restarts of a SLURM batch job or multi-task `srun` agree on.

    Anywhere else, return `default_name`. That includes an interactive SLURM shell, which may run one command twice.
    """
    job_id = os.environ.get("SLURM_JOB_ID")
    task_count = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    is_batch_job = os.environ.get("ENVIRONMENT") == "BATCH"  # set by sbatch
    if job_id and (is_batch_job or task_count > 1):
        return f"slurm-{job_id}-{_compute_command_digest()}"
    return default_name


OmegaConf.register_new_resolver("unique", lambda: uuid.uuid4().hex[:6], replace=True, use_cache=True)
OmegaConf.register_new_resolver("sweep_digest", _compute_command_digest, replace=True, use_cache=True)
OmegaConf.register_new_resolver("run_name", _resolve_run_name, replace=True)
Plugins.instance().register(SweepConfigSource)
Plugins.instance().register(TargiSearchPath)
