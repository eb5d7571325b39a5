"""Offline W&B runs, and the workspace that `targi dashboard` sends to a stand-in server on loopback."""

import gzip
import json
import os
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from support import (
    CLOSED_ADDRESS,
    TARGI_EXECUTABLE,
    TINY_RUN_OVERRIDES,
    capture_command_error,
    read_results,
    run_command,
    run_subprocess,
    run_training,
    write_file,
)
from wandb.proto.wandb_internal_pb2 import Record

from targi.reporting.workspace import GROUP_FIELDS

CLOSED_SERVER = f"http://{CLOSED_ADDRESS}"
API_KEY = "a" * 40
BLOCK_SIZE = 32768
HEADER_SIZE = 7


def read_records(path):
    """Parse LevelDB's log format: chunks with 7-byte headers, in blocks of 32 KiB."""
    data = path.read_bytes()
    offset = HEADER_SIZE
    pending = b""
    while offset + HEADER_SIZE <= len(data):
        size = int.from_bytes(data[offset + 4 : offset + 6], "little")
        is_complete = data[offset + 6] in (1, 4)
        pending += data[offset + HEADER_SIZE : offset + HEADER_SIZE + size]
        offset += HEADER_SIZE + size
        if is_complete:
            yield Record.FromString(pending)
            pending = b""
        if -offset % BLOCK_SIZE < HEADER_SIZE:
            offset += -offset % BLOCK_SIZE


def decode_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


class OfflineRun:
    def __init__(self, path):
        records = list(read_records(path))
        self.info = next(record.run for record in records if record.HasField("run"))
        self.config = decode_items(self.info.config.update)
        self.history = pd.DataFrame(decode_items(record.history.item) for record in records if record.history.item)
        self.summary = decode_items(item for record in records for item in record.summary.update)
        self.artifacts = [record.artifact for record in records if record.HasField("artifact")]
        self.exit_code = next(record.exit.exit_code for record in records if record.HasField("exit"))


def read_offline_runs(directory):
    return [OfflineRun(path) for path in sorted(Path(directory).glob("wandb/offline-run-*/*.wandb"))]


def create_environment(base_url, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("WANDB_MODE", "WANDB_API_KEY")}
    return environment | {"NETRC": "none", "WANDB_BASE_URL": base_url} | variables


@pytest.fixture(autouse=True)
def use_closed_server(monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", CLOSED_SERVER)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Four jobs, of which the two with a huge learning rate fail. `wandb offline` has been run, with credentials."""
    directory = tmp_path_factory.mktemp("wandb")
    environment = create_environment(CLOSED_SERVER, WANDB_API_KEY=API_KEY)
    write_file("[default]\nmode = offline\n", directory / "wandb/settings")
    overrides = "logger=[csv,wandb] logger.tags=[mine] ablation=no_feedback optimizer.lr=1e30,0.01 seed=0,1"
    arguments = *TINY_RUN_OVERRIDES, *overrides.split(), "trainer.log_every_n_steps=2", "hydra.sweep.dir=study"
    completed = run_subprocess("train", "-m", *arguments, check=False, cwd=directory, env=environment)
    return directory / "study", completed


@pytest.fixture(scope="module")
def finished_job(sweep):
    directory = next(sweep[0].glob("*seed1*/results.json")).parent
    (run,) = read_offline_runs(directory)
    return directory, run


def test_settings_file_makes_runs_offline_despite_credentials(sweep):
    messages = sweep[1].stderr
    assert messages.count("W&B records offline") == 4
    assert messages.count("wandb sync") == 4
    assert "online" not in messages


def test_each_job_has_a_separate_run_which_is_finished_even_on_failure(sweep):
    runs = [run for directory in sweep[0].iterdir() for run in read_offline_runs(directory)]
    assert sweep[1].returncode == 1
    assert sorted(run.exit_code for run in runs) == [0, 0, 1, 1]
    assert len({run.info.run_id for run in runs}) == 4
    assert len({run.info.run_group for run in runs}) == 2


def test_config_has_plain_fields_and_tags_to_group_by(finished_job):
    _, run = finished_job
    labels = {"dataset": "synthetic", "model": "targi", "sampler": "arns", "loss": "margin"}
    labels |= {"ablation": "no_feedback", "sweep_name": "study"}
    assert {name: run.config[name] for name in labels} == labels
    assert set(run.info.tags) == {"mine", *(f"{name}:{value}" for name, value in labels.items())}
    assert run.config["optimizer"]["lr"] == 0.01
    assert run.config["sampler_config"]["curriculum"]["feedback"] == 0
    assert "targi.training.run" not in json.dumps(run.config)


def test_history_has_curves_by_step_and_every_column_of_metrics_csv(finished_job):
    directory, run = finished_job
    history = run.history.set_index("trainer/global_step")
    for name in ("train/loss", "train/learning_rate", "train/gradient_norm"):
        assert history[name].dropna().index.tolist() == [1, 3, 5, 7, 9, 11]
    expected = pd.read_csv(directory / "metrics.csv").drop(columns=["epoch", "step", "seconds"])
    for name in expected:
        assert history[name].dropna().tolist() == pytest.approx(expected[name].dropna().tolist())


def test_summary_has_results_by_direction_and_novelty_and_the_model(finished_job):
    directory, run = finished_job
    expected = read_results(directory)["test"]
    assert run.summary["best/test/mrr"] == expected["mrr"]
    assert run.summary["best/test/head/mrr"] == expected["by_direction"]["head"]["mrr"]
    assert run.summary["best/test/seen/mrr"] == expected["by_novelty"]["seen"]["mrr"]
    assert "by_relation" in run.history
    (model,) = (artifact for artifact in run.artifacts if artifact.type == "model")
    assert {entry.path for entry in model.manifest.contents} == {"config.json", "weights.safetensors"}


def test_resumed_job_continues_its_run_and_prints_a_valid_sync_command(capsys):
    directory = run_training("run", "logger=wandb")
    (directory / "results.json").unlink()
    (directory / "checkpoints/last.ckpt").unlink()
    capsys.readouterr()
    run_command("train", "resume=run")
    program, *arguments = shlex.split(capsys.readouterr().err.split("To upload: ")[1].splitlines()[0])
    listing = subprocess.run(
        [Path(TARGI_EXECUTABLE).with_name(program), *arguments, "--dry-run"], capture_output=True, text=True
    )
    assert (listing.stdout + listing.stderr).count(".wandb") == 2
    first_run, second_run = read_offline_runs(directory)
    assert first_run.info.run_id == second_run.info.run_id
    assert second_run.history.dropna(subset="valid/mrr")["trainer/global_step"].tolist() == [11]


def test_evaluation_is_a_run_whose_names_fit_the_limits(world_file):
    name = "a_long_name_" * 15
    run_command("split", world_file, name)
    run_command(
        "train", "model=popularity", "dataset=folder", f"dataset.path={name}", "logger=wandb", "hydra.run.dir=run"
    )
    (run,) = read_offline_runs("run")
    assert max(len(run.info.display_name), len(run.info.run_group)) == 128
    assert max(map(len, run.info.tags)) == 64
    assert run.config["sampler"] is None
    assert run.summary["best/test/mrr"] == read_results("run")["test"]["mrr"]


def test_plain_wandb_logger_gets_one_run_for_each_job():
    logger = "logger._target_=pytorch_lightning.loggers.WandbLogger"
    run_command("train", "-m", *TINY_RUN_OVERRIDES, "model=popularity", logger, "seed=0,1", "hydra.sweep.dir=sweep")
    runs = [run for directory in Path("sweep").iterdir() for run in read_offline_runs(directory)]
    assert len({run.info.run_id for run in runs}) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("has_credentials", "expected"), [(True, "False"), (False, "True")])
