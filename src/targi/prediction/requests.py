"""Validated requests to a `Predictor`, with names resolved to a graph's indices.

A request needs only the graph. So a command builds it, and reports any error, before it waits for the `Predictor`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import ndarray

from targi.errors import TargiError, validate_integer
from targi.graph.explanation import Triple
from targi.graph.graph import Graph
from targi.graph.names import IsolatedEntityError
from targi.io.formats import TableSource
from targi.io.load import read_triples
from targi.prediction.candidate_filter import CandidateFilter, CandidateSource
from targi.prediction.input_columns import InputColumnReader

if TYPE_CHECKING:
    import pandas as pd

QUERY_PLACEHOLDER = "?"  # marks the end to predict in a row of queries
MAX_SUGGESTION_LOOKUPS = 20  # unknown names in a batch that get their closest matches; each one scans all names


class InvalidRow(NamedTuple):
    """An input row that cannot be answered, and why."""

    triple: Triple
    error: str


class IsolatedQuery(NamedTuple):
    """A query from an entity that is in the node table, but has no index in the graph."""

    label: str
    directed_relation: int


class RequestBatch(NamedTuple):
    """The rows of a table of queries or triples. An invalid row does not stop the others.

    Attributes:
        row_count: The number of input rows.
        row_indices: `[V]` the zero-based input row of each of `indexed_rows`.
        indexed_rows: `[V, 2]` queries or `[V, 3]` triples, in the graph's indices.
        invalid_rows: The rows that cannot be answered, by input row.
        isolated_queries: The queries from isolated entities, by input row.
        notes: Messages for the user about the input.
        input_frame: The caller's index and columns to keep, with a row for each input row, or None.
    """

    row_count: int
    row_indices: ndarray
    indexed_rows: ndarray
    invalid_rows: dict[int, InvalidRow]
    isolated_queries: dict[int, IsolatedQuery]
    notes: list[str]
    input_frame: pd.DataFrame | None = None

    def select_shard(self, index: int, count: int) -> RequestBatch:
        """Return part `index`, counted from 1, of `count` equal parts of the input rows."""
        if not 1 <= index <= count <= self.row_count:
            raise TargiError(f"shard {index}/{count} does not exist among {self.row_count:,} queries")
        rows = np.array_split(np.arange(self.row_count), count)[index - 1]
        row_range = range(rows[0], rows[-1] + 1)
        in_shard = np.isin(self.row_indices, rows)
        return self._replace(
            row_indices=self.row_indices[in_shard],
            indexed_rows=self.indexed_rows[in_shard],
            invalid_rows={row: invalid for row, invalid in self.invalid_rows.items() if row in row_range},
            isolated_queries={row: query for row, query in self.isolated_queries.items() if row in row_range},
        )


@dataclass(frozen=True, kw_only=True)
class PredictionRequest:
    """One query, or a search over several."""

    entity: int | None  # None for a search of the graph, or for an isolated entity
    isolated_entity: str | None  # the entity's label, if the graph has no index for it
    relation: int | None
    directed_relations: ndarray  # the relations to query from the entity
    candidates: CandidateFilter
    top: int
    explain: bool
    implied: bool
    max_queries: int | None

    @classmethod
    def from_options(
        cls,
        graph: Graph,
        *,
        head: str | None,
        relation: str | None,
        tail: str | None,
        entity: str | None,
        top: int,
        explain: bool,
        among: CandidateSource | None,
        entity_type: str | None,
        implied: bool,
        search: int | None,
    ) -> PredictionRequest:
        """Validate and resolve the arguments of `Predictor.predict`."""
        validate_integer("top", top)
        if search is not None:
            validate_integer("search", search)
        entity_names = [name for name in (head, tail, entity) if name is not None]
        if len(entity_names) > 1:
            raise TargiError("pass at most one of head, tail and entity; to check a complete triple, use `score`")

        relation_index = None if relation is None else graph.relation_names.find_index(relation)
        relations = np.arange(graph.num_relations) if relation_index is None else np.array([relation_index])
        directions = []
        if tail is None:
            directions.append(relations)
        if head is None:
            directions.append(graph.invert_relations(relations))
        directed_relations = np.concatenate(directions)

        entity_index = None
        isolated_entity = None
        if entity_names:
            try:
                entity_index = graph.find_entity(entity_names[0], directed_relations)
            except IsolatedEntityError as error:
                isolated_entity = error.label
        return cls(
            entity=entity_index,
            isolated_entity=isolated_entity,
            relation=relation_index,
            directed_relations=directed_relations,
            candidates=CandidateFilter.from_options(graph, among, entity_type, directed_relations),
            top=top,
            explain=explain,
            implied=implied,
            max_queries=search,
        )

    @property
    def queries(self) -> ndarray:
        """`[Q, 2]` the queries from `entity`, which must not be None."""
        return np.column_stack([np.full(len(self.directed_relations), self.entity), self.directed_relations])

    @property
    def is_single_query(self) -> bool:
        """Whether the request gives a relation, and its head or its tail."""
        return self.relation is not None and len(self.directed_relations) == 1


@dataclass(frozen=True, kw_only=True)
class BatchPredictionRequest:
    """One shard of a table of queries."""

    batch: RequestBatch
    has_error_column: bool  # true in every shard if any has an invalid row, so that all have the same columns
    candidates: CandidateFilter
    top: int
    explain: bool

    @classmethod
    def from_options(
        cls,
        graph: Graph,
        queries: TableSource | RequestBatch,
        *,
        top: int,
        explain: bool,
        among: CandidateSource | None,
        entity_type: str | None,
        shard: tuple[int, int],
    ) -> BatchPredictionRequest:
        """Validate and resolve the arguments of `Predictor.answer`."""
        validate_integer("top", top)
        batch = _read_batch(graph, queries, as_queries=True)
        return cls(
            batch=batch.select_shard(*shard),
            has_error_column=bool(batch.invalid_rows),
            candidates=CandidateFilter.from_options(graph, among, entity_type, np.unique(batch.indexed_rows[:, 1])),
            top=top,
            explain=explain,
        )


@dataclass(frozen=True, kw_only=True)
class ScoringRequest:
    """Triples to score, or an audit of the known facts."""

    batch: RequestBatch | None  # None for an audit
    relation: int | None
    top: int | None
    explain: bool

    @classmethod
    def from_options(
        cls,
        graph: Graph,
        triples: TableSource | RequestBatch | None,
        *,
        relation: str | None,
        top: int | None,
        explain: bool,
    ) -> ScoringRequest:
        """Validate and resolve the arguments of `Predictor.score`."""
        return cls(
            top=None if top is None else validate_integer("top", top),
            relation=None if relation is None else graph.relation_names.find_index(relation),
            batch=None if triples is None else _read_batch(graph, triples, as_queries=False),
            explain=explain,
        )

    def list_input_columns(self) -> list[str]:
        """Return the names of the caller's columns that the result will have."""
        return [] if self.batch is None or self.batch.input_frame is None else list(map(str, self.batch.input_frame))


