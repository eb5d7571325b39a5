"""A report's output files. They overwrite only files that an earlier report wrote."""

import re
from functools import partial
from pathlib import Path

from targi.files import check_replaceable, write_atomically
from targi.reporting.plots import PDF_CREATOR

# Regular expressions that match the start of each file, as this or an earlier release writes it.
REPORT_SIGNATURES = {
    "report.md": rb"### MRR by method and dataset\n|### .*\n\n\| variant \|.* \| MRR \|",
    "report.csv": rb"dataset,variant,split,",
    "report.tex": rb"\\begin\{table\*\}\n\\centering\\small\n",
    "report.html": rb"(?s).*: targi report</title>",
}
SIGNATURE_BYTE_COUNT = 4096
MAX_STEM_LENGTH = 150  # keeps a figure's file name within the usual limit of 255 bytes


def check_destinations(directory: Path) -> None:
    """Raise `TargiError` if a report in `directory` would overwrite a file that is not a report."""
    for filename, signature in REPORT_SIGNATURES.items():
        check_replaceable(directory / filename, "a report by targi", partial(_matches_signature, signature))


def write_figures(pdfs_by_title: dict[str, bytes], directory: Path) -> None:
    """Write each PDF to a file named after its title, and delete the remaining figures of earlier reports."""
    previous_paths = {path for path in directory.glob("*.pdf") if PDF_CREATOR.encode() in path.read_bytes()}
    pdfs_by_path: dict[Path, bytes] = {}
    for title, content in pdfs_by_title.items():
        stem = re.sub(r"[^\w=+-]+", "_", title, flags=re.ASCII).strip("_")[:MAX_STEM_LENGTH]
        path = directory / f"{stem}.pdf"
        if path in pdfs_by_path:
            path = path.with_stem(f"{stem}_{len(pdfs_by_path)}")
        pdfs_by_path[path] = content
    for path in pdfs_by_path:
        check_replaceable(path, "a figure by targi", previous_paths.__contains__)
    for path, content in pdfs_by_path.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    for path in previous_paths - pdfs_by_path.keys():
        path.unlink()


def _matches_signature(signature: bytes, path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(signature, file.read(SIGNATURE_BYTE_COUNT)))