def test_run_is_offline_without_credentials_for_its_server(has_credentials, expected):
    host = CLOSED_ADDRESS if has_credentials else "other.invalid"
    netrc = write_file(f"machine {host} login user password {API_KEY}", "netrc")
    script = "from targi.training.wandb_logger import _is_offline_by_default as check; print(check())"
    environment = create_environment(CLOSED_SERVER, NETRC=netrc)
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).strip() == expected


class GraphQLHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        data = {"viewer": {"id": "1", "entity": "default-team", "username": "user"}, "serverInfo": {"features": []}}
        if "upsertView" in request["query"]:
            self.server.views.append(request["variables"])
            data = {"upsertView": {"view": {"id": "1", "name": request["variables"]["name"]}, "inserted": True}}
        content = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def test_dashboard_sends_a_workspace_whose_panels_plot_logged_metrics(sweep, finished_job):
    with ThreadingHTTPServer(("127.0.0.1", 0), GraphQLHandler) as server:
        server.views = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}"
        environment = create_environment(base_url, WANDB_API_KEY=API_KEY)
        completed = run_subprocess("dashboard", sweep[0], "--group-by", ",".join(GROUP_FIELDS), env=environment)
        server.shutdown()
    (view,) = server.views
    assert completed.stdout.startswith(f"{base_url}/default-team/targi?nw=")
    assert (view["entityName"], view["projectName"], view["displayName"]) == ("default-team", "targi", "targi: study")
    spec = json.loads(view["spec"])["section"]
    (run_set,) = spec["runSets"]
    assert [key["name"].removesuffix(".value") for key in run_set["grouping"]] == list(GROUP_FIELDS)
    (run_filter,) = run_set["filters"]["filters"]
    assert (run_filter["key"]["name"].removesuffix(".value"), run_filter["value"]) == ("sweep_name", ["study"])
    panels = [panel for section in spec["panelBankConfig"]["sections"] for panel in section["panels"]]
    plotted = {name.removeprefix("summary_metrics.") for panel in panels for name in panel["config"].get("metrics", [])}
    _, run = finished_job
    assert {"train/learning_rate", "train/gradient_norm", "mix/lwd", "best/test/head/mrr"} <= plotted
    assert plotted - {*run.history, *run.summary} == {"best/test/unseen/mrr"}  # this dataset has no unseen relation


def test_dashboard_rejects_invalid_input_before_contacting_the_server(sweep, capsys):
    assert "holds no run" in capture_command_error(capsys, "dashboard", ".")
    assert "--group-by must be one of" in capture_command_error(capsys, "dashboard", sweep[0], "--group-by", "modle")
