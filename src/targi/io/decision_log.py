"""Resolution of the rows of a decision file, which may be in any order, to the current decision on each fact."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from targi.errors import TargiError, join_truncated
from targi.graph.explanation import Triple
from targi.io.decision_times import parse_decision_times
from targi.io.label_matching import LabelMatcher, TripleMatch
from targi.io.lists import ACCEPTED, UNDECIDED, DecisionRow


class FactHistory(NamedTuple):
    """The outcome of all the rows for one fact."""

    row: DecisionRow  # the one that applies
    time: float  # of that row, in POSIX seconds, or NaN
    row_count: int
    is_matched: bool  # an unmatched decision has no effect
    is_inexact: bool = False  # whether the row differs from the labels in letter case or zeros


class DecisionLog:
    """The decisions in a file, matched to a graph's labels and ordered by time.

    A fact's row with the latest time applies. Among rows with equal times or with none, the last one applies, provided
    that the rows are still in the order in which they were written.

    Args:
        rows: The rows, in file order.
        matcher: Matches their names to labels.

    Attributes:
        histories: The outcome for each fact, by its labels, including undecided and unmatched facts.
        latest_time: The latest time of any row, or 0.

    Raises:
        TargiError: If a name is ambiguous, or the order of a fact's conflicting rows cannot be determined.
    """

    def __init__(self, rows: Sequence[DecisionRow], matcher: LabelMatcher) -> None:
        matches = [_match_row(row, matcher) for row in rows]
        indices_by_fact = defaultdict(list)
        for index, match in enumerate(matches):
            indices_by_fact[match.fact].append(index)
        orders = [_RowOrder(rows, times) for times in parse_decision_times([row.time_text for row in rows])]
        self.latest_time = max((time for order in orders for time in order.times if not math.isnan(time)), default=0.0)
        final_indices = {fact: _find_final_row(rows, indices, orders) for fact, indices in indices_by_fact.items()}
        accepted = [matches[index] for index in final_indices.values() if rows[index].decision == ACCEPTED]
        added_labels = {label for match in accepted if match.links_known_entity for label in match.fact}
        self.histories = {
            fact: FactHistory(
                row=rows[index],
                time=orders[0].times[index],
                row_count=len(indices_by_fact[fact]),
                is_matched=_is_applicable(matches[index], rows[index].decision, added_labels),
                is_inexact=matches[index].is_inexact,
            )
            for fact, index in final_indices.items()
        }

    def add_row(self, row: DecisionRow, time: float) -> FactHistory:
        """Add a `row` of labels whose `time` is later than `latest_time`, and return its fact's new history."""
        previous = self.histories.get(row.fact)
        history = FactHistory(row, time, previous.row_count + 1 if previous else 1, is_matched=True)
        self.histories[row.fact] = history
        self.latest_time = time
        return history

    def get_decisions(self) -> dict[Triple, str]:
        """Return `ACCEPTED` or `REJECTED` for each fact that is decided and matches the graph."""
        return {
            fact: history.row.decision
            for fact, history in self.histories.items()
            if history.is_matched and history.row.decision != UNDECIDED
        }

    def list_facts(self, decision: str) -> list[Triple]:
        """Return the facts that match the graph and have this decision."""
        return [fact for fact, current_decision in self.get_decisions().items() if current_decision == decision]

    def format_notes(self) -> list[str]:
        """Return notes that count and name the decisions that match nothing, and those that match inexactly."""
        decided = {fact: history for fact, history in self.histories.items() if history.row.decision != UNDECIDED}
        unmatched = [_describe_row(history.row) for history in decided.values() if not history.is_matched]
        inexact = [
            f"{_describe_row(history.row)} as {fact}"
            for fact, history in decided.items()
            if history.is_matched and history.is_inexact
        ]
        return [
            f"{len(descriptions):,} of the {len(decided):,} decisions {outcome}: {join_truncated(descriptions)}."
            for outcome, descriptions in (
                ("match nothing in the graph, and have no effect", unmatched),
                ("were matched despite differences in letter case, spacing or zeros", inexact),
            )
            if descriptions
        ]


