"""The entities that may be answers, as the `among` and `type` options restrict them."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from targi.errors import TargiError, join_truncated
from targi.graph.graph import Graph
from targi.graph.labels import shorten_iri
from targi.graph.names import IsolatedEntityError
from targi.io.lists import read_entity_list
from targi.io.schema.header import NODE_ID_NAMES

type CandidateSource = str | Path | Iterable[object]  # a file, a DataFrame or a collection of names

HEADER_NAMES = {*NODE_ID_NAMES, "name", "candidate", "candidates", "head", "tail"}  # ignored in a list's first row
MAX_LISTED_TYPES = 20  # in the error for an unknown type


class CandidateFilter(NamedTuple):
    """The entities that may be answers."""

    entities: ndarray | None  # sorted indices, or None for all
    notes: list[str]  # on the listed names that were skipped

    @classmethod
    def from_options(
        cls, graph: Graph, among: CandidateSource | None, entity_type: str | None, query_relations: ndarray
    ) -> CandidateFilter:
        """Intersect the entities listed in `among` with those of `entity_type`. None does not restrict them.

        An id that several id spaces have is taken from the one that answers the directed `query_relations`.
        """
        listed = cls(None, []) if among is None else _read_candidates(graph, among, query_relations)
        if entity_type is None:
            return listed
        typed = _find_entities_by_type(graph, entity_type)
        return cls(typed if listed.entities is None else np.intersect1d(listed.entities, typed), listed.notes)


class _ResolvedNames(NamedTuple):
    entities: list[int]
    unresolved: list[str]  # unknown or ambiguous
    isolated: list[str]


def _read_candidates(graph: Graph, source: CandidateSource, query_relations: ndarray) -> CandidateFilter:
    """Read a list of entities, with the separator under which the graph recognizes the most names."""
    answer_relations = graph.invert_relations(query_relations)
    names_by_separator = read_entity_list(source).names_by_separator
    by_separator = [_resolve_names(graph, names, answer_relations) for names in names_by_separator]
    entities, unresolved, isolated = max(by_separator, key=lambda names: len(names.entities) + len(names.isolated))
    if not entities:
        skipped = unresolved + isolated
        example = f", such as {skipped[0]!r}," if skipped else ""
        raise TargiError(f"none of the candidates listed in `among`{example} is an entity with facts")
    notes = [
        f"Skipped candidates that {cause}: {join_truncated([repr(name) for name in names])}."
        for cause, names in (("match no entity, or several", unresolved), ("have no facts", isolated))
        if names
    ]
    return CandidateFilter(np.unique(entities), notes)


def _resolve_names(graph: Graph, names: list[str], directed_relations: ndarray) -> _ResolvedNames:
    resolved = _ResolvedNames([], [], [])
    for row, name in enumerate(names):
        try:
            resolved.entities.append(graph.find_entity(name, directed_relations, suggest=False))
        except IsolatedEntityError:
            resolved.isolated.append(name)
        except TargiError:
            is_header = row == 0 and name.casefold() in HEADER_NAMES
            if not is_header:
                resolved.unresolved.append(name)
    return resolved


def _find_entities_by_type(graph: Graph, entity_type: str) -> ndarray:
    """Return the sorted entities of a type. Without an exact match, ignore case and the namespace of an IRI."""
    entities_by_type = graph.entities_by_type
    if not entities_by_type:
        raise TargiError(f"type={entity_type!r} needs a node table that has types; pass one with --nodes")
    if entity_type in entities_by_type:
        return entities_by_type[entity_type]
    matches = [
        entities
        for name, entities in entities_by_type.items()
        if entity_type.casefold() in (name.casefold(), shorten_iri(name).casefold())
    ]
    if not matches:
        available = join_truncated(sorted(map(shorten_iri, entities_by_type)), MAX_LISTED_TYPES)
        raise TargiError(f"no entity has the type {entity_type!r}; the types are {available}")
    return reduce(np.union1d, matches)
