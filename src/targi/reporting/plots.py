"""The report's Matplotlib figures. Each is embedded in the HTML page as SVG, and also saved as a PDF.

A `history` is one run's `metrics.csv`, indexed by step.
"""

import base64
import io
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import color_sequences, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from targi.graph.statistics.topology import PATTERNS

PDF_CREATOR = "targi report"  # marks the PDFs that a later report may replace
MAX_LEGEND_ROWS = 16  # more would be taller than the figure; the page's table also shows the colors
MAX_LEGEND_LABEL_LENGTH = 40
COLORS = [to_hex(color) for name in ("tab10", "tab20b", "tab20c") for color in color_sequences[name]]
GRAY = "#cfd8dc"
BLUE = "#4c9be8"
ORANGE = "#f2a541"


def get_color(index: int) -> str:
    """Return the color of the method with this index."""
    return COLORS[index % len(COLORS)]


def plot_curves(
    histories_by_method: Mapping[str, list[pd.DataFrame]], colors: Mapping[str, str], column: str, title: str
) -> Figure | None:
    """Plot each method's mean of `column` over seeds, with the range shaded. Return `None` if no method logged it."""
    methods = [method for method, histories in histories_by_method.items() if column in histories[0]]
    if not methods:
        return None
    figure, axes = _create_figure(title, "step")
    for method in methods:
        values = pd.concat([history[column] for history in histories_by_method[method]], axis=1).dropna(how="all")
        axes.plot(values.mean(axis=1), color=colors[method], marker=".")
        axes.fill_between(values.index, values.min(axis=1), values.max(axis=1), color=colors[method], alpha=0.12, lw=0)
    if len(methods) <= MAX_LEGEND_ROWS:
        labels = [method[:MAX_LEGEND_LABEL_LENGTH] for method in methods]
        legend = axes.legend(axes.lines, labels, fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)  # a name may contain `$`
    return figure


def plot_sampling_mix(histories: list[pd.DataFrame]) -> Figure | None:
    """Plot each sampler's fraction of the negatives, and ARNS's β. Return `None` if the sampler is not a mixture."""
    fractions = _average_columns(histories, "mix/").dropna(how="all")
    if fractions.empty:
        return None
    figure, axes = _create_figure("Sampling mix after each validation", "step")
    beta = fractions.pop("beta") if "beta" in fractions else None
    axes.stackplot(fractions.index, fractions.T, labels=list(fractions.columns), colors=[GRAY, BLUE, ORANGE, *COLORS])
    if beta is not None:
        axes.plot(beta, color="black", marker=".", label="β")
    axes.legend(loc="lower left", ncols=4, fontsize=8)
    return figure


def plot_pattern_weights(histories: list[pd.DataFrame]) -> Figure | None:
    """Plot each layer's final weight of each topological pattern. Return `None` if the model has no such weights."""
    weights = _average_columns(histories, "pattern/")
    if weights.empty:
        return None
    final_weights = weights.iloc[-1]
    layer_and_pattern = pd.MultiIndex.from_tuples(name.split("/") for name in final_weights.index)
    table = final_weights.set_axis(layer_and_pattern).unstack(0)  # [pattern, layer]
    table = table.loc[[pattern for pattern in PATTERNS if pattern in table.index]]
    figure, axes = _create_figure("Pattern weights at the last epoch", "")
    group_width = 0.8
    bar_width = group_width / table.shape[1]
    for i, layer in enumerate(table):
        positions = np.arange(len(table)) - group_width / 2 + (i + 0.5) * bar_width
        axes.bar(positions, table[layer], bar_width, label=f"layer {layer}")
    axes.set_xticks(range(len(table)), table.index)
    axes.margins(y=0.2)
    axes.legend(loc="upper right", ncols=4, fontsize=8)
    return figure


def plot_topology(pairs_by_count: dict[str, int]) -> Figure:
    """Plot how many relation pairs have each number of topological patterns, as in Figure 2 of the TARGI paper."""
    figure, axes = _create_figure("Relation pairs in the inference graph", "number of patterns per pair")
    bars = axes.bar(list(pairs_by_count), list(pairs_by_count.values()), color=BLUE)
    axes.bar_label(bars, fontsize=8)
    return figure


def render_pdf(figure: Figure) -> bytes:
    """Render `figure` as a reproducible PDF."""
    buffer = io.BytesIO()
    metadata = {"Creator": PDF_CREATOR, "CreationDate": None}
    with rc_context({"pdf.fonttype": 42}):  # TrueType, which publishers require
        figure.savefig(buffer, format="pdf", bbox_inches="tight", metadata=metadata)
    return buffer.getvalue()


def render_svg_uri(figure: Figure) -> str:
    """Render `figure` as SVG in a `data:` URI."""
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _average_columns(histories: list[pd.DataFrame], prefix: str) -> pd.DataFrame:
    """Return the per-step means of the columns that start with `prefix`, with the prefix removed."""
    columns = [name for name in histories[0] if str(name).startswith(prefix)]
    means = pd.concat(histories)[columns].groupby(level=0).mean()
    return means.rename(columns=lambda name: name.removeprefix(prefix))


def _create_figure(title: str, x_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, 3))
    axes = figure.add_axes((0.12, 0.16, 0.85, 0.73))
    axes.set_title(title, fontsize=10)
    axes.set_xlabel(x_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
