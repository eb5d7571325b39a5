"""The `targi report` command."""

from pathlib import Path


def report(directory: Path, /, *, baseline: str | None = None, rename: list[str] | None = None) -> None:
    """Write tables, figures and an HTML page that compare finished runs.

    Args:
        directory: A run directory, a sweep directory, or any directory that contains them. The report is written here.
        baseline: The row that the others are compared with in a paired t-test. Default: the simplest trained method.
        rename: OLD=NEW: rename a row. Can be repeated.
    """
    from targi.files import write_text
    from targi.reporting.files import check_destinations, write_figures
    from targi.reporting.markup import format_csv, format_latex, format_markdown
    from targi.reporting.names import build_display_names
    from targi.reporting.page import render_report_page
    from targi.reporting.runs import collect_runs
    from targi.reporting.summary import summarize_runs
    from targi.reporting.tables import FILE_ONLY_COLUMNS, OVERVIEW_TITLE, build_dataset_tables, build_overview_table
    from targi.terminal import print_note, print_table

    check_destinations(directory)
    datasets, unfinished_directories = collect_runs(directory)
    run_by_variant = {variant: runs[0] for by_variant in datasets.values() for variant, runs in by_variant.items()}
    untrained_variants = {variant for variant, run in run_by_variant.items() if not run.is_trained}
    display_names = build_display_names(run_by_variant, untrained_variants, rename or [])
    summary = summarize_runs(datasets, display_names, baseline)
    tables = {OVERVIEW_TITLE: build_overview_table(summary)} | build_dataset_tables(summary)
    for title, table in tables.items():
        narrow_table = table.drop(columns=FILE_ONLY_COLUMNS, errors="ignore")
        print_table(list(narrow_table.columns), narrow_table.to_numpy().tolist(), title)

    html, pdfs = render_report_page(directory.resolve().name, datasets, display_names, tables, unfinished_directories)
    write_figures(pdfs, directory / "report-figures")
    write_text(directory / "report.md", format_markdown(tables))
    write_text(directory / "report.csv", format_csv(summary))
    write_text(directory / "report.tex", format_latex(tables))
    write_text(directory / "report.html", html)
    for path in unfinished_directories:
        print_note(f"excluded an unfinished run: {path}")
    baseline_name = display_names[summary["baseline"].iloc[0]]
    print_note(f"\nΔMRR and p are relative to {baseline_name}; p is from a t-test paired by seed.")
    print_note(
        f"Wrote {directory / 'report.html'}, with report.md, report.csv, report.tex and report-figures beside it."
    )
