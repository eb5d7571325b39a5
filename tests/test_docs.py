"""Run the manual's examples, and check its links and its generated API reference."""

import re
import runpy
import shlex
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from support import TINY_RUN_OVERRIDES, get_benchmark_directory, read_results, run_command, run_subprocess

from targi.files import PROJECT_ROOT
from targi.training import LinkPredictionDataModule

DOCS_DIRECTORY = PROJECT_ROOT / "docs"
PAGES = sorted([*PROJECT_ROOT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")])
NL50_TEST_TARGET_COUNT = 859


def read_page(name):
    return (DOCS_DIRECTORY / name).read_text("utf-8")


def read_code_blocks(page_name, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(page_name), re.DOTALL)


def write_example_files(page_name):
    """Write each code block that follows a line such as "`my_model.py`:" to that path."""
    for path, content in re.findall(r"`(\S+)`:\n\n```\w+\n(.*?)```", read_page(page_name), re.DOTALL):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(content)


def read_checkpoint_weights(run_directory):
    return torch.load(Path(run_directory, "checkpoints", "last.ckpt"))["state_dict"]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def example_graph():
    shutil.copytree(PROJECT_ROOT / "examples", ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("example_graph")
def test_extension_examples_train_and_predict():
    write_example_files("extending.md")
    (commands,) = read_code_blocks("extending.md", "sh")
    train_command, predict_command, rgcn_command = (shlex.split(line)[1:] for line in commands.splitlines())

    run_command(*train_command)
    assert read_results("my_run")["valid"]["mrr"] > 0.05
    assert "my_sampler.DegreeSampler" in Path("my_run/config.yaml").read_text()

    _header, *rows = run_subprocess(*predict_command).stdout.splitlines()
    assert len(rows) == 10

    run_command(*rgcn_command)
    assert read_results("my_rgcn_run")["valid"]["mrr"] > 0.05
    assert read_checkpoint_weights("my_rgcn_run")["loss.log_temperature"] != 0


def test_stateful_sampler_example_resumes_to_identical_weights():
    write_example_files("extending.md")
    overrides = "sampler=hardest", "trainer.max_epochs=8", "optimizer.lr=0.2", "hydra.run.dir=run"
    run_command("train", "--config-dir", "my_conf", *TINY_RUN_OVERRIDES, *overrides)
    expected_weights = read_checkpoint_weights("run")
    # The run resumes after epoch 7. By then the sampler's state must differ from its initial value of 8.
    metrics = pd.read_csv("run/metrics.csv", index_col="epoch")
    assert metrics.loc[7, "hardest/max_candidates"] < 8

    Path("run/results.json").unlink()
    Path("run/checkpoints/last.ckpt").unlink()
    run_command("train", "resume=run")
    torch.testing.assert_close(read_checkpoint_weights("run"), expected_weights, rtol=0, atol=0)


def test_stateful_sampler_example_is_under_40_lines():
    write_example_files("extending.md")
    assert len(Path("my_hardest.py").read_text().splitlines()) < 40


def test_lightning_examples_run_on_nl50(monkeypatch):
    get_benchmark_directory("NL-50")
    monkeypatch.setitem(LinkPredictionDataModule.__init__.__kwdefaults__, "steps_per_epoch", 2)
    monkeypatch.setattr("pytorch_lightning.Trainer", partial(Trainer, accelerator="cpu"))
    fit_script, predict_script, config_script = read_code_blocks("lightning.md", "python")
    namespace = {}

    exec(fit_script, namespace)
    assert namespace["trainer"].callback_metrics["test/mrr"] == namespace["module"].evaluation_results["test"]["mrr"]

    exec(predict_script, namespace)
    assert len(pd.concat(namespace["frames"])) == 2 * NL50_TEST_TARGET_COUNT * 10

    exec(config_script, namespace)
    assert namespace["module"].model.width == 16
    assert namespace["datamodule"].resplits.max_queries == 8


@pytest.mark.usefixtures("example_graph")
def test_tutorial_commands_write_explained_links(monkeypatch):
    """The fit and the audit are shortened. `targi serve` is left to tests/server."""
    monkeypatch.setattr("targi.audit.auditor.MAX_GRAPH_COPIES", 1)
    write_example_files("tutorial.md")
    for line in "".join(read_code_blocks("tutorial.md", "sh")).splitlines():
        if line.startswith("targi ") and not line.startswith("targi serve "):
            run_command(*shlex.split(line.replace("--minutes 1", "--minutes 0.02"))[1:])
    links = pd.read_csv("links.csv")
    assert len(links) == 50
    assert links["why"].str.contains("=>").any()


@pytest.mark.usefixtures("example_graph")
def test_prediction_python_example_runs():
    run_command("split", "facts.csv", "benchmark")
    namespace = {}
    exec("".join(read_code_blocks("prediction.md", "python")), namespace)
    assert len(namespace["tails"]) == 3
    assert namespace["reason"].facts
    assert namespace["metrics"]["test"]["mrr"] > 0.5


def test_api_reference_is_up_to_date():
    generator = runpy.run_path(DOCS_DIRECTORY / "generate_api.py")
    assert read_page("api.md") == generator["generate_reference"](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            assert anchor in list_anchors(path)
