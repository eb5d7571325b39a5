"""The report's tables as formatted text: an overview of methods by datasets, and one table per dataset."""

import numpy as np
import pandas as pd

from targi.reporting.runs import FinishedRun
from targi.reporting.summary import METRIC_TITLES

OVERVIEW_TITLE = "MRR by method and dataset"
POPULARITY = "popularity"  # the baseline that every run also evaluates
PARTIAL_DATASET_SUFFIX = "-partial"  # ends the name of a benchmark with only part of its training graph
ONE_DRAW_TITLE = "one draw"
FILE_ONLY_COLUMNS = [METRIC_TITLES["mr"], METRIC_TITLES["hits_at_3"], ONE_DRAW_TITLE]  # too many for a terminal
METRIC_DIGITS = 3
MEAN_RANK_DIGITS = 1


class HighlightedCell(str):
    """The text of a cell with the best value in its column, which is rendered in bold."""


def build_overview_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Tabulate MRR by method and dataset from the result of `summarize_runs`, with each column's best in bold.

    A method has a `mean` only if it has a result on every dataset. `training` is the mean time of one run.
    """
    summary = summary.assign(title=summary["dataset"] + np.where(summary["split"] == "test", "", " (valid)"))
    methods = list(summary["method"].unique())
    dataset_titles = list(summary["title"].unique())

    def pivot_column(name: str) -> pd.DataFrame:
        return summary.pivot(index="method", columns="title", values=name).reindex(
            index=methods, columns=dataset_titles
        )

    means = pivot_column("mrr")
    deviations = pivot_column("mrr_std")
    popularity_mrrs = summary.groupby("title")["popularity_mrr"].max()
    if popularity_mrrs.notna().any() and POPULARITY not in {*methods, *summary["variant"]}:
        means.loc[POPULARITY] = popularity_mrrs
    train_seconds = summary.groupby("method")["train_seconds"].mean().reindex(means.index)

    columns = [("method", list(means.index))]  # not a dict, as a dataset may have the name of another column
    columns += [(title, _format_mrr_column(means[title], deviations[title])) for title in dataset_titles]
    if len(dataset_titles) > 1:
        columns.append(("mean", _format_mrr_column(means.mean(axis=1, skipna=False), pd.Series())))
    columns.append(("training", [_format_seconds(seconds) for seconds in train_seconds]))
    rows = list(zip(*(cells for _, cells in columns), strict=True))
    return pd.DataFrame(
        rows, columns=[title for title, _ in columns], dtype=object
    )  # `object` preserves `HighlightedCell`


def build_dataset_tables(summary: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return each dataset's table by its title, from the result of `summarize_runs`. Empty columns are dropped."""
    tables = {}
    for dataset, rows in summary.groupby("dataset", sort=False):
        table = pd.DataFrame(_format_summary_row(row) for _, row in rows.iterrows())
        are_all_seeds_paired = (rows["paired_seeds"].fillna(rows["seeds"]) == rows["seeds"]).all()
        if are_all_seeds_paired:
            table = table.drop(columns="paired seeds")
        qualifier = ", partial training graph" if str(dataset).endswith(PARTIAL_DATASET_SUFFIX) else ""
        tables[f"{dataset} ({rows['split'].iloc[0]}{qualifier})"] = table.loc[:, (table != "").any()]
    return tables


def build_relation_table(runs: list[FinishedRun]) -> pd.DataFrame:
    """Tabulate each relation's metrics, averaged over `runs`, by descending query count."""
    metrics = pd.concat(pd.DataFrame(run.metrics["by_relation"]).T for run in runs)
    means = metrics.groupby(level=0).mean().sort_values("queries", ascending=False)
    columns = {
        title: [f"{value:.{_get_digit_count(name)}f}" for value in means[name]] for name, title in METRIC_TITLES.items()
    }
    return pd.DataFrame({"relation": means.index, "queries": means["queries"].astype(int), **columns})


def _format_mrr_column(means: pd.Series, deviations: pd.Series) -> list[str]:
    is_best = means.round(METRIC_DIGITS) == means.round(METRIC_DIGITS).max()
    cells = []
    for method, mean in means.items():
        text = _format_mean_and_deviation(mean, deviations.get(method, np.nan))
        cells.append(HighlightedCell(text) if is_best[method] and len(means) > 1 else text)
    return cells


def _format_summary_row(row: pd.Series) -> dict[str, str]:
    metric_cells = {
        title: _format_mean_and_deviation(row[name], row[f"{name}_std"], _get_digit_count(name))
        for name, title in METRIC_TITLES.items()
    }
    return {
        "method": row["method"],
        "seeds": str(row["seeds"]),
        **metric_cells,
        ONE_DRAW_TITLE: _format_mean_and_deviation(row["one_draw_mrr"], row["one_draw_mrr_std"]),
        "ΔMRR": _format_number(row["delta"], "+.3f"),
        "p": _format_number(row["p"], ".3f"),
        "paired seeds": _format_number(row["paired_seeds"], ".0f"),
        "training": _format_seconds(row["train_seconds"]),
        "published MRR": row["published"],
    }


def _get_digit_count(metric_name: str) -> int:
    return MEAN_RANK_DIGITS if metric_name == "mr" else METRIC_DIGITS


def _format_number(value: float, format_spec: str) -> str:
    return "" if np.isnan(value) else format(value, format_spec)


def _format_seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds > 0 else ""


def _format_mean_and_deviation(mean: float, deviation: float, digit_count: int = METRIC_DIGITS) -> str:
    return " ± ".join(f"{value:.{digit_count}f}" for value in (mean, deviation) if not np.isnan(value))
