"""Entity lookup, search and neighbor listing."""

from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz import fuzz, process, utils

from targi.graph.graph import Graph
from targi.graph.names import IsolatedEntityError

MAX_MATCHES = 30
MIN_SIMILARITY = 70  # RapidFuzz's normalized edit similarity, out of 100
MAX_LISTED_NEIGHBORS = 200  # per directed relation, which bounds the size of a hub's page


class NeighborGroup(NamedTuple):
    """An entity's neighbors through one directed relation."""

    relation: str
    is_forward: bool  # whether the entity is the head of these facts
    neighbor_count: int
    neighbors: list[str]  # the labels of the first `MAX_LISTED_NEIGHBORS`


def resolve_entity_label(graph: Graph, name: str, directed_relations: Sequence[int] = ()) -> str:
    """Return the label of the entity that `name` identifies, which may be an isolated entity. See `find_entity`."""
    try:
        return str(graph.entities[graph.find_entity(name, directed_relations)])
    except IsolatedEntityError as error:
        return error.label


def search_entities(graph: Graph, text: str) -> list[str]:
    """Return the labels of up to `MAX_MATCHES` entities that match `text`, ignoring case.

    An entity matches if its name contains `text` or its label equals it. Entities with facts come first, then shorter
    names. If no entity matches, the search falls back to fuzzy matching on names.
    """
    folded_text = text.casefold()
    labels = [*graph.entities, *graph.list_isolated_entities()]
    names = {label: graph.entity_names.get_name(label) for label in labels}
    matches = [
        label for label, name in names.items() if folded_text in name.casefold() or folded_text == label.casefold()
    ]
    if matches:
        matches.sort(key=lambda label: (label not in graph.entity_to_index, len(names[label])))
        return matches[:MAX_MATCHES]
    fuzzy_matches = process.extract(
        text, names, scorer=fuzz.ratio, processor=utils.default_process, limit=MAX_MATCHES, score_cutoff=MIN_SIMILARITY
    )
    return [label for _, _, label in fuzzy_matches]


def list_neighbor_groups(graph: Graph, label: str) -> list[NeighborGroup]:
    """Return the neighbors of the entity `label` by directed relation. An isolated entity has none."""
    if label not in graph.entity_to_index:
        return []
    entity = graph.entity_to_index[label]
    start, stop = graph.adjacency.group_offsets[entity : entity + 2]
    groups = []
    for directed_relation in graph.adjacency.relation[start:stop].tolist():
        neighbors = graph.get_query_answers(entity, directed_relation)
        groups.append(
            NeighborGroup(
                relation=graph.relations[directed_relation % graph.num_relations],
                is_forward=directed_relation < graph.num_relations,
                neighbor_count=len(neighbors),
                neighbors=graph.entities[neighbors[:MAX_LISTED_NEIGHBORS]].tolist(),
            )
        )
    return groups
