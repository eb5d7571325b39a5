"""Statistics over seeds: each variant's means, standard deviations and paired t-test against a baseline."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import yaml
from scipy.stats import ttest_rel

from targi.errors import TargiError
from targi.reporting.runs import FinishedRun, RunsByVariant

if TYPE_CHECKING:
    from targi.evaluation.results import MetricName, MetricValues

METRIC_TITLES: dict[MetricName, str] = {
    "mr": "MR",
    "mrr": "MRR",
    "hits_at_1": "Hits@1",
    "hits_at_3": "Hits@3",
    "hits_at_10": "Hits@10",
}
MIN_DIFFERENCE_RANGE = 1e-12  # the t statistic is undefined if all paired differences are equal


def summarize_runs(
    datasets: dict[str, RunsByVariant], display_names: dict[str, str], baseline_name: str | None
) -> pd.DataFrame:
    """Return the contents of `report.csv`: one row per dataset and variant, with the baseline first.

    Args:
        datasets: The runs by dataset name and variant name.
        display_names: The display name of each variant.
        baseline_name: The variant name or display name of the baseline for all datasets, or `None` for the default.
    """
    baseline = _select_baseline(datasets) if baseline_name is None else _find_variant(baseline_name, display_names)
    published_mrrs = yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())
    rows = []
    for dataset, runs_by_variant in datasets.items():
        for variant in sorted(runs_by_variant, key=lambda variant: variant != baseline):
            runs = runs_by_variant[variant]
            baseline_runs = [] if variant == baseline else runs_by_variant.get(baseline, [])
            mrr_by_paper = published_mrrs.get(dataset, {}).get(variant, {})
            rows.append(
                {
                    "dataset": dataset,
                    "variant": variant,
                    "split": runs[0].split,
                    "seeds": len(runs),
                    "baseline": baseline,
                    **_aggregate_metrics(runs),
                    "published": ", ".join(f"{mrr:.3f} ({paper})" for paper, mrr in mrr_by_paper.items()),
                    **_compare_with_baseline(runs, baseline_runs),
                    "train_seconds": np.mean([run.results["train_seconds"] for run in runs]),
                    "popularity_mrr": runs[0].results.get("popularity_mrr", {}).get(runs[0].split, np.nan),
                    "method": display_names[variant],
                }
            )
    return pd.DataFrame(rows)


def _find_variant(name: str, display_names: dict[str, str]) -> str:
    for variant, display_name in display_names.items():
        if name in (variant, display_name):
            return variant
    raise TargiError(f"--baseline must name a row, not {name!r}; the rows are: {'; '.join(display_names.values())}")


def _select_baseline(datasets: dict[str, RunsByVariant]) -> str:
    """Select the default baseline.

    In order of priority, it covers the most datasets, is trained, has the fewest options in its name, uses the uniform
    sampler, and uses the TARGI model.
    """
    first_runs = [(variant, runs[0]) for by_variant in datasets.values() for variant, runs in by_variant.items()]
    dataset_counts = Counter(variant for variant, _ in first_runs)
    trained_variants = {variant for variant, run in first_runs if run.is_trained}
    labels_by_variant = {variant: run.metadata["labels"] for variant, run in first_runs}

    def get_sort_key(variant: str) -> tuple[int, bool, int, bool, bool, str]:
        labels = labels_by_variant[variant]
        return (
            -dataset_counts[variant],
            variant not in trained_variants,
            len(variant.split()),
            labels["sampler"] != "uniform",
            labels["model"] != "targi",
            variant,
        )

    return min(dataset_counts, key=get_sort_key)


def _aggregate_metrics(runs: list[FinishedRun]) -> dict[str, float]:
    """Return each metric's mean over `runs`, and its sample standard deviation as `{metric}_std`."""
    values_by_metric: dict[str, list[float]] = {name: [run.metrics[name] for run in runs] for name in METRIC_TITLES}
    values_by_metric["valid_mrr"] = [_get_mrr(run.results["valid"]) for run in runs]
    values_by_metric["one_draw_mrr"] = [_get_mrr(run.results.get("test_one_draw")) for run in runs]
    statistics = {}
    for name, values in values_by_metric.items():
        statistics[name] = float(np.mean(values))
        statistics[f"{name}_std"] = pd.Series(values).std()
    return statistics


def _get_mrr(metrics: MetricValues | None) -> float:
    return metrics["mrr"] if metrics else np.nan


def _compare_with_baseline(runs: list[FinishedRun], baseline_runs: list[FinishedRun]) -> dict[str, float]:
    """Return the difference in mean MRR, and the two-sided p-value of a t-test paired by the seeds that both have."""
    if not baseline_runs:
        return {"delta": np.nan, "p": np.nan, "paired_seeds": np.nan}
    mrr_by_seed = {run.results["seed"]: run.metrics["mrr"] for run in runs}
    baseline_mrr_by_seed = {run.results["seed"]: run.metrics["mrr"] for run in baseline_runs}
    paired_seeds = [seed for seed in mrr_by_seed if seed in baseline_mrr_by_seed]
    mrrs = np.array([mrr_by_seed[seed] for seed in paired_seeds])
    baseline_mrrs = np.array([baseline_mrr_by_seed[seed] for seed in paired_seeds])
    is_testable = len(paired_seeds) > 1 and np.ptp(mrrs - baseline_mrrs) > MIN_DIFFERENCE_RANGE
    return {
        "delta": float(np.mean(list(mrr_by_seed.values())) - np.mean(list(baseline_mrr_by_seed.values()))),
        "p": ttest_rel(mrrs, baseline_mrrs).pvalue if is_testable else np.nan,
        "paired_seeds": len(paired_seeds),
    }
