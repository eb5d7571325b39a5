"""Matching of the names in a decision file to a graph's labels, tolerating the changes that spreadsheets make."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from targi.errors import TargiError, join_truncated
from targi.graph.explanation import Triple
from targi.graph.graph import Graph
from targi.graph.names import IsolatedEntityError, UnknownNameError

HEAD_COLUMN = 0
TAIL_COLUMN = 2
# A decimal number. Its groups omit what a spreadsheet drops: a plus sign, leading zeros and trailing decimal zeros.
_NUMBER = re.compile(r"\+?(?P<sign>-?)0*(?P<integer>[0-9]+?)(?:(?P<fraction>\.[0-9]*[1-9])0*|\.0+)?")


class TripleMatch(NamedTuple):
    """The result of matching one triple of names."""

    fact: Triple  # the labels, or the name itself where nothing matches
    is_known: tuple[bool, bool, bool]  # whether the head, the relation and the tail each match a label
    is_inexact: bool  # whether a name differs from its label in letter case or zeros

    @property
    def links_known_entity(self) -> bool:
        """Whether the head or the tail matches a label."""
        return self.is_known[HEAD_COLUMN] or self.is_known[TAIL_COLUMN]


class _LabelMatch(NamedTuple):
    label: str
    is_known: bool
    is_inexact: bool = False


class LabelMatcher:
    """Matches a name to the label that equals it, or else that it names, or else that it resembles.

    A name resembles a label if they differ only in letter case, spacing or insignificant zeros.

    Args:
        graph: The source of the labels and names.
        supposed: Further triples, whose labels can match too.
    """

    def __init__(self, graph: Graph, supposed: Sequence[Triple] = ()) -> None:
        self.graph = graph
        self._supposed_entities = {label for head, _, tail in supposed for label in (head, tail)}
        self._supposed_relations = {relation for _, relation, _ in supposed}
        self._id_spaces_by_position: dict[tuple[str, bool], set[str]] = {}

    def match_triple(self, names: Triple) -> TripleMatch:
        """Match a head, a relation and a tail. An edge of an undirected relation gets its canonical direction.

        Raises:
            TargiError: If a name matches several labels.
        """
        relation = self._match_relation(names[1])
        head = self._match_entity(names[0], relation.label, is_head=True)
        tail = self._match_entity(names[2], relation.label, is_head=False)
        fact = canonicalize_fact(self.graph, (head.label, relation.label, tail.label))
        if fact[HEAD_COLUMN] != head.label:
            head, tail = tail, head
        return TripleMatch(
            fact=fact,
            is_known=(head.is_known, relation.is_known, tail.is_known),
            is_inexact=head.is_inexact or relation.is_inexact or tail.is_inexact,
        )

    def _match_relation(self, name: str) -> _LabelMatch:
        if name in self._supposed_relations:
            return _LabelMatch(name, is_known=True)
        if label := find_relation_label(self.graph, name):
            return _LabelMatch(label, is_known=True)
        return _select_only_label(name, self._relations_by_key.get(_compute_match_key(name), []))

    def _match_entity(self, name: str, relation: str, is_head: bool) -> _LabelMatch:
        if name in self._supposed_entities:
            return _LabelMatch(name, is_known=True)
        graph = self.graph
        named_label = find_entity_label(graph, name, relation, is_head)
        if named_label is not None and not graph.nodes.split_label(named_label)[0]:
            return _LabelMatch(named_label, is_known=True)
        labels = self._entities_by_key.get(_compute_match_key(name), [])
        # The id 1 may be user 0001 or film 1, but only one of those can be a head of `rated`.
        id_spaces = self._find_id_spaces(relation, is_head) if labels else set()
        labels_in_position = [label for label in labels if graph.nodes.split_label(label)[0] in id_spaces]
        if named_label is not None and (not labels_in_position or graph.nodes.split_label(named_label)[0] in id_spaces):
            return _LabelMatch(named_label, is_known=True)
        return _select_only_label(name, labels_in_position or labels)

    def _find_id_spaces(self, relation: str, is_head: bool) -> set[str]:
        """Return the id spaces of the heads, or of the tails, of `relation`."""
        if (relation, is_head) not in self._id_spaces_by_position:
            graph = self.graph
            facts = graph.facts[graph.facts[:, 1] == graph.relation_to_index.get(relation, -1)]
            labels = set(graph.entities[facts[:, HEAD_COLUMN if is_head else TAIL_COLUMN]])
            self._id_spaces_by_position[relation, is_head] = {graph.nodes.split_label(label)[0] for label in labels}
        return self._id_spaces_by_position[relation, is_head]

    @cached_property
    def _relations_by_key(self) -> dict[str, list[str]]:
        labels = dict.fromkeys([*self.graph.relations, *sorted(self._supposed_relations)])
        return _group_by_match_key((label, label) for label in labels)

    @cached_property
    def _entities_by_key(self) -> dict[str, list[str]]:
        graph = self.graph
        labels = dict.fromkeys([*graph.entities, *graph.list_isolated_entities(), *sorted(self._supposed_entities)])
        aliases = [(label, label) for label in labels]
        for label in labels:
            id_space, local_id = graph.nodes.split_label(label)
            if id_space:
                aliases.append((local_id, label))
        return _group_by_match_key(aliases)


def find_relation_label(graph: Graph, name: str) -> str | None:
    """Return the label of the relation that `name` refers to in a query, or None."""
    try:
        return str(graph.relations[graph.relation_names.find_index(name, suggest=False)])
    except UnknownNameError:
        return None


def find_entity_label(graph: Graph, name: str, relation: str, is_head: bool) -> str | None:
    """Return the label of the entity that `name` refers to as the head or the tail of `relation`, or None.

    Raises:
        TargiError: If several labels match.
    """
    directed_relations = list_position_relations(graph, relation, is_head)
    try:
        return str(graph.entities[graph.find_entity(name, directed_relations, suggest=False)])
    except IsolatedEntityError as error:
        return error.label
    except UnknownNameError:
        return None


def list_position_relations(graph: Graph, relation: str, is_head: bool) -> list[int]:
    """Return the directed relation that starts at the head or the tail of `relation`, unless that label is unknown."""
    if relation not in graph.relation_to_index:
        return []
    index = graph.relation_to_index[relation]
    return [index if is_head else graph.invert_relations(index)]


def canonicalize_fact(graph: Graph, fact: Triple) -> Triple:
    """Return a triple of labels that is the same for both directions of an undirected edge."""
    head, relation, tail = fact
    return (tail, relation, head) if relation in graph.undirected_relations and tail < head else fact


def _compute_match_key(text: str) -> str:
    if number := _NUMBER.fullmatch(text):
        return "".join(number.groups(""))
    return " ".join(text.casefold().split())


def _group_by_match_key(aliases: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Group the labels of (alias, label) pairs by the match key of the alias."""
    labels_by_key = defaultdict(list)
    for alias, label in aliases:
        labels_by_key[_compute_match_key(alias)].append(label)
    return dict(labels_by_key)


def _select_only_label(name: str, labels: list[str]) -> _LabelMatch:
    if len(labels) > 1:
        raise TargiError(f"{name!r} could be {join_truncated([repr(label) for label in labels])}; give the exact id")
    if not labels:
        return _LabelMatch(name, is_known=False)
    return _LabelMatch(labels[0], is_known=True, is_inexact=True)
