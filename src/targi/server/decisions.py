"""The append-only log of review decisions, which browser tabs and server processes can share safely."""

import csv
import io
import math
import os
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from targi.errors import TargiError
from targi.files import escape_spreadsheet_cell, sync_directory, write_text, write_to_fallback_path
from targi.graph.explanation import Triple
from targi.graph.graph import Graph
from targi.io.decision_log import DecisionLog, FactHistory
from targi.io.formats import open_tables
from targi.io.label_matching import LabelMatcher, canonicalize_fact
from targi.io.lists import UNDECIDED, DecisionRow, find_decision_columns, read_decision_rows
from targi.io.options import ReadOptions

HEADER = ["head", "relation", "tail", "decision", "time"]
SEPARATORS_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}
TIME_RESOLUTION_SECONDS = 0.001  # each row is at least this much later than all earlier rows, so that none tie


class DecisionUpdate(NamedTuple):
    """A new decision on a fact. With an `expected_decision`, it is a compare-and-set operation."""

    fact: Triple  # labels, not display names
    decision: str
    expected_decision: str | None = None  # the decision that the client last saw


class DecisionConflictError(TargiError):
    """Another client changed a fact's decision after this client last saw it."""


class DecisionFileLayout(NamedTuple):
    """The columns and separator of a decision file."""

    column_indices: list[int | None]  # the index of each `HEADER` column, or `None` if the file omits it
    column_count: int
    separator: str


