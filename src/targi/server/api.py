"""The routes of the JSON API. The handlers' docstrings appear in `/openapi.json`."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import Annotated, Literal

import pandas as pd
from fastapi import APIRouter, Depends, Query
from fastapi.responses import JSONResponse

from targi.errors import TargiError
from targi.graph.explanation import TRIPLE_COLUMNS, Triple
from targi.io.label_matching import list_position_relations
from targi.io.writers import to_records
from targi.prediction.requests import QUERY_PLACEHOLDER, InvalidRow, build_request_batch
from targi.server.browsing import resolve_entity_label
from targi.server.decisions import DecisionUpdate
from targi.server.limits import DEFAULT_SEARCH_BUDGET, MAX_ANSWERS, MAX_SEARCH_BUDGET, MAX_TOP
from targi.server.schemas import DecisionItem, DecisionsBody, PredictBody, ScoreBody, StatusResponse, TableResponse
from targi.server.state import ResultRow, ServerState

READY_POLL_INTERVAL_SECONDS = 0.05

TopParameter = Annotated[int, Query(ge=1, le=MAX_TOP)]


def create_api_router(state: ServerState) -> APIRouter:
    """Create the routes under `/api`. Those that need the `Predictor` wait until `state` is ready."""
    router = APIRouter(prefix="/api")

    async def wait_until_ready() -> None:
        while not state.ready.is_set():
            await asyncio.sleep(READY_POLL_INTERVAL_SECONDS)

    when_ready = [Depends(wait_until_ready)]

    @router.get("/status")
    def get_status() -> StatusResponse:
        """Report whether the server is ready and has applied every decision. Predictions wait until it is ready."""
        return StatusResponse(
            ready=state.ready.is_set(),
            up_to_date=state.is_up_to_date,
            error=state.error or None,
            facts=len(state.graph.facts),
            entities=state.graph.num_entities,
            relations=state.graph.num_relations,
        )

    @router.get("/predict", dependencies=when_ready, response_model=TableResponse)
    def predict_facts(
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        entity: str | None = None,
        top: TopParameter = 10,
        explain: bool = False,
        entity_type: Annotated[str | None, Query(alias="type")] = None,
        implied: bool = False,
        search: Annotated[int, Query(ge=1, le=MAX_SEARCH_BUDGET)] = DEFAULT_SEARCH_BUDGET,
    ) -> JSONResponse:
        """Answer one query, or search the graph. The parameters are those of `targi predict`."""
        frame = state.predictor.predict(
            head or None,
            relation or None,
            tail or None,
            entity=entity or None,
            top=top,
            explain=explain,
            type=entity_type or None,
            implied=implied,
            search=search,
        )
        return _create_frame_response(frame)

    @router.post("/predict", dependencies=when_ready, response_model=TableResponse)
    def answer_queries(body: PredictBody) -> JSONResponse:
        """Answer a batch of queries."""
        if len(body.queries) * body.top > MAX_ANSWERS:
            raise TargiError(
                f"{len(body.queries):,} queries with top={body.top} exceed the limit of {MAX_ANSWERS:,} answers"
            )
        predictor = state.predictor
        rows = [_parse_row(row, is_query=True) for row in body.queries]
        batch = build_request_batch(predictor.graph, rows, as_queries=True)
        frame = predictor.answer(batch, top=body.top, explain=body.explain, among=body.among, type=body.type)
        return _create_frame_response(frame)

    @router.post("/score", dependencies=when_ready, response_model=TableResponse)
    def score_triples(body: ScoreBody) -> JSONResponse:
        """Estimate the probability that each triple is true."""
        predictor = state.predictor
        rows = [_parse_row(row, is_query=False) for row in body.triples]
        batch = build_request_batch(predictor.graph, rows, as_queries=False)
        return _create_frame_response(predictor.score(batch, explain=body.explain))

    @router.get("/explain", dependencies=when_ready)
    def explain_triple(
        head: str, relation: str, tail: str, missing: Literal["head", "tail"] = "tail"
    ) -> dict[str, object]:
        """Explain the prediction of one triple. `missing` is the position that the query left open."""
        explanation = state.predictor.explain(head, relation, tail, missing)
        return {"why": explanation.text, "reason": explanation.to_dict()}

    @router.get("/rules", dependencies=when_ready, response_model=TableResponse)
    def list_rules(relation: str, top: TopParameter = 20) -> JSONResponse:
        """List the rules that predict a relation."""
        return _create_table_response(state.cache.get_rules(relation, top))

    @router.get("/trust", dependencies=when_ready, response_model=TableResponse)
    def get_trust() -> JSONResponse:
        """Report the model's ranking metrics on each relation's held-out facts."""
        return _create_frame_response(state.predictor.trust())

    @router.get("/suspects", dependencies=when_ready, response_model=TableResponse)
    def list_suspects() -> JSONResponse:
        """List the audit's undecided suspects. The first request starts the audit; the status is 202 until it ends."""
        audit = state.get_audit()
        if audit.error:
            raise TargiError(audit.error)
        rows = audit.rows
        status = HTTPStatus.ACCEPTED if rows is None else HTTPStatus.OK
        return _create_table_response(state.filter_undecided(rows or []), audit.notes, status)

    @router.get("/decisions", response_model=TableResponse)
    def list_decisions() -> JSONResponse:
        """List every accepted or rejected fact."""
        rows = [
            {"head": head, "relation": relation, "tail": tail, "decision": decision}
            for (head, relation, tail), decision in state.decisions.get_decisions().items()
        ]
        return _create_table_response(rows)

    @router.post("/decisions")
    def record_decisions(body: DecisionsBody) -> dict[str, int]:
        """Record all of the decisions or none, and respond once they are on disk. `undecided` reverts a decision."""
        updates = [DecisionUpdate(_resolve_fact(state, item), item.decision, item.was) for item in body.decisions]
        state.decisions.append_decisions(updates)
        return {"recorded": len(updates)}

    return router


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can contain but UTF-8 cannot encode, with `?`."""
    return text.encode(errors="replace").decode()


def _create_table_response(
    rows: list[ResultRow], notes: Sequence[str] = (), status: HTTPStatus = HTTPStatus.OK
) -> JSONResponse:
    return JSONResponse({"rows": rows, "notes": notes}, status)


def _create_frame_response(frame: pd.DataFrame) -> JSONResponse:
    return _create_table_response(to_records(frame), frame.attrs["notes"])


def _parse_row(row: object, is_query: bool) -> Triple | InvalidRow:
    """Parse a JSON object with the keys `head`, `relation` and `tail`, or an array of the three values.

    Each value is a string or an integer. In a query, an absent or null head or tail becomes `QUERY_PLACEHOLDER`.
    """
    if isinstance(row, dict):
        row = [row.get(column) for column in TRIPLE_COLUMNS]
    if isinstance(row, list) and len(row) == len(TRIPLE_COLUMNS):
        head, relation, tail = row
        if is_query:
            head = QUERY_PLACEHOLDER if head is None else head
            tail = QUERY_PLACEHOLDER if tail is None else tail
        if all(type(value) in (str, int) for value in (head, relation, tail)):  # `isinstance` would accept a bool
            return replace_surrogates(str(head)), replace_surrogates(str(relation)), replace_surrogates(str(tail))
    conjunction = "or" if is_query else "and"
    return InvalidRow(("", "", ""), f"a row needs a relation, and a head {conjunction} a tail, as text")


def _resolve_fact(state: ServerState, item: DecisionItem) -> Triple:
    """Resolve the names in `item` to labels.

    The original graph is tried first, as rejections may have removed a label from the current graph. The current graph
    adds the labels that only accepted facts have.
    """

    graph = state.graph if item.relation in state.graph.relation_to_index else state.current_graph
    relation = graph.relations[graph.relation_names.find_index(replace_surrogates(item.relation))]

    def resolve_entity(name: str, is_head: bool) -> str:
        graph = state.graph if name in state.graph.entity_to_index else state.current_graph
        return resolve_entity_label(graph, replace_surrogates(name), list_position_relations(graph, relation, is_head))

    return resolve_entity(item.head, is_head=True), relation, resolve_entity(item.tail, is_head=False)