class _RowOrder:
    """The chronological order of a file's `rows`, given their `times`, which are NaN if missing or invalid."""

    def __init__(self, rows: Sequence[DecisionRow], times: list[float]) -> None:
        self.rows = rows
        self.times = times
        self._first_appended_index = _find_first_appended_index(times)

    def find_final_row(self, indices: list[int]) -> int:
        """Return the index of the row that applies, among the increasing `indices` of one fact's rows."""
        if len(indices) == 1:
            return indices[0]
        rows = self.rows
        times = self.times
        latest_time = max((times[index] for index in indices if not math.isnan(times[index])), default=math.inf)
        candidates = [index for index in indices if not times[index] < latest_time]
        last = candidates[-1]
        if len({rows[index].decision for index in candidates}) == 1:
            return last
        for index in candidates:
            if rows[index].time_text and math.isnan(times[index]) and not self._is_appended_after(last, index):
                raise _create_order_error(rows, candidates, f"{rows[index].time_text!r} is not a date and time")
        tied = [index for index in candidates if times[index] == times[last]] or [last]
        if tied[0] >= self._first_appended_index:
            return last
        undo_indices = [index for index in tied if rows[index].decision == UNDECIDED]
        if undo_indices and len(tied) == len(indices) == 2:
            return undo_indices[0]  # an undo follows a decision, and there is no other
        raise _create_order_error(rows, candidates, "their times are equal or missing, and the file was reordered")

    def _is_appended_after(self, index: int, other_index: int) -> bool:
        return index > other_index and not math.isnan(self.times[index])


def _find_final_row(rows: Sequence[DecisionRow], indices: list[int], orders: list[_RowOrder]) -> int:
    """Return the one of a fact's row `indices` that applies. All the plausible `orders` must give its decision."""
    final_indices = [order.find_final_row(indices) for order in orders]
    if len({rows[index].decision for index in final_indices}) > 1:
        raise _create_order_error(rows, final_indices, "their dates could start with the day or the month")
    return final_indices[0]


def _find_first_appended_index(times: list[float]) -> int:
    """Return the index from which the rows are in the order of writing.

    That is 0 if the times never decrease, and otherwise their first increase after their last decrease.
    """
    first_index = 0
    timed_indices = [index for index, time in enumerate(times) if not math.isnan(time)]
    for previous_index, index in pairwise(timed_indices):
        if times[index] < times[previous_index]:
            first_index = len(times)
        elif times[index] > times[previous_index]:
            first_index = min(first_index, index)
    return first_index


def _match_row(row: DecisionRow, matcher: LabelMatcher) -> TripleMatch:
    try:
        return matcher.match_triple(row.fact)
    except TargiError as error:
        if row.decision == UNDECIDED:
            return TripleMatch(row.fact, (False, False, False), is_inexact=False)
        raise TargiError(f"{_describe_row(row)}: {error}") from error


def _is_applicable(match: TripleMatch, decision: str, added_labels: set[str]) -> bool:
    """Return whether a decision is about this graph. An accepted fact may add a label, if it links a known entity."""
    is_known = [is_known or label in added_labels for label, is_known in zip(match.fact, match.is_known, strict=True)]
    is_head_known, _, is_tail_known = is_known
    return (is_head_known or is_tail_known) if decision == ACCEPTED else all(is_known)


def _describe_row(row: DecisionRow) -> str:
    return f"{row.location} {row.fact}".lstrip()


def _create_order_error(rows: Sequence[DecisionRow], indices: list[int], cause: str) -> TargiError:
    descriptions = [f"{rows[index].decision} in {rows[index].location}" for index in indices]
    return TargiError(
        f"cannot determine the latest decision on {rows[indices[0]].fact}, which is {' and '.join(descriptions)}: "
        f"{cause}. Delete the outdated row, or give the rows distinct times such as 2026-12-31 14:05:00"
    )
