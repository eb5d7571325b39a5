"""Sweeps, searches and launchers."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import TINY_RUN_OVERRIDES, capture_command_error, read_results, read_weights, run_command, run_subprocess

from targi.files import PROJECT_ROOT


def get_finished_runs():
    """Return the modification time of `results.json` by run directory."""
    return {path.parent: path.stat().st_mtime_ns for path in Path("outputs").glob("*/*/results.json")}


def test_sweep_survives_failed_jobs_and_skips_finished_ones_on_restart(capsys):
    sweep = "train", "-m", *TINY_RUN_OVERRIDES, "negatives=0,2", "seed=0,1"
    with pytest.raises(SystemExit, match="1"):
        run_command(*sweep)
    assert capsys.readouterr().err.count("job failed") == 2
    (skipped_run, modification_time), (repeated_run, _) = get_finished_runs().items()
    expected_weights = read_weights(repeated_run)
    (repeated_run / "results.json").unlink()
    (repeated_run / "checkpoints/last.ckpt").unlink()
    with pytest.raises(SystemExit, match="1"):
        run_command(*sweep)
    assert get_finished_runs().keys() == {skipped_run, repeated_run}
    assert get_finished_runs()[skipped_run] == modification_time
    assert read_weights(repeated_run) == expected_weights


@pytest.mark.slow
def test_joblib_divides_the_threads_among_jobs(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    run_subprocess(
        "train", "-m", *TINY_RUN_OVERRIDES[:-1], "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    )
    assert [read_results(run_directory)["threads"] for run_directory in get_finished_runs()] == [1, 1]
    assert len({run_directory.parent for run_directory in get_finished_runs()}) == 1


@pytest.mark.slow
def test_optuna_maximises_validation_mrr():
    storage = "hydra.sweeper.storage=sqlite:///trials.db"
    stdout = run_subprocess("train", "multirun=search", *TINY_RUN_OVERRIDES, "hydra.sweeper.n_trials=3", storage).stdout
    (best_trial,) = (run_directory for run_directory in get_finished_runs() if read_results(run_directory)["test"])
    assert stdout.count("test, tail queries") == 1
    assert Path("trials.db").exists()
    run_command(*shlex.split(stdout.partition("To train it again: targi")[2]), "hydra.run.dir=again")
    assert read_weights("again") == read_weights(best_trial)
    assert read_results("again")["test"] == read_results(best_trial)["test"]
    (report,) = Path("outputs").glob("*/optimization_results.yaml")
    scores = [read_results(run_directory)["valid"]["mrr"] for run_directory in get_finished_runs()]
    assert len(set(scores)) == 3
    assert yaml.safe_load(report.read_text())["best_value"] == max(scores)
    assert read_results(best_trial)["valid"]["mrr"] == max(scores)


@pytest.mark.slow
def test_submitit_runs_a_sweep_on_its_local_executor():
    pytest.importorskip("submitit")
    run_subprocess("train", "-m", *TINY_RUN_OVERRIDES, "seed=0,1", "hydra/launcher=submitit_local")
    assert sorted(read_results(run_directory)["seed"] for run_directory in get_finished_runs()) == [0, 1]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="Ray has a build for this Python")
@pytest.mark.parametrize("launcher", ["ray", "ray_cluster"])
def test_ray_launcher_names_the_python_version_that_it_needs(launcher, capsys):
    assert "Python 3.15" in capture_command_error(capsys, "train", "-m", f"hydra/launcher={launcher}")


def test_the_slurm_config_composes(capsys):
    pytest.importorskip("submitit")
    run_command("train", "hydra/launcher=slurm", "--cfg", "hydra", "--package", "hydra.launcher")
    assert yaml.safe_load(capsys.readouterr().out)["_target_"].endswith("SlurmLauncher")


@pytest.mark.parametrize("name", [path.stem for path in (PROJECT_ROOT / "multirun").iterdir()])
def test_every_committed_sweep_composes(name, capsys):
    run_command("train", f"multirun={name}", "--cfg", "hydra", "--package", "hydra.sweeper")
    assert yaml.safe_load(capsys.readouterr().out)["params"]


def test_wandb_is_imported_only_when_selected():
    code = "import sys; from targi.cli.main import main; main(); assert 'wandb' not in sys.modules"
    process = subprocess.run([sys.executable, "-c", code, "train", *TINY_RUN_OVERRIDES], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert len(process.stderr.splitlines()) == 2, process.stderr  # the progress bars alone


@pytest.mark.slow
def test_ray_runs_a_sweep_on_a_local_instance(monkeypatch):
    pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    # With a cluster config in its home, Ray does not look for a cloud. The first setting keeps it on loopback.
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "HOME": str(Path.cwd())}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    start = "ray.init('local', num_cpus=2, include_dashboard=False, object_store_memory=10**8)"
    code = f"import ray; print({start}.address_info['gcs_address'], flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        monkeypatch.setenv("RAY_ADDRESS", address)
        run_subprocess("train", "-m", *TINY_RUN_OVERRIDES, "seed=0,1", "hydra/launcher=ray_cluster")
        head.communicate("\n")
    assert sorted(read_results(run_directory)["seed"] for run_directory in get_finished_runs()) == [0, 1]
