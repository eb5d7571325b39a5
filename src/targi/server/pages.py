"""The routes of the Review, Suspects, Entity and Graph pages, rendered with Jinja, which escapes every label."""

import time
from collections import Counter
from http import HTTPStatus
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

import jinja2
import numpy as np
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from targi.errors import TargiError
from targi.graph.explanation import Explanation, Triple
from targi.graph.labels import shorten_iri
from targi.io.writers import to_records
from targi.prediction.predictor import Predictor
from targi.server.browsing import list_neighbor_groups, resolve_entity_label, search_entities
from targi.server.diagram import BOX_HEIGHT, Diagram, build_diagram
from targi.server.state import ResultRow, ServerState, get_row_triple

PAGE_SIZE = 12  # cards or entities per page
ENTITY_PREDICTION_COUNT = 6  # cards on the entity page, below the known facts
# With no relation selected, the graph page shows the top rules of the largest relations.
MAX_RELATIONS_WITH_RULES = 12
RULES_PER_RELATION = 3
RULES_FOR_SELECTED_RELATION = 20

PageOffset = Annotated[int, Query(ge=0, alias="skipped")]

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("targi.server"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"format_count": "{:,}".format, "format_percent": "{:.0%}".format, "shorten_iri": shorten_iri}
TEMPLATES.globals["BOX_HEIGHT"] = BOX_HEIGHT


class ReviewCard(NamedTuple):
    """A fact to decide on, with its result row, its explanation and a diagram of the supporting facts."""

    fact: Triple
    row: ResultRow
    explanation: Explanation
    diagram: Diagram
    is_suspect: bool  # a known fact from the audit, as opposed to a predicted link


def render_page(state: ServerState, page_name: str, status: int = HTTPStatus.OK, /, **context: object) -> HTMLResponse:
    """Render `templates/{page_name}.html` with `context` and the variables that all templates use."""
    graph = state.current_graph
    common_context = {
        "page_name": page_name,
        "state": state,
        "graph": graph,
        "build_url": _build_url,
        "get_entity_name": graph.entity_names.get_display_name,
        "get_relation_name": graph.relation_names.get_display_name,
    }
    return HTMLResponse(TEMPLATES.get_template(f"{page_name}.html").render(common_context | context), status)


def create_page_router(state: ServerState) -> APIRouter:
    """Create the HTML routes. Until `state` is ready, each shows a progress page that reloads itself."""
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    def show_review_page(
        relation: str = "",
        entity_type: Annotated[str, Query(alias="type")] = "",
        min_probability: Annotated[float, Query(alias="least")] = 0.0,
        implied: bool = False,
        offset: PageOffset = 0,
    ) -> HTMLResponse:
        if not state.ready.is_set():
            return _render_startup_progress(state)
        cache = state.cache
        predictor = cache.predictor
        undecided_rows = state.filter_undecided(cache.get_links(relation or None, entity_type or None, implied))
        rows = [row for row in undecided_rows if row["probability"] >= min_probability]
        entity_types = sorted(name for name, entities in predictor.graph.entities_by_type.items() if len(entities))
        return render_page(
            state,
            "review",
            cards=_build_cards(predictor, rows[offset : offset + PAGE_SIZE]),
            decision_counts=_count_decisions(state),
            filters={"relation": relation, "type": entity_type, "least": min_probability, "implied": implied},
            offset=offset,
            entity_types=entity_types,
            missing_fraction=predictor.missing,
        )

    @router.get("/suspects")
    def show_suspects_page(problem: str = "", offset: PageOffset = 0) -> HTMLResponse:
        if not state.ready.is_set():
            return _render_startup_progress(state)
        audit = state.get_audit()
        if audit.error:
            raise TargiError(audit.error)
        if audit.rows is None:
            detail = "Checking each fact" if audit.progress else "Learning to detect errors, on a copy of the graph"
            return render_page(state, "progress", task="Auditing the facts", detail=detail, progress=audit.progress)
        undecided_rows = state.filter_undecided(audit.rows)
        rows = [row for row in undecided_rows if not problem or row["problem"] == problem]
        return render_page(
            state,
            "suspects",
            cards=_build_cards(audit.predictor, rows[offset : offset + PAGE_SIZE], are_suspects=True),
            decision_counts=_count_decisions(state),
            is_stale=audit.predictor.graph is not state.predictor.graph,
            selected_problem=problem,
            problem_counts=Counter(sorted(row["problem"] for row in undecided_rows)),
            offset=offset,
            notes=audit.notes,
        )

    @router.post("/suspects")
    def restart_audit() -> Response:
        if state.ready.is_set():
            state.get_audit(restart=True)
        return RedirectResponse("/suspects", HTTPStatus.SEE_OTHER)

    @router.get("/entity")
    def show_entity_page(
        entity_name: Annotated[str, Query(alias="id")] = "",
        search_text: Annotated[str, Query(alias="q")] = "",
        selected_query: Annotated[str, Query(alias="ask")] = "",
    ) -> Response:
        if not state.ready.is_set():
            return _render_startup_progress(state)
        if not entity_name:
            return _render_entity_search(state, search_text)
        return _render_entity(state, entity_name, selected_query)

    @router.get("/graph")
    def show_graph_page(relation: str = "") -> HTMLResponse:
        if not state.ready.is_set():
            return _render_startup_progress(state)
        cache = state.cache
        graph = cache.predictor.graph
        trust_rows = {(row["relation"], row["asked_for"]): row for row in to_records(cache.predictor.trust())}
        relations_by_size = graph.relations[np.argsort(-graph.relation_sizes, kind="stable")].tolist()
        if relation:
            rules = cache.get_rules(relation, RULES_FOR_SELECTED_RELATION)
        else:
            largest_relations = relations_by_size[:MAX_RELATIONS_WITH_RULES]
            rules = [rule for label in largest_relations for rule in cache.get_rules(label, RULES_PER_RELATION)]
        return render_page(
            state,
            "graph",
            relations=relations_by_size,
            trust_rows=trust_rows,
            rules=rules,
            selected_relation=relation,
            decision_counts=_count_decisions(state),
            missing_fraction=cache.predictor.missing,
        )

    return router


