"""The user's amendments to a graph: facts that they suppose, accept or reject."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.errors import TargiError, join_truncated
from targi.graph.explanation import Triple
from targi.graph.graph import Graph
from targi.io.decision_log import DecisionLog
from targi.io.formats import TableSource
from targi.io.label_matching import LabelMatcher, find_entity_label, find_relation_label
from targi.io.lists import ACCEPTED, REJECTED, read_decision_rows
from targi.io.load import read_triples

type DecisionSource = TableSource | dict[Triple, str]  # a table, or the decisions that were read from one


class GraphChanges(NamedTuple):
    """The difference between two graphs, as triples of labels."""

    added: set[Triple]
    removed: set[Triple]


class GraphAmendments(NamedTuple):
    """The user's amendments, as triples of labels. Some may agree with the graph already.

    An edge of an undirected relation is listed in both directions.
    """

    supposed: list[Triple]
    accepted: list[Triple]
    rejected: list[Triple]
    notes: list[str]  # on the decisions that match nothing, or that match inexactly

    @classmethod
    def read(
        cls, graph: Graph, suppose: TableSource | None = None, reviewed: DecisionSource | None = None
    ) -> GraphAmendments:
        """Read the `suppose` and `reviewed` arguments of `Predictor`."""
        supposed = [] if suppose is None else _read_supposed_facts(graph, suppose)
        return cls.from_decisions(graph, supposed, reviewed)

    @classmethod
    def from_decisions(cls, graph: Graph, supposed: list[Triple], reviewed: DecisionSource | None) -> GraphAmendments:
        """Read the decisions in `reviewed`, which may refer to the labels of `graph` and of `supposed`."""
        log = DecisionLog(read_decision_rows(reviewed), LabelMatcher(graph, supposed))
        return cls(
            supposed=supposed,
            accepted=_add_reverse_edges(graph, log.list_facts(ACCEPTED)),
            rejected=_add_reverse_edges(graph, log.list_facts(REJECTED)),
            notes=log.format_notes(),
        )

    def compute_changes(self, graph: Graph) -> GraphChanges:
        """Return the facts that the amendments add to `graph` and remove from it. A rejection overrides `supposed`."""
        triples = index_triples(graph, self.supposed + self.accepted + self.rejected)
        known = set(graph.get_triple_labels(triples[graph.contains_triples(triples)]))
        rejected = set(self.rejected)
        return GraphChanges(added={*self.supposed, *self.accepted} - known - rejected, removed=rejected & known)


@dataclass(frozen=True)
class AmendedGraph:
    """A graph before and after the user's amendments."""

    original: Graph
    amendments: GraphAmendments
    changes: GraphChanges
    graph: Graph  # is `original` if there are no changes

    @classmethod
    def read(
        cls, original: Graph, suppose: TableSource | None = None, reviewed: DecisionSource | None = None
    ) -> AmendedGraph:
        """Read the `suppose` and `reviewed` arguments of `Predictor`, and apply them to `original`."""
        amendments = GraphAmendments.read(original, suppose, reviewed)
        changes = amendments.compute_changes(original)
        return cls(original, amendments, changes, _apply_changes(original, changes))

    def with_review(self, reviewed: DecisionSource | None) -> AmendedGraph:
        """Replace the decisions. `graph` is the same object if they make the same changes."""
        amendments = GraphAmendments.from_decisions(self.original, self.amendments.supposed, reviewed)
        changes = amendments.compute_changes(self.original)
        graph = self.graph if changes == self.changes else _apply_changes(self.original, changes)
        return AmendedGraph(self.original, amendments, changes, graph)

    def build_model_graph(self, scores_isolated_entities: bool) -> Graph:
        """Return `graph`, with indices for the isolated entities if the model can score them."""
        return self.graph.with_isolated_entities() if scores_isolated_entities else self.graph

    def format_notes(self) -> list[str]:
        """Return notes on unmatched decisions, and on added names that are new to the graph, so may be misspelled."""
        entities, relations = _find_new_labels(self.original, self.changes.added)
        names = [repr(label) for label in entities + relations if label not in self.original.nodes.rows]
        if not names:
            return list(self.amendments.notes)
        new_names_note = f"These names are new to the graph, so check their spelling: {join_truncated(names)}."
        return [new_names_note, *self.amendments.notes]


def index_triples(graph: Graph, triples: Iterable[Triple]) -> ndarray:
    """Return `[T, 3]` the indices of those `triples` whose labels are all in `graph`."""
    entity_to_index = graph.entity_to_index
    relation_to_index = graph.relation_to_index
    rows = [
        (entity_to_index[head], relation_to_index[relation], entity_to_index[tail])
        for head, relation, tail in triples
        if head in entity_to_index and relation in relation_to_index and tail in entity_to_index
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


def _read_supposed_facts(graph: Graph, source: TableSource) -> list[Triple]:
    """Read triples, and replace each name with its label. An unknown name is kept, as a new label."""
    table = read_triples(graph, source, as_facts=True)
    facts = []
    for head, relation_name, tail in map(table.get_labels, range(len(table.triples))):
        relation = find_relation_label(graph, relation_name) or relation_name
        head_label = find_entity_label(graph, head, relation, is_head=True) or head
        tail_label = find_entity_label(graph, tail, relation, is_head=False) or tail
        facts.append((head_label, relation, tail_label))
    return _add_reverse_edges(graph, facts)


def _add_reverse_edges(graph: Graph, facts: list[Triple]) -> list[Triple]:
    """Return the distinct `facts`, followed by the reverse of those whose relation is undirected."""
    reverse_edges = [(tail, relation, head) for head, relation, tail in facts if relation in graph.undirected_relations]
    return list(dict.fromkeys(facts + reverse_edges))


def _find_new_labels(graph: Graph, triples: set[Triple]) -> tuple[list[str], list[str]]:
    """Return the sorted labels of the entities, and of the relations, that are in `triples` but not in `graph`."""
    entities = {label for head, _, tail in triples for label in (head, tail) if label not in graph.entity_to_index}
    relations = {relation for _, relation, _ in triples if relation not in graph.relation_to_index}
    return sorted(entities), sorted(relations)


def _apply_changes(graph: Graph, changes: GraphChanges) -> Graph:
    """Return the graph that an edited input file would give, or `graph` itself if there are no changes."""
    if not changes.added and not changes.removed:
        return graph
    new_entities, new_relations = _find_new_labels(graph, changes.added)
    extended = replace(
        graph, entities=np.append(graph.entities, new_entities), relations=np.append(graph.relations, new_relations)
    )
    is_removed = graph.with_facts(index_triples(graph, changes.removed)).contains_triples(graph.facts)
    facts = np.concatenate([graph.facts[~is_removed], index_triples(extended, changes.added)])
    if not len(facts):
        raise TargiError("every fact is rejected, so there is nothing to predict from")
    return extended.with_facts(facts).with_sorted_labels().drop_unused_labels()
