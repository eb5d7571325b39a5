"""The `targi apply` command."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from targi.cli.options import DEFAULT_INPUT_OPTIONS, FactsArgument, InputOptions
from targi.errors import TargiError


def apply_decisions(
    facts: FactsArgument,
    reviewed: str,
    /,
    *,
    out: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    overwrite: bool = False,
    input_options: InputOptions = DEFAULT_INPUT_OPTIONS,
) -> None:
    """Write a copy of the facts with review decisions applied, or a change set for a database.

    Args:
        reviewed: The file of decisions.
        out: A file in the format of FACTS, a directory or .zip for several, a .sql, .cypher or .ru change set, or -.
        overwrite: Replace --out if it is an existing file. An input is never replaced.
    """
    from targi.export.corrections import Corrections
    from targi.files import write_atomically
    from targi.io.writers import STANDARD_OUTPUT, check_outside_inputs
    from targi.terminal import print_note

    if out != STANDARD_OUTPUT:
        check_outside_inputs(out, facts, reviewed, input_options.nodes, input_options.read_options.mapping)
        _check_output_is_new(out, overwrite)
    corrections = Corrections(facts, input_options.read_options, reviewed, input_options.nodes)
    for note in corrections.notes:
        print_note(note)
    if out == STANDARD_OUTPUT:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "output")
            corrections.write(path, corrections.file_name)
            with path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        with write_atomically(out) as temporary_path:
            corrections.write(temporary_path, out.name)
            _check_output_is_new(out, overwrite)  # it may have been created meanwhile
    added, removed = corrections.amended.changes
    destination = "standard output" if out == STANDARD_OUTPUT else out
    print_note(f"Wrote {destination}. Facts added: {len(added):,}. Facts removed: {len(removed):,}.")


def _check_output_is_new(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        if any(not entry.name.endswith(".partial") for entry in path.iterdir()):
            raise TargiError(f"--out {path} is a directory that is not empty; choose another path")
    elif os.path.lexists(path) and not (overwrite and path.is_file()):
        raise TargiError(f"--out {path} exists; choose another path, or pass --overwrite to replace a regular file")
