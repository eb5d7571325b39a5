"""Terminal output. Text is escaped, so that a label is never interpreted as Rich markup or as a control code."""

import math
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

# The C0 and C1 control characters except the newline, mapped to their Python escape sequences.
_CONTROL_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) != "\n"}
_PIPED_CONSOLE_WIDTH = 10_000  # wide enough that Rich wraps no table row
_MAX_REMARK_WIDTH = 120  # longer lines of prose are hard to read
_UNLIMITED_WIDTH = 1 << 30
_REMARK_INDENT = " " * 6


def make_plain_text(value: object) -> Text:
    """Return `str(value)` as Rich text, with no markup and with control characters escaped."""
    return Text(str(value).translate(_CONTROL_ESCAPES))


def create_console(stderr: bool = False) -> Console:
    """Return a console that does not wrap lines when its output is piped."""
    console = Console(stderr=stderr)
    return console if console.is_terminal else Console(stderr=stderr, width=_PIPED_CONSOLE_WIDTH)


def print_note(message: str) -> None:
    """Print `message` to stderr, so that stdout contains only results."""
    create_console(stderr=True).print(make_plain_text(message), soft_wrap=True)


@contextmanager
def show_progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback `(completed, total)` that updates a progress bar. The bar is drawn only if stderr is a TTY."""
    console = create_console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=None)
        yield lambda completed, total: progress.update(task, completed=completed, total=total)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table to stdout, wrapping its cells to the terminal's width."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(make_plain_text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_format_cell, row))
    console = create_console()
    if title:
        console.print(make_plain_text(f"\n{title}"), style="bold", soft_wrap=True)
    console.print(table)


def print_aligned_rows(header: Sequence[str], rows: Sequence[Sequence[object]], remarks: Sequence[str]) -> None:
    """Print rows in aligned columns. Unlike `print_table`, this never wraps a cell and is fast for long lists.

    Args:
        header: The column names.
        rows: The cells of each row.
        remarks: Text to print below each row, or an empty sequence for none.
    """
    lines = [[_format_cell(cell).plain for cell in row] for row in (header, *rows)]
    column_widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    remark_width = _UNLIMITED_WIDTH
    if create_console().is_terminal:
        remark_width = min(_MAX_REMARK_WIDTH, shutil.get_terminal_size().columns)

    def print_line(cells: list[str]) -> None:
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, column_widths, strict=True)]
        print("  ".join(padded).rstrip())

    print_line(lines[0])
    for index, cells in enumerate(lines[1:]):
        print_line(cells)
        if remarks and remarks[index]:
            remark = make_plain_text(remarks[index]).plain
            print(textwrap.fill(remark, remark_width, initial_indent=_REMARK_INDENT, subsequent_indent=_REMARK_INDENT))


def _format_cell(value: object) -> Text:
    """Format a float with three decimals, and None or NaN as an empty cell."""
    if isinstance(value, float):
        return make_plain_text("" if math.isnan(value) else f"{value:.3f}")
    return make_plain_text("" if value is None else value)
