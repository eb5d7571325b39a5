"""A table of a graph's mined path rules, with their support and confidence."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from targi.errors import validate_integer
from targi.evidence.mined_graph import PSEUDOCOUNT
from targi.evidence.rule_formatter import RuleFormatter
from targi.evidence.rule_mining import GROUNDINGS, SUPPORT, PathRules
from targi.graph.graph import Graph
from targi.io.amendments import AmendedGraph, DecisionSource
from targi.io.formats import TableSource
from targi.io.load import ensure_graph
from targi.models.evidence_inference import PretrainedModel

RULE_TABLE_COLUMNS = ["relation", "rule", "support", "cases", "confidence", "sampled"]
# A weaker rule is too likely to be noise to be listed.
MIN_SUPPORT = 2
MIN_CONFIDENCE = 0.05
DEFAULT_RULES_PER_RELATION = 20
RECOUNT_FACTOR = 2  # this multiple of `top` rules is counted exactly, as that may change the order from sampled counts


class _RuleTableEntry(NamedTuple):
    smoothed_confidence: float
    row: tuple[str, str, int, int, float, bool]  # the values of `RULE_TABLE_COLUMNS`


def rules(
    facts: Graph | TableSource,
    relation: str | None = None,
    *,
    top: int = DEFAULT_RULES_PER_RELATION,
    nodes: TableSource | None = None,
    suppose: TableSource | None = None,
    reviewed: DecisionSource | None = None,
) -> pd.DataFrame:
    """Mine a graph's path rules, without the calibration that a `Predictor` needs.

    Args:
        facts: A `Graph`, or any source that `load_graph` accepts.
        relation: List only the rules that predict this relation.
        top: The maximum number of rules for each relation.
        nodes: A node table, as for `load_graph`.
        suppose: Further facts to treat as known, as for `Predictor`.
        reviewed: Accepted and rejected facts, as for `Predictor`.

    Returns:
        A row for each rule, by descending smoothed confidence, with the columns `relation`, `rule`, `support`, `cases`
        (the number of entity pairs that the rule's body links), `confidence` and `sampled` (whether the counts come
        from a sample).

    Raises:
        TargiError: If the input cannot be read, `relation` is unknown, or `top` is not a positive integer.
    """
    amended = AmendedGraph.read(ensure_graph(facts, nodes), suppose, reviewed)
    table = build_rule_table(amended.graph, PretrainedModel().prepare(amended.graph).mined.rules, relation, top)
    table.attrs["notes"] += amended.format_notes()
    return table


def build_rule_table(graph: Graph, path_rules: PathRules, relation: str | None, top: int) -> pd.DataFrame:
    """Return the table that `rules` describes, from rules that are already mined."""
    relations = range(graph.num_relations) if relation is None else [graph.relation_names.find_index(relation)]
    validate_integer("top", top)
    formatter = RuleFormatter(graph)
    ranked = [rule for index in relations for rule in _select_top_rules(graph, formatter, path_rules, index, top)]
    ranked.sort(key=attrgetter("smoothed_confidence"), reverse=True)
    table = pd.DataFrame([rule.row for rule in ranked], columns=RULE_TABLE_COLUMNS)
    table.attrs["notes"] = []
    return table


def _select_top_rules(
    graph: Graph, formatter: RuleFormatter, path_rules: PathRules, relation: int, top: int
) -> list[_RuleTableEntry]:
    """Return the `top` rules of one relation, by descending smoothed confidence."""
    rule_indices = np.arange(path_rules.offsets[relation], path_rules.offsets[relation + 1])
    mined_counts = path_rules.counts[rule_indices]
    mined_confidences = mined_counts[:, SUPPORT] / (mined_counts[:, GROUNDINGS] + PSEUDOCOUNT)
    shortlist = rule_indices[np.argsort(-mined_confidences, kind="stable")[: RECOUNT_FACTOR * top]]
    ranked = []
    for rule in shortlist.tolist():
        path = int(path_rules.path[rule])
        counts = formatter.count_rule(relation, path, *path_rules.counts[rule, [SUPPORT, GROUNDINGS]])
        if counts.support >= max(MIN_SUPPORT, MIN_CONFIDENCE * counts.grounding_count):
            row = (
                graph.relations[relation],
                formatter.format_rule(relation, path),
                counts.support,
                counts.grounding_count,
                counts.support / counts.grounding_count,
                not counts.is_exact,
            )
            ranked.append(_RuleTableEntry(counts.smoothed_confidence, row))
    return sorted(ranked, key=attrgetter("smoothed_confidence"), reverse=True)[:top]
