"""The state that all requests share: the current `Predictor`, its cached results and the audit."""

import threading
import time
from functools import lru_cache
from typing import Any, Protocol

from targi.errors import TargiError, describe_out_of_memory, is_out_of_memory
from targi.graph.explanation import Triple
from targi.graph.graph import Graph
from targi.io.label_matching import canonicalize_fact
from targi.io.writers import to_records
from targi.prediction.predictor import Predictor
from targi.server.decisions import DecisionFile
from targi.server.limits import DEFAULT_SEARCH_BUDGET

type ResultRow = dict[str, Any]  # a row of one of the `Predictor`'s DataFrames, by column name

POLL_INTERVAL_SECONDS = 0.25  # the decision file is polled because other processes may append to it
MAX_LISTED_ROWS = 500  # predicted links or suspects per list
RESULT_CACHE_SIZE = 16  # lists, each for one combination of filters


class PredictorFactory(Protocol):
    """Creates a `Predictor` for the served graph with the `reviewed` decisions applied."""

    def __call__(self, *, reviewed: dict[Triple, str]) -> Predictor: ...


class PredictionCache:
    """LRU caches of a `Predictor`'s slow results. They stay valid until a decision changes the graph."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

        # Closures, unlike cached methods, form no reference cycle, so a replaced `Predictor` is freed at once.
        @lru_cache(RESULT_CACHE_SIZE)
        def get_links(relation: str | None, entity_type: str | None, implied: bool) -> list[ResultRow]:
            frame = predictor.predict(
                relation=relation, type=entity_type, implied=implied, top=MAX_LISTED_ROWS, search=DEFAULT_SEARCH_BUDGET
            )
            return to_records(frame)

        @lru_cache(RESULT_CACHE_SIZE)
        def get_rules(relation: str, top: int) -> list[ResultRow]:
            return to_records(predictor.rules(relation, top=top))

        self.get_links = get_links
        self.get_rules = get_rules


class BackgroundAudit:
    """An audit of the known facts, which starts in a background thread on construction.

    Attributes:
        progress: The completed fraction. It is 0 while the error detector is being trained.
        rows: The suspects, or `None` until the audit has succeeded.
        notes: The notes of the audit's result.
        error: The message of a failure, or an empty string.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.progress = 0.0
        self.rows: list[ResultRow] | None = None
        self.notes: list[str] = []
        self.error = ""
        threading.Thread(target=self._run_audit, daemon=True).start()

    @property
    def is_finished(self) -> bool:
        """Whether the audit has succeeded or failed."""
        return self.rows is not None or bool(self.error)

    def _run_audit(self) -> None:
        try:
            frame = self.predictor.score(top=MAX_LISTED_ROWS, progress=self._set_progress)
            self.notes = frame.attrs["notes"]
            self.rows = to_records(frame[frame["problem"] != ""])  # assigned last, as it signals completion
        except Exception as error:
            self.error = describe_error(error)

    def _set_progress(self, completed_count: int, total_count: int) -> None:
        self.progress = completed_count / max(total_count, 1)


class ServerState:
    """The served graph and its current `Predictor`, which a background thread replaces when decisions change.

    `predictor` and `cache` exist once `ready` is set. A request should read each of them only once, as they may be
    replaced at any time.

    Args:
        name: The graph's display name.
        graph: The original graph, with no decision applied.
        notes: Notes on how the graph was read.
        decisions: The decision file.
        create_predictor: Creates the first `Predictor`.
        source: The source from which `graph` was read, or None. It may contain a password, so it must not be shown.
    """

    predictor: Predictor
    cache: PredictionCache

    def __init__(
        self,
        name: str,
        graph: Graph,
        notes: list[str],
        decisions: DecisionFile,
        create_predictor: PredictorFactory,
        source: str | None = None,
    ) -> None:
        self.name = name
        self.source = source
        self.graph = graph
        self.notes = notes
        self.decisions = decisions
        self.start_time = time.monotonic()
        self.ready = threading.Event()
        self.error = ""  # why the latest decisions could not be applied
        self._create_predictor = create_predictor
        self._applied_decisions: dict[Triple, str] | None = None
        self._audit: BackgroundAudit | None = None
        self._audit_lock = threading.Lock()
        self._closed = threading.Event()

    def prepare(self) -> None:
        """Create the first `Predictor`, set `ready`, and start the thread that applies new decisions."""
        self._applied_decisions = self.decisions.get_decisions()
        self.predictor = self._create_predictor(reviewed=self._applied_decisions)
        self.cache = PredictionCache(self.predictor)
        # A warm-up query loads the kernels and builds the name indexes before the first request.
        graph = self.predictor.graph
        head, relation, _ = graph.get_triple_labels(graph.facts[:1])[0]
        self.predictor.predict(head, relation, top=1, explain=True)
        self.ready.set()
        threading.Thread(target=self._poll_decisions, daemon=True).start()

    def close(self) -> None:
        """Stop applying new decisions, and restore any that the decision file has lost."""
        self._closed.set()
        self.decisions.close()

    @property
    def current_graph(self) -> Graph:
        """The current `Predictor`'s graph, or the original graph until the server is ready."""
        return self.predictor.graph if self.ready.is_set() else self.graph

    @property
    def is_up_to_date(self) -> bool:
        """Whether the current `Predictor` reflects every decision in the file."""
        return self.ready.is_set() and self.decisions.get_decisions() is self._applied_decisions

    def filter_undecided(self, rows: list[ResultRow]) -> list[ResultRow]:
        """Return the `rows` whose triples are neither accepted nor rejected."""
        decisions = self.decisions.get_decisions()
        return [row for row in rows if canonicalize_fact(self.graph, get_row_triple(row)) not in decisions]

    def get_audit(self, restart: bool = False) -> BackgroundAudit:
        """Return the audit, which the first call starts. `restart` replaces a finished audit with a new one."""
        with self._audit_lock:
            if self._audit is None or (restart and self._audit.is_finished):
                self._audit = BackgroundAudit(self.predictor)
            return self._audit

    def _poll_decisions(self) -> None:
        """Apply changed decisions until `close`. After a failure, the previous `Predictor` stays in use."""
        failed_decisions = None  # not retried until the file changes
        while not self._closed.wait(POLL_INTERVAL_SECONDS):
            decisions = None
            try:
                self.decisions.restore_lost_decisions()
                decisions = self.decisions.get_decisions()
                if decisions is failed_decisions:
                    continue
                if decisions is not self._applied_decisions:
                    self._apply_decisions(decisions)
                self.error = ""
            except Exception as error:
                self.error = describe_error(error)
                failed_decisions = decisions

    def _apply_decisions(self, decisions: dict[Triple, str]) -> None:
        predictor = self.predictor.with_review(decisions)
        if predictor.graph is not self.predictor.graph:
            self.cache = PredictionCache(predictor)
        self.predictor = predictor
        self._applied_decisions = decisions


def get_row_triple(row: ResultRow) -> Triple:
    """Return the head, relation and tail labels of a result row."""
    return row["head"], row["relation"], row["tail"]


def describe_error(error: Exception) -> str:
    """Return a one-line message for a failure in a background thread."""
    if is_out_of_memory(error):
        return describe_out_of_memory(error)
    return str(error) if isinstance(error, TargiError | OSError) else repr(error)
