"""Results as DataFrames. Entities are given by label, and also by name if the graph has names."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy import ndarray
from pandas.api.extensions import ExtensionArray

from targi.arrays import index_within_groups
from targi.graph.explanation import TRIPLE_COLUMNS, Explanation, Ground, Triple
from targi.graph.graph import Graph
from targi.io.lists import ACCEPTED, REJECTED
from targi.prediction.requests import InvalidRow

if TYPE_CHECKING:
    from targi.audit.diagnosis import Diagnosis
    from targi.calibration.predictions import Predictions

type FrameColumns = dict[str, ndarray | ExtensionArray]

STRING_DTYPE = pd.Series(dtype=str).dtype  # whichever this version of pandas uses
NULLABLE_DTYPES = {"rank": "Int64", "known": "boolean"}  # for the columns that are empty in an invalid row


class JsonDict(dict[str, object]):
    """A structured cell. It is a `dict` that `sqlite3` binds as JSON text, so that `DataFrame.to_sql` can store it."""

    def __conform__(self, protocol: object) -> str | None:
        """Adapt to `sqlite3`'s protocol, and to no other (PEP 246)."""
        import sqlite3

        return json.dumps(self, ensure_ascii=False) if protocol is sqlite3.PrepareProtocol else None


def build_answer_frame(
    graph: Graph,
    query_indices: ndarray,
    triples: Sequence[Triple],
    scores: ndarray,
    probabilities: ndarray,
    explanations: Sequence[Explanation] | None,
) -> pd.DataFrame:
    """Build the result of `Predictor.predict` or `Predictor.answer`.

    Args:
        graph: The source of the entities' names.
        query_indices: `[P]` sorted and zero-based.
        triples: The answers, as labels, because an isolated entity may have no index.
        scores: `[P]`.
        probabilities: `[P]`.
        explanations: One for each answer, or None to omit their columns.
    """
    columns: FrameColumns = {
        "query": query_indices + 1,
        "rank": index_within_groups(query_indices) + 1,
        **_build_triple_columns(graph, triples),
        "score": scores,
        "probability": probabilities,
    }
    if explanations is not None:
        columns |= _build_explanation_columns(explanations)
    return pd.DataFrame(columns, copy=False)


def build_score_frame(
    graph: Graph,
    predictions: Predictions,
    diagnoses: Mapping[int, Diagnosis],
    explanations: Sequence[Explanation] | None,
) -> pd.DataFrame:
    """Build the result of `Predictor.score`.

    Args:
        graph: The graph that was checked against.
        predictions: The scored triples.
        diagnoses: The diagnosis of each suspect, by row.
        explanations: The evidence for each triple, or None. In a suspect's `why`, it follows the diagnosis.
    """
    is_known = graph.contains_triples(predictions.triples)
    problems, suggestions, messages = np.full((3, len(is_known)), "", object)
    suggested_facts = np.full(len(is_known), None)
    for row, diagnosis in diagnoses.items():
        problems[row] = diagnosis.error_type
        messages[row] = diagnosis.message
        if diagnosis.correction is None:
            suggestions[row] = "remove" if is_known[row] else "reject"
        else:
            correction = diagnosis.correction[None]
            suggestions[row] = graph.format_triples(correction)
            suggested_facts[row] = JsonDict(zip(TRIPLE_COLUMNS, graph.get_triple_labels(correction)[0], strict=True))
    columns: FrameColumns = {
        **_build_triple_columns(graph, graph.get_triple_labels(predictions.triples)),
        "known": is_known,
        "score": predictions.scores,
        "probability": predictions.probabilities,
        "problem": _to_string_array(problems),
        "suggestion": _to_string_array(suggestions),
        "suggested_fact": suggested_facts,
        "why": _to_string_array(messages),
    }
    if explanations is not None:
        combined = [_prepend_diagnosis(*pair) for pair in zip(messages, explanations, strict=True)]
        columns |= _build_explanation_columns(combined)
    return pd.DataFrame(columns, copy=False)


def insert_invalid_rows(
    graph: Graph, frame: pd.DataFrame, row_indices: Sequence[int], invalid_rows: Mapping[int, InvalidRow]
) -> pd.DataFrame:
    """Merge `invalid_rows` into `frame` in input order, and add an `error` column.

    Args:
        graph: The source of the entities' names.
        frame: The results for the valid rows.
        row_indices: The zero-based input row of each row of `frame`.
        invalid_rows: The other rows, by input row.
    """
    invalid_triples = [invalid.triple for invalid in invalid_rows.values()]
    invalid_frame = pd.DataFrame(_build_triple_columns(graph, invalid_triples), copy=False).set_axis(list(invalid_rows))
    invalid_frame["error"] = pd.Series({row: invalid.error for row, invalid in invalid_rows.items()}, dtype=str)
    if "query" in frame:
        invalid_frame["query"] = invalid_frame.index.astype("int64") + 1
    dtypes = {name: dtype for name, dtype in NULLABLE_DTYPES.items() if name in frame}
    valid_frame = frame.astype(dtypes).set_axis(list(row_indices))
    return pd.concat([valid_frame, invalid_frame]).sort_index(kind="stable", ignore_index=True)


def mark_decided_rows(frame: pd.DataFrame, decisions: Sequence[str | None]) -> None:
    """Replace the estimates in a result of `Predictor.score` with the review decision on each row, if it has one."""
    is_accepted = np.array([decision == ACCEPTED for decision in decisions], bool)
    is_rejected = np.array([decision == REJECTED for decision in decisions], bool)
    frame.loc[is_accepted, ["probability", "problem", "why"]] = 1.0, "", "Accepted in a review."
    frame.loc[is_rejected, ["probability", "problem", "why"]] = 0.0, REJECTED, "Rejected in a review."
    frame.loc[is_rejected, "known"] = False
    frame.loc[is_accepted | is_rejected, "suggestion"] = ""
    if "error" in frame:  # the rejection of an entity's last fact removes the entity, but that is no error
        frame.loc[is_rejected, "error"] = None


def _prepend_diagnosis(message: str, explanation: Explanation) -> Explanation:
    if not message:
        return explanation
    return Explanation(message, [], [Ground(message, [])]).concatenate_with(explanation, "In its favour: ")


def _build_explanation_columns(explanations: Sequence[Explanation]) -> FrameColumns:
    return {
        "why": _to_string_array([explanation.text for explanation in explanations]),
        "reason": np.array([JsonDict(explanation.to_dict()) for explanation in explanations], object),
    }


def _build_triple_columns(graph: Graph, triples: Sequence[Triple]) -> FrameColumns:
    columns = {name: [triple[index] for triple in triples] for index, name in enumerate(TRIPLE_COLUMNS)}
    if graph.nodes.has_names:
        columns |= {f"{end}_name": [graph.nodes[label].name for label in columns[end]] for end in ("head", "tail")}
    return {name: _to_string_array(values) for name, values in columns.items()}


def _to_string_array(values: Iterable[str]) -> ExtensionArray:
    # The stubs have no overload for a dtype that is chosen at run time.
    return pd.array(list(values), dtype=STRING_DTYPE)  # type: ignore[arg-type]
