"""`targi report`, on a small real sweep and on runs with fixed results."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest
import yaml
from support import TINY_RUN_OVERRIDES, capture_command_error, read_results, run_command, write_facts, write_file

from targi.reporting.markup import format_latex, format_markdown
from targi.reporting.names import build_display_names

RELATION_WITH_MARKUP = "<script>document.title='run'</script><b>"
DATASET_WITH_MARKUP = "=1+1 <i>_&"
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --allow-file-access-from-files --user-data-dir=profile --dump-dom"
)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, world):
    root = tmp_path_factory.mktemp("report")
    facts = [
        (head, RELATION_WITH_MARKUP if relation == "speaks" else relation, tail)
        for head, relation, tail in world.get_triple_labels(world.facts)
    ]
    facts_path = write_facts(root / DATASET_WITH_MARKUP, facts)
    overrides = [
        "dataset=folder",
        f"dataset.path='{facts_path}'",
        "sampler=uniform,arns",
        "seed=0,1,2",
        "model.draws=2",
    ]
    run_command("train", "-m", *TINY_RUN_OVERRIDES[1:], *overrides, f"hydra.sweep.dir={root}/sweep")
    return root / "sweep"


def write_run(sweep, dataset, variant, seed, mrr, steps=5):
    """Copy a run of `sweep` into `runs/` with the given names and test MRR. `variant` is `MODEL SAMPLER LOSS`."""
    directory = Path(shutil.copytree(next(sweep.glob("*uniform*")), f"runs/{dataset} {variant} {seed}"))
    results = read_results(directory)
    results |= {"dataset": dataset, "seed": seed, "steps": steps, "train_seconds": 12.0}
    results |= {"test": results["valid"] | {"mrr": mrr}, "popularity_mrr": {"test": 0.35}}
    (directory / "results.json").write_text(json.dumps(results))
    config = yaml.safe_load((directory / "config.yaml").read_bytes())
    config["about"]["variant"] = variant
    config["about"]["labels"] |= dict(zip(("model", "sampler", "loss"), variant.split(), strict=True))
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    return directory


def test_mean_deviation_and_paired_t_test(sweep, capsys):
    shutil.copytree(sweep, "sweep")
    mrrs_by_sampler = {"uniform": [0.30, 0.32, 0.34], "arns": [0.31, 0.34, 0.37]}
    for path in Path("sweep").glob("*/results.json"):
        results = read_results(path.parent) | {"dataset": "NL-100"}
        results["valid"]["mrr"] = mrrs_by_sampler["arns" if "arns" in str(path) else "uniform"][results["seed"]]
        path.write_text(json.dumps(results))
    run_command("report", "sweep")
    uniform_row, arns_row = pd.read_csv("sweep/report.csv").to_dict("records")
    assert "uniform" in uniform_row["variant"]
    assert uniform_row["mrr"] == pytest.approx(0.32)
    assert uniform_row["mrr_std"] == pytest.approx(0.02)
    assert arns_row["delta"] == pytest.approx(0.02)
    # Differences 0.01, 0.02, 0.03: t = 2 sqrt(3) with two degrees of freedom, so p = 1 - t / sqrt(t^2 + 2).
    assert arns_row["p"] == pytest.approx(1 - (12 / 14) ** 0.5)
    assert "0.340 ± 0.030" in capsys.readouterr().out
    assert "| 0.340 ± 0.030 |" in Path("sweep/report.md").read_text()
    assert r"0.340 $\pm$ 0.030" in Path("sweep/report.tex").read_text()


def test_report_lists_published_mrr_and_unfinished_runs(sweep, capsys):
    write_run(sweep, "NL-50", "targi uniform margin", 0, 0.3)
    unfinished_directory = write_run(sweep, "NL-50", "targi uniform margin", 1, 0.3)
    (unfinished_directory / "results.json").unlink()
    write_file("unrelated: true", "runs/other_program/config.yaml")
    run_command("report", "runs")
    output = capsys.readouterr()
    assert "0.314 (TARGI)" in output.out
    assert str(unfinished_directory) in output.err
    assert "other_program" not in output.err


def test_table_formats_escape_names(sweep):
    run_command("report", sweep)
    assert set(pd.read_csv(sweep / "report.csv")["dataset"]) == {f"'{DATASET_WITH_MARKUP}"}
    tables = {"<b>": pd.DataFrame({"variant": [r"a_b|*c* 5% \x"]})}
    assert r"### \<b\>" in format_markdown(tables)
    assert r"| a_b\|\*c\* 5% \\x |" in format_markdown(tables)
    assert r"a\_b\textbar{}*c* 5\% \textbackslash{}x" in format_latex(tables)


def test_html_page_renders_in_browser(sweep):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium on PATH")
    run_command("report", sweep)
    assert not re.search(r"""(src|href)=["'](?!data:)""", (sweep / "report.html").read_text())
    # The report allows no script, so a second page loads it in a frame and writes the DOM's properties as JSON.
    Path("probe.html").write_text(
        f'<iframe src="{(sweep / "report.html").as_uri()}" onload="const page = this.contentDocument;'
        "document.body.textContent = JSON.stringify({"
        "image_widths: [...page.images].map(image => image.naturalWidth),"
        "injected_count: page.querySelectorAll('script, b').length,"
        "cells: [...page.querySelectorAll('td')].map(cell => encodeURIComponent(cell.textContent)),"
        'title: page.title})"></iframe>'
    )
    flags = CHROMIUM_FLAGS.split()
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [browser, *flags, Path("probe.html").absolute().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    properties = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert len(properties["image_widths"]) == 6  # three for the dataset, two of pattern weights, and one sampling mix
    assert min(properties["image_widths"]) > 0
    assert properties["injected_count"] == 0
    assert properties["title"] == "sweep: targi report"
    assert RELATION_WITH_MARKUP in map(unquote, properties["cells"])


def test_overview_uses_one_baseline_and_one_color_per_method(sweep):
    write_run(sweep, "A", "targi uniform margin", 0, 0.2)
    write_run(sweep, "A", "targi uniform margin", 1, 0.4)
    write_run(sweep, "A", "targi arns margin", 0, 0.5)
    write_run(sweep, "A", "pagerank arns margin", 0, 0.1, steps=0)
    write_run(sweep, "B", "targi uniform margin", 0, 0.1)
    write_run(sweep, "B", "targi arns margin", 0, 0.2)
    write_run(sweep, "B", "targi cache margin", 0, 0.3)
    for _ in range(2):  # the second report replaces the first
        run_command("report", "runs", "--rename", "arns=ARNS $x$")
    assert Path("runs/report.md").read_text().splitlines()[2:9] == [
        "| method | A | B | mean | training |",
        "| --- | --- | --- | --- | --- |",
        "| uniform | 0.300 ± 0.141 | 0.100 | 0.200 | 12 s |",
        "| pagerank | 0.100 |  |  | 12 s |",
        r"| ARNS \$x\$ | **0.500** | 0.200 | **0.350** | 12 s |",
        "| cache |  | 0.300 |  | 12 s |",
        "| popularity | 0.350 | **0.350** | **0.350** |  |",
    ]
    summary = pd.read_csv("runs/report.csv").set_index(["dataset", "variant"])
    assert set(summary["baseline"]) == {"targi uniform margin"}
    assert summary.loc[("A", "targi arns margin"), ["delta", "paired_seeds"]].tolist() == pytest.approx([0.2, 1])
    html = Path("runs/report.html").read_text()
    assert "<strong>0.500</strong>" in html
    assert len(set(re.findall(r'background: (#\w+)"></i>ARNS', html))) == 1
    assert Path("runs/report-figures/A_Validation_MRR.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("flag", ["--baseline", "--rename"])
def test_unknown_row_name_is_rejected(sweep, flag, capsys):
    assert "'unknown=x'" in capture_command_error(capsys, "report", sweep, flag, "unknown=x")


def test_rename_applies_to_the_longest_matching_name():
    variants = ["targi arns", "targi arns dim", "targi arns dim=8", "pagerank"]
    display_names = build_display_names(variants, {"pagerank"}, ["dim=8=small"])
    assert display_names == dict(zip(variants, ["targi", "dim", "small", "pagerank"], strict=True))