type PredictorRequest = PredictionRequest | BatchPredictionRequest | ScoringRequest


class RequestResolver:
    """Resolves names to a graph's indices. It caches its errors, because the closest matches are slow to find."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._errors: dict[tuple[str, int | None], str] = {}  # by name and, for an entity, directed relation

    def resolve_triple(self, head: str, relation: str, tail: str) -> tuple[int, int, int]:
        """Return the indices of a triple."""
        relation_index = self._find_relation(relation)
        head_index = self._find_entity(head, relation_index)
        return head_index, relation_index, self._find_entity(tail, self.graph.invert_relations(relation_index))

    def resolve_query(self, head: str, relation: str, tail: str) -> tuple[int, int] | IsolatedQuery:
        """Return the entity and directed relation of a row that has `QUERY_PLACEHOLDER` at one end."""
        predicts_head = head == QUERY_PLACEHOLDER
        if predicts_head == (tail == QUERY_PLACEHOLDER):
            raise TargiError(
                f"exactly one of the head and the tail must be {QUERY_PLACEHOLDER}, not {(head, relation, tail)}"
            )
        directed_relation = self._find_relation(relation)
        if predicts_head:
            directed_relation = self.graph.invert_relations(directed_relation)
        try:
            return self._find_entity(tail if predicts_head else head, directed_relation), directed_relation
        except IsolatedEntityError as error:
            return IsolatedQuery(error.label, directed_relation)

    def _find_relation(self, name: str) -> int:
        return self._find_index((name, None), lambda suggest: self.graph.relation_names.find_index(name, suggest))

    def _find_entity(self, name: str, directed_relation: int) -> int:
        key = name, directed_relation
        return self._find_index(key, lambda suggest: self.graph.find_entity(name, [directed_relation], suggest))

    def _find_index(self, key: tuple[str, int | None], find_index: Callable[[bool], int]) -> int:
        if key not in self._errors:
            try:
                return find_index(len(self._errors) < MAX_SUGGESTION_LOOKUPS)
            except IsolatedEntityError:
                raise
            except TargiError as error:
                self._errors[key] = str(error)
        raise TargiError(self._errors[key])


def build_request_batch(graph: Graph, rows: Sequence[Triple | InvalidRow], as_queries: bool) -> RequestBatch:
    """Resolve `rows` of names, as queries or as complete triples. An `InvalidRow` among them is passed through."""
    resolver = RequestResolver(graph)
    resolve_row = resolver.resolve_query if as_queries else resolver.resolve_triple
    indexed_rows: dict[int, tuple[int, ...]] = {}
    invalid_rows = {}
    isolated_queries = {}
    for row_index, row in enumerate(rows):
        if isinstance(row, InvalidRow):
            invalid_rows[row_index] = row
            continue
        try:
            resolved = resolve_row(*row)
        except TargiError as error:
            invalid_rows[row_index] = InvalidRow(row, str(error))
            continue
        if isinstance(resolved, IsolatedQuery):
            isolated_queries[row_index] = resolved
        else:
            indexed_rows[row_index] = resolved
    return RequestBatch(
        row_count=len(rows),
        row_indices=np.array(list(indexed_rows), np.int64),
        indexed_rows=np.array(list(indexed_rows.values()), np.int64).reshape(-1, 2 if as_queries else 3),
        invalid_rows=invalid_rows,
        isolated_queries=isolated_queries,
        notes=[],
    )


def _read_batch(graph: Graph, source: TableSource | RequestBatch, as_queries: bool) -> RequestBatch:
    """Read a table of three columns, which must have a valid row. A `RequestBatch` is returned unchanged."""
    if isinstance(source, RequestBatch):
        return source
    column_reader = InputColumnReader(source)
    table = read_triples(graph, source, as_facts=False, visit_table=None if as_queries else column_reader.read_table)
    batch = build_request_batch(graph, [table.get_labels(row) for row in range(len(table.triples))], as_queries)
    source_name = table.layout.source_name
    if not batch.row_count:
        raise TargiError(f"{source_name} is empty")
    notes = list(table.notes)
    if batch.invalid_rows:
        row_index, invalid_row = next(iter(batch.invalid_rows.items()))
        first_error = f"entry {row_index + 1}: {invalid_row.error}"
        if len(batch.invalid_rows) == batch.row_count:
            raise TargiError(f"{source_name}, {first_error}")
        notes.append(
            f"{len(batch.invalid_rows):,} of the {batch.row_count:,} entries of {source_name} were not answered. "
            f"The first is {first_error}"
        )
    return batch._replace(notes=notes, input_frame=None if as_queries else column_reader.build_frame())