def _render_startup_progress(state: ServerState) -> HTMLResponse:
    elapsed_seconds = time.monotonic() - state.start_time
    return render_page(
        state, "progress", task="Learning the graph", detail=f"{elapsed_seconds:.0f} s so far", progress=0
    )


def _render_entity_search(state: ServerState, search_text: str) -> Response:
    """List the matches of `search_text`, or the highest-degree entities if it is blank. A single match redirects."""
    graph = state.predictor.graph
    if search_text.strip():
        labels = search_entities(graph, search_text.strip())
    else:
        labels = graph.entities[np.argsort(-graph.degrees)[:PAGE_SIZE]].tolist()
    if len(labels) == 1:
        return RedirectResponse(_build_url("/entity", id=labels[0]), HTTPStatus.SEE_OTHER)
    return render_page(state, "search", search_text=search_text, labels=labels)


def _render_entity(state: ServerState, entity_name: str, selected_query: str) -> HTMLResponse:
    """Show an entity's known facts and predicted links.

    `selected_query` is `tail:RELATION` to predict tails, `head:RELATION` to predict heads, or empty to predict both
    for all relations.
    """
    predictor = state.predictor
    graph = predictor.graph
    label = resolve_entity_label(graph, entity_name)
    missing_position, _, relation = selected_query.partition(":")
    predicts_tails = missing_position == "tail"
    frame = predictor.predict(
        head=label if relation and predicts_tails else None,
        relation=relation or None,
        tail=label if relation and not predicts_tails else None,
        entity=None if relation else label,
        top=ENTITY_PREDICTION_COUNT,
        explain=label not in graph.entity_to_index,  # see `_explain_row`
    )
    return render_page(
        state,
        "entity",
        cards=_build_cards(predictor, state.filter_undecided(to_records(frame))),
        label=label,
        neighbor_groups=list_neighbor_groups(graph, label),
        selected_query=selected_query,
        notes=frame.attrs["notes"],
    )


def _count_decisions(state: ServerState) -> Counter[str]:
    return Counter(state.decisions.get_decisions().values())


def _build_cards(predictor: Predictor, rows: list[ResultRow], are_suspects: bool = False) -> list[ReviewCard]:
    cards = []
    for row in rows:
        fact = get_row_triple(row)
        explanation = _explain_row(predictor, row)
        cards.append(ReviewCard(fact, row, explanation, build_diagram(fact, explanation.facts), are_suspects))
    return cards


def _explain_row(predictor: Predictor, row: ResultRow) -> Explanation:
    """Explain a row's triple. `Predictor.explain` rejects an isolated entity, so such a row needs a `reason` column."""
    head, relation, tail = get_row_triple(row)
    if head in predictor.graph.entity_to_index and tail in predictor.graph.entity_to_index:
        return predictor.explain(head, relation, tail, missing=None)
    claim = row["reason"]["grounds"][0]["claim"]
    return Explanation.from_claim(claim, "", [])


def _build_url(path: str, **parameters: object) -> str:
    """Append the `parameters` to `path` as a query string, omitting those with empty, zero or false values."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path
