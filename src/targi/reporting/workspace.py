"""A W&B workspace for a sweep. Only `targi dashboard` imports this module."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import wandb
import wandb_workspaces.workspaces as workspaces
import yaml
from wandb_workspaces.reports.v2.interface import BarPlot, LinePlot, SummaryMetric, WeavePanelSummaryTable

from targi.errors import TargiError, validate_choice
from targi.reporting.names import SUPERSEDED_DIRECTORY
from targi.serialization.migrations import migrate_config

STEP_METRIC = "trainer/global_step"
GROUP_FIELDS = "dataset", "model", "sampler", "loss", "ablation", "variant", "seed"
MAX_PLOTTED_GROUPS = 50
RESULT_METRICS = {
    "Test MRR": ["best/test/mrr"],
    "Test Hits@1 and Hits@10": ["best/test/hits_at_1", "best/test/hits_at_10"],
    "Test MRR by direction": ["best/test/tail/mrr", "best/test/head/mrr"],
    "Test MRR by seen or unseen relation": ["best/test/seen/mrr", "best/test/unseen/mrr"],
    "Best validation MRR": ["best/valid/mrr"],
    "Training time (s)": ["train_seconds"],
}
TRAINING_METRICS = "train/loss", "loss", "train/learning_rate", "train/gradient_norm"
VALIDATION_METRICS = (
    *("valid/mrr", "valid/hits_at_1", "valid/hits_at_10"),
    *("valid/tail/mrr", "valid/head/mrr", "valid/seen/mrr", "valid/unseen/mrr"),
)
PATTERN_SECTION = "Pattern weights"  # starts collapsed, as it has a panel for each layer and pattern
SECTION_PREFIXES = {"Negative sampling": ("mix/", "violating/", "false_negatives/"), PATTERN_SECTION: ("pattern/",)}


@dataclass(frozen=True)
class LoggedRun:
    """The logger settings and metric names of a run that logged to W&B."""

    entity: str | None
    project: str | None
    sweep_name: str | None
    metric_names: list[str]


def read_logged_runs(directory: Path) -> list[LoggedRun]:
    """Return the runs in or below `directory` that used `logger=wandb`, finished or not."""
    runs = []
    for id_path in sorted(directory.rglob("wandb_id")):
        if SUPERSEDED_DIRECTORY in id_path.relative_to(directory).parts:
            continue
        try:
            config = migrate_config(yaml.safe_load(id_path.with_name("config.yaml").read_bytes()))
        except (OSError, yaml.YAMLError, KeyError, TypeError) as error:
            raise TargiError(f"the config.yaml of {id_path.parent} is missing or damaged") from error
        metrics_path = id_path.with_name("metrics.csv")
        metric_names = next(csv.reader(metrics_path.read_text("utf-8").splitlines())) if metrics_path.exists() else []
        logger = config["logger"]
        sweep_name = config["about"]["labels"]["sweep_name"]
        runs.append(LoggedRun(logger.get("entity"), logger.get("project"), sweep_name, metric_names))
    if not runs:
        raise TargiError(f"{directory} holds no run that was started with logger=wandb")
    return runs


def build_workspace(
    runs: Sequence[LoggedRun], name: str, entity: str, project: str, group_by: Sequence[str]
) -> workspaces.Workspace:
    """Build a view of the sweeps of `runs`, with each group's mean and range over its runs. It contacts no server.

    Args:
        runs: Their sweep names define the filter, and their metrics select the sampling and pattern panels.
        name: The view's name.
        entity: The W&B user or team.
        project: The W&B project.
        group_by: The config fields that define a group, outermost first.
    """
    bar_plots = [
        BarPlot(
            title=title,
            metrics=[SummaryMetric(metric) for metric in metrics],
            groupby_aggfunc="mean",
            groupby_rangefunc="stddev",
            max_bars_to_show=MAX_PLOTTED_GROUPS,
        )
        for title, metrics in RESULT_METRICS.items()
    ]
    logged_names = list(dict.fromkeys(metric for run in runs for metric in run.metric_names))
    curve_names = {
        "Validation": [metric for metric in VALIDATION_METRICS if metric in logged_names],
        "Training": list(TRAINING_METRICS) if logged_names else [],
    }
    for title, prefixes in SECTION_PREFIXES.items():
        curve_names[title] = sorted(metric for metric in logged_names if metric.startswith(prefixes))
    sections = [workspaces.Section(name="Results", panels=list(bar_plots), is_open=True)]
    for title, metrics in curve_names.items():
        if metrics:
            is_open = title != PATTERN_SECTION
            curves = [_build_curve(metric) for metric in metrics]
            sections.append(workspaces.Section(name=title, panels=list(curves), is_open=is_open))
    sections.append(workspaces.Section(name="By relation", panels=[WeavePanelSummaryTable(table_name="by_relation")]))
    sweep_names = {run.sweep_name for run in runs}
    run_settings = workspaces.RunsetSettings(
        filters=[] if None in sweep_names else [workspaces.Config("sweep_name").isin(sorted(map(str, sweep_names)))],
        groupby=[workspaces.Config(field) for field in group_by],
    )
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=sections,
        settings=workspaces.WorkspaceSettings(x_axis=STEP_METRIC, max_runs=MAX_PLOTTED_GROUPS),
        runset_settings=run_settings,
    )


def save_workspace(directory: Path, entity: str | None, project: str | None, group_by: Sequence[str]) -> str:
    """Save a new view of the runs in `directory` to W&B, and return its URL.

    `entity` and `project` default to those of the runs, and `entity` then to the logged-in user's default.
    """
    runs = read_logged_runs(directory)
    for field in group_by:
        validate_choice("--group-by", field, GROUP_FIELDS)
    project = project or _get_common_value("project", [run.project for run in runs])
    entity = entity or _get_common_value("entity", [run.entity for run in runs])
    try:
        entity = entity or wandb.Api().default_entity
        if not entity or not project:
            raise TargiError("the runs name no W&B entity or project; pass --entity and --project")
        workspace = build_workspace(runs, f"targi: {directory.resolve().name}", entity, project, group_by)
        url: str = workspace.save().url  # type: ignore[no-untyped-call]
        return url
    except wandb.Error as error:
        raise TargiError(f"W&B did not save the workspace: {' '.join(str(error).split())}") from error


def _build_curve(metric: str) -> LinePlot:
    return LinePlot(
        title=metric,
        x=STEP_METRIC,
        y=[metric],
        log_y=metric == "train/gradient_norm",
        groupby_aggfunc="mean",
        groupby_rangefunc="minmax",
    )


def _get_common_value(name: str, values: Sequence[str | None]) -> str | None:
    if len(set(values)) > 1:
        raise TargiError(f"the runs differ in logger.{name}; choose one with --{name}")
    return values[0]
