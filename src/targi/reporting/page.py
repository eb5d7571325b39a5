"""The report as one self-contained HTML page with no scripts."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
from jinja2 import Environment
from matplotlib.figure import Figure

from targi.reporting import plots
from targi.reporting.runs import FinishedRun, RunsByVariant
from targi.reporting.tables import HighlightedCell, build_relation_table


class MethodDetails(NamedTuple):
    """The collapsible part of a dataset's section that describes one method."""

    name: str
    color: str
    figures: dict[str, Figure]  # by name
    relation_table: pd.DataFrame


class DatasetSection(NamedTuple):
    """One dataset's section of the page."""

    title: str
    table: pd.DataFrame
    figures: dict[str, Figure]  # by name
    methods: list[MethodDetails]  # in the order of the table's rows


def render_report_page(
    title: str,
    datasets: dict[str, RunsByVariant],
    display_names: dict[str, str],
    tables: dict[str, pd.DataFrame],
    unfinished_directories: list[Path],
) -> tuple[str, dict[str, bytes]]:
    """Render the page and its figures.

    Args:
        title: The page's title.
        datasets: The runs by dataset name and variant name.
        display_names: The display name of each variant.
        tables: By title: the overview table, and then one table for each of `datasets`, in the same order.
        unfinished_directories: The runs to list as excluded.

    Returns:
        The HTML, and each figure as a PDF by its title.
    """
    colors = {method: plots.get_color(index) for index, method in enumerate(display_names.values())}
    (overview_title, overview_table), *dataset_tables = tables.items()
    sections = []
    pdfs_by_title = {}
    for (dataset, runs_by_variant), (table_title, table) in zip(datasets.items(), dataset_tables, strict=True):
        runs_by_method = {display_names[variant]: runs for variant, runs in runs_by_variant.items()}
        section = _build_section(table_title, table, runs_by_method, colors)
        sections.append(section)
        for name, figure in section.figures.items():
            pdfs_by_title[f"{dataset} {name}"] = plots.render_pdf(figure)
        for method in section.methods:
            for name, figure in method.figures.items():
                pdfs_by_title[f"{dataset} {method.name} {name}"] = plots.render_pdf(figure)

    environment = Environment(autoescape=True)
    environment.filters["render_svg_uri"] = plots.render_svg_uri
    environment.tests["highlighted"] = lambda cell: isinstance(cell, HighlightedCell)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    html = template.render(
        title=title,
        overview_title=overview_title,
        overview_table=overview_table,
        sections=sections,
        unfinished_directories=unfinished_directories,
    )
    return html, pdfs_by_title


def _build_section(
    title: str, table: pd.DataFrame, runs_by_method: dict[str, list[FinishedRun]], colors: dict[str, str]
) -> DatasetSection:
    histories_by_method = {method: [run.read_history() for run in runs_by_method[method]] for method in table["method"]}
    is_estimated = any(
        history.get("valid/estimated", pd.Series()).any()
        for histories in histories_by_method.values()
        for history in histories
    )
    validation_title = "Validation MRR (estimated)" if is_estimated else "Validation MRR"
    first_run = next(iter(runs_by_method.values()))[0]
    figures = {
        "Validation MRR": plots.plot_curves(histories_by_method, colors, "valid/mrr", validation_title),
        "Training loss": plots.plot_curves(histories_by_method, colors, "loss", "Training loss"),
        "Topology": plots.plot_topology(first_run.results["topology"]["pairs_by_count"]),
    }
    methods = []
    for method, histories in histories_by_method.items():
        method_figures = {
            "Sampling mix": plots.plot_sampling_mix(histories),
            "Pattern weights": plots.plot_pattern_weights(histories),
        }
        relation_table = build_relation_table(runs_by_method[method])
        methods.append(MethodDetails(method, colors[method], _drop_missing_figures(method_figures), relation_table))
    return DatasetSection(title, table, _drop_missing_figures(figures), methods)


def _drop_missing_figures(figures: dict[str, Figure | None]) -> dict[str, Figure]:
    return {name: figure for name, figure in figures.items() if figure is not None}
