"""Tables as Markdown, CSV and LaTeX. Cells are escaped, as dataset and method names come from the user."""

import re

import pandas as pd

from targi.files import escape_spreadsheet_cell
from targi.reporting.tables import HighlightedCell

# An underscore between two word characters is literal in Markdown, and is left unescaped for readability.
MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)")
LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, it would open an optional argument of the preceding `\\`
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def format_csv(summary: pd.DataFrame) -> str:
    """Format `summary` as CSV, with cells that a spreadsheet would evaluate as formulas escaped."""
    text: str = summary.map(escape_spreadsheet_cell).to_csv(index=False)
    return text


def format_markdown(tables: dict[str, pd.DataFrame]) -> str:
    """Format each of `tables` as a Markdown table, with its key as the heading."""
    blocks = []
    for title, table in tables.items():
        rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
        lines = [f"| {' | '.join(map(_format_markdown_cell, row))} |" for row in rows]
        blocks += [f"### {_format_markdown_cell(title)}", "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"


def format_latex(tables: dict[str, pd.DataFrame]) -> str:
    """Format each of `tables` as a LaTeX table that needs the booktabs package, with its key as the caption."""
    lines = []
    for title, table in tables.items():
        header, *rows = (
            " & ".join(map(_format_latex_cell, row)) + r" \\" for row in [table.columns, *table.to_numpy()]
        )
        alignments = "l" + "r" * (table.shape[1] - 1)
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{_format_latex_cell(title)}}}",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table*}",
            "",
        ]
    return "\n".join(lines)


def _format_markdown_cell(cell: str) -> str:
    escaped = MARKDOWN_SPECIAL_PATTERN.sub(lambda match: f"\\{match[0]}", cell)
    return f"**{escaped}**" if isinstance(cell, HighlightedCell) else escaped


def _format_latex_cell(cell: str) -> str:
    escaped = cell.translate(str.maketrans(LATEX_ESCAPES))
    return rf"\textbf{{{escaped}}}" if isinstance(cell, HighlightedCell) else escaped
