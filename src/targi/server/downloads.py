"""Downloads of the accepted links and of the corrected graph.

All reflect the decision file, including decisions that the current `Predictor` has not applied yet. The corrected
graph is what `targi apply` writes, from the source as it is at the time of the request.
"""

import csv
import io
import mimetypes
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import quote

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from targi.export.edits import UnsupportedFormatError
from targi.files import escape_spreadsheet_cell
from targi.graph.explanation import TRIPLE_COLUMNS, Triple
from targi.graph.graph import Graph
from targi.io.amendments import GraphAmendments, GraphChanges
from targi.server.state import ServerState

if TYPE_CHECKING:
    from targi.export.corrections import Corrections

CHUNK_ROW_COUNT = 20_000  # bounds the memory that the labels of a large graph take while it is streamed
CHUNK_BYTE_COUNT = 1 << 20


def create_download_router(state: ServerState) -> APIRouter:
    """Create the routes `/accepted.csv`, `/corrected` and `/corrected.csv`."""
    router = APIRouter()
    source_lock = threading.Lock()  # each read of the source takes as much memory as the graph

    def compute_changes() -> GraphChanges:
        return GraphAmendments.read(state.graph, reviewed=state.decisions.get_decisions()).compute_changes(state.graph)

    def create_corrected_response(requires_csv: bool) -> StreamingResponse:
        from targi.export.corrections import Corrections  # imports the library of every format

        layout = state.graph.layout
        if state.source is None or layout is None or Path(state.source).is_fifo():  # it cannot be read again
            return _create_triples_response(state.graph, compute_changes())
        with source_lock:
            corrections = Corrections(state.source, layout.options, state.decisions.get_decisions(), state.graph.nodes)
            if requires_csv and not corrections.file_name.lower().endswith(".csv"):
                return _create_triples_response(corrections.amended.original, corrections.amended.changes)
            try:
                return _create_file_response(corrections, "corrected.csv" if requires_csv else corrections.file_name)
            except UnsupportedFormatError as error:
                return _create_file_response(corrections, error.change_set_name)

    @router.get("/accepted.csv", response_class=StreamingResponse)
    def download_accepted_facts() -> StreamingResponse:
        """Download the accepted facts that are not in the original graph."""
        return _create_csv_response("accepted.csv", sorted(compute_changes().added))

    @router.get("/corrected", response_class=StreamingResponse)
    def download_corrected_source() -> StreamingResponse:
        """Download the source with the decisions applied, in its own format, or else as a change set."""
        return create_corrected_response(requires_csv=False)

    @router.get("/corrected.csv", response_class=StreamingResponse)
    def download_corrected_graph() -> StreamingResponse:
        """Download the corrected source if it is a CSV file, and otherwise its facts as head, relation and tail."""
        return create_corrected_response(requires_csv=True)

    return router


def _create_file_response(corrections: Corrections, file_name: str) -> StreamingResponse:
    """Write the entire output before responding, so that an error is a status and not a truncated file."""
    content = tempfile.TemporaryFile()  # noqa: SIM115 - `_read_chunks` closes it
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "output")
        corrections.write(path, file_name)
        with path.open("rb") as file:
            shutil.copyfileobj(file, content)
    media_type, compression = mimetypes.guess_file_type(file_name)
    headers = {
        "content-disposition": _format_disposition(file_name),
        "content-length": str(content.tell()),
        "content-type": media_type if media_type and not compression else "application/octet-stream",  # no charset
    }
    return StreamingResponse(_read_chunks(content), headers=headers)


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(CHUNK_BYTE_COUNT):
            yield chunk


def _format_disposition(file_name: str) -> str:
    encoded_name = quote(file_name, safe="", errors="replace")
    parameter = f'filename="{file_name}"' if encoded_name == file_name else f"filename*=utf-8''{encoded_name}"
    return f"attachment; {parameter}"


def _create_triples_response(graph: Graph, changes: GraphChanges) -> StreamingResponse:
    kept_facts = (fact for fact in _iterate_facts(graph) if fact not in changes.removed)
    return _create_csv_response("corrected.csv", chain(kept_facts, sorted(changes.added)))


def _iterate_facts(graph: Graph) -> Iterator[Triple]:
    for start in range(0, len(graph.facts), CHUNK_ROW_COUNT):
        yield from graph.get_triple_labels(graph.facts[start : start + CHUNK_ROW_COUNT])


def _create_csv_response(file_name: str, facts: Iterable[Triple]) -> StreamingResponse:
    headers = {"content-disposition": _format_disposition(file_name)}
    return StreamingResponse(_generate_csv_chunks(facts), media_type="text/csv", headers=headers)


def _generate_csv_chunks(facts: Iterable[Triple]) -> Iterator[str]:
    yield f"\ufeff{','.join(TRIPLE_COLUMNS)}\r\n"  # Excel needs the byte order mark to detect UTF-8
    for chunk in batched(facts, CHUNK_ROW_COUNT, strict=False):
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(escape_spreadsheet_cell, fact) for fact in chunk)
        yield buffer.getvalue()