class DecisionFile:
    """A thread-safe and process-safe CSV or TSV file of decisions, in which a fact's latest row applies.

    It remembers the decisions that a server recorded. If the file loses any, as when an editor saves a stale copy, they
    still apply, and they are appended again.

    Args:
        path: The file, which the first decision creates. An existing file keeps its columns and separator.
        graph: Resolves entity and relation names in the file to labels.

    Attributes:
        notes: Messages about the rows that match nothing, or that match inexactly.
    """

    def __init__(self, path: Path, graph: Graph) -> None:
        self.path = Path(os.path.realpath(path.expanduser()))
        self.graph = graph
        is_writable = os.access(self.path if self.path.exists() else self.path.parent, os.W_OK)
        if not is_writable or self.path.is_dir():
            raise TargiError(f"cannot write decisions to {path}; choose another file with --reviewed")
        if self.path.suffix.lower() not in SEPARATORS_BY_SUFFIX:
            raise TargiError(f"--reviewed must be a .csv or .tsv file, not {path}")
        self.notes: list[str] = []
        self._thread_lock = threading.RLock()
        self._file_lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
        self._matcher = LabelMatcher(graph)
        self._log = DecisionLog([], self._matcher)  # the file's content
        self._recorded: dict[Triple, FactHistory] = {}  # what a server has written, which must not be lost
        self._lost: dict[Triple, str] = {}  # the recorded decisions that the file no longer has
        self._decisions: dict[Triple, str] = {}
        self._layout = self._create_default_layout()
        self._file_signature: tuple[int, ...] | None = None
        self._polled_signature: tuple[int, ...] | None = None
        self.get_decisions()  # reports an invalid file at startup

    def get_decisions(self) -> dict[Triple, str]:
        """Return the accepted and rejected facts, reloading the file if another process has changed it.

        An undirected edge is listed once, as `canonicalize_fact` gives it. The result is the same object until the
        decisions change, so callers can detect changes by identity. They must not modify it.
        """
        with self._thread_lock:
            if self._read_file_signature() != self._file_signature:
                with self._file_lock:
                    self._reload_file()
            return self._decisions

    def append_decisions(self, updates: Sequence[DecisionUpdate]) -> None:
        """Append all of `updates` or none, after any lost decisions, and flush them to disk.

        Raises:
            DecisionConflictError: A fact's current decision is neither the expected nor the new one.
        """
        updates = [update._replace(fact=canonicalize_fact(self.graph, update.fact)) for update in updates]
        with self._thread_lock, self._file_lock:
            decisions = dict(self.get_decisions())
            for fact, decision, expected_decision in updates:
                current_decision = decisions.get(fact, UNDECIDED)
                if expected_decision is not None and current_decision not in (expected_decision, decision):
                    raise DecisionConflictError(f"This fact is now {current_decision}, by another tab or person.")
                decisions[fact] = decision
            self._record_decisions([*self._lost.items(), *((update.fact, update.decision) for update in updates)])
            if updates:
                self._decisions = {fact: decision for fact, decision in decisions.items() if decision != UNDECIDED}

    def restore_lost_decisions(self) -> None:
        """Append the lost decisions, unless the file has changed since the last call and so may be mid-save."""
        with self._thread_lock:
            self.get_decisions()
            if self._lost and self._file_signature == self._polled_signature:
                self.append_decisions([])
            self._polled_signature = self._file_signature

    def close(self) -> None:
        """Append any lost decisions.

        Raises:
            TargiError: If the file can no longer be read or written. The message names a copy of the decisions.
        """
        with self._thread_lock:
            try:
                self.get_decisions()
                if self._lost:
                    self.append_decisions([])
            except (TargiError, OSError) as error:
                if self._recorded:
                    copy_path = write_to_fallback_path(self.path, "recovered", self._write_recorded_decisions)
                    raise TargiError(f"{error}. The recorded decisions were written to {copy_path}") from error

    def _reload_file(self) -> None:
        signature = self._read_file_signature()
        log = DecisionLog(read_decision_rows(self.path if signature else None), self._matcher)
        self._layout = self._read_layout() if signature else self._create_default_layout()
        self._lost = {
            fact: recorded.row.decision
            for fact, recorded in self._recorded.items()
            if _is_decision_lost(recorded, log.histories.get(fact))
        }
        for fact, history in log.histories.items():
            has_server_time = history.is_matched and not math.isnan(history.time)
            if fact not in self._lost and (has_server_time or fact in self._recorded):
                self._recorded[fact] = history
        decisions = log.get_decisions() | self._lost
        self._decisions = {fact: decision for fact, decision in decisions.items() if decision != UNDECIDED}
        self.notes = log.format_notes()
        self._log = log
        self._file_signature = signature

    def _record_decisions(self, decisions: list[tuple[Triple, str]]) -> None:
        """Append `decisions` with increasing times, even if the clock is behind the file's times."""
        start_time = max(time.time(), self._log.latest_time + TIME_RESOLUTION_SECONDS)
        times = [start_time + index * TIME_RESOLUTION_SECONDS for index in range(len(decisions))]
        rows = [
            DecisionRow(fact, decision, datetime.fromtimestamp(row_time, UTC).isoformat(timespec="microseconds"))
            for (fact, decision), row_time in zip(decisions, times, strict=True)
        ]
        self._append_rows([(*row.fact, row.decision, row.time_text) for row in rows])
        for row, row_time in zip(rows, times, strict=True):
            self._recorded[row.fact] = self._log.add_row(row, row_time)
        self._lost = {}
        self._file_signature = self._read_file_signature()

    def _write_recorded_decisions(self, path: Path) -> None:
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter=self._create_default_layout().separator)
        writer.writerow(HEADER)
        for fact, history in self._recorded.items():
            writer.writerow(map(escape_spreadsheet_cell, (*fact, history.row.decision, history.row.time_text)))
        write_text(path, f"\ufeff{buffer.getvalue()}")

    def _append_rows(self, rows: list[tuple[str, ...]]) -> None:
        """Append `rows`, whose cells are in `HEADER` order, with a single write."""
        layout = self._layout
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter=layout.separator)
        with self.path.open("a+b", buffering=0) as file:
            original_size = file.seek(0, os.SEEK_END)
            if original_size:
                file.seek(original_size - 1)
                if file.read(1) != b"\n":
                    buffer.write("\r\n")
            else:
                buffer.write("\ufeff")  # Excel needs the byte order mark to detect UTF-8
                writer.writerow(HEADER)
            for row in rows:
                cells = dict(zip(layout.column_indices, map(escape_spreadsheet_cell, row), strict=True))
                writer.writerow([cells.get(index, "") for index in range(layout.column_count)])
            content = buffer.getvalue().encode()
            try:
                if file.write(content) != len(content):
                    raise OSError("the disk is full")
                os.fsync(file.fileno())
            except OSError:
                file.truncate(original_size)  # a partial row would make the file unreadable
                raise
        if not original_size:
            sync_directory(self.path.parent)

    def _read_file_signature(self) -> tuple[int, ...]:
        """Return the inode, size and modification time, or an empty tuple if the file is missing or empty."""
        if not self.path.exists():
            return ()
        status = self.path.stat()
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status.st_size else ()

    def _create_default_layout(self) -> DecisionFileLayout:
        separator = SEPARATORS_BY_SUFFIX[self.path.suffix.lower()]
        return DecisionFileLayout(list(range(len(HEADER))), len(HEADER), separator)

    def _read_layout(self) -> DecisionFileLayout:
        table = next(open_tables(self.path, ReadOptions()))
        columns = find_decision_columns(table)
        if not str(table.encoding).lower().startswith("utf-8") or table.separator in (None, " "):
            raise TargiError(f"cannot append decisions to {self.path}; save it as CSV in UTF-8")
        return DecisionFileLayout([*columns.required, columns.time], len(columns.header.names), str(table.separator))


def _is_decision_lost(recorded: FactHistory, current: FactHistory | None) -> bool:
    """Return whether a fact's `recorded` row is missing from the file, as opposed to edited or superseded."""
    if current is None:
        return recorded.row.decision != UNDECIDED
    if current.row.decision == recorded.row.decision or current.time > recorded.time:
        return False
    return current.row_count < recorded.row_count
