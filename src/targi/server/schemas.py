"""The request and response bodies of the JSON API. Their docstrings and descriptions appear in `/openapi.json`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from targi.server.limits import MAX_BATCH_SIZE, MAX_TOP

DecisionValue = Literal["accepted", "rejected", "undecided"]
# Rows are validated one by one in the handler, so that an invalid row does not fail the request.
BatchRows = Annotated[list[object], Field(min_length=1, max_length=MAX_BATCH_SIZE)]
EXAMPLE_QUERY = {"head": "Ada Baren", "relation": "citizen_of"}


class RequestBody(BaseModel):
    """A request body that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid")


class PredictBody(RequestBody):
    """A batch of queries to answer."""

    queries: BatchRows = Field(description="Each has a relation, and a head or a tail.", examples=[[EXAMPLE_QUERY]])
    top: int = Field(10, ge=1, le=MAX_TOP)
    explain: bool = False
    among: list[str] | None = Field(None, description="Restricts answers to these entities.", max_length=MAX_BATCH_SIZE)
    type: str | None = Field(None, description="Restricts answers to entities of this type.")


class ScoreBody(RequestBody):
    """A batch of triples to score."""

    triples: BatchRows = Field(examples=[[EXAMPLE_QUERY | {"tail": "Dorenland"}]])
    explain: bool = False


class DecisionItem(RequestBody):
    """A decision on one fact."""

    head: str
    relation: str
    tail: str
    decision: DecisionValue
    was: DecisionValue | None = Field(
        None,
        description="The expected current decision. If the current one is neither this nor `decision`, nothing is "
        "written and the status is 409.",
    )


class DecisionsBody(RequestBody):
    """A batch of decisions to record."""

    decisions: list[DecisionItem] = Field(min_length=1, max_length=MAX_BATCH_SIZE)


class TableResponse(BaseModel):
    """Result rows, with the same columns as the command line's output files."""

    rows: list[dict[str, object]] = Field(description="The result for an invalid input row has a message in `error`.")
    notes: list[str]


class StatusResponse(BaseModel):
    """The server's readiness, and the size of the original graph."""

    ready: bool
    up_to_date: bool = Field(description="Whether predictions reflect every recorded decision.")
    error: str | None = Field(description="Why the latest decisions could not be applied.")
    facts: int
    entities: int
    relations: int
