"""Prints evaluation metrics as a table on the terminal."""

from targi.evaluation.results import MetricsBySplit, MetricValues
from targi.terminal import print_table


def print_metrics(results: MetricsBySplit, title: str) -> None:
    """Print a row for each evaluated split, followed by the test split's breakdowns."""
    test = results["test"]
    groups: dict[str, MetricValues | None] = {
        "valid": results["valid"],
        "test": test,
        "valid and test": results.get("valid_and_test"),
    }
    if test:
        groups |= {f"test, {direction} queries": metrics for direction, metrics in test["by_direction"].items()}
        if len(test["by_novelty"]) > 1:
            groups |= {f"test, {novelty} relations": metrics for novelty, metrics in test["by_novelty"].items()}
        groups["test, one feature draw"] = results.get("test_one_draw")
    rows = [[name, *_format_cells(metrics)] for name, metrics in groups.items() if metrics]
    print_table(["", "queries", "MR", "MRR", "Hits@1", "Hits@3", "Hits@10"], rows, title)


def _format_cells(metrics: MetricValues) -> list[str | float]:
    hits = metrics["hits_at_1"], metrics["hits_at_3"], metrics["hits_at_10"]
    return [metrics["queries"], f"{metrics['mr']:.1f}", metrics["mrr"], *hits]
